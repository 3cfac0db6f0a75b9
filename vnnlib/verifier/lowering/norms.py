"""Norms, normalisations by groups of channels, and other sums along axes."""

import math

import numpy as np

from vnnkit.model.nodes import UnsupportedError
from vnnkit.verifier.lowering.builder import View
from vnnkit.verifier.lowering.call import Call, Lower
from vnnkit.verifier.lowering.composite import moved, steps_of
from vnnkit.verifier.lowering.layers import joined_last
from vnnkit.verifier.lowering.normalisation import standardised
from vnnkit.verifier.network.activations import ROOT

_MOST_TERMS = 20_000_000


def _reduced(call: Call) -> View:
    """The operand, with the axes to reduce as its last."""
    if not (axes := call.reduced_axes()):
        raise UnsupportedError("no axes, which versions of onnxruntime read differently")
    return joined_last(call.view(), axes)


def _sum_of_sizes(call: Call) -> View:
    do = steps_of(call)
    return do.total(do("Abs", _reduced(call))).reshape(call.shape)


def _sum_of_squares(call: Call) -> View:
    do, value = steps_of(call), _reduced(call)
    return do.total(do("Mul", value, value)).reshape(call.shape)


def _euclidean_norm(call: Call) -> View:
    if call.dtype.kind != "f":
        return call.build.unbounded(np.zeros(call.shape))
    return call.disturbed(call.build.activate(ROOT, _sum_of_squares(call)), 2)


def _log_of_sum(call: Call) -> View:
    do = steps_of(call)
    if call.dtype.kind != "f":
        return call.build.unbounded(np.zeros(call.shape))
    return do("Log", do.total(_reduced(call))).reshape(call.shape)


def _group_normalisation(call: Call) -> View:
    """InstanceNormalization has a group for each channel. Scales and biases are for each channel or each group."""
    batch = call.shape[0]
    groups = call.view().reshape([batch, call.attribute("num_groups", call.shape[1]), -1])
    unit = standardised(call, groups, call.attribute("epsilon")).reshape([batch, call[1].shape[0], -1])
    scaled = _scaled(call, call.build.product(unit, call[1].reshape([-1, 1])))
    # onnxruntime first joins the bias with the mean, so the bias is rounded twice.
    return call.rounded(call.build.combine((1, scaled), (1, call[2].reshape([-1, 1]))), 3).reshape(call.shape)


def _scaled(call: Call, product: View) -> View:
    """onnxruntime multiplies the uncentred values by `scale / deviation`, which may overflow or underflow by itself."""
    build, limits = call.build, np.finfo(np.float32)
    if not build.typed:
        return call.disturbed(product, 4)
    largest, normal = max(build.largest(call[0]), 1), float(limits.smallest_normal)
    least_deviation = math.sqrt(max(call.attribute("epsilon"), float(limits.smallest_subnormal)))
    if not 4 * largest * build.largest(call[1]) / least_deviation < float(limits.max):
        return build.unbounded(product)
    return call.disturbed(product, 4, 4 * normal * largest)


def _running_sum(call: Call) -> View:
    axis = int(call.constant(1).item())
    value = moved(call.view(), axis, -1)
    count = value.shape[-1]
    if value.index.size * count > _MOST_TERMS:
        raise UnsupportedError(f"so long an axis, which takes over {_MOST_TERMS:,} terms")
    included = np.tri(count, k=-call.attribute("exclusive"))
    if call.attribute("reverse"):
        included = included.T
    return moved(steps_of(call).total(value[..., np.tile(np.arange(count), (count, 1))], included), -1, axis)


def _mean(call: Call) -> View:
    do, count = steps_of(call), len(call.operands)
    return do("Div", do("Sum", *(call[place] for place in range(count))), np.array(float(count)))


OPERATORS: dict[str, Lower] = {
    "CumSum": _running_sum,
    "GroupNormalization": _group_normalisation,
    "InstanceNormalization": _group_normalisation,
    "Mean": _mean,
    "ReduceL1": _sum_of_sizes,
    "ReduceL2": _euclidean_norm,
    "ReduceLogSum": _log_of_sum,
    "ReduceSumSquare": _sum_of_squares,
}
