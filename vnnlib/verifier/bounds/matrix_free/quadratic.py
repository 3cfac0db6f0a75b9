"""What McCormick's planes leave of many products, bounded together as one quadratic form.

The planes miss a product by `(x - a) * (y - b)`. Forward bounds give both factors as linear functions of `t`, the free
inputs scaled to [-1, 1], up to small errors. So the weighted sum of all misses is about `t @ Q @ t`. Its terms often
cancel, and any part `(v @ t)^2` of it can be dropped from a lower bound. An energy or a Lyapunov function, which is
convex, thus loses next to nothing.
"""

import numpy as np

from vnnkit.verifier.bounds.matrix_free.enclosure import Enclosure
from vnnkit.verifier.network.domain import dot
from vnnkit.verifier.network.graph import Product
from vnnkit.verifier.network.rounding import TINY, Array, gamma


class ProductRemainders:
    """For one back-substitution, which adds each product node with its weights."""

    def __init__(self, enclosure: Enclosure) -> None:
        assert enclosure.forward is not None
        self._planes, self._forward = enclosure.planes, enclosure.forward
        free, boxes = self._forward.free.shape
        self._matrix, self._count = np.zeros((free, free, boxes)), 0
        self._separate, self._errors, self._size = np.zeros((3, boxes))

    def add(self, node: Product, weights: Array) -> None:
        planes, sizes = self._planes[node], np.abs(weights)
        b, a = planes.slopes
        x_terms, x_reach, x_error = self._forward.around(node.left, a)
        y_terms, y_reach, y_error = self._forward.around(node.right, b)
        self._matrix += np.einsum("ikj,ilj->klj", weights[:, None] * x_terms, y_terms)
        self._errors += dot(sizes, x_reach * y_error + x_error * (y_reach + y_error))
        self._size += dot(sizes, x_reach * y_reach)
        self._separate += dot(sizes, planes.gap)  # type: ignore[arg-type]
        self._count += node.size

    def gain(self) -> Array:
        """For each box, how much higher the sum of the misses is proved to be than the planes' gaps allowed for."""
        if not self._count:
            return self._errors
        rest, size = (self._matrix + self._matrix.swapaxes(0, 1)) / 2, self._size + self._errors + self._separate
        plain = _least_on_cube(rest)
        # Cholesky's method, with each pivot kept large enough that what it takes away stays small.
        for axis in range(len(rest)):
            pivot = np.abs(rest[axis]).max(axis=0)
            square = np.where(rest[axis, axis] > 0, rest[axis] / np.sqrt(pivot + TINY), 0)
            rest = rest - square[:, None] * square
            size = size + np.abs(square).sum(axis=0) ** 2
        least = np.maximum(plain, _least_on_cube(rest))
        rounding = gamma(self._count + len(rest) ** 2) * size
        return np.asarray(np.fmax(self._separate + least - self._errors - rounding, 0))


def _least_on_cube(matrix: Array) -> Array:
    """A lower bound on `t @ matrix @ t` for a symmetric matrix, since `2 * |t[j] * t[k]| <= t[j]^2 + t[k]^2`."""
    diagonal = np.einsum("kkj->kj", matrix)
    beside = np.abs(matrix).sum(axis=1) - np.abs(diagonal)
    return np.asarray(np.minimum(diagonal - beside, 0).sum(axis=0))
