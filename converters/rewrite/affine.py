"""Affine operators that the table lacks, as the table's matrix products and convolutions."""

import math
from dataclasses import replace

import numpy as np

from vnnkit.converters.rewrite.algebra import LARGEST_MATRIX, add, along, first_line, scale
from vnnkit.converters.rewrite.call import RewriteCall
from vnnkit.converters.rewrite.writer import LazyTensor, Value, resized
from vnnkit.model.model import Array
from vnnkit.model.nodes import UnsupportedError

# Each operator is linear in the operands at these places together, while its other operands are constant.
_LINEAR_IN: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(["AffineGrid", "CenterCropPad", "Col2Im", "Compress", "CumSum", "DFT", "GridSample"], (0,)),
    **dict.fromkeys(["MaxUnpool", "ReverseSequence", "RoiAlign", "STFT", "Trilu"], (0,)),
    **dict.fromkeys(["Pad", "Scatter", "ScatterElements", "ScatterND"], (0, 2)),
    "DeformConv": (0, 3),
}
PROBED = ("Einsum", *_LINEAR_IN)


def conv_transpose(call: RewriteCall) -> Value:
    """Spread the input out with zeros, and convolve it with the mirrored kernel (Dumoulin and Visin, 2016)."""
    write, value, weights = call.write, call.tensor(), call.constant(1)
    kernel, groups = weights.shape[2:], call.attribute("group")
    strides, dilations = (call.attribute(name) or [1] * len(kernel) for name in ("strides", "dilations"))
    before, after = [], []
    for at, cut in enumerate(call.transposed_padding()):
        size, reach = value.shape[2 + at], (kernel[at] - 1) * dilations[at]
        places, length = np.arange(size) * strides[at] + reach - cut, call.shape[2 + at] + reach
        kept = (places >= 0) & (places < length)
        if not kept.any():
            raise UnsupportedError("padding that cuts off all of its input")
        first, last = int(places[kept][0]), int(places[kept][-1])
        before.append(first)
        after.append(length - 1 - last)
        if strides[at] > 1 or not kept.all():
            _check_size(last - first + 1, size)
            spread = np.zeros((last - first + 1, size))
            spread[places[kept] - first, np.flatnonzero(kept)] = 1
            value = along(write, value, 2 + at, spread)
    # From (groups * inputs, outputs, ...) to (groups * outputs, inputs, ...).
    by_group = weights.reshape(groups, -1, *weights.shape[1:]).swapaxes(1, 2)
    mirrored = np.flip(by_group.reshape(call.shape[1], -1, *kernel), tuple(range(2, weights.ndim)))
    bias = call.constant(2) if call.given(2) else np.zeros(call.shape[1])
    window = {"kernel_shape": kernel, "strides": [1] * len(kernel), "dilations": dilations, "pads": before + after}
    return write.node("Conv", [write.plain(value), mirrored, bias], call.shape, None, group=groups, **window)


def interpolation(call: RewriteCall) -> Value:
    """Linear and cubic Resize act on one axis after another, and leave alone what is constant along an axis."""
    value, shape = call.tensor(), call.shape_of(0)
    if call.attribute("coordinate_transformation_mode") == "tf_crop_and_resize":
        if call.attribute("extrapolation_value"):
            raise UnsupportedError("a fill outside its region")
        return _by_probing(call, (0,))
    others = [call.constant(place) if call.given(place) else None for place in range(1, len(call.operands))]
    for axis, size in enumerate(shape):
        _check_size(call.shape[axis], size)
        columns = []
        for unit in np.eye(size, dtype=call.dtype):
            probe = np.broadcast_to(unit.reshape(resized((1,) * len(shape), axis, size)), shape)
            columns.append(first_line(call.model.run_node(call.node, [probe.copy(), *others])[0], axis))
        matrix = np.array(columns).T
        if matrix.shape != (size, size) or not np.allclose(matrix, np.eye(size), rtol=0, atol=1e-6):
            value = along(call.write, value, axis, matrix)
    return value


def where(call: RewriteCall) -> Value:
    """With a constant condition: each side, set to zero where the other is chosen, and then their sum."""
    condition, sides = call.constant(0), list[Value]()
    for side, is_chosen in ((call[1], condition), (call[2], ~condition)):
        if isinstance(side, LazyTensor):
            sides.append(scale(call.write, side, is_chosen.astype(float)))
        else:
            sides.append(np.where(is_chosen, side, 0))
    return add(call.write, sides[0], sides[1])


def probed(call: RewriteCall) -> Value:
    """The rarer operators, each as one dense layer."""
    kind = call.node.op_type
    if call.attribute("reduction") in ("mul", "max", "min") or (kind, call.attribute("mode")) == ("RoiAlign", "max"):
        raise UnsupportedError("a reduction that is not a sum")
    if kind != "Einsum":
        return _by_probing(call, _LINEAR_IN[kind])
    places = tuple(place for place, operand in enumerate(call.operands) if isinstance(operand, LazyTensor))
    if len(places) > 1:
        raise UnsupportedError("two operands that depend on the inputs")
    return _by_probing(call, places)


def _by_probing(call: RewriteCall, places: tuple[int, ...]) -> Value:
    """onnxruntime gives the bias as the value at zero, and each column as the value at a unit vector alone."""
    write, rows = call.write, math.prod(call.shape)
    at_zero: list[Array | None] = []
    for place, operand in enumerate(call.operands):
        if isinstance(operand, LazyTensor) and place in places:
            at_zero.append(np.zeros_like(call.examples[place]))
        else:
            at_zero.append(None if operand is None else call.constant(place))
    silent = [np.zeros_like(each) if at in places and each is not None else each for at, each in enumerate(at_zero)]
    result: Value = call.model.run_node(call.node, at_zero)[0]
    for place, operand in enumerate(call.operands):
        if not isinstance(operand, LazyTensor):
            continue
        size, columns = math.prod(operand.shape), []
        _check_size(rows, size)
        for at in range(size):
            probe = np.eye(1, size, at, call.dtype).reshape(operand.shape)
            columns.append(call.model.run_node(call.node, [*silent[:place], probe, *silent[place + 1 :]])[0].ravel())
        product = along(write, replace(operand, shape=(1, size)), 1, np.array(columns).T)
        result = add(write, replace(product, shape=call.shape), result)
    return result


def _check_size(rows: int, columns: int) -> None:
    if rows * columns > LARGEST_MATRIX:
        raise UnsupportedError(f"a matrix of {rows:,} by {columns:,}, which would be too large")
