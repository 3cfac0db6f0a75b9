"""Checking a benchmark's folder."""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

from vnnkit import spec
from vnnkit.conformance.benchmarks.benchmark import Benchmark, Row, leaves_folder, read_benchmark
from vnnkit.conformance.benchmarks.loader import without_equal
from vnnkit.conformance.checks.models import check_fit, check_model
from vnnkit.conformance.checks.queries import check_query
from vnnkit.conformance.findings import grouped
from vnnkit.diagnostics import Finding, VnnkitError, errors, plural
from vnnkit.files import locate
from vnnkit.kinds import GENERATOR, INDEX, VERSIONS
from vnnkit.model.model import Model
from vnnkit.query.analysis.equivalence import same_meaning
from vnnkit.query.query import Query
from vnnkit.query.reading.read import Inspection

_MOST_KEPT_BYTES = 200_000_000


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


class _Checker:
    def __init__(self, root: Path, profile: str, advance: Callable[[], None]) -> None:
        self._root, self._profile, self._advance = root, profile, advance
        self.findings: list[Finding] = []
        self.described: dict[str, str] = {}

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
                    self.findings += [
                        replace(f, file=(f.file or "").replace(str(copy), str(root))) for f in inner.findings
                    ]
                    return
        copies = [benchmark for index in self._indices() if (benchmark := self._read(index)) is not None]
        largest = max((_size(b.folder / path) for b in copies for row in b.rows for path in row.paths), default=0)
        kept = max(8, _MOST_KEPT_BYTES // (largest + 100_000))
        self._model, self._query = lru_cache(kept)(self._checked_model), lru_cache(kept)(self._checked_query)
        # In the order of the models, so that few are open at a time.
        if len(copies) == 2 and self._same_rows(*copies):
            for rows in sorted(zip(*(copy.rows for copy in copies), strict=True), key=lambda rows: rows[0].paths):
                self._compare(copies, rows)
        else:
            for benchmark in copies:
                for row in sorted(benchmark.rows, key=lambda row: row.paths):
                    self._instance(benchmark, row)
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
            name = Path(path).name.lower()
            alike = (each for each in benchmark.folder.rglob("*") if each.name.lower().removesuffix(".gz") == name)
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

    def _checked_query(self, path: Path, folder: str) -> Inspection:
        found = check_query(path, self._profile)
        self.findings += found.findings
        if (query := found.declared) is not None and folder in VERSIONS and f"{query.generation}.0" != folder:
            self._report("version-folder", f"this is a {query.version} property in the folder {folder}", path)
        return found

    def _instance(self, benchmark: Benchmark, row: Row) -> tuple[Query | None, list[Model | None]]:
        *paths, query_path = (self._located(benchmark, row, path) for path in row.paths)
        query, _, declared = (
            self._query(query_path, benchmark.folder.resolve().name) if query_path else Inspection(None, [])
        )
        models = {
            name: self._model(path) if path else None for (name, _), path in zip(row.networks, paths, strict=True)
        }
        if declared is not None:
            self.findings += check_fit(declared, without_equal(declared, models), self._profile, lint=False)[1]
        self._advance()
        return query, list(models.values())

    def _same_rows(self, first: Benchmark, second: Benchmark) -> bool:
        if len(first.rows) != len(second.rows):
            message = f"1.0 lists {len(first.rows)} instances, but 2.0 lists {len(second.rows)}"
            self._report("versions-differ", message, second.index)
        return len(first.rows) == len(second.rows)

    def _compare(self, copies: list[Benchmark], rows: tuple[Row, ...]) -> None:
        (first, ours), (second, theirs) = map(self._instance, copies, rows)
        differences = {"timeout": rows[0].timeout != rows[1].timeout}
        if None not in (*ours, *theirs):
            differences["model"] = [m and m.proto.graph for m in ours] != [m and m.proto.graph for m in theirs]
        if first is not None and second is not None:
            if (same := _same_meaning(first, second)) is None:
                message = "could not decide whether this row's property means what it does in 1.0"
                self._report("versions-differ", message, copies[1].index, rows[1], severity="warning")
            differences["property"] = same is False
        for what in (what for what, differs in differences.items() if differs):
            self._report("versions-differ", f"this row's {what} is not that of 1.0", copies[1].index, rows[1])


_same_meaning = lru_cache(32)(same_meaning)


def _size(path: Path) -> int:
    return locate(path).stat().st_size if locate(path).is_file() else 0
