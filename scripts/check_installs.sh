#!/usr/bin/env bash
# Installs the committed tree in each way, into new environments outside the checkout, and uses it:
# `check_installs.sh OLDEST_PYTHON NEWEST_PYTHON`. Needs uv, and an engine that this user can reach.
set -euo pipefail
oldest=$1 newest=$2
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
git clone -q "$(dirname "$0")/.." "$work/clone"
cd "$work"
export CODEACT_CACHE=$work/cache
uv build -q --python "$oldest" --out-dir dist clone
cp -r clone/tests/support support

cat >agent.py <<'PYTHON'
import sys
from codeact import LM, CodeAct
from tests.support.model_server import ModelServer, python

def double(n: int) -> int:
    return 2 * n

for executor in ("container", "pyodide"):
    with ModelServer([python("final_answer(double(21))")]) as server:
        lm = LM("openai/scripted", **server.options)
        assert CodeAct("-> answer: int", [double], lm=lm, executor=executor)().answer == 42
print(f"Python {sys.version.split()[0]}: an agent ran on both executors")
PYTHON
mkdir tests && mv support tests

# check NAME PYTHON INSTALLER...
check() {
  local name=$1 python=$2
  shift 2
  echo "== $name"
  "$python" -m venv "$name"
  (
    . "$name/bin/activate"
    "$@"
    codeact build
    python agent.py
    for executor in container pyodide; do codeact verify --executor $executor | grep broken; done
  )
  rm -rf "$name"
}

check wheel "$newest" pip install -q --no-compile dist/*.whl
check sdist "$oldest" pip install -q --no-compile dist/*.tar.gz
check git "$oldest" pip install -q --no-compile "git+file://$work/clone"
check lowest "$oldest" uv pip install -q --resolution lowest-direct ./clone -r clone/pyproject.toml
