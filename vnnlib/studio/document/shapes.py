"""The shapes that a layer gives, and why a layer does not run, in the page's words."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx import helper, numpy_helper

from vnnkit.converters.source import port_for
from vnnkit.diagnostics import VnnkitError
from vnnkit.model.attributes import attributes_of
from vnnkit.model.model import Array, Model, Port
from vnnkit.studio.document.weights import Shape, Weights

_LONGEST_SHAPE = 32


def format_shape(shape: Sequence[int | str] | None) -> str:
    return "?" if shape is None else " × ".join(map(str, shape)) or "scalar"


def static_shape(value: onnx.ValueInfoProto) -> Shape | None:
    shape = Port.of(value).shape
    return None if shape is None or None in shape else tuple(size or 1 for size in shape)


def inferred_results(
    node: onnx.NodeProto, known: Mapping[str, onnx.ValueInfoProto], weights: Weights, opset: int
) -> dict[str, onnx.ValueInfoProto]:
    """By ONNX's own inference, which runs nothing. Empty where it cannot tell."""
    stored = {name: weights[name] for name in node.input if name in weights}
    types = {name: helper.make_tensor_type_proto(tensor.data_type, tensor.dims) for name, tensor in stored.items()}
    types |= {name: known[name].type for name in node.input if name in known}
    if any(name not in types for name in node.input if name):
        return {}
    small = {name: tensor for name, tensor in stored.items() if math.prod(tensor.dims) <= _LONGEST_SHAPE}
    try:
        schema = onnx.defs.get_schema(node.op_type, opset, node.domain)
        found = onnx.shape_inference.infer_node_outputs(
            schema, node, types, small, opset_imports=[helper.make_opsetid("", opset)]
        )
    except (onnx.shape_inference.InferenceError, onnx.checker.ValidationError, onnx.defs.SchemaError, ValueError):
        return {}
    return {name: helper.make_value_info(name, kind) for name, kind in found.items()}


def run_layers(model: Model, feeds: Mapping[str, Array]) -> tuple[dict[str, Array], dict[str, str]]:
    """Of a model that does not run whole: the values of the tensors before its faults, and each fault by layer."""
    values = {name: numpy_helper.to_array(tensor) for name, tensor in model.initializers.items()} | dict(feeds)
    faults = {}
    for node in model.proto.graph.node:
        if any(name not in values for name in node.input if name):
            continue
        operands = {name: values[name] for name in node.input if name}
        names = [name for name in node.output if name]
        ports = [port_for(name, value) for name, value in operands.items()]
        graph = helper.make_graph([node], "layer", ports, [onnx.ValueInfoProto(name=name) for name in names])
        alone = onnx.ModelProto(graph=graph, ir_version=model.proto.ir_version, opset_import=model.proto.opset_import)
        shapes = [values[name].shape for name in node.input if name]
        try:
            results = Model(alone, model.name).run(operands, names)
        except VnnkitError as fault:
            too_large = fault.findings[0].code == "limit"
            faults[node.output[0]] = "Its result is too large." if too_large else _misfit(node, shapes, values)
            continue
        if results[0].size or not all(map(math.prod, shapes)):
            values |= dict(zip(names, results, strict=True))
        else:
            faults[node.output[0]] = f"Nothing is left of its input, {format_shape(shapes[0])}."
    return values, faults


def _misfit(node: onnx.NodeProto, shapes: list[Shape], values: Mapping[str, Array]) -> str:
    kind, attributes = node.op_type, attributes_of(node)
    entering = shapes[0] if shapes else ()
    shown = format_shape(entering)
    if kind == "Reshape" and len(shapes) > 1:
        wanted = format_shape(np.ravel(values[node.input[1]]).tolist())
        return f"The {math.prod(entering):,} values of {shown} do not fill the shape {wanted}."
    if kind == "Gemm" and len(entering) != 2:
        return f"Gemm takes a batch of rows, not {shown}. Put a Flatten before it."
    if kind in ("Conv", "AveragePool", "MaxPool", "LRN") and len(entering) < 3:
        return f"{kind} takes a batch of channels, such as 1 × 3 × 32 × 32, not {shown}."
    if kind == "Conv" and (entering[1] % (group := attributes.get("group", 1)) or shapes[1][0] % group):
        return f"A group of {group} must divide both its {entering[1]} input channels and its {shapes[1][0]} outputs."
    if kind in ("Conv", "AveragePool", "MaxPool"):
        return f"Its kernel_shape, strides and pads do not fit an input of {shown}."
    if not -len(entering) <= attributes.get("axis", 0) < max(len(entering), 1):
        return f"An input of {shown} has no axis {attributes['axis']}."
    if kind in ("Add", "Sub", "Concat") and len(shapes) > 1:
        return f"{kind} cannot join {' and '.join(map(format_shape, shapes))}."
    return f"This {kind} cannot run on an input of {shown}."
