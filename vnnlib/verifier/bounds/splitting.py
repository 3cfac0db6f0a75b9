"""Which neuron of a region is worth splitting, and the two regions that this gives.

The score follows BaBSR (Bunel et al., 2020): a neuron costs the bound about `|weight| * gap`, where the gap is the
distance between its line and its activation, and a split closes most of that gap. The halves `z <= c` and `z >= c`
together cover the region.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.core import Core, Regions
from vnnkit.verifier.bounds.dual import Dual, DualPoint
from vnnkit.verifier.network.rounding import Array, size_of
from vnnkit.verifier.tree import InputSplit, NeuronSplit

# An interval is not split once its width is this share of its size.
NARROWEST = 1e-9
# How much a relaxation's whole gap counts beside the part that the worst point uses.
_WHOLE_GAP = 0.3
# How much the line under a kink counts beside the one over it. The optimiser can move the first, but not the second.
_LOWER_LINE = 0.1


class Batch(NamedTuple):
    """Regions, with the parameters, as (rows, regions), and the bounds that they inherit."""

    regions: Regions
    parameters: Array
    bound: Array

    def take(self, columns: Array | slice) -> Batch:
        return Batch(self.regions.take(columns), self.parameters[:, columns], self.bound[columns])

    @staticmethod
    def joined(batches: Sequence[Batch], shared_box: bool) -> Batch:
        each_regions, parameters, bounds = zip(*batches, strict=True)
        regions = Regions(*map(np.hstack, zip(*each_regions, strict=True)))
        if shared_box:
            regions = regions._replace(input_lower=each_regions[0].input_lower, input_upper=each_regions[0].input_upper)
        return Batch(regions, np.hstack(parameters), np.hstack(bounds))


class Splitter:
    """A neuron with a kink is split there, and any other in the middle.

    A choice is a neuron's row, or the number of neurons plus that of a free input.
    """

    def __init__(self, core: Core, own_boxes: bool = False) -> None:
        """Unless they have `own_boxes`, all regions share one."""
        self._core, self._own_boxes = core, own_boxes
        self._split_at = np.full((core.neurons, 2), np.nan)
        for layer in core.layers:
            if layer.activation.split_at is not None:
                self._split_at[layer.span] = layer.activation.split_at
        self._is_kinked = ~np.isnan(self._split_at[:, 0])

    def scores(self, dual: Dual, point: DualPoint, regions: Regions) -> Array:
        """Roughly what a split would gain, as (neurons, regions). Zero where there is nothing to split."""
        core, gaps = self._core, dual.gaps()
        lower, upper = regions.rows(slice(core.neurons))
        can_split = (lower <= 0) & (upper > 0) & (gaps > 0)
        if not self._is_kinked.all():
            is_wide = upper - lower > NARROWEST * size_of(lower, upper) + 16 * core.slack[: core.neurons, None]
            can_split = np.where(self._is_kinked[:, None], can_split, is_wide)
        weights = point.weights[core.inputs :]
        lower_line = np.where(self._is_kinked, _LOWER_LINE, 1).astype(gaps.dtype)[:, None]
        losses = np.maximum(-weights, lower_line * weights) * gaps
        if point.rows is not None and core.only_relu:
            lower, upper = lower.astype(gaps.dtype), upper.astype(gaps.dtype)
            worst = np.clip(point.rows[: core.neurons], lower, upper)
            chord = upper * (worst - lower) / (upper - lower)
            losses = _WHOLE_GAP * losses + np.maximum(-weights, 0) * (chord - np.maximum(worst, 0))
        return np.where(can_split, np.fmax(losses, 1e-30), 0)

    def halves(self, batch: Batch, choices: Array) -> Batch:
        """With one choice for each region: all lower halves, then all upper halves."""
        count, neurons = len(choices), self._core.neurons

        def twice(part: Array) -> Array:
            return np.hstack([np.broadcast_to(part, (len(part), count))] * 2)

        input_lower, input_upper, row_lower, row_upper = batch.regions
        row_lower, row_upper, parameters = twice(row_lower), twice(row_upper), twice(batch.parameters)
        first = np.flatnonzero(choices < neurons)
        rows, second = choices[first], first + count
        middle = (row_lower[rows, first] + row_upper[rows, first]) / 2
        below, above = np.where(self._is_kinked[rows], self._split_at[rows].T, middle)
        row_upper[rows, first] = np.minimum(row_upper[rows, first], below)
        row_lower[rows, second] = np.maximum(row_lower[rows, second], above)
        # The parameter of a split neuron changes its meaning, so it starts afresh.
        parameters[rows, first] = parameters[rows, second] = np.nan
        if self._own_boxes:
            input_lower, input_upper = twice(input_lower), twice(input_upper)
            first = np.flatnonzero(choices >= neurons)
            inputs, second = choices[first] - neurons, first + count
            middle = (input_lower[inputs, first] + input_upper[inputs, first]) / 2
            input_upper[inputs, first] = input_lower[inputs, second] = middle
        return Batch(Regions(input_lower, input_upper, row_lower, row_upper), parameters, np.tile(batch.bound, 2))

    def splits(self, halves: Regions, choices: Array) -> Iterator[InputSplit | NeuronSplit]:
        """The splits that gave these halves, in the graph's terms."""
        core = self._core
        for column, choice in enumerate(choices.tolist()):
            if choice >= core.neurons:
                yield core.input_split(choice - core.neurons, halves.input_upper[choice - core.neurons, column])
            elif self._is_kinked[choice]:
                yield core.neuron_split(choice, *self._split_at[choice])
            else:
                yield core.neuron_split(choice, halves.row_upper[choice, column], halves.row_upper[choice, column])
