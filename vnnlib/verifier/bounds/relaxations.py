"""Lines under and over a layer's activations, with one parameter a neuron for the optimiser to move.

Back-substitution (CROWN; Zhang et al., 2018) replaces `weight * f(z)` by a line that stays below it:

    weight * f(z) >= multiplier * z + constant    for lower <= z <= upper.

So a positive weight takes a line under `f`, and a negative one a line over it. All arrays are (neurons, regions).
The lines only suggest multipliers, and ignore rounding. `Core.lower_bound` proves the bounds.
"""

from typing import NamedTuple

import numpy as np

from vnnkit.verifier.network.activations import RELU, Activation
from vnnkit.verifier.network.rounding import SLOPE_RAMP, Array

_ENVELOPE_SAMPLES = np.array([0.001, *np.linspace(0, 1, 13)[1:-1], 0.999])


class Substitution(NamedTuple):
    """The line that replaced each `weight * f(z)`. The constants are summed over the neurons, to (regions,).

    `anchor` places the line of that `slope`: it is a ReLU line's intercept, or where another line touches its curve.
    """

    weight: Array
    multiplier: Array
    constant: Array
    slope: Array
    anchor: Array


def _only_where(mask: Array, values: Array) -> Array:
    """`np.where(mask, values, 0)` for finite values. On a mask without a pattern, this is ten times as fast."""
    return np.asarray(mask * values)


class ReluLines:
    """The triangle: `slope * z <= relu(z) <= chord * z + intercept`, for any slope from 0 to 1.

    The parameter of an unstable neuron is that slope (α-CROWN; Xu et al., 2021). Once the neuron's sign is fixed, it
    is the Lagrange multiplier of that constraint (β-CROWN; Wang et al., 2021).
    """

    def __init__(self, lower: Array, upper: Array) -> None:
        self._is_unstable = (lower < 0) & (upper > 0)
        self._all_unstable = bool(self._is_unstable.all())
        self._chord = np.where(self._is_unstable, upper / (upper - lower), lower >= 0).astype(lower.dtype)
        self._intercept = np.where(self._is_unstable, -lower * self._chord, 0)
        # A fixed sign is the constraint `sign * z <= 0`.
        self._sign = np.where(self._is_unstable, 0, 1 - 2 * self._chord)
        # The slope that leaves the smaller area is 0 or 1, and a steep ramp joins the two.
        ramp = np.clip(SLOPE_RAMP * (upper + lower) / (upper - lower) - 1, 0, 1)
        self.start = np.where(self._is_unstable, ramp, 0).astype(lower.dtype)
        self.least = 0.0
        self.most = 1.0 if self._all_unstable else np.where(self._is_unstable, 1, np.inf).astype(lower.dtype)

    def backward(self, weight: Array, parameter: Array) -> Substitution:
        takes_lower_line = (weight > 0) & self._is_unstable
        slope = self._chord + _only_where(takes_lower_line, parameter - self._chord)
        intercept = _only_where(~takes_lower_line, self._intercept)
        multiplier = weight * slope
        if not self._all_unstable:
            multiplier += self._sign * parameter
        return Substitution(weight, multiplier, np.einsum("ij,ij->j", weight, intercept), slope, intercept)

    def forward(self, used: Substitution, entering: Array) -> tuple[Array, Array]:
        """The values on the lines that were used, and the bound's gradient in the parameters."""
        rate = _only_where((used.weight > 0) & self._is_unstable, used.weight)
        if not self._all_unstable:
            rate += self._sign
        return used.slope * entering + used.anchor, rate * entering

    def step_scale(self, used: Substitution) -> Array | float:
        """How far a parameter should move in a step, relative to a slope. A multiplier scales with the weights."""
        if self._all_unstable:
            return 1.0
        size = np.abs(used.weight)
        return np.where(self._is_unstable, 1, (size + size.mean(axis=0)) / 2)

    def gap(self) -> Array:
        """How far the lines can be from the activation."""
        return self._intercept


class EnvelopeLines:
    """Lines that support the convex or concave envelope of any activation (as in GenBaB; Shi et al., 2025).

    From 0 to 1 the parameter rolls a line along the envelope, from its left end to its right. Beyond that it tilts the
    line about an end, which acts as the multiplier of a bound that the search has narrowed.
    """

    def __init__(self, activation: Activation, lower: Array, upper: Array, root: tuple[Array, Array]) -> None:
        self._activation, self._lower, self._upper = activation, lower, upper
        root_lower, root_upper = (side.astype(lower.dtype) for side in root)
        # Most neurons of most regions still have the root's bounds, and share its slopes.
        is_narrowed = (lower != root_lower) | (upper != root_upper)
        starts, ends = np.append(root[0], lower[is_narrowed]), np.append(root[1], upper[is_narrowed])
        at_root, elsewhere = np.split(_envelope_slopes(activation, starts, ends), [len(lower)], axis=1)
        slopes = at_root[:, :, None].astype(lower.dtype).repeat(lower.shape[1], axis=2)
        slopes[:, is_narrowed] = elsewhere
        self._under, self._over, self._steepest = slopes[:2], slopes[2:4], slopes[4]
        self.start = np.full_like(lower, 0.5)
        self.least = np.where(lower > root_lower, -np.inf, 0).astype(lower.dtype)
        self.most = np.where(upper < root_upper, np.inf, 1).astype(lower.dtype)

    def backward(self, weight: Array, parameter: Array) -> Substitution:
        left, right = np.where(weight > 0, self._under, self._over)
        along = np.clip(parameter, 0, 1)
        slope = left + along * (right - left) + (parameter - along) * np.sign(weight) * self._steepest
        multiplier = weight * slope
        constants, contact = self._activation.minimise(weight, multiplier, self._lower, self._upper)
        return Substitution(weight, multiplier, constants.sum(axis=0), slope, contact)

    def forward(self, used: Substitution, entering: Array) -> tuple[Array, Array]:
        distance = entering - used.anchor
        return self._activation.value(used.anchor) + used.slope * distance, np.abs(used.weight) * distance

    def step_scale(self, used: Substitution) -> float:
        return 0.5

    def gap(self) -> Array:
        """Roughly, from how far the chord misses at a quarter and at three quarters."""
        value = self._activation.value

        def miss(near: Array, far: Array) -> Array:
            return np.abs(value((3 * near + far) / 4) - (3 * value(near) + value(far)) / 4)

        return np.asarray(miss(self._lower, self._upper) + miss(self._upper, self._lower))


def _envelope_slopes(activation: Activation, lower: Array, upper: Array) -> Array:
    """As (5, intervals): at both ends of the lower envelope, at both ends of the upper one, and the steepest."""
    points = lower + _ENVELOPE_SAMPLES[:, None] * (upper - lower)
    values, first, last = map(activation.value, (points, lower, upper))
    chord = ((last - first) / (upper - lower))[None]
    from_left = np.nan_to_num(np.concatenate([(values - first) / (points - lower), chord]))
    to_right = np.nan_to_num(np.concatenate([(last - values) / (upper - points), chord]))
    steepest = np.maximum(np.abs(from_left).max(0), np.abs(to_right).max(0))
    return np.stack([from_left.min(0), to_right.max(0), from_left.max(0), to_right.min(0), steepest])


Relaxation = ReluLines | EnvelopeLines


def relaxation(activation: Activation, lower: Array, upper: Array, root: tuple[Array, Array]) -> Relaxation:
    """`root` has the neurons' bounds before any split, as (neurons, 1)."""
    return ReluLines(lower, upper) if activation is RELU else EnvelopeLines(activation, lower, upper, root)
