"""Which row of a benchmark a result is about. Results name their files from wherever the tool ran."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice, product

from vnnkit.conformance.benchmarks.benchmark import Benchmark, Row

# Bare names that many files share are too ambiguous to be worth trying in every combination.
_MOST_COMBINATIONS = 64


class Matcher:
    """A listed path means the longest path of the benchmark that it ends in, or else the paths that end in it."""

    def __init__(self, benchmark: Benchmark) -> None:
        self._rows: dict[tuple[str, ...], list[Row]] = defaultdict(list)
        for row in benchmark.rows:
            self._rows[row.paths].append(row)
        self._paths = {path for paths in self._rows for path in paths}
        self._ending_in: dict[str, list[str]] = defaultdict(list)
        for path in sorted(self._paths):
            for ending in _endings(path):
                self._ending_in[ending].append(path)

    def rows(self, listed: Row) -> list[Row]:
        """No row if it is ambiguous, and several if the benchmark repeats the instance."""
        combinations = list(islice(product(*map(self._meanings, listed.paths)), _MOST_COMBINATIONS + 1))
        instances = [paths for paths in combinations if paths in self._rows]
        if len(instances) != 1 or len(combinations) > _MOST_COMBINATIONS:
            return []
        rows = self._rows[instances[0]]
        return [row for row in rows if row.names == listed.names] or rows

    def _meanings(self, listed: str) -> list[str]:
        twin = listed.removesuffix(".gz") if listed.endswith(".gz") else f"{listed}.gz"
        for endings in zip(_endings(listed), _endings(twin), strict=True):
            for ending in endings:
                if ending in self._paths:
                    return [ending]
        return self._ending_in.get(listed) or self._ending_in.get(twin) or []


def _endings(path: str) -> Iterator[str]:
    """The path, and then what is left as its folders are taken off."""
    while path:
        yield path
        path = path.partition("/")[2]
