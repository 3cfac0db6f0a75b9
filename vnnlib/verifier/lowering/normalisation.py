"""Normalising by the mean and variance of the input itself (Ba et al., 2016).

With `d = x - mean(x)`, the result is `d * (mean(d^2) + epsilon)^(-1/2)`. The variance is a sum of squares of centred
values, so that its bounds do not cancel and stay above zero.
"""

import numpy as np

from vnnkit.verifier.lowering.builder import Value, View
from vnnkit.verifier.lowering.call import Call, Lower
from vnnkit.verifier.lowering.elementwise import ALLOWANCE
from vnnkit.verifier.network.activations import SQUARE, power
from vnnkit.verifier.network.rounding import size_of


def standardised(call: Call, rows: View, epsilon: float) -> View:
    """Each vector along the last axis, with mean zero and variance about one."""
    build, count = call.build, rows.shape[-1]
    # ONNX lets a runtime compute the statistics in float32.
    dtype = np.dtype(np.float32) if call.dtype == np.float64 else call.dtype
    # A runtime may keep a running mean, or take the variance as mean(x^2) - mean(x)^2. At worst, the errors of both
    # are relative to the largest uncentred value.
    largest = float(size_of(*build.bounds(rows)).max()) if build.typed else 0.0
    steps = 4 * count + ALLOWANCE
    mean = build.rounded(build.total(rows, divisor=count), dtype, steps)
    mean = build.disturbed(mean, dtype, 1, steps * largest)
    centred = build.combine((1, rows), (-1, mean[..., None]))
    variance = build.combine((1, build.total(build.activate(SQUARE, centred), divisor=count)), (1, np.array(epsilon)))
    variance = build.disturbed(variance, dtype, steps, 4 * steps * largest * largest)
    return call.disturbed(build.product(centred, build.activate(power(-0.5), variance)[..., None]), ALLOWANCE)


def _layer_normalisation(call: Call) -> list[Value]:
    axis = call.attribute("axis", -1) % len(call.shape)
    rows = call.view().reshape([*call.shape[:axis], -1])
    unit = standardised(call, rows, call.attribute("epsilon", 1e-5)).reshape(call.shape)
    scaled = call.disturbed(call.build.product(unit, call[1]), 2)
    return [call.rounded(call.build.combine((1, scaled), (1, call[2]))) if call.given(2) else scaled]


OPERATORS: dict[str, Lower] = {"LayerNormalization": _layer_normalisation}
