"""The part of a reachable set that comes from one polytope of inputs, as a list of stars or as cells."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from vnnkit.verifier.bounds.core import Core
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import Deadline
from vnnkit.verifier.search.frontier import Frontier
from vnnkit.verifier.stars.cells import MOST_INPUTS, MOST_NUMBERS, Cells, TooManyPiecesError
from vnnkit.verifier.stars.propagation import Branch, Fork, Propagation
from vnnkit.verifier.stars.star import Star, convex_hull
from vnnkit.verifier.threads import drain


class Pieces:
    """Stars that hold only the outputs. A predicate starts with the free inputs, whose own basis would be large."""

    def __init__(self, core: Core, stars: Sequence[Star], exact: bool) -> None:
        self._core, self._stars, self.exact = core, stars, exact

    def __len__(self) -> int:
        return len(self._stars)

    def _outputs(self, index: int) -> Star:
        return self._stars[index]

    def star(self, index: int, axes: Sequence[int]) -> Star:
        """With these of the inputs and outputs as its coordinates."""
        core, outputs, chosen = self._core, self._outputs(index), np.array(axes)
        fixed = core.with_fixed_inputs(np.zeros((core.inputs, 1)))[:, 0]
        basis, is_output = np.zeros((len(chosen), len(outputs.lower))), chosen >= len(fixed)
        basis[:, : core.inputs] = chosen[:, None] == core.free
        basis[is_output] = outputs.basis[chosen[is_output] - len(fixed)]
        centre, error = np.append(fixed, outputs.centre), np.append(np.zeros_like(fixed), outputs.errors)
        return replace(outputs, centre=centre[chosen], basis=basis, error=error[chosen])

    def minima(self, directions: Array) -> list[tuple[float, Array | None]]:
        """For each direction of the outputs, a lower bound and the inputs that reach it."""
        by_direction = zip(*(star.lowest_predicates(directions) for star in self._stars), strict=True)
        lowest = (min(of_all_stars, key=lambda pair: pair[0]) for of_all_stars in by_direction)
        return [(least, None if predicate is None else self._inputs(predicate)) for least, predicate in lowest]

    def _inputs(self, predicate: Array) -> Array:
        return self._core.with_fixed_inputs(predicate[: self._core.inputs, None])[:, 0]

    def near(self, point: Array, tolerance: float) -> Sequence[int]:
        """At least the pieces that come this close to the point's last coordinates."""
        return range(len(self))

    def polygons(self, axes: Sequence[int]) -> list[Array]:
        return [self.star(index, axes).polygon([0, 1]) for index in range(len(self))]


class _CellPieces(Pieces):
    """The same, from vertices. A star is only made when it is asked for."""

    def __init__(self, core: Core, cells: Cells, region: Star) -> None:
        super().__init__(core, (), exact=True)
        self._cells, self._region = cells, region

    def __len__(self) -> int:
        return len(self._cells)

    @cached_property
    def _table(self) -> Array:
        """All inputs, then the outputs, at each point."""
        return np.hstack([self._core.with_fixed_inputs(self._cells.points.T).T, self._cells.values])

    def _outputs(self, index: int) -> Star:
        """The neurons' signs in the middle of the cell give its faces, and the network's affine map there."""
        core, cells = self._core, self._cells
        middle = np.append(cells.points[cells.vertices(index)].mean(axis=0), 1)
        rows, is_active = np.column_stack([core.matrix[:, : core.inputs], core.bias]), np.zeros((core.neurons, 1), bool)
        for layer in core.layers:
            later = slice(layer.span.stop, None)
            is_active[layer.span, 0] = rows[layer.span] @ middle > 0
            rows[later] += core.matrix[later, core.columns(layer)] @ np.where(
                is_active[layer.span], rows[layer.span], 0
            )
        faces, outputs = np.where(is_active, -rows[: core.neurons], rows[: core.neurons]), rows[core.outputs]
        cell = self._region.cut(faces[:, :-1], -faces[:, -1])
        return replace(cell, centre=outputs[:, -1], basis=outputs[:, :-1])

    def minima(self, directions: Array) -> list[tuple[float, Array | None]]:
        vertices = self._table[np.flatnonzero(np.bincount(self._cells.members))]
        inputs, outputs = np.split(vertices, [-directions.shape[1]], axis=1)
        return [(float(heights.min()), inputs[heights.argmin()]) for heights in (outputs @ each for each in directions)]

    def near(self, point: Array, tolerance: float) -> Sequence[int]:
        offsets, starts = self._table[self._cells.members, -len(point) :] - point, self._cells.starts[:-1]
        least, most = np.minimum.reduceat(offsets, starts), np.maximum.reduceat(offsets, starts)
        return np.flatnonzero(((least <= tolerance) & (most >= -tolerance)).all(axis=1)).tolist()

    def polygons(self, axes: Sequence[int]) -> list[Array]:
        plane = self._table[:, list(axes)]
        return [convex_hull(plane[self._cells.vertices(cell)]) for cell in range(len(self))]


def pieces_of(core: Core, normals: Array, limits: Array, refined: Array, deadline: Deadline) -> Pieces:
    """What the core makes of the free inputs with `normals @ x <= limits`. The `refined` neurons are split."""
    if refined.all() and core.only_relu and core.inputs <= MOST_INPUTS:
        region = Star.box(core.root.input_lower, core.root.input_upper).cut(normals, limits)
        return _CellPieces(core, Cells(core, normals, limits, deadline), region)
    propagation = Propagation(core, core.root, refined, deadline)
    finished: list[Branch] = []
    numbers = 0

    def step(branch: Branch) -> Sequence[Branch]:
        nonlocal numbers
        reached = propagation.advance(branch)
        if isinstance(reached, Fork):
            return propagation.halves(reached)
        if (
            reached is not None
            and propagation.program.deepest(reached.star.matrix, reached.star.limits).point is not None
        ):
            finished.append(reached)
            numbers += reached.star.basis.size + reached.star.matrix.size + 2 * len(reached.row_lower)
            if numbers > MOST_NUMBERS:
                raise TooManyPiecesError
        return ()

    frontier = Frontier.depth_first()
    frontier.extend([propagation.root(normals, limits)])
    drain(frontier, step, deadline)
    return Pieces(core, [branch.star for branch in finished], all(branch.is_exact for branch in finished))
