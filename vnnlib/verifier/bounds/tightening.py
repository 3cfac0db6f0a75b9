"""Bounds on neurons: by back-substitution, by optimising its slopes, and by a small search of their own."""

from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.core import Core, Regions
from vnnkit.verifier.bounds.dual import Dual
from vnnkit.verifier.bounds.splitting import Batch, Splitter
from vnnkit.verifier.network.rounding import Array, widened
from vnnkit.verifier.problem import Deadline
from vnnkit.verifier.threads import pieces, spread

_STEPS_AFTER_SPLIT = 3
_MOST_ROWS, _FOREST_CELLS = 96, 5_000_000


class TighteningBudget(NamedTuple):
    """Steps of optimisation for each bound, and then rounds that each split its few worst regions."""

    steps: int = 0
    rounds: int = 0

    def widths(self) -> list[int]:
        """How many regions of a bound each round splits."""
        return [1 + turn // 4 for turn in range(self.rounds)]

    def batches(self, elements: Array, most: int, core: Core, deadline: Deadline) -> list[Array]:
        """Small enough to keep all threads busy, and the search trees within bounds."""
        if self.steps:
            widths = [1, *self.widths()]
            most = min(most, max(_MOST_ROWS // widths[-1], 8), -(-len(elements) // deadline.jobs))
            most = min(most, _FOREST_CELLS // (2 * sum(widths) * (core.neurons + 1)))
        return [elements[piece] for piece in pieces(len(elements), most)]

    @property
    def passes(self) -> int:
        """Through the core, for both bounds of a row."""
        return 2 * (3 + 2 * self.steps + 2 * sum(self.widths()) * (3 + 2 * _STEPS_AFTER_SPLIT))


class Rows(NamedTuple):
    """Each column of `matrix` is a function of a core's generators, with its bias, and right within its slack."""

    elements: Array
    matrix: Array
    bias: Array
    slack: Array

    def take(self, chosen: Array) -> "Rows":
        return Rows(self.elements[chosen], self.matrix[:, chosen], self.bias[chosen], self.slack[chosen])


def rows_of(core: Core, neurons: Array, prefix: Core) -> Rows:
    """Neurons of one layer, as functions of the generators of that layer's prefix."""
    return Rows(neurons, core.matrix[neurons, : prefix.matrix.shape[1]].T, core.bias[neurons], core.slack[neurons])


def bound_rows(
    core: Core, regions: Regions, rows: Rows, budget: TighteningBudget, deadline: Deadline, kinked: bool = False
) -> tuple[Array, Array]:
    """Proved bounds, with one region for all rows or one for each. A search needs one for all.

    If the rows are `kinked` at zero, one that is shown not to cross it needs no more work.
    """
    count, objective = len(rows.bias), np.concatenate([rows.matrix, -rows.matrix], axis=1)
    shifts = np.concatenate([rows.bias - rows.slack, -(rows.bias + rows.slack)])
    dual = Dual(core, regions.take(np.tile(np.arange(count), 2)), objective)
    dual.ascend(budget.steps, 0.5, deadline)
    floor = dual.proved() + shifts
    if budget.rounds and core.neurons:
        floor = _Forest(core, objective, shifts, budget, dual, floor).grow(kinked, deadline)
    return widened(floor[:count], -floor[count:], np.zeros(1))


def tighten_root(core: Core, chosen: Array, budget: TighteningBudget, deadline: Deadline) -> None:
    """Narrow the root's bounds on the chosen neurons, in place: what was proved under the old ones still holds."""
    low, high = core.root.row_lower[:, 0], core.root.row_upper[:, 0]
    for layer, prefix in zip(core.layers[1:], core.prefixes[1:], strict=True):

        def tighten(neurons: Array, prefix: Core = prefix, kinked: bool = layer.activation.cut is not None) -> None:
            rows = rows_of(core, neurons, prefix)
            least, most = bound_rows(prefix, prefix.root, rows, budget, deadline, kinked)
            low[neurons], high[neurons] = np.maximum(low[neurons], least), np.minimum(high[neurons], most)

        neurons = layer.span.start + np.flatnonzero(chosen[layer.span])
        spread(tighten, budget.batches(neurons, _MOST_ROWS, prefix, deadline), deadline)


class _Forest:
    """A search tree for each objective. Leaves are rows here, and the lower half of a split takes its parent's row."""

    def __init__(
        self, core: Core, objective: Array, shifts: Array, budget: TighteningBudget, dual: Dual, floor: Array
    ) -> None:
        self._core, self._objective, self._shifts, self._widths = core, objective, shifts, budget.widths()
        self._splitter, self._used = Splitter(core), 0
        room = len(floor) * (1 + sum(self._widths))
        self._low, self._high = np.empty((2, room, len(core.bias)))
        self._parameters = np.empty((room, len(core.bias)), dual.parameters.dtype)
        self._bound, self._owner, self._choice = np.empty(room), np.empty(room, int), np.empty(room, int)
        self._store(np.zeros(0, int), np.arange(len(floor)), core.root, dual, floor)

    def _store(self, reused: Array, owners: Array, regions: Regions, dual: Dual, floor: Array) -> None:
        places = np.concatenate([reused, self._used + np.arange(len(owners) - len(reused))])
        self._used += len(owners) - len(reused)
        scores = self._splitter.scores(dual, regions)
        self._low[places], self._high[places], self._parameters[places] = (
            regions.row_lower.T,
            regions.row_upper.T,
            dual.parameters.T,
        )
        self._bound[places], self._owner[places] = floor, owners
        self._choice[places] = np.where(scores.max(axis=0) > 0, scores.argmax(axis=0), -1)

    def _floors(self) -> Array:
        floors = np.full(len(self._shifts), np.inf)
        np.minimum.at(floors, self._owner[: self._used], self._bound[: self._used])
        return floors

    def grow(self, kinked: bool, deadline: Deadline) -> Array:
        """The leaves of a tree cover the root, so the least of their bounds holds there."""
        for width in self._widths:
            owner, bound = self._owner[: self._used], self._bound[: self._used]
            order = np.lexsort((bound, owner))
            chosen = order[np.arange(self._used) - np.searchsorted(owner[order], owner[order]) < width]
            if kinked:
                settled = np.tile((self._floors() >= 0).reshape(2, -1).any(axis=0), 2)
                chosen = chosen[~settled[owner[chosen]] & (bound[chosen] < 0)]
            if not len(chosen := chosen[self._choice[chosen] >= 0]):
                break
            self._split(chosen, deadline)
        return self._floors()

    def _split(self, chosen: Array, deadline: Deadline) -> None:
        low, high, parameters = (
            np.ascontiguousarray(each[chosen].T) for each in (self._low, self._high, self._parameters)
        )
        parents = Batch(self._core.root._replace(row_lower=low, row_upper=high), parameters, self._bound[chosen])
        halves, owners = self._splitter.halves(parents, self._choice[chosen]), np.tile(self._owner[chosen], 2)
        dual = Dual(self._core, halves.regions, self._objective.take(owners, axis=1), halves.parameters)
        dual.ascend(_STEPS_AFTER_SPLIT, 0.3, deadline)
        self._store(chosen, owners, halves.regions, dual, np.fmax(dual.proved() + self._shifts[owners], halves.bound))
