"""The operators of `ai.onnx.ml` that scikit-learn's exports put around a network, as standard operators."""

from collections.abc import Callable, Iterator

import numpy as np
import onnx
from numpy.typing import ArrayLike
from onnx.helper import make_node

from vnnkit.converters.repair.editing import step_after, with_nodes
from vnnkit.model.attributes import attributes_of
from vnnkit.model.load import node_label
from vnnkit.model.model import Model

DOMAIN = "ai.onnx.ml"
_TRANSFORMS = {"NONE": "Identity", "SOFTMAX": "Softmax", "LOGISTIC": "Sigmoid"}

Nodes = Iterator[onnx.NodeProto]


def without_zip_maps(model: Model) -> Model:
    """ZipMap only labels each probability with its class, so the tensor can stand for the dictionaries."""
    nodes = [
        make_node("Identity", node.input, node.output, node.name) if node.op_type == "ZipMap" else node
        for node in model.proto.graph.node
    ]
    return with_nodes(model, nodes)


def in_standard_operators(model: Model) -> Model:
    """Nodes that have no such form, such as trees, stay as they are."""
    nodes = []
    for node in model.proto.graph.node:
        expand = _EXPANSIONS.get(node.op_type) if node.domain == DOMAIN else None
        nodes += (list(expand(node, model)) if expand else []) or [node]
    return with_nodes(model, nodes)


def _constant(name: str, values: ArrayLike, dtype: type = np.float32) -> onnx.NodeProto:
    return make_node("Constant", [], [name], value=onnx.numpy_helper.from_array(np.asarray(values, dtype)))


def _as_float(node: onnx.NodeProto) -> onnx.NodeProto:
    """These operators take any numbers, and give float32."""
    return make_node("Cast", node.input[:1], [step_after(node, "float")], to=onnx.TensorProto.FLOAT)


def _scaler(node: onnx.NodeProto, model: Model) -> Nodes:
    """`(x - offset) * scale`, for each feature or for all."""
    settings = attributes_of(node)
    offset, scale, centred = (step_after(node, step) for step in ("offset", "scale", "centred"))
    yield (cast := _as_float(node))
    yield _constant(offset, settings.get("offset", [0]))
    yield _constant(scale, settings.get("scale", [1]))
    yield make_node("Sub", [cast.output[0], offset], [centred])
    yield make_node("Mul", [centred, scale], node.output, node_label(node))


def _linear(node: onnx.NodeProto, rows: int, output: str) -> Nodes:
    settings = attributes_of(node)
    weights, bias, scores = (step_after(node, step) for step in ("coefficients", "intercepts", "scores"))
    yield (cast := _as_float(node))
    yield _constant(weights, np.reshape(settings["coefficients"], (rows, -1)))
    yield _constant(bias, settings.get("intercepts") or [0] * rows)
    yield make_node("Gemm", [cast.output[0], weights, bias], [scores], node_label(node), transB=1)
    yield make_node(_TRANSFORMS[settings.get("post_transform", "NONE")], [scores], [output])


def _has_rows(node: onnx.NodeProto, rows: int) -> bool:
    count = len(attributes_of(node).get("coefficients", ()))
    return rows > 0 and count > 0 and count % rows == 0


def _linear_regressor(node: onnx.NodeProto, model: Model) -> Nodes:
    settings = attributes_of(node)
    rows = settings.get("targets", 1)
    if settings.get("post_transform", "NONE") == "NONE" and _has_rows(node, rows):
        yield from _linear(node, rows, node.output[0])


def _linear_classifier(node: onnx.NodeProto, model: Model) -> Nodes:
    """Its scores. The label still comes from the operator itself, and so costs nothing unless it is wanted."""
    settings = attributes_of(node)
    rows = len(settings.get("intercepts", ()))
    if rows > 1 and settings.get("post_transform", "NONE") in _TRANSFORMS and _has_rows(node, rows):
        yield from _linear(node, rows, node.output[1])
        label = onnx.NodeProto()
        label.CopyFrom(node)
        label.name, label.output[1] = node.output[0], step_after(node, "unused")
        yield label


def _feature_extractor(node: onnx.NodeProto, model: Model) -> Nodes:
    """A fixed choice of columns."""
    data, places = node.input
    if places in model.initializers and data not in model.initializers:
        columns = step_after(node, "columns")
        yield _constant(columns, onnx.numpy_helper.to_array(model.initializers[places]).ravel(), np.int64)
        yield make_node("Gather", [data, columns], node.output, node.name, axis=-1)


_EXPANSIONS: dict[str, Callable[[onnx.NodeProto, Model], Nodes]] = {
    "ArrayFeatureExtractor": _feature_extractor,
    "LinearClassifier": _linear_classifier,
    "LinearRegressor": _linear_regressor,
    "Scaler": _scaler,
}
