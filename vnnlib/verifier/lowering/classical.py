"""The affine operators of the domain ai.onnx.ml, which scikit-learn's exporter writes."""

import numpy as np

from vnnkit.model.nodes import UnsupportedError
from vnnkit.verifier.lowering.builder import View
from vnnkit.verifier.lowering.call import Call, Lower
from vnnkit.verifier.lowering.composite import Steps


def _scaler(call: Call) -> View:
    """`(x - offset) * scale`, where `x` may first be rounded to float32."""
    offset, scale = (np.array(call.attributes[name]) for name in ("offset", "scale"))
    centred = call.rounded(call.build.combine((1, call[0]), (-1, offset)), 2)
    return call.rounded(call.build.combine((scale, centred)), 2).reshape(call.shape)


def _linear_regressor(call: Call) -> View:
    if (transform := call.attribute("post_transform")) != "NONE":
        raise UnsupportedError(f"the transform {transform}")
    do, targets = Steps(call, call.dtype), call.shape[-1]
    weights = np.reshape(call.attributes["coefficients"], (targets, -1))
    product = do("MatMul", call[0].reshape([-1, weights.shape[1]]), weights.T)
    intercepts = np.array(call.attribute("intercepts", ()))
    # onnxruntime passes over intercepts of another length.
    return (do("Add", product, intercepts) if len(intercepts) == targets else product).reshape(call.shape)


OPERATORS: dict[str, Lower] = {"LinearRegressor": _linear_regressor, "Scaler": _scaler}
