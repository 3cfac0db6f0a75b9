"""For each ONNX operator that the table can express, how."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial, reduce
from typing import Any

import numpy as np

from vnnkit.converters.rewrite.algebra import (
    add,
    along,
    first_line,
    maximum,
    minimum,
    scale,
    select,
    subtract,
    together,
)
from vnnkit.converters.rewrite.writer import Padding, Tensor, Value, Writer, resized
from vnnkit.model.model import Array
from vnnkit.model.nodes import MOVES, RESHAPES, NodeCall, UnsupportedError


@dataclass(frozen=True)
class Call(NodeCall[Tensor]):
    write: Writer

    def tensor(self, place: int = 0) -> Tensor:
        if not isinstance(operand := self[place], Tensor):
            raise UnsupportedError("a constant where the data should be")
        return operand

    def values(self) -> list[Value]:
        return [operand for operand in self.operands if operand is not None]

    def plain(self) -> list[Value]:
        return [self.write.plain(each) if isinstance(each, Tensor) else each for each in self.values()]

    def kept(self, *names: str) -> dict[str, Any]:
        return {name: self.attributes[name] for name in names if name in self.attributes}


Rule = Callable[[Call], Value | list[Value]]


def _reshape(call: Call) -> Value:
    for place in range(1, len(call.operands)):
        call.constant(place)
    return replace(call.tensor(), shape=call.shape)


def _dropout(call: Call) -> list[Value]:
    call.refuse_training()
    return [call[0]]


def _cast(call: Call) -> Value:
    source = np.asarray(call.examples[0]).dtype
    if call.dtype != source and (call.dtype.kind != "f" or call.dtype.itemsize < min(source.itemsize, 4)):
        raise UnsupportedError(f"a change from {source} to {call.dtype}")
    return call[0]


def _multiply(call: Call) -> Value:
    variable = int(not isinstance(call[0], Tensor))
    if isinstance(call[1 - variable], Tensor):
        raise UnsupportedError("two operands that depend on the inputs")
    return scale(call.write, call.tensor(variable), call.constant(1 - variable))


def _divide(call: Call) -> Value:
    if not call.constant(1).all():
        raise UnsupportedError("division by zero")
    return scale(call.write, call.tensor(), 1 / call.constant(1).astype(np.float64))


def _clip(call: Call) -> Value:
    result, (low, high) = call[0], call.clip_limits()
    result = result if low is None else maximum(call.write, result, low)
    return result if high is None else minimum(call.write, result, high)


def _hard_sigmoid(call: Call) -> Value:
    write, alpha, beta = call.write, np.array(call.attribute("alpha", 0.2)), np.array(call.attribute("beta", 0.5))
    return minimum(write, write.unary("Relu", add(write, scale(write, call.tensor(), alpha), beta)), np.ones(()))


def _leaky(call: Call, slope: Array) -> Value:
    write, value = call.write, call.tensor()
    if call.node.op_type == "PRelu" and np.ptp(slope) == 0 and write.dtype != np.float64:
        return write.unary("LeakyRelu", value, alpha=float(slope.flat[0]))
    positive = write.unary("Relu", value)
    negative = subtract(write, value, positive)
    return (
        subtract(write, positive, negative)
        if (slope == -1).all()
        else add(write, positive, scale(write, negative, slope))
    )


def _absorbed(call: Call, weights: Array, axis: int) -> tuple[Tensor, Array]:
    """A row, and the weights on it. Reordering those is cheaper than reordering the row."""
    write = call.write
    row = write.unpadded(call.tensor())
    if row.in_order or math.prod(row.shape[:-1]) != 1 or weights.ndim != 2:
        return write.plain(row), weights
    return write.restored(row, row.shape), weights.take(np.argsort(row.order().ravel()), axis)


def _matmul(call: Call) -> Value:
    if isinstance(call[0], Tensor) and isinstance(weights := call[1], np.ndarray):
        return call.write.node("MatMul", _absorbed(call, weights, 0), call.shape)
    return call.write.node("MatMul", call.plain(), call.shape)


def _gemm(call: Call) -> Value:
    """In PyTorch's form where it can be. nnenum's loader, for one, rejects `transA` and `transB=0`."""
    usual = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
    settings = {name: each for name, each in call.kept(*usual).items() if each != usual[name]}
    if isinstance(call[0], Tensor) and isinstance(weights := call[1], np.ndarray) and not call.attribute("transA"):
        operands: list[Value] = [*_absorbed(call, weights if call.attribute("transB") else weights.T, 1)]
        settings["transB"] = 1
        operands += [call.write.plain(bias) if isinstance(bias, Tensor) else bias for bias in call.values()[2:]]
    else:
        operands = call.plain()
    operands += [np.zeros(call.shape[1])] * (len(operands) == 2)
    return call.write.node("Gemm", operands, call.shape, None, **settings)


def _windowed(call: Call) -> list[Value]:
    """Conv and the pools. Padding that was put off joins the window's own, where that means the same."""
    kind, write, value = call.node.op_type, call.write, call.tensor()
    kernel = call.shape_of(1)[2:] if kind == "Conv" else call.attribute("kernel_shape")
    strides, dilations, pads = call.sliding(kernel)
    settings = {name: each for name, each in call.kept("group", "ceil_mode", "count_include_pad").items() if each}
    if (padding := value.padding) and value.shape == value.transposed and not settings.get("ceil_mode"):
        widths = np.array([padding.widths[axis] for axis in value.axes])
        joined = (widths[2:].T.ravel() + pads).tolist()
        fits = kind == "Conv" or (
            np.less(joined, np.tile(kernel, 2)).all()
            and (kind == "MaxPool" or not any(pads) or "count_include_pad" in settings)
        )
        if fits and not widths[:2].any() and padding.fill == (-math.inf if kind == "MaxPool" else 0):
            value, pads = Tensor.of(value.name, value.stored, value.axes), joined
            settings |= {"count_include_pad": 1} if kind == "AveragePool" else {}
    settings |= {"dilations": dilations} if kind == "Conv" or max(dilations) > 1 else {}
    others = [write.plain(each) if isinstance(each, Tensor) else each for each in call.values()[1:]]
    others += [np.zeros(call.shape[1])] * (len(others) == 1)
    return [
        write.node(
            kind, [write.plain(value), *others], call.shape, kernel_shape=kernel, strides=strides, pads=pads, **settings
        )
    ]


def _batch_normalisation(call: Call) -> list[Value]:
    call.refuse_training()
    if len(call.shape_of(1)) > 1:
        # Opsets 7 and 8 allow statistics for each element, and later ones only for each channel.
        gain, bias, mean, variance = (call.constant(place).astype(float) for place in range(1, 5))
        factor = gain / np.sqrt(variance + call.attribute("epsilon", 1e-5))
        return [add(call.write, scale(call.write, call.tensor(), factor), bias - factor * mean)]
    return [call.write.node("BatchNormalization", call.plain(), call.shape, None, **call.kept("epsilon"))]


def _softmax(call: Call) -> Value:
    write, axes = call.write, call.softmax_axes()
    value = replace(call.tensor(), shape=(*call.shape[: axes[0]], -1, *call.shape[axes[-1] + 1 :]))
    value = write.aligned(replace(value, shape=resized(value.shape, axes[0], math.prod(call.shape[a] for a in axes))))
    if write.opset < 13 and value.axes[axes[0]] != len(value.axes) - 1:
        order = [*(axis for axis in range(len(value.axes)) if axis != axes[0]), axes[0]]
        value = write.transpose(write.plain(write.transpose(value, order)), np.argsort(order).tolist())
    return replace(write.unary("Softmax", value, axis=value.axes[axes[0]]), shape=call.shape)


def _concat(call: Call) -> Value:
    parts, leader = together(call.write, [each for each in call.values() if math.prod(each.shape)])
    stored = [call.shape[axis] for axis in np.argsort(leader.axes)]
    return call.write.node("Concat", parts, stored, leader.axes, axis=leader.axes[call.attribute("axis")])


def _reduce(call: Call, pool: str | None) -> Value:
    """Without a pool, a sum."""
    write, value = call.write, call.write.aligned(call.tensor())
    axes = [axis for axis in call.reduced_axes() if value.shape[axis] > 1]
    if pool == "AveragePool" and write.dtype == np.float64:
        pool, value = None, scale(write, value, np.array(1 / math.prod(value.shape[axis] for axis in axes)))
    if pool and axes and len(value.stored) in (3, 4, 5) and min(value.axes[axis] for axis in axes) >= 2:
        kernel = [size if value.axes.index(at) in axes else 1 for at, size in enumerate(value.stored)]
        shape, rank = np.floor_divide(value.stored, kernel).tolist(), len(kernel) - 2
        value = write.node(
            pool, [value], shape, value.axes, kernel_shape=kernel[2:], strides=[1] * rank, pads=[0] * 2 * rank
        )
        axes = []
    for axis in axes:
        stored, at = value.stored, value.axes[axis]
        if pool is None:
            value = along(write, value, axis, np.ones((1, stored[at])))
            continue
        blocks = write.restored(value, (1, math.prod(stored[:at]), stored[at], math.prod(stored[at + 1 :])))
        pooled = write.node(pool, [blocks], resized(blocks.stored, 2, 1), kernel_shape=[stored[at], 1])
        value = Tensor.of(write.restored(pooled, resized(stored, at, 1)).name, resized(stored, at, 1), value.axes)
    return replace(value, shape=call.shape)


def _reduce_min(call: Call) -> Value:
    negated = replace(call, operands=[scale(call.write, call.tensor(), -np.ones(())), *call.operands[1:]])
    largest = _reduce(negated, "MaxPool")
    assert isinstance(largest, Tensor)
    return scale(call.write, largest, -np.ones(()))


def _moved(call: Call) -> list[Value]:
    if not isinstance(fill := call.fill(), np.ndarray):
        raise UnsupportedError("a fill that depends on the inputs")
    return [_selection(call, positions, float(fill.flat[0])) for positions in call.positions()]


def _selection(call: Call, positions: Array, fill: float) -> Value:
    """Nearly every move chooses entries along each axis by itself, and then pads."""
    write, value, shape = call.write, call.tensor(), positions.shape
    if not positions.any():
        return np.full(shape, fill)
    if call.node.op_type == "Gather":
        axis = call.attribute("axis", 0) % len(value.shape)
        positions = positions.reshape(resized(value.shape, axis, -1))
    value = replace(value, shape=(1,) * (positions.ndim - len(value.shape)) + value.shape)
    spans = [slice(int(each.min()), int(each.max()) + 1) for each in np.nonzero(np.atleast_1d(positions))]
    inner = np.atleast_1d(positions)[tuple(spans)] - 1
    if inner.min() < 0:
        raise UnsupportedError("a fill between its elements")
    if (chosen := _by_axis(inner, value.shape)) is None:
        value = replace(
            select(write, replace(value, shape=(1, math.prod(value.shape))), 1, inner.ravel()), shape=inner.shape
        )
    for axis, places in enumerate(chosen or ()):
        value = select(write, value, axis, places)
    if inner.size < positions.size:
        value = write.aligned(value)
        widths = [(span.start, size - span.stop) for span, size in zip(spans, positions.shape, strict=True)]
        value = replace(value, padding=Padding(tuple(widths[axis] for axis in np.argsort(value.axes)), fill))
    return replace(value, shape=shape)


def _by_axis(positions: Array, shape: tuple[int, ...]) -> list[Array] | None:
    if positions.ndim != len(shape):
        return None
    lines = [first_line(positions, axis) for axis in range(len(shape))]
    chosen = [np.unravel_index(line, shape)[axis] for axis, line in enumerate(lines)]
    return chosen if np.array_equal(np.ravel_multi_index(np.ix_(*chosen), shape), positions) else None


def _activation(call: Call) -> Value:
    return call.write.unary(call.node.op_type, call.tensor(), **call.kept("alpha"))


def _folded(operation: Callable[[Writer, Value, Value], Value]) -> Rule:
    def rule(call: Call) -> Value:
        return reduce(
            partial(operation, call.write), sorted(call.values(), key=lambda each: not isinstance(each, Tensor))
        )

    return rule


RULES: dict[str, Rule] = {
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(MOVES, _moved),
    **dict.fromkeys(["Celu", "Elu", "LeakyRelu", "Relu", "Sigmoid", "Tanh"], _activation),
    **dict.fromkeys(["AveragePool", "Conv", "MaxPool"], _windowed),
    **dict.fromkeys(["Add", "Sum"], _folded(add)),
    **dict.fromkeys(["Cast", "CastLike"], _cast),
    **dict.fromkeys(["Shape", "Size"], lambda call: call.example),
    **dict.fromkeys(["GlobalAveragePool", "ReduceMean"], partial(_reduce, pool="AveragePool")),
    **dict.fromkeys(["GlobalMaxPool", "ReduceMax"], partial(_reduce, pool="MaxPool")),
    "Abs": lambda call: _leaky(call, -np.ones(())),
    "BatchNormalization": _batch_normalisation,
    "Clip": _clip,
    "Concat": _concat,
    "Div": _divide,
    "Dropout": _dropout,
    "Gemm": _gemm,
    "HardSigmoid": _hard_sigmoid,
    "LRN": lambda call: call.write.node("LRN", call.plain(), call.shape, None, **call.attributes),
    "MatMul": _matmul,
    "Max": _folded(maximum),
    "Min": _folded(minimum),
    "Mul": _multiply,
    "Neg": lambda call: scale(call.write, call.tensor(), -np.ones(())),
    "PRelu": lambda call: _leaky(call, call.constant(1)),
    "ReduceMin": _reduce_min,
    "ReduceSum": partial(_reduce, pool=None),
    "Softmax": _softmax,
    "Sub": lambda call: subtract(call.write, call[0], call[1]),
    "Transpose": lambda call: call.write.transpose(
        call.tensor(), call.attribute("perm") or range(len(call.shape))[::-1]
    ),
}
