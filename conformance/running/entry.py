"""`new tool`: an entry for the competition."""

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from vnnkit.diagnostics import error
from vnnkit.files import PathLike, new_folder, write_bytes, write_text

_TEMPLATES = Path(__file__).parent.with_name("templates")
_INSTALL_OURSELVES = """\
# Inside vnnkit's own repository, install that. Elsewhere, vnnkit must be on the PATH already.
if grep -qs '^name = "vnnkit"' ../pyproject.toml; then
    python3 -m venv .venv
    .venv/bin/pip install --quiet ..
fi
PATH="$PWD/.venv/bin:$PATH" vnnkit compile"""


def new_tool(folder: PathLike, solver: Sequence[str] = ("vnnkit",), install: str | None = None) -> None:
    """The competition's three scripts around a program with the standard's `verify`. `install` is a command."""
    if not solver:
        raise error("bad-argument", "the solver's command is empty")
    program = str(Path(solver[0]).absolute()) if "/" in solver[0] else solver[0]
    command = shlex.join([program, *solver[1:]])
    usual = _INSTALL_OURSELVES if command == "vnnkit" else f"{command} --name"
    blanks = {"@SOLVER@": command, "@INSTALL@": install or usual}
    with new_folder(folder) as scratch:
        write_bytes(scratch / "adapter.py", (_TEMPLATES / "adapter.py").read_bytes())
        for template in _TEMPLATES.glob("*.sh"):
            text = re.sub("@[A-Z]+@", lambda blank: blanks[blank[0]], template.read_text(encoding="utf-8"))
            write_text(scratch / template.name, text)
            (scratch / template.name).chmod(0o755)
