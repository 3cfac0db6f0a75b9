"""Which year's edition of a benchmark a row is about.

The competition reuses a benchmark's name and its files' names from year to year, with other contents. Only the name of
the repository, such as `vnncomp2023_benchmarks`, tells the editions apart.
"""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from vnnkit.conformance.benchmarks.benchmark import Benchmark
from vnnkit.conformance.running.results import Result
from vnnkit.diagnostics import Finding

_REPOSITORY = re.compile(r"vnncomp(20\d\d)_benchmarks")


def year_of(result: Result) -> str | None:
    return _year_in(result.row.query)


def _year_in(path: str) -> str | None:
    return next(reversed(_REPOSITORY.findall(path)), None)


class Editions:
    """Of one benchmark, among these results of each tool. Rows of the `others` years are not about its files.

    Two years are different editions if any tool ran both. Otherwise nothing shows that, as `run` gives every benchmark
    the newest year.
    """

    def __init__(self, benchmark: Benchmark, results: Iterable[tuple[str, Result]]) -> None:
        self._benchmark, self._own = benchmark, _year_in(str(benchmark.folder.resolve()))
        by_tool: Mapping[str, set[str]] = defaultdict(set)
        for tool, result in results:
            if year := year_of(result):
                by_tool[tool].add(year)
        self._distinct = {year for years in by_tool.values() if len(years) > 1 for year in years}
        self.others = self._distinct - {self._own}

    def findings(self, years_judged: Iterable[str | None]) -> Iterator[Finding]:
        name, index = self._benchmark.name, str(self._benchmark.index)
        if self._distinct and self._own is None:
            message = (
                f"the results are on the editions {', '.join(sorted(self._distinct))} of {name}, and this could be any"
            )
            hint = f"keep it below a folder with the repository's name, such as vnncomp{max(self._distinct)}_benchmarks"
            yield Finding("layout", message, index, hint=hint)
        for year in sorted({year for year in years_judged if year and self._own not in (None, year)}):
            message = f"results of {year} are judged on the files of {self._own}, which may differ under the same names"
            yield Finding("unmatched-result", message, index)
