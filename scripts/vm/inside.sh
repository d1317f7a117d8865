#!/usr/bin/env bash
# Tries one engine in the machine that run.sh boots: `inside.sh ENGINE [bubblewrap's tests]`.
set -euo pipefail
PATH=/home/tester/venv/bin:$PATH
export CI=true NO_COLOR=1 TEST_SLOWDOWN=8 LITELLM_LOCAL_MODEL_COST_MAP=True
engine=$1 status=0
shift

agent() {
  python - <<'PYTHON'
from codeact import CodeAct
from codeact.testing import ScriptedLM
from tests.support.executors import EXECUTORS
lm = ScriptedLM(["```python\nfinal_answer(double(n))\n```"])
agent = CodeAct("n -> answer", {"double": lambda n: n * 2}, lm=lm, executor=EXECUTORS["container"])
assert agent(n=21).answer == 42
print("The agent, with scripted words, answered 42.")
PYTHON
}

tests() { python -m pytest -q --tb=short -rN --color=no --timeout 900 "$@"; }

# All but one test, which needs Pyodide's download.
on_bubblewrap() { tests -vv -k "not pyodide and not another_python" "$@"; }

if [ "$engine" = bubblewrap ]; then
  export TEST_BUBBLEWRAP=host
  flags=(--executor bubblewrap)
  if [ -d late ]; then
    TEST_SLOWDOWN=1 on_bubblewrap -o cache_dir=late --last-failed "$@"
    exit
  fi
else
  export TEST_IMAGE=localhost/codeact-vm:1
  flags=(--image "$TEST_IMAGE")
  if [ "$engine" = podman ]; then
    systemctl --user enable --quiet --now podman.socket
    export DOCKER_HOST=unix://$XDG_RUNTIME_DIR/podman/podman.sock
  fi
  docker info --format '{{.ServerVersion}}, cgroup v{{.CgroupVersion}}, {{.CgroupDriver}}, {{.SecurityOptions}}'
  "$engine" load --quiet --input image.tar
fi
codeact doctor "${flags[@]}" || status=1
agent || status=1
codeact verify "${flags[@]}" || status=1
if [ "$engine" != bubblewrap ]; then
  tests -k "not pyodide and not polars" tests/contract/test_{limits,checkpoints}.py || status=1
elif ! on_bubblewrap -n 2 -o cache_dir="$HOME/first" "$@"; then
  if [ "$(id -u)" != 0 ] && failures=$(tr -d '\n' <~/first/v/cache/lastfailed); then
    echo "Failed at this speed: $failures"
  else
    status=1
  fi
fi
exit $status
