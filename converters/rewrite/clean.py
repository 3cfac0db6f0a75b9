"""The profile `vnncomp`: a model with its own operators, fixed shapes, folded constants and plain names."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from vnnkit.converters.rewrite.assembly import assembled, port_names
from vnnkit.converters.rewrite.patterns import SHAPE_READERS, prepared
from vnnkit.converters.source import blaming, port_for, with_weights
from vnnkit.diagnostics import error
from vnnkit.model.load import node_label
from vnnkit.model.model import Array, Model
from vnnkit.model.walk import is_pure, needed_nodes, varying


def cleaned(model: Model, shapes: Sequence[tuple[int, ...]], opset: int | None) -> Model:
    """With inputs of these shapes, in the model's own opset unless one is given."""
    model, examples = prepared(model, shapes)
    moving, wanted = varying(model), [port.name for port in model.outputs]
    if constant := [name for name in wanted if name not in moving]:
        raise error("unconvertible", "this output is constant", model.name, node=constant[0])
    inputs = dict(zip((port.name for port in model.inputs), port_names("X", len(shapes)), strict=True))
    names, weights, nodes, counts = dict(inputs), dict[str, Array](), [], Counter[str]()
    for node in needed_nodes(model, wanted):
        if not is_pure(node):
            message = f"{node.op_type} is not a standard operator whose result depends on its operands alone"
            raise error("unconvertible", message, model.name, node=node_label(node))
        if node.op_type in SHAPE_READERS:
            message = f"the shape of `{node.input[0]}` depends on the values of the inputs"
            raise error("unconvertible", message, model.name, node=node_label(node))
        if moving.isdisjoint(node.output):
            continue
        if _does_nothing(node, examples):
            names[node.output[0]] = names[node.input[0]]
            continue
        counts[node.op_type] += 1
        label = f"{node.op_type.lower()}{counts[node.op_type]}"
        for place, operand in enumerate(node.input):
            if operand and operand not in names:
                names[operand] = f"{label}.{place}"
                weights[names[operand]] = examples[operand]
        names |= {name: f"{label}:{place}" if place else label for place, name in enumerate(node.output) if name}
        nodes.append(_renamed(node, label, names))
    outputs = dict(zip(port_names("Y", len(wanted)), wanted, strict=True))
    first = [port_for(new, examples[old]) for old, new in inputs.items()]
    last = [(names[old], port_for(new, examples[old])) for new, old in outputs.items()]
    opsets = {domain: model.opset_of(domain) for domain in ("", *(node.domain for node in nodes))}
    return _in_opset(assembled(nodes, weights, first, last, opsets, model.name), opset)


def _does_nothing(node: onnx.NodeProto, examples: Mapping[str, Array]) -> bool:
    if node.op_type == "Dropout":
        is_training = len(node.input) > 2 and node.input[2] and np.any(examples[node.input[2]])
        return not is_training and not any(node.output[1:])
    if node.op_type == "Cast":
        return bool(examples[node.input[0]].dtype == examples[node.output[0]].dtype)
    return node.op_type == "Identity"


def _renamed(node: onnx.NodeProto, label: str, names: Mapping[str, str]) -> onnx.NodeProto:
    """Without the exporter's notes, which hold local paths and source lines."""
    operands, results = ([name and names[name] for name in listed] for listed in (node.input, node.output))
    domain = "" if node.domain == "ai.onnx" else node.domain
    return onnx.NodeProto(
        op_type=node.op_type, domain=domain, name=label, input=operands, output=results, attribute=node.attribute
    )


def _in_opset(model: Model, opset: int | None) -> Model:
    if opset is None or opset == model.opset:
        return model
    hint = f"leave out --opset, to keep opset {model.opset}"
    with blaming(f"opset {opset} cannot express this model", model.name, hint, "unconvertible"):
        proto = onnx.version_converter.convert_version(model.proto, opset)
        proto.ir_version = onnx.helper.find_min_ir_version_for(list(proto.opset_import))
    return with_weights(proto, model.name, model.fed)
