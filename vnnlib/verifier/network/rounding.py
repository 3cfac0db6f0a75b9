"""Bounds on the engine's own rounding, which is in float64.

A sum of `n` products, in any order and with or without fused multiply-add, is off by at most
`gamma(n) * (sum of the products' sizes) + TINY`. Values past `HUGE` count as unbounded, so that `TINY` also covers
a coefficient that underflows.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Array = NDArray[Any]

EPSILON = 2.0**-52
TINY = 1e-200
HUGE = 1e100
# Covers the few operations around each sum, and the error of NumPy's exp, log, tanh and power.
SPARE_STEPS = 32
# How steeply a ReLU's default slope goes from 0 to 1. With a jump, one rounding could change a checker's bound by much.
SLOPE_RAMP = 1000


def gamma(steps: int) -> float:
    return (steps + SPARE_STEPS) * EPSILON


def size_of(lower: Array, upper: Array) -> Array:
    """The largest absolute value in each interval."""
    return np.maximum(np.abs(lower), np.abs(upper))


def widened(lower: Array, upper: Array, slack: Array) -> tuple[Array, Array]:
    """The intervals with slack on both sides, and infinite wherever they are NaN or huge."""
    lower, upper = lower - slack, upper + slack
    return (
        np.where(lower > -HUGE, np.minimum(lower, HUGE), -np.inf),
        np.where(upper < HUGE, np.maximum(upper, -HUGE), np.inf),
    )
