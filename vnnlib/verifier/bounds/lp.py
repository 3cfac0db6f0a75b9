"""One live linear program over a box. HiGHS only suggests multipliers; the bounds are checked here."""

from collections.abc import Sequence
from dataclasses import dataclass

import highspy
import numpy as np

from vnnkit.verifier.network.rounding import TINY, Array, gamma, size_of


@dataclass(frozen=True, eq=False)
class Halfspace:
    """`normal @ x <= limit`."""

    normal: Array
    limit: float


class LinearProgram:
    """Constraints that two calls in a row share stay loaded, so that the second starts warm.

    The solver sees the box as the cube from -1 to 1, and one more variable that loosens every constraint alike.
    """

    def __init__(self, lower: Array, upper: Array) -> None:
        self.lower, self.upper, self.sizes = lower, upper, size_of(lower, upper)
        self._centre, self._radius = (lower + upper) / 2, (upper - lower) / 2
        self._count = len(lower)
        self._columns = np.arange(self._count + 1, dtype=np.int32)
        self._solver = highspy.Highs()
        for option, value in {"output_flag": False, "presolve": "off", "time_limit": np.inf}.items():
            self._solver.setOptionValue(option, value)
        self._solver.addVars(self._count + 1, -np.ones(self._count + 1), np.ones(self._count + 1))
        self._loaded: list[tuple[Halfspace, float]] = []

    def _load(self, constraints: Sequence[Halfspace]) -> None:
        shared = 0
        while shared < min(len(constraints), len(self._loaded)) and constraints[shared] is self._loaded[shared][0]:
            shared += 1
        if stale := len(self._loaded) - shared:
            self._solver.deleteRows(stale, np.arange(shared, len(self._loaded), dtype=np.int32))
            del self._loaded[shared:]
        for constraint in constraints[shared:]:
            normal, room = constraint.normal * self._radius, constraint.limit - constraint.normal @ self._centre
            scale = 1 / (max(np.abs(normal).sum(), abs(room)) + TINY)
            row = np.append(normal * scale, -1)
            used = np.flatnonzero(np.abs(row) > 1e-9).astype(np.int32)
            self._solver.addRow(-highspy.kHighsInf, room * scale, len(used), used, row[used])
            self._loaded.append((constraint, scale))

    def _solve(self, cost: Array, loosening: float) -> tuple[Array, Array] | None:
        self._solver.changeColBounds(self._count, -loosening, loosening)
        self._solver.changeColsCost(len(cost), self._columns, cost)
        self._solver.run()
        if self._solver.getModelStatus() != highspy.HighsModelStatus.kOptimal:
            return None
        solution = self._solver.getSolution()
        multipliers = np.maximum(-np.array(solution.row_dual), 0) * [scale for _, scale in self._loaded]
        return self._centre + self._radius * np.clip(solution.col_value[:-1], -1, 1), multipliers

    def box_floor(self, objective: Array) -> float:
        rounding = gamma(self._count) * (np.abs(objective) @ self.sizes) + TINY
        return float(np.minimum(objective * self.lower, objective * self.upper).sum() - rounding)

    def _floor(self, objective: Array, multipliers: Array) -> float:
        """Where the constraints hold, the objective is at least itself plus any positive multiple of their excess."""
        used = np.flatnonzero(multipliers)
        normals = np.array([self._loaded[row][0].normal for row in used]).reshape(len(used), self._count)
        limits, weights = np.array([self._loaded[row][0].limit for row in used]), multipliers[used]
        size = np.abs(objective) @ self.sizes + weights @ (np.abs(normals) @ self.sizes + np.abs(limits))
        return float(self.box_floor(objective + weights @ normals) - weights @ limits - gamma(len(used)) * size)

    def minimise(self, objective: Array, constraints: Sequence[Halfspace]) -> tuple[float, Array | None]:
        """A proved lower bound, infinite if no point is feasible, and a point that about reaches it."""
        self._load(constraints)
        cost = objective * self._radius
        scale = np.abs(cost).sum() + TINY
        if (solved := self._solve(np.append(cost / scale, 0), 0)) is None:
            return (np.inf if self.deepest(constraints) is None else self.box_floor(objective)), None
        return self._floor(objective, solved[1] * scale), solved[0]

    def deepest(self, constraints: Sequence[Halfspace]) -> Array | None:
        """The point furthest inside the constraints, or None if it is proved that there is none."""
        self._load(constraints)
        if (solved := self._solve(np.append(np.zeros(self._count), 1), 4)) is None:
            return self._centre
        return None if self._floor(np.zeros(self._count), solved[1]) > 0 else solved[0]
