"""`run.json`: the files and options that a folder's results come from, so that stale results are never resumed.

Format 2 has digests of the benchmark, with its external weights, and of the tool's code. Format 1 has neither those
weights nor the tool, and names the witnesses of several networks after their files. The limit of memory is
recorded only if it is not the usual one.
"""

import hashlib
import json
import os
import re
import shutil
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict
from functools import cached_property
from pathlib import Path
from typing import Any

from vnnkit.conformance.benchmarks.benchmark import WITNESS_SUFFIX, Benchmark, Row, leaves_folder, numbered
from vnnkit.conformance.running.task import Settings
from vnnkit.conformance.running.tools import PREPARE_SCRIPT, find_tool
from vnnkit.diagnostics import VnnkitError
from vnnkit.files import PathLike, locate, plain_name, read_bytes
from vnnkit.kinds import RUN_SCRIPT
from vnnkit.memory import USUAL_GIGABYTES

RECORD = "run.json"
_FORMAT = 2
# A tool may keep logs and caches in its folder, so only programs and files of these kinds count as the tool.
_CODE_SUFFIXES = {".py", ".sh", ".so", ".jl", ".m", ".jar", ".whl", ".yaml", ".yml", ".toml", ".ini", ".cfg"}
_LONGEST_SCRIPT = 1 << 16


def read_record(folder: Path) -> dict[str, Any]:
    """Empty if there is none that can be read."""
    with suppress(VnnkitError, ValueError, RecursionError):
        if isinstance(record := json.loads(read_bytes(folder / RECORD)), dict):
            return record
    return {}


def first_format_witnesses(benchmark: Benchmark) -> dict[Row, str]:
    """The name of each row's witness in a folder of format 1."""
    labels = {_plain_paths(row): "_".join(plain_name(path).stem for path in row.paths) for row in benchmark.rows}
    stems = numbered(labels)
    return {row: stems[_plain_paths(row)] + WITNESS_SUFFIX for row in benchmark.rows}


class Record:
    """Of the run that is about to start. `tool` has the files of its tool."""

    def __init__(self, benchmark: Benchmark, settings: Settings, tool: list[Path]) -> None:
        self._benchmark, self._tool = benchmark, tool
        self._settings = asdict(settings)
        del self._settings["proofs"]  # A verdict is the same with a certificate and without.
        if settings.memory == USUAL_GIGABYTES:
            del self._settings["memory"]

    @cached_property
    def files(self) -> list[Path]:
        """The benchmark's queries, models and external weights."""
        from vnnkit.model.load import model_files

        rows = self._benchmark.rows
        files = self._inside(row.paths[-1] for row in rows)
        for model in self._inside(path for row in rows for path in row.paths[:-1]):
            with suppress(VnnkitError):
                files.extend(map(locate, model_files(model)))
        return files

    @cached_property
    def content(self) -> dict[str, Any]:
        digests = {"benchmark": _digest(self._rows_text(), self.files), "tool": _digest("", self._tool)}
        return {"format": _FORMAT, **digests, "settings": self._settings}

    def agrees_with(self, folder: Path) -> bool:
        """Whether the results in this folder are of the same files and options."""
        saved = read_record(folder)
        if saved.get("format") != 1:
            return saved == self.content
        covered = self._inside(path for row in self._benchmark.rows for path in _plain_paths(row))
        if saved != {"format": 1, "benchmark": _digest(self._rows_text(), covered), "settings": self._settings}:
            return False
        # Of the files that this format has no digest of, we can only ask that none is newer than the run.
        started = (folder / RECORD).stat().st_mtime
        others = {*self.files, *self._tool} - set(covered)
        return all(path.stat().st_mtime <= started for path in others if path.exists())

    def _rows_text(self) -> str:
        return repr([(row.networks, row.query, row.timeout) for row in self._benchmark.rows])

    def _inside(self, paths: Iterable[str]) -> list[Path]:
        return [locate(self._benchmark.folder / path) for path in sorted(set(paths)) if not leaves_folder(path)]


def _plain_paths(row: Row) -> tuple[str, ...]:
    return tuple(path.removesuffix(".gz") for path in row.paths)


def _digest(text: str, files: Iterable[Path]) -> str:
    digest = hashlib.sha256(text.encode())
    for path in files:
        with suppress(OSError):
            if path.is_file():
                with path.open("rb") as stream:
                    digest.update(hashlib.file_digest(stream, "sha256").digest())
    return digest.hexdigest()


def tool_files(tool: PathLike) -> list[Path]:
    """A tool's program or the code in its folder, with the programs that its scripts name."""
    entry = find_tool(tool)
    files, scripts = {entry}, [entry]
    if entry.name == RUN_SCRIPT:
        files.update(_code_below(Path(tool).absolute() if Path(tool).is_dir() else entry.parent))
        scripts.append(entry.with_name(PREPARE_SCRIPT))
    for script in scripts:
        files.update(_named_in(script))
    return sorted(files)


def _is_code(path: Path) -> bool:
    return os.path.isfile(path) and (path.suffix in _CODE_SUFFIXES or os.access(path, os.X_OK))  # noqa: PTH113


def _code_below(folder: Path) -> Iterator[Path]:
    """Hidden folders and Python environments are left out."""
    for root, inner, names in os.walk(folder):
        inner[:] = [name for name in inner if not name.startswith(".") and not Path(root, name, "pyvenv.cfg").exists()]
        yield from filter(_is_code, (Path(root, name) for name in names))


def _named_in(script: Path) -> Iterator[Path]:
    """The code that a shell script names: on the PATH, by an absolute path, or beside itself."""
    try:
        with script.open("rb") as stream:
            text = os.fsdecode(stream.read(_LONGEST_SCRIPT))
    except OSError:
        return
    if script.suffix != ".sh" and not re.match(r"#!.*sh\b", text):
        return
    code = re.sub(r"(?m)^\s*#.*", "", text)
    for word in {*re.findall(r"[\w./+-]+", code), *re.findall(r"""(?<=['"])[^'"\n\0]+""", code)}:
        on_path = None if "/" in word else shutil.which(word)
        yield from filter(_is_code, [script.parent / word, script.parent / word.lstrip("/"), Path(on_path or "/")])
