"""A benchmark with its published copies, 1.0 and 2.0, on which tools are scored head to head."""

from collections import Counter
from contextlib import suppress
from typing import NamedTuple

from vnnkit.conformance.benchmarks.benchmark import Benchmark, Row, open_benchmark
from vnnkit.conformance.benchmarks.matching import Matcher
from vnnkit.conformance.running.results import Result
from vnnkit.diagnostics import VnnkitError
from vnnkit.files import locate
from vnnkit.kinds import INDEX, VERSIONS


class ListedRow(NamedTuple):
    """An instance as one copy lists it."""

    copy: Benchmark
    row: Row

    def __hash__(self) -> int:
        return hash((self.copy.index, self.row))


class Copies:
    """`main` is the copy that was asked for. The others are found beside it."""

    def __init__(self, main: Benchmark) -> None:
        self.main, copies = main, [main]
        for version in VERSIONS:
            folder = main.folder.resolve().parent / version
            if main.version not in (None, version) and locate(folder / INDEX).exists():
                # Without it, the results that ran on it are left unjudged, each with an error.
                with suppress(VnnkitError):
                    copies.append(open_benchmark(folder))
        self._matchers = [(copy, Matcher(copy)) for copy in copies]
        self._first: dict[ListedRow, ListedRow] = {}
        by_files: dict[tuple[tuple[str, ...], int], ListedRow] = {}
        for copy in copies:
            repeats: Counter[tuple[str, ...]] = Counter()
            for row in copy.rows:
                repeats[row.paths] += 1
                self._first[ListedRow(copy, row)] = by_files.setdefault(
                    (row.paths, repeats[row.paths]), ListedRow(copy, row)
                )

    def listings(self, result: Result) -> list[ListedRow]:
        """The rows that the result can be about: those in the copy that it names, and then the others."""
        found = [ListedRow(copy, row) for copy, matcher in self._matchers for row in matcher.rows(result.row)]
        return sorted(found, key=lambda listing: result.version not in (None, listing.copy.version))

    def instance(self, listing: ListedRow) -> ListedRow:
        """The same for all copies of one instance."""
        return self._first[listing]
