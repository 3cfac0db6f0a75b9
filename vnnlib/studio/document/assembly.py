"""From the parts of a network under edit to a model: to try it, and to save it."""

from collections import Counter
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper

from vnnkit.diagnostics import VnnkitError
from vnnkit.model.load import all_nodes
from vnnkit.model.model import Array, Model, Port
from vnnkit.studio.document.shapes import run_layers
from vnnkit.studio.document.weights import Shape, Weights

# An axis of any size has a name.
Axes = tuple[int | str, ...]


@dataclass(frozen=True, eq=False)
class Parts:
    """`frame` is the opened model without its nodes and weights: its names, declared shapes and metadata.

    `trained` has each weight as it was opened or trained, and `weights` as it is now.
    """

    frame: onnx.ModelProto
    inputs: Mapping[str, onnx.ValueInfoProto]
    outputs: tuple[str, ...]
    nodes: tuple[onnx.NodeProto, ...] = ()
    weights: Weights = field(default_factory=dict)
    trained: Weights = field(default_factory=dict)

    def uses(self) -> Counter[str]:
        """How often each tensor is read, or is an output."""
        graph = onnx.GraphProto(node=self.nodes)
        return Counter([*self.outputs, *(name for node in all_nodes(graph) for name in node.input if name)])


def axes_of(value: onnx.ValueInfoProto) -> Axes:
    dims = value.type.tensor_type.shape.dim
    return tuple(axis.dim_value if axis.dim_value > 0 else axis.dim_param or "?" for axis in dims)


def port_with(name: str, element_type: int, axes: Axes) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type, [None if size == "?" else size for size in axes])


class TrialRun(NamedTuple):
    """What comes of running a network on zeros or ones."""

    examples: dict[str, Array]
    shapes: dict[str, Shape]
    faults: dict[str, str]


# Only the latest few are kept: the history holds many networks, and each of these holds all its weights again.
@lru_cache(maxsize=2)
def try_running(parts: Parts) -> TrialRun:
    model = Model(_assembled(parts, [onnx.ValueInfoProto(name=name) for name in parts.outputs], []), "the network")
    faults: dict[str, str] = {}
    # An integer division fails on zeros.
    for fill in (0, 1):
        feeds = {port.name: np.full(port.least_shape, fill, port.dtype) for port in model.inputs}
        with suppress(VnnkitError):
            examples = model.trace(feeds) if parts.nodes else feeds
            if all(examples[name].size for name in parts.outputs if name in examples):
                break
    else:
        examples, faults = run_layers(model, feeds)
        stuck = [node.output[0] for node in parts.nodes if node.output[0] not in examples]
        faults = faults or {(stuck or [parts.nodes[-1].output[0]])[0]: "The network does not run from here on."}
    return TrialRun(examples, {name: tuple(value.shape) for name, value in examples.items()}, faults)


@lru_cache(maxsize=2)
def model_of(parts: Parts) -> Model:
    """What the opened file declared stays wherever it is still true."""

    trial = try_running(parts)

    def is_true(value: onnx.ValueInfoProto) -> bool:
        declared, shape = Port.of(value).shape, trial.shapes.get(value.name)
        if declared is None or shape is None:
            return shape is not None
        return len(declared) == len(shape) and all(a in (None, b) for a, b in zip(declared, shape, strict=True))

    graph = parts.frame.graph
    batch = axes_of(next(iter(parts.inputs.values())))[:1]
    # Once the batch axis is changed, what was declared of the other tensors' batch axes is out of date.
    keeps_batch = batch == next(axes_of(value) for value in graph.input if value.name in parts.inputs)[:1]
    declared = {value.name: value for value in graph.output if keeps_batch and is_true(value)}
    outputs = []
    for name in parts.outputs:
        example = trial.examples[name]
        is_batched = example.shape[:1] == (1,) and any(isinstance(size, str) for size in batch)
        axes = (*batch, *example.shape[1:]) if is_batched else example.shape
        outputs.append(declared.get(name, port_with(name, helper.np_dtype_to_tensor_dtype(example.dtype), axes)))
    inner = [value for value in graph.value_info if keeps_batch and is_true(value)]
    return Model(_assembled(parts, outputs, inner), "the network")


def _assembled(parts: Parts, outputs: list[onnx.ValueInfoProto], inner: list[onnx.ValueInfoProto]) -> onnx.ModelProto:
    proto, uses = onnx.ModelProto(), parts.uses()
    proto.CopyFrom(parts.frame)
    graph = proto.graph
    weights = {name: tensor for name, tensor in parts.weights.items() if uses[name]}
    # Old exporters list weights among the inputs. A changed weight is only stored, which needs IR version 4.
    listed = [
        parts.inputs.get(value.name, value)
        for value in parts.frame.graph.input
        if value.name in parts.inputs
        or (value.name in weights and weights[value.name] is parts.trained.get(value.name))
    ]
    if weights.keys() - {value.name for value in listed}:
        proto.ir_version = max(proto.ir_version, 4)
    del graph.input[:], graph.output[:], graph.value_info[:]
    graph.input.extend(listed)
    graph.output.extend(outputs)
    graph.value_info.extend(inner)
    graph.node.extend(parts.nodes)
    graph.initializer.extend(weights.values())
    return proto
