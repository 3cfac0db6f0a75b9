"""For each ONNX operator that the table can express, how."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial, reduce

import numpy as np

from vnnkit.converters.rewrite import affine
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
from vnnkit.converters.rewrite.call import RewriteCall
from vnnkit.converters.rewrite.writer import LazyTensor, Padding, Value, Writer, resized
from vnnkit.model.model import Array
from vnnkit.model.nodes import MOVES, RESHAPES, UnsupportedError

Rule = Callable[[RewriteCall], Value | list[Value]]


def _reshape(call: RewriteCall) -> Value:
    for place in range(1, len(call.operands)):
        call.constant(place)
    return replace(call.tensor(), shape=call.shape)


def _dropout(call: RewriteCall) -> list[Value]:
    call.refuse_training()
    return [call[0]]


def _cast(call: RewriteCall) -> Value:
    source = np.asarray(call.examples[0]).dtype
    if call.dtype != source and (call.dtype.kind != "f" or call.dtype.itemsize < min(source.itemsize, 4)):
        raise UnsupportedError(f"a change from {source} to {call.dtype}")
    return call[0]


def _multiply(call: RewriteCall) -> Value:
    variable = int(not isinstance(call[0], LazyTensor))
    if isinstance(call[1 - variable], LazyTensor):
        raise UnsupportedError("two operands that depend on the inputs")
    return scale(call.write, call.tensor(variable), call.constant(1 - variable))


def _divide(call: RewriteCall) -> Value:
    if not call.constant(1).all():
        raise UnsupportedError("division by zero")
    return scale(call.write, call.tensor(), 1 / call.constant(1).astype(np.float64))


def _clip(call: RewriteCall) -> Value:
    result, (low, high) = call[0], call.clip_limits()
    if low is not None:
        result = maximum(call.write, result, low)
    if high is not None:
        result = minimum(call.write, result, high)
    return result


def _hard_sigmoid(call: RewriteCall) -> Value:
    """`min(relu(alpha * x + beta), 1)`."""
    write, alpha, beta = call.write, np.array(call.attribute("alpha")), np.array(call.attribute("beta"))
    line = add(write, scale(write, call.tensor(), alpha), beta)
    return minimum(write, write.unary("Relu", line), np.ones(()))


def _selu(call: RewriteCall) -> Value:
    elu = call.write.unary("Elu", call.tensor(), alpha=call.attribute("alpha"))
    return scale(call.write, elu, np.array(call.attribute("gamma")))


def _leaky(call: RewriteCall, slope: Array) -> LazyTensor:
    """`relu(x) + slope * (x - relu(x))`."""
    write, value = call.write, call.tensor()
    if call.node.op_type == "PRelu" and np.ptp(slope) == 0 and write.dtype != np.float64:
        return write.unary("LeakyRelu", value, alpha=float(slope.flat[0]))
    positive = write.unary("Relu", value)
    negative = subtract(write, value, positive)
    if (slope == -1).all():
        return subtract(write, positive, negative)
    return add(write, positive, scale(write, negative, slope))


def _absorbed(call: RewriteCall, weights: Array, axis: int) -> tuple[LazyTensor, Array]:
    """A row, and the weights on it. Reordering those is cheaper than reordering the row."""
    write = call.write
    row = write.unpadded(call.tensor())
    if row.in_order or math.prod(row.shape[:-1]) != 1 or weights.ndim != 2:
        return write.plain(row), weights
    return write.restored(row, row.shape), weights.take(np.argsort(row.order().ravel()), axis)


def _matmul(call: RewriteCall) -> Value:
    if isinstance(call[0], LazyTensor) and isinstance(weights := call[1], np.ndarray):
        return call.write.node("MatMul", _absorbed(call, weights, 0), call.shape)
    return call.write.node("MatMul", call.plain(), call.shape)


def _gemm(call: RewriteCall) -> Value:
    """In PyTorch's form where it can be. nnenum's loader, for one, rejects `transA` and `transB=0`."""
    usual = {"alpha": 1, "beta": 1, "transA": 0, "transB": 0}
    settings = {name: each for name, each in call.kept(*usual).items() if each != usual[name]}
    if isinstance(call[0], LazyTensor) and isinstance(weights := call[1], np.ndarray) and not call.attribute("transA"):
        operands: list[Value] = [*_absorbed(call, weights if call.attribute("transB") else weights.T, 1)]
        settings["transB"] = 1
        operands += [call.write.plain(bias) if isinstance(bias, LazyTensor) else bias for bias in call.values()[2:]]
    else:
        operands = call.plain()
    if len(operands) == 2:
        operands.append(np.zeros(call.shape[1]))
    return call.write.node("Gemm", operands, call.shape, None, **settings)


def _windowed(call: RewriteCall) -> list[Value]:
    """Conv and the pools. Padding that was put off joins the window's own, where that means the same."""
    kind, write, value = call.node.op_type, call.write, call.tensor()
    kernel = call.shape_of(1)[2:] if kind == "Conv" else call.attribute("kernel_shape")
    strides, dilations, pads = call.sliding(kernel)
    settings = {name: each for name, each in call.kept("group", "ceil_mode", "count_include_pad").items() if each}
    if (joined := _joined_pads(call, kernel, pads)) is not None:
        value, pads = LazyTensor.of(value.name, value.stored, value.axes), joined
        if kind == "AveragePool":
            settings["count_include_pad"] = 1
    if kind == "Conv" or max(dilations) > 1:
        settings["dilations"] = dilations
    others = [write.plain(each) if isinstance(each, LazyTensor) else each for each in call.values()[1:]]
    if kind == "Conv" and not call.given(2):
        others.append(np.zeros(call.shape[1]))
    settings |= {"kernel_shape": kernel, "strides": strides, "pads": pads}
    return [write.node(kind, [write.plain(value), *others], call.shape, **settings)]


def _joined_pads(call: RewriteCall, kernel: Sequence[int], pads: list[int]) -> list[int] | None:
    """The window's pads together with the padding that was put off, if the window would treat both alike."""
    kind, value = call.node.op_type, call.tensor()
    if value.padding is None or value.shape != value.transposed or call.attribute("ceil_mode"):
        return None
    widths = np.array([value.padding.widths[axis] for axis in value.axes])
    if widths[:2].any() or value.padding.fill != (-math.inf if kind == "MaxPool" else 0):
        return None
    if kind == "AveragePool" and any(pads) and not call.attribute("count_include_pad"):
        return None
    joined = widths[2:].T.ravel() + pads
    # A pool may not have a window that lies wholly in its padding.
    if kind != "Conv" and not np.less(joined, np.tile(kernel, 2)).all():
        return None
    return list(joined.tolist())


def _batch_normalisation(call: RewriteCall) -> list[Value]:
    call.refuse_training()
    if len(call.shape_of(1)) > 1:
        # Opsets 7 and 8 allow statistics for each element, and later ones only for each channel.
        gain, bias, mean, variance = (call.constant(place).astype(float) for place in range(1, 5))
        factor = gain / np.sqrt(variance + call.attribute("epsilon"))
        return [add(call.write, scale(call.write, call.tensor(), factor), bias - factor * mean)]
    return [call.write.node("BatchNormalization", call.plain(), call.shape, None, **call.kept("epsilon"))]


def _softmax(call: RewriteCall) -> Value:
    write, axes = call.write, call.softmax_axes()
    value = replace(call.tensor(), shape=(*call.shape[: axes[0]], -1, *call.shape[axes[-1] + 1 :]))
    value = write.aligned(replace(value, shape=resized(value.shape, axes[0], math.prod(call.shape[a] for a in axes))))
    if write.opset < 13 and value.axes[axes[0]] != len(value.axes) - 1:
        order = [*(axis for axis in range(len(value.axes)) if axis != axes[0]), axes[0]]
        value = write.transpose(write.plain(write.transpose(value, order)), np.argsort(order).tolist())
    return replace(write.unary("Softmax", value, axis=value.axes[axes[0]]), shape=call.shape)


def _concat(call: RewriteCall) -> Value:
    parts, leader = together(call.write, [each for each in call.values() if math.prod(each.shape)])
    stored = [call.shape[axis] for axis in np.argsort(leader.axes)]
    return call.write.node("Concat", parts, stored, leader.axes, axis=leader.axes[call.attribute("axis")])


def _reduce(call: RewriteCall, pool: str | None) -> Value:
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
        value = LazyTensor.of(write.restored(pooled, resized(stored, at, 1)).name, resized(stored, at, 1), value.axes)
    return replace(value, shape=call.shape)


def _reduce_min(call: RewriteCall) -> Value:
    negated = replace(call, operands=[scale(call.write, call.tensor(), -np.ones(())), *call.operands[1:]])
    largest = _reduce(negated, "MaxPool")
    assert isinstance(largest, LazyTensor)
    return scale(call.write, largest, -np.ones(()))


def _reduce_l1(call: RewriteCall) -> Value:
    return _reduce(replace(call, operands=[_leaky(call, -np.ones(())), *call.operands[1:]]), None)


def _mean(call: RewriteCall) -> Value:
    total = _folded(add)(call)
    assert isinstance(total, LazyTensor)
    return scale(call.write, total, np.array(1 / len(call.operands)))


def _power(call: RewriteCall) -> Value:
    if not (call.constant(1) == 1).all():
        raise UnsupportedError
    return add(call.write, call.tensor(), np.zeros(call.shape))


def _resize(call: RewriteCall) -> Value | list[Value]:
    return _moved(call) if call.attribute("mode") == "nearest" else affine.interpolation(call)


def _pad(call: RewriteCall) -> Value | list[Value]:
    return _moved(call) if isinstance(call.fill(), np.ndarray) else affine.probed(call)


def _moved(call: RewriteCall) -> list[Value]:
    fill = call.fill()
    assert isinstance(fill, np.ndarray)
    return [_selection(call, positions, float(fill.flat[0])) for positions in call.positions()]


def _selection(call: RewriteCall, positions: Array, fill: float) -> Value:
    """Nearly every move chooses entries along each axis by itself, and then pads."""
    write, value, shape = call.write, call.tensor(), positions.shape
    if not positions.any():
        return np.full(shape, fill)
    if call.node.op_type == "Gather":
        axis = call.attribute("axis") % len(value.shape)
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


def _transpose(call: RewriteCall) -> Value:
    return call.write.transpose(call.tensor(), call.attribute("perm") or range(len(call.shape))[::-1])


def _activation(call: RewriteCall) -> Value:
    return call.write.unary(call.node.op_type, call.tensor(), **call.kept("alpha"))


def _folded(operation: Callable[[Writer, Value, Value], Value]) -> Rule:
    def rule(call: RewriteCall) -> Value:
        tensors_first = sorted(call.values(), key=lambda each: not isinstance(each, LazyTensor))
        return reduce(partial(operation, call.write), tensors_first)

    return rule


RULES: dict[str, Rule] = {
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys(affine.PROBED, affine.probed),
    **dict.fromkeys(MOVES, _moved),
    **dict.fromkeys(["Resize", "Upsample"], _resize),
    **dict.fromkeys(["Celu", "Elu", "LeakyRelu", "Relu", "Sigmoid", "Tanh"], _activation),
    **dict.fromkeys(["AveragePool", "Conv", "MaxPool"], _windowed),
    **dict.fromkeys(["Add", "Sum"], _folded(add)),
    **dict.fromkeys(["Cast", "CastLike"], _cast),
    **dict.fromkeys(["GlobalAveragePool", "ReduceMean"], partial(_reduce, pool="AveragePool")),
    **dict.fromkeys(["GlobalMaxPool", "ReduceMax"], partial(_reduce, pool="MaxPool")),
    "Abs": lambda call: _leaky(call, -np.ones(())),
    "BatchNormalization": _batch_normalisation,
    "Clip": _clip,
    "Concat": _concat,
    "ConvTranspose": affine.conv_transpose,
    "Div": _divide,
    "Dropout": _dropout,
    "Gemm": _gemm,
    "HardSigmoid": _hard_sigmoid,
    "LRN": lambda call: call.write.node("LRN", call.plain(), call.shape, None, **call.attributes),
    "MatMul": _matmul,
    "Max": _folded(maximum),
    "Mean": _mean,
    "Min": _folded(minimum),
    "Mul": _multiply,
    "Neg": lambda call: scale(call.write, call.tensor(), -np.ones(())),
    "PRelu": lambda call: _leaky(call, call.constant(1)),
    "Pad": _pad,
    "Pow": _power,
    "ReduceL1": _reduce_l1,
    "ReduceMin": _reduce_min,
    "ReduceSum": partial(_reduce, pool=None),
    "Selu": _selu,
    "Softmax": _softmax,
    "Sub": lambda call: subtract(call.write, call[0], call[1]),
    "Transpose": _transpose,
    "Where": affine.where,
}
