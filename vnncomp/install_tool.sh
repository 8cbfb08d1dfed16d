#!/bin/sh
# Installs Clearance into .venv, in this checkout, and compiles its kernels. Needs Python 3.11 or later.
set -eu
[ "$#" -eq 1 ] && [ "$1" = v1 ] || { echo "usage: $0 v1" >&2; exit 2; }
root=$(cd "$(dirname "$0")/.." && pwd)

"${PYTHON:-python3}" -m venv "$root/.venv"
"$root/.venv/bin/pip" install --quiet --editable "$root"
"$root/.venv/bin/clearance" demo >/dev/null
"$root/.venv/bin/python" "$root/vnncomp/warm_up.py"
