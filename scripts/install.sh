#!/usr/bin/env bash
# Installs the locked dependencies: `install.sh PYTHON`. uv takes a tenth of pip's time, but does not
# read pip's settings, so pip does it where those name an index or uv fails.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1
locked=(install --quiet --require-hashes --no-deps)

with_uv() {
  ! "$python" -m pip config list | grep -q '\.index-url=' &&
    "$python" -m pip "${locked[@]}" -r scripts/uv.lock &&
    "$python" -m uv pip "${locked[@]}" --python "$python" -r requirements-dev.lock
}

with_uv || "$python" -m pip "${locked[@]}" --no-compile -r requirements-dev.lock
