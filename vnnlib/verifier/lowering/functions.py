"""Functions of one element beyond the basic ones: waves, roundings to integers, and the newer activations."""

import numpy as np

from vnnkit.model.nodes import UnsupportedError
from vnnkit.verifier.lowering.builder import Value, View
from vnnkit.verifier.lowering.call import Call, Lower
from vnnkit.verifier.lowering.elementwise import ALLOWANCE
from vnnkit.verifier.network import activations
from vnnkit.verifier.network.activations import STEP, Activation

# Below minus this, the gate of a Gelu is zero in any float type.
_GATE_CLOSED = 9.0


def _exact(activation: Activation) -> Lower:
    return lambda call: call.build.activate(activation, call[0])


def _approximate(activation: Activation, absolute: float = ALLOWANCE) -> Lower:
    return lambda call: call.disturbed(call.build.activate(activation, call[0]), ALLOWANCE, absolute)


def _from_constants(activation: Activation, absolute: float) -> Lower:
    """In float64, onnxruntime runs the operator's ONNX definition, whose constants are float32."""

    def lower(call: Call) -> View:
        dtype = np.dtype(np.float32) if call.dtype == np.float64 else call.dtype
        return call.build.disturbed(call.build.activate(activation, call[0]), dtype, ALLOWANCE, absolute)

    return lower


def _sign(call: Call) -> View:
    """As two steps, so that the search can split off zero from either side."""
    build, operand = call.build, call.build.variable(call[0])
    positive = build.activate(STEP, operand)
    negative = build.activate(STEP, build.combine((-1, operand)))
    return build.combine((1, positive), (-1, negative))


def _gelu(call: Call) -> Value | list[Value]:
    """The gate's error is absolute, and the operand multiplies it until the gate closes."""
    forms = {"none": activations.GELU, "tanh": activations.GELU_TANH}
    form = call.attribute("approximate")
    if form not in forms:
        raise UnsupportedError(f"the approximation `{form}`")
    return _from_constants(forms[form], ALLOWANCE * _GATE_CLOSED)(call)


def _selu(call: Call) -> View:
    alpha, gamma = call.attribute("alpha"), call.attribute("gamma")
    scaled = call.build.combine((gamma, call.build.activate(activations.elu(alpha), call[0])))
    return call.disturbed(scaled, ALLOWANCE, ALLOWANCE * abs(alpha * gamma))


OPERATORS: dict[str, Lower] = {
    "Asinh": _approximate(activations.ASINH),
    "Atan": _approximate(activations.ARCTAN),
    "Ceil": _exact(activations.CEIL),
    "Cos": _approximate(activations.COS),
    "Cosh": _approximate(activations.COSH),
    "Erf": _approximate(activations.ERF),
    "Floor": _exact(activations.FLOOR),
    "Gelu": _gelu,
    "HardSwish": _from_constants(activations.HARD_SWISH, ALLOWANCE),
    "Round": _exact(activations.ROUND),
    "Selu": _selu,
    "Sign": _sign,
    "Sin": _approximate(activations.SIN),
    "Sinh": _approximate(activations.SINH),
    "Softsign": _approximate(activations.SOFTSIGN),
}
