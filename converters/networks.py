"""The one way in for a network: ONNX as it is, and any other format or a live model through a conversion."""

from dataclasses import replace
from typing import Any, Protocol

from vnnkit.converters.formats.registry import is_onnx
from vnnkit.converters.source import OLDEST_OPSET, reading_of
from vnnkit.diagnostics import Finding
from vnnkit.model.model import Model, ModelLike, load_model, open_model


class LiveModel(Protocol):
    """A model of PyTorch, Keras or TensorFlow, in memory."""

    def __call__(self, *inputs: Any, **options: Any) -> Any: ...


NetworkLike = ModelLike | LiveModel


def load_network(source: NetworkLike, *, shape_hint: tuple[int, ...] | None = None, **options: Any) -> Model:
    """The network as an ONNX model that runs. The options are the fields of `Reading`.

    Another format is converted with all its operators kept, and compared with its source.
    `shape_hint` is the input's shape according to a query or a sample, for a model that does not record it.
    """
    reading = reading_of(source, **options)
    if is_onnx(source, reading.format):
        return _repaired(load_model(source), reading.output_tensor)
    from vnnkit.converters.convert import in_memory, read_source, rewritten

    result = rewritten(read_source(source, replace(reading, shape_hint=shape_hint)), profile="vnncomp")
    result.compare(result.written(), "the converted model")
    note = Finding("converted", f"this is {result.description}, converted to ONNX in memory", result.model.name)
    return Model(in_memory(result.model), result.model.name, (*result.findings, note))


def _repaired(model: Model, output_tensor: str | None) -> Model:
    """Most models need nothing, and then the repairs are not even imported."""
    is_standard = all(node.domain in ("", "ai.onnx") for node in model.proto.graph.node)
    if is_standard and model.opset >= OLDEST_OPSET and output_tensor is None:
        return model
    from vnnkit.converters.repair.repair import runnable, standard

    return standard(runnable(model, output_tensor))


def open_network(source: NetworkLike, shape_hint: tuple[int, ...] | None = None) -> Model:
    """For `check`, which reports faults: as `load_network`, but whole ONNX models are not repaired."""
    reading = reading_of(source)
    if reading.output_tensor is None and is_onnx(source, reading.format):
        return open_model(source)
    return load_network(source, shape_hint=shape_hint)
