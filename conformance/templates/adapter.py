"""From the competition's arguments to the standard's `verify`: adapter.py ONNX VNNLIB RESULT TIMEOUT SOLVER..."""

from __future__ import annotations

import ast
import gzip
import math
import re
import subprocess
import sys
from pathlib import Path

DECLARATION = re.compile(rb"\(\s*declare-network\s+(\w+)\s*(\(\s*equal-to)?")


def network_options(listed: str, query: str) -> list[str]:
    """A model for each declared network that is not `equal-to` another. 1.0 declares none."""
    data = Path(query if Path(query).exists() else f"{query}.gz").read_bytes()
    text = re.sub(rb";[^\r\n]*", b"", gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data)
    names = [name.decode() for name, equal in DECLARATION.findall(text) if not equal] or ["N"]
    models = dict(ast.literal_eval(listed)) if listed.startswith("[") else {names[0]: listed}
    return [word for name in names for word in ("--network", f"{name}={models[name]}")]


def main(listed: str, query: str, result: str, timeout: str, *solver: str) -> int:
    seconds = math.ceil(float(timeout))  # The standard wants a whole number.
    command = [*solver, "verify", query, *network_options(listed, query), "--timeout", str(seconds)]
    ended = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    answer = re.sub(rb"\Atimed-out", b"timeout", ended.stdout)
    Path(result).write_bytes(b"error\n" if ended.returncode else answer)
    return ended.returncode


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
