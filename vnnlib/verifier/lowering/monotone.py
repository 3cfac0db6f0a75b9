"""Monotonicity by signs alone, for two copies of one model whose inputs the query orders.

From the first copy to the second, each value may rise, may fall, or neither. A sum with a positive weight passes that
on, a negative weight swaps it, and a rising activation keeps it. No number is rounded, so this proves `f(x) <= f(x')`
with no margin, which no bound can.
"""

from collections.abc import Iterator
from itertools import combinations

import numpy as np

from vnnkit.query.analysis.equalities import ordered_pairs
from vnnkit.query.tree import Array, Network, Role
from vnnkit.verifier.lowering.builder import Builder, View
from vnnkit.verifier.lowering.network import lower_network
from vnnkit.verifier.lowering.ties import Ties
from vnnkit.verifier.network.graph import Affine, Node, Unary, ancestors


def ordered_outputs(ties: Ties) -> set[tuple[int, int]]:
    """Pairs `(a, b)` of variables with `a <= b`, in exact arithmetic, wherever the query's inputs are ordered."""
    query, found = ties.query, set[tuple[int, int]]()
    if len(query.networks) < 2 or not query.is_real:
        return found
    at_most = {pair for pair in ordered_pairs(query) if max(pair) < query.input_count and pair[0] != pair[1]}
    for first, second in combinations(query.networks, 2) if at_most else ():
        if ties.instance.same_model(first.name, second.name) and _links(ties, first) == _links(ties, second):
            found.update(_ordered(ties, first, second, at_most))
    return found


def _links(ties: Ties, network: Network) -> list[object]:
    return [ties.instance.links[tensor.name] for tensor in network.tensors]


def _ordered(ties: Ties, first: Network, second: Network, at_most: set[tuple[int, int]]) -> Iterator[tuple[int, int]]:
    instance = ties.instance
    starts, ends = (
        [variable for tensor in network.with_role(Role.INPUT) for variable in ties.first[tensor.span].tolist()]
        for network in (first, second)
    )
    may_rise = np.array([[a != b and (b, a) not in at_most] for a, b in zip(starts, ends, strict=True)])
    may_fall = np.array([[a != b and (a, b) not in at_most] for a, b in zip(starts, ends, strict=True)])
    # This graph must hold at the inputs of both copies, so it is made for no box.
    build = Builder(np.full(may_rise.shape, -np.inf), np.full(may_rise.shape, np.inf), typed=False)
    inputs, feeds, count = {}, {}, 0
    for tensor in first.with_role(Role.INPUT):
        link = instance.links[tensor.name]
        inputs[link.name] = View(build.input, count + np.arange(tensor.size).reshape(link.shape))
        feeds[link.name] = instance.examples[tensor.name]
        count += tensor.size
    pairs = [pair for pair in zip(first.tensors, second.tensors, strict=True) if pair[0].role is not Role.INPUT]
    wanted = [instance.links[tensor.name].name for tensor, _ in pairs]
    if not wanted or any(tensor.initialized for tensor in (*first.tensors, *second.tensors)):
        return
    output = build.join(lower_network(instance.models[first.name], build, inputs, feeds, wanted))
    moves = {build.input: (may_rise, may_fall)}
    for node in ancestors([output.node]):
        if node is not build.input:
            moves[node] = _moves(node, moves)
    rises, falls = (side[output.index, 0] for side in moves[output.node])
    before, after = (np.concatenate([np.r_[pair[side].span] for pair in pairs]) for side in (0, 1))
    yield from zip(before[~falls].tolist(), after[~falls].tolist(), strict=True)
    yield from zip(after[~rises].tolist(), before[~rises].tolist(), strict=True)


def _moves(node: Node, moves: dict[Node, tuple[Array, Array]]) -> tuple[Array, Array]:
    """Which elements may rise, and which may fall, as two columns."""
    is_exact = np.isfinite(node.noise.absolute) and node.noise.ceiling == np.inf
    if isinstance(node, Unary) and node.activation.rises and node.activation.undefined is None:
        return moves[node.source]
    if not (isinstance(node, Affine) and is_exact):
        return np.ones((node.size, 1), bool), np.ones((node.size, 1), bool)
    # Twice the number of terms that may rise is `total + balance`, and of those that may fall `total - balance`.
    total, balance = np.zeros((2, node.size, 1))
    for source, operator in node.terms:
        signs, (rises, falls) = operator.converted(np.sign), (side.astype(float) for side in moves[source])
        total += signs.absolute.forward(rises + falls)
        balance += signs.forward(rises - falls)
    return ~(total + balance <= 0), ~(total - balance <= 0)
