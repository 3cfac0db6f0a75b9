#!/usr/bin/env bash
# install_tool.sh v1
set -euo pipefail
[ "${1:-}" = v1 ] || { echo "expected the interface version v1" >&2; exit 1; }
cd "$(dirname "$0")"
# Inside vnnkit's own repository, install that. Elsewhere, vnnkit must be on the PATH already.
if grep -qs '^name = "vnnkit"' ../pyproject.toml; then
    python3 -m venv .venv
    .venv/bin/pip install --quiet ..
fi
PATH="$PWD/.venv/bin:$PATH" vnnkit compile
