"""Constant nodes and copies of weights as initializers, so that all weights are found in one place."""

import numpy as np
import onnx
from onnx import numpy_helper

from vnnkit.model.attributes import attributes_of

_TYPES = {"value_float": np.float32, "value_floats": np.float32, "value_int": np.int64, "value_ints": np.int64}


def with_constants_stored(proto: onnx.ModelProto) -> onnx.ModelProto:
    """The same model, which is the same object if it has no such node."""
    outputs = {value.name for value in proto.graph.output}
    initializers = {tensor.name: tensor for tensor in proto.graph.initializer}
    stored = {}
    for node in proto.graph.node:
        if not node.output or node.output[0] in outputs:
            continue
        # PyTorch stores equal weights once, and copies them with Identity.
        if node.op_type == "Identity" and node.input and node.input[0] in initializers:
            stored[node.output[0]] = numpy_helper.to_array(initializers[node.input[0]])
        elif node.op_type == "Constant":
            for kind, value in attributes_of(node).items():
                if kind == "value":
                    stored[node.output[0]] = numpy_helper.to_array(value)
                elif kind in _TYPES:
                    stored[node.output[0]] = np.array(value, _TYPES[kind])
    if not stored:
        return proto
    result = onnx.ModelProto()
    result.CopyFrom(proto)
    del result.graph.node[:]
    result.graph.node.extend(node for node in proto.graph.node if stored.keys().isdisjoint(node.output))
    result.graph.initializer.extend(numpy_helper.from_array(array, name) for name, array in stored.items())
    # Before IR version 4, each initializer had to be an input too.
    result.ir_version = max(proto.ir_version, 4)
    return result
