name: test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ${{ matrix.machine }}
    timeout-minutes: 30
    strategy:
      fail-fast: false
      matrix:
        include:
          - { machine: ubuntu-24.04, python: "3.11" }
          - { machine: ubuntu-24.04, python: "3.13" }
          - { machine: ubuntu-24.04-arm, python: "3.13" }
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: ${{ matrix.python }}
      # bubblewrap's guests need user namespaces, and a user's systemd to delegate their cgroups.
      - run: |
          sudo apt-get update -qq && sudo apt-get install -y -qq bubblewrap
          echo 'abi <abi/4.0>, profile bwrap /usr/bin/bwrap flags=(unconfined) { userns, }' |
            sudo tee /etc/apparmor.d/bwrap
          sudo apparmor_parser -r /etc/apparmor.d/bwrap
          sudo loginctl enable-linger "$USER"
          echo "XDG_RUNTIME_DIR=/run/user/$UID" >>"$GITHUB_ENV"
      - run: sudo scripts/engine.sh postgres && sudo scripts/engine.sh nginx
      - run: command -v chromium || sudo snap install chromium
      - run: .ci/run
      - run: .venv/bin/codeact verify --executor container

  # These machines have no container engine, so this job is for Pyodide alone.
  macos:
    runs-on: macos-15
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/setup-python@v5
        with:
          python-version: "3.13"
      - run: make pyodide
      - run: .venv/bin/pytest -n 2 tests/contract tests/agents -k "pyodide and not container"
      - run: .venv/bin/codeact verify --executor pyodide
