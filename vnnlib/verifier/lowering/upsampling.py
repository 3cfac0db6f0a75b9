"""ConvTranspose: the transpose of the convolution that would take its output back to its input."""

import math

from vnnkit.verifier.lowering.builder import View, exactly
from vnnkit.verifier.lowering.call import Call, Lower
from vnnkit.verifier.lowering.layers import convolved
from vnnkit.verifier.network.convolution import Convolution, TransposedConvolution, Window


def _conv_transpose(call: Call) -> View:
    weights, groups = exactly(call.constant(1)), call.attribute("group", 1)
    kernel, small, large = weights.shape[2:], call[0].shape[2:], call.shape[2:]
    strides, dilations = (tuple(call.attribute(name) or [1] * len(kernel)) for name in ("strides", "dilations"))
    window = Window(large, kernel, strides, dilations, call.transposed_padding(), small)
    kernels = weights.reshape(groups, len(weights) // groups, math.prod(weights.shape[1:]))
    return convolved(call, TransposedConvolution(Convolution(kernels, window, call.shape[0])))


OPERATORS: dict[str, Lower] = {"ConvTranspose": _conv_transpose}
