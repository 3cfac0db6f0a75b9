"""The one walk over an ONNX graph, for whoever turns a model into something else.

It visits only the nodes that the wanted tensors depend on. What depends on no input is left to onnxruntime. It goes on
past a node that cannot be handled, so that all such nodes are named at once and none is skipped.
"""

from collections.abc import Callable, Container, Mapping, Sequence
from dataclasses import dataclass
from graphlib import TopologicalSorter
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import onnx

from vnnkit.model.load import node_label
from vnnkit.model.model import Array, Model
from vnnkit.model.nodes import NodeCall, UnsupportedError
from vnnkit.stopping import checkpoint

V = TypeVar("V")

_DOMAINS = ("", "ai.onnx", "ai.onnx.ml")
_RANDOM = ("Random", "Bernoulli", "Multinomial")


class Refusal(NamedTuple):
    """The label of a node, and what about it cannot be handled, such as `Pad with negative padding`."""

    node: str
    what: str


@dataclass(frozen=True)
class Walked(Generic[V]):
    """`values` has an array for each constant tensor, and a `V` for each other one that was reached."""

    values: dict[str, V | Array]
    refusals: list[Refusal]


def walk(
    model: Model,
    examples: Mapping[str, Array],
    inputs: Mapping[str, V | Array],
    wanted: Sequence[str],
    translate: Callable[[NodeCall[V]], V | Array | list[V | Array]],
    stand_in: Callable[[str, tuple[int, ...]], V],
    unfolded: Container[str] = (),
) -> Walked[V]:
    """`examples` come from `model.trace`. An input that is not in `inputs` is a constant, with its example's value.

    `inputs` may also hold tensors that are already translated, and the walk stops there.
    `translate` gives the results of a node that has a varying operand, or raises `UnsupportedError`. Then
    `stand_in(name, shape)` makes up those results, so that the walk can go on. A node whose first result is in
    `unfolded` goes to `translate` even if it is constant.
    """
    given = [*model.initializers, *model.fed, *(port.name for port in model.inputs)]
    values: dict[str, V | Array] = {name: examples[name] for name in given if name in examples}
    values.update(inputs)
    refusals = []
    for node in needed_nodes(model, wanted, inputs):
        checkpoint()
        try:
            results = _results(node, model, values, examples, translate, node.output[0] in unfolded)
        except UnsupportedError as fault:
            what = f"{node.op_type} with {fault}" if fault.args else node.op_type
            refusals.append(Refusal(node_label(node), what))
            results = [stand_in(name, np.shape(examples.get(name, 0))) for name in node.output]
        values.update(zip(node.output, results, strict=False))
    return Walked(values, refusals)


def _results(
    node: onnx.NodeProto,
    model: Model,
    values: Mapping[str, V | Array],
    examples: Mapping[str, Array],
    translate: Callable[[NodeCall[V]], V | Array | list[V | Array]],
    is_unfolded: bool,
) -> Sequence[V | Array]:
    if not is_pure(node):
        raise UnsupportedError
    if missing := [name for name in node.input if name and name not in values]:
        raise UnsupportedError(f"the operand `{missing[0]}`")
    operands = [values[name] if name else None for name in node.input]
    is_constant = all(operand is None or isinstance(operand, np.ndarray) for operand in operands)
    # In training mode a Dropout is random, even on constants.
    if is_constant and not is_unfolded and node.op_type != "Dropout":
        return [examples.get(name, np.zeros(0)) for name in node.output]
    first_result = next(examples[name] for name in node.output if name)
    results = translate(NodeCall(node, model, operands, [examples.get(name) for name in node.input], first_result))
    return results if isinstance(results, list) else [results]


def needed_nodes(model: Model, wanted: Sequence[str], known: Container[str] = ()) -> list[onnx.NodeProto]:
    """The nodes that these tensors depend on, each after its operands. `known` tensors need no node."""
    nodes = model.proto.graph.node
    writers = {name: place for place, node in enumerate(nodes) for name in node.output if name and name not in known}
    before: dict[int, list[int]] = {}
    stack = [writers[name] for name in wanted if name in writers]
    while stack:
        if (place := stack.pop()) not in before:
            before[place] = [writers[name] for name in nodes[place].input if name in writers]
            stack += before[place]
    return [nodes[place] for place in TopologicalSorter(before).static_order()]


def is_pure(node: onnx.NodeProto) -> bool:
    """Whether it is a standard operator whose results depend on its operands alone."""
    has_graph = any(attribute.HasField("g") or attribute.graphs for attribute in node.attribute)
    return not has_graph and node.domain in _DOMAINS and not node.op_type.startswith(_RANDOM)


def varying(model: Model) -> set[str]:
    """The tensors that depend on the values of the inputs."""
    names = {port.name for port in model.inputs}
    for node in model.proto.graph.node:
        if node.op_type not in ("Shape", "Size") and names.intersection(node.input):
            names.update(node.output)
    return names
