"""Running the compiled search on all threads, a part at a time."""

import itertools
import threading
from collections.abc import Callable
from typing import Any

import numpy as np
from numba.core import event

from vnnkit.verifier.bounds.core import Core, Regions
from vnnkit.verifier.problem import COMPILING, Problem, SearchContext
from vnnkit.verifier.results import Proved, Result
from vnnkit.verifier.search.frontier import Expansion, Frontier, branch_and_bound
from vnnkit.verifier.search.kernels.bounds import Part
from vnnkit.verifier.search.kernels.explore import explore

# In units of a small part, which takes a few microseconds.
_FIRST_BUDGET, _BUDGET = 100.0, 2000.0
_MOST_BYTES = 500_000_000
_LOADING = threading.Lock()


def _size(part: Part) -> int:
    return int(part.matrix.nbytes + part.cases.nbytes + part.signs.nbytes + 1000)


class _Notice(event.Listener):
    def __init__(self, notify: Callable[[str], None]) -> None:
        self._notify, self._said = notify, False

    def on_start(self, _: Any) -> None:
        if not self._said:
            self._said = True
            self._notify(COMPILING)

    def on_end(self, _: Any) -> None:
        pass


def load(notify: Callable[[str], None]) -> None:
    """Read the compiled code from the cache, or compile it."""
    with _LOADING, event.install_listener("numba:compile", _Notice(notify)):
        if not explore.signatures:  # type: ignore[attr-defined]
            floats = np.zeros((1, 1))
            explore(floats, floats, np.zeros((1, 1), np.int64), floats, np.zeros(1, np.int8), 0, 1, 0.0)


def _whole(core: Core, regions: Regions) -> Part:
    used = core.matrix != 0
    end = np.where(used.any(axis=1), used.shape[1] - used[:, ::-1].argmax(axis=1), 0)
    layout = np.column_stack([used.argmax(axis=1), end, np.arange(len(end))]).astype(np.int64)
    facts = np.column_stack([core.bias, core.slack, core.root.row_lower, core.root.row_upper])
    limits = regions.row_upper[core.neurons :]
    limits = np.where(limits < core.root.row_upper[core.neurons :], limits, np.inf)
    boxes = [
        np.broadcast_to(side, (core.inputs, limits.shape[1])) for side in (regions.input_lower, regions.input_upper)
    ]
    cases = np.ascontiguousarray(np.vstack([*boxes, limits]).T)
    return Part(core.matrix, facts, layout, cases, np.zeros(core.neurons, np.int8), 0, 0.0)


def search_boxes(problem: Problem, core: Core, context: SearchContext) -> Result:
    load(context.notify)
    inputs, calls = core.inputs, itertools.count(1)
    # The largest part comes first, which finds solutions soonest.
    frontier = Frontier[Part](lambda part: (part.depth, part.miss), _size, _MOST_BYTES)

    def expand(part: Part) -> Expansion[Part]:
        context.report(np.nan, len(frontier))
        budget = min(_BUDGET, _FIRST_BUDGET * next(calls))
        found, stuck, point, miss = explore(*part[:-1], inputs, budget)
        parts = [Part(*fields) for fields in found]
        if miss <= 0 and (offered := context.offer(core.with_fixed_inputs(point[:, None]))).is_final:
            return Expansion(results=[offered])
        if not stuck:
            return Expansion(parts)
        leaf, low, high = parts.pop(), core.root.row_lower.copy(), core.root.row_upper.copy()
        low[: core.neurons][leaf.signs > 0] = np.maximum(low[: core.neurons][leaf.signs > 0], 0)
        high[: core.neurons][leaf.signs < 0] = np.minimum(high[: core.neurons][leaf.signs < 0], 0)
        lower, upper = leaf.cases[:, :inputs].min(axis=0), leaf.cases[:, inputs : 2 * inputs].max(axis=0)
        return Expansion(parts, [context.settle(core.subdomain(Regions(lower[:, None], upper[:, None], low, high)))])

    frontier.extend([_whole(core, core.regions(problem))])
    return branch_and_bound(frontier, expand, context, Proved.by("input splitting", problem.cases))
