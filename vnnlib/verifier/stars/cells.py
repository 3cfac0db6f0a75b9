"""The linear pieces of a ReLU network with few inputs, as polytopes given by their vertices.

This needs no linear program, and works on all pieces at once. It is exact up to float64 rounding, which it does not
bound, so no verdict rests on it.
"""

import numpy as np

from vnnkit.verifier.bounds.core import Core
from vnnkit.verifier.network.rounding import Array, size_of
from vnnkit.verifier.problem import Deadline

MOST_INPUTS = 6
_FLAT = 1e-12
_MOST_NUMBERS = 200_000_000


class TooManyCellsError(Exception):
    pass


class Cells:
    """Cell `c` is the hull of `points[members[starts[c]:starts[c + 1]]]`, and `values` has the outputs at each point.

    Each point has a bit for every face of the box, constraint and neuron whose plane it lies on. Two vertices of a
    cell that share all but one of a vertex's planes span an edge.
    """

    def __init__(self, core: Core, normals: Array, limits: Array, deadline: Deadline) -> None:
        """Within the core's box and `normals @ x <= limits`."""
        self._core, count = core, core.inputs
        corners = (np.arange(2**count)[:, None] >> np.arange(count)) & 1
        self._table = np.where(corners, core.root.input_upper.T, core.root.input_lower.T)
        self._planes = np.zeros((len(corners), (2 * count + len(limits) + core.neurons) // 64 + 1), np.uint64)
        self._planes[:, 0] = (1 << (2 * np.arange(count) + corners)).sum(axis=1)
        self._used, self._plane = len(corners), 2 * count
        self.members, self._sizes = np.arange(self._used), np.array([self._used])
        self._enter(self.points @ normals.T - limits)
        reach = np.abs(normals) @ size_of(core.root.input_lower, core.root.input_upper)[:, 0] + np.abs(limits)
        for column, size in enumerate(reach):
            self._cut(count + column, _FLAT * size, keep_both=False)
        for layer in core.layers:
            self._enter(self.rows_at(self.points, layer.span))
            for column, size in enumerate(size_of(core.root.row_lower, core.root.row_upper)[layer.span, 0]):
                deadline.check()
                self._cut(count + column, _FLAT * size, keep_both=True)
        self._enter(self.rows_at(self.points, slice(core.neurons, len(core.bias))))
        self.values, self.starts = self._table[:, count:], np.concatenate([[0], np.cumsum(self._sizes)])

    def __len__(self) -> int:
        return len(self._sizes)

    @property
    def points(self) -> Array:
        return self._table[: self._used, : self._core.inputs]

    def vertices(self, cell: int) -> Array:
        return self.members[self.starts[cell] : self.starts[cell + 1]]

    def rows_at(self, points: Array, span: slice) -> Array:
        core, generators = self._core, points
        for layer in (layer for layer in core.layers if layer.span.stop <= span.start):
            entering = generators @ core.matrix[layer.span, : generators.shape[1]].T + core.bias[layer.span]
            generators = np.hstack([generators, np.maximum(entering, 0)])
        return np.asarray(generators @ core.matrix[span, : generators.shape[1]].T + core.bias[span])

    def _enter(self, heights: Array) -> None:
        """The next planes' heights stand beside each point, and are interpolated with it."""
        self._table, self._planes = np.hstack([self.points, heights]), self._planes[: self._used]

    def _cut(self, column: int, flat: float, keep_both: bool) -> None:
        word, bit = self._plane // 64, np.uint64(1 << self._plane % 64)
        self._plane += 1
        if not len(self):
            return
        heights = self._table[: self._used, column]
        sides = ((heights > flat).astype(np.int8) - (heights < -flat))[self.members]
        starts = np.cumsum(self._sizes) - self._sizes
        is_cut = np.maximum.reduceat(sides, starts) > 0
        if keep_both:
            is_cut &= np.minimum.reduceat(sides, starts) < 0
        if not is_cut.any():
            return
        inside = np.repeat(is_cut, self._sizes)
        members, sides, cells = (
            self.members[inside],
            sides[inside],
            np.repeat(np.arange(is_cut.sum()), self._sizes[is_cut]),
        )
        fresh, owners = self._crossings(members, sides, cells, column)
        self._planes[np.concatenate([fresh, members[sides == 0]]), word] |= bit
        parts, sizes = [self.members[~inside]], [self._sizes[~is_cut]]
        for kept in [sides <= 0, sides >= 0][: 1 + keep_both]:
            own = np.concatenate([cells[kept], owners])
            parts.append(np.concatenate([members[kept], fresh])[np.argsort(own, kind="stable")])
            sizes.append(np.bincount(own))
        self.members, self._sizes = np.concatenate(parts), np.concatenate(sizes)
        self._sizes = self._sizes[self._sizes > 0]

    def _crossings(self, members: Array, sides: Array, cells: Array, column: int) -> tuple[Array, Array]:
        """New points where edges cross the plane, and the cell of each. Cells that share an edge share its point."""
        above, below = np.flatnonzero(sides > 0), np.flatnonzero(sides < 0)
        counts = np.bincount(cells[below], minlength=cells[-1] + 1)
        repeats = counts[cells[above]]
        if repeats.sum() + self._table.size + len(self.members) > _MOST_NUMBERS:
            raise TooManyCellsError
        shifts = (np.cumsum(counts) - counts)[cells[above]] - (np.cumsum(repeats) - repeats)
        high, low = above.repeat(repeats), below[np.arange(repeats.sum()) + shifts.repeat(repeats)]
        shared = self._planes[members[high]] & self._planes[members[low]]
        is_edge = np.bitwise_count(shared).sum(axis=1) >= self._core.inputs - 1
        high, low, shared = high[is_edge], low[is_edge], shared[is_edge]
        _, firsts, which = np.unique(members[high] * self._used + members[low], return_index=True, return_inverse=True)
        start, end = self._table[members[high[firsts]]], self._table[members[low[firsts]]]
        added = slice(self._used, self._used + len(firsts))
        if added.stop > len(self._table):
            self._table, self._planes = (
                np.concatenate([a, np.zeros_like(a, shape=(added.stop, a.shape[1]))])
                for a in (self._table, self._planes)
            )
        self._table[added] = start + (end - start) * (start[:, [column]] / (start[:, [column]] - end[:, [column]]))
        self._planes[added], self._used = shared[firsts], added.stop
        return added.start + which, cells[high]
