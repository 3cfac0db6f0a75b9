"""McCormick's planes under a product (1976), with parameters for the optimiser to move (Shi et al., 2025).

With `u = x - a` in [-r, r] and `v = y - b` in [-s, s], and any `t` from -1 to 1,

    w * u * v >= t * (|w| * s * u + w * r * v) - |w| * r * s.

At the two ends of `t` these are the planes of the convex envelope. All arrays are (products, regions).
"""

from functools import reduce
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.matrix_free.planes import Interval, centre_and_radius
from vnnkit.verifier.network.rounding import Array


class Plane(NamedTuple):
    """`weight * x * y >= multipliers[0] * x + multipliers[1] * y + a constant`. `constant` is summed over products."""

    weight: Array
    multipliers: tuple[Array, Array]
    constant: Array
    parameters: Array


class ProductPlanes:
    """The parameters are `t` and then, once a search has narrowed a factor, the multipliers of x's and y's bounds."""

    def __init__(self, x: Interval, y: Interval, root: tuple[Interval, Interval] | None) -> None:
        (self._a, self._r), (self._b, self._s) = centre_and_radius(x), centre_and_radius(y)
        least, most = [-np.ones_like(self._a)], [np.ones_like(self._a)]
        for (lower, upper), (root_lower, root_upper) in zip((x, y), root or (), strict=False):
            least.append(np.where(lower > root_lower, -np.inf, 0).astype(lower.dtype))
            most.append(np.where(upper < root_upper, np.inf, 0).astype(lower.dtype))
        self.least, self.most = np.concatenate(least), np.concatenate(most)
        self.start = np.zeros_like(self.least)

    def backward(self, weight: Array, parameters: Array) -> Plane:
        (t, *prices), size = parameters.reshape(-1, *weight.shape), np.abs(weight)
        on_u, on_v = t * size * self._s, t * weight * self._r
        constant = -size * self._r * self._s
        if prices:
            on_u, on_v = on_u + prices[0], on_v + prices[1]
            constant -= np.abs(prices[0]) * self._r + np.abs(prices[1]) * self._s
        on_x = weight * self._b + on_u
        constant -= on_x * self._a + on_v * self._b
        return Plane(weight, (on_x, weight * self._a + on_v), constant.sum(axis=0), parameters)

    def forward(self, used: Plane, x: Array, y: Array) -> tuple[Array, Array]:
        """The values on the planes that were used, and the bound's gradient in the parameters."""
        (t, *prices), sign = used.parameters.reshape(-1, *x.shape), np.sign(used.weight)
        u, v = x - self._a, y - self._b
        lean = sign * self._s * u + self._r * v
        gradients = [used.weight * lean]
        for price, offset, radius in zip(prices, (u, v), (self._r, self._s), strict=False):
            gradients.append(offset - np.where(price == 0, np.clip(offset, -radius, radius), np.sign(price) * radius))
        return self._b * x + self._a * v + t * lean - sign * self._r * self._s, np.concatenate(gradients)

    def step_scale(self, used: Plane) -> Array:
        size = np.abs(used.weight)
        return np.concatenate([np.full_like(size, 2), size * self._s, size * self._r])[: len(self.start)]

    def gap(self) -> Array:
        return np.asarray(self._r * self._s)


def least_on_corners(weight: Array, multipliers: tuple[Array, Array], x: Interval, y: Interval) -> Array:
    """The least of `weight * x * y - multipliers[0] * x - multipliers[1] * y`, up to the rounding of those terms."""
    on_x, on_y = multipliers
    return reduce(np.minimum, ((weight * each_y - on_x) * each_x - on_y * each_y for each_x in x for each_y in y))
