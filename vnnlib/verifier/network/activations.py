"""Functions of one variable. Each names the points where `a * f(z) - b * z` can be least, and all bounds follow."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, reduce

import numpy as np

from vnnkit.verifier.network.rounding import EPSILON, TINY, Array, gamma, size_of

_JUST_ABOVE_ZERO = np.nextafter(0.0, 1.0)
# Where a derivative has no inverse in closed form, a table on this grid inverts it.
_GRID_STEP, _GRID_END = 2.0**-12, 9.0

CriticalPoints = Callable[[Array, Array, Array], list[Array | float]]


@dataclass(frozen=True, eq=False)
class Activation:
    """A function `f` of one variable, with what it takes to minimise `a * f(z) - b * z` on an interval.

    - `critical_points(slope, lower, upper)` holds every kink, both sides of every jump, and every point where `f` has
      that slope. Further points, NaN included, do no harm.
    - `extent` bounds all values of `f`.
    - `undefined(lower, upper)` marks the intervals on which `f` is not bounded, or has no value somewhere.
    - `rounds` is false if NumPy computes `value` exactly.
    - `rises` is true if `f(x) <= f(y)` for all `x <= y` at which `f` is defined. Proofs rest on it.
    - `split_at` gives the ends of the two halves into which a search splits an interval around zero.
    - `error(lower, upper)` is for critical points that are only approximate: the true least value is at most
      `|a| * error` below theirs.
    """

    name: str
    value: Callable[[Array], Array]
    derivative: Callable[[Array], Array]
    critical_points: CriticalPoints
    extent: tuple[float, float] = (-np.inf, np.inf)
    undefined: Callable[[Array, Array], Array] | None = None
    rounds: bool = True
    rises: bool = False
    split_at: tuple[float, float] | None = None
    error: Callable[[Array, Array], Array | float] | None = None

    def _points(self, slope: Array, lower: Array, upper: Array) -> list[Array]:
        critical = self.critical_points(slope, lower, upper)
        return [lower, upper, *(np.fmin(np.fmax(point, lower), upper) for point in critical)]

    def lower_bound(self, weight: Array, multiplier: Array, lower: Array, upper: Array) -> Array:
        """The least of `weight * f(z) - multiplier * z` on each interval, up to the rounding of those two terms."""
        points = self._points(multiplier / weight, lower, upper)
        least = reduce(np.minimum, (weight * self.value(point) - multiplier * point for point in points))
        return least if self.error is None else least - np.abs(weight) * self.error(lower, upper)

    def minimise(self, weight: Array, multiplier: Array, lower: Array, upper: Array) -> tuple[Array, Array]:
        """As `lower_bound`, and where it is reached."""
        least, where = np.full_like(weight, np.inf), lower
        for point in self._points(multiplier / weight, lower, upper):
            height = weight * self.value(point) - multiplier * point
            least, where = np.minimum(height, least), np.where(height < least, point, where)
        if self.error is not None:
            least = least - np.abs(weight) * self.error(lower, upper)
        return least, where

    def image(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        values = [self.value(point) for point in self._points(np.zeros_like(lower), lower, upper)]
        least, most = reduce(np.minimum, values), reduce(np.maximum, values)
        if self.error is not None:
            error = self.error(lower, upper)
            least, most = least - error, most + error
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
        least, most = self.lower_bound(one, slope, lower, upper), -self.lower_bound(-one, -slope, lower, upper)
        rounding = gamma(0) * (size_of(*self.image(lower, upper)) + np.abs(slope) * size_of(lower, upper)) + TINY
        return slope, (least + most) / 2, (most - least) / 2 + rounding


def _sigmoid(z: Array) -> Array:
    return np.asarray(1 / (1 + np.exp(-z)))


def _logit(p: Array) -> Array:
    return np.asarray(np.log(p) - np.log1p(-p))


def _sigmoid_with_slope(slope: Array) -> Array:
    return _logit(2 * slope / (1 + np.sqrt(np.maximum(1 - 4 * slope, 0))))


def _both_signs(point: Array) -> list[Array | float]:
    return [point, -point]


def _stairs(_: Array, lower: Array, upper: Array) -> list[Array | float]:
    """On each side of zero the corners lie on two lines, so the outermost ones are enough."""
    steps = [np.ceil(lower), np.ceil(lower) + 1, np.floor(upper) - 1, np.floor(upper), np.ones(1), -np.ones(1)]
    return [*steps, *(np.nextafter(step, 0) for step in steps)]


RELU = Activation(
    "Relu",
    lambda z: np.maximum(z, 0),
    lambda z: z > 0,
    lambda *_: [0.0],
    (0, np.inf),
    rounds=False,
    rises=True,
    split_at=(0.0, 0.0),
)
STEP = Activation(
    "Step",
    lambda z: (z > 0).astype(z.dtype),
    np.zeros_like,
    lambda *_: [0.0, _JUST_ABOVE_ZERO],
    (0, 1),
    rounds=False,
    rises=True,
    split_at=(0.0, _JUST_ABOVE_ZERO),
)
TRUNCATE = Activation("Truncate", np.trunc, np.ones_like, _stairs, rounds=False, rises=True)
SQUARE = Activation("Square", np.square, lambda z: 2 * z, lambda slope, *_: [slope / 2], (0, np.inf))
SIGMOID = Activation(
    "Sigmoid",
    _sigmoid,
    lambda z: _sigmoid(z) * _sigmoid(-z),
    lambda slope, *_: _both_signs(_sigmoid_with_slope(slope)),
    (0, 1),
    rises=True,
)
TANH = Activation(
    "Tanh",
    np.tanh,
    lambda z: np.cosh(z) ** -2,
    lambda slope, *_: _both_signs(_sigmoid_with_slope(slope / 4) / 2),
    (-1, 1),
    rises=True,
)
SOFTPLUS = Activation(
    "Softplus", lambda z: np.logaddexp(z, 0), _sigmoid, lambda s, *_: [_logit(s)], (0, np.inf), rises=True
)
EXP = Activation("Exp", np.exp, np.exp, lambda slope, *_: [np.log(slope)], (0, np.inf), rises=True)
LOG = Activation(
    "Log", np.log, np.reciprocal, lambda slope, *_: [1 / slope], undefined=lambda lower, _: lower <= 0, rises=True
)
# The exponential of a logarithm of a probability: flat above zero, where only loose bounds reach.
PROBABILITY = Activation(
    "Probability",
    lambda z: np.exp(np.minimum(z, 0)),
    lambda z: np.exp(np.minimum(z, 0)),
    lambda slope, *_: [np.log(slope), 0.0],
    (0, 1),
    rises=True,
)


def elu(alpha: float) -> Activation:
    return Activation(
        "Elu",
        lambda z: np.where(z > 0, z, alpha * np.expm1(np.minimum(z, 0))),
        lambda z: np.where(z > 0, 1, alpha * np.exp(np.minimum(z, 0))),
        lambda slope, *_: [np.log(slope / alpha), 0.0],
        (min(-alpha, 0), np.inf),
        rises=alpha >= 0,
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
        rises=exponent > 0 and exponent % 2 != 0,
    )


def _staircase(name: str, value: Callable[[Array], Array], jump: float) -> Activation:
    """A rounding to integers that goes from `n` to `n + 1` at `n + jump`.

    The corners lie on two lines, so the first jump and the last are enough. The derivative is the straight-through one.
    """

    def critical_points(_: Array, lower: Array, upper: Array) -> list[Array | float]:
        jumps = value(lower) + jump, value(upper) + (jump - 1)
        return [np.nextafter(point, side) for point in jumps for side in (-np.inf, np.inf)]

    return Activation(name, value, np.ones_like, critical_points, rounds=False, rises=True)


FLOOR = _staircase("Floor", np.floor, 1.0)
CEIL = _staircase("Ceil", np.ceil, 0.0)
ROUND = _staircase("Round", np.rint, 0.5)
STAIRCASES = (TRUNCATE, FLOOR, CEIL, ROUND)


def _wave(name: str, value: Callable[[Array], Array], derivative: Callable[[Array], Array], rise: float) -> Activation:
    """`sin(z - rise)`, whose slope is `s` at `rise ± arccos(s) + 2πk`.

    For each sign those points of the curve lie on a line, so the first and the last are enough.
    """
    period = 2 * np.pi

    def critical_points(slope: Array, lower: Array, upper: Array) -> list[Array | float]:
        angle = np.arccos(slope)
        points: list[Array | float] = []
        for phase in (rise + angle, rise - angle):
            points.append(phase + period * np.ceil((lower - phase) / period))
            points.append(phase + period * np.floor((upper - phase) / period))
        return points

    def error(lower: Array, upper: Array) -> Array:
        """Far from zero, floats miss those points. A miss costs at most its square, and at most the amplitude."""
        miss = 16 * EPSILON * (size_of(lower, upper) + period)
        return np.minimum(miss, 1.5) ** 2

    return Activation(name, value, derivative, critical_points, (-1, 1), error=error)


SIN = _wave("Sin", np.sin, np.cos, 0.0)
COS = _wave("Cos", np.cos, lambda z: -np.sin(z), -np.pi / 2)


def _erf(z: Array) -> Array:
    from scipy.special import erf

    return np.asarray(erf(z))


_ERF_SLOPE = 2 / math.sqrt(math.pi)
ERF = Activation(
    "Erf",
    _erf,
    lambda z: _ERF_SLOPE * np.exp(-z * z),
    lambda slope, *_: _both_signs(np.sqrt(-np.log(slope / _ERF_SLOPE))),
    (-1, 1),
    rises=True,
)


def _gelu(name: str, gate: Callable[[Array], Array], gate_slope: Callable[[Array], Array]) -> Activation:
    """`z * gate(z)`, whose derivative falls, rises and falls again, and is constant to 1e-16 beyond the grid.

    The table is within one step of each critical point, and |f''| < 1, so the error is below the step's square.
    """

    def derivative(z: Array) -> Array:
        return np.asarray(gate(z) + z * gate_slope(z))

    @cache
    def tables() -> list[tuple[Array, Array]]:
        grid = np.arange(-_GRID_END, _GRID_END + _GRID_STEP, _GRID_STEP)
        slopes = derivative(grid)
        least, most = slopes.argmin(), slopes.argmax()
        rising = slice(least, None, -1), slice(least, most + 1), slice(None, most - 1, -1)
        return [(np.maximum.accumulate(slopes[piece]), grid[piece]) for piece in rising]

    def critical_points(slope: Array, *_: Array) -> list[Array | float]:
        return [np.asarray(np.interp(slope, *table), slope.dtype) for table in tables()]

    def value(z: Array) -> Array:
        return np.asarray(np.maximum(z, -_GRID_END) * gate(z))

    return Activation(name, value, derivative, critical_points, (-0.1701, np.inf), error=lambda *_: _GRID_STEP**2)


def _tanh_gate(z: Array) -> Array:
    return _sigmoid(math.sqrt(8 / math.pi) * (z + 0.044715 * z * z * z))


def _tanh_gate_slope(z: Array) -> Array:
    gate = _tanh_gate(z)
    return np.asarray(gate * (1 - gate) * math.sqrt(8 / math.pi) * (1 + 3 * 0.044715 * z * z))


GELU = _gelu("Gelu", lambda z: (1 + _erf(z / math.sqrt(2))) / 2, lambda z: np.exp(-z * z / 2) / math.sqrt(2 * math.pi))
GELU_TANH = _gelu("GeluTanh", _tanh_gate, _tanh_gate_slope)
HARD_SWISH = Activation(
    "HardSwish",
    lambda z: np.maximum(z, -3) * np.clip(z + 3, 0, 6) / 6,
    lambda z: np.where(np.abs(z) < 3, z / 3 + 0.5, z > 0),
    lambda slope, *_: [3 * slope - 1.5, -3.0, 3.0],
    (-0.375, np.inf),
)
# The root of a sum of squares: flat below zero, where only loose bounds reach.
ROOT = Activation(
    "Root",
    lambda z: np.sqrt(np.maximum(z, 0)),
    lambda z: 0.5 / np.sqrt(np.maximum(z, 1e-30)),
    lambda slope, *_: [0.25 / (slope * slope), 0.0],
    (0, np.inf),
    rises=True,
)
SOFTSIGN = Activation(
    "Softsign",
    lambda z: z / (1 + np.abs(z)),
    lambda z: (1 + np.abs(z)) ** -2,
    lambda slope, *_: _both_signs(slope**-0.5 - 1),
    (-1, 1),
    rises=True,
)
ARCTAN = Activation(
    "Atan",
    np.arctan,
    lambda z: 1 / (1 + z * z),
    lambda slope, *_: _both_signs(np.sqrt(1 / slope - 1)),
    (-1.5708, 1.5708),
    rises=True,
)
SINH = Activation("Sinh", np.sinh, np.cosh, lambda slope, *_: _both_signs(np.arccosh(slope)), rises=True)
ASINH = Activation(
    "Asinh", np.arcsinh, lambda z: 1 / np.hypot(1, z), lambda slope, *_: _both_signs(np.sqrt(slope**-2 - 1)), rises=True
)
COSH = Activation("Cosh", np.cosh, np.sinh, lambda slope, *_: [np.arcsinh(slope)], (1, np.inf))


class Lookup(Activation):
    """An entry of a table."""


def lookup(table: Array) -> Lookup:
    """The entry at the nearest position. An interval that meets several positions may give any entry."""
    spread = float(np.ptp(table))

    def position(z: Array) -> Array:
        return np.clip(np.rint(np.nan_to_num(z)), 0, len(table) - 1).astype(int)

    def error(lower: Array, upper: Array) -> Array:
        is_one_entry = (position(lower) == position(upper)) & (lower <= upper)
        return np.where(is_one_entry, 0, spread).astype(lower.dtype)

    def value(z: Array) -> Array:
        return np.asarray(table[position(z)], z.dtype)

    extent = float(table.min()), float(table.max())
    return Lookup("Lookup", value, np.zeros_like, lambda *_: [], extent, rounds=False, error=error)
