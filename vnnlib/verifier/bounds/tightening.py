"""Bounds on neurons: by back-substitution, by optimising its slopes, and by a small search of their own.

What enters a neuron is a row over the generators of earlier layers. So its bounds come from the core of those layers
(as in DeepPoly; Singh et al., 2019): with `least(objective)` a proved lower bound there,

    least(row) + bias - slack  <=  z  <=  -least(-row) + bias + slack.
"""

from collections.abc import Sequence
from itertools import compress
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.core import Core, Layer, Regions
from vnnkit.verifier.bounds.dual import Dual, DualPoint
from vnnkit.verifier.bounds.lemmas import shortened
from vnnkit.verifier.bounds.splitting import Batch, Splitter
from vnnkit.verifier.network.graph import Node, Unary
from vnnkit.verifier.network.rounding import Array, widened
from vnnkit.verifier.problem import Deadline
from vnnkit.verifier.search.frontier import Frontier
from vnnkit.verifier.threads import pieces, spread
from vnnkit.verifier.tree import UNRECORDED, Tree

_STEPS_AFTER_SPLIT, _MOST_ROUNDS = 4, 150
_MOST_ROWS, _MOST_LEAF_CELLS = 96, 5_000_000


class TighteningBudget(NamedTuple):
    """Steps of gradient ascent for each bound, and then rounds that each split its few worst regions."""

    steps: int = 0
    rounds: int = 0

    def widths(self) -> list[int]:
        """How many regions of a bound each round splits."""
        return [1 + turn // 4 for turn in range(self.rounds)]

    def for_each_layer(self, core: Core) -> dict[Node, "TighteningBudget"]:
        """About the same work for each layer of the core, and so more rounds where a round is cheap.

        Those are the first layers and the narrow ones, whose errors all later bounds inherit. The work grows with the
        square of the rounds.
        """
        works = [len(layer.neurons) * prefix.cost for layer, prefix in zip(core.layers, core.prefixes, strict=True)]
        shares = np.sqrt(np.mean(works[1:] or [0]) / np.maximum(works, 1))
        rounds = np.minimum(self.rounds * shares, _MOST_ROUNDS).round().astype(int).tolist()
        return {layer.node: self._replace(rounds=own) for layer, own in zip(core.layers, rounds, strict=True)}

    def batches(self, elements: Array, most: int, core: Core, deadline: Deadline) -> list[Array]:
        """Small enough to keep all threads busy, and the search trees within bounds."""
        if self.steps:
            widths = [1, *self.widths()]
            within_a_round = max(_MOST_ROWS // widths[-1], 8)
            for_each_thread = -(-len(elements) // deadline.jobs)
            within_memory = _MOST_LEAF_CELLS // (2 * sum(widths) * (core.neurons + 1))
            most = min(most, within_a_round, for_each_thread, within_memory)
        return [elements[piece] for piece in pieces(len(elements), most)]

    @property
    def passes(self) -> int:
        """Through the core, for both bounds of a row."""
        at_root, for_each_half = 3 + 2 * self.steps, 3 + 2 * _STEPS_AFTER_SPLIT
        return 2 * (at_root + 2 * sum(self.widths()) * for_each_half)


ONE_PASS = TighteningBudget()


class Rows(NamedTuple):
    """Functions of a core's generators, each right within its slack. `matrix` is (generators, elements)."""

    elements: Array
    matrix: Array
    bias: Array
    slack: Array

    def take(self, chosen: Array) -> "Rows":
        return Rows(self.elements[chosen], self.matrix[:, chosen], self.bias[chosen], self.slack[chosen])


def _rows_of(core: Core, neurons: Array, prefix: Core) -> Rows:
    """Neurons of one layer, as functions of the generators of that layer's prefix."""
    return Rows(neurons, core.matrix[neurons, : prefix.matrix.shape[1]].T, core.bias[neurons], core.slack[neurons])


def bound_rows(
    core: Core, regions: Regions, rows: Rows, budget: TighteningBudget, deadline: Deadline, node: Unary | None = None
) -> tuple[Array, Array]:
    """Proved lower and upper bounds, with one region for all rows or one for each. Rounds need the core's root.

    If the rows enter a `node` at the root, their proofs become the core's lemmas. And if that has a kink at zero, a row
    that is shown not to cross it needs no more work.
    """
    count = len(rows.bias)
    objective = np.concatenate([rows.matrix, -rows.matrix], axis=1)
    shifts = np.concatenate([rows.bias - rows.slack, -(rows.bias + rows.slack)])
    dual = Dual(core, regions.take(np.tile(np.arange(count), 2)), objective)
    point = dual.ascend(budget.steps, 0.5, deadline)
    lemmas = core.lemmas if node is not None and core.neurons else None
    trees = [Tree.start(lemmas is not None) for _ in shifts]
    least = _proved(dual, point, trees) + shifts
    if budget.rounds and core.neurons:
        kinked = node is not None and node.activation.split_at is not None
        least = _BoundSearches(core, objective, shifts, dual, point, least, trees).run(
            budget.widths(), kinked, deadline
        )
    if lemmas is not None and node is not None:
        for tree in trees:
            tree.note(layers=core.layers)
        lemmas.offer(node, rows.elements, least, trees)
    return widened(least[:count], -least[count:], np.zeros(1))


def _proved(dual: Dual, point: DualPoint, trees: Sequence[Tree]) -> Array:
    """The bound of each region. Its tree, if recorded, gets the multipliers."""
    if trees and trees[0].is_recorded:
        point = point._replace(multipliers=shortened(point.multipliers))
        for tree, multipliers in zip(trees, point.multipliers.T, strict=True):
            tree.close("bound", multipliers=multipliers.copy())
    return dual.proved(point)


def tighten_root(core: Core, chosen: Array, budget: TighteningBudget, deadline: Deadline) -> None:
    """Narrow the root's bounds on a mask of neurons, in place: what was proved under the old ones still holds."""
    lower, upper = core.root.row_lower[:, 0], core.root.row_upper[:, 0]
    for layer, prefix in zip(core.layers[1:], core.prefixes[1:], strict=True):

        def tighten(neurons: Array, prefix: Core = prefix, layer: Layer = layer) -> None:
            rows = _rows_of(core, neurons, prefix)._replace(elements=layer.neurons[neurons - layer.span.start])
            least, most = bound_rows(prefix, prefix.root, rows, budget, deadline, layer.node)
            lower[neurons], upper[neurons] = np.maximum(lower[neurons], least), np.minimum(upper[neurons], most)

        neurons = layer.span.start + np.flatnonzero(chosen[layer.span])
        spread(tighten, budget.batches(neurons, _MOST_ROWS, prefix, deadline), deadline)


def tighten_regions(core: Core, regions: Regions, deadline: Deadline, first_layer: int = 0) -> Regions:
    """The regions, with one more pass for the bounds of each neuron that is not linear there, layer by layer."""
    lower, upper = regions.row_lower.copy(), regions.row_upper.copy()
    for layer, prefix in zip(core.layers[first_layer:], core.prefixes[first_layer:], strict=True):
        is_wanted = np.ones(lower[layer.span].shape, bool)
        if layer.activation.split_at is not None:
            is_wanted = (lower[layer.span] < 0) & (upper[layer.span] > 0)
        neurons, columns = np.nonzero(is_wanted)
        if not len(neurons):
            continue
        neurons += layer.span.start
        earlier = slice(layer.span.start)
        known = regions._replace(row_lower=lower[earlier], row_upper=upper[earlier]).take(columns)
        least, most = bound_rows(prefix, known, _rows_of(core, neurons, prefix), ONE_PASS, deadline)
        lower[neurons, columns] = np.fmax(lower[neurons, columns], least)
        upper[neurons, columns] = np.fmin(upper[neurons, columns], most)
    return regions._replace(row_lower=lower, row_upper=upper)


class _OpenLeaf(NamedTuple):
    """A region in the search for one objective's bound, with the neuron that would split it."""

    bound: float
    objective: int
    neuron: int
    row_lower: Array
    row_upper: Array
    parameters: Array
    tree: Tree


class _BoundSearches:
    """One branch and bound search for each objective. They advance together, so that a round is one batch."""

    def __init__(
        self,
        core: Core,
        objective: Array,
        shifts: Array,
        dual: Dual,
        point: DualPoint,
        least: Array,
        trees: Sequence[Tree],
    ) -> None:
        self._core, self._objective, self._shifts, self._splitter = core, objective, shifts, Splitter(core)
        self._frontiers = [Frontier[_OpenLeaf](lambda leaf: leaf.bound) for _ in least]
        self._least_unsplittable = np.full(len(least), np.inf)
        self._add_leaves(np.arange(len(least)), core.root, dual, point, least, trees)

    def _add_leaves(
        self, objectives: Array, regions: Regions, dual: Dual, point: DualPoint, bounds: Array, trees: Sequence[Tree]
    ) -> None:
        scores = self._splitter.scores(dual, point, regions)
        can_split = scores.max(axis=0) > 0
        np.minimum.at(self._least_unsplittable, objectives[~can_split], bounds[~can_split])
        arrays = np.broadcast_arrays(regions.row_lower, regions.row_upper, point.parameters)
        lower, upper, parameters = (np.ascontiguousarray(each.T) for each in arrays)
        neurons = scores.argmax(axis=0).tolist()
        leaves = map(_OpenLeaf, bounds.tolist(), objectives.tolist(), neurons, lower, upper, parameters, trees)
        for leaf in compress(leaves, can_split.tolist()):
            self._frontiers[leaf.objective].extend([leaf])

    def _bounds(self) -> Array:
        """The leaves of a search cover the root, so the least of their bounds holds there."""
        return np.minimum(self._least_unsplittable, [frontier.lowest(np.inf) for frontier in self._frontiers])

    def run(self, widths: Sequence[int], kinked: bool, deadline: Deadline) -> Array:
        for width in widths:
            goals = self._least_unsplittable
            if kinked:
                # The objectives are the rows, then their negatives, and either one settles the sign.
                has_sign = np.tile((self._bounds() >= 0).reshape(2, -1).any(axis=0), 2)
                goals = np.where(has_sign, -np.inf, np.minimum(goals, 0))
            worst = []
            for frontier, goal in zip(self._frontiers, goals.tolist(), strict=True):
                for _ in range(width):
                    if frontier.lowest(np.inf) < goal:
                        worst.append(frontier.pop())
            if not worst:
                break
            self._split(worst, deadline)
        return self._bounds()

    def _split(self, leaves: list[_OpenLeaf], deadline: Deadline) -> None:
        *fields, trees = zip(*leaves, strict=True)
        bounds, objectives, neurons, *arrays = map(np.array, fields)
        lower, upper, parameters = (np.ascontiguousarray(each.T) for each in arrays)
        parents = Batch(self._core.root._replace(row_lower=lower, row_upper=upper), parameters, bounds)
        halves, objectives = self._splitter.halves(parents, neurons), np.tile(objectives, 2)
        dual = Dual(self._core, halves.regions, self._objective.take(objectives, axis=1))
        point = dual.ascend(_STEPS_AFTER_SPLIT, 0.3, deadline, inherited=halves.parameters)
        branches = [UNRECORDED] * len(objectives)
        if trees[0].is_recorded:
            splits = self._splitter.splits(halves.regions, neurons)
            pairs = [tree.divide(split) for tree, split in zip(trees, splits, strict=True)]
            branches = [pair[side] for side in (0, 1) for pair in pairs]
        bounds = _proved(dual, point, branches) + self._shifts[objectives]
        if trees[0].is_recorded:
            # A half that gained nothing keeps its parent's bound, and so its multipliers.
            for column in np.flatnonzero(~(bounds >= halves.bound)).tolist():
                branches[column].note(**trees[column % len(trees)].hints)
            for tree in trees:
                del tree.hints["multipliers"]
        self._add_leaves(objectives, halves.regions, dual, point, np.fmax(bounds, halves.bound), branches)
