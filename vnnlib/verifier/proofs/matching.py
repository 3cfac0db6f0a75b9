"""Telling which of the checker's neurons, outputs and cases the verifier's are, by their values at random points.

So the lowering keeps no names, and is free to change. A wrong match can only make the checker reject the certificate.
"""

from typing import NamedTuple

import numpy as np

from vnnkit.verifier.network.graph import Graph, Node, Unary
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import Problem
from vnnkit.verifier.proofs.outline import Outline

_POINTS, _TOLERANCE = 8, 1e-7


class Match(NamedTuple):
    """From a searched problem to an outline's: inputs, first neurons, outputs and cases.

    The searched output `k` is `scales[k]` times the outline's `outputs[k]`, plus a constant.
    """

    inputs: Array
    first_neuron: dict[Node, int]
    outputs: Array
    scales: Array
    searched_case_of: dict[int, int]


def identity(outline: Outline) -> Match:
    inputs, outputs = len(outline.problem.lower), len(outline.problem.limits)
    cases = {case: case for case in range(len(outline.problem))}
    return Match(np.arange(inputs), outline.view.first_neuron, np.arange(outputs), np.ones(outputs), cases)


def match(searched: Problem, inputs: Array, outline: Outline) -> Match | None:
    """`inputs` has the query's variable for each input of the searched problem. None if the two differ."""
    own, random = outline.problem, np.random.default_rng(0)
    lower, upper = own.hull()
    if not np.isfinite(upper - lower).all() or not len(own.limits) or len(inputs) != len(searched.lower):
        return None
    points = lower + (upper - lower) * random.random((len(lower), _POINTS))
    if (twins := _twins(searched.graph, points[inputs], own.graph, points)) is None:
        return None
    # Outputs can be equal all over the box. With a random value for each neuron, only equal functions are.
    noise = {twin: random.normal(size=(twin.size, _POINTS)) for twin in twins.values()}
    points = random.normal(size=points.shape)
    their_outputs = _outputs_with(searched.graph, points[inputs], {node: noise[twin] for node, twin in twins.items()})
    our_outputs = _outputs_with(own.graph, points, noise)
    if (matched := _outputs(their_outputs, our_outputs, random)) is None:
        return None
    first_neuron = {node: outline.view.first_neuron[twin] for node, twin in twins.items()}
    outputs, scales = matched
    limits = np.full((len(own.limits), len(searched)), np.inf)
    margins = (searched.limits - their_outputs[:, :1]) / scales[:, None]
    np.minimum.at(limits, outputs, our_outputs[outputs, :1] + margins)
    their_cases = np.vstack([limits, searched.lower[:, searched.box_of], searched.upper[:, searched.box_of]])
    our_cases = np.vstack([own.limits, own.lower[inputs][:, own.box_of], own.upper[inputs][:, own.box_of]])
    our_keys, their_keys = (np.where(np.isfinite(each), each, np.pi).T for each in (our_cases, their_cases))
    nearest = _nearest(our_keys, their_keys, random)
    is_same = np.isclose(our_cases, their_cases[:, nearest], _TOLERANCE, _TOLERANCE).all(axis=0)
    cases = dict(zip(np.flatnonzero(is_same).tolist(), searched.cases[nearest[is_same]].tolist(), strict=True))
    return Match(inputs, first_neuron, outputs, scales, cases)


def _twins(searched: Graph, their_points: Array, own: Graph, our_points: Array) -> dict[Node, Node] | None:
    """For each activation of the searched graph, the one of our own that the same values enter."""
    theirs, ours = searched.evaluate(their_points), own.evaluate(our_points)
    unmatched, twins = [node for node in own.nodes if isinstance(node, Unary)], dict[Node, Node]()
    for node in searched.nodes:
        if isinstance(node, Unary):
            alike = (each for each in unmatched if each.activation is node.activation and each.size == node.size)
            if (twin := next((each for each in alike if _close(ours[each.source], theirs[node.source])), None)) is None:
                return None
            unmatched.remove(twin)
            twins[node] = twin
    return None if unmatched else twins


def _outputs_with(graph: Graph, points: Array, given: dict[Node, Array]) -> Array:
    return graph.evaluate(points, lambda node, values: given.get(node, values[node]))[graph.output]


def _outputs(theirs: Array, ours: Array, random: np.random.Generator) -> tuple[Array, Array] | None:
    def shapes(values: Array) -> tuple[Array, Array]:
        """What is left of each output without its shift and scale. A constant is known only by its value."""
        changes = values - values[:, :1]
        lengths = np.linalg.norm(changes, axis=1, keepdims=True)
        is_constant = lengths <= _TOLERANCE * np.abs(values[:, :1])
        return np.where(is_constant, values, changes / lengths), np.where(is_constant, 1, lengths)[:, 0]

    (their_shapes, their_lengths), (our_shapes, our_lengths) = shapes(theirs), shapes(ours)
    nearest = _nearest(their_shapes, our_shapes, random)
    return (nearest, their_lengths / our_lengths[nearest]) if _close(their_shapes, our_shapes[nearest]) else None


def _nearest(rows: Array, among: Array, random: np.random.Generator) -> Array:
    """For each row, the nearest of the others along a random direction. That is an equal one, if there is one."""
    direction = random.normal(size=rows.shape[1])
    order = np.argsort(keys := among @ direction)
    return np.asarray(order[np.searchsorted((keys[order][1:] + keys[order][:-1]) / 2, rows @ direction)])


def _close(first: Array, second: Array) -> bool:
    return bool(np.abs(first - second).max(initial=0) <= _TOLERANCE * np.abs(first).max(initial=0))
