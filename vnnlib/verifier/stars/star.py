"""Star sets (Tran et al., 2019): affine images of polytopes. `verify` and `reach` both use this one.

An affine map changes only a star's centre and basis, and a linear condition adds only a constraint on its predicate.
Each operation counts its own rounding, so that the result always holds the exact set.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise

import numpy as np
from numpy.typing import ArrayLike

from vnnkit.verifier.bounds.lp import LinearProgram, Optimum, least_on_box
from vnnkit.verifier.network.rounding import TINY, Array, gamma, size_of

_MOST_CORNERS = 64


@dataclass(frozen=True, eq=False)
class Star:
    """The points within `error` of `centre + basis @ p`, for `lower <= p <= upper` with `matrix @ p <= limits`.

    `p` is the predicate. `basis` is (coordinates, predicate), and `matrix` is (constraints, predicate). `error` has
    the rounding of each coordinate so far.
    """

    centre: Array
    basis: Array
    matrix: Array
    limits: Array
    lower: Array
    upper: Array
    error: Array | float = 0.0

    @staticmethod
    def box(lower: ArrayLike, upper: ArrayLike) -> Star:
        least, most = np.ravel(lower).astype(float), np.ravel(upper).astype(float)
        return Star(np.zeros(len(least)), np.eye(len(least)), np.zeros((0, len(least))), np.zeros(0), least, most)

    @property
    def errors(self) -> Array:
        """One for each coordinate."""
        return np.broadcast_to(self.error, self.centre.shape)

    @cached_property
    def sizes(self) -> Array:
        """For each coordinate, the most that the sizes of its terms add up to."""
        return np.asarray(np.abs(self.basis) @ size_of(self.lower, self.upper) + np.abs(self.centre) + self.error)

    def take(self, coordinates: Array | slice | list[int]) -> Star:
        """Its projection."""
        return replace(
            self, centre=self.centre[coordinates], basis=self.basis[coordinates], error=self.errors[coordinates]
        )

    def mapped(self, matrix: ArrayLike, shift: ArrayLike = 0.0) -> Star:
        """The points `matrix @ x + shift`."""
        matrix, shift = np.asarray(matrix, float), np.asarray(shift, float)
        rounding = gamma(len(self.centre))
        error = np.abs(matrix) @ (self.error + rounding * self.sizes) + rounding * np.abs(shift) + TINY
        return replace(self, centre=matrix @ self.centre + shift, basis=matrix @ self.basis, error=error)

    def plus(self, other: Star) -> Star:
        """The sum of two functions of one predicate, under this star's constraints."""
        error = self.error + other.error + gamma(0) * (self.sizes + other.sizes)
        return replace(self, centre=self.centre + other.centre, basis=self.basis + other.basis, error=error)

    def cut(self, matrix: ArrayLike, limits: ArrayLike) -> Star:
        """The points with `matrix @ x <= limits`."""
        return self.where(self.mapped(np.atleast_2d(matrix)), np.asarray(limits, float))

    def where(self, terms: Star, limits: Array | float, sign: float = 1.0) -> Star:
        """The points at which `sign * terms <= limits`, where the terms are other functions of the predicate."""
        room = limits - sign * terms.centre + terms.error
        room += gamma(0) * (np.abs(limits) + np.abs(room) + terms.error) + TINY
        return replace(self, matrix=np.vstack([self.matrix, sign * terms.basis]), limits=np.append(self.limits, room))

    def box_bounds(self) -> tuple[Array, Array]:
        """Bounds on each coordinate that ignore the constraints."""
        least, most = (sign * least_on_box(sign * self.basis, self.lower, self.upper) for sign in (1, -1))
        reach = self.error + gamma(0) * self.sizes
        return least + self.centre - reach, most + self.centre + reach

    def program(self) -> LinearProgram:
        """It serves every star with this box."""
        return LinearProgram(self.lower, self.upper)

    def lowest(self, coordinate: int, program: LinearProgram, sign: float = 1.0) -> Optimum:
        """A lower bound on `sign` times a coordinate, with the predicate that reaches it."""
        optimum = program.minimise(sign * self.basis[coordinate], self.matrix, self.limits)
        reach = self.errors[coordinate] + gamma(0) * self.sizes[coordinate]
        return optimum._replace(bound=float(optimum.bound + sign * self.centre[coordinate] - reach))

    def is_empty(self) -> bool:
        """True only if that is proved."""
        return self.program().deepest(self.matrix, self.limits).point is None

    def contains(self, point: ArrayLike, tolerance: float = 1e-6) -> bool:
        """Whether the star comes this close to the point's last coordinates."""
        target = np.ravel(point).astype(float)
        last = self.take(slice(len(self.centre) - len(target), None))
        return not self.where(last, target + tolerance).where(last, tolerance - target, -1).is_empty()

    def minima(self, directions: ArrayLike) -> list[tuple[float, Array | None]]:
        """For each row, a lower bound on `row @ x`, infinite if the star is empty, and a point that reaches it."""
        return [(least, self._point(predicate)) for least, predicate in self.lowest_predicates(directions)]

    def lowest_predicates(self, directions: ArrayLike) -> list[tuple[float, Array | None]]:
        """As `minima`, with each point's `p` in its place."""
        heights, program = self.mapped(np.atleast_2d(directions)), self.program()
        return [heights.lowest(row, program)[:2] for row in range(len(heights.centre))]

    def _point(self, predicate: Array | None) -> Array | None:
        return None if predicate is None else self.centre + self.basis @ predicate

    def polygon(self, axes: Sequence[int]) -> Array:
        """The corners of its projection on two coordinates, in order. Each edge is pushed outward until it holds."""
        plane, program = self.take(list(axes)), self.program()

        def furthest(inward: Array) -> Array | None:
            return plane._point(program.minimise(inward @ plane.basis, self.matrix, self.limits).point)

        extremes = map(furthest, np.array([[1.0, 0], [0, 1], [-1, 0], [0, -1]]))
        corners = [corner for corner in extremes if corner is not None]
        if not corners:
            return np.zeros((0, 2))
        edges, area = list(pairwise([*corners, corners[0]])), np.ptp(corners, axis=0).prod()
        while edges and len(corners) < _MOST_CORNERS:
            start, end = edges.pop(0)
            inward = np.array([start[1] - end[1], end[0] - start[0]])
            corner = furthest(inward)
            if corner is not None and inward @ (start - corner) > 1e-6 * area:
                corners.append(corner)
                edges += [(start, corner), (corner, end)]
        return convex_hull(np.array(corners))


def convex_hull(points: Array) -> Array:
    """Of a few points of the plane, anticlockwise, by Andrew's monotone chains (1979)."""
    ordered, corners = sorted(set(map(tuple, points.tolist()))), []
    for sweep in (ordered, ordered[::-1]):
        chain: list[Sequence[float]] = []
        for point in sweep:
            while len(chain) > 1 and not _turns_left(chain[-2], chain[-1], point):
                chain.pop()
            chain.append(point)
        corners += chain[:-1]
    return np.reshape(corners or ordered, (-1, 2))


def _turns_left(a: Sequence[float], b: Sequence[float], c: Sequence[float]) -> bool:
    return (b[0] - a[0]) * (c[1] - a[1]) > (b[1] - a[1]) * (c[0] - a[0])
