"""Changes to a graph before its nodes are rewritten one by one."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx

from vnnkit import spec
from vnnkit.converters.repair.editing import with_nodes, with_outputs
from vnnkit.diagnostics import past_limit
from vnnkit.model.attributes import attributes_of
from vnnkit.model.model import Array, Model
from vnnkit.model.nodes import RESHAPES
from vnnkit.model.walk import varying


def prepared(model: Model, shapes: Sequence[tuple[int, ...]]) -> tuple[Model, dict[str, Array]]:
    """The model after all these changes, and the value of each of its tensors on zeros of these shapes."""
    if max(np.prod(shape, dtype=float) for shape in shapes) > spec.limit("elements"):
        raise past_limit("elements", model.name)
    feeds = {port.name: np.zeros(shape, port.dtype) for port, shape in zip(model.inputs, shapes, strict=True)}
    model = with_outputs(model, [port.name for port in model.outputs])
    while (taken := with_branch_taken(model, examples := model.trace(feeds))) is not None:
        model = taken
    return with_lrn(model, examples), examples


def with_branch_taken(model: Model, examples: Mapping[str, Array]) -> Model | None:
    """The first `If`, replaced by its branch, if its condition is only about shapes or constants."""
    nodes = list(model.proto.graph.node)
    at = next((at for at, node in enumerate(nodes) if node.op_type == "If"), None)
    if at is None or nodes[at].input[0] in varying(model):
        return None
    branch = attributes_of(nodes[at])["then_branch" if examples[nodes[at].input[0]].all() else "else_branch"]
    pairs = zip(branch.output, nodes[at].output, strict=True)
    nodes[at : at + 1] = [
        *branch.node,
        *(onnx.helper.make_node("Identity", [inner.name], [outer]) for inner, outer in pairs),
    ]
    return with_nodes(model, nodes, list(branch.initializer))


def with_lrn(model: Model, examples: Mapping[str, Array]) -> Model:
    """PyTorch spells LRN out as `x / (k + alpha * average(pad(x * x))) ** beta`."""
    writers, moving = {name: node for node in model.proto.graph.node for name in node.output}, varying(model)

    def writer_of(name: str) -> onnx.NodeProto:
        while name in writers and writers[name].op_type in (*RESHAPES, "Pad"):
            name = writers[name].input[0]
        return writers.get(name, onnx.NodeProto())

    def joined(node: onnx.NodeProto) -> onnx.NodeProto:
        if node.op_type != "Div":
            return node
        numbers, inner = [], writer_of(node.input[1])
        for kind in ("Pow", "Add", "Mul"):
            if inner.op_type != kind or inner.input[1] in moving or examples[inner.input[1]].size != 1:
                return node
            numbers.append(float(examples[inner.input[1]].item()))
            inner = writer_of(inner.input[0])
        if (
            inner.op_type != "AveragePool"
            or (square := writer_of(inner.input[0])).op_type != "Mul"
            or set(square.input) != {node.input[0]}
        ):
            return node
        (beta, bias, alpha), size = numbers, math.prod(attributes_of(inner)["kernel_shape"])
        # With an even size, PyTorch and ONNX put the longer side of the window at opposite ends.
        if size % 2 == 0 or examples[node.input[0]].ndim != 4:
            return node
        return onnx.helper.make_node(
            "LRN", node.input[:1], node.output, node.name, alpha=alpha, beta=beta, bias=bias, size=size
        )

    return with_nodes(model, list(map(joined, model.proto.graph.node)), [])
