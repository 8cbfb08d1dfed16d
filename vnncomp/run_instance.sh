#!/bin/sh
# Decides one instance, and writes the verdict and any witness to OUT.
set -eu
[ "$#" -eq 6 ] && [ "$1" = v1 ] || { echo "usage: $0 v1 CATEGORY ONNX VNNLIB OUT TIMEOUT" >&2; exit 2; }
PATH="$(dirname "$0")/../.venv/bin:$PATH"

# Start-up counts against the limit, and a runner that stops us early must still find a verdict.
limit=$(LC_ALL=C awk -v seconds="$6" 'BEGIN { print (seconds > 2 ? seconds - 1 : seconds / 2) }')
echo timeout >"$5"
clearance verify --network "$3" --timeout "$limit" --result "$5" -- "$4" >/dev/null || {
    status=$?
    echo error >"$5"
    exit "$status"
}
