"""Bounds on the difference of two near copies of a network (ReluDiff and NeuroDiff; Paulsen et al., 2020).

Twins are the neurons in the same place of the two copies, with inputs `z` and `z + d`. If the activation `f` rises
with a slope of at most `s`, then

    min(0, s * d) <= f(z + d) - f(z) <= max(0, s * d).

That is as tight as `d` is small, however wide `z` is, and it keeps the sign of `d`, which proves monotonicity.
Back-substitution uses it for the part of two twins' weights that is equal and opposite, and the usual lines for the
rest. The bounds on each `d` come from the same pass, layer by layer.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.core import Core, Layer
from vnnkit.verifier.network.activations import RELU, SIGMOID, SOFTPLUS, TANH
from vnnkit.verifier.network.graph import Node, Unary, ancestors
from vnnkit.verifier.network.rounding import TINY, Array, gamma, size_of
from vnnkit.verifier.problem import Deadline
from vnnkit.verifier.threads import pieces

_STEEPEST = {RELU: 1.0, SIGMOID: 0.25, SOFTPLUS: 1.0, TANH: 1.0}
_BATCH_CELLS = 2_000_000


class _Twins(NamedTuple):
    """Rows of the core, and (pairs, 1) bounds on `z[second] - z[first]`.

    `is_close` marks the pairs whose difference is narrower than the relaxations of the two neurons together.
    """

    first: Array
    second: Array
    steepest: float
    lower: Array
    upper: Array
    is_close: Array


class _Level(NamedTuple):
    """Layers that have equally many activations before them, so that none reads another."""

    layers: list[Layer]
    twins: list[_Twins]


class _Relations(NamedTuple):
    """Output rows that each bound a sum of two inputs, none twice. `inputs` is (2, rows), and `limits` (rows, 1)."""

    rows: Array
    inputs: Array
    limits: Array


def twin_layers(core: Core) -> list[tuple[Layer, Layer]]:
    """Among the activations of one kind, size and depth, the first half is paired with the second.

    Any pairing is sound. A wrong one only gives differences too wide to use.
    """
    depths, alike = _depths(core), defaultdict(list)
    for node in sorted(core.entering, key=lambda each: each.serial):
        if isinstance(node, Unary) and node.activation in _STEEPEST:
            alike[depths[node], node.size, node.activation].append(node)
    layer_of = {layer.node: layer for layer in core.layers}
    pairs = (pair for nodes in alike.values() for pair in zip(nodes, nodes[(len(nodes) + 1) // 2 :], strict=False))
    return [(layer_of[first], layer_of[second]) for first, second in pairs if first in layer_of and second in layer_of]


def _depths(core: Core) -> dict[Node, int]:
    """The most activations on a path to each node, itself included."""
    depths: dict[Node, int] = {}
    for node in ancestors(core.entering):
        depths[node] = max((depths[source] for source in node.sources), default=0) + isinstance(node, Unary)
    return depths


def bound_outputs(core: Core, limits: Array, deadline: Deadline) -> Array:
    """Proved lower bounds on the outputs, as (outputs, 1), at the inputs of the core's box that can meet the limits.

    `limits` is (outputs, 1). Those on two inputs, such as `x <= x'`, tell how far apart the two copies' inputs are.
    """
    sweep = _Sweep(core, list(_relations(core, limits)), deadline)
    depths, pairs = _depths(core), twin_layers(core)
    for depth in sorted({depths[layer.node] for layer in core.layers}):
        twins = [sweep.twins(*pair) for pair in pairs if depths[pair[0].node] == depth]
        sweep.levels.append(_Level([layer for layer in core.layers if depths[layer.node] == depth], twins))
    outputs = np.arange(core.outputs.start, core.outputs.stop)
    return np.maximum(sweep.lower_bounds(outputs, None), core.root.row_lower[outputs])


def _relations(core: Core, limits: Array) -> Iterator[_Relations]:
    """In groups that share no input."""
    groups: list[tuple[set[int], list[int]]] = []
    matrix = core.matrix[core.outputs]
    is_binding = limits[:, 0] < core.root.row_upper[core.outputs, 0]
    is_relation = (np.count_nonzero(matrix[:, : core.inputs], axis=1) == 2) & ~matrix[:, core.inputs :].any(axis=1)
    for output in np.flatnonzero(is_binding & is_relation).tolist():
        inputs = set(np.flatnonzero(matrix[output]).tolist())
        if (group := next((each for each in groups if inputs.isdisjoint(each[0])), None)) is None:
            groups.append(group := (set(), []))
        group[0].update(inputs)
        group[1].append(output)
    for _, outputs in groups:
        yield _Relations(
            core.neurons + np.array(outputs), np.nonzero(matrix[outputs])[1].reshape(-1, 2).T, limits[outputs]
        )


class _Sweep:
    """Back-substitution through the `levels` so far. It is `Core.lower_bound`, with one more term for each pair.

    `weights` are on the generators and `multipliers` on the rows, with a column for each objective.
    """

    def __init__(self, core: Core, relations: list[_Relations], deadline: Deadline) -> None:
        self._core, self._relations, self._deadline = core, relations, deadline
        self.levels: list[_Level] = []

    def twins(self, first: Layer, second: Layer) -> _Twins:
        _, in_first, in_second = np.intersect1d(first.neurons, second.neurons, return_indices=True)
        rows, others = first.span.start + in_first, second.span.start + in_second
        lower, upper = self.lower_bounds(others, rows), -self.lower_bounds(rows, others)
        root, steepest = self._core.root, _STEEPEST[first.activation]
        widths = sum(2 * first.activation.band(root.row_lower[at], root.row_upper[at])[2] for at in (rows, others))
        return _Twins(rows, others, steepest, lower, upper, steepest * size_of(lower, upper) < widths)

    def lower_bounds(self, plus: Array, minus: Array | None) -> Array:
        """Of `z[plus] - z[minus]`, as a column."""
        core, bounds = self._core, np.full(len(plus), -np.inf)
        for piece in pieces(len(plus), _BATCH_CELLS // (core.matrix.shape[1] + 1)):
            weights, constant = core.matrix[plus[piece]].T, core.bias[plus[piece]] - core.slack[plus[piece]]
            if minus is not None:
                weights = weights - core.matrix[minus[piece]].T
                constant -= core.bias[minus[piece]] + core.slack[minus[piece]]
            # Where the inputs are ordered, even a wide difference is worth its sign.
            for only_close in (True, False) if self._relations else (True,):
                self._deadline.check()
                total = constant + self._least(weights.copy(), only_close)
                bounds[piece] = np.fmax(bounds[piece], total - gamma(0) * np.abs(total) - TINY)
        return bounds[:, None]

    def _least(self, weights: Array, only_close: bool) -> Array:
        """A lower bound on `weights @ g`. It uses up the weights."""
        core, total = self._core, np.zeros(weights.shape[1])
        on_inputs, on_neurons = weights[: core.inputs], weights[core.inputs :]
        multipliers = np.zeros_like(on_neurons)
        for layers, twins in reversed(self.levels):
            for each in twins:
                total += _take_differences(each, only_close, on_neurons, multipliers)
            for layer in layers:
                span, earlier = layer.span, core.inputs + layer.span.start
                lower, upper = core.root.rows(span)
                own = on_neurons[span] * _slopes(layer, on_neurons[span], lower, upper)
                total += layer.activation.lower_bound(on_neurons[span], own, lower, upper).sum(axis=0)
                multipliers[span] += own
                total += core.bias[span] @ multipliers[span] - core.slack[span] @ np.abs(multipliers[span])
                weights[:earlier] += core.matrix[span, :earlier].T @ multipliers[span]
        for relations in self._relations:
            total += self._use(relations, on_inputs)
        return np.asarray(total + self._on_box(on_inputs, slice(None)).sum(axis=0))

    def _on_box(self, weights: Array, inputs: Array | slice) -> Array:
        """The least of each weight times its input."""
        root = self._core.root
        return np.asarray(np.minimum(weights * root.input_lower[inputs], weights * root.input_upper[inputs]))

    def _use(self, relations: _Relations, weights: Array) -> Array:
        """Add `m * (row - limit) <= 0` to the objectives. The best `m >= 0` is zero, or cancels one of two weights."""
        core, (rows, inputs, limits) = self._core, relations
        factors = core.matrix[rows, inputs][..., None]
        constant = core.bias[rows, None] - core.slack[rows, None] - np.maximum(limits, core.root.row_lower[rows])
        tries = np.maximum([np.zeros_like(weights[inputs[0]]), *(-weights[inputs] / factors)], 0)
        gains = [each * constant + self._on_box(weights[inputs] + each * factors, inputs).sum(axis=0) for each in tries]
        best = np.choose(np.argmax(gains, axis=0), tries)
        weights[inputs] += best * factors
        return np.asarray((best * constant).sum(axis=0))


def _take_differences(twins: _Twins, only_close: bool, weights: Array, multipliers: Array) -> Array:
    """Move `t * (f(z[second]) - f(z[first]))` from the weights to the multipliers, and return the constant that adds.

    That term is at least `min(0, steepest * t * d)`, which is concave in `d`, and so lies above its chord.
    """
    first, second, steepest, lower, upper, is_close = twins
    is_opposite = (np.sign(weights[first]) == -np.sign(weights[second])) & (is_close | (not only_close))
    shared = np.where(
        is_opposite, np.copysign(np.minimum(abs(weights[first]), abs(weights[second])), weights[second]), 0
    )
    weights[first] += shared
    weights[second] -= shared
    at_lower, at_upper = (np.minimum(steepest * shared * end, 0) for end in (lower, upper))
    slope = np.where(upper > lower, (at_upper - at_lower) / (upper - lower), 0)
    multipliers[second] += slope
    multipliers[first] -= slope
    rounding = gamma(len(weights)) * (np.abs(shared) + np.abs(slope)) * size_of(lower, upper)
    return np.asarray((np.minimum(at_lower - slope * lower, at_upper - slope * upper) - rounding).sum(axis=0))


def _slopes(layer: Layer, weights: Array, lower: Array, upper: Array) -> Array:
    """Of the chord or, under a ReLU, of the side that leaves less room (CROWN; Zhang et al., 2018)."""
    chord = layer.activation.band(lower, upper)[0]
    return np.where(weights > 0, upper > -lower, chord) if layer.activation is RELU else chord
