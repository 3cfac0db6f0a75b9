"""Exports from before opset 7, the first that onnxruntime implements, brought up to it.

ONNX's own version converter needs valid shapes throughout, which exports such as MATLAB's do not have.
"""

from collections.abc import Iterator, Mapping

import numpy as np
import onnx
from onnx.helper import make_node

from vnnkit.converters.repair.editing import inferred_ranks, step_after, with_nodes
from vnnkit.converters.source import OLDEST_OPSET
from vnnkit.diagnostics import error
from vnnkit.model.attributes import attributes_of
from vnnkit.model.load import node_label
from vnnkit.model.model import Model

_DROPPED = ("broadcast", "consumed_inputs", "is_test")
_BROADCASTING = ("Add", "Sub", "Mul", "Div", "Pow", "And", "Or", "Xor", "Equal", "Greater", "Less")


def upgraded(model: Model) -> Model:
    """Whatever else has changed since the model's opset, onnxruntime refuses by name."""
    flattened = with_nodes(model, (new for node in model.proto.graph.node for new in _on_matrices(node, model)))
    del flattened.proto.graph.value_info[:], flattened.proto.graph.output[:]
    ranks = inferred_ranks(flattened)
    result = with_nodes(model, (new for node in flattened.proto.graph.node for new in _modern(node, ranks, model)))
    for entry in result.proto.opset_import:
        if entry.domain in ("", "ai.onnx"):
            entry.version = OLDEST_OPSET
    return result


def _on_matrices(node: onnx.NodeProto, model: Model) -> Iterator[onnx.NodeProto]:
    """Gemm once took an input of any rank, as Caffe2's dense layer does, and flattened all but its first axis."""
    settings = attributes_of(node)
    if node.op_type != "Gemm" or settings.get("transA") or node.input[0] in model.initializers:
        yield node
        return
    rows = step_after(node, "flattened")
    yield make_node("Flatten", node.input[:1], [rows], axis=1)
    yield make_node("Gemm", [rows, *node.input[1:]], node.output, node.name, **settings)


def _modern(node: onnx.NodeProto, ranks: Mapping[str, int], model: Model) -> Iterator[onnx.NodeProto]:
    kind, operands, settings = node.op_type, list(node.input), attributes_of(node)
    if node.domain not in ("", "ai.onnx"):
        yield node
        return
    # The second operand used to line up with the first from `axis` on. Now the last axes line up.
    axis = settings.pop("axis", None) if kind in _BROADCASTING else None
    if kind == "PRelu":
        axis = 1
    if axis is not None:
        if not set(operands) <= ranks.keys():
            message = f"this {kind} broadcasts from an axis, and the ranks of its operands are not known"
            raise error("unconvertible", message, model.name, node=node_label(node))
        first, second = (ranks[name] for name in operands)
        if first and (missing := first - axis % first - second) > 0:
            aligned = step_after(node, "aligned")
            yield make_node("Unsqueeze", operands[1:], [aligned], axes=range(second, second + missing))
            operands[1] = aligned
    if kind == "Reshape" and "shape" in settings:
        operands.append(step_after(node, "shape"))
        shape = onnx.numpy_helper.from_array(np.array(settings.pop("shape"), np.int64))
        yield make_node("Constant", [], operands[1:], value=shape)
    if kind == "Concat":
        settings.setdefault("axis", 1)
    if kind == "Pad" and "paddings" in settings:
        settings["pads"] = settings.pop("paddings")
    if kind == "Cast" and isinstance(settings.get("to"), str):
        settings["to"] = onnx.TensorProto.DataType.Value(settings["to"].upper())
    if kind == "Selu" and model.opset < 6:
        settings = {"alpha": 1.6732, "gamma": 1.0507} | settings
    kept = {name: value for name, value in settings.items() if name not in _DROPPED}
    yield make_node(kind, operands, node.output, node.name, **kept)
