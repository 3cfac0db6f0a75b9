"""What training starts from: new dense layers, or a model."""

import math
from collections.abc import Sequence
from contextlib import suppress
from itertools import pairwise
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from vnnkit import spec
from vnnkit.conformance.models.convert import convert_model
from vnnkit.converters.convert import in_memory
from vnnkit.converters.networks import NetworkLike, load_network
from vnnkit.diagnostics import VnnkitError, error, past_limit
from vnnkit.model.constants import with_constants_stored
from vnnkit.model.model import Model, Port
from vnnkit.training.scaling import ScaledGraph


def dense_layers(sizes: Sequence[int]) -> Any:
    if len(sizes) < 2 or min(sizes) < 1:
        raise error("bad-argument", "layer sizes are two or more positive numbers, from the inputs to the outputs")
    if sum(before * after for before, after in pairwise(sizes)) > spec.limit("weights"):
        raise past_limit("weights")
    layers = [layer for pair in pairwise(sizes) for layer in (nn.Linear(*pair), nn.ReLU())]
    return nn.Sequential(*layers[:-1]).eval()


def graph_of(source: NetworkLike) -> ScaledGraph:
    """The model's own graph if that is inside the table, and else a rewritten one with the same input and output."""
    loaded = load_network(source)
    model = Model(with_constants_stored(in_memory(loaded)), loaded.name)
    first, _ = model.only_ports()
    if first.shape is not None and None not in first.shape[1:]:
        with suppress(VnnkitError):
            return ScaledGraph(model)
    return ScaledGraph(Model(_with_ports(convert_model(model).proto, model), model.name))


def _with_ports(rewritten: onnx.ModelProto, source: Model) -> onnx.ModelProto:
    """With the source's names for its input and output, and with its batch axis if it can take a batch."""
    graph, originals = rewritten.graph, source.only_ports()
    names = {value.name: port.name for value, port in zip((graph.input[0], graph.output[0]), originals, strict=True)}
    inner = {name for node in graph.node for name in (*node.input, *node.output)} - names.keys()
    if inner.isdisjoint(names.values()):
        for value in (graph.input[0], graph.output[0]):
            value.name = names[value.name]
        for node in graph.node:
            for listed in (node.input, node.output):
                listed[:] = [names.get(name, name) for name in listed]
    if not all(port.shape and port.shape[0] is None for port in originals):
        return rewritten
    batched = onnx.ModelProto()
    batched.CopyFrom(rewritten)
    [declared] = [value for value in source.proto.graph.input if value.name == originals[0].name]
    for value in (batched.graph.input[0], batched.graph.output[0]):
        value.type.tensor_type.shape.dim[0].CopyFrom(declared.type.tensor_type.shape.dim[0])
    return batched if _runs_on_a_batch(Model(batched, source.name)) else rewritten


def _runs_on_a_batch(model: Model) -> bool:
    first, last = model.only_ports()
    pair = _two_samples(first)
    try:
        [together] = model.run({first.name: pair}, [last.name])
    except VnnkitError:
        return False
    alone = np.concatenate([model.predict(each) for each in pair])
    return together.shape == alone.shape and np.allclose(together, alone, 1e-3, 1e-4)


def sample_shape(port: Port) -> tuple[int, ...]:
    """Without the batch axis, if there is one."""
    shape = port.least_shape
    return shape[1:] if len(shape) > 1 and shape[0] == 1 else shape


def _two_samples(port: Port) -> Any:
    return np.random.default_rng(0).standard_normal((2, *sample_shape(port))).astype(port.dtype)


def batched(module: Any, port: Port) -> Any:
    """The module, made to take a batch of samples if its first axis is not one."""
    dtype = next(module.parameters()).dtype
    pair = torch.tensor(_two_samples(port), dtype=dtype)
    with suppress(RuntimeError, IndexError), torch.no_grad():
        alone = torch.stack([module(each.reshape(port.least_shape)).ravel() for each in pair])
        together = module(pair)
        if math.prod(together.shape) == alone.numel() and torch.allclose(together.reshape(2, -1), alone, 1e-3, 1e-4):
            return module
    return OneByOne(module, port.least_shape).eval()


class OneByOne(nn.Module):
    def __init__(self, inner: Any, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.inner, self._shape = inner, shape

    def forward(self, inputs: Any) -> Any:
        def one(sample: Any) -> Any:
            return self.inner(sample.reshape(self._shape))

        if torch.jit.is_tracing() or len(inputs) == 1:
            return one(inputs)
        return torch.vmap(one, randomness="different")(inputs)
