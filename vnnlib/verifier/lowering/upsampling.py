"""ConvTranspose: the transpose of the convolution that would take its output back to its input."""

import math

from vnnkit.model.nodes import UnsupportedError
from vnnkit.verifier.lowering.builder import View, exactly
from vnnkit.verifier.lowering.call import Call, Lower
from vnnkit.verifier.lowering.layers import convolved
from vnnkit.verifier.network.convolution import Convolution, TransposedConvolution, Window


def _conv_transpose(call: Call) -> View:
    weights, groups = exactly(call.constant(1)), call.attribute("group", 1)
    kernel, small, large = weights.shape[2:], call[0].shape[2:], call.shape[2:]
    strides, dilations = (tuple(call.attribute(name) or [1] * len(kernel)) for name in ("strides", "dilations"))
    window = Window(large, kernel, strides, dilations, _padding_before(call, strides, dilations), small)
    kernels = weights.reshape(groups, len(weights) // groups, math.prod(weights.shape[1:]))
    return convolved(call, TransposedConvolution(Convolution(kernels, window, call.shape[0])))


def _padding_before(call: Call, strides: tuple[int, ...], dilations: tuple[int, ...]) -> tuple[int, ...]:
    """How many positions are cut from the start of each axis of the full result."""
    rank, mode = len(strides), call.attribute("auto_pad", "NOTSET")
    if not call.attribute("output_shape") and not mode.startswith("SAME"):
        before = call.attribute("pads", [0] * rank)[:rank] if mode == "NOTSET" else [0] * rank
    else:
        before = []
        extra = call.attribute("output_padding") or [0] * rank
        for axis, cells in enumerate(call.shape_of(1)[2:]):
            full = (call.shape_of(0)[2 + axis] - 1) * strides[axis] + (cells - 1) * dilations[axis] + 1 + extra[axis]
            cut = max(full - call.shape[2 + axis], 0)
            before.append(cut // 2 if mode == "SAME_UPPER" else cut - cut // 2)
    if min(before) < 0:
        raise UnsupportedError("negative padding")
    return tuple(before)


OPERATORS: dict[str, Lower] = {"ConvTranspose": _conv_transpose}
