#!/usr/bin/env bash
# install_tool.sh v1
set -euo pipefail
[ "${1:-}" = v1 ] || { echo "expected the interface version v1" >&2; exit 1; }
cd "$(dirname "$0")"
# A node may have an old Python, or one without `venv`. The system's packages are the last resort.
system_install() {
    local sudo=
    [ "$(id -u)" = 0 ] || sudo="sudo -n"
    $sudo apt-get update -qq
    $sudo apt-get install -y -qq "$@"
}
python=
for candidate in python3 python3.13 python3.12 python3.11; do
    if "$candidate" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2> /dev/null; then
        python=$candidate
        break
    fi
done
if [ -z "$python" ]; then
    python=python3.11
    system_install "$python-venv"
fi
pip=(.venv/bin/python -m pip)
if ! "$python" -m venv --clear .venv > /dev/null 2>&1; then
    if "$python" -m venv --clear --without-pip .venv && "$python" -m pip --python .venv/bin/python -V 2> /dev/null; then
        pip=("$python" -m pip --python .venv/bin/python)
    else
        system_install "$("$python" -c 'import sys; print("python%d.%d-venv" % sys.version_info[:2])')"
        "$python" -m venv --clear .venv
    fi
fi
# A folder from `vnnkit new tool` holds a wheel. In vnnkit's own repository, the source is one folder up.
package=$(compgen -G 'vnnkit-*.whl' || echo ..)
"${pip[@]}" install --quiet "$package"
.venv/bin/vnnkit compile
