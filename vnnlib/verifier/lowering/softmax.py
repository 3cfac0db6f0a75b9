"""Softmax and LogSoftmax, through `log(exp(a) + exp(b)) = a + softplus(b - a)`, which cannot overflow.

With `L` that logarithm over a whole row, the results are `exp(x - L)` and `x - L`. A row of two is one sigmoid.
"""

from dataclasses import replace

import numpy as np

from vnnkit.verifier.lowering.builder import Builder, View
from vnnkit.verifier.lowering.call import Call, Lower
from vnnkit.verifier.lowering.elementwise import ALLOWANCE
from vnnkit.verifier.lowering.layers import joined_last, tournament
from vnnkit.verifier.network.activations import PROBABILITY, SIGMOID, SOFTPLUS
from vnnkit.verifier.network.graph import Affine
from vnnkit.verifier.network.rounding import Array

# A logit this far below another has a probability under 1e-340, which is within the slack of every node.
_FAR_BELOW = 800.0


def _softmax(call: Call) -> View:
    build, axes, is_log = call.build, call.softmax_axes(), call.node.op_type == "LogSoftmax"
    logits = joined_last(call.view(), axes)
    is_masked = np.zeros(logits.shape, bool)
    if not is_log:
        logits, is_masked = _unmasked(build, logits)
    logits, count = build.guarded(logits), logits.shape[-1]

    def log_sum(a: View, b: View) -> View:
        return build.combine((1, a), (1, build.activate(SOFTPLUS, build.combine((1, b), (-1, a)))))

    if count == 2 and not is_log:
        result = build.activate(SIGMOID, build.combine((1, logits), (-1, logits[..., ::-1])))
    else:
        logarithms = build.combine((1, logits), (-1, tournament(call, logits, log_sum)[..., None]))
        result = logarithms if is_log else build.activate(PROBABILITY, logarithms)
    result = call.disturbed(result, ALLOWANCE + count, ALLOWANCE + count)
    elements = np.arange(result.node.size)
    # A masked logit has lost its order, so it is in a group of its own.
    build.orders[result.node] = (logits.reshape([-1]), np.where(is_masked.ravel(), -1 - elements, elements // count))
    moved_from = joined_last(View(result.node, elements.reshape(call.shape)), axes).index.ravel()
    return result.reshape([-1])[np.argsort(moved_from)].reshape(call.shape)


def _unmasked(build: Builder, logits: View) -> tuple[View, Array]:
    """Rows of logits without a mask such as -inf or -1e30, which no sum survives, and which elements had it.

    A masked logit becomes another one of its row, less `_FAR_BELOW`. No probability moves by more than 1e-340.
    """
    node, unchanged = logits.node, (logits, np.zeros(logits.shape, bool))
    if not isinstance(node, Affine) or node.enclosure is not None or not (node.bias < -2 * _FAR_BELOW).any():
        return unchanged
    is_low = node.bias < -2 * _FAR_BELOW
    bare = View(replace(node, bias=np.where(is_low, 0, node.bias)), logits.index)
    is_masked, mask = is_low[logits.index, 0], node.bias[logits.index, 0]
    lower, upper = build.bounds(bare)
    lower = np.where(is_masked, -np.inf, lower)
    # Half of the mask is left to cover the rounding of its addition.
    is_far_below = (mask == -np.inf) | (upper + mask / 2 < lower.max(axis=-1, keepdims=True) - _FAR_BELOW)
    if is_masked.all(axis=-1).any() or not is_far_below[is_masked].all():
        return unchanged
    leader = np.where(is_masked, -np.inf, np.maximum(lower, np.finfo(float).min)).argmax(axis=-1, keepdims=True)
    index = np.where(is_masked, np.take_along_axis(bare.index, leader, axis=-1), bare.index)
    return build.combine((1, View(bare.node, index)), (-1, np.where(is_masked, _FAR_BELOW, 0))), is_masked


OPERATORS: dict[str, Lower] = {"LogSoftmax": _softmax, "Softmax": _softmax}
