"""Sums, scalings, maxima and selections, in table operators."""

import math
from dataclasses import replace

import numpy as np

from vnnkit.converters.rewrite.writer import LazyTensor, Value, Writer, resized
from vnnkit.model.model import Array
from vnnkit.model.nodes import UnsupportedError

# Every tool reads a dense layer, so that is the first choice as long as its matrix is small.
_SMALL_MATRIX, LARGEST_MATRIX = 1 << 20, 1 << 26


def _ranked(value: Value, rank: int) -> Value:
    shape = (1,) * (rank - len(value.shape)) + tuple(value.shape)
    return replace(value, shape=shape) if isinstance(value, LazyTensor) else value.reshape(shape)


def first_line(array: Array, axis: int) -> Array:
    return np.moveaxis(array, axis, 0).reshape(array.shape[axis], -1)[:, 0]


def together(write: Writer, values: list[Value]) -> tuple[list[Value], LazyTensor]:
    """The values with one rank and one order of stored axes, and the tensor that sets that order."""
    ranked = [_ranked(value, max(len(each.shape) for each in values)) for value in values]
    tensors = [value for value in ranked if isinstance(value, LazyTensor)]
    # A tensor that a convolution has already stored channels first keeps that order.
    leader = write.aligned(max(tensors, key=lambda tensor: (math.prod(tensor.shape), not tensor.in_order)))
    inverse = np.argsort(leader.axes)
    return [write.stored_like(v, leader) if isinstance(v, LazyTensor) else v.transpose(inverse) for v in ranked], leader


def add(write: Writer, left: Value, right: Value, kind: str = "Add") -> LazyTensor:
    shape = np.broadcast_shapes(left.shape, right.shape)
    if kind == "Add" and not isinstance(left, LazyTensor):
        left, right = right, left
    adds_nothing = not isinstance(right, LazyTensor) and not right.any() and math.prod(shape) == math.prod(left.shape)
    if adds_nothing and isinstance(left, LazyTensor):
        return replace(left, shape=shape)
    (first, second), leader = together(write, [left, right])
    if not isinstance(second, LazyTensor) and second.ndim and second.size == second.shape[-1]:
        second = second.ravel()
    return write.node(kind, [first, second], [shape[axis] for axis in np.argsort(leader.axes)], leader.axes)


def subtract(write: Writer, left: Value, right: Value) -> LazyTensor:
    """Some tools read any Sub as a tensor less a constant, so a constant never comes first."""
    if isinstance(left, LazyTensor):
        return add(write, left, right, "Sub")
    assert isinstance(right, LazyTensor)
    return add(write, scale(write, right, -np.ones(())), left)


def scale(write: Writer, value: LazyTensor, factor: Array) -> LazyTensor:
    """A diagonal matrix if the factor changes along at most one short axis, and otherwise a batch normalisation."""
    shape = np.broadcast_shapes(value.shape, factor.shape)
    if math.prod(shape) > math.prod(value.shape):
        value = add(write, value, np.zeros(shape))
    if (factor == 1).all():
        return replace(value, shape=shape)
    (tensor, factors), leader = together(write, [value, factor])
    assert isinstance(tensor, LazyTensor)
    assert isinstance(factors, np.ndarray)
    stored, full = tensor.stored, np.broadcast_to(factors, tensor.stored)
    varying = [axis for axis in range(len(stored)) if (full != full.take([0], axis)).any()]
    [axis, *others] = varying or [1 if len(stored) == 4 else len(stored) - 1]
    if stored and not others and stored[axis] ** 2 <= _SMALL_MATRIX:
        line = first_line(full, axis)
        return along(write, tensor, leader.axes.index(axis), np.diag(line))
    flat, zeros = write.restored(tensor, (1, full.size)), np.zeros(full.size)
    scaled = write.node("BatchNormalization", [flat, full.ravel(), zeros, zeros, zeros + 1], flat.stored, epsilon=0.0)
    return LazyTensor.of(write.restored(scaled, stored).name, stored, leader.axes)


def maximum(write: Writer, value: Value, other: Value) -> LazyTensor:
    """`value + relu(other - value)`, which leaves `value` untouched wherever it is the larger."""
    if not isinstance(value, LazyTensor):
        value, other = other, value
    assert isinstance(value, LazyTensor)
    if not isinstance(other, LazyTensor) and not other.any():
        return write.unary("Relu", add(write, value, other))
    return add(write, value, write.unary("Relu", subtract(write, other, value)))


def minimum(write: Writer, value: Value, other: Value) -> LazyTensor:
    """`value - relu(value - other)`."""
    if not isinstance(value, LazyTensor):
        value, other = other, value
    return subtract(write, value, write.unary("Relu", subtract(write, value, other)))


def along(write: Writer, value: LazyTensor, axis: int, matrix: Array) -> LazyTensor:
    """The matrix applied along one axis."""
    value = write.aligned(value)
    stored, at = value.stored, value.axes[axis]
    shape = resized(stored, at, len(matrix))
    if at == 1 and len(stored) == 2:
        return write.node("Gemm", [value, matrix, np.zeros(len(matrix))], shape, value.axes, transB=1)
    if at == 1 and len(stored) == 4 and write.dtype != np.float64:
        operands: list[Value] = [value, matrix[..., None, None], np.zeros(len(matrix))]
        return write.node("Conv", operands, shape, value.axes, kernel_shape=[1, 1], strides=[1, 1], pads=[0] * 4)
    if at == len(stored) - 1:
        return write.node("MatMul", [value, matrix.T], shape, value.axes)
    blocks = write.restored(value, (*stored[: at + 1], math.prod(stored[at + 1 :])))
    product = write.node("MatMul", [matrix, blocks], resized(blocks.stored, at, len(matrix)))
    return LazyTensor.of(write.restored(product, shape).name, shape, value.axes)


def select(write: Writer, value: LazyTensor, axis: int, chosen: Array) -> LazyTensor:
    """The entries at those places along one axis."""
    size, steps = value.shape[axis], set(np.diff(chosen).tolist()) or {1}
    if np.array_equal(chosen, np.arange(size)):
        return value
    if size * len(chosen) > _SMALL_MATRIX and len(steps) == 1 and min(steps) > 0 and write.dtype != np.float64:
        return _strided(write, write.aligned(value), axis, chosen, min(steps))
    if size * len(chosen) > LARGEST_MATRIX:
        raise UnsupportedError(f"a selection of {len(chosen):,} of {size:,} entries, whose matrix would be too large")
    matrix = np.zeros((len(chosen), size), write.dtype)
    matrix[np.arange(len(chosen)), chosen] = 1
    return along(write, value, axis, matrix)


def _strided(write: Writer, value: LazyTensor, axis: int, chosen: Array, step: int) -> LazyTensor:
    """A dilated kernel with one tap switched on drops entries from either end."""
    stored, at = value.stored, value.axes[axis]
    result = write.restored(value, (math.prod(stored[:at]), 1, stored[at], math.prod(stored[at + 1 :])))
    for dropped, taps, stride in ((chosen[0], [0, 1], 1), (stored[at] - 1 - chosen[-1], [1, 0], step)):
        kernel = np.reshape(taps if dropped else [1], (1, 1, -1, 1))
        shape = resized(result.stored, 2, (result.stored[2] - int(dropped) - 1) // stride + 1)
        settings = {"kernel_shape": kernel.shape[2:], "dilations": [max(int(dropped), 1), 1], "strides": [stride, 1]}
        if shape != result.stored:
            result = write.node("Conv", [result, kernel], shape, None, **settings)
    shape = resized(stored, at, len(chosen))
    return LazyTensor.of(write.restored(result, shape).name, shape, value.axes)
