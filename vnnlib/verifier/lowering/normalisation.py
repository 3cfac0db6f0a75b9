"""Normalising by the mean and variance of the input itself (Ba et al., 2016).

With `d = x - mean(x)`, the result is `d * (mean(d^2) + epsilon)^(-1/2)`. The variance is a sum of squares of centred
values, so that its bounds do not cancel and stay above zero.
"""

from typing import Any

import numpy as np

from vnnkit.verifier.lowering.builder import Value, View
from vnnkit.verifier.lowering.call import Call, Lower
from vnnkit.verifier.lowering.elementwise import ALLOWANCE
from vnnkit.verifier.network.activations import SQUARE, power


def standardised(call: Call, rows: View, epsilon: float) -> View:
    """Each vector along the last axis, with mean zero and variance about one."""
    build, count = call.build, rows.shape[-1]
    dtype, steps, largest = _statistics(call, rows, count)
    mean = build.rounded(build.total(rows, divisor=count), dtype, steps)
    mean = build.disturbed(mean, dtype, 1, steps * largest)
    centred = build.combine((1, rows), (-1, mean[..., None]))
    variance = build.combine((1, build.total(build.activate(SQUARE, centred), divisor=count)), (1, np.array(epsilon)))
    variance = with_variance_error(call, variance, rows, count)
    return call.disturbed(build.product(centred, build.activate(power(-0.5), variance)[..., None]), ALLOWANCE)


def with_variance_error(call: Call, variance: View, uncentred: View, count: int) -> View:
    """The variance of `count` values, as a runtime's kernel may compute it."""
    dtype, steps, largest = _statistics(call, uncentred, count)
    if not 4 * count * largest * largest < float(np.finfo(np.float32).max):
        return call.build.unbounded(variance)
    return call.build.disturbed(variance, dtype, steps, 4 * steps * largest * largest)


def _statistics(call: Call, uncentred: View, count: int) -> tuple[np.dtype[Any], int, float]:
    """The type of a mean or variance, the roundings on the way to it, and the size that their errors are relative to.

    ONNX lets a runtime use float32. It may keep a running mean, or take the variance as `mean(x^2) - mean(x)^2`.
    At worst, the errors of both are relative to the largest uncentred value.
    """
    dtype = np.dtype(np.float32) if call.dtype == np.float64 else call.dtype
    return dtype, 4 * count + ALLOWANCE, call.build.largest(uncentred) if call.build.typed else 0.0


def _layer_normalisation(call: Call) -> list[Value]:
    axis = call.attribute("axis") % len(call.shape)
    rows = call.view().reshape([*call.shape[:axis], -1])
    unit = standardised(call, rows, call.attribute("epsilon")).reshape(call.shape)
    scaled = call.disturbed(call.build.product(unit, call[1]), 2)
    return [call.rounded(call.build.combine((1, scaled), (1, call[2]))) if call.given(2) else scaled]


OPERATORS: dict[str, Lower] = {"LayerNormalization": _layer_normalisation}
