"""Timing a whole process, with its peak memory."""

import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

VNNKIT = [sys.executable, "-m", "vnnkit"]


class Measure(NamedTuple):
    seconds: float
    megabytes: float
    output: str

    @property
    def inner(self) -> float:
        """The seconds that the process printed last, for its own work without its start."""
        return float(self.output.split()[-1])


def measure(*command: object, repeats: int = 3, folder: Path | None = None) -> Measure:
    """The fastest of some runs."""
    runs = []
    for _ in range(repeats):
        with tempfile.TemporaryDirectory() as scratch, tempfile.TemporaryFile("w+") as log:
            started = time.monotonic()
            words = [str(word).replace("{scratch}", scratch) for word in command]
            process = subprocess.Popen(words, cwd=folder or scratch, stdout=subprocess.PIPE, stderr=log, text=True)
            output = process.stdout.read()
            _, status, usage = os.wait4(process.pid, 0)
            runs.append(Measure(time.monotonic() - started, usage.ru_maxrss / 1024, output))
            if os.waitstatus_to_exitcode(status) not in (0, 1) or (status and "-c" in words):
                log.seek(0)
                sys.exit(f"{words[:5]} failed:\n{log.read()}")
    return min(runs)


def timed_code(setup: str, work: str, repeats: int = 3, python: str = sys.executable) -> Measure:
    code = f"{setup}\nimport time\nstarted = time.perf_counter()\n{work}\nprint(time.perf_counter() - started)"
    return min((measure(python, "-c", code, repeats=1) for _ in range(repeats)), key=lambda run: run.inner)


def row(*cells: object) -> None:
    print("|", " | ".join(f"{cell:.3g}" if isinstance(cell, float) else str(cell) for cell in cells), "|", flush=True)


def heading(*cells: str) -> None:
    print()
    row(*cells)
    row(*["---"] * len(cells))
