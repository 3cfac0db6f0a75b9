"""Batched branch and bound in NumPy, on neurons and, where they are few, on inputs."""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Iterable

import numpy as np

from vnnkit.verifier.bounds.core import Core, Regions
from vnnkit.verifier.bounds.dual import Dual
from vnnkit.verifier.bounds.splitting import NARROWEST, Batch, Splitter
from vnnkit.verifier.bounds.tightening import Care, Rows, bound_rows
from vnnkit.verifier.network.rounding import Array, size_of
from vnnkit.verifier.problem import FEW_INPUTS, Referee
from vnnkit.verifier.threads import drain, pieces

_FIRST_STEPS, _STEPS, _RATE = 30, 6, 0.45
_TRIALS = 4
_SMALL_CORE = 36
# A smaller batch takes as long as this one.
_SMALLEST_BATCH = 16
_MOST_CELLS = 50_000_000
_TRIAL_SHARE = 0.15


class _SpentError(Exception):
    pass


class _Frontier:
    """Batches of about one size, the lowest bound first or, while they take too much memory, the newest.

    `lowest` is the lowest bound when a batch was last taken.
    """

    def __init__(self, size: int, shared_box: bool, referee: Referee) -> None:
        self._size, self._shared_box, self._referee = size, shared_box, referee
        self._heap: list[tuple[float, int, Batch]] = []
        self._overflow: list[Batch] = []
        self._ticket, self._count, self.lowest = itertools.count(), 0, -np.inf

    def __len__(self) -> int:
        return len(self._heap) + len(self._overflow)

    def extend(self, batches: Iterable[Batch]) -> None:
        for batch in batches:
            order = np.argsort(batch.bound)
            parts = max(-(-2 * len(order) // self._size), min(self._referee.jobs, len(order) // _SMALLEST_BATCH), 1)
            for part in (batch.take(each) for each in np.array_split(order, parts) if len(each)):
                self._count += len(part.bound)
                if self._count * len(part.parameters) > _MOST_CELLS:
                    self._overflow.append(part)
                else:
                    heapq.heappush(self._heap, (float(part.bound[0]), next(self._ticket), part))

    def pop(self) -> Batch:
        self.lowest = self._heap[0][0] if self._heap else self.lowest
        self._referee.report(self.lowest, self._count)
        taken: list[Batch] = []
        while not taken or (len(self) >= self._referee.jobs and 2 * sum(len(b.bound) for b in taken) <= self._size):
            taken.append(self._overflow.pop() if self._overflow else heapq.heappop(self._heap)[2])
            self._count -= len(taken[-1].bound)
        sides = [np.hstack(side) for side in zip(*(batch.regions for batch in taken), strict=True)]
        regions = Regions(*(taken[0].regions[:2] if self._shared_box else sides[:2]), *sides[2:])
        return Batch(regions, np.hstack([b.parameters for b in taken]), np.hstack([b.bound for b in taken]))


class Branching:
    """With few inputs, every region has a box of its own, and its neurons' bounds are worked out afresh."""

    def __init__(self, core: Core, referee: Referee, work: float) -> None:
        """After a share of `work` multiplications, it gives up unless it seems to finish within all of them."""
        self._splits_inputs = core.inputs <= FEW_INPUTS
        self._core, self._referee, self._splitter = core, referee, Splitter(core, self._splits_inputs)
        self._refreshes = self._splits_inputs or core.neurons <= _SMALL_CORE
        widest = max((len(layer.neurons) for layer in core.layers), default=1)
        cells = len(core.bias) * (2 * widest) ** self._refreshes
        self._size = int(np.clip(200_000 // (cells + core.inputs // 4 + 1), 4, 512))
        self._done, self._first_bound = 0, np.inf
        self._affordable = work / (core.cost * (2 * _STEPS + 2 * _TRIALS + 6 * core.neurons * self._refreshes) + 1)

    def search(self, regions: Regions) -> bool:
        count = regions.low.shape[1]
        if self._splits_inputs:
            regions = Regions(*(np.broadcast_to(side, (len(side), count)) for side in regions))
        self._frontier = _Frontier(self._size, not self._splits_inputs, self._referee)
        self._frontier.extend([Batch(regions, np.full(regions.low.shape, np.nan, np.float32), np.full(count, -np.inf))])
        try:
            drain(self._frontier, self._step, self._referee)
        except _SpentError:
            return False
        return True

    def _spend(self, batch: Batch) -> None:
        """The lowest bound rises about evenly with the logarithm of the number of regions."""
        self._done += max(len(batch.bound), _SMALLEST_BATCH)
        if np.isfinite(lowest := self._frontier.lowest):
            self._first_bound = min(self._first_bound, lowest)
        if self._done > _TRIAL_SHARE * self._affordable:
            progress = 1 - lowest / self._first_bound
            if not np.log(self._done) < progress * np.log(self._affordable):
                raise _SpentError

    def _step(self, batch: Batch) -> list[Batch]:
        self._spend(batch)
        core, regions = self._core, self._refreshed(batch.regions)
        dual = Dual(core, regions, parameters=batch.parameters)
        is_root = not np.isfinite(batch.bound).any()
        dual.ascend(_FIRST_STEPS if is_root else _STEPS if core.only_relu else 2 * _STEPS, _RATE, self._referee, goal=0)
        bound = dual.checked()
        left = np.flatnonzero(~((bound > 0) | regions.empty()))
        if not len(left):
            return []
        batch = Batch(regions, dual.parameters, bound).take(left)
        self._try(dual.corner()[:, left], batch.regions)
        scores = self._scores(dual, regions)[:, left]
        is_leaf = ~(scores > 0).max(axis=0, initial=False)
        for column in np.flatnonzero(is_leaf):
            self._finish(batch.regions.take(slice(column, column + 1)))
        if is_leaf.all():
            return []
        batch, scores = batch.take(~is_leaf), scores[:, ~is_leaf]
        return [self._splitter.halves(batch, self._choose(batch, scores))]

    def _try(self, corners: Array, regions: Regions) -> None:
        points = np.clip(corners, regions.lower, regions.upper)
        limits = regions.high[self._core.neurons :]
        if self._splits_inputs:
            points, limits = np.hstack([points, (regions.lower + regions.upper) / 2]), np.tile(limits, 2)
        limits = np.where(limits < self._core.root.high[self._core.neurons :], limits, np.inf)
        worst = (self._core.evaluate(points) - limits).max(axis=0, initial=-np.inf)
        if (worst <= 0).any():
            self._referee.offer(self._core.whole(points[:, [worst.argmin()]]))

    def _finish(self, region: Regions) -> None:
        from vnnkit.verifier.stars.enumeration import search_stars

        if not search_stars(self._core, region, np.ones(self._core.neurons, bool), self._referee):
            self._referee.settle(self._core.leaf(region))

    def _refreshed(self, regions: Regions) -> Regions:
        if not self._refreshes:
            return regions
        core, count = self._core, regions.low.shape[1]
        low, high = regions.low.copy(), regions.high.copy()
        for layer, prefix in zip(core.layers, core.prefixes, strict=True):
            straight = (low[layer.span] >= 0) | (high[layer.span] <= 0)
            rows, columns = np.nonzero(~(straight & self._splitter.is_kinked[layer.span, None]))
            if count and len(rows):
                rows += layer.span.start
                before = regions._replace(low=low[: layer.span.start], high=high[: layer.span.start]).take(columns)
                objective = core.matrix[rows, : prefix.matrix.shape[1]].T
                least, most = bound_rows(
                    prefix, before, Rows(rows, objective, core.bias[rows], core.slack[rows]), Care(), self._referee
                )
                low[rows, columns] = np.fmax(low[rows, columns], least)
                high[rows, columns] = np.fmin(high[rows, columns], most)
        return regions._replace(low=low, high=high)

    def _scores(self, dual: Dual, regions: Regions) -> Array:
        """For each input, then each neuron, roughly what a split would gain. Zero where there is nothing to split."""
        core, low, high = self._core, regions.low[: self._core.neurons], regions.high[: self._core.neurons]
        neurons = self._splitter.scores(dual, regions)
        if not self._splits_inputs:
            return np.asarray(neurons)
        widths = regions.upper - regions.lower
        reach = np.abs(self._slopes()).T @ (neurons / (high - low + 1e-300)) + np.abs(dual.weights[: core.inputs]) / 4
        wide = widths > NARROWEST * (core.root.upper - core.root.lower) + 1e-15 * size_of(*regions[:2])
        return np.vstack([neurons, (reach + 1e-30) * widths * wide * (neurons > 0).any(axis=0)])

    def _slopes(self) -> Array:
        """How each neuron moves with each input, along the chords at the root."""
        core = self._core
        slopes, chords = core.matrix[: core.neurons, : core.inputs].copy(), np.zeros((core.neurons, 1))
        for layer in core.layers:
            known = slice(layer.span.start)
            slopes[layer.span] += core.matrix[layer.span, core.inputs :][:, known] @ (chords * slopes)[known]
            chords[layer.span] = layer.activation.band(core.root.low[layer.span], core.root.high[layer.span])[0]
        return slopes

    def _choose(self, batch: Batch, scores: Array) -> Array:
        """Try the best few splits of each region, and take the one whose halves have the best bounds."""
        core, count = self._core, len(batch.bound)
        if self._splits_inputs:
            best_input, best_neuron = scores[core.neurons :].argmax(axis=0), scores[: core.neurons].argmax(axis=0)
            candidates = np.stack([core.neurons + best_input, best_neuron])
        else:
            candidates = np.argpartition(-scores, min(_TRIALS, len(scores)) - 1, axis=0)[:_TRIALS]
        gains = []
        for piece in pieces(len(candidates), max(self._size // count, 1)):
            self._referee.check()
            tried = candidates[piece].ravel()
            halves = self._splitter.halves(batch.take(np.arange(len(tried)) % count), tried)
            regions = self._refreshed(halves.regions)
            bound = np.where(regions.empty(), 0, Dual(core, regions, parameters=halves.parameters).pull())
            gain = np.maximum(np.minimum(np.nan_to_num(bound), 0) - halves.bound, -0.01 * halves.bound)
            gains += list(np.nan_to_num(gain[: len(tried)] * gain[len(tried) :]).reshape(-1, count))
        usable = np.take_along_axis(scores, candidates, axis=0) > 0
        return np.asarray(candidates[np.where(usable, gains, -1).argmax(axis=0), np.arange(count)])
