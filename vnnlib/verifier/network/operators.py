"""Linear maps between flat vectors."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vnnkit.verifier.network.rounding import Array

Convert = Callable[[Array], Array]


class Operator:
    """`fan_in` is the most products that one output adds up."""

    @property
    def fan_in(self) -> int:
        raise NotImplementedError

    @property
    def repeats(self) -> int:
        """The most times that one output can use one input."""
        return 1

    def forward(self, values: Array) -> Array:
        raise NotImplementedError

    def backward(self, weights: Array) -> Array:
        """The transposed map."""
        raise NotImplementedError

    def converted(self, convert: Convert) -> Operator:
        """The same map with its weights converted."""
        raise NotImplementedError

    @cached_property
    def absolute(self) -> Operator:
        return self.converted(np.abs)

    @cached_property
    def single(self) -> Operator:
        return self.converted(lambda weights: weights.astype(np.float32))

    def like(self, values: Array) -> Operator:
        return self.single if values.dtype == np.float32 else self

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """Bounds on the image, up to rounding."""
        centre, radius = self.forward((lower + upper) / 2), self.absolute.forward((upper - lower) / 2)
        return centre - radius, centre + radius

    def operations(self) -> Array | int:
        """For each output: 0 if it is zero, 1 if it is an input or its negative, and more if it may round."""
        return 2


@dataclass(frozen=True, eq=False)
class Gather(Operator):
    """Output `i` is the sum over `k` of `scale[i, k] * x[index[i, k]]`, divided by `divisor[i, 0]`."""

    index: Array
    scale: Array
    columns: int
    divisor: Array | None = None

    @property
    def fan_in(self) -> int:
        return int(self.index.shape[1])

    @property
    def repeats(self) -> int:
        return self.fan_in

    @cached_property
    def _factors(self) -> Array:
        return (self.scale if self.divisor is None else self.scale / self.divisor)[..., None]

    @cached_property
    def _is_diagonal(self) -> bool:
        return self.index.shape == (self.columns, 1) and bool((self.index[:, 0] == np.arange(self.columns)).all())

    @cached_property
    def _scatter(self) -> tuple[Array, Array, Array, Array]:
        """The entries in the order of their columns: rows, factors, where each column starts, and those columns."""
        rows, places = np.nonzero(self.scale)
        order = np.argsort(self.index[rows, places], kind="stable")
        rows, places = rows[order], places[order]
        columns, starts = np.unique(self.index[rows, places], return_index=True)
        return rows, self._factors[rows, places], starts, columns

    def forward(self, values: Array) -> Array:
        if self._is_diagonal:
            return self._factors[:, 0] * values
        products = self._factors * values[self.index]
        return products[:, 0] if self.fan_in == 1 else products.sum(axis=1)

    def backward(self, weights: Array) -> Array:
        if self._is_diagonal:
            return self._factors[:, 0] * weights
        rows, factors, starts, columns = self._scatter
        result, products = np.zeros((self.columns, weights.shape[1]), weights.dtype), factors * weights[rows]
        result[columns] = products if len(starts) == len(rows) else np.add.reduceat(products, starts)
        return result

    def converted(self, convert: Convert) -> Gather:
        return replace(self, scale=convert(self.scale), divisor=None if self.divisor is None else convert(self.divisor))

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        ends = [np.where(self._factors == 0, 0.0, self._factors * end[self.index]) for end in (lower, upper)]
        return np.minimum(*ends).sum(axis=1), np.maximum(*ends).sum(axis=1)

    def operations(self) -> Array:
        plain = (np.abs(self.scale) == 1) & (self.divisor is None)
        return np.asarray(((self.scale != 0) * (2 - plain)).sum(axis=1, keepdims=True))


@dataclass(frozen=True, eq=False)
class Dense(Operator):
    """A matrix, or a stack of `blocks` matrices, applied to each of `blocks` equal parts of the vector."""

    matrix: Array
    blocks: int = 1

    @property
    def fan_in(self) -> int:
        return int(self.matrix.shape[-1])

    def forward(self, values: Array) -> Array:
        return self._apply(self.matrix, values)

    def backward(self, weights: Array) -> Array:
        return self._apply(self.matrix.swapaxes(-1, -2), weights)

    def _apply(self, matrix: Array, values: Array) -> Array:
        return (matrix @ values.reshape(self.blocks, -1, values.shape[1])).reshape(-1, values.shape[1])

    def converted(self, convert: Convert) -> Dense:
        return replace(self, matrix=convert(self.matrix))


@dataclass(frozen=True)
class Window:
    """A kernel sliding over the spatial axes of a padded image."""

    image: tuple[int, ...]
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]
    output: tuple[int, ...]

    @cached_property
    def padded(self) -> tuple[int, ...]:
        axes = zip(self.image, self.kernel, self.strides, self.dilations, self.before, self.output, strict=True)
        return tuple(max(size + pad, (out - 1) * s + (k - 1) * d + 1) for size, k, s, d, pad, out in axes)

    @cached_property
    def inner(self) -> tuple[slice, ...]:
        """Where the image lies in the padded one."""
        return tuple(slice(pad, pad + size) for pad, size in zip(self.before, self.image, strict=True))

    def taps(self) -> Iterator[tuple[slice, ...]]:
        """For each cell of the kernel, the cells of the padded image that it meets."""
        for cell in np.ndindex(self.kernel):
            axes = zip(cell, self.strides, self.dilations, self.output, strict=True)
            yield tuple(slice(at * d, at * d + (out - 1) * s + 1, s) for at, s, d, out in axes)


@dataclass(frozen=True, eq=False)
class Convolution(Operator):
    """`kernels` has the shape (groups, filters in a group, channels in a group * cells of the kernel)."""

    kernels: Array
    window: Window
    images: int

    @property
    def fan_in(self) -> int:
        return int(self.kernels.shape[-1])

    def forward(self, values: Array) -> Array:
        window, batch = self.window, values.shape[1]
        planes = values.reshape(-1, *window.image, batch)
        padded = np.zeros((len(planes), *window.padded, batch), values.dtype)
        padded[:, *window.inner] = planes
        patches = np.stack([padded[:, *tap] for tap in window.taps()], axis=1)
        return (self.kernels @ patches.reshape(self.images, len(self.kernels), self.fan_in, -1)).reshape(-1, batch)

    def backward(self, weights: Array) -> Array:
        window, batch = self.window, weights.shape[1]
        patches = self.kernels.swapaxes(1, 2) @ weights.reshape(self.images, *self.kernels.shape[:2], -1)
        patches = patches.reshape(-1, math.prod(window.kernel), *window.output, batch)
        padded = np.zeros((len(patches), *window.padded, batch), weights.dtype)
        for cell, tap in enumerate(window.taps()):
            padded[:, *tap] += patches[:, cell]
        return padded[:, *window.inner].reshape(-1, batch)

    def converted(self, convert: Convert) -> Convolution:
        return replace(self, kernels=convert(self.kernels))
