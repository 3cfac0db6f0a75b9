"""Resize and Upsample. The linear mode interpolates along one axis after another."""

import math
from collections.abc import Callable
from fractions import Fraction

import numpy as np

from vnnkit.model.nodes import UnsupportedError
from vnnkit.verifier.lowering import structure
from vnnkit.verifier.lowering.builder import Value, View
from vnnkit.verifier.lowering.call import Call, Lower
from vnnkit.verifier.lowering.composite import moved
from vnnkit.verifier.network.rounding import size_of

_HALF = Fraction(1, 2)
# Where an element of the result lies in the operand, from its place, the scale, and the old and new lengths.
_COORDINATES: dict[str, Callable[[int, Fraction, int, int], Fraction]] = {
    "align_corners": lambda at, _, old, new: Fraction(at * (old - 1), max(new - 1, 1)),
    "asymmetric": lambda at, scale, *_: at / scale,
    "half_pixel": lambda at, scale, *_: (at + _HALF) / scale - _HALF,
    "half_pixel_symmetric": lambda at, scale, old, new: (old - new / scale) / 2 + (at + _HALF) / scale - _HALF,
    "pytorch_half_pixel": lambda at, scale, _, new: (at + _HALF) / scale - _HALF if new > 1 else Fraction(0),
}
# onnxruntime finds each coordinate in float32, with at most this many roundings.
_COORDINATE_STEPS = 6


def _resize(call: Call) -> Value | list[Value]:
    mode = call.attribute("mode")
    if mode == "nearest":
        return structure.OPERATORS[call.node.op_type](call)
    if mode != "linear" or call.attribute("antialias"):
        raise UnsupportedError(f"the mode {mode}" if mode != "linear" else "antialiasing")
    if call.dtype.kind != "f":
        return call.build.unbounded(np.zeros(call.shape))
    transformation = "asymmetric"
    if call.model.opset > 10:
        transformation = call.attribute("coordinate_transformation_mode")
    if transformation not in _COORDINATES:
        raise UnsupportedError(f"the coordinates {transformation}")
    result, lengths = call.view(), 0
    for axis, (scale, old, new) in enumerate(zip(_scales(call), call.shape_of(0), call.shape, strict=True)):
        if scale == 1:
            continue
        if old == new:
            raise UnsupportedError("a scale that leaves a length as it is, which onnxruntime may ignore")
        places = [_COORDINATES[transformation](at, scale, old, new) for at in range(new)]
        places = [min(max(place, Fraction(0)), Fraction(old - 1)) for place in places]
        result = moved(_interpolated(call, moved(result, axis, -1), places), -1, axis)
        lengths += old
    # An error in a coordinate moves the result by that error times the difference of two neighbours.
    largest = float(size_of(*call.build.bounds(call.view())).max())
    coarser = max(float(np.finfo(np.float32).eps / np.finfo(call.dtype).eps), 1.0)
    return call.disturbed(result, 1, 2 * largest * coarser * (_COORDINATE_STEPS * lengths + 2 ** len(call.shape)))


def _scales(call: Call) -> list[Fraction]:
    if call.attribute("keep_aspect_ratio_policy", "stretch") != "stretch":
        raise UnsupportedError("a fixed aspect ratio")
    place = 2 if call.model.opset > 10 else 1
    given = call.constant(place).tolist() if call.given(place) else call.attribute("scales")
    if not given:
        call.constant(3)
        return [Fraction(new, old) for old, new in zip(call.shape_of(0), call.shape, strict=True)]
    scales = [Fraction(1)] * len(call.shape)
    for axis, scale in zip(call.attribute("axes") or range(len(scales)), given, strict=True):
        scales[axis] = Fraction(scale)
    return scales


def _interpolated(call: Call, value: View, places: list[Fraction]) -> View:
    """At those places of the last axis."""
    neighbours = np.array([[math.floor(place), math.ceil(place)] for place in places])
    weights = np.array([[float(1 - place % 1), float(place % 1)] for place in places])
    return call.build.inexact(call.build.total(value[..., neighbours], weights))


OPERATORS: dict[str, Lower] = {"Resize": _resize, "Upsample": _resize}
