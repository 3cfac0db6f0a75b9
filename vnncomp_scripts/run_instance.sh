#!/usr/bin/env bash
# run_instance.sh v1 BENCHMARK ONNX VNNLIB RESULT TIMEOUT
set -euo pipefail
[ "${1:-}" = v1 ] || { echo "expected the interface version v1" >&2; exit 1; }
here="$(cd "$(dirname "$0")" && pwd)"
export PATH="$here/.venv/bin:$PATH"
exec python3 "$here/adapter.py" "$3" "$4" "$5" "$6" vnnkit
