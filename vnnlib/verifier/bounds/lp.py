"""One live linear program over a box. HiGHS only suggests multipliers, and the bounds are checked here.

By weak duality, wherever `matrix @ x <= limits`, and for any multipliers `m >= 0`,

    objective @ x >= (objective + m @ matrix) @ x - m @ limits,

and the right side is bounded on the box. With no objective, a bound above zero shows that no point is feasible
(Farkas' lemma).
"""

from typing import NamedTuple

import highspy
import numpy as np

from vnnkit.verifier.network.rounding import TINY, Array, gamma, size_of

# The scaled constraints have no excess larger than this on the box.
_LARGEST_EXCESS = 4


class Optimum(NamedTuple):
    """A proved lower bound, which is infinite if no point is feasible, and the multipliers that prove it.

    `point` about reaches the bound, if the solver found one.
    """

    bound: float
    point: Array | None
    multipliers: Array


def least_on_box(objectives: Array, lower: Array, upper: Array) -> Array:
    """A lower bound on `objectives @ x`, for a vector or for each row of a matrix."""
    rounding = gamma(len(lower)) * (np.abs(objectives) @ size_of(lower, upper)) + TINY
    return np.asarray(np.minimum(objectives * lower, objectives * upper).sum(axis=-1) - rounding)


class LinearProgram:
    """Constraints that two calls in a row share stay loaded, so that the second starts warm.

    A call's constraints are `matrix`, as (constraints, variables), and `limits`. The solver sees the box as the cube
    from -1 to 1, and one more variable that loosens every constraint alike.
    """

    def __init__(self, lower: Array, upper: Array) -> None:
        self._lower, self._upper, self._sizes = lower, upper, size_of(lower, upper)
        self._centre, self._radius = (lower + upper) / 2, (upper - lower) / 2
        self._count = len(lower)
        self._columns = np.arange(self._count + 1, dtype=np.int32)
        self._solver = highspy.Highs()
        for option, value in {"output_flag": False, "presolve": "off", "time_limit": np.inf}.items():
            self._solver.setOptionValue(option, value)
        self._solver.addVars(self._count + 1, -np.ones(self._count + 1), np.ones(self._count + 1))
        self._matrix, self._limits, self._scales = np.zeros((0, self._count)), np.zeros(0), np.zeros(0)

    def minimise(self, objective: Array, matrix: Array, limits: Array) -> Optimum:
        cost = objective * self._radius
        scale = np.abs(cost).sum() + TINY
        self._load(matrix, limits)
        if (solved := self._solve(np.append(cost / scale, 0), 0)) is not None:
            point, multipliers = solved[0], solved[1] * scale
            return Optimum(self._bound(objective, multipliers), point, multipliers)
        if (deepest := self.deepest(matrix, limits)).point is None:
            return deepest
        return Optimum(float(least_on_box(objective, self._lower, self._upper)), None, np.zeros(len(limits)))

    def deepest(self, matrix: Array, limits: Array) -> Optimum:
        """The point furthest inside the constraints. It is None only if the multipliers prove that there is none."""
        self._load(matrix, limits)
        nothing = np.zeros(self._count)
        if (solved := self._solve(np.append(nothing, 1), _LARGEST_EXCESS)) is None:
            return Optimum(0.0, self._centre, np.zeros(len(limits)))
        point, multipliers = solved
        if self._bound(nothing, multipliers) > 0:
            return Optimum(np.inf, None, multipliers)
        return Optimum(0.0, point, multipliers)

    def _load(self, matrix: Array, limits: Array) -> None:
        if matrix is self._matrix and limits is self._limits:
            return
        loaded, common = len(self._limits), slice(min(len(limits), len(self._limits)))
        is_same = (matrix[common] == self._matrix[common]).all(axis=1) & (limits[common] == self._limits[common])
        shared = int(np.logical_and.accumulate(is_same).sum())
        if shared < loaded:
            self._solver.deleteRows(loaded - shared, np.arange(shared, loaded, dtype=np.int32))
        normals, room = matrix[shared:] * self._radius, limits[shared:] - matrix[shared:] @ self._centre
        scales = 1 / (np.maximum(np.abs(normals).sum(axis=1), np.abs(room)) + TINY)
        for normal, limit, scale in zip(normals, room, scales, strict=True):
            row = np.append(normal * scale, -1)
            used = np.flatnonzero(np.abs(row) > 1e-9).astype(np.int32)
            self._solver.addRow(-highspy.kHighsInf, limit * scale, len(used), used, row[used])
        self._matrix, self._limits, self._scales = matrix, limits, np.append(self._scales[:shared], scales)

    def _solve(self, cost: Array, loosening: float) -> tuple[Array, Array] | None:
        """A point and the multipliers, if the solver finds an optimum."""
        self._solver.changeColBounds(self._count, -loosening, loosening)
        self._solver.changeColsCost(len(cost), self._columns, cost)
        self._solver.run()
        if self._solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        solution = self._solver.getSolution()
        if len(solution.row_dual) != len(self._scales):
            return None
        point = self._centre + self._radius * np.clip(solution.col_value[:-1], -1, 1)
        return point, np.maximum(-np.array(solution.row_dual), 0) * self._scales

    def _bound(self, objective: Array, multipliers: Array) -> float:
        """The inequality above, with its rounding."""
        used = np.flatnonzero(multipliers)
        matrix, limits, multipliers = self._matrix[used], self._limits[used], multipliers[used]
        least = least_on_box(objective + multipliers @ matrix, self._lower, self._upper) - multipliers @ limits
        size = np.abs(objective) @ self._sizes + multipliers @ (np.abs(matrix) @ self._sizes + np.abs(limits))
        bound = float(least - gamma(len(used)) * size)
        return bound if np.isfinite(bound) else -np.inf
