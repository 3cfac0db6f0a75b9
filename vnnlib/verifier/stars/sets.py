"""Star sets as users see them: an affine image of a polytope."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from vnnkit.verifier.bounds.lp import Halfspace, LinearProgram
from vnnkit.verifier.network.rounding import Array

_MOST_CORNERS = 64


@dataclass(frozen=True, eq=False)
class Star:
    """The points `centre + basis @ p`, for `lower <= p <= upper` with `matrix @ p <= limits`."""

    centre: Array
    basis: Array
    matrix: Array
    limits: Array
    lower: Array
    upper: Array

    @staticmethod
    def box(lower: ArrayLike, upper: ArrayLike) -> "Star":
        least, most = np.ravel(lower).astype(float), np.ravel(upper).astype(float)
        return Star(np.zeros(len(least)), np.eye(len(least)), np.zeros((0, len(least))), np.zeros(0), least, most)

    def mapped(self, matrix: ArrayLike, shift: ArrayLike = 0.0) -> "Star":
        """The points `matrix @ x + shift`."""
        return Star(
            np.add(matrix @ self.centre, shift), matrix @ self.basis, self.matrix, self.limits, self.lower, self.upper
        )

    def cut(self, matrix: ArrayLike, limits: ArrayLike) -> "Star":
        """The points with `matrix @ x <= limits`."""
        rows, room = (
            np.vstack([self.matrix, matrix @ self.basis]),
            np.append(self.limits, np.subtract(limits, matrix @ self.centre)),
        )
        return Star(self.centre, self.basis, rows, room, self.lower, self.upper)

    @cached_property
    def _constraints(self) -> list[Halfspace]:
        return list(map(Halfspace, self.matrix, self.limits))

    def is_empty(self) -> bool:
        """True only if that is proved."""
        return LinearProgram(self.lower, self.upper).deepest(self._constraints) is None

    def contains(self, point: ArrayLike, tolerance: float = 1e-6) -> bool:
        """Whether the star comes this close to the point's last coordinates."""
        target = np.ravel(point).astype(float)
        chosen = np.eye(len(target), len(self.centre), len(self.centre) - len(target))
        return not self.cut(np.vstack([chosen, -chosen]), np.concatenate([target, -target]) + tolerance).is_empty()

    def minima(self, directions: ArrayLike) -> list[tuple[float, Array | None]]:
        """For each row, a lower bound on `row @ x`, infinite if the star is empty, and a point that reaches it."""
        return [(least, self._point(predicate)) for least, predicate in self.lowest_predicates(directions)]

    def lowest_predicates(self, directions: ArrayLike) -> list[tuple[float, Array | None]]:
        """As `minima`, with each point's `p` in its place."""
        program = LinearProgram(self.lower, self.upper)
        return [self._lowest(program, direction) for direction in np.atleast_2d(directions)]

    def _lowest(self, program: LinearProgram, direction: Array) -> tuple[float, Array | None]:
        least, predicate = program.minimise(direction @ self.basis, self._constraints)
        return least + float(direction @ self.centre), predicate

    def _point(self, predicate: Array | None) -> Array | None:
        return None if predicate is None else self.centre + self.basis @ predicate

    def polygon(self, axes: Sequence[int]) -> Array:
        """The corners of its projection on two coordinates, in order. Each edge is pushed outward until it holds."""
        plane = Star(self.centre[list(axes)], self.basis[list(axes)], self.matrix, self.limits, self.lower, self.upper)
        program = LinearProgram(self.lower, self.upper)

        def furthest(inward: Array) -> Array | None:
            return plane._point(plane._lowest(program, inward)[1])

        found = [furthest(direction) for direction in np.array([[1.0, 0], [0, 1], [-1, 0], [0, -1]])]
        corners = [corner for corner in found if corner is not None]
        edges, area = list(pairwise(corners + corners[:1])), np.ptp(corners, axis=0).prod() if corners else 0
        while edges and len(corners) < _MOST_CORNERS:
            start, end = edges.pop(0)
            inward = np.array([start[1] - end[1], end[0] - start[0]])
            if (corner := furthest(inward)) is not None and inward @ (start - corner) > 1e-6 * area:
                corners.append(corner)
                edges += [(start, corner), (corner, end)]
        return hull(np.reshape(corners, (-1, 2)))


def hull(points: Array) -> Array:
    """The convex hull of a few points of the plane, anticlockwise."""
    ordered, corners = sorted(set(map(tuple, points.tolist()))), []
    for sweep in (ordered, ordered[::-1]):
        chain: list[tuple[float, ...]] = []
        for x, y in sweep:
            while len(chain) > 1 and (chain[-1][0] - chain[-2][0]) * (y - chain[-2][1]) <= (
                chain[-1][1] - chain[-2][1]
            ) * (x - chain[-2][0]):
                chain.pop()
            chain.append((x, y))
        corners += chain[:-1]
    return np.reshape(corners or ordered, (-1, 2))
