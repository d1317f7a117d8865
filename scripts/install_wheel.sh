#!/usr/bin/env bash
# Installs the wheel as a user would, with the newest dependencies and no lock file, into a new
# environment: `install_wheel.sh PYTHON FOLDER`. As in install.sh, pip steps in where uv cannot.
set -euo pipefail
cd "$(dirname "$0")/.."
python=$1 folder=$2

"$python" -m venv --clear --without-pip "$folder"
"$python" -m hatchling build --target wheel --directory "$folder/dist" >/dev/null 2>&1
wheel=("$folder"/dist/*.whl)

with_uv() {
  ! "$python" -m pip config list | grep -q '\.index-url=' &&
    "$python" -m uv pip install --quiet --upgrade --python "$folder/bin/python" "${wheel[@]}"
}

with_uv || "$python" -m pip --python "$folder/bin/python" install --quiet --no-compile "${wheel[@]}"
