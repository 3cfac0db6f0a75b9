"""Lowering a model: one walk over the nodes that the wanted tensors depend on."""

from collections.abc import Mapping, Sequence

import onnx

from vnnkit.diagnostics import Finding, VnnkitError
from vnnkit.model.load import node_label
from vnnkit.model.model import Model
from vnnkit.model.nodes import UnsupportedError, is_pure, needed_nodes
from vnnkit.verifier.lowering import elementwise, functions, layers, normalisation, structure, upsampling
from vnnkit.verifier.lowering.builder import Builder, Value, View
from vnnkit.verifier.lowering.call import Call
from vnnkit.verifier.network.rounding import Array

OPERATORS = structure.OPERATORS | elementwise.OPERATORS | functions.OPERATORS | layers.OPERATORS
OPERATORS |= normalisation.OPERATORS | upsampling.OPERATORS
# Any operator may act on constants alone, but these never do anything else.
CONSTANT_OPERATORS = ("Constant", "ConstantOfShape")
OPSETS = (7, 23)


def lower_network(
    model: Model, build: Builder, inputs: Mapping[str, View], feeds: Mapping[str, Array], wanted: Sequence[str]
) -> list[Value]:
    """`feeds` are any values of the inputs. What does not depend on those, onnxruntime works out."""
    nodes, examples = needed_nodes(model, wanted), model.trace(feeds)
    values: dict[str, Value] = {name: examples[name] for name in (*model.initializers, *model.fed)} | dict(inputs)
    findings = []
    for node in nodes:
        try:
            results = _lower(node, model, build, values, examples)
        except UnsupportedError as fault:
            message = f"the verifier does not support {node.op_type}" + f" with {fault}" * bool(fault.args)
            findings.append(Finding("unsupported", message, model.name, node=node_label(node)))
            results = [build.variable(examples[name].astype(float)) for name in node.output if name]
        values |= dict(zip(node.output, results, strict=False))
    used = [name for node in nodes for name in node.input if name] + list(wanted)
    for name in dict.fromkeys(name for name in used if name not in values):
        findings.append(Finding("unsupported", "the verifier does not support this output", model.name, node=name))
    if findings:
        raise VnnkitError(*findings)
    return [values[name] for name in wanted]


def _lower(
    node: onnx.NodeProto, model: Model, build: Builder, values: Mapping[str, Value], examples: Mapping[str, Array]
) -> list[Value]:
    if not is_pure(node):
        raise UnsupportedError
    operands = [values.get(name, examples[name]) if name else None for name in node.input]
    if not any(isinstance(operand, View) for operand in operands) and node.op_type != "Dropout":
        return [examples[name] for name in node.output if name]
    if node.op_type not in OPERATORS:
        raise UnsupportedError
    if not OPSETS[0] <= model.opset <= OPSETS[1]:
        raise UnsupportedError(f"opset {model.opset}")
    example = examples[node.output[0]]
    if not example.size:
        return [example]
    results = OPERATORS[node.op_type](Call(node, model, operands, list(map(examples.get, node.input)), example, build))
    return results if isinstance(results, list) else [results]
