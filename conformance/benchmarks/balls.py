"""The inputs near a sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

import numpy as np
from numpy.typing import ArrayLike

from vnnkit.diagnostics import error
from vnnkit.query.builder import Condition, Elements
from vnnkit.query.tree import Array

NORM_NAMES = {math.inf: "L∞", 1: "L1", 2: "L2"}


@dataclass(frozen=True)
class Ball:
    """All within `epsilon` of a sample and within `clip`, in the sample's units, and then `(x - mean) / std`.

    `mean` and `std` have one number, one for each channel, or one for each element. `norm` is `math.inf`, 1 or 2.
    """

    epsilon: float
    clip: Sequence[float] | None = None
    mean: ArrayLike = 0.0
    std: ArrayLike = 1.0
    norm: float = math.inf

    def __post_init__(self) -> None:
        if str(self.norm) not in ("inf", "1", "2", "1.0", "2.0"):
            raise error("bad-argument", "the norm is inf, 1 or 2")
        object.__setattr__(self, "norm", float(self.norm))
        if not 0 <= self.epsilon < math.inf:
            raise error("bad-argument", "`epsilon` must be finite, and not negative")
        if self.clip is not None and not (len(self.clip) == 2 and self.clip[0] <= self.clip[1]):
            raise error("bad-argument", "`clip` is two numbers: the lowest value, and the highest")
        mean, std = np.asarray(self.mean, np.float64), np.asarray(self.std, np.float64)
        if not (np.isfinite(mean).all() and np.isfinite(std).all() and (std > 0).all()):
            raise error("bad-argument", "`mean` and `std` must be finite, and `std` positive")

    @property
    def limits(self) -> tuple[float, float]:
        return (-math.inf, math.inf) if self.clip is None else (float(self.clip[0]), float(self.clip[1]))

    def around(self, sample: Array) -> tuple[Array, Array, Array]:
        """The lower corner of the box around the ball, the sample and the upper corner, as the network takes them."""
        sample = np.asarray(sample, np.float64)
        least, most = self.limits
        if not least <= sample.min() <= sample.max() <= most:
            spread = f"the sample runs from {sample.min():g} to {sample.max():g}"
            raise error("bad-argument", f"{spread}, outside the clipping range {least:g} to {most:g}")
        lower, upper = np.maximum(sample - self.epsilon, least), np.minimum(sample + self.epsilon, most)
        return self.normalised(lower), self.normalised(sample), self.normalised(upper)

    def holding(self, inputs: Elements, sample: Array) -> Condition:
        """That the network's inputs lie in the ball around this sample."""
        lower, centre, upper = self.around(sample)
        box = inputs.between(lower, upper)
        if self.norm == math.inf:
            return box
        offsets, std = inputs - centre, self.scales(centre.shape)
        if (std != 1).any():
            offsets = offsets * std
        sizes = abs(offsets) if self.norm == 1 else offsets * offsets
        return box & (sizes.sum() <= self.powered_radius)

    @property
    def powered_radius(self) -> float:
        """`epsilon ** norm`, from the decimal, so that 0.1 gives 0.01."""
        try:
            return float(Fraction(repr(float(self.epsilon))) ** int(self.norm))
        except OverflowError:
            raise error("bad-argument", "the square of `epsilon` must be finite") from None

    def scales(self, shape: tuple[int, ...]) -> Array:
        """`std`, as it broadcasts to a sample."""
        return _by_channel("std", self.std, shape)

    def normalised(self, point: Array) -> Array:
        """From the sample's units to the network's."""
        return np.asarray((point - _by_channel("mean", self.mean, point.shape)) / self.scales(point.shape))

    def in_own_units(self, inputs: Array) -> Array:
        """From the network's units to the sample's."""
        return np.asarray(inputs * self.scales(inputs.shape) + _by_channel("mean", self.mean, inputs.shape))

    def length(self, change: Array) -> float:
        return float(np.linalg.norm(np.ravel(change), self.norm))


def _by_channel(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Array:
    array = np.asarray(values, np.float64)
    if array.size in (1, math.prod(shape)):
        return array.reshape(shape if array.size > 1 else ())
    axes = [axis for axis, size in enumerate(shape) if size == array.size]
    if len(axes) != 1:
        message = f"`{name}` has {array.size} numbers, and the shape {list(shape)} has no one axis of that size"
        raise error("bad-argument", message)
    return array.reshape([-1 if axis == axes[0] else 1 for axis in range(len(shape))])
