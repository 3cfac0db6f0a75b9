#!/usr/bin/env bash
# prepare_instance.sh v1 BENCHMARK ONNX VNNLIB
# The rules allow no analysis of the instance here.
set -euo pipefail
[ "${1:-}" = v1 ] || { echo "expected the interface version v1" >&2; exit 1; }
