"""Batched branch and bound in NumPy, on neurons and, where they are few, on inputs.

This is β-CROWN's scheme (Wang et al., 2021): bound a batch of regions by gradient ascent on their multipliers, drop
those whose bound is above zero, and halve the rest. The split is chosen as in filtered smart branching (De Palma et
al., 2021): a cheap score names a few candidates, and a trial bound of each one's halves picks the winner.
"""

from __future__ import annotations

from collections.abc import Iterable
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.core import Core, Regions
from vnnkit.verifier.bounds.dual import Dual, DualPoint
from vnnkit.verifier.bounds.splitting import NARROWEST, Batch, Splitter
from vnnkit.verifier.bounds.tightening import tighten_regions
from vnnkit.verifier.network.rounding import Array, size_of
from vnnkit.verifier.problem import FEW_INPUTS, Problem, SearchContext
from vnnkit.verifier.results import Found, Open, Outlook, Proved, Result
from vnnkit.verifier.search.frontier import Expansion, Frontier, branch_and_bound
from vnnkit.verifier.search.offers import offer_from_core
from vnnkit.verifier.threads import pieces
from vnnkit.verifier.tree import CaseSplit, Tree

_FIRST_STEPS, _STEPS, _RATE = 30, 6, 0.45
_CANDIDATES = 4
_SMALL_CORE = 36
# A smaller batch takes as long as this one.
_SMALLEST_BATCH = 16
_MOST_CELLS = 50_000_000
_TRIAL_SHARE = 0.15


class _Parts(NamedTuple):
    """A batch of regions, with each one's node in the tree and the number of its case."""

    batch: Batch
    nodes: Array
    cases: Array

    @property
    def size(self) -> int:
        return len(self.nodes)

    def take(self, columns: Array) -> _Parts:
        return _Parts(self.batch.take(columns), self.nodes[columns], self.cases[columns])


class _BatchFrontier(Frontier[_Parts]):
    """It holds half batches of regions with like bounds, and joins them as they come out, the lowest first.

    `lowest_bound` is the lowest bound when a batch was last taken.
    """

    def __init__(self, batch_size: int, shared_box: bool, context: SearchContext) -> None:
        super().__init__(
            lambda parts: float(parts.batch.bound[0]), lambda parts: parts.batch.parameters.size, _MOST_CELLS
        )
        self._batch_size, self._shared_box, self._context = batch_size, shared_box, context
        self._regions, self.lowest_bound = 0, -np.inf

    def extend(self, parts: Iterable[_Parts]) -> None:
        for each in parts:
            half_batches = -(-2 * each.size // self._batch_size)
            busy_threads = min(self._context.jobs, each.size // _SMALLEST_BATCH)
            groups = np.array_split(np.argsort(each.batch.bound), max(half_batches, busy_threads, 1))
            super().extend(each.take(group) for group in groups if len(group))
            self._regions += each.size

    def pop(self) -> _Parts:
        self.lowest_bound = self.lowest(self.lowest_bound)
        self._context.report(self.lowest_elsewhere(self.lowest_bound), self._regions)
        taken = [super().pop()]
        while len(self) >= self._context.jobs and 2 * sum(each.size for each in taken) <= self._batch_size:
            taken.append(super().pop())
        self._regions -= sum(each.size for each in taken)
        batches, nodes, cases = zip(*taken, strict=True)
        return _Parts(Batch.joined(batches, self._shared_box), np.concatenate(nodes), np.concatenate(cases))


class Branching:
    """With few inputs, every region has a box of its own, and its neurons' bounds are worked out afresh."""

    def __init__(self, core: Core, problem: Problem, context: SearchContext, work: float = np.inf) -> None:
        """After a share of `work` multiplications, it gives up unless it seems to finish within all of them."""
        self._core, self._problem, self._context = core, problem, context
        self._splits_inputs = 0 < core.inputs <= FEW_INPUTS
        self._tightens = self._splits_inputs or core.neurons <= _SMALL_CORE
        self._splitter = Splitter(core, self._splits_inputs)
        cells, passes = len(core.bias), 2 * _STEPS + 2 * _CANDIDATES
        if self._tightens:
            cells *= 2 * max((len(layer.neurons) for layer in core.layers), default=1)
            passes += 6 * core.neurons
        self._batch_size = int(np.clip(200_000 // (cells + core.inputs // 4 + 1), 4, 512))
        self._frontier = _BatchFrontier(self._batch_size, not self._splits_inputs, context)
        self._affordable_regions = work / (core.cost * passes + 1)
        self._regions_done, self._first_bound = 0, np.inf

    def search(self) -> Result:
        cases, regions = self._problem.cases, self._core.regions(self._problem)
        if self._splits_inputs:
            regions = Regions(*(np.broadcast_to(side, (len(side), len(cases))) for side in regions))
        defaults = np.full(regions.row_lower.shape, np.nan, np.float32)
        tree = Tree.start(self._context.records)
        tree.note(tightens=self._tightens, **self._core.legend())
        roots = np.array(tree.divide(CaseSplit(list(cases[:, None])), len(cases)), object)
        self._frontier.extend([_Parts(Batch(regions, defaults, np.full(len(cases), -np.inf)), roots, cases)])
        return branch_and_bound(self._frontier, self._expand, self._context, Proved(cases, tree), self._is_too_slow)

    def _is_too_slow(self) -> bool:
        """The lowest bound rises about evenly with the logarithm of the number of regions, which gives a forecast."""
        lowest = self._frontier.lowest(self._frontier.lowest_bound)
        if np.isfinite(lowest):
            self._first_bound = min(self._first_bound, lowest)
        done = self._regions_done + _SMALLEST_BATCH
        if done <= _TRIAL_SHARE * self._affordable_regions:
            return False
        progress = 1 - np.divide(lowest, self._first_bound)
        return not np.log(done) < progress * np.log(self._affordable_regions)

    def _expand(self, parts: _Parts) -> Expansion[_Parts]:
        self._regions_done += max(parts.size, _SMALLEST_BATCH)
        regions = self._tightened(parts.batch.regions)
        dual = Dual(self._core, regions)
        point = dual.ascend(self._steps(parts.batch), _RATE, self._context, goal=0, inherited=parts.batch.parameters)
        bound = dual.proved_if_positive(point)
        is_refuted = (bound > 0) | regions.empty()
        if self._context.records:
            for column in np.flatnonzero(is_refuted):
                method = "bound" if bound[column] > 0 else "one pass"
                parts.nodes[column].close(method, multipliers=point.multipliers[:, column].copy())
        if is_refuted.all():
            return Expansion()
        left = np.flatnonzero(~is_refuted)
        parts = parts._replace(batch=Batch(regions, point.parameters, bound)).take(left)
        if (offered := self._offer(dual.corner(point)[:, left], parts.batch.regions)).is_final:
            return Expansion(results=[offered])
        scores = self._scores(dual, point, regions)[:, left]
        can_split = np.asarray((scores > 0).any(axis=0))
        results = []
        for column in np.flatnonzero(~can_split):
            results.append(self._finish(parts.take(np.array([column]))))
            if results[-1].is_final:
                return Expansion(results=results)
        if not can_split.any():
            return Expansion(results=results)
        return Expansion([self._halves(parts.take(can_split), scores[:, can_split])], results)

    def _steps(self, batch: Batch) -> int:
        if not np.isfinite(batch.bound).any():
            return _FIRST_STEPS
        return _STEPS if self._core.only_relu else 2 * _STEPS

    def _offer(self, corners: Array, regions: Regions) -> Found | Open:
        """Try the point where each region's bound is least and, if it has a box of its own, the centre."""
        points = np.clip(corners, regions.input_lower, regions.input_upper)
        limits = self._core.limits(regions)
        if self._splits_inputs:
            points = np.hstack([points, (regions.input_lower + regions.input_upper) / 2])
            limits = np.tile(limits, 2)
        return offer_from_core(self._core, points, limits, self._context)

    def _finish(self, part: _Parts) -> Result:
        """One region with nothing left to split: linear programs, and failing those, exact arithmetic."""
        from vnnkit.verifier.stars.enumeration import search_stars

        core, region = self._core, part.batch.regions
        result = search_stars(core, region, part.cases, np.ones(core.neurons, bool), self._context)
        if isinstance(result, Open) and result.outlook is Outlook.UNFINISHED:
            result = self._context.settle(core.subdomain(region))
        if isinstance(result, Proved):
            part.nodes[0].graft(result.tree)
        return result

    def _tightened(self, regions: Regions) -> Regions:
        return tighten_regions(self._core, regions, self._context) if self._tightens else regions

    def _scores(self, dual: Dual, point: DualPoint, regions: Regions) -> Array:
        """Roughly what a split would gain, or zero where there is nothing to split.

        The shape is (neurons, regions), with a further row for each input if inputs are split.
        """
        core, neuron_scores = self._core, self._splitter.scores(dual, point, regions)
        if not self._splits_inputs:
            return neuron_scores
        # An input matters by its own weight in the bound, and by the relaxations that it widens.
        neuron_widths = (regions.row_upper - regions.row_lower)[: core.neurons]
        influence = self._sensitivity.T @ (neuron_scores / (neuron_widths + 1e-300))
        influence += np.abs(point.weights[: core.inputs]) / 4
        widths = regions.input_upper - regions.input_lower
        narrowest = NARROWEST * (core.root.input_upper - core.root.input_lower)
        is_wide = widths > narrowest + 1e-15 * size_of(regions.input_lower, regions.input_upper)
        is_nonlinear = (neuron_scores > 0).any(axis=0)
        return np.vstack([neuron_scores, np.where(is_wide & is_nonlinear, (influence + 1e-30) * widths, 0)])

    @cached_property
    def _sensitivity(self) -> Array:
        """How far each neuron moves with each input, along the chords at the root: (neurons, inputs)."""
        core, root = self._core, self._core.root
        slopes, chords = core.matrix[: core.neurons, : core.inputs].copy(), np.zeros((core.neurons, 1))
        for layer in core.layers:
            earlier = slice(layer.span.start)
            slopes[layer.span] += core.matrix[layer.span, core.inputs :][:, earlier] @ (chords * slopes)[earlier]
            chords[layer.span] = layer.activation.band(root.row_lower[layer.span], root.row_upper[layer.span])[0]
        return np.abs(slopes)

    def _halves(self, parts: _Parts, scores: Array) -> _Parts:
        choices = self._choose(parts.batch, scores)
        halves, nodes = self._splitter.halves(parts.batch, choices), np.tile(parts.nodes, 2)
        if self._context.records:
            for column, split in enumerate(self._splitter.splits(halves.regions, choices)):
                nodes[column], nodes[parts.size + column] = parts.nodes[column].divide(split)
        return _Parts(halves, nodes, np.tile(parts.cases, 2))

    def _choose(self, batch: Batch, scores: Array) -> Array:
        """For each region, the row of `scores` to split: the candidate whose halves have the best bounds."""
        candidates, regions = self._candidates(scores), len(batch.bound)
        groups = pieces(len(candidates), self._batch_size // regions)
        gains = np.vstack([self._trial_gains(batch, candidates[group]) for group in groups])
        can_split = np.take_along_axis(scores, candidates, axis=0) > 0
        winners = np.where(can_split, gains, -1).argmax(axis=0)
        return np.asarray(candidates[winners, np.arange(regions)])

    def _candidates(self, scores: Array) -> Array:
        """Rows of `scores`, as (candidates, regions): the best few neurons, or the best input and the best neuron."""
        neurons = self._core.neurons
        if self._splits_inputs:
            return np.stack([neurons + scores[neurons:].argmax(axis=0), scores[:neurons].argmax(axis=0)])
        return np.argpartition(-scores, min(_CANDIDATES, neurons) - 1, axis=0)[:_CANDIDATES]

    def _trial_gains(self, batch: Batch, candidates: Array) -> Array:
        """For (candidates, regions), the product of what one pass gains on the two halves."""
        self._context.check()
        copies = batch.take(np.tile(np.arange(len(batch.bound)), len(candidates)))
        halves = self._splitter.halves(copies, candidates.ravel())
        regions = self._tightened(halves.regions)
        estimate = Dual(self._core, regions).start(halves.parameters).estimate
        # A half is closed at zero, so a bound above that gains no more.
        bound = np.where(regions.empty(), 0, np.minimum(np.nan_to_num(estimate), 0))
        # A half that gains nothing must not hide what the other one gains.
        lower_half, upper_half = np.maximum(bound - halves.bound, -0.01 * halves.bound).reshape(2, *candidates.shape)
        return np.asarray(np.nan_to_num(lower_half * upper_half))
