#!/usr/bin/env bash
# install_tool.sh v1
set -euo pipefail
[ "${1:-}" = v1 ] || { echo "expected the interface version v1" >&2; exit 1; }
cd "$(dirname "$0")"
@INSTALL@
