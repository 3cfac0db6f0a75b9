"""Operators that only move elements. onnxruntime itself says where each one goes."""

import math

import numpy as np
import onnx

from vnnkit.verifier.lowering.builder import UnsupportedError, Value
from vnnkit.verifier.lowering.call import Call, Lower


def _reshape(call: Call) -> Value:
    for place in range(1, len(call.operands)):
        call.constant(place)
    return call[0].reshape(call.shape)


def _dropout(call: Call) -> list[Value]:
    if call.given(2) and call.constant(2).any():
        raise UnsupportedError("training mode")
    return [call[0]]


def _moved(call: Call, node: onnx.NodeProto | None = None, fill: Value | None = None) -> list[Value]:
    """Run the node on the positions of the elements, from 1. Zero stands for `fill`."""
    data = range(len(call.operands)) if call.node.op_type == "Concat" else range(1)
    pool = [np.zeros(1) if fill is None else fill, *(call[place] for place in data)]
    ends = np.cumsum([math.prod(value.shape) for value in pool])
    dtype = np.float32 if ends[-1] < 2**24 else np.float64
    operands = [np.arange(ends[at], ends[at + 1], dtype=dtype).reshape(call[at].shape) for at in data]
    is_fill = call.node.op_type == "Pad"
    others = [
        call.constant(place) if call.given(place) and not (is_fill and place == 2) else None
        for place in range(len(data), len(call.operands))
    ]
    results = call.model.run_node(node or call.node, [*operands, *others])
    return [call.build.pick(pool, positions.astype(np.int64)) for positions in results]


def _pad(call: Call) -> list[Value]:
    node = onnx.NodeProto()
    node.CopyFrom(call.node)
    for attribute in node.attribute:
        if attribute.name == "value":
            attribute.f = 0
    return _moved(call, node, call[2] if call.given(2) else np.array(call.attribute("value", 0.0), call.dtype))


def _resize(call: Call) -> list[Value]:
    if call.attribute("mode", "nearest") != "nearest" or call.attribute("extrapolation_value", 0.0):
        raise UnsupportedError("a mode other than nearest")
    return _moved(call)


_RESHAPES = ["Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze"]
_MOVES = ["Concat", "DepthToSpace", "Expand", "Gather", "GatherElements", "GatherND", "Slice", "SpaceToDepth"]

OPERATORS: dict[str, Lower] = {
    **dict.fromkeys(_RESHAPES, _reshape),
    **dict.fromkeys([*_MOVES, "Split", "Tile", "Transpose"], _moved),
    "Dropout": _dropout,
    "Pad": _pad,
    "Resize": _resize,
    "Upsample": _resize,
    "Shape": lambda call: call.example,
    "Size": lambda call: call.example,
}
