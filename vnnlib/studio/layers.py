"""The settings of each operator of the table, and the weights that it needs."""

import math
import re
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper

from vnnkit import spec
from vnnkit.diagnostics import error, past_limit
from vnnkit.model.attributes import attributes_of
from vnnkit.model.model import Array

Shape = tuple[int, ...]

SIZE, OTHER, OWN_WEIGHTS = "outputs", "with", "(its own weights)"
_WINDOW = {"kernel_shape": (2,), "strides": (1,), "pads": (0, 0)}
# A tuple is repeated for each spatial axis.
_ATTRIBUTES: dict[str, dict[str, Any]] = {
    "Conv": {**_WINDOW, "kernel_shape": (3,), "pads": (1, 1), "dilations": (1,), "group": 1},
    "AveragePool": {**_WINDOW, "strides": (2,), "count_include_pad": 0},
    "MaxPool": {**_WINDOW, "strides": (2,)},
    "Gemm": {"alpha": 1.0, "beta": 1.0},
    "Elu": {"alpha": 1.0},
    "Celu": {"alpha": 1.0},
    "LeakyRelu": {"alpha": 0.01},
    "Softmax": {"axis": 1},
    "Concat": {"axis": 1},
    "Flatten": {"axis": 1},
    "BatchNormalization": {"epsilon": 1e-5},
    "LRN": {"size": 3, "alpha": 1e-4, "beta": 0.75, "bias": 1.0},
}
_OPERAND = {"Reshape": "shape", "Unsqueeze": "axes"}
_JOINS = ("Add", "Sub", "Concat")


def check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > spec.limit("elements"):
        raise past_limit("elements")


def _drawn(shape: Sequence[int], fan_in: int, dtype: Any) -> Array:
    check_size(shape)
    return np.random.default_rng().uniform(-1, 1, shape).astype(dtype) / math.sqrt(fan_in)


def _width_axis(node: onnx.NodeProto, weights: Mapping[str, Array]) -> int | None:
    """The axis of a layer's weights that counts its outputs."""
    if len(node.input) < 2 or node.input[1] not in weights or attributes_of(node).get("transA"):
        return None
    is_matrix = weights[node.input[1]].ndim == 2
    return {"Conv": 0, "Gemm": 1 - attributes_of(node).get("transB", 0), "MatMul": 1 if is_matrix else None}.get(
        node.op_type
    )


def refitted(
    node: onnx.NodeProto, shape: Shape, weights: Mapping[str, Array], dtype: Any, width: int | None = None
) -> dict[str, Array]:
    """Fresh values for those of the node's weights that do not fit an input of this shape."""
    kind, attributes, wanted = node.op_type, attributes_of(node), {}
    if (axis := _width_axis(node, weights)) is not None and shape:
        old = weights[node.input[1]]
        width = width or old.shape[axis]
        if kind == "Conv" and len(shape) > 2:
            rest = (max(shape[1] // attributes.get("group", 1), 1), *attributes.get("kernel_shape", old.shape[2:]))
            wanted = {1: (width, *rest), 2: (width,)}
        elif kind != "Conv":
            wanted = {1: (shape[-1], width)[:: 1 if axis else -1], 2: (width,)}
    elif kind == "BatchNormalization" and len(shape) > 1:
        wanted = dict.fromkeys(range(1, 5), (shape[1],))
    elif kind in ("Add", "Sub") and node.input[1] in weights and weights[node.input[1]].ndim == 1:
        wanted = {1: shape[-1:]}
    fresh = {}
    for place, needed in wanted.items():
        if place < len(node.input) and (old := weights.get(node.input[place], np.zeros(needed))).shape != needed:
            is_bias = len(needed) == 1
            if not (is_bias and kind in ("Gemm", "Add", "Sub") and old.size in (1, *needed)):
                constant = np.full(needed, float(kind == "BatchNormalization" and place in (1, 4)), dtype)
                fresh[node.input[place]] = (
                    constant if is_bias else _drawn(needed, math.prod(needed) // (width or 1), dtype)
                )
    return fresh


def _defaults(kind: str, rank: int) -> dict[str, Any]:
    listed = _ATTRIBUTES.get(kind, {}).items()
    return {key: list(value * max(rank - 2, 1)) if isinstance(value, tuple) else value for key, value in listed}


def new_layer(
    kind: str, name: str, source: str, shape: Shape, dtype: Any, opset: int
) -> tuple[onnx.NodeProto, dict[str, Array]]:
    """Its weights have only their number of outputs right; `refitted` does the rest."""
    attributes: dict[str, Any] = _defaults(kind, len(shape)) | ({"transB": 1} if kind == "Gemm" else {})
    operands = {
        "Gemm": [np.zeros((10, 0), dtype), np.zeros(10, dtype)],
        "MatMul": [np.zeros((0, 10), dtype)],
        "Conv": [np.zeros((8, 0), dtype), np.zeros(8, dtype)],
        "BatchNormalization": [np.zeros(0, dtype)] * 4,
        "Add": [np.zeros(shape[-1:], dtype)],
        "Sub": [np.zeros(shape[-1:], dtype)],
        "Reshape": [np.array([1, -1])],
        "Unsqueeze": [np.array([1])] * (opset >= 13),
    }.get(kind, [])
    attributes |= {"axes": [1]} if kind == "Unsqueeze" and opset < 13 else {}
    weights = {f"{name}.{place}": value for place, value in enumerate(operands, 1)}
    return helper.make_node(
        kind, [source, *weights, *[source] * (kind == "Concat")], [name], name, **attributes
    ), weights


def settings_of(node: onnx.NodeProto, weights: Mapping[str, Array], rank: int) -> dict[str, str]:
    """As text, by name. Attributes that are left out show ONNX's defaults."""
    kind, found = node.op_type, {}
    if (axis := _width_axis(node, weights)) is not None:
        found[SIZE] = weights[node.input[1]].shape[axis]
    if kind in _JOINS and len(node.input) == 2 and node.input[0] not in weights:
        found[OTHER] = OWN_WEIGHTS if node.input[1] in weights else node.input[1]
    if kind in _OPERAND and node.input[1:] and node.input[1] in weights:
        found[_OPERAND[kind]] = weights[node.input[1]].tolist()
    usual = _defaults(kind, rank) | {"strides": [1] * (rank - 2), "pads": [0] * 2 * (rank - 2)}
    given = {
        key: value
        for key, value in attributes_of(node).items()
        if isinstance(value, int | float | list) and not key.startswith("trans")
    }
    shown = [
        key
        for key in _ATTRIBUTES.get(kind, ())
        if key not in ("kernel_shape", "axis") and (key != "pads" or "auto_pad" not in attributes_of(node))
    ]
    found |= {
        key: given.get(key, usual.get(key))
        for key in dict.fromkeys([*(k for k in usual if k in given or k in shown), *given])
    }
    return {
        key: value if isinstance(value, str) else ", ".join(f"{each:.7g}" for each in np.ravel(value))
        for key, value in found.items()
    }


def edited_layer(
    old: onnx.NodeProto,
    settings: Mapping[str, str],
    weights: Mapping[str, Array],
    shape: Shape,
    spare: str,
    sources: Sequence[str],
) -> tuple[onnx.NodeProto, dict[str, Array]]:
    """Only the settings that differ are touched. `spare` is a free name for new weights."""
    before, attributes, operands, fresh = settings_of(old, weights, len(shape)), attributes_of(old), list(old.input), {}
    dtype, width = next((each.dtype for each in weights.values() if each.dtype.kind == "f"), np.float32), None
    for key, text in settings.items():
        if text == before[key]:
            continue
        if key == OTHER:
            operands[1] = text if text in sources else spare
            fresh = (
                {} if text in sources else {spare: np.zeros(shape if old.op_type == "Concat" else shape[-1:], dtype)}
            )
            continue
        like = attributes.get(key, _defaults(old.op_type, len(shape)).get(key, 1 if key == SIZE else [1]))
        values = read_numbers(key, text, like)
        if key == SIZE:
            width = values
        elif key == _OPERAND.get(old.op_type) and len(operands) > 1:
            operands[1], fresh = spare, {spare: np.array(values)}
        else:
            attributes[key] = values
    node = helper.make_node(old.op_type, operands, old.output, old.name, **attributes)
    return node, fresh | (refitted(node, shape, weights, dtype, width) if width else {})


def read_numbers(key: str, text: str, like: Any) -> Any:
    try:
        values = [
            (float if isinstance(like, float) else int)(word) for word in re.split(r"[,x×\s]+", text.strip("[]() "))
        ]
    except ValueError:
        values = []
    least = (
        1
        if key in (SIZE, "kernel_shape", "strides", "dilations", "group", "size")
        else 0
        if key == "pads"
        else -(10**6)
    )
    if (
        not values
        or not all(least <= value <= 10**6 for value in values)
        or (len(values) > 1 and not isinstance(like, list))
    ):
        raise error("bad-argument", f"`{text}` is no value for {key}")
    return values if isinstance(like, list) else values[0]
