"""Which neuron of a region is worth splitting, and the two regions that this gives."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.core import Core, Regions
from vnnkit.verifier.bounds.dual import Dual
from vnnkit.verifier.network.rounding import Array, size_of
from vnnkit.verifier.tree import InputSplit, NeuronSplit

NARROWEST = 1e-9
# How much a relaxation's whole gap counts beside the part that the worst point uses, and a lower line beside an upper.
_GAP, _BELOW = 0.3, 0.1


class Batch(NamedTuple):
    """Regions, with the parameters and bounds that they inherit."""

    regions: Regions
    parameters: Array
    bound: Array

    def take(self, columns: Array | slice) -> Batch:
        return Batch(self.regions.take(columns), self.parameters[:, columns], self.bound[columns])

    @staticmethod
    def joined(batches: Sequence[Batch], shared_box: bool) -> Batch:
        regions, parameters, bounds = zip(*batches, strict=True)
        input_lower, input_upper, row_lower, row_upper = zip(*regions, strict=True)
        box = (input_lower[0], input_upper[0]) if shared_box else (np.hstack(input_lower), np.hstack(input_upper))
        return Batch(
            Regions(*box, np.hstack(row_lower), np.hstack(row_upper)), np.hstack(parameters), np.hstack(bounds)
        )


class Splitter:
    """A neuron with a kink is split there, and any other in the middle."""

    def __init__(self, core: Core, own_boxes: bool = False) -> None:
        """Unless they have `own_boxes`, all regions share one."""
        self._core, self._own_boxes = core, own_boxes
        sizes, cuts = [len(layer.neurons) for layer in core.layers], [layer.activation.cut for layer in core.layers]
        self.is_kinked = np.repeat([cut is not None for cut in cuts], sizes).astype(bool)
        self._cuts = np.repeat(np.reshape([cut or (0.0, 0.0) for cut in cuts], (-1, 2)), np.array(sizes, int), axis=0)

    def scores(self, dual: Dual, regions: Regions) -> Array:
        """For each neuron, roughly what a split would gain. Zero where there is nothing to split."""
        core, low, high = self._core, regions.row_lower[: self._core.neurons], regions.row_upper[: self._core.neurons]
        gaps = np.concatenate([low[:0].astype(dual.weights.dtype), *(lines.gap() for lines in dual.relaxations)])
        splittable = (low <= 0) & (high > 0) & (gaps > 0)
        if not self.is_kinked.all():
            wide = high - low > NARROWEST * size_of(low, high) + 16 * core.slack[: core.neurons, None]
            splittable = np.where(self.is_kinked[:, None], splittable, wide)
        weights = dual.weights[core.inputs :]
        losses = np.maximum(-weights, np.where(self.is_kinked, _BELOW, 1).astype(gaps.dtype)[:, None] * weights) * gaps
        if dual.entering is not None and core.only_relu:
            least, most = low.astype(gaps.dtype), high.astype(gaps.dtype)
            at = np.clip(dual.entering[: core.neurons], least, most)
            losses = _GAP * losses + np.maximum(-weights, 0) * (
                most * (at - least) / (most - least) - np.maximum(at, 0)
            )
        return np.asarray(np.fmax(losses, 1e-30) * splittable)

    def halves(self, batch: Batch, choice: Array) -> Batch:
        """All lower halves, then all upper halves. A choice past the neurons is an input."""
        count, neurons = len(choice), self._core.neurons

        def twice(part: Array) -> Array:
            return np.hstack([np.broadcast_to(part, (len(part), count))] * 2)

        low, high, parameters = map(twice, (*batch.regions[2:], batch.parameters))
        lower, upper = map(twice, batch.regions[:2]) if self._own_boxes else batch.regions[:2]
        columns = np.flatnonzero(choice < neurons)
        if len(columns):
            rows = choice[columns]
            middle = (low[rows, columns] + high[rows, columns]) / 2
            ends = np.where(self.is_kinked[rows], self._cuts[rows].T, middle)
            high[rows, columns] = np.minimum(high[rows, columns], ends[0])
            low[rows, count + columns] = np.maximum(low[rows, count + columns], ends[1])
            parameters[rows, columns] = parameters[rows, count + columns] = np.nan
        columns = np.flatnonzero(choice >= neurons)
        if len(columns):
            rows = choice[columns] - neurons
            upper[rows, columns] = lower[rows, count + columns] = (lower[rows, columns] + upper[rows, columns]) / 2
        return Batch(Regions(lower, upper, low, high), parameters, np.tile(batch.bound, 2))

    def splits(self, halves: Regions, choice: Array) -> Iterator[InputSplit | NeuronSplit]:
        """The splits that gave these halves, in the graph's terms."""
        core = self._core
        for column, row in enumerate(choice.tolist()):
            if row >= core.neurons:
                yield core.input_split(row - core.neurons, halves.input_upper[row - core.neurons, column])
            elif self.is_kinked[row]:
                yield core.neuron_split(row, *self._cuts[row])
            else:
                yield core.neuron_split(row, halves.row_upper[row, column], halves.row_upper[row, column])
