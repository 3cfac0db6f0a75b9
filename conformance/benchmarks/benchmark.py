"""A benchmark: the rows of `instances.csv`, and the files that they name."""

import ast
import codecs
import math
import posixpath
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path, PurePosixPath, PureWindowsPath

from vnnkit import spec
from vnnkit.diagnostics import Finding, VnnkitError, error, tolerate
from vnnkit.files import PathLike, locate, plain_name, read_bytes
from vnnkit.tables import Sheet, format_rows, inert_path, read_sheet

INDEX = "instances.csv"
GENERATOR = "generate_properties.py"
VERSIONS = ("1.0", "2.0")
_LONGEST_LIST = 100_000

Named = tuple[tuple[str, str], ...]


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
    def paths(self) -> tuple[str, ...]:
        """The models, then the query. Two rows with equal paths are one instance."""
        listed = [*(path for _, path in self.networks), self.query]
        return tuple(posixpath.normpath(path).removesuffix(".gz") for path in listed)

    @property
    def label(self) -> str:
        """As the competition names its witness."""
        return "_".join(plain_name(path).stem for path in self.paths)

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

    @property
    def name(self) -> str:
        folder = self.folder.resolve()
        return (folder.parent if folder.name in VERSIONS else folder).name

    def file(self, path: str) -> Path:
        if leaves_folder(path):
            raise error("bad-path", f"`{path}` is not inside the benchmark's folder", self.index)
        return self.folder / path

    def models(self, row: Row) -> dict[str, Path]:
        return {name: self.file(path) for name, path in row.networks}

    @cached_property
    def labels(self) -> dict[tuple[str, ...], str]:
        """For each instance, its label, with a number if an earlier instance has the same."""
        labels: dict[tuple[str, ...], str] = {}
        counts: Counter[str] = Counter()
        for row in self.rows:
            if row.paths not in labels:
                counts[row.label] += 1
                labels[row.paths] = row.label + f"~{counts[row.label]}" * (counts[row.label] > 1)
        return labels

    def witness_name(self, row: Row) -> str:
        return f"{self.labels[row.paths]}.counterexample.gz"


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
    if len(cells) not in (2, 3) or not cells[1]:
        raise sheet.error(line, f"expected a network, a property and a timeout, found {len(cells)} cells")
    timeout = sheet.number(cells[2]) if len(cells) == 3 else None
    if len(cells) == 3 and not (timeout is not None and 0 < timeout < math.inf):
        raise sheet.error(line, f"a timeout is a positive number of seconds, not `{cells[2][:40]}`")
    return Row(networks, cells[1].replace("\\", "/"), timeout, line)


def format_index(rows: Iterable[Row]) -> str:
    return format_rows((row.network, inert_path(row.query), f"{row.limit():.15g}") for row in rows)
