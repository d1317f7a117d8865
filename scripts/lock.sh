#!/usr/bin/env bash
# Rewrites the lock files, which hold versions and hashes. Needs uv; `lock.sh --upgrade` moves the pins.
set -euo pipefail
cd "$(dirname "$0")/.."
compile() { uv pip compile --quiet --generate-hashes --no-header --no-annotate "$@"; }
image=executor_image/codeact_guest/image

compile "$@" pyproject.toml --all-extras --group dev --universal --python-version 3.11 -o requirements-dev.lock
compile "$@" $image/data.in --python-platform linux --python-version 3.13 -o $image/data.lock
compile "$@" $image/supervisor.in --python-platform linux --python-version 3.11 -o $image/supervisor.lock
compile "$@" benchmarks/peers/requirements.in --universal --python-version 3.11 -o benchmarks/peers/requirements.lock
echo uv | compile "$@" - --universal --python-version 3.11 -o scripts/uv.lock
echo zensical | compile "$@" - --universal --python-version 3.11 -o scripts/docs/zensical.lock
echo atheris | compile "$@" - --python-platform linux --python-version 3.11 -o tests/fuzz/atheris.lock
printf 'dspy<3.5\norjson\n' | compile "$@" - --no-deps --python-version 3.11 -o tests/integrations/dspy-with-codeact.lock
echo 'deepagents==0.7.0' | compile "$@" - --no-deps --python-version 3.11 -o tests/frameworks/oldest-deepagents.lock
