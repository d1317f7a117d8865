#!/usr/bin/env bash
# What root does in the machine that run.sh boots. It runs as a service with no delegated cgroup.
set -euo pipefail
cd /home/tester
. ./settings
export HOME=/root PATH=$PWD/venv/bin:$PATH PYTHONDONTWRITEBYTECODE=1
failed=

as_service() {
  systemd-run --quiet --wait --pipe --collect "$@" \
    "$PWD/venv/bin/codeact" doctor --executor bubblewrap </dev/null | cat
}

runuser -l tester -c 'venv/bin/pip install --quiet --no-index --no-deps ./*.whl'
[ -d late ] && engines=bubblewrap
for engine in $engines; do
  echo "== $engine, as tester, after $SECONDS s"
  runuser -l tester -c "./inside.sh $engine $suites" || failed+=" $engine"
done
if [[ $engines == *bubblewrap* && ! -d late ]]; then
  echo "== bubblewrap, in a service, after $SECONDS s"
  as_service --uid tester -p Delegate=yes -p MemoryMax=1G || failed+=" service"
  { as_service -p MemoryMax=1G -E HOME=/root || true; } | grep 'would escape .*memory.max' || failed+=" refusal"
  echo "== bubblewrap, as root, after $SECONDS s"
  ./inside.sh bubblewrap tests/security/test_container.py || failed+=" root"
fi
echo "${failed:+Failed:}${failed:-Done} after $SECONDS s"
