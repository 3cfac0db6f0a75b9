"""A benchmark: the rows of `instances.csv`, and the files that they name."""

import ast
import codecs
import csv
import math
import posixpath
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import TypeVar

from vnnkit import spec
from vnnkit.diagnostics import Finding, VnnkitError, error, plural, tolerate
from vnnkit.files import PathLike, locate, plain_name, read_bytes, read_source
from vnnkit.kinds import INDEX, VERSIONS, benchmarks_in
from vnnkit.tables import Sheet, format_rows, inert_path, read_sheet

WITNESS_SUFFIX = ".counterexample.gz"
_LONGEST_LIST = 100_000

Key = TypeVar("Key")
Named = tuple[tuple[str, str], ...]
Identity = tuple[tuple[str, ...], tuple[str, ...]]


@dataclass(frozen=True)
class Row:
    """`networks` pairs each name with a path; a lone model has the name "". Paths are as the file has them."""

    networks: Named
    query: str
    timeout: float | None = None
    line: int | None = None

    @property
    def network(self) -> str:
        """The first cell."""
        return repr(list(self.networks)) if self.networks[0][0] else inert_path(self.networks[0][1])

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(name for name, _ in self.networks)

    @cached_property
    def paths(self) -> tuple[str, ...]:
        """The models, then the query."""
        return tuple(map(posixpath.normpath, [*(path for _, path in self.networks), self.query]))

    @property
    def identity(self) -> Identity:
        """Equal for two rows that are one instance."""
        return self.names if len(self.names) > 1 else (), self.paths

    @property
    def label(self) -> str:
        """`<network>_<property>`, where listed networks go by their names in the query, and not by their files."""
        *networks, query = (plain_name(path).stem for path in self.paths)
        return "_".join([*(self.names if self.names[0] else networks), query])

    def with_paths(self, paths: Iterable[str]) -> "Row":
        *models, query = paths
        return replace(self, networks=tuple(zip(self.names, models, strict=True)), query=query)

    def limit(self, cap: float | None = None) -> float:
        return min(self.timeout or spec.competition("default-timeout"), math.inf if cap is None else cap)


@dataclass(frozen=True)
class Benchmark:
    index: Path
    rows: tuple[Row, ...]
    findings: tuple[Finding, ...] = ()

    @property
    def folder(self) -> Path:
        return self.index.parent

    @cached_property
    def name(self) -> str:
        folder = self.folder.resolve()
        return (folder.parent if folder.name in VERSIONS else folder).name

    @cached_property
    def version(self) -> str | None:
        """Which copy of a published benchmark this is."""
        name = self.folder.resolve().name
        return name if name in VERSIONS else None

    def file(self, path: str) -> Path:
        if leaves_folder(path):
            raise error("bad-path", f"`{path}` is not inside the benchmark's folder", self.index)
        return self.folder / path

    def models(self, row: Row) -> dict[str, Path]:
        return {name: self.file(path) for name, path in row.networks}

    def version_of(self, row: Row) -> str:
        """The copy that the row is in or, where there are no copies, the one that its query would be in."""
        from vnnkit.query.reading.syntax import generation_of

        try:
            return self.version or VERSIONS[generation_of(read_source(self.file(row.query))) - 1]
        except VnnkitError:
            return VERSIONS[0]

    def label(self, row: Row) -> str:
        """What the competition's scorer calls the instance's witness."""
        prefixes = [prefix for prefix in spec.witness_prefixes(self.name) if prefix in row.network]
        return "_".join([*prefixes[:1], row.label])

    @cached_property
    def _stems(self) -> dict[Identity, str]:
        return numbered({row.identity: self.label(row) for row in self.rows})

    def stem(self, row: Row) -> str:
        """The label, made unique, for the names of the instance's witness, certificate and log."""
        return self._stems[row.identity]

    def witness_name(self, row: Row) -> str:
        return self.stem(row) + WITNESS_SUFFIX


def numbered(labels: Mapping[Key, str]) -> dict[Key, str]:
    """The same labels, with `~2`, `~3` and so on after those that an earlier key has."""
    counts: Counter[str] = Counter()
    unique = {}
    for key, label in labels.items():
        counts[label] += 1
        unique[key] = label if counts[label] == 1 else f"{label}~{counts[label]}"
    return unique


def leaves_folder(path: str) -> bool:
    return bool(PureWindowsPath(path).anchor) or "\0" in path or ".." in PurePosixPath(posixpath.normpath(path)).parts


def open_benchmark(path: PathLike) -> Benchmark:
    """A folder, or its `instances.csv`. Of a published benchmark, the 1.0 copy unless there is none."""
    path = Path(path)
    if path.is_dir():
        candidates = [locate(folder / INDEX) for folder in (path, *(path / version for version in VERSIONS))]
        if (found := next((each for each in candidates if each.exists()), None)) is None:
            raise error("layout", f"there is no {INDEX} in this folder", path)
        path = found
    benchmark = read_benchmark(path)
    return Benchmark(path, benchmark.rows, tolerate(benchmark.findings))


def open_benchmarks(path: PathLike) -> tuple[list[Benchmark], list[Finding]]:
    """One benchmark, or all in a folder, with their findings. Of many, one that cannot be opened costs only itself."""
    path = Path(path)
    opened: dict[str, Benchmark] = {}
    findings: list[Finding] = []
    for root in benchmarks_in(path) if path.is_dir() else [path]:
        try:
            benchmark = open_benchmark(root)
        except VnnkitError as fault:
            findings += fault.findings
            continue
        if (namesake := opened.setdefault(benchmark.name, benchmark)) is not benchmark:
            raise error("layout", f"this benchmark has the same name as {namesake.folder}", root)
        findings += benchmark.findings
    if not opened:
        raise VnnkitError(
            *findings or [Finding("layout", f"there is no {INDEX} in this folder or below it", str(path))]
        )
    return list(opened.values()), findings


def read_benchmark(index: Path) -> Benchmark:
    """With every row that can be read."""
    sheet, rows = read_sheet(index), list[Row]()
    departures: dict[str, int | None] = {}
    findings: list[Finding] = []
    for line, cells in sheet.rows():
        if not rows and not findings and is_heading(cells):
            departures.setdefault("this line is a header or title", line)
            continue
        if "\\" in "".join(cells):
            departures.setdefault("this path has backslashes", line)
        try:
            rows.append(_row(sheet, line, cells))
        except VnnkitError as fault:
            findings += fault.findings
    if sheet.separator != ",":
        departures[f"cells are separated by {sheet.separator!r}, not by commas"] = None
    else:
        for line, message in _loose_lines(sheet.lines):
            departures.setdefault(message, line)
    if read_bytes(index).startswith(codecs.BOM_UTF8):
        departures["this file starts with a byte-order mark"] = 1
    findings += [Finding("csv-form", message, sheet.name, line) for message, line in departures.items()]
    if untimed := [row.line for row in rows if row.timeout is None]:
        findings.append(
            Finding("no-timeout", f"{len(untimed)} of {len(rows)} rows have no timeout", sheet.name, untimed[0])
        )
    if not rows:
        findings.append(Finding("csv-row", "this file lists no instance", sheet.name))
    return Benchmark(index, tuple(rows), tuple(findings))


def _loose_lines(lines: list[str]) -> Iterator[tuple[int, str]]:
    """What we read past, and the scorer does not."""
    reader = csv.reader(lines if lines[-1] else lines[:-1])  # The last line's end starts no new one.
    with suppress(csv.Error):
        for cells in reader:
            if not "".join(cells).strip():
                yield reader.line_num, "this line is blank"
            elif cells[0].startswith("#"):
                yield reader.line_num, "this line is a comment"
            elif any(cell != cell.strip() for cell in cells[:2]):
                yield reader.line_num, "this line has spaces around a path"


def is_heading(cells: list[str]) -> bool:
    return not any(mark in cell.lower() for cell in cells for mark in (".onnx", ".vnnlib", ".smt"))


def read_networks(cell: str) -> Named:
    """Raises ValueError unless the cell is a path or a list of pairs."""
    if not cell.startswith("["):
        pairs = [("", cell)]
    else:
        try:
            pairs = ast.literal_eval(cell[:_LONGEST_LIST])
        except (SyntaxError, TypeError, RecursionError, MemoryError):
            raise ValueError from None
        if not isinstance(pairs, list) or not all(
            isinstance(p, tuple | list) and list(map(type, p)) == [str, str] and all(p) for p in pairs
        ):
            raise ValueError
    if not cell or not pairs or len(dict(pairs)) < len(pairs):
        raise ValueError
    return tuple((name, path.replace("\\", "/")) for name, path in pairs)


def _row(sheet: Sheet, line: int, cells: list[str]) -> Row:
    try:
        networks = read_networks(cells[0])
    except ValueError:
        hint = """several networks are one quoted list: "[('f', 'onnx/a.onnx'), ('g', 'onnx/b.onnx')]\""""
        raise sheet.error(line, "the first cell is neither a path nor a list of names with paths", hint) from None
    if len(cells) not in (2, 3):
        raise sheet.error(line, f"expected a network, a property and a timeout, found {plural(len(cells), 'cell')}")
    if not cells[1]:
        raise sheet.error(line, "the second cell, which names the property, is empty")
    timeout = sheet.number(cells[2]) if len(cells) == 3 else None
    if len(cells) == 3 and not (timeout is not None and 0 < timeout < math.inf):
        raise sheet.error(line, f"a timeout is a positive number of seconds, not `{cells[2][:40]}`")
    return Row(networks, cells[1].replace("\\", "/"), timeout, line)


def format_index(rows: Iterable[Row]) -> str:
    return format_rows((row.network, inert_path(row.query), f"{row.limit():.15g}") for row in rows)
