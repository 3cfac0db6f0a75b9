"""Operators that ONNX defines by simpler ones. Each step is lowered, and rounds, as a node of its own would."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import onnx

from vnnkit.verifier.lowering import elementwise, functions, layers
from vnnkit.verifier.lowering.builder import Value, View
from vnnkit.verifier.lowering.call import Call, Lower
from vnnkit.verifier.network.activations import RELU, STEP

_BASIC = elementwise.OPERATORS | functions.OPERATORS | layers.OPERATORS
_COMPARISONS = ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")


@dataclass(frozen=True)
class Steps:
    """Steps inside one node, in the type `dtype`."""

    call: Call
    dtype: np.dtype[Any]

    def __call__(self, kind: str, *operands: Value, **attributes: Any) -> View:
        """An elementwise operator, or MatMul on operands with at least two axes."""
        shapes = [operand.shape for operand in operands]
        if kind == "MatMul":
            shape = (*np.broadcast_shapes(shapes[0][:-2], shapes[1][:-2]), shapes[0][-2], shapes[1][-1])
        else:
            shape = np.broadcast_shapes(*shapes)
        if not any(isinstance(operand, View) for operand in operands):
            operands = (self.call.build.variable(operands[0]), *operands[1:])
        step = replace(
            self.call,
            node=onnx.helper.make_node(kind, [""] * len(operands), [""], **attributes),
            operands=list(operands),
            examples=[np.zeros(each, self.dtype) for each in shapes],
            example=np.zeros(shape, bool if kind in _COMPARISONS else self.dtype),
        )
        result = _BASIC[kind](step)
        assert not isinstance(result, list)
        return result if isinstance(result, View) else self.call.build.variable(result)

    def total(self, value: View, factors: Any = 1.0) -> View:
        """The sum of `factors * value` along the last axis."""
        build = self.call.build
        return build.rounded(build.total(value, factors), self.dtype, value.shape[-1] + 1)

    def stack(self, values: list[View], axis: int = 0) -> View:
        """As `numpy.stack`."""
        joined = self.call.build.join(values).reshape([len(values), *values[0].shape])
        return moved(joined, 0, axis)


def steps_of(call: Call) -> Steps:
    """In the type of the node's first operand."""
    assert call.examples[0] is not None
    return Steps(call, call.examples[0].dtype)


def moved(value: View, source: int, destination: int) -> View:
    """As `numpy.moveaxis`."""
    return View(value.node, np.moveaxis(value.index, source, destination))


def _mish(call: Call) -> View:
    do = steps_of(call)
    return do("Mul", call[0], do("Tanh", do("Softplus", call[0])))


def _tangent(call: Call) -> View:
    do = steps_of(call)
    return do("Div", do("Sin", call[0]), do("Cos", call[0]))


def _thresholded_relu(call: Call) -> View:
    """`relu(x - alpha) + alpha * (x > alpha)`, which only selects. In float16, alpha may or may not be rounded."""
    build, alpha = call.build, call.attribute("alpha")
    excess = build.combine((1, call[0]), (-1, np.array(alpha)))
    if call.dtype == np.float16:
        excess = call.rounded(excess, 2)
    return build.combine((1, build.activate(RELU, excess)), (alpha, build.activate(STEP, excess)))


def _exclusive_or(call: Call) -> View:
    build = call.build
    return build.combine((1, call[0]), (1, call[1]), (-2, build.minimum(call[0], call[1])))


OPERATORS: dict[str, Lower] = {
    "Mish": _mish,
    "Tan": _tangent,
    "ThresholdedRelu": _thresholded_relu,
    "Xor": _exclusive_or,
}
