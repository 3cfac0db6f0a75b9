"""Writing table nodes. Transposing, reshaping and padding are put off, because the next layer can often absorb them."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from vnnkit.model.model import Array

Shape = tuple[int, ...]


@dataclass(frozen=True)
class Padding:
    """`widths` has what goes before and after each stored axis."""

    widths: tuple[tuple[int, int], ...]
    fill: float


@dataclass(frozen=True)
class LazyTensor:
    """The written tensor `name`, of the shape `stored`, then padded, transposed by `axes` and reshaped to `shape`."""

    name: str
    stored: Shape
    axes: Shape
    shape: Shape
    padding: Padding | None = None

    @staticmethod
    def of(name: str, stored: Sequence[int], axes: Sequence[int] | None = None) -> LazyTensor:
        axes = tuple(range(len(stored)) if axes is None else axes)
        return LazyTensor(name, tuple(stored), axes, tuple(stored[axis] for axis in axes))

    @property
    def transposed(self) -> Shape:
        widths = self.padding.widths if self.padding else [(0, 0)] * len(self.stored)
        return tuple(self.stored[axis] + sum(widths[axis]) for axis in self.axes)

    @property
    def in_order(self) -> bool:
        moving = [axis for axis in self.axes if self.stored[axis] > 1]
        return moving == sorted(moving)

    def order(self) -> Array:
        """For each element, where it is stored."""
        return np.arange(math.prod(self.stored)).reshape(self.stored).transpose(self.axes).reshape(self.shape)


Value = LazyTensor | Array


class Writer:
    """`moved` has the tensors whose elements had to be transposed."""

    def __init__(self, dtype: np.dtype[Any], opset: int) -> None:
        self.dtype, self.opset = dtype, opset
        self.nodes: list[onnx.NodeProto] = []
        self.weights: dict[str, Array] = {}
        self.moved: set[str] = set()
        self._counts: Counter[str] = Counter()
        self._done: dict[object, LazyTensor] = {}

    def node(
        self, kind: str, operands: Sequence[Value], shape: Sequence[int], axes: Shape | None = None, **settings: Any
    ) -> LazyTensor:
        """Operands are taken as they are stored."""
        self._counts[kind] += 1
        name, names = f"{kind.lower()}{self._counts[kind]}", []
        for place, operand in enumerate(operands):
            if isinstance(operand, LazyTensor):
                names.append(operand.name)
            else:
                names.append(f"{name}.{place}")
                self.weights[names[-1]] = np.asarray(operand, np.int64 if kind == "Reshape" else self.dtype, "C")
        self.nodes.append(onnx.helper.make_node(kind, names, [name], name, **settings))
        return LazyTensor.of(name, shape, axes)

    def unary(self, kind: str, value: LazyTensor, **settings: Any) -> LazyTensor:
        value = self.unpadded(value)
        return replace(value, name=self.node(kind, [value], value.stored, **settings).name)

    def restored(self, value: LazyTensor, shape: Sequence[int]) -> LazyTensor:
        """The stored elements, in their stored order, under another shape."""
        shape = tuple(shape)
        if shape == value.stored:
            return LazyTensor.of(value.name, shape)
        if (key := (value.name, shape)) not in self._done:
            if len(shape) == 2 < len(value.stored) and shape[0] == value.stored[0]:
                self._done[key] = self.node("Flatten", [value], shape, axis=1)
            else:
                self._done[key] = self.node("Reshape", [value, np.array(shape)], shape)
        return self._done[key]

    def unpadded(self, value: LazyTensor) -> LazyTensor:
        if value.padding is None:
            return value
        result = LazyTensor.of(value.name, value.stored)
        for axis, widths in enumerate(value.padding.widths):
            if any(widths):
                before, after = (np.full(resized(result.stored, axis, width), value.padding.fill) for width in widths)
                parts = [part for part in (before, result, after) if math.prod(part.shape)]
                result = self.node(
                    "Concat", parts, resized(result.stored, axis, result.stored[axis] + sum(widths)), axis=axis
                )
        return replace(value, name=result.name, stored=result.stored, padding=None)

    def aligned(self, value: LazyTensor) -> LazyTensor:
        """With only a transposition left to do."""
        value = self.unpadded(value)
        if value.shape == value.transposed:
            return value
        if value.in_order or [s for s in value.shape if s > 1] != [s for s in value.transposed if s > 1]:
            return self.plain(value)
        # Only axes of size one come or go. A leading one stays in front, and the others go last.
        places, keys = iter(axis for axis in value.axes if value.stored[axis] > 1), []
        for at, size in enumerate(value.shape):
            if size > 1:
                keys.append(next(places))
            else:
                keys.append(len(value.stored) if at else -1)
        order = np.argsort(keys, kind="stable").tolist()
        stored = self.restored(value, [value.shape[axis] for axis in order])
        return LazyTensor.of(stored.name, stored.stored, np.argsort(order).tolist())

    def plain(self, value: LazyTensor) -> LazyTensor:
        """With nothing left to do."""
        value = self.unpadded(value)
        if value.in_order:
            return self.restored(value, value.shape)
        if (key := (value.name, value.axes)) not in self._done:
            self.moved.add(value.name)
            self._done[key] = self._transposed(value)
        return self.restored(self._done[key], value.shape)

    def stored_like(self, value: LazyTensor, other: LazyTensor) -> LazyTensor:
        """Stored with its axes in the order of an aligned tensor of the same rank."""
        inverse = np.argsort(other.axes).tolist()
        stored = self.plain(self.transpose(value, inverse))
        return LazyTensor.of(stored.name, stored.stored, other.axes)

    def transpose(self, value: LazyTensor, axes: Sequence[int]) -> LazyTensor:
        value = value if value.shape == value.transposed else self.aligned(value)
        return replace(
            value, axes=tuple(value.axes[axis] for axis in axes), shape=tuple(value.shape[axis] for axis in axes)
        )

    def _transposed(self, value: LazyTensor) -> LazyTensor:
        """Moving a run of axes costs the square of its size in weights, so the largest run stays where it is."""
        kept = [axis for axis, size in enumerate(value.stored) if size > 1]
        runs: list[list[int]] = []
        for axis in (axis for axis in value.axes if axis in kept):
            if runs and kept.index(axis) == kept.index(runs[-1][-1]) + 1:
                runs[-1].append(axis)
            else:
                runs.append([axis])
        # A run goes by its first axis.
        sizes = {run[0]: math.prod(value.stored[axis] for axis in run) for run in runs}
        wanted, now = list(sizes), sorted(sizes)
        still = wanted.index(max(sizes, key=sizes.__getitem__))
        moves = [(run, True) for run in reversed(wanted[:still])]
        moves += [(run, False) for run in wanted[still + 1 :]]
        result = value
        for run, to_front in moves:
            at = now.index(run)
            before = math.prod(sizes[each] for each in now[:at])
            after = math.prod(sizes[each] for each in now[at + 1 :])
            if (before if to_front else after) > 1:
                result = self._move(result, before, sizes[run], after, to_front)
            now.remove(run)
            now.insert(0 if to_front else len(now), run)
        return result

    def _move(self, value: LazyTensor, before: int, size: int, after: int, to_front: bool) -> LazyTensor:
        """From the axes (before, size, after) to (size, before, after) or (before, after, size)."""
        unit, no_bias = np.eye(size), np.zeros(1)
        # onnxruntime has no Conv in float64, but Gemm can swap two axes.
        if self.dtype == np.float64 and to_front and after == 1:
            matrix = self.restored(value, (before, size))
            return self.node("Gemm", [unit, matrix, no_bias], (size, before), transB=1)
        if self.dtype == np.float64 and not to_front and before == 1:
            matrix = self.restored(value, (size, after))
            return self.node("Gemm", [matrix, unit, no_bias], (after, size), transA=1)
        if to_front:
            # Output channel k picks row k of each block of `size` rows.
            tall, kernel = self.restored(value, (1, 1, before * size, after)), unit[:, None, :, None]
            return self.node(
                "Conv", [tall, kernel], (1, size, before, after), kernel_shape=[size, 1], strides=[size, 1]
            )
        # The kernel slides over one padded column, and at step k only channel k meets it.
        thin, kernel = self.restored(value, (before, size, after, 1)), unit[None, :, None, ::-1]
        pads = [0, size - 1, 0, size - 1]
        return self.node("Conv", [thin, kernel], (before, 1, after, size), kernel_shape=[1, size], pads=pads)


def resized(shape: Shape, axis: int, size: int) -> Shape:
    return (*shape[:axis], size, *shape[axis + 1 :])
