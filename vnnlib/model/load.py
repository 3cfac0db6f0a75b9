"""From a file to a ModelProto with all its data, or to a message that says what the file is instead."""

import math
import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import external_data_helper

from vnnkit import spec
from vnnkit.diagnostics import Finding, VnnkitError, error, past_limit
from vnnkit.files import PathLike, locate, read_bytes
from vnnkit.kinds import neighbour_finding

# What else a file named like a model turns out to be: offset, signature, code and description.
_IMPOSTORS = (
    (0, b"version https://git-lfs", "lfs-pointer", "a Git LFS pointer, not the model; run `git lfs pull`"),
    (257, b"ustar", "not-onnx", "a tar archive, not an ONNX model; unpack it"),
    (0, b"PK\x03\x04", "not-onnx", "a zip archive, such as a PyTorch or Keras file, not an ONNX model"),
    (0, b"\x1f\x8b", "not-onnx", "gzipped twice"),
    (0, b"\x89HDF", "not-onnx", "an HDF5 file, not an ONNX model"),
)


def load_proto(path: PathLike) -> onnx.ModelProto:
    data = read_bytes(path)
    if foreign := neighbour_finding(path, data):
        raise VnnkitError(foreign)
    for offset, signature, code, description in _IMPOSTORS:
        if data.startswith(signature, offset):
            raise error(code, f"this file is {description}", path)
    try:
        proto = onnx.ModelProto.FromString(data)
    except DecodeError:
        raise error("not-onnx", "this file is not an ONNX model, or is cut short", path) from None
    if not proto.graph.output:
        raise error("not-onnx", "this file is empty" if not data else "this file holds no ONNX graph", path)
    if any(math.prod(tensor.dims) > spec.limit("weights") for _, tensor in stored_tensors(proto.graph)):
        raise past_limit("weights", path)
    if missing := list(_load_external_data(proto, Path(path))):
        raise VnnkitError(*missing)
    return proto


def all_nodes(graph: onnx.GraphProto) -> Iterator[onnx.NodeProto]:
    """Nodes of the graph and of the graphs inside them."""
    for node in graph.node:
        yield node
        for attribute in node.attribute:
            for inner in [attribute.g] if attribute.HasField("g") else attribute.graphs:
                yield from all_nodes(inner)


def node_label(node: onnx.NodeProto) -> str:
    return node.name or (node.output[0] if node.output else node.op_type)


def stored_tensors(graph: onnx.GraphProto) -> Iterator[tuple[str, onnx.TensorProto]]:
    yield from ((tensor.name, tensor) for tensor in graph.initializer)
    for node in graph.node:
        for attribute in node.attribute:
            if attribute.HasField("t"):
                yield node_label(node), attribute.t
            elif attribute.HasField("g"):
                yield from stored_tensors(attribute.g)


def external_files(data: bytes) -> set[str]:
    """The locations that a serialised model names, whatever they are."""
    try:
        tensors = stored_tensors(onnx.ModelProto.FromString(data).graph)
        return {entry.value for _, tensor in tensors for entry in tensor.external_data if entry.key == "location"}
    except DecodeError:
        return set()


def model_files(models: object) -> Iterator[Path]:
    """The files that a model is read from, or each model of a mapping or list. A model in memory has none."""
    if isinstance(models, Mapping | list | tuple):
        for model in models.values() if isinstance(models, Mapping) else models:
            yield from model_files(model)
    elif isinstance(models, str | os.PathLike):
        path = Path(models)
        yield path
        yield from getattr(models, "further_files", ())  # A path that carries options for reading it may name more.
        if path.is_dir():
            yield from (path / "saved_model.pb", *path.glob("variables/*"))
        elif locate(path).is_file():
            yield from (path.parent / name for name in external_files(read_bytes(path)) if "\0" not in name)


def _load_external_data(proto: onnx.ModelProto, path: Path) -> Iterator[Finding]:
    reported = set()
    for name, tensor in stored_tensors(proto.graph):
        if external_data_helper.uses_external_data(tensor):
            location = {entry.key: entry.value for entry in tensor.external_data}.get("location")
            try:
                # onnx refuses a location outside the model's folder.
                external_data_helper.load_external_data_for_tensor(tensor, str(path.parent))
            except (OSError, ValueError, onnx.checker.ValidationError) as fault:
                if location not in reported:
                    reported.add(location)
                    yield Finding("external-data", f"cannot read `{location}`: {fault}", str(path), node=name)
            tensor.data_location = onnx.TensorProto.DEFAULT
            del tensor.external_data[:]
