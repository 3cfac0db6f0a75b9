"""Lowering a model: one walk over the nodes that the wanted tensors depend on."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from vnnkit.diagnostics import Finding, VnnkitError
from vnnkit.model.model import Model
from vnnkit.model.nodes import MOVES, RESHAPES, NodeCall, UnsupportedError
from vnnkit.model.walk import Refusal, varying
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
from vnnkit.verifier.lowering.fusion import Fusions
from vnnkit.verifier.lowering.lookup import walk_with_tables
from vnnkit.verifier.lowering.sharing import Shared, key_of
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
    model: Model,
    build: Builder,
    inputs: Mapping[str, View],
    feeds: Mapping[str, Array],
    wanted: Sequence[str],
    shared: Shared | None = None,
) -> list[Value]:
    """`feeds` are any values of the inputs. What does not depend on those, onnxruntime works out.

    `shared` has the nodes of other networks, which are used again where they are equal to this one's.
    """
    examples = model.trace(feeds)
    foldings, fusions = Foldings(model, examples, build), Fusions(model, examples)

    def lower(call: NodeCall[View]) -> list[Value]:
        if shared is None:
            return _lower_node(call, build, foldings, fusions)
        return shared.once(key_of(call), lambda: _lower_node(call, build, foldings, fusions))

    unfolded = _uncertain_constants(model, examples, build.typed)
    walked = walk_with_tables(model, examples, inputs, wanted, lower, build, OPERATORS, unfolded)
    refusals = walked.refusals + [Refusal(name, "this output") for name in wanted if name not in walked.values]
    if refusals:
        raise VnnkitError(
            *(
                Finding("unsupported", f"the verifier does not support {what}", model.name, node=node)
                for node, what in refusals
            )
        )
    return [walked.values[name] for name in wanted]


def _uncertain_constants(model: Model, examples: Mapping[str, Array], typed: bool) -> set[str]:
    """Constants that the model calculates in float16. onnxruntime may keep them in float32 unless it must show them.

    So they are lowered with their rounding. Over the reals, those that become a layer's weights stay as shown.
    """
    nodes = model.proto.graph.node
    halves = {name for node in nodes for name in node.output if name and examples[name].dtype == np.float16}
    if not halves:
        return set()
    moving, weights = varying(model), set[str]()
    for node in reversed(nodes) if not typed else ():
        is_layer = node.output[0] in moving and node.op_type not in elementwise.OPERATORS
        if is_layer or node.output[0] in weights:
            weights.update(name for name in node.input if name not in moving)
    calculating = OPERATORS.keys() - structure.OPERATORS.keys() - {"Cast", "CastLike"}
    return {node.output[0] for node in nodes if node.op_type in calculating} & (halves - moving - weights)


def _lower_node(call: NodeCall[View], build: Builder, foldings: Foldings, fusions: Fusions) -> list[Value]:
    kind, opset = call.node.op_type, call.model.opset
    if kind not in OPERATORS:
        raise UnsupportedError
    if call.node.domain != "ai.onnx.ml" and not OPSETS[0] <= opset <= OPSETS[1]:
        raise UnsupportedError(f"opset {opset}")
    if not call.example.size:
        # Other inputs may give another shape, if they say which elements to take.
        if kind in (*MOVES, *RESHAPES, "OneHot") and any(isinstance(each, View) for each in call.operands[1:]):
            raise UnsupportedError("a shape that depends on the inputs")
        return [call.example]
    if not any(isinstance(operand, View) for operand in call.operands) and kind != "Dropout":
        call = replace(call, operands=[build.variable(call[0]), *call.operands[1:]])
    if kind not in _UNGUARDED:
        call = replace(call, operands=[build.guarded(x) if isinstance(x, View) else x for x in call.operands])
    call = Call(*call.parts(), build, foldings.of(call))
    results = OPERATORS[kind](call)
    return results if isinstance(results, list) else [fusions.allowed_for(call, results)]
