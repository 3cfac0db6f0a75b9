"""New layers, and the settings of a layer as text."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from vnnkit.diagnostics import error
from vnnkit.model.attributes import attributes_with_defaults
from vnnkit.studio.document.weights import Shape, Weights, width_of

WIDTH = "outputs"
JOINS = ("Add", "Sub", "Concat")
# Settings that newer opsets hold in the second operand.
OPERAND = {"Reshape": "shape", "Unsqueeze": "axes", "Dropout": "ratio"}

_LARGEST = 10**6
_LEAST = dict.fromkeys([WIDTH, "kernel_shape", "strides", "dilations", "group", "size"], 1) | {"pads": 0}
# They say how the weights are laid out, or belong to training.
_HIDDEN = ("transA", "transB", "momentum", "training_mode", "storage_order", "spatial", "allowzero", "seed")


@dataclass(frozen=True)
class NewLayer:
    """Its float weights have only their number of outputs right, until they are fitted to its input."""

    node: onnx.NodeProto
    weights: dict[str, TensorProto]


def new_layer(kind: str, name: str, source: str, shape: Shape, element_type: int, opset: int) -> NewLayer:
    spatial, last = max(len(shape) - 2, 1), len(shape) - 1
    pooling = {"kernel_shape": [2] * spatial, "strides": [2] * spatial}
    attributes: dict[str, dict[str, Any]] = {
        "AveragePool": pooling,
        "Concat": {"axis": min(1, last)},
        "Conv": {"kernel_shape": [3] * spatial, "pads": [1, 1] * spatial},
        "Gemm": {"transB": 1},
        "LRN": {"size": 3},
        "MaxPool": pooling,
        "Softmax": {"axis": min(1, last)},
        "Unsqueeze": {"axes": [1]} if opset < 13 else {},
    }
    dtype = helper.tensor_dtype_to_np_dtype(element_type)
    operands = {
        "Add": [np.zeros(0, dtype)],
        "BatchNormalization": [np.zeros(0, dtype)] * 4,
        "Conv": [np.zeros((8, 0), dtype), np.zeros(8, dtype)],
        "Dropout": [np.array(0.5, np.float32)] if opset >= 12 else [],
        "Gemm": [np.zeros((10, 0), dtype), np.zeros(10, dtype)],
        "MatMul": [np.zeros((0, 10), dtype)],
        # A 0 keeps that axis, and with it the batch.
        "Reshape": [np.array([0, -1], np.int64)],
        "Sub": [np.zeros(0, dtype)],
        "Unsqueeze": [np.array([1], np.int64)] if opset >= 13 else [],
    }.get(kind, [])
    tensors = [numpy_helper.from_array(value, f"{name}.{place}") for place, value in enumerate(operands, 1)]
    inputs = [source, source] if kind == "Concat" else [source, *(tensor.name for tensor in tensors)]
    node = helper.make_node(kind, inputs, [name], name, **attributes.get(kind, {}))
    return NewLayer(node, {tensor.name: tensor for tensor in tensors})


def settings_of(node: onnx.NodeProto, weights: Weights, opset: int) -> dict[str, Any]:
    """Numbers and lists of numbers, by name. An attribute that is left out has ONNX's default."""
    kind, given = node.op_type, attributes_with_defaults(node, opset)
    found: dict[str, Any] = {WIDTH: width_of(node, weights)}
    if kind == "Conv" and node.input[1] in weights:
        found["kernel_shape"] = list(weights[node.input[1]].dims[2:])
    if kind in ("Conv", "AveragePool", "MaxPool"):
        kernel = given.get("kernel_shape") or found.get("kernel_shape", [])
        found |= {"kernel_shape": kernel, "strides": [1] * len(kernel)}
        if given.get("auto_pad") == "NOTSET":
            found["pads"] = [0, 0] * len(kernel)
        if kind == "Conv":
            found["dilations"] = [1] * len(kernel)
    if kind in OPERAND and node.input[1:] and node.input[1] in weights:
        found[OPERAND[kind]] = numpy_helper.to_array(weights[node.input[1]]).tolist()
    found |= dict(sorted(given.items()))
    return {key: value for key, value in found.items() if key not in _HIDDEN and _is_numeric(value)}


def _is_numeric(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and all(isinstance(each, int) for each in value)
    return isinstance(value, int | float)


def format_setting(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(str, value))
    return str(np.float32(value)).removesuffix(".0") if isinstance(value, float) else str(value)


def parse_setting(key: str, text: str, like: Any) -> Any:
    """A value of the same kind as `like`."""
    least = _LEAST.get(key, -_LARGEST)
    kind: type
    if isinstance(like, float):
        wanted, kind = "a number, with a point for decimals", float
    else:
        wanted, kind = f"{'whole numbers' if isinstance(like, list) else 'a whole number'} from {least:,} on", int
    try:
        values = [kind(word) for word in split_list(text)]
    except ValueError:
        values = []
    if not values or (len(values) > 1 and not isinstance(like, list)) or not all(least <= each for each in values):
        raise error("bad-argument", f"`{text}` is not {wanted}")
    if max(values) > _LARGEST:
        raise error("bad-argument", f"`{text}` is above {_LARGEST:,}")
    if key == "ratio" and not 0 <= values[0] < 1:
        raise error("bad-argument", "a ratio is at least 0, and below 1")
    if key in ("kernel_shape", "strides", "dilations", "pads") and len(values) == 1:
        return values * len(like)
    return values if isinstance(like, list) else values[0]


def split_list(text: str) -> list[str]:
    """Such as `1, 3`, `[1 3]` or `1 × 3`."""
    return re.split(r"(?:[,×\s]|(?<![a-zA-Z])x(?![a-zA-Z]))+", text.replace("−", "-").strip("[](), \t"))


def with_attribute(node: onnx.NodeProto, key: str, value: Any) -> onnx.NodeProto:
    changed = with_operands(node, list(node.input))
    own = next((each for each in changed.attribute if each.name == key), None)
    (changed.attribute.add() if own is None else own).CopyFrom(helper.make_attribute(key, value))
    return changed


def with_operands(node: onnx.NodeProto, operands: list[str]) -> onnx.NodeProto:
    changed = onnx.NodeProto()
    changed.CopyFrom(node)
    changed.input[:] = operands
    return changed
