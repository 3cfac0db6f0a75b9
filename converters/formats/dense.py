"""A model of the table as a chain of dense layers with ReLUs between them.

What lies between two ReLUs is an affine map `W x + b`. onnxruntime gives `b` as its value at zero, and the columns
of `W` as its values at the unit vectors once all that it adds is set to zero, so nothing is lost by cancellation.
"""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import onnx

from vnnkit.converters.source import port_for, with_weights
from vnnkit.diagnostics import error
from vnnkit.model.attributes import attributes_of
from vnnkit.model.load import node_label
from vnnkit.model.model import Array, Model

Layer = tuple[Array, Array]

_MOST_WEIGHTS = 50_000_000
_BATCH_ELEMENTS = 1 << 22
# For each affine operator, the places of the constants that it multiplies by. It adds all its other constants.
_FACTORS: dict[str, tuple[int, ...]] = {
    **dict.fromkeys(["Add", "Sub", "Concat", "Flatten", "AveragePool"], ()),
    **dict.fromkeys(["Gemm", "MatMul", "Conv"], (0, 1)),
    "BatchNormalization": (1, 4),
    "Reshape": (1,),
}
_PRODUCTS = ("Gemm", "MatMul", "Conv")
_NO_CHAIN = ".nnet is a plain chain of layers, without residual connections, products, clipping or leaks"


@dataclass(frozen=True)
class _Span:
    """The nodes from the tensor `start` to the tensor `end`."""

    start: str
    nodes: list[onnx.NodeProto]
    end: str


def dense_layers(model: Model) -> list[Layer]:
    port, _ = model.only_ports()
    if others := {node.op_type for node in model.proto.graph.node} - {"Relu", *_FACTORS}:
        message = f".nnet has only ReLU, and this model needs {', '.join(sorted(others))}"
        raise error("unconvertible", message, model.name)
    examples = model.trace({port.name: np.zeros(port.least_shape, port.dtype)})
    spans = _spans(model)
    if sum(examples[span.start].size * examples[span.end].size for span in spans) > _MOST_WEIGHTS:
        raise error("limit", f"as dense layers, this model has more than {_MOST_WEIGHTS:,} weights", model.name)
    return [_affine_map(span, model, examples) for span in spans]


def _spans(model: Model) -> list[_Span]:
    """Each node may read only constants and what has been computed since the last ReLU."""
    start, nodes, spans = model.inputs[0].name, list[onnx.NodeProto](), []
    recent = {start}
    for node in model.proto.graph.node:
        moving = [name for name in node.input if name not in model.initializers and name not in model.fed]
        is_product = node.op_type in _PRODUCTS and node.input[0] in moving and node.input[1] in moving
        if is_product or not recent.issuperset(moving):
            raise error("unconvertible", _NO_CHAIN, model.name, node=node_label(node))
        if node.op_type == "Relu":
            spans.append(_Span(start, nodes, node.input[0]))
            start, nodes, recent = node.output[0], [], set()
        else:
            nodes.append(node)
        recent.add(node.output[0])
    return [*spans, _Span(start, nodes, model.outputs[0].name)]


def _affine_map(span: _Span, model: Model, examples: Mapping[str, Array]) -> Layer:
    first, size = examples[span.start], examples[span.start].size
    if not span.nodes:
        return np.eye(size), np.zeros(size)
    computed = {span.start, *(node.output[0] for node in span.nodes)}
    constants = {name: examples[name] for node in span.nodes for name in node.input if name not in computed}
    factors = {name for node in span.nodes for at, name in enumerate(node.input) if at in _FACTORS[node.op_type]}
    without_offsets = {name: each if name in factors else np.zeros_like(each) for name, each in constants.items()}
    [bias] = _alone(span, model, constants, first).run({span.start: np.zeros_like(first)}, [span.end])
    linear, columns = _alone(span, model, without_offsets, first), []
    widest = max(examples[name].size for name in computed)
    batch = max(1, _BATCH_ELEMENTS // widest) if _takes_batches(span, computed, examples) else 1
    for at in range(0, size, batch):
        units = np.eye(min(batch, size - at), size, at, first.dtype)
        [images] = linear.run({span.start: units.reshape((-1, *first.shape[1:]))}, [span.end])
        columns.append(images.reshape(len(units), -1))
    return np.concatenate(columns).T, bias.ravel()


def _takes_batches(span: _Span, computed: set[str], examples: Mapping[str, Array]) -> bool:
    """Whether the first axis is a batch of one all the way, so that many unit vectors can go through at once."""
    for node in span.nodes:
        before, after = examples[node.input[0]], examples[node.output[0]]
        keeps_axes = before.ndim == after.ndim > 1 or node.op_type == "Flatten"
        is_rowwise = node.input[0] in computed and not attributes_of(node).get("transA")
        if node.op_type in ("Reshape", "Concat") or not (keeps_axes and is_rowwise and len(before) == len(after) == 1):
            return False
    return True


def _alone(span: _Span, model: Model, constants: Mapping[str, Array], first: Array) -> Model:
    """The span as a model of its own, whose input may have any shape."""
    port = port_for(span.start, first)
    port.type.tensor_type.ClearField("shape")
    graph = onnx.helper.make_graph(span.nodes, "span", [port], [onnx.ValueInfoProto(name=span.end)])
    proto = onnx.ModelProto(graph=graph, ir_version=model.proto.ir_version, opset_import=model.proto.opset_import)
    return with_weights(proto, model.name, constants)
