"""Linear maps between flat vectors. Arrays of values have one row for each element, and one column for each point."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.network.rounding import Array

Convert = Callable[[Array], Array]

# A matrix is kept by its nonzeros if its fullest row uses at most this share of the columns.
_SPARSE_SHARE = 1 / 24
# Up to this many terms, adding them one by one beats making them all first.
_FEW_TERMS = 4


class Crop(NamedTuple):
    """`operator` maps the elements `columns` of a larger map's input to the elements `rows` of its output."""

    operator: Operator
    rows: Array
    columns: Array


class Operator:
    @property
    def fan_in(self) -> int:
        """The most products that one output adds up."""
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

    def cropped(self, rows: Array) -> Crop:
        """A part of the map that gives at least these outputs. All lists of elements are sorted."""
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
    """A sparse matrix: output `i` is the sum over `k` of `scale[i, k] * x[index[i, k]]`, divided by `divisor[i, 0]`."""

    index: Array
    scale: Array
    columns: int
    divisor: Array | None = None

    @staticmethod
    def of(matrix: Array, blocks: int, most: float = math.inf) -> Gather | None:
        """`Dense(matrix, blocks)` by its nonzeros, unless a row has more than that many."""
        height, width = matrix.shape
        # The flat search is much the faster, as long as it runs in the order of memory.
        if matrix.flags.c_contiguous:
            rows, columns = np.divmod(np.flatnonzero(matrix != 0), width)
        else:
            columns, rows = np.divmod(np.flatnonzero(matrix.T != 0), height)
        order = np.argsort(rows, kind="stable")
        rows, columns = rows[order], columns[order]
        counts = np.bincount(rows, minlength=height)
        if counts.max() > most:
            return None
        index, scale = np.zeros((height, max(counts.max(), 1)), int), np.zeros((height, max(counts.max(), 1)))
        places = np.arange(len(rows)) - (np.cumsum(counts) - counts)[rows]
        index[rows, places], scale[rows, places] = columns, matrix[rows, columns]
        index = np.concatenate([index + block * width for block in range(blocks)])
        return Gather(index, np.tile(scale, (blocks, 1)), blocks * width)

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
    def is_diagonal(self) -> bool:
        return self.index.shape == (self.columns, 1) and bool((self.index[:, 0] == np.arange(self.columns)).all())

    @cached_property
    def _by_column(self) -> list[tuple[Array, Gather]]:
        """The transposed matrix, in groups of columns that have about equally many entries."""
        rows, places = np.nonzero(self.scale)
        order = np.argsort(self.index[rows, places], kind="stable")
        rows, places = rows[order], places[order]
        factors = self._factors[rows, places, 0]
        columns, starts, counts = np.unique(self.index[rows, places], return_index=True, return_counts=True)
        classes, groups = np.ceil(np.log2(counts)), []
        for chosen in (classes == each for each in np.unique(classes)):
            offsets, count = np.arange(counts[chosen].max()), counts[chosen, None]
            entries = starts[chosen, None] + np.minimum(offsets, count - 1)
            scale = np.where(offsets < count, factors[entries], 0)
            groups.append((columns[chosen], Gather(rows[entries], scale, len(self.index))))
        return groups

    def forward(self, values: Array) -> Array:
        if self.is_diagonal:
            return self._factors[:, 0] * values
        if not 0 < self.fan_in <= _FEW_TERMS:
            return np.matmul(self._factors.swapaxes(1, 2), values.take(self.index, axis=0))[:, 0]
        total = self._factors[:, 0] * values.take(self.index[:, 0], axis=0)
        for term in range(1, self.fan_in):
            total += self._factors[:, term] * values.take(self.index[:, term], axis=0)
        return total

    def backward(self, weights: Array) -> Array:
        if self.is_diagonal:
            return self._factors[:, 0] * weights
        groups = self._by_column
        if len(groups) == 1 and len(groups[0][0]) == self.columns:
            return groups[0][1].forward(weights)
        result = np.zeros((self.columns, weights.shape[1]), weights.dtype)
        for columns, transposed in groups:
            result[columns] = transposed.forward(weights)
        return result

    def converted(self, convert: Convert) -> Gather:
        return replace(self, scale=convert(self.scale), divisor=None if self.divisor is None else convert(self.divisor))

    def cropped(self, rows: Array) -> Crop:
        index, scale = self.index[rows], self.scale[rows]
        columns = distinct(index[scale != 0], self.columns)
        if len(rows) == len(self.index) and len(columns) == self.columns:
            return Crop(self, rows, columns)
        # An entry whose factor is zero may read any column that is kept.
        places = np.minimum(np.searchsorted(columns, index), len(columns) - 1)
        divisor = None if self.divisor is None else self.divisor[rows]
        return Crop(Gather(places, scale, len(columns), divisor), rows, columns)

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        ends = [np.where(self._factors == 0, 0.0, self._factors * end[self.index]) for end in (lower, upper)]
        return np.minimum(*ends).sum(axis=1), np.maximum(*ends).sum(axis=1)

    def operations(self) -> Array:
        is_plain = (np.abs(self.scale) == 1) & (self.divisor is None)
        counts = np.where(self.scale == 0, 0, np.where(is_plain, 1, 2))
        return np.asarray(counts.sum(axis=1, keepdims=True))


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

    def cropped(self, rows: Array) -> Crop:
        """The blocks that are used, and in all of them the rows that any one needs and the columns that those read."""
        height, width = self.matrix.shape[-2:]
        blocks, kept_rows = distinct(rows // height, self.blocks), distinct(rows % height, height)
        matrix = self.matrix if self.matrix.ndim == 2 else self.matrix[blocks]
        if len(kept_rows) < height:
            matrix = matrix[..., kept_rows, :]
        kept_columns = np.flatnonzero(matrix.reshape(-1, width).any(axis=0))
        if len(kept_columns) < width:
            matrix = matrix[..., kept_columns]
        operator = self if matrix is self.matrix and len(blocks) == self.blocks else Dense(matrix, len(blocks))
        return Crop(
            operator, (blocks[:, None] * height + kept_rows).ravel(), (blocks[:, None] * width + kept_columns).ravel()
        )


def sparse_form(matrix: Array, blocks: int = 1) -> Gather | None:
    """`Dense(matrix, blocks)` by its nonzeros, if they are few. It reads a large matrix of any type without a copy."""
    width = matrix.shape[1]
    if not matrix.size or max(np.count_nonzero(matrix[0]), 1) > _SPARSE_SHARE * width:
        return None
    if np.count_nonzero(matrix) > _SPARSE_SHARE * matrix.size:
        return None
    return Gather.of(matrix, blocks, most=_SPARSE_SHARE * width)


@dataclass(frozen=True, eq=False)
class Watch(Operator):
    """The zero map, as floats compute it: its image has no bounds as soon as any input has none."""

    rows: int
    columns: int

    @property
    def fan_in(self) -> int:
        return 0

    def forward(self, values: Array) -> Array:
        return np.zeros((self.rows, values.shape[1]), values.dtype)

    def backward(self, weights: Array) -> Array:
        return np.zeros((self.columns, weights.shape[1]), weights.dtype)

    def converted(self, convert: Convert) -> Watch:
        return self

    def cropped(self, rows: Array) -> Crop:
        return Crop(Watch(len(rows), self.columns), rows, np.arange(self.columns))

    def interval(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        reach = np.where(np.isfinite(upper - lower).all(axis=0, keepdims=True), 0.0, np.inf).repeat(self.rows, axis=0)
        return -reach, reach

    def operations(self) -> int:
        return 0


@dataclass(frozen=True, eq=False)
class Selected(Operator):
    """`inner` on the elements `inputs` of a vector of `columns` elements, giving only its `outputs` of `rows`."""

    inner: Operator
    inputs: Array
    columns: int
    outputs: Array
    rows: int

    @property
    def fan_in(self) -> int:
        return self.inner.fan_in

    @property
    def repeats(self) -> int:
        return self.inner.repeats

    def forward(self, values: Array) -> Array:
        return _picked(self.inner.forward(_picked(values, self.inputs)), self.outputs)

    def backward(self, weights: Array) -> Array:
        return _placed(self.inner.backward(_placed(weights, self.outputs, self.rows)), self.inputs, self.columns)

    def converted(self, convert: Convert) -> Selected:
        return replace(self, inner=self.inner.converted(convert))

    def cropped(self, rows: Array) -> Crop:
        crop = self.inner.cropped(self.outputs[rows])
        operator = fitted(crop, self.outputs[rows], crop.columns)
        return Crop(operator, rows, self.inputs[crop.columns])


def distinct(elements: Array, size: int) -> Array:
    """`np.unique` for elements of a vector of that size, in a fraction of the time."""
    is_listed = np.zeros(size, bool)
    is_listed[elements] = True
    return np.flatnonzero(is_listed)


def _picked(values: Array, places: Array) -> Array:
    return values if len(places) == len(values) else values.take(places, axis=0)


def _placed(values: Array, places: Array, count: int) -> Array:
    if len(places) == count:
        return values
    placed = np.zeros((count, values.shape[1]), values.dtype)
    placed[places] = values
    return placed


def fitted(crop: Crop, rows: Array, columns: Array) -> Operator:
    """The map from `columns`, which include the crop's own, to `rows`, which the crop's own include."""
    operator = crop.operator
    if len(rows) == len(crop.rows) and len(columns) == len(crop.columns):
        return operator
    inputs = np.searchsorted(columns, crop.columns)
    if isinstance(operator, Gather) and len(rows) == len(crop.rows):
        return replace(operator, index=inputs[operator.index], columns=len(columns))
    return Selected(operator, inputs, len(columns), np.searchsorted(crop.rows, rows), len(crop.rows))
