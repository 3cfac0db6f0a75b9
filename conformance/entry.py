"""`new tool`: an entry for the competition, which installs on a node that has only Python."""

import base64
import hashlib
import os
import re
import shlex
import zipfile
from collections.abc import Iterator, Sequence
from importlib import import_module, metadata
from pathlib import Path

from vnnkit.conformance.checks.tools import NO_INSTALLATION, check_tool
from vnnkit.conformance.running.tools import INSTALL_SCRIPT, PREPARE_SCRIPT
from vnnkit.diagnostics import Finding, error
from vnnkit.files import PathLike, new_folder, write_bytes, write_text
from vnnkit.kinds import RUN_SCRIPT
from vnnkit.tables import format_rows

_TEMPLATES = Path(__file__).with_name("templates")
_PACKAGES = ("vnnkit", "vnnkit.spec", "vnnkit.conformance", "vnnkit.converters")


def new_tool(folder: PathLike, solver: Sequence[str] = ("vnnkit",), install: str | None = None) -> list[Finding]:
    """The competition's three scripts around a program with the standard's `verify`. `install` is a shell command.

    By default the folder gets a copy of vnnkit to install. Returns warnings of what would fail on another machine.
    """
    if not solver:
        raise error("bad-argument", "the solver's command is empty")
    installs_ourselves = solver[0] == "vnnkit" and not install
    templates = {name: _TEMPLATES / name for name in (INSTALL_SCRIPT, PREPARE_SCRIPT, RUN_SCRIPT)}
    if installs_ourselves:
        templates[INSTALL_SCRIPT] = _TEMPLATES / "install_vnnkit.sh"
    command = " ".join([_program(solver[0], bool(install)), *map(shlex.quote, solver[1:])])
    blanks = {"@SOLVER@": command, "@INSTALL@": install or NO_INSTALLATION}
    with new_folder(folder) as scratch:
        write_bytes(scratch / "adapter.py", (_TEMPLATES / "adapter.py").read_bytes())
        for name, path in templates.items():
            template = path.read_text(encoding="utf-8")
            write_text(scratch / name, re.sub("@[A-Z]+@", lambda blank: blanks[blank[0]], template))
            (scratch / name).chmod(0o755)
        if installs_ourselves:
            _write_wheel(scratch)
    return list(check_tool(Path(folder)))


def _program(word: str, is_installed: bool) -> str:
    """The scripts start in another folder. A relative path is to a file that is here now, or will be installed."""
    if "/" not in word or Path(word).is_absolute():
        return shlex.quote(word)
    if is_installed and not Path(word).exists():
        return '"$here"/' + shlex.quote(word)
    return shlex.quote(str(Path(word).absolute()))


def _write_wheel(folder: Path) -> None:
    """The running vnnkit as a wheel, since neither its source folder nor a registry need have it."""
    installed = metadata.distribution("vnnkit")
    name = f"vnnkit-{installed.version}"
    files = {path: source.read_bytes() for path, source in _package_files()}
    for part in ("METADATA", "entry_points.txt"):
        files[f"{name}.dist-info/{part}"] = (
            installed.read_text(part) or installed.read_text("PKG-INFO") or ""
        ).encode()
    files[f"{name}.dist-info/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = f"{name}.dist-info/RECORD"
    rows = [(path, _wheel_hash(data), len(data)) for path, data in files.items()]
    files[record] = format_rows([*rows, (record, "", "")]).encode()
    with zipfile.ZipFile(folder / f"{name}-py3-none-any.whl", "w", zipfile.ZIP_DEFLATED) as wheel:
        for path, data in files.items():
            wheel.writestr(path, data)


def _wheel_hash(data: bytes) -> str:
    return "sha256=" + base64.urlsafe_b64encode(hashlib.sha256(data).digest()).rstrip(b"=").decode()


def _package_files() -> Iterator[tuple[str, Path]]:
    """In an editable install, the packages lie in different folders, or are trees of links."""
    for package in _PACKAGES:
        top = Path(import_module(package).__path__[0])
        for root, _, names in os.walk(top, followlinks=True):
            for path in (Path(root, name) for name in sorted(names)):
                if path.is_file() and path.suffix != ".pyc":
                    yield Path(*package.split("."), path.relative_to(top)).as_posix(), path
