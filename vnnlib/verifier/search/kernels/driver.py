"""Running the compiled search on all threads, a part at a time."""

import heapq
import itertools
import threading
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from numba.core import event

from vnnkit.verifier.bounds.core import Core, Regions
from vnnkit.verifier.problem import COMPILING, Referee
from vnnkit.verifier.search.kernels.bounds import Part
from vnnkit.verifier.search.kernels.explore import explore
from vnnkit.verifier.threads import drain

# In units of a small part, which takes a few microseconds.
_FIRST_BUDGET, _BUDGET = 100.0, 2000.0
_MOST_BYTES = 500_000_000
_LOADING = threading.Lock()


class _Queue:
    """The largest part first, which finds solutions soonest or, while the parts take too much memory, the deepest."""

    def __init__(self, referee: Referee) -> None:
        self._referee = referee
        self._heap: list[tuple[int, float, int, Part]] = []
        self._overflow: list[Part] = []
        self._bytes = 0
        self._ticket = itertools.count()

    def __len__(self) -> int:
        return len(self._heap) + len(self._overflow)

    def extend(self, parts: Iterable[Part]) -> None:
        for part in parts:
            if self._bytes > _MOST_BYTES:
                self._overflow.append(part)
            else:
                self._bytes += _size(part)
                heapq.heappush(self._heap, (part.depth, part.miss, next(self._ticket), part))
        self._referee.report(np.nan, len(self))

    def pop(self) -> Part:
        if self._overflow:
            return self._overflow.pop()
        part = heapq.heappop(self._heap)[-1]
        self._bytes -= _size(part)
        return part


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
    facts = np.column_stack([core.bias, core.slack, core.root.low, core.root.high])
    limits = regions.high[core.neurons :]
    limits = np.where(limits < core.root.high[core.neurons :], limits, np.inf)
    boxes = [np.broadcast_to(side, (core.inputs, limits.shape[1])) for side in (regions.lower, regions.upper)]
    cases = np.ascontiguousarray(np.vstack([*boxes, limits]).T)
    return Part(core.matrix, facts, layout, cases, np.zeros(core.neurons, np.int8), 0, 0.0)


def search_boxes(core: Core, regions: Regions, referee: Referee) -> None:
    load(referee.notify)
    inputs, calls = core.inputs, itertools.count(1)

    def step(part: Part) -> list[Part]:
        budget = min(_BUDGET, _FIRST_BUDGET * next(calls))
        found, stuck, point, miss = explore(*part[:-1], inputs, budget)
        parts = [Part(*fields) for fields in found]
        if miss <= 0:
            referee.offer(core.whole(point[:, None]))
        if stuck:
            leaf, low, high = parts.pop(), core.root.low.copy(), core.root.high.copy()
            low[: core.neurons][leaf.signs > 0] = np.maximum(low[: core.neurons][leaf.signs > 0], 0)
            high[: core.neurons][leaf.signs < 0] = np.minimum(high[: core.neurons][leaf.signs < 0], 0)
            lower, upper = leaf.cases[:, :inputs].min(axis=0), leaf.cases[:, inputs : 2 * inputs].max(axis=0)
            referee.settle(core.leaf(Regions(lower[:, None], upper[:, None], low, high)))
        return parts

    queue = _Queue(referee)
    queue.extend([_whole(core, regions)])
    drain(queue, step, referee)
