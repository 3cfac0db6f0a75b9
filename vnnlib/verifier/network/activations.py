"""Functions of one variable. Each names the points where `a * f(z) - b * z` can be least, and all bounds follow."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce

import numpy as np

from vnnkit.verifier.network.rounding import TINY, Array, gamma, size_of

_JUST_ABOVE_ZERO = np.nextafter(0.0, 1.0)


@dataclass(frozen=True, eq=False)
class Activation:
    """`turns(slope, lower, upper)` holds every kink, both sides of every jump, and every point with that slope.

    Further points, NaN included, do no harm. `undefined` marks the intervals on which the function is not bounded.
    `cut` gives the ends of the two halves into which the search splits an interval around zero.
    """

    name: str
    value: Callable[[Array], Array]
    derivative: Callable[[Array], Array]
    turns: Callable[[Array, Array, Array], list[Array | float]]
    extent: tuple[float, float] = (-np.inf, np.inf)
    undefined: Callable[[Array, Array], Array] | None = None
    rounds: bool = True
    cut: tuple[float, float] | None = None

    def _points(self, slope: Array, lower: Array, upper: Array) -> list[Array]:
        return [lower, upper, *(np.fmin(np.fmax(turn, lower), upper) for turn in self.turns(slope, lower, upper))]

    def floor(self, weight: Array, tilt: Array, lower: Array, upper: Array) -> Array:
        """The least of `weight * f(z) - tilt * z` on each interval, up to the rounding of those two terms."""
        points = self._points(tilt / weight, lower, upper)
        return reduce(np.minimum, (weight * self.value(point) - tilt * point for point in points))

    def touch(self, weight: Array, tilt: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        """As `floor`, and where it is reached."""
        least, where = np.full_like(weight, np.inf), lower
        for point in self._points(tilt / weight, lower, upper):
            height = weight * self.value(point) - tilt * point
            least, where = np.minimum(height, least), np.where(height < least, point, where)
        return least, where

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        values = [self.value(point) for point in self._points(np.zeros_like(lower), lower, upper)]
        least, most = reduce(np.minimum, values), reduce(np.maximum, values)
        if self.rounds:
            least, most = least - gamma(0) * np.abs(least) - TINY, most + gamma(0) * np.abs(most) + TINY
        least, most = np.fmax(least, self.extent[0]), np.fmin(most, self.extent[1])
        if self.undefined is None:
            return least, most
        undefined = self.undefined(lower, upper)
        return np.where(undefined, -np.inf, least), np.where(undefined, np.inf, most)

    def band(self, lower: Array, upper: Array) -> tuple[Array, Array, Array]:
        """Slope, offset and radius such that `|f(z) - slope * z - offset| <= radius` on each interval."""
        slope = np.where(upper > lower, (self.value(upper) - self.value(lower)) / (upper - lower), 0.0)
        one = np.ones_like(slope)
        least, most = self.floor(one, slope, lower, upper), -self.floor(-one, -slope, lower, upper)
        rounding = gamma(0) * (size_of(*self.image(lower, upper)) + np.abs(slope) * size_of(lower, upper)) + TINY
        return slope, (least + most) / 2, (most - least) / 2 + rounding


def _sigmoid(z: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-z)))


def _logit(p: Array) -> Array:
    return np.asarray(np.log(p) - np.log1p(-p))


def _sigmoid_turn(slope: Array) -> Array:
    return _logit(2 * slope / (1 + np.sqrt(np.maximum(1 - 4 * slope, 0))))


def _both_signs(point: Array) -> list[Array | float]:
    return [point, -point]


def _stairs(_: Array, lower: Array, upper: Array) -> list[Array | float]:
    """On each side of zero the corners lie on two lines, so the outermost ones are enough."""
    steps = [np.ceil(lower), np.ceil(lower) + 1, np.floor(upper) - 1, np.floor(upper), np.ones(1), -np.ones(1)]
    return [*steps, *(np.nextafter(step, 0) for step in steps)]


RELU = Activation(
    "Relu", lambda z: np.maximum(z, 0), lambda z: z > 0, lambda *_: [0.0], (0, np.inf), rounds=False, cut=(0.0, 0.0)
)
STEP = Activation(
    "Step",
    lambda z: (z > 0).astype(z.dtype),
    np.zeros_like,
    lambda *_: [0.0, _JUST_ABOVE_ZERO],
    (0, 1),
    rounds=False,
    cut=(0.0, _JUST_ABOVE_ZERO),
)
TRUNCATE = Activation("Truncate", np.trunc, np.ones_like, _stairs, rounds=False)
SQUARE = Activation("Square", np.square, lambda z: 2 * z, lambda slope, *_: [slope / 2], (0, np.inf))
SIGMOID = Activation(
    "Sigmoid",
    _sigmoid,
    lambda z: _sigmoid(z) * _sigmoid(-z),
    lambda slope, *_: _both_signs(_sigmoid_turn(slope)),
    (0, 1),
)
TANH = Activation(
    "Tanh", np.tanh, lambda z: np.cosh(z) ** -2, lambda slope, *_: _both_signs(_sigmoid_turn(slope / 4) / 2), (-1, 1)
)
SOFTPLUS = Activation("Softplus", lambda z: np.logaddexp(z, 0), _sigmoid, lambda s, *_: [_logit(s)], (0, np.inf))
EXP = Activation("Exp", np.exp, np.exp, lambda slope, *_: [np.log(slope)], (0, np.inf))
LOG = Activation("Log", np.log, np.reciprocal, lambda slope, *_: [1 / slope], undefined=lambda lower, _: lower <= 0)
# The exponential of a logarithm of a probability: flat above zero, where only loose bounds reach.
PROBABILITY = Activation(
    "Probability",
    lambda z: np.exp(np.minimum(z, 0)),
    lambda z: np.exp(np.minimum(z, 0)),
    lambda slope, *_: [np.log(slope), 0.0],
    (0, 1),
)


def elu(alpha: float) -> Activation:
    return Activation(
        "Elu",
        lambda z: np.where(z > 0, z, alpha * np.expm1(np.minimum(z, 0))),
        lambda z: np.where(z > 0, 1, alpha * np.exp(np.minimum(z, 0))),
        lambda slope, *_: [np.log(slope / alpha), 0.0],
        (min(-alpha, 0), np.inf),
    )


def power(exponent: float) -> Activation:
    """For any exponent but 0 and 1."""
    whole = exponent == round(exponent)

    def undefined(lower: Array, upper: Array) -> Array:
        return ((lower < 0) & (not whole)) | ((lower <= 0) & (upper >= 0) & (exponent < 0))

    return Activation(
        "Power",
        lambda z: z**exponent,
        lambda z: exponent * z ** (exponent - 1),
        lambda slope, *_: [*_both_signs(np.abs(slope / exponent) ** (1 / (exponent - 1))), 0.0],
        (-np.inf if exponent % 2 == 1 else 0, np.inf),
        undefined,
    )
