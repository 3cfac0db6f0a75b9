"""ONNX as a source, and as the file that is written."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from vnnkit.converters.repair.repair import runnable, standard
from vnnkit.converters.source import Reading, Source, fixed_shape, runner, with_weights
from vnnkit.diagnostics import error
from vnnkit.model.model import Model, load_model

_GRAPH, _INITIALIZER, _RAW_DATA = 7, 5, 9
_LARGEST_FILE = 2**31 - 1


def read(subject: Any, reading: Reading) -> Source:
    loaded = load_model(subject)
    model = replace(with_weights(loaded.proto, loaded.name, loaded.fed), findings=loaded.findings)
    if not model.inputs or not all(port.element_type for port in model.inputs):
        raise error("unconvertible", "the model has no input, or one that is not a tensor", model.name)
    shapes = [fixed_shape(model.name, port.shape, reading) for port in model.inputs]
    return source_of(model, shapes, reading.output_tensor)


def source_of(model: Model, shapes: Sequence[tuple[int, ...]], output_tensor: str | None) -> Source:
    """onnxruntime runs scikit-learn's operators themselves, which checks their standard forms."""
    model = runnable(model, output_tensor)
    return Source("ONNX", shapes, [port.dtype for port in model.inputs], runner(model), lambda: standard(model))


def _field(number: int, chunks: list[Any]) -> list[Any]:
    """A length-delimited field of a protobuf message."""
    length, head = sum(map(len, chunks)), bytearray([number << 3 | 2])
    while length > 0x7F:
        head.append(length & 0x7F | 0x80)
        length >>= 7
    return [bytes([*head, length]), *chunks]


def serialised(model: Model) -> list[Any]:
    """The file in pieces, with the fed weights as initializers. Going through protobuf would copy them three times."""
    head = onnx.ModelProto()
    head.CopyFrom(model.proto)
    del head.graph.input[len(model.inputs) :]

    def weights() -> Iterator[Any]:
        for name, array in model.fed.items():
            kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
            raw = np.ascontiguousarray(array, array.dtype.newbyteorder("<")).reshape(-1).view(np.uint8).data
            described = onnx.TensorProto(name=name, dims=array.shape, data_type=kind).SerializeToString()
            yield from _field(_INITIALIZER, [described, *_field(_RAW_DATA, [raw])])

    graph = _field(_GRAPH, [head.graph.SerializeToString(), *weights()])
    head.ClearField("graph")
    if sum(map(len, graph)) > _LARGEST_FILE:
        raise error("limit", "one ONNX file holds at most 2 GB", model.name)
    return [head.SerializeToString(), *graph]


def write(model: Model, path: Path, suffix: str) -> None:
    with path.open("wb") as stream:
        stream.writelines(serialised(model))
