"""The `.nnet` text format: clip, normalise, dense ReLU layers, and scale back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path

import numpy as np
import onnx

from vnnkit.converters.reading import lowered_graph
from vnnkit.converters.source import Reading, Source, port_for, with_weights
from vnnkit.diagnostics import error
from vnnkit.files import read_source
from vnnkit.model.model import Array, Model
from vnnkit.verifier.network.activations import RELU
from vnnkit.verifier.network.graph import Affine, Node, Unary, ancestors

_NO_LIMIT = float(np.finfo(np.float32).max)
_MOST_WEIGHTS = 50_000_000
_HEADER_LINES = 7

Layer = tuple[Array, Array]


@dataclass(frozen=True)
class _Network:
    """`means` and `ranges` end with one entry for all outputs."""

    layers: list[Layer]
    lower: Array
    upper: Array
    means: Array
    ranges: Array

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        values = (
            np.clip(inputs[0].ravel().astype(np.float64), self.lower, self.upper) - self.means[:-1]
        ) / self.ranges[:-1]
        for depth, (weights, bias) in enumerate(self.layers):
            values = weights @ (np.maximum(values, 0) if depth else values) + bias
        return [values[None] * self.ranges[-1] + self.means[-1]]

    def export(self, name: str) -> Model:
        steps: list[tuple[str, list[Array]]] = [
            ("Max", [self.lower] * bool((self.lower > -_NO_LIMIT).any())),
            ("Min", [self.upper] * bool((self.upper < _NO_LIMIT).any())),
            ("Sub", [self.means[:-1]]),
            ("Div", [self.ranges[:-1]]),
        ]
        for depth, layer in enumerate(self.layers):
            steps += [("Relu", [])] * (depth > 0) + [("Gemm", list(layer))]
        steps += [("Mul", [self.ranges[-1:]]), ("Add", [self.means[-1:]])]
        nodes, weights, last = [], dict[str, Array](), "X"
        for number, (kind, operands) in enumerate(steps):
            if operands or kind == "Relu":
                own = {
                    f"w{number}_{place}": np.clip(each, -_NO_LIMIT, _NO_LIMIT).astype(np.float32)
                    for place, each in enumerate(operands)
                }
                settings = {"transB": 1} if kind == "Gemm" else {}
                nodes.append(onnx.helper.make_node(kind, [last, *own], [last := f"v{number}"], **settings))  # type: ignore[arg-type]
                weights |= own
        first = port_for("X", np.zeros((1, len(self.lower)), np.float32))
        graph = onnx.helper.make_graph(nodes, "network", [first], [onnx.ValueInfoProto(name=last)])
        return with_weights(
            onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)]), name, weights
        )


def read(path: Path, reading: Reading) -> Source:
    network = _parse(path)
    count, region = len(network.lower), (network.lower, network.upper)
    description = "the .nnet network, with its clipping and scaling"
    if reading.bare:
        region = tuple((side - network.means[:-1]) / network.ranges[:-1] for side in region)
        network, description = _bare(network.layers), "the bare .nnet layers, without clipping or scaling"
    bounded = np.abs(region).max() < 1e30
    export = lambda: network.export(str(path))  # noqa: E731
    return Source(description, [(1, count)], [np.dtype(np.float32)], network.run, export, region if bounded else None)


def _bare(layers: list[Layer]) -> _Network:
    count = layers[0][0].shape[1]
    return _Network(
        layers, np.full(count, -_NO_LIMIT), np.full(count, _NO_LIMIT), np.zeros(count + 1), np.ones(count + 1)
    )


def _parse(path: Path) -> _Network:
    lines = []
    for number, line in enumerate(read_source(path).text.splitlines(), 1):
        if words := re.sub(rb'[,;"]', b" ", line.partition(b"//")[0]).split():
            lines.append((number, words))
    rest = iter(lines)

    def numbers(what: str, count: int | None, finite: bool = True) -> Array:
        number, words = next(rest, (None, []))
        if number is None:
            raise error("bad-model", f"the file ends before {what}", path)
        try:
            values = np.array(list(map(float, words)))
        except ValueError:
            raise error(
                "bad-model", f"expected {what}, found text; a comment starts with //", path, line=number
            ) from None
        if count not in (None, len(values)) or np.isnan(values).any() or (finite and np.abs(values).max() > _NO_LIMIT):
            raise error(
                "bad-model",
                f"expected {count} finite numbers for {what}, found {len(values)} numbers",
                path,
                line=number,
            )
        return values

    depth, inputs, outputs, _ = numbers("the counts of layers, inputs, outputs and the widest layer", 4)
    sizes = numbers("the sizes of the layers", int(depth) + 1)
    if depth < 1 or (sizes[0], sizes[-1]) != (inputs, outputs) or (sizes < 1).any() or (sizes % 1).any():
        raise error("bad-model", "the sizes of the layers do not fit the first line", path, line=lines[1][0])
    numbers("the unused flag", None)
    lower, upper = (numbers(f"the inputs' {side}", int(inputs), finite=False) for side in ("minima", "maxima"))
    means, ranges = (numbers(f"the {what}", int(inputs) + 1) for what in ("means", "ranges"))
    if not ranges.all() or (lower > upper).any():
        raise error(
            "bad-model", "a range is zero, or a minimum is above its maximum", path, line=lines[_HEADER_LINES - 1][0]
        )
    layers = []
    for layer, (before, after) in enumerate(pairwise(map(int, sizes)), 1):
        weights = np.array([numbers(f"a row of weights of layer {layer}", before) for _ in range(after)])
        layers.append((weights, np.concatenate([numbers(f"a bias of layer {layer}", 1) for _ in range(after)])))
    if (extra := next(rest, None)) is not None:
        raise error("bad-model", "there are more lines than the layers need", path, line=extra[0])
    return _Network(layers, lower, upper, means, ranges)


def write(model: Model, path: Path, suffix: str) -> None:
    """Without clipping or scaling, so that it reads the same with and without `bare`."""
    model.only_ports()
    network = _bare(_dense_layers(model))
    sizes = [len(network.lower), *(len(bias) for _, bias in network.layers)]
    rows = [[len(network.layers), sizes[0], sizes[-1], max(sizes)], sizes, [0]]
    rows += [each.tolist() for each in (network.lower, network.upper, network.means, network.ranges)]
    with path.open("w", encoding="ascii") as stream:
        stream.write("// Written by vnnkit. Inputs are neither clipped nor scaled.\n")
        for block in (rows, *(part.reshape(len(part), -1).tolist() for layer in network.layers for part in layer)):
            stream.writelines(",".join(map(repr, row)) + ",\n" for row in block)


def _dense_layers(model: Model) -> list[Layer]:
    """Whatever is linear between two ReLUs becomes one layer."""
    graph = lowered_graph(model)
    bends = [node for node in graph.nodes if isinstance(node, Unary)]
    if others := {node.activation.name for node in bends if node.activation is not RELU}:
        raise error(
            "unconvertible", f".nnet has only ReLU, and this model needs {', '.join(sorted(others))}", model.name
        )
    spans = list(zip([graph.input, *bends], [*(node.source for node in bends), graph.output], strict=True))
    if sum(start.size * end.size for start, end in spans) > _MOST_WEIGHTS:
        raise error("limit", f"as dense layers, this model has more than {_MOST_WEIGHTS:,} weights", model.name)
    return [_affine_map(start, end, model.name) for start, end in spans]


def _affine_map(start: Node, end: Node, name: str) -> Layer:
    pulled, bias = {end: np.eye(end.size)}, np.zeros(end.size)
    for node in reversed(ancestors([end])):
        if node is start or node not in pulled:
            continue
        if not isinstance(node, Affine):
            message = ".nnet is a plain chain of layers, without residual connections, max pooling, clipping or leaks"
            raise error("unconvertible", message, name)
        weights = pulled.pop(node)
        bias += node.bias[:, 0] @ weights
        for source, operator in node.terms:
            pulled[source] = pulled.get(source, 0) + operator.backward(weights)
    return pulled.get(start, np.zeros((start.size, end.size))).T, bias
