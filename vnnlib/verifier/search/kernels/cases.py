"""Refuting one case on a part, by cutting planes (Kelley, 1960).

A solution has `output <= limit`, and back-substitution gives `line(x) <= output`, so `line(x) - limit` is a cut. A
small linear program finds the mixture of the cuts that comes nearest to refuting the case. The same mixture of the
outputs is then back-substituted as one function, whose relaxations can cancel, and that gives the next cut.
"""

from typing import cast

import numpy as np

from vnnkit.verifier.network.rounding import EPSILON, SPARE_STEPS, Array
from vnnkit.verifier.search.kernels.bounds import add_row, back_substitute, clear_lanes, default_slope, evaluate
from vnnkit.verifier.search.kernels.cuts import add_up_cuts, clip_box
from vnnkit.verifier.search.kernels.jit import helper
from vnnkit.verifier.search.kernels.journal import CUT, SHARE, SLOPE, note, note_row
from vnnkit.verifier.search.kernels.lanes import LANES
from vnnkit.verifier.search.kernels.simplex import minimise_largest
from vnnkit.verifier.search.kernels.workspace import (
    CONSTANT,
    INTERCEPT,
    LOWER,
    LOWER_SLOPE,
    NEURON,
    ROUNDS,
    UPPER,
    Part,
    Workspace,
)

# In choosing a split, how much an input's own slope counts beside the relaxations that it widens.
_OWN_SLOPE = 0.3
# For a plain 0 as its argument, numba would compile a helper a second time.
_ZERO = cast(int, np.int64(0))


@helper
def lines_under_outputs(part: Part, work: Workspace, neurons: int) -> Array:
    """For each output, a linear function of the inputs that stays below it: (outputs, inputs + 1)."""
    inputs, outputs = len(work.point), len(part.matrix) - neurons
    lines = np.empty((outputs, inputs + 1))
    for first in range(0, outputs, LANES):
        count = min(LANES, outputs - first)
        clear_lanes(work, inputs + neurons)
        for lane in range(count):
            add_row(part, work, lane, neurons + first + lane, 1.0)
        back_substitute(part, work, inputs + neurons)
        for lane in range(count):
            for k in range(inputs):
                lines[first + lane, k] = work.coefficients[k, lane]
            lines[first + lane, inputs] = work.totals[CONSTANT, lane]
    return lines


@helper
def refute(part: Part, work: Workspace, neurons: int, output_lines: Array, case: Array) -> tuple[bool, float]:
    """Whether the case is shown to have no solution here, and by how much the workspace's point misses its limits.

    Shrinks the case's box around its solutions, and adds to the scores of splitting each input.
    """
    inputs, miss = len(work.point), np.inf
    count = first_count = _first_cuts(part, work, neurons, output_lines, case)
    for c in range(count):
        if clip_box(work.cuts[c], case):
            return True, miss
    if count == 0:
        for k in range(inputs):
            work.point[k] = (case[k] + case[inputs + k]) / 2
        return False, -np.inf
    for turn in range(ROUNDS + 1):
        minimise_largest(work, _ZERO, count, case)
        add_up_cuts(work, count, case)
        if len(work.journal):
            _note_shares(work, first_count, count)
        if clip_box(work.cuts[count], case):
            return True, miss
        evaluate(part, work, neurons)
        miss = -np.inf
        for output in range(len(output_lines)):
            miss = max(miss, work.values[inputs + neurons + output] - case[2 * inputs + output])
        if turn == ROUNDS or (turn and miss <= 0):
            break
        if len(work.journal):
            note(work, CUT, _ZERO, 0.0)
        _set_lower_slopes(part, work, neurons, turn > 0 or count == 1)
        _add_mixed_cut(part, work, neurons, case, count)
        if clip_box(work.cuts[count], case):
            return True, miss
        count += 1
    _score_inputs(work, neurons)
    return False, miss


@helper
def _note_shares(work: Workspace, first_count: int, count: int) -> None:
    """In the journal, each cut after the first ones follows a sum that the workspace does not keep."""
    note(work, CUT, _ZERO, 0.0)
    for c in range(count):
        if work.multipliers[c] > 0:
            note(work, SHARE, c if c < first_count else 2 * c - first_count + 1, work.multipliers[c])


@helper
def _first_cuts(part: Part, work: Workspace, neurons: int, output_lines: Array, case: Array) -> int:
    """One cut for each limit of the case. Returns how many."""
    inputs, count = len(work.point), 0
    for output in range(len(output_lines)):
        limit = case[2 * inputs + output]
        if limit < np.inf:
            for k in range(inputs):
                work.cuts[count, k] = output_lines[output, k]
            work.cuts[count, inputs] = output_lines[output, inputs] - limit - 4 * EPSILON * abs(limit)
            for other in range(len(output_lines)):
                work.cut_outputs[count, other] = 1.0 if other == output else 0.0
            if len(work.journal):
                note(work, CUT, _ZERO, 0.0)
                note_row(part, work, neurons + output, 1.0)
            count += 1
    return count


@helper
def _set_lower_slopes(part: Part, work: Workspace, neurons: int, at_point: bool) -> None:
    """Take the lines under the ReLUs that are exact at the last point, or else those that leave the least area."""
    inputs = len(work.point)
    for j in range(neurons):
        lower, upper = work.neuron_bounds[j, LOWER], work.neuron_bounds[j, UPPER]
        if lower < 0 < upper:
            slope = default = default_slope(lower, upper, len(work.journal) > 0)
            if at_point:
                slope = 1.0 if work.values[inputs + j] > 0 else 0.0
            if len(work.journal) and slope != default:
                note(work, SLOPE, part.layout[j, NEURON], slope)
            work.lines[j, LOWER_SLOPE] = slope


@helper
def _add_mixed_cut(part: Part, work: Workspace, neurons: int, case: Array, count: int) -> None:
    """Set `cuts[count]` to a line under `shares @ (outputs - limits)`, with the shares of the last multipliers."""
    inputs, outputs = len(work.point), len(part.matrix) - neurons
    rounding = 4 * EPSILON * (inputs + len(part.matrix) + SPARE_STEPS)
    clear_lanes(work, inputs + neurons)
    for output in range(outputs):
        share = 0.0
        for c in range(count):
            share += work.multipliers[c] * work.cut_outputs[c, output]
        work.cut_outputs[count, output] = share
        if share > 0:
            limit = share * case[2 * inputs + output]
            add_row(part, work, _ZERO, neurons + output, share)
            if len(work.journal):
                note_row(part, work, neurons + output, share)
            work.totals[CONSTANT, 0] -= limit + rounding * abs(limit)
    back_substitute(part, work, inputs + neurons)
    for k in range(inputs):
        work.cuts[count, k] = work.coefficients[k, 0]
    work.cuts[count, inputs] = work.totals[CONSTANT, 0]


@helper
def _score_inputs(work: Workspace, neurons: int) -> None:
    """Share out what each relaxation costs the last cut among the inputs that move its neuron."""
    inputs = len(work.point)
    for k in range(inputs):
        work.scores[k] += _OWN_SLOPE * abs(work.coefficients[k, 0])
    for j in range(neurons):
        cost = work.lines[j, INTERCEPT] * abs(work.coefficients[inputs + j, 0])
        if cost > 0:
            cost /= work.neuron_bounds[j, UPPER] - work.neuron_bounds[j, LOWER]
            for k in range(inputs):
                work.scores[k] += cost * work.sensitivity[j, k]
