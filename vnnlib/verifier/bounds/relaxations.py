"""Lines under and over a layer's activations, with one parameter a neuron for the optimiser to move.

These only suggest multipliers. `Core.lower_bound` proves the bounds.
"""

import numpy as np

from vnnkit.verifier.network.activations import RELU, Activation
from vnnkit.verifier.network.rounding import Array

_ENVELOPE_SAMPLES = np.array([0.001, *np.linspace(0, 1, 13)[1:-1], 0.999])


class Kinked:
    """ReLU. The parameter is the lower line's slope or, once the neuron's sign is fixed, the price of breaking it."""

    def __init__(self, low: Array, high: Array) -> None:
        self._open = (low < 0) & (high > 0)
        self._chord = np.where(self._open, high / (high - low), low >= 0).astype(low.dtype)
        self._intercept = np.where(self._open, -low * self._chord, 0)
        self._sign = np.where(self._open, 0, 1 - 2 * self._chord)
        self._any_fixed = not self._open.all()
        self.start = (self._open & (high > -low)).astype(low.dtype)
        self.least, self.most = 0.0, np.where(self._open, 1, np.inf).astype(low.dtype) if self._any_fixed else 1.0

    def pull(self, weight: Array, parameter: Array) -> tuple[Array, Array]:
        """The multipliers for these weights on the activations, and the constant that the lines add."""
        self._weight, self._below = weight, weight > 0
        self._free = self._below & self._open
        self._slope = self._chord + self._free * (parameter - self._chord)
        self._offset = self._intercept * ~self._below
        tilt = weight * self._slope
        if self._any_fixed:
            tilt += self._sign * parameter
        return tilt, np.einsum("ij,ij->j", weight, self._offset)

    def push(self, entering: Array) -> tuple[Array, Array]:
        """The values on the lines last pulled, and the bound's gradient in the parameters."""
        pace = self._weight * self._free
        if self._any_fixed:
            pace += self._sign
        return self._slope * entering + self._offset, pace * entering

    def stride(self) -> Array | float:
        """How far a parameter should move in a step, relative to a slope."""
        if not self._any_fixed:
            return 1.0
        size = np.abs(self._weight)
        return np.where(self._open, 1, (size + size.mean(axis=0)) / 2)

    def gap(self) -> Array:
        """How far the lines can be from the activation."""
        return self._intercept


class Curved:
    """Any activation. From 0 to 1 the parameter rolls a line along the envelope, from its left end to its right.

    Beyond that it tilts the line about an end, which prices leaving an interval that the search has narrowed.
    """

    def __init__(self, activation: Activation, low: Array, high: Array, root: tuple[Array, Array]) -> None:
        self._activation, self._low, self._high = activation, low, high
        # Most neurons of most regions still have the root's bounds.
        rows, columns = np.nonzero((low != root[0].astype(low.dtype)) | (high != root[1].astype(low.dtype)))
        ends = (np.concatenate([whole[:, 0], own[rows, columns]]) for whole, own in zip(root, (low, high), strict=True))
        found = _envelope_slopes(activation, *ends)
        slopes = found[:, : len(low), None].astype(low.dtype).repeat(low.shape[1], axis=2)
        slopes[:, rows, columns] = found[:, len(low) :]
        self._under, self._over, self._steepness = slopes[:2], slopes[2:4], slopes[4]
        self.start = np.full_like(low, 0.5)
        self.least = np.where(low > root[0].astype(low.dtype), -np.inf, 0).astype(low.dtype)
        self.most = np.where(high < root[1].astype(low.dtype), np.inf, 1).astype(low.dtype)

    def pull(self, weight: Array, parameter: Array) -> tuple[Array, Array]:
        below, inside = weight > 0, np.clip(parameter, 0, 1)
        left, right = (np.where(below, under, over) for under, over in zip(self._under, self._over, strict=True))
        self._weight = weight
        self._slope = left + inside * (right - left) + (parameter - inside) * np.sign(weight) * self._steepness
        tilt = weight * self._slope
        height, self._touching = self._activation.touch(weight, tilt, self._low, self._high)
        return tilt, height.sum(axis=0)

    def push(self, entering: Array) -> tuple[Array, Array]:
        distance = entering - self._touching
        return self._activation.value(self._touching) + self._slope * distance, np.abs(self._weight) * distance

    def stride(self) -> float:
        return 0.5

    def gap(self) -> Array:
        """Roughly, from how far the chord misses at a quarter and at three quarters."""
        middle, value = (self._low + self._high) / 2, self._activation.value
        quarters = [
            value((middle + end) / 2) - (3 * value(end) + value(other)) / 4
            for end, other in ((self._low, self._high), (self._high, self._low))
        ]
        return np.asarray(np.abs(quarters[0]) + np.abs(quarters[1]))


def _envelope_slopes(activation: Activation, low: Array, high: Array) -> Array:
    """At both ends of the lower envelope, at both of the upper, and the steepest."""
    points = low + _ENVELOPE_SAMPLES[:, None] * (high - low)
    values, first, last = map(activation.value, (points, low, high))
    chord = ((last - first) / (high - low))[None]
    from_left = np.nan_to_num(np.concatenate([(values - first) / (points - low), chord]))
    to_right = np.nan_to_num(np.concatenate([(last - values) / (high - points), chord]))
    steepest = np.maximum(np.abs(from_left).max(0), np.abs(to_right).max(0))
    return np.stack([from_left.min(0), to_right.max(0), from_left.max(0), to_right.min(0), steepest])


def relaxation(activation: Activation, low: Array, high: Array, root: tuple[Array, Array]) -> Kinked | Curved:
    return Kinked(low, high) if activation is RELU else Curved(activation, low, high, root)
