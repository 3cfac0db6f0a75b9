"""Changes to a graph before its nodes are rewritten one by one."""

import math
from collections.abc import Mapping

import onnx

from vnnkit.model.attributes import attributes_of
from vnnkit.model.model import Array, Model
from vnnkit.model.nodes import RESHAPES
from vnnkit.model.walk import varying


def _with_nodes(model: Model, nodes: list[onnx.NodeProto], weights: list[onnx.TensorProto]) -> Model:
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    del proto.graph.node[:]
    proto.graph.node.extend(nodes)
    proto.graph.initializer.extend(weights)
    return Model(proto, model.name, fed=model.fed)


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
    return _with_nodes(model, nodes, list(branch.initializer))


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

    return _with_nodes(model, list(map(joined, model.proto.graph.node)), [])
