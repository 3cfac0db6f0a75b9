"""What changes when onnxruntime replaces a pattern of nodes by one kernel.

A Gelu that is spelled out becomes a kernel with exact constants, even where the model's are a little off. A layer
normalisation becomes one that may take the variance as `mean(x^2) - mean(x)^2`, whose error is relative to `x^2`.
One node of each pattern takes on that error. The patterns are matched more widely than onnxruntime does.
"""

import math
from collections import defaultdict
from collections.abc import Mapping
from functools import cached_property

import numpy as np
import onnx

from vnnkit.model.model import Model
from vnnkit.model.walk import varying
from vnnkit.verifier.lowering.builder import Value, View
from vnnkit.verifier.lowering.call import Call
from vnnkit.verifier.lowering.normalisation import with_variance_error
from vnnkit.verifier.network.rounding import Array

_GELU_CONSTANTS = np.array([0.044715, 0.5, math.sqrt(0.5), math.sqrt(2 / math.pi), 1, math.sqrt(2), 3])
_GELU_OPERATORS = ("Add", "Cast", "Div", "Mul", "Pow")
_GELU_DEPTH = 5
_NEAR = 2e-3
# A relative error in any one constant moves the gate, which lies in [0, 2], by at most this many times as much.
_GATE_GAIN = 4


class Fusions:
    """The patterns of one model. Show it each node in the order of a walk."""

    def __init__(self, model: Model, examples: Mapping[str, Array]) -> None:
        self._model, self._examples = model, examples
        # The `x` behind each tensor that is `mean(x)`, `x - mean(x)`, or the square of that.
        self._means: dict[str, View] = {}
        self._centred: dict[str, View] = {}
        self._squares: dict[str, View] = {}

    def allowed_for(self, call: Call, result: Value) -> Value:
        """The node's first result, with any error that a fused kernel may add to it."""
        if not isinstance(result, View) or call.dtype.kind != "f":
            return result
        if call.node.op_type in ("Erf", "Tanh") and (error := self._gate_error(call.node)):
            return call.disturbed(result, 0, error / (float(np.finfo(call.dtype).eps) / 2))
        if (uncentred := self._follow_variance(call)) is not None:
            count = math.prod(call.shape_of(0)) // call.example.size
            return with_variance_error(call, result, uncentred, count)
        return result

    def _follow_variance(self, call: Call) -> View | None:
        """The `x` whose variance this node gives, if it is the last of `mean((x - mean(x))^2)`."""
        kind, names, output = call.node.op_type, call.node.input, call.node.output[0]
        if kind == "ReduceMean":
            self._means[output] = call.view()
            return self._squares.get(names[0])
        if kind == "Sub" and names[1] in self._means:
            self._centred[output] = self._means[names[1]]
        elif kind == "Cast" and names[0] in self._centred:
            self._centred[output] = self._centred[names[0]]
        elif kind in ("Pow", "Mul") and names[0] in self._centred:
            self._squares[output] = self._centred[names[0]]
        return None

    def _gate_error(self, gate: onnx.NodeProto) -> float:
        """From how far the scalars around this node are from the constants of a Gelu that they resemble."""
        names = {*gate.input, *gate.output}
        for _ in range(_GELU_DEPTH):
            nodes = [node for name in names & self._varying for node in self._neighbours[name]]
            names |= {name for node in nodes for name in (*node.input, *node.output)}
        scalars = [self._examples[name].item() for name in names - self._varying if self._examples[name].size == 1]
        distances = np.abs(np.array(scalars, float)[:, None] / _GELU_CONSTANTS - 1)
        return _GATE_GAIN * float(distances[distances < _NEAR].sum())

    @cached_property
    def _varying(self) -> set[str]:
        return varying(self._model)

    @cached_property
    def _neighbours(self) -> Mapping[str, list[onnx.NodeProto]]:
        """The nodes that read or write each tensor, among those that a Gelu is spelled with."""
        neighbours = defaultdict(list)
        for node in self._model.proto.graph.node:
            for name in (*node.input, *node.output) if node.op_type in _GELU_OPERATORS else ():
                neighbours[name].append(node)
        return neighbours
