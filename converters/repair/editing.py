"""Making a changed copy of a model. The original is never touched."""

from collections.abc import Iterable, Sequence
from contextlib import suppress
from graphlib import CycleError

import onnx

from vnnkit.diagnostics import error
from vnnkit.model.load import all_nodes
from vnnkit.model.model import Model, Port
from vnnkit.model.walk import needed_nodes


def with_nodes(model: Model, nodes: Iterable[onnx.NodeProto], weights: Iterable[onnx.TensorProto] = ()) -> Model:
    """With these nodes in place of its own, and with further weights."""
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    del proto.graph.node[:]
    proto.graph.node.extend(nodes)
    proto.graph.initializer.extend(weights)
    return Model(proto, model.name, model.findings, model.fed)


def with_outputs(model: Model, names: Sequence[str]) -> Model:
    """With these tensors as its outputs, and without the nodes and weights that they do not need."""
    nodes = nodes_to_run(model, names)
    cut = with_nodes(model, nodes)
    graph = cut.proto.graph
    read = {name for node in all_nodes(graph) for name in node.input} | set(names)
    unread = {*model.initializers, *model.fed} - read
    for listed in (graph.initializer, graph.input):
        for place in reversed(range(len(listed))):
            if listed[place].name in unread:
                del listed[place]
    # Recorded shapes may be stale after a repair, so they are inferred afresh.
    del graph.value_info[:], graph.output[:]
    values = inferred_values(cut.proto)
    graph.output.extend(values.get(name, onnx.ValueInfoProto(name=name)) for name in names)
    return Model(cut.proto, model.name, model.findings, {k: v for k, v in model.fed.items() if k not in unread})


def nodes_to_run(model: Model, names: Sequence[str]) -> list[onnx.NodeProto]:
    """What these tensors need, with what the branches and loops among those nodes read from outside."""
    wanted = set(names)
    while True:
        try:
            nodes = needed_nodes(model, sorted(wanted))
        except CycleError:
            raise error("invalid-onnx", "this model's nodes depend on one another in a circle", model.name) from None
        branching = [node for node in nodes if any(each.HasField("g") for each in node.attribute)]
        read = {name for node in all_nodes(onnx.GraphProto(node=branching)) for name in node.input}
        if read <= wanted:
            return nodes
        wanted |= read


def inferred_values(proto: onnx.ModelProto) -> dict[str, onnx.ValueInfoProto]:
    """The types and shapes that ONNX can work out without running the model."""
    with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
        proto = onnx.shape_inference.infer_shapes(proto, data_prop=True)
    return {value.name: value for value in (*proto.graph.input, *proto.graph.value_info, *proto.graph.output)}


def inferred_ranks(model: Model) -> dict[str, int]:
    shapes = {name: Port.of(value).shape for name, value in inferred_values(model.proto).items()}
    shapes |= {name: tuple(tensor.dims) for name, tensor in model.initializers.items()}
    return {name: len(shape) for name, shape in shapes.items() if shape is not None}


def step_after(node: onnx.NodeProto, step: str) -> str:
    """A name for a tensor that a repair of this node needs."""
    return f"{node.output[0]} ({step})"
