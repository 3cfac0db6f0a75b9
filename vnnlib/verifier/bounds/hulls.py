"""Bounds from each ReLU's convex hull over the input box (Anderson et al., 2020), for a core with one layer.

The triangle knows only the range of `z = w @ x + b`, so it is loose even at a corner of the box, where the hull is
exact. A face of the hull gives each input its own share of its weight. For any plane `p = shares * w`,

    relu(z) <= p @ x + max(max over the box of -p @ x,  b + max over the box of (w - p) @ x).

The first offset covers the inactive phase, and the second the active one. Equal shares give the triangle's upper edge.
Only neurons with a negative weight in the output need such a plane. They are the concave ones.

The best shares solve a linear program, here by the primal-dual hybrid gradient method with diagonal steps (Pock and
Chambolle, 2011). That only suggests them, and `Hulls.proved` computes the bound again with its rounding.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.core import Core, Regions
from vnnkit.verifier.bounds.lp import least_on_box
from vnnkit.verifier.network.rounding import TINY, Array, gamma, size_of

# Keeps the step of a variable that nothing depends on finite.
_LEAST_NORM = 1e-20
# Longer steps of the slopes must be paid for by shorter ones of the point.
_SLOPE_PACE = 0.5


class Iterate(NamedTuple):
    """The state of the method on a batch of regions, which are the first axis of every array.

    - `phases`: (regions, concave neurons). -1 or 1 if the neuron is split to inactive or active, and else 0.
    - `point`: (regions, inputs), with the box scaled to the cube from -1 to 1.
    - `activity`: (regions, concave neurons), each one's phase, relaxed to a number from 0 to 1.
    - `shares`: (regions, concave neurons, inputs).
    - `slopes`: (regions, neurons), each one's multiplier over the size of its weight.
    """

    phases: Array
    point: Array
    activity: Array
    shares: Array
    slopes: Array

    def take(self, chosen: Array) -> Iterate:
        return Iterate(*(part[chosen] for part in self))


class Hulls:
    """Bounds `output - limit` from below, for a case that has one region and limits one output."""

    def __init__(self, core: Core, case: Regions) -> None:
        self._core, self._case = core, case
        [self._row] = core.neurons + np.flatnonzero(core.limits(case) < np.inf)
        weights = core.matrix[self._row, core.inputs :]
        self.concave, self._is_convex, self._weight_sizes = np.flatnonzero(weights < 0), weights > 0, np.abs(weights)
        self._centre = (case.input_lower + case.input_upper)[:, 0] / 2
        self._radius = (case.input_upper - case.input_lower)[:, 0] / 2

        # Each neuron's row times the size of its weight, and then the output's own, as functions on the cube.
        rows, factors = np.append(np.arange(core.neurons), self._row), np.append(self._weight_sizes, 1)
        matrix = factors[:, None] * core.matrix[rows, : core.inputs] * self._radius
        bias = factors * (core.matrix[rows, : core.inputs] @ self._centre + core.bias[rows])
        bias[-1] -= case.row_upper[self._row, 0]
        # In these units, float32 neither overflows nor underflows.
        self._unit = np.abs(matrix).sum() + TINY
        matrix, bias = ((part / self._unit).astype(np.float32) for part in (matrix, bias))
        self._matrix, self._linear, self._bias, self._constant = matrix[:-1], matrix[-1], bias[:-1], bias[-1]

        # The concave neurons' rows, their absolute values and signs, and how far each moves on the cube.
        self._concave_matrix = self._matrix[self.concave]
        self._absolute, self._signs = np.abs(self._concave_matrix), np.sign(self._concave_matrix)
        self._spans = self._absolute.sum(axis=1)
        # Each step is one over the sum of the variable's coefficients, which is the condition for convergence.
        in_slopes = np.abs(self._matrix)
        self._point_step = 1 / (self._absolute.sum(axis=0) + _SLOPE_PACE * in_slopes.sum(axis=0) + _LEAST_NORM)
        self._activity_step = 1 / (2 * self._spans + _LEAST_NORM)
        self._slope_step = _SLOPE_PACE / (in_slopes.sum(axis=1) + _LEAST_NORM)

    def start(self) -> Iterate:
        """For the whole case."""
        concave, inputs = self._absolute.shape
        return Iterate(
            phases=np.zeros((1, concave), np.int8),
            point=np.zeros((1, inputs), np.float32),
            activity=np.full((1, concave), 0.5, np.float32),
            shares=np.full((1, concave, inputs), 0.5, np.float32),
            slopes=self._is_convex[None] / np.float32(2),
        )

    def improved(self, start: Iterate, steps: int) -> Iterate:
        """The point and the activity descend. The shares and the slopes ascend, from where those are heading."""
        phases, point, activity, shares, slopes = start
        shares, change = shares.copy(), np.empty_like(shares)
        least_slopes, most_slopes = self._slope_ranges(phases)
        for _ in range(steps):
            in_point, in_activity = self._gradients(shares, slopes)
            last_point, last_activity = point, activity
            point = np.clip(point - self._point_step * in_point, -1, 1)
            activity = np.clip(activity - self._activity_step * in_activity, phases > 0, phases >= 0)
            point_ahead, activity_ahead = 2 * point - last_point, 2 * activity - last_activity
            # A share has one coefficient with the point, and one twice as large with the activity: hence the thirds.
            shares -= np.multiply(self._signs, point_ahead[:, None, :] / 3, out=change)
            shares += (2 * activity_ahead[:, :, None] - 1) / 3
            np.clip(shares, 0, 1, out=shares)
            rows = point_ahead @ self._matrix.T + self._bias
            slopes = np.clip(slopes + self._slope_step * rows, least_slopes, most_slopes)
        return Iterate(phases, point, activity, shares, slopes)

    def _slope_ranges(self, phases: Array) -> tuple[Array, Array]:
        """A convex neuron has a line under it. A concave one has a multiplier only for the constraint of its split."""
        least, most = np.zeros((2, len(phases), self._core.neurons), np.float32)
        most[:, self._is_convex] = 1
        least[:, self.concave] = np.where(phases > 0, -np.inf, 0)
        most[:, self.concave] = np.where(phases < 0, np.inf, 0)
        return least, most

    def _gradients(self, shares: Array, slopes: Array) -> tuple[Array, Array]:
        """Of the Lagrangian, which is linear in the point and in the activity."""
        in_point = self._linear + slopes @ self._matrix - np.einsum("rni,ni->ri", shares, self._concave_matrix)
        in_activity = 2 * np.einsum("rni,ni->rn", shares, self._absolute) - self._spans - self._bias[self.concave]
        return in_point, in_activity

    def proved_if_positive(self, iterate: Iterate) -> Array:
        """Each region's bound, which is proved if it is above zero. Otherwise it may be only an estimate."""
        in_point, in_activity = self._gradients(iterate.shares, iterate.slopes)
        estimate = self._constant + iterate.slopes @ self._bias - np.einsum("rni,ni->r", iterate.shares, self._absolute)
        estimate -= np.abs(in_point).sum(axis=1)
        estimate += np.minimum(in_activity * (iterate.phases > 0), in_activity * (iterate.phases >= 0)).sum(axis=1)
        bound = np.minimum(self._unit * np.nan_to_num(estimate.astype(np.float64), nan=-np.inf), 0)
        if len(hopeful := np.flatnonzero(estimate > 0)):
            bound[hopeful] = self.proved(iterate.take(hopeful))
        return np.asarray(bound)

    def proved(self, iterate: Iterate) -> Array:
        """A bound above zero shows that the region has no solution, whatever the shares and the slopes are.

        Every solution has `sizes @ (relu(z) - planes @ x) <= sizes @ offsets`, for the sizes of the concave neurons'
        weights. The core's own check bounds the left side from below, and their weights cancel in it.
        """
        core, regions, sizes = self._core, self.regions(iterate.phases), self._weight_sizes[self.concave]
        planes = iterate.shares * core.matrix[self.concave, : core.inputs]
        offsets = self._offsets(planes, regions)
        objective = np.zeros((core.inputs + core.neurons, len(planes)))
        objective[: core.inputs] = -(sizes @ planes).T
        objective[core.inputs + self.concave] = sizes[:, None]
        multipliers = np.zeros(regions.row_lower.shape)
        multipliers[: core.neurons] = (iterate.slopes * self._weight_sizes).T
        multipliers[self._row] = 1
        terms = np.abs(planes) @ size_of(regions.input_lower, regions.input_upper)[:, 0] + np.abs(offsets)
        terms += size_of(*self._case.rows(self.concave))[:, 0] + np.abs(core.bias[self.concave])
        rounding = gamma(core.inputs + 2 * core.neurons) * (terms @ sizes) + TINY
        bound = core.lower_bound(objective, multipliers, regions) - (offsets @ sizes + rounding)
        return np.where(np.isfinite(bound), bound, -np.inf)

    def _offsets(self, planes: Array, regions: Regions) -> Array:
        """`relu(z) <= plane @ x + offset` in each region, as (regions, concave neurons)."""
        core, concave = self._core, self.concave
        box = regions.input_lower[:, 0], regions.input_upper[:, 0]
        if_inactive = -least_on_box(planes, *box)
        beyond_planes = -least_on_box(planes - core.matrix[concave, : core.inputs], *box)
        if_active = beyond_planes + (core.bias + core.slack)[concave]
        lower, upper = (side.T for side in regions.rows(concave))
        return np.where(upper <= 0, if_inactive, np.where(lower >= 0, if_active, np.maximum(if_inactive, if_active)))

    def regions(self, phases: Array) -> Regions:
        """The case, narrowed by each row of phases."""
        lower, upper = (side.repeat(len(phases), axis=1) for side in (self._case.row_lower, self._case.row_upper))
        lower[self.concave] = np.maximum(lower[self.concave], np.where(phases.T > 0, 0, -np.inf))
        upper[self.concave] = np.minimum(upper[self.concave], np.where(phases.T < 0, 0, np.inf))
        return self._case._replace(row_lower=lower, row_upper=upper)

    def points(self, iterate: Iterate) -> Array:
        """Where each region's relaxation is about least, as (free inputs, regions)."""
        points = (self._centre + self._radius * iterate.point).T
        return np.asarray(np.clip(points, self._case.input_lower, self._case.input_upper))

    def scores(self, iterate: Iterate) -> Array:
        """Roughly what a split would gain, as (regions, concave neurons): most where the phase is least decided."""
        return np.asarray(self._spans * iterate.activity * (1 - iterate.activity))
