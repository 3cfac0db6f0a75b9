"""Checking a tool's folder, by reading its scripts. None of them is run."""

import os
import re
import subprocess
from collections.abc import Iterator
from pathlib import Path

from vnnkit.conformance.running.tools import INSTALL_SCRIPT, PREPARE_SCRIPT, find_tool
from vnnkit.diagnostics import Finding, SourceText, VnnkitError
from vnnkit.files import read_bytes
from vnnkit.kinds import RUN_SCRIPT

# A node has the system's folders, and the home of its one user.
_ON_EVERY_NODE = rb"(?:bin|sbin|usr|etc|dev|proc|sys|tmp|var|opt|lib|home/ubuntu)(?![\w.-])"
_ABSOLUTE_PATH = re.compile(rb"""(?:^|[\s=:(]|(?<![\w)}])["'])(/[\w.+-]+/[\w./+-]+)""")
_COMMENT = re.compile(rb"(?m)^[ \t]*#.*")
# What `vnnkit new tool` leaves for the author to fill in.
NO_INSTALLATION = "# Nothing installs the solver yet. Replace this line with the commands that do."


def check_tool(folder: Path) -> Iterator[Finding]:
    scripts = find_tool(folder).parent
    for name in (INSTALL_SCRIPT, PREPARE_SCRIPT, RUN_SCRIPT):
        path = folder / scripts.relative_to(folder.absolute()) / name
        if not path.is_file():
            yield Finding("tool-layout", f"there is no {name} beside {RUN_SCRIPT}", str(path.parent))
            continue
        try:
            yield from _check_script(SourceText(str(path), read_bytes(path)))
        except VnnkitError as fault:
            yield from fault.findings


def _check_script(script: SourceText) -> Iterator[Finding]:
    text = script.text
    if not text.startswith(b"#!"):
        yield script.finding("tool-layout", 0, "this script does not start with `#!`", "start it with #!/bin/bash")
    if b"\r\n" in text:
        yield script.finding("tool-layout", text.index(b"\r\n"), "this script has Windows line ends")
    elif re.match(rb"#!.*sh\b", text):
        parsed = subprocess.run(["bash", "-n"], input=text, capture_output=True, check=False)
        if parsed.returncode:
            reason = parsed.stderr.decode(errors="replace").partition("\n")[0]
            yield Finding("tool-layout", f"this script cannot be parsed: {reason}", script.name)
    if not os.access(script.name, os.X_OK):
        yield Finding("tool-layout", "this script is not executable", script.name, severity="warning")
    if (at := text.find(NO_INSTALLATION.encode())) >= 0:
        yield script.finding("not-portable", at, "nothing installs the solver, and a node will not have it")
    code = _COMMENT.sub(lambda comment: b" " * len(comment[0]), text)
    for found in _ABSOLUTE_PATH.finditer(code):
        # In the system's folders, only what is here now can be this machine's own.
        is_local = found[1].startswith((b"/tmp/", b"/opt/", b"/var/")) and os.path.isfile(found[1])  # noqa: PTH113
        if is_local or not re.match(b"/" + _ON_EVERY_NODE, found[1]):
            message = f"a node will not have the absolute path {os.fsdecode(found[1])}"
            yield script.finding("not-portable", found.start(1), message, "name files from the script's own folder")
