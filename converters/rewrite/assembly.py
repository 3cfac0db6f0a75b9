"""From rewritten nodes to a whole model: reproducible, with the tensors `X` and `Y`, and checked by ONNX."""

from collections.abc import Mapping, Sequence

import numpy as np
import onnx

import vnnkit
from vnnkit.converters.source import with_weights
from vnnkit.diagnostics import error
from vnnkit.model.model import Array, Model, Port
from vnnkit.model.walk import needed_nodes


def port_names(letter: str, count: int) -> list[str]:
    return [letter] if count == 1 else [f"{letter}{number}" for number in range(count)]


def assembled(
    nodes: Sequence[onnx.NodeProto],
    weights: Mapping[str, Array],
    inputs: Sequence[onnx.ValueInfoProto],
    outputs: Sequence[tuple[str, onnx.ValueInfoProto]],
    opsets: Mapping[str, int],
    name: str,
) -> Model:
    """Each output pairs a tensor with the port that it becomes. Nodes that no output needs are left out."""
    nodes, weights, renamed = list(nodes), dict(weights), dict[str, str]()
    written = {result for node in nodes for result in node.output}
    for tensor, port in outputs:
        if tensor in written and tensor not in renamed:
            renamed[tensor] = port.name
            continue
        # An input, or another output, needs a node to copy it, and the table has no Identity.
        shape = f"{port.name}.shape"
        weights[shape] = np.array(Port.of(port).least_shape, np.int64)
        nodes.append(onnx.helper.make_node("Reshape", [tensor, shape], [port.name], f"copy_{port.name}"))
    for node in nodes:
        for listed in (node.input, node.output):
            listed[:] = [renamed.get(each, each) for each in listed]
    ports = [port for _, port in outputs]
    whole = Model(onnx.ModelProto(graph=onnx.GraphProto(node=nodes)), name)
    needed = {node.name for node in needed_nodes(whole, [port.name for port in ports])}
    graph = onnx.helper.make_graph([node for node in nodes if node.name in needed], "network", inputs, ports)
    proto = onnx.helper.make_model_gen_version(
        graph,
        opset_imports=[onnx.helper.make_opsetid(domain, version) for domain, version in opsets.items()],
        producer_name="vnnkit",
        producer_version=vnnkit.__version__,
    )
    model = with_weights(
        proto, name, {key: weights[key] for node in graph.node for key in node.input if key in weights}
    )
    try:
        onnx.checker.check_model(model.proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as fault:
        message = f"opset {opsets['']} cannot express this model: {str(fault).splitlines()[0]}"
        raise error("unconvertible", message, name, hint="try a later --opset") from None
    return model
