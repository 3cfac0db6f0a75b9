"""The linear pieces of a ReLU network with few inputs, as polytopes given by their vertices.

This is the double description method (Motzkin et al., 1953), as Yang et al. (2020) use it for networks. A plane cuts
a cell if it has vertices on both sides, and the new vertices are where the cell's edges cross the plane. That needs no
linear program, and works on all cells at once. It is exact up to float64 rounding, which it does not bound, so no
verdict rests on it.
"""

import numpy as np

from vnnkit.verifier.bounds.core import Core
from vnnkit.verifier.network.rounding import Array, size_of
from vnnkit.verifier.problem import Deadline

MOST_INPUTS = 6
MOST_NUMBERS = 200_000_000
# A vertex lies on a plane if its height is within this share of the largest height.
_ON_PLANE = 1e-12


class TooManyPiecesError(Exception):
    """The set does not fit in memory."""


class Cells:
    """The network is linear on each cell. `points` is (points, inputs), and `values` is (points, outputs).

    `members` lists the points of each cell in turn, and those of cell `c` begin at `starts[c]`.
    """

    def __init__(self, core: Core, normals: Array, limits: Array, deadline: Deadline) -> None:
        """Within the core's box and `normals @ x <= limits`."""
        lower, upper = core.root.input_lower[:, 0], core.root.input_upper[:, 0]
        mesh = _Mesh(lower, upper, planes=len(limits) + core.neurons)
        mesh.set_heights(mesh.points @ normals.T - limits)
        for column, size in enumerate(np.abs(normals) @ size_of(lower, upper) + np.abs(limits)):
            mesh.cut(column, _ON_PLANE * size, keep_above=False)
        for layer in core.layers:
            mesh.set_heights(_rows_at(core, mesh.points, layer.span))
            for column, size in enumerate(size_of(*core.root.rows(layer.span))[:, 0]):
                deadline.check()
                mesh.cut(column, _ON_PLANE * size, keep_above=True)
        self.points, self.values = mesh.points, _rows_at(core, mesh.points, core.outputs)
        self.members, self.starts = mesh.members, np.concatenate([[0], np.cumsum(mesh.sizes)])

    def __len__(self) -> int:
        return len(self.starts) - 1

    def vertices(self, cell: int) -> Array:
        return self.members[self.starts[cell] : self.starts[cell + 1]]


def _rows_at(core: Core, points: Array, span: slice) -> Array:
    """One layer's rows, or the outputs, as (points, rows)."""

    def rows(span: slice, generators: Array) -> Array:
        return np.asarray(generators @ core.matrix[span, : generators.shape[1]].T + core.bias[span])

    generators = points
    for layer in core.layers:
        if layer.span.stop <= span.start:
            generators = np.hstack([generators, np.maximum(rows(layer.span, generators), 0)])
    return rows(span, generators)


class _Mesh:
    """Cells that share their vertices. `members` lists the points of each cell in turn, and `sizes` counts them.

    A row of the table is a point, followed by its heights over the planes that are to cut next. Those are linear on
    each cell, so a new point gets them by interpolation. Each point also has a bit for every plane that it lies on.
    """

    def __init__(self, lower: Array, upper: Array, planes: int) -> None:
        """One cell, the box. Its faces are the first planes."""
        self._inputs = inputs = len(lower)
        is_upper = (np.arange(2**inputs)[:, None] >> np.arange(inputs)) & 1
        self._table = np.where(is_upper, upper, lower)
        self._on_planes = np.zeros((len(is_upper), (2 * inputs + planes) // 64 + 1), np.uint64)
        self._on_planes[:, 0] = (1 << (2 * np.arange(inputs) + is_upper)).sum(axis=1)
        self._point_count, self._plane_count = len(is_upper), 2 * inputs
        self.members, self.sizes = np.arange(self._point_count), np.array([self._point_count])

    @property
    def points(self) -> Array:
        return self._table[: self._point_count, : self._inputs]

    def set_heights(self, heights: Array) -> None:
        """As (points, planes)."""
        self._table = np.hstack([self.points, heights])
        self._on_planes = self._on_planes[: self._point_count]

    def cut(self, plane: int, tolerance: float, keep_above: bool) -> None:
        """Cut the cells where that column of the heights is zero."""
        word, bit = divmod(self._plane_count, 64)
        self._plane_count += 1
        if not len(self.sizes):
            return
        column = self._inputs + plane
        heights = self._table[: self._point_count, column]
        sides = ((heights > tolerance).astype(np.int8) - (heights < -tolerance))[self.members]
        starts = np.cumsum(self.sizes) - self.sizes
        is_cut = np.maximum.reduceat(sides, starts) > 0
        if keep_above:
            is_cut &= np.minimum.reduceat(sides, starts) < 0
        if not is_cut.any():
            return
        in_cut_cell = np.repeat(is_cut, self.sizes)
        members, sides = self.members[in_cut_cell], sides[in_cut_cell]
        cells = np.repeat(np.arange(is_cut.sum()), self.sizes[is_cut])
        crossings, their_cells = self._add_crossings(members, sides, cells, column)
        self._on_planes[np.concatenate([crossings, members[sides == 0]]), word] |= np.uint64(1 << bit)
        all_members, all_sizes = [self.members[~in_cut_cell]], [self.sizes[~is_cut]]
        for is_kept in [sides <= 0, sides >= 0] if keep_above else [sides <= 0]:
            owners = np.concatenate([cells[is_kept], their_cells])
            all_members.append(np.concatenate([members[is_kept], crossings])[np.argsort(owners, kind="stable")])
            all_sizes.append(np.bincount(owners))
        self.members, sizes = np.concatenate(all_members), np.concatenate(all_sizes)
        self.sizes = sizes[sizes > 0]

    def _add_crossings(self, members: Array, sides: Array, cells: Array, column: int) -> tuple[Array, Array]:
        """New points where edges cross the plane, and the cell of each. Cells that share an edge share its point."""
        above, below = self._opposite_pairs(sides, cells)
        # Two vertices of a cell span an edge if they share all but one of the planes that make a vertex.
        shared_planes = self._on_planes[members[above]] & self._on_planes[members[below]]
        is_edge = np.bitwise_count(shared_planes).sum(axis=1) >= self._inputs - 1
        above, below, shared_planes = above[is_edge], below[is_edge], shared_planes[is_edge]
        edge_names = members[above] * self._point_count + members[below]
        _, distinct, edge_of_pair = np.unique(edge_names, return_index=True, return_inverse=True)
        start, end = self._table[members[above[distinct]]], self._table[members[below[distinct]]]
        share = start[:, [column]] / (start[:, [column]] - end[:, [column]])
        first = self._append(start + share * (end - start), shared_planes[distinct])
        return first + edge_of_pair, cells[above]

    def _opposite_pairs(self, sides: Array, cells: Array) -> tuple[Array, Array]:
        """Every pair of positions in one cell, the first above the plane and the second below. `cells` is sorted."""
        above, below = np.flatnonzero(sides > 0), np.flatnonzero(sides < 0)
        below_in_cell = np.bincount(cells[below], minlength=cells[-1] + 1)
        partners = below_in_cell[cells[above]]
        if partners.sum() + self._table.size + len(self.members) > MOST_NUMBERS:
            raise TooManyPiecesError
        first_partner = (np.cumsum(below_in_cell) - below_in_cell)[cells[above]]
        first_pair = np.cumsum(partners) - partners
        rank_among_partners = np.arange(partners.sum()) - first_pair.repeat(partners)
        return above.repeat(partners), below[first_partner.repeat(partners) + rank_among_partners]

    def _append(self, rows: Array, on_planes: Array) -> int:
        """Returns the number of the first new point. The tables at least double when they grow."""
        added = slice(self._point_count, self._point_count + len(rows))
        if added.stop > len(self._table):
            more_rows = (0, added.stop), (0, 0)
            self._table, self._on_planes = np.pad(self._table, more_rows), np.pad(self._on_planes, more_rows)
        self._table[added], self._on_planes[added] = rows, on_planes
        self._point_count = added.stop
        return added.start
