"""Checking a benchmark's folder."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from vnnkit import spec
from vnnkit.conformance.benchmarks.benchmark import Benchmark, Row, leaves_folder, read_benchmark
from vnnkit.conformance.benchmarks.loader import without_equal
from vnnkit.conformance.checks.models import check_fit, check_model
from vnnkit.conformance.checks.outlines import is_worth_spreading, outline, outlines
from vnnkit.conformance.checks.queries import check_query
from vnnkit.conformance.findings import grouped, moved
from vnnkit.diagnostics import Finding, VnnkitError, errors, plural
from vnnkit.files import locate, plain_name
from vnnkit.kinds import GENERATOR, INDEX, VERSIONS
from vnnkit.model.model import Model
from vnnkit.query.analysis.equivalence import same_meaning
from vnnkit.query.query import Query
from vnnkit.query.reading.read import Inspection


def check_benchmark(
    root: Path, profile: str, generate: bool = False, probe: bool = False, advance: Callable[[], None] = lambda: None
) -> tuple[list[Finding], dict[str, str]]:
    """The findings, with repeats grouped, and a description of each copy. `advance` is called after each row."""
    checker = _Checker(root, profile, advance)
    checker.check(generate, probe)
    return grouped(checker.findings), checker.described


def count_rows(root: Path) -> int:
    """For showing progress."""
    indices = [folder / INDEX for folder in (root, *(root / version for version in VERSIONS))]
    count = 0
    for index in indices if root.is_dir() else [root]:
        with suppress(VnnkitError):
            count += len(read_benchmark(index).rows)
    return count


class _Files(NamedTuple):
    """Of one row. None stands for a file that is missing, or a model that does not run."""

    models: list[Model | None]
    query: Path | None


class _Checker:
    def __init__(self, root: Path, profile: str, advance: Callable[[], None]) -> None:
        self._root, self._profile, self._advance = root, profile, advance
        self.findings: list[Finding] = []
        self.described: dict[str, str] = {}
        # Files may be huge. Of models we keep the current row's, and of queries only the last two whole.
        self._models: dict[Path, Model | None] = {}
        self._query = lru_cache(2)(partial(check_query, profile=profile))
        self._outlines: dict[Path, Inspection] = {}
        self._read_ahead: set[Path | None] = set()
        self._meanings: dict[tuple[Path, Path], bool | None] = {}

    def _report(self, code: str, message: str, file: Path, row: Row | None = None, **details: Any) -> None:
        self.findings.append(Finding(code, message, str(file), row.line if row else None, **details))

    def check(self, generate: bool, probe: bool) -> None:
        root = self._root
        if generate:
            from vnnkit.conformance.checks.probes import generated

            with generated(root, self.findings) as copy:
                if copy is not None and not locate(root / INDEX).exists():
                    inner = _Checker(copy, self._profile, self._advance)
                    inner.check(False, probe)
                    self.findings += [moved(finding, copy, root) for finding in inner.findings]
                    return
        copies = [benchmark for index in self._indices() if (benchmark := self._read(index)) is not None]
        # In the order of the models, so that few are open at a time.
        if len(copies) == 2 and self._same_rows(*copies):
            for rows in sorted(zip(*(copy.rows for copy in copies), strict=True), key=lambda rows: rows[0].paths):
                self._compare(copies, rows)
        else:
            for benchmark in copies:
                self._check_queries_ahead(benchmark)
                for row in sorted(benchmark.rows, key=lambda row: row.paths):
                    self._instances([benchmark], (row,))
        fatal = errors(f for f in self.findings if f.code != "scorer-form" and not spec.rules()[f.code].departure)
        if probe and copies and not fatal:
            from vnnkit.conformance.checks.probes import triviality

            self.findings += triviality(copies[0])

    def _indices(self) -> Iterator[Path]:
        root = self._root
        if not root.is_dir():
            yield root
            return
        if (root / GENERATOR).exists() and not (root / "requirements.txt").exists():
            self._report("layout", f"there is no requirements.txt beside {GENERATOR}", root)
        published = [root / version for version in VERSIONS if (root / version).is_dir()]
        if len(published) == 1:
            self._report("layout", "a published benchmark has both 1.0/ and 2.0/", root, severity="warning")
        for folder in published or [root]:
            if locate(folder / INDEX).exists():
                yield folder / INDEX
            else:
                hint = f"run {GENERATOR}, or pass --generate" if (root / GENERATOR).exists() else None
                self._report("layout", f"there is no {INDEX} in this folder", folder, hint=hint)

    def _read(self, index: Path) -> Benchmark | None:
        try:
            benchmark = read_benchmark(index)
        except VnnkitError as fault:
            self.findings += fault.findings
            return None
        self.findings += benchmark.findings
        total, cap = sum(row.timeout or 0 for row in benchmark.rows), spec.competition("total-timeout")
        self.described[str(benchmark.folder)] = (
            f"a benchmark of {plural(len(benchmark.rows), 'instance')}, {total:,.0f} s in all"
        )
        if total > cap:
            self._report("total-timeout", f"the timeouts add up to {total:,.10g} s, and the cap is {cap:,.0f} s", index)
        first: dict[str, Row] = {}
        for row in benchmark.rows:
            if (earlier := first.setdefault(benchmark.label(row), row)) is not row:
                fault_text = (
                    "repeats" if earlier.identity == row.identity else "would give its witness the same name as"
                )
                self._report("duplicate-instance", f"this row {fault_text} line {earlier.line}", index, row)
            if self._profile == "vnncomp":
                self._check_paths(benchmark, row)
        return benchmark

    def _check_paths(self, benchmark: Benchmark, row: Row) -> None:
        """The scorer finds a result's instance by these folders, and names its witness by the files."""
        for path, folder in zip(row.paths, [*("onnx" for _ in row.networks), "vnnlib"], strict=True):
            if not path.startswith(f"{folder}/"):
                message = f"the competition's scorer needs this row's file to be in `{folder}/`"
                self._report("scorer-form", message, benchmark.index, row)
            if path.endswith(".gz"):
                message = "the competition's scorer needs paths without `.gz`, even where the files have it"
                self._report("scorer-form", message, benchmark.index, row)

    def _located(self, benchmark: Benchmark, row: Row, path: str) -> Path | None:
        root = (self._root if self._root.is_dir() else benchmark.folder).resolve()
        if leaves_folder(path) or not Path(os.path.realpath(locate(benchmark.folder / path))).is_relative_to(root):
            self._report("bad-path", f"`{path}` leaves the benchmark's folder", benchmark.index, row)
        elif not locate(benchmark.folder / path).is_file():
            namesakes = self._files_by_name.get(plain_name(path).name.lower(), [])
            alike = (each for each in namesakes if each.is_relative_to(benchmark.folder))
            meant = next((each for each in alike if each.resolve().is_relative_to(root)), None)
            hint = meant and f"did you mean `{meant.relative_to(benchmark.folder)}`?"
            self._report("bad-path", f"there is no file `{path}`", benchmark.index, row, hint=hint)
            return meant
        else:
            return benchmark.folder / path
        return None

    def _checked_model(self, path: Path) -> Model | None:
        model, findings = check_model(path, self._profile)
        self.findings += findings
        return model

    @cached_property
    def _files_by_name(self) -> dict[str, list[Path]]:
        files: dict[str, list[Path]] = {}
        for path in (self._root if self._root.is_dir() else self._root.parent).rglob("*"):
            files.setdefault(plain_name(path).name.lower(), []).append(path)
        return files

    def _check_queries_ahead(self, benchmark: Benchmark) -> None:
        located = (self._located(benchmark, row, row.paths[-1]) for row in benchmark.rows)
        uses = Counter(path for path in located if path is not None)
        if is_worth_spreading(list(uses)):
            self._read_ahead.update(uses)
            for path, found in outlines(list(uses), self._profile):
                self._outlines[path] = found
                for _ in range(uses[path]):
                    self._advance()

    def _instances(self, copies: list[Benchmark], rows: tuple[Row, ...]) -> list[_Files]:
        """Check one row of each copy."""
        located = [
            [self._located(copy, row, path) for path in row.paths] for copy, row in zip(copies, rows, strict=True)
        ]
        wanted = dict.fromkeys(path for paths in located for path in paths[:-1] if path)
        self._models = {path: model for path, model in self._models.items() if path in wanted}
        self._models |= {path: self._checked_model(path) for path in wanted if path not in self._models}
        found = []
        for copy, row, (*paths, query) in zip(copies, rows, located, strict=True):
            models = {name: self._models[path] if path else None for name, path in zip(row.names, paths, strict=True)}
            if query is not None and (declared := self._declared(query, copy.version)):
                self.findings += check_fit(declared, without_equal(declared, models), self._profile, lint=False)[1]
            found.append(_Files(list(models.values()), query))
            if query not in self._read_ahead:
                self._advance()
        return found

    def _declared(self, path: Path, version: str | None) -> Query | None:
        if path not in self._outlines:
            self._outlines[path] = outline(self._query(path))
        _, findings, query = self._outlines[path]
        self.findings += findings
        if query is not None and version not in (None, f"{query.generation}.0"):
            self._report("version-folder", f"this is a {query.version} property in the folder {version}", path)
        return query

    def _same_rows(self, first: Benchmark, second: Benchmark) -> bool:
        if len(first.rows) != len(second.rows):
            message = f"1.0 lists {len(first.rows)} instances, but 2.0 lists {len(second.rows)}"
            self._report("versions-differ", message, second.index)
        return len(first.rows) == len(second.rows)

    def _compare(self, copies: list[Benchmark], rows: tuple[Row, ...]) -> None:
        first, second = self._instances(copies, rows)
        differences = {"timeout": rows[0].timeout != rows[1].timeout}
        if None not in (*first.models, *second.models):
            graphs = [[model and model.proto.graph for model in each.models] for each in (first, second)]
            differences["model"] = graphs[0] != graphs[1]
        if first.query is not None and second.query is not None:
            if (same := self._agree(first.query, second.query)) is None:
                message = "could not decide whether this row's property means what it does in 1.0"
                self._report("versions-differ", message, copies[1].index, rows[1], severity="warning")
            differences["property"] = same is False
        for what in (what for what, differs in differences.items() if differs):
            self._report("versions-differ", f"this row's {what} is not that of 1.0", copies[1].index, rows[1])

    def _agree(self, first: Path, second: Path) -> bool | None:
        """True also if one of the two cannot be read, which is reported already."""
        if (first, second) not in self._meanings:
            old, new = self._query(first).query, self._query(second).query
            self._meanings[first, second] = old is None or new is None or same_meaning(old, new)
        return self._meanings[first, second]
