"""Branch and bound on activations and on the factors of products, with matrix-free bounds (GenBaB; Shi et al., 2025).

A region is the root's bounds with a few rows narrowed. It is refuted once its proved bound is above zero. Otherwise
the row whose relaxation costs that bound most is split: at its kink if it has one, and else in the middle.
"""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.matrix_free.dual import GraphDual, GraphPoint, Limits
from vnnkit.verifier.bounds.matrix_free.neurons import NonlinearRows
from vnnkit.verifier.network.activations import RELU
from vnnkit.verifier.network.graph import Unary
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import Problem, SearchContext
from vnnkit.verifier.results import Proved, Result
from vnnkit.verifier.search.frontier import Expansion, Frontier, branch_and_bound
from vnnkit.verifier.search.offers import misses, offer_best
from vnnkit.verifier.threads import pieces

_FIRST_STEPS, _STEPS, _RATE = 30, 8, 0.3
_BATCH_CELLS, _MOST_CELLS = 1_500_000, 30_000_000
# How much a relaxation's whole gap counts beside the part that the worst point uses, and a ReLU's line below it.
_GAP, _BELOW = 0.3, 0.1
_NARROWEST = 1e-4


class _Batch(NamedTuple):
    """The bounds are (rows, regions). Each region has its case's position, and its parent's parameters and bound."""

    lower: Array
    upper: Array
    case: Array
    parameters: Array | None
    bound: Array

    def take(self, regions: Array | slice) -> _Batch:
        parameters = None if self.parameters is None else self.parameters[:, regions]
        return _Batch(
            self.lower[:, regions], self.upper[:, regions], self.case[regions], parameters, self.bound[regions]
        )


def losses(neurons: NonlinearRows, dual: GraphDual, point: GraphPoint) -> Array:
    """(rows, regions): about how much the bound would gain if that row's relaxation were exact."""
    every = np.zeros((len(neurons), len(point.estimate)), np.float32)
    for node, group in neurons.groups.items():
        lines, used = dual.relaxations[node], point.substitutions[node]
        weight = np.abs(used.weight)
        if isinstance(node, Unary) and node.activation is RELU:
            weight = np.maximum(-used.weight, _BELOW * used.weight)
        loss = _GAP * weight * lines.gap()
        if point.rows is not None:
            bounds = group.entering(dual.rows)
            entering = [np.clip(point.rows[span], *ends) for span, ends in zip(group.spans, bounds, strict=True)]
            exact = node.activation.value(entering[0]) if isinstance(node, Unary) else entering[0] * entering[1]
            loss += np.maximum(used.weight * (exact - lines.forward(used, *entering)[0]), 0)
        for span in group.spans:
            every[span] = loss
    return np.nan_to_num(every)


class GraphBranching:
    """`is_stuck` says that a region stayed open with nothing left to split."""

    def __init__(self, neurons: NonlinearRows, problem: Problem, limits: Limits, context: SearchContext) -> None:
        self._neurons, self._problem, self._limits, self._context = neurons, problem, limits, context
        self._size = int(np.clip(_BATCH_CELLS // problem.graph.width, 2, 256))
        self._cuts = neurons.cuts()
        _, self._identity = np.unique(neurons.identities(), return_inverse=True)
        self._frontier: Frontier[_Batch] = Frontier(
            lambda batch: batch.bound.min(), lambda batch: batch.lower.size, _MOST_CELLS
        )
        self._passes, self.is_stuck = 0, False

    def search(self, passes: float) -> Result:
        """Unfinished once it has made about that many passes through the graph, counted for each region."""
        count = len(self._problem)
        lower, upper = (np.broadcast_to(side, (len(side), count)) for side in self._neurons.root)
        self._frontier.extend(self._batches(_Batch(lower, upper, np.arange(count), None, np.full(count, -np.inf))))
        claim = Proved.by("matrix-free branching", self._problem.cases)
        return branch_and_bound(
            self._frontier, self._expand, self._context, claim, lambda: self.is_stuck or self._passes > passes
        )

    def _batches(self, batch: _Batch) -> list[_Batch]:
        order = np.argsort(batch.bound)
        return [batch.take(order[piece]) for piece in pieces(len(order), self._size)]

    def _expand(self, batch: _Batch) -> Expansion[_Batch]:
        limits = Limits(*(side[:, batch.case] for side in self._limits))
        dual = GraphDual(self._neurons, limits, (batch.lower, batch.upper))
        steps = _FIRST_STEPS if batch.parameters is None else _STEPS
        self._passes += 2 * steps * max(len(batch.case), self._size // 8)
        point = dual.ascend(steps, _RATE, self._context, goal=0, inherited=batch.parameters)
        bound = dual.proved(point) if (point.estimate > 0).any() else np.minimum(np.nan_to_num(point.estimate), 0)
        is_open = ~(bound > 0)
        if not is_open.any():
            return Expansion()
        self._context.report(
            self._frontier.lowest_elsewhere(bound.min()), len(self._frontier) * self._size + int(is_open.sum())
        )
        scores = self._scores(losses(self._neurons, dual, point), batch)[:, is_open]
        batch = batch._replace(parameters=point.parameters, bound=bound).take(is_open)
        results = self._offer(point.input_weights[:, is_open], batch.case)
        if not (scores > 0).any(axis=0).all():
            self.is_stuck = True
            return Expansion([batch], results)
        return Expansion(self._batches(self._halves(batch, scores.argmax(axis=0), dual)), results)

    def _offer(self, input_weights: Array, cases: Array) -> list[Result]:
        points = self._neurons.enclosure.domain.lowest_point(input_weights)
        return offer_best(points, misses(self._problem, points, cases), self._context)

    def _scores(self, row_losses: Array, batch: _Batch) -> Array:
        """Copies of one element are split together, so their losses add up. Zero where there is nothing to split."""
        totals = np.zeros((self._identity.max(initial=0) + 1, row_losses.shape[1]), row_losses.dtype)
        np.add.at(totals, self._identity, row_losses)
        root_lower, root_upper = self._neurons.root
        # Of a product's two factors, the one that has been split less goes first.
        share = (batch.upper - batch.lower) / (root_upper - root_lower)
        has_kink = ~np.isnan(self._cuts[0])[:, None]
        can_split = np.where(has_kink, (batch.lower < self._cuts[1][:, None]) & (batch.upper > 0), share > _NARROWEST)
        return np.where(can_split, (totals[self._identity] + 1e-30) * (1 + share), 0)

    def _halves(self, batch: _Batch, rows: Array, dual: GraphDual) -> _Batch:
        regions = np.arange(len(rows))
        middle = (batch.lower[rows, regions] + batch.upper[rows, regions]) / 2
        below, above = np.where(np.isnan(self._cuts[:, rows]), middle, self._cuts[:, rows])
        is_copy = self._identity[:, None] == self._identity[rows]
        lower = np.hstack([batch.lower, np.where(is_copy, np.maximum(batch.lower, above), batch.lower)])
        upper = np.hstack([np.where(is_copy, np.minimum(batch.upper, below), batch.upper), batch.upper])
        assert batch.parameters is not None
        parameters = batch.parameters.copy()
        for node, group in self._neurons.groups.items():
            if isinstance(node, Unary):
                parameters[dual.parameters_of(node)][is_copy[group.spans[0]]] = np.nan
        return _Batch(lower, upper, np.tile(batch.case, 2), np.tile(parameters, 2), np.tile(batch.bound, 2))
