"""What a reader is given, and what it makes of a model."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from vnnkit import spec
from vnnkit.diagnostics import VnnkitError, error, past_limit
from vnnkit.model.model import Array, Model

Runner = Callable[[Sequence[Array]], Sequence[Array]]
Box = tuple[Array, Array]

# Smaller tensors stay in the graph, where shape inference can read them.
LARGE = 1024
# onnxruntime implements no earlier opset.
OLDEST_OPSET = 7
SHAPE_HINT = "give --input-shape, such as 1,3,32,32"


@dataclass(frozen=True)
class Reading:
    """How to read a model.

    `model` is `file.py:Class`, for a state dict. `bare` leaves out the clipping and scaling of a `.nnet` file.
    `output_tensor` is the output to keep, or the tensor to cut the graph at. `format` overrides the suffix.
    `shape_hint` is the input's shape according to a query or a sample, which counts only if the model does not say.
    """

    input_shape: tuple[int, ...] | None = None
    model: str | None = None
    trust: bool = False
    bare: bool = False
    output_tensor: str | None = None
    format: str | None = None
    shape_hint: tuple[int, ...] | None = None


@dataclass(frozen=True)
class ModelFile(os.PathLike[str]):
    """A path together with the command line's options for reading it."""

    path: str
    reading: Reading

    @property
    def further_files(self) -> list[Path]:
        """That of the class, for a state dict."""
        return [Path(self.reading.model.rpartition(":")[0])] if self.reading.model else []

    def __fspath__(self) -> str:
        return self.path

    def __str__(self) -> str:
        return self.path


def reading_of(source: object, **options: Any) -> Reading:
    """From a function's keyword arguments, where a shape may be any sequence and an output's place a number."""
    if isinstance(source, ModelFile):
        return source.reading
    if foreign := sorted(options.keys() - {field.name for field in fields(Reading)}):
        raise error("bad-argument", f"reading a model has no option `{foreign[0]}`")
    shape, output = options.get("input_shape"), options.get("output_tensor")
    shape, output = None if shape is None else tuple(shape), None if output is None else str(output)
    return Reading(**{**options, "input_shape": shape, "output_tensor": output})


@dataclass(frozen=True)
class Source:
    """`run` is the model in its own framework, from inputs of these `shapes` to its outputs.

    `export` gives the same as ONNX, with any operators. `region` is where the file says that its inputs lie.
    """

    description: str
    shapes: Sequence[tuple[int, ...]]
    dtypes: Sequence[np.dtype]
    run: Runner
    export: Callable[[], Model]
    region: Box | None = None


def fixed_shape(name: str, declared: Sequence[int | None] | None, reading: Reading) -> tuple[int, ...]:
    """A dynamic batch axis becomes 1. Any other needs `input_shape`, which may leave the batch axis out."""
    given = reading.input_shape
    if given is None and declared is not None and None not in declared[1:]:
        given = tuple(size or 1 for size in declared)
    if given is None and (given := reading.shape_hint) is None:
        raise error("bad-model", "the shape of the input is not fixed", name, hint=SHAPE_HINT)
    if declared is not None:
        given = (1, *given) if len(declared) == len(given) + 1 else given
        if len(given) != len(declared) or any(a not in (None, b) for a, b in zip(declared, given, strict=True)):
            raise error("bad-argument", f"the model's input has the shape {list(declared)}, not {list(given)}", name)
    if math.prod(given) > spec.limit("elements"):
        raise past_limit("elements", name)
    return given


def with_weights(proto: onnx.ModelProto, name: str, weights: Mapping[str, Array] | None = None) -> Model:
    """The model with these weights too, and with all large ones fed from outside. The proto is left as it is."""
    graph, given = proto.graph, weights or {}
    fed = {key: array for key, array in given.items() if array.size > LARGE}
    fed |= {t.name: onnx.numpy_helper.to_array(t) for t in graph.initializer if np.prod(t.dims) > LARGE}
    small = [tensor for tensor in graph.initializer if tensor.name not in fed]
    small += [onnx.numpy_helper.from_array(array, key) for key, array in given.items() if key not in fed]
    known = {*fed, *(tensor.name for tensor in small)}
    inputs = [value for value in graph.input if value.name not in known] + [port_for(key, fed[key]) for key in fed]
    slim = onnx.helper.make_graph(graph.node, "network", inputs, graph.output, small)
    kept = {name: getattr(proto, name) for name in ("opset_import", "functions", "producer_name", "producer_version")}
    return Model(onnx.ModelProto(graph=slim, ir_version=min(max(proto.ir_version, 4), 10), **kept), name, fed=fed)


def port_for(name: str, like: Array) -> onnx.ValueInfoProto:
    return onnx.helper.make_tensor_value_info(name, onnx.helper.np_dtype_to_tensor_dtype(like.dtype), like.shape)


def runner(model: Model) -> Runner:
    def run(inputs: Sequence[Array]) -> list[Array]:
        feeds = {port.name: value.astype(port.dtype) for port, value in zip(model.inputs, inputs, strict=True)}
        return model.run(feeds, [port.name for port in model.outputs])

    return run


@contextmanager
def blaming(what: str, name: str, hint: str | None = None, code: str = "bad-model") -> Iterator[None]:
    """A framework, or the user's own code, may raise anything."""
    try:
        yield
    except (VnnkitError, MemoryError):
        raise
    except Exception as fault:
        reason = " ".join(str(fault).split())[:400] or type(fault).__name__
        raise error(code, f"{what}: {reason}", name, hint=hint) from None


def untrusted(what: str, name: str) -> VnnkitError:
    return error("untrusted", f"loading this file would run {what}", name, hint="pass --trust if you trust its author")
