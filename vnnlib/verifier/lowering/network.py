"""Lowering a model: one walk over the nodes that the wanted tensors depend on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from vnnkit.diagnostics import Finding, VnnkitError
from vnnkit.model.model import Model
from vnnkit.model.nodes import NodeCall, UnsupportedError
from vnnkit.model.walk import Refusal, walk
from vnnkit.verifier.lowering import (
    classical,
    composite,
    einsum,
    elementwise,
    functions,
    indices,
    layers,
    normalisation,
    norms,
    recurrent,
    resize,
    softmax,
    structure,
    upsampling,
)
from vnnkit.verifier.lowering.builder import Builder, Value, View
from vnnkit.verifier.lowering.call import Call
from vnnkit.verifier.lowering.folding import Foldings
from vnnkit.verifier.network.rounding import Array

OPERATORS = structure.OPERATORS | elementwise.OPERATORS | functions.OPERATORS | layers.OPERATORS
OPERATORS |= normalisation.OPERATORS | upsampling.OPERATORS | resize.OPERATORS | norms.OPERATORS | softmax.OPERATORS
OPERATORS |= composite.OPERATORS | einsum.OPERATORS | indices.OPERATORS | recurrent.OPERATORS | classical.OPERATORS
# Any operator may act on constants alone, but these never do anything else.
CONSTANT_OPERATORS = ("Constant", "ConstantOfShape", "Range")
OPSETS = (7, 23)
# These give NaN for NaN, which satisfies no comparison of a query. A softmax guards its operand after it is unmasked.
_UNGUARDED = {
    *structure.OPERATORS,
    *("Add", "Sub", "Sum", "Neg", "Mul", "Div", "MatMul", "Gemm", "Conv", "ConvTranspose", "BatchNormalization"),
    *("AveragePool", "GlobalAveragePool", "ReduceMean", "ReduceSum", "Softmax"),
}


def lower_network(
    model: Model, build: Builder, inputs: Mapping[str, View], feeds: Mapping[str, Array], wanted: Sequence[str]
) -> list[Value]:
    """`feeds` are any values of the inputs. What does not depend on those, onnxruntime works out."""
    examples = model.trace(feeds)
    foldings = Foldings(model, examples, build)

    def lower(call: NodeCall[View]) -> Value | list[Value]:
        if call.node.op_type not in OPERATORS:
            raise UnsupportedError
        if call.node.domain != "ai.onnx.ml" and not OPSETS[0] <= model.opset <= OPSETS[1]:
            raise UnsupportedError(f"opset {model.opset}")
        if not call.example.size:
            return call.example
        if call.node.op_type not in _UNGUARDED:
            operands = [build.guarded(each) if isinstance(each, View) else each for each in call.operands]
            call = replace(call, operands=operands)
        return OPERATORS[call.node.op_type](Call(*call.parts(), build, foldings.of(call)))

    walked = walk(model, examples, inputs, wanted, lower, lambda _, shape: build.variable(np.zeros(shape)))
    refusals = walked.refusals + [Refusal(name, "this output") for name in wanted if name not in walked.values]
    if refusals:
        raise VnnkitError(
            *(
                Finding("unsupported", f"the verifier does not support {what}", model.name, node=node)
                for node, what in refusals
            )
        )
    return [walked.values[name] for name in wanted]
