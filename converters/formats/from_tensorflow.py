"""TensorFlow's SavedModels, frozen graphs and functions, through tf2onnx."""

import logging
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf
from tensorflow.core.protobuf import saved_model_pb2

from vnnkit.converters.formats.tensorflow_trust import inspect_frozen, inspect_saved
from vnnkit.converters.source import Reading, Source, blaming, fixed_shape, with_weights
from vnnkit.diagnostics import error, need
from vnnkit.files import read_bytes
from vnnkit.kinds import SAVED_MODEL
from vnnkit.model.model import Array, Model

_OPSET = 17
_NOT_OUTPUTS = ("Const", "NoOp", "Placeholder", "PlaceholderWithDefault", "Assert")


def read(subject: Any, reading: Reading) -> Source:
    name = str(subject) if isinstance(subject, Path) else f"<{type(subject).__name__}>"
    with blaming("TensorFlow cannot load this model", name):
        if isinstance(subject, Path) and (subject.is_dir() or subject.name == SAVED_MODEL):
            folder = subject if subject.is_dir() else subject.parent
            graphs = saved_model_pb2.SavedModel.FromString(read_bytes(folder / SAVED_MODEL)).meta_graphs
            for graph in () if reading.trust else graphs:
                inspect_saved(graph, name)
            subject = tf.saved_model.load(str(folder))
        elif isinstance(subject, Path):
            subject = tf.compat.v1.GraphDef.FromString(read_bytes(subject))
            if not reading.trust:
                inspect_frozen(subject, name)
        call, inputs = (
            _frozen(subject, name) if isinstance(subject, tf.compat.v1.GraphDef) else _callable(subject, name)
        )
    shapes = [fixed_shape(name, None if each.shape.rank is None else each.shape.as_list(), reading) for each in inputs]
    return function_source(call, "a TensorFlow model", shapes, [each.dtype.name for each in inputs], name)


def _frozen(graph: Any, name: str) -> tuple[Callable[..., Any], list[Any]]:
    """From its placeholders to the nodes that nothing uses."""
    used = {each.lstrip("^").partition(":")[0] for node in graph.node for each in node.input}
    inputs = [f"{node.name}:0" for node in graph.node if node.op == "Placeholder" and node.name in used]
    outputs = [f"{node.name}:0" for node in graph.node if node.name not in used and node.op not in _NOT_OUTPUTS]
    if not inputs or not outputs:
        raise error("bad-model", "this is not a frozen graph with an input and an output", name)
    function = tf.compat.v1.wrap_function(lambda: tf.graph_util.import_graph_def(graph, name=""), []).prune(
        inputs, outputs
    )
    return function, function.inputs[: len(inputs)]


def _callable(subject: Any, name: str) -> tuple[Callable[..., Any], list[Any]]:
    if signatures := dict(getattr(subject, "signatures", {})):
        if "serving_default" not in signatures and len(signatures) > 1:
            raise error("bad-model", f"none of the signatures {', '.join(signatures)} is the default", name)
        function = signatures.get("serving_default") or signatures.popitem()[1]
        keywords = dict(sorted(function.structured_input_signature[1].items()))

        def call(*inputs: Any, _owner: Any = subject) -> Any:
            """`_owner` keeps the loaded object, and with it the variables, alive."""
            return function(**dict(zip(keywords, inputs, strict=True)))

        return call, list(keywords.values())
    for each in (subject, subject.__call__):
        if inputs := getattr(each, "input_signature", None) or getattr(each, "structured_input_signature", [()])[0]:
            return subject, list(inputs)
    return subject, [tf.TensorSpec(None, tf.float32)]


def function_source(
    call: Callable[..., Any], description: str, shapes: Sequence[tuple[int, ...]], dtypes: Sequence[str], name: str
) -> Source:
    signature = [
        tf.TensorSpec(shape, dtype, f"input{at}") for at, (shape, dtype) in enumerate(zip(shapes, dtypes, strict=True))
    ]

    def joined(*inputs: Any) -> list[Any]:
        return tf.nest.flatten(call(*inputs))

    function = tf.function(joined, input_signature=signature, autograph=False)

    def run(inputs: Sequence[Array]) -> list[Array]:
        with blaming("TensorFlow cannot run this model", name):
            return [each.numpy() for each in function(*inputs)]

    def export() -> Model:
        tf2onnx = need("tf2onnx", "tensorflow")
        logging.getLogger("tf2onnx").setLevel(logging.CRITICAL)
        with (
            warnings.catch_warnings(action="ignore"),
            blaming("tf2onnx cannot export this model", name, code="unconvertible"),
        ):
            return with_weights(tf2onnx.convert.from_function(function, signature, _OPSET)[0], name)

    return Source(description, shapes, list(map(np.dtype, dtypes)), run, export)
