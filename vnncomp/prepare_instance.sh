#!/bin/sh
# Clearance needs no preparation. This only checks that it starts and that the query is there.
set -eu
[ "$#" -eq 4 ] && [ "$1" = v1 ] || { echo "usage: $0 v1 CATEGORY ONNX VNNLIB" >&2; exit 2; }
PATH="$(dirname "$0")/../.venv/bin:$PATH"

[ -r "$4" ] || { echo "error: cannot read $4" >&2; exit 2; }
clearance --version
