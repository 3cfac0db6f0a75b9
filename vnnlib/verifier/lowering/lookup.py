"""Parts of a model that compute on a few integers, lowered as tables of their results.

A Slice or a scatter at positions that depend on the input has no bound. But if those positions come from integers
with few values, onnxruntime can run that part on every combination. Such a part only moves elements and calculates
with integers, so nothing in it rounds, and its table is exact.
"""

import itertools
import math
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import onnx
from onnx import helper, numpy_helper

from vnnkit.diagnostics import VnnkitError
from vnnkit.model.model import Model
from vnnkit.model.nodes import MOVES, RESHAPES, NodeCall
from vnnkit.model.walk import Walked, is_pure, needed_nodes, varying, walk
from vnnkit.verifier.lowering.builder import Builder, Value, View, exactly
from vnnkit.verifier.lowering.indices import as_index, one_hot
from vnnkit.verifier.network.activations import lookup
from vnnkit.verifier.network.operators import Dense
from vnnkit.verifier.network.rounding import Array

_ROUNDINGS = ("Floor", "Ceil", "Round")
_SCATTERS = ("Scatter", "ScatterElements", "ScatterND")
# Their first operand is data, and the second says which elements to take or to write.
_ADDRESSED = {*MOVES, *RESHAPES, *_SCATTERS, "Trilu"} - {"Resize", "Upsample"}
_NEVER_ROUND = {*_ADDRESSED, "Concat", "ConstantOfShape", "Max", "Min", "OneHot", "Transpose", "Where"}
_MOST_COMBINATIONS, _MOST_ROWS, _MOST_ENTRIES = 2**16, 4096, 20_000_000


@dataclass(eq=False)
class _Part:
    """Exact nodes, and the varying tensors that connect them."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    tensors: set[str] = field(default_factory=set)

    def written(self) -> list[str]:
        return [name for node in self.nodes for name in node.output if name]

    def operands(self) -> list[str]:
        """What it reads from outside."""
        return sorted({name for node in self.nodes for name in node.input if name} - set(self.written()))

    def needs_table(self, supported: Container[str]) -> bool:
        for node in self.nodes:
            addresses = node.input[1:2] if node.op_type in _SCATTERS else node.input[1:]
            if node.op_type not in supported or (node.op_type in _ADDRESSED and self.tensors.intersection(addresses)):
                return True
        return False


def walk_with_tables(
    model: Model,
    examples: Mapping[str, Array],
    inputs: Mapping[str, View],
    wanted: Sequence[str],
    lower: Callable[[NodeCall[View]], Value | list[Value]],
    build: Builder,
    supported: Container[str],
    unfolded: Container[str],
) -> Walked[View]:
    """The walk over the model, after the tables of the parts that need one, earlier parts first."""
    nodes, known = needed_nodes(model, wanted), dict[str, Value](inputs)

    def walk_to(names: Sequence[str]) -> Walked[View]:
        return walk(model, examples, known, names, lower, lambda _, shape: build.variable(np.zeros(shape)), unfolded)

    for part in _exact_parts(nodes, examples, varying(model)):
        if part.needs_table(supported) and not (before := walk_to(part.operands())).refusals:
            inside = set(map(id, part.nodes))
            read = {*wanted, *(name for node in nodes if id(node) not in inside for name in node.input)}
            results = {name: examples[name] for name in part.written() if name in read}
            known |= before.values
            known.update(_tabulated(model, build, part, before.values, examples, results))
    return walk_to(wanted)


def _exact_parts(nodes: list[onnx.NodeProto], examples: Mapping[str, Array], dependent: set[str]) -> list[_Part]:
    """A part starts at varying integers, and goes on as long as nothing rounds and no other varying value joins."""

    def is_integer(name: str) -> bool:
        return name in examples and examples[name].dtype.kind in "iub"

    part_of: dict[str, _Part] = {}
    rounded = {node.output[0] for node in nodes if node.op_type in _ROUNDINGS}
    for node in nodes:
        varied = [name for name in node.input if name in dependent or name in part_of]
        if not varied or not all(name in part_of or name in rounded or is_integer(name) for name in varied):
            continue
        moves_only = node.op_type in _NEVER_ROUND and all(each.name != "reduction" for each in node.attribute)
        if not is_pure(node) or not (moves_only or all(is_integer(name) for name in node.output if name)):
            continue
        joined = list(dict.fromkeys(part_of[name] for name in varied if name in part_of))
        part, *others = sorted(joined, key=lambda each: -len(each.nodes)) or [_Part()]
        added = {*varied, *filter(None, node.output)}.union(*(other.tensors for other in others))
        part.nodes += [*(each for other in others for each in other.nodes), node]
        part.tensors |= added
        part_of |= dict.fromkeys(added, part)
    return list(dict.fromkeys(part_of.values()))


def _tabulated(
    model: Model,
    build: Builder,
    part: _Part,
    operands: Mapping[str, Value],
    examples: Mapping[str, Array],
    results: Mapping[str, Array],
) -> Iterator[tuple[str, View]]:
    """Nothing, if there is no table of a fair size. It holds for the inputs within the builder's box."""
    if not all(name in operands for name in part.operands()):
        return
    keys = {name: value for name in part.operands() if isinstance(value := operands[name], View)}
    if not keys or not part.tensors.issuperset(keys) or any(each.dtype.kind not in "fiub" for each in results.values()):
        return
    key = build.join([as_index(build, value) for value in keys.values()])
    lower, upper = build.bounds(build.guarded(key))
    least, counts = np.ceil(lower), np.floor(upper) - np.ceil(lower) + 1
    if not (counts >= 1).all() or not np.prod(counts) <= _MOST_COMBINATIONS or not np.abs(least).max() < 2**32:
        return
    alone = _alone(model, part, {name: operands[name] for name in part.operands() if name not in keys}, examples)
    feeds = _combinations({name: examples[name] for name in keys}, least, counts.astype(int))
    if (found := _distinct_rows(alone, feeds, results)) is None:
        return
    rows, row_of = found
    strides = np.cumprod([1, *counts[:0:-1]])[::-1]
    position = build.total(build.combine((1, key), (-1, least))[None], strides)
    chosen = one_hot(build, build.activate(lookup(row_of), position), len(rows))
    joined, start = build.apply(Dense(np.ascontiguousarray(rows.T)), chosen, rows.shape[1:]), 0
    for name, example in results.items():
        yield name, joined[start : start + example.size].reshape(example.shape)
        start += example.size


def _alone(model: Model, part: _Part, constants: Mapping[str, Value], examples: Mapping[str, Array]) -> Model:
    """The part as a model of its own."""
    stored = [
        numpy_helper.from_array(np.asarray(value, examples[name].dtype), name) for name, value in constants.items()
    ]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(examples[name].dtype), examples[name].shape)
        for name in part.operands()
        if name not in constants
    ]
    graph = helper.make_graph(part.nodes, "part", inputs, [], stored)
    proto = onnx.ModelProto(
        graph=graph, ir_version=max(model.proto.ir_version, 4), opset_import=model.proto.opset_import
    )
    return Model(proto, model.name)


def _combinations(examples: Mapping[str, Array], least: Array, counts: Array) -> Iterator[dict[str, Array]]:
    """Every filling of these tensors, whose elements take `counts` values from `least` on. The last runs fastest."""
    free, values = np.flatnonzero(counts > 1), least.copy()
    ends = np.cumsum([0, *(example.size for example in examples.values())]).tolist()
    for offsets in itertools.product(*map(range, counts[free])):
        values[free] = least[free] + offsets
        yield {
            name: values[start:stop].astype(example.dtype).reshape(example.shape)
            for (name, example), (start, stop) in zip(examples.items(), itertools.pairwise(ends), strict=True)
        }


def _distinct_rows(
    alone: Model, feeds: Iterator[dict[str, Array]], results: Mapping[str, Array]
) -> tuple[Array, Array] | None:
    """The distinct joined results, and which one each feed gives. None if a run fails or gives other shapes."""
    names, shapes = list(results), [example.shape for example in results.values()]
    most = min(_MOST_ROWS, _MOST_ENTRIES // max(sum(map(math.prod, shapes)), 1))
    numbers: dict[bytes, int] = {}
    rows, row_of = list[Array](), list[int]()
    for feed in feeds:
        try:
            found = alone.run(feed, names)
        except VnnkitError:
            return None
        if [value.shape for value in found] != shapes or len(rows) > most:
            return None
        row_of.append(numbers.setdefault(b"".join(value.tobytes() for value in found), len(numbers)))
        if len(numbers) > len(rows):
            rows.append(np.concatenate([exactly(value).ravel() for value in found]))
    table = np.array(rows)
    return (table, np.array(row_of)) if np.isfinite(table).all() else None
