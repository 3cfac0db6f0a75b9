"""The `.nnet` text format: clip, normalise, dense ReLU layers, and scale back."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from vnnkit.converters.formats.dense import Layer, dense_layers
from vnnkit.converters.source import Box, Reading, Source, port_for, with_weights
from vnnkit.diagnostics import Finding, VnnkitError, error
from vnnkit.files import read_source
from vnnkit.model.model import Array, Model

_NO_LIMIT = float(np.finfo(np.float32).max)
# Limits past this are placeholders, and no place to compare two models.
_WIDEST_REGION = 1e30
_BARE_HINT = "--bare reads only the layers, as VNN-COMP and NeuralVerification.jl do"


@dataclass(frozen=True)
class _Scaling:
    """`means` and `ranges` end with one entry for all outputs. `remark` says how an unusual header was read."""

    lower: Array
    upper: Array
    means: Array
    ranges: Array
    remark: str | None = None

    @staticmethod
    def none(inputs: int) -> "_Scaling":
        return _Scaling(
            np.full(inputs, -_NO_LIMIT), np.full(inputs, _NO_LIMIT), np.zeros(inputs + 1), np.ones(inputs + 1)
        )

    def normalised(self, values: Array) -> Array:
        return (values - self.means[:-1]) / self.ranges[:-1]


@dataclass(frozen=True)
class _Network:
    layers: list[Layer]
    scaling: _Scaling

    def run(self, inputs: Sequence[Array]) -> list[Array]:
        scaling = self.scaling
        values = scaling.normalised(np.clip(inputs[0].ravel().astype(np.float64), scaling.lower, scaling.upper))
        for depth, (weights, bias) in enumerate(self.layers):
            values = weights @ (np.maximum(values, 0) if depth else values) + bias
        return [values[None] * scaling.ranges[-1] + scaling.means[-1]]

    def export(self, name: str) -> Model:
        scaling, nodes, weights = self.scaling, list[onnx.NodeProto](), dict[str, Array]()

        def add(kind: str, *operands: Array, **settings: Any) -> None:
            own = {f"w{len(nodes)}_{place}": each for place, each in enumerate(operands)}
            weights.update({key: np.clip(each, -_NO_LIMIT, _NO_LIMIT).astype(np.float32) for key, each in own.items()})
            last = nodes[-1].output[0] if nodes else "X"
            nodes.append(onnx.helper.make_node(kind, [last, *own], [f"{kind.lower()}{len(nodes)}"], **settings))

        def add_unless(neutral: float, kind: str, operand: Array) -> None:
            if (np.clip(operand, -_NO_LIMIT, _NO_LIMIT) != neutral).any():
                add(kind, operand)

        add_unless(-_NO_LIMIT, "Max", scaling.lower)
        add_unless(_NO_LIMIT, "Min", scaling.upper)
        add_unless(0, "Sub", scaling.means[:-1])
        add_unless(1, "Div", scaling.ranges[:-1])
        for depth, layer in enumerate(self.layers):
            if depth:
                add("Relu")
            add("Gemm", *layer, transB=1)
        add_unless(1, "Mul", scaling.ranges[-1:])
        add_unless(0, "Add", scaling.means[-1:])
        first = port_for("X", np.zeros((1, len(scaling.lower)), np.float32))
        graph = onnx.helper.make_graph(nodes, "network", [first], [onnx.ValueInfoProto(name=nodes[-1].output[0])])
        proto = onnx.helper.make_model(graph, opset_imports=[onnx.helper.make_opsetid("", 13)])
        findings = (Finding("nnet-header", scaling.remark, name, hint=_BARE_HINT),) if scaling.remark else ()
        return replace(with_weights(proto, name, weights), findings=findings)


def read(path: Path, reading: Reading) -> Source:
    layers, rows = _Parser(path).parse()
    inputs = layers[0][0].shape[1]
    if reading.bare:
        network, description = (
            _Network(layers, _Scaling.none(inputs)),
            "the bare .nnet layers, without clipping or scaling",
        )
        region = _bare_region(rows, inputs, path)
    else:
        network, description = (
            _Network(layers, _scaling(rows, inputs, path)),
            "the .nnet network, with its clipping and scaling",
        )
        region = network.scaling.lower, network.scaling.upper
    if region is not None and np.abs(region).max() > _WIDEST_REGION:
        region = None
    return Source(
        description, [(1, inputs)], [np.dtype(np.float32)], network.run, lambda: network.export(str(path)), region
    )


@dataclass(frozen=True)
class _Row:
    line: int
    values: Array


class _Parser:
    """The rows of weights confirm the sizes of the layers, so the counts that repeat those need not be there."""

    def __init__(self, path: Path) -> None:
        texts = (line.partition(b"//")[0] for line in read_source(path).text.splitlines())
        lines = enumerate((re.sub(rb'[,;"]', b" ", text).split() for text in texts), 1)
        self._path, self._lines = path, ((number, words) for number, words in lines if words)

    def parse(self) -> tuple[list[Layer], list[_Row]]:
        """The layers, and the four rows of scaling."""
        sizes = self._sizes()
        self._words("the unused flag")
        rows = [self._row(f"the inputs' {what}") for what in ("minima", "maxima", "means", "ranges")]
        layers = []
        for number, (before, after) in enumerate(pairwise(sizes), 1):
            weights = [self._finite(f"a row of weights of layer {number}", before) for _ in range(after)]
            biases = [self._finite(f"a bias of layer {number}", 1) for _ in range(after)]
            layers.append((np.array(weights), np.concatenate(biases)))
        if (extra := next(self._lines, None)) is not None:
            raise error("bad-model", "there are more lines than the layers need", self._path, line=extra[0])
        return layers, rows

    def _sizes(self) -> list[int]:
        depth = self._row("the number of layers").values[0]
        row = self._row("the sizes of the layers")
        sizes = row.values
        if len(sizes) == depth + 2 and sizes[-1] == sizes[-2]:
            sizes = sizes[:-1]
        if depth < 1 or len(sizes) != depth + 1 or not all(size >= 1 and size.is_integer() for size in sizes):
            message = f"{depth:g} layers need {depth + 1:g} whole sizes, starting with the input's"
            raise error("bad-model", message, self._path, line=row.line)
        return list(map(int, sizes))

    def _words(self, what: str) -> tuple[int, list[bytes]]:
        if (line := next(self._lines, None)) is None:
            raise error("bad-model", f"the file ends before {what}", self._path)
        return line

    def _row(self, what: str) -> _Row:
        number, words = self._words(what)
        try:
            return _Row(number, np.array(list(map(float, words))))
        except ValueError:
            message = f"expected {what}, found text; a comment starts with //"
            raise error("bad-model", message, self._path, line=number) from None

    def _finite(self, what: str, count: int) -> Array:
        row = self._row(what)
        if len(row.values) != count or not np.abs(row.values).max() <= _NO_LIMIT:
            message = f"expected {count} finite numbers for {what}, found {len(row.values)} numbers"
            raise error("bad-model", message, self._path, line=row.line)
        return row.values


def _scaling(rows: list[_Row], inputs: int, path: Path) -> _Scaling:
    """Writers that have no limits, or no normalisation, put zeros in both rows of that pair."""
    lower, upper, means, ranges = (row.values for row in rows)
    scaling = _Scaling.none(inputs)
    if lower.any() or upper.any():
        if not len(lower) == len(upper) == inputs:
            counts = f"{len(lower)} minima and {len(upper)} maxima for {inputs} inputs"
            raise _unclear(f"there are {counts}, and nothing says which belong to them", rows[0], path)
        if not (lower <= upper).all():
            raise _unclear("a minimum is above its maximum", rows[0], path)
        scaling = replace(scaling, lower=lower, upper=upper)
    if means.any() or ranges.any():
        if len(means) == len(ranges) == inputs:
            means, ranges = np.append(means, 0), np.append(ranges, 1)
            scaling = replace(scaling, remark="there is no mean or range for the outputs, so they are not scaled")
        if not len(means) == len(ranges) == inputs + 1:
            counts = f"{len(means)} means and {len(ranges)} ranges, not {inputs + 1}"
            raise _unclear(f"there are {counts}, and nothing says which is the outputs'", rows[2], path)
        if not ranges.all() or not np.abs([means, ranges]).max() <= _NO_LIMIT:
            raise _unclear("a range is zero, or a mean or range is not finite", rows[3], path)
        if (ranges < 0).any():
            scaling = replace(scaling, remark="negative ranges are applied as written, but may be placeholders")
        scaling = replace(scaling, means=means, ranges=ranges)
    return scaling


def _unclear(reason: str, row: _Row, path: Path) -> VnnkitError:
    return error("bad-model", f"the scaling is ambiguous: {reason}", path, line=row.line, hint=_BARE_HINT)


def _bare_region(rows: list[_Row], inputs: int, path: Path) -> Box | None:
    """Where the first layer's inputs lie, if the header tells."""
    try:
        scaling = _scaling(rows, inputs, path)
    except VnnkitError:
        return None
    return scaling.normalised(scaling.lower), scaling.normalised(scaling.upper)


def write(model: Model, path: Path, suffix: str) -> None:
    """Without clipping or scaling, so that it reads the same with and without `bare`."""
    layers = dense_layers(model)
    sizes = [layers[0][0].shape[1], *(len(bias) for _, bias in layers)]
    scaling = _Scaling.none(sizes[0])
    header = [[len(layers), sizes[0], sizes[-1], max(sizes)], sizes, [0]]
    header += [each.tolist() for each in (scaling.lower, scaling.upper, scaling.means, scaling.ranges)]
    with path.open("w", encoding="ascii") as stream:
        stream.write("// Written by vnnkit. Inputs are neither clipped nor scaled.\n")
        for block in (header, *(part.reshape(len(part), -1).tolist() for layer in layers for part in layer)):
            stream.writelines(",".join(map(repr, row)) + ",\n" for row in block)
