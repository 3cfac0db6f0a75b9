"""Refuting one case on a part, by cuts: linear functions of the inputs that no solution makes positive."""

import numpy as np

from vnnkit.verifier.network.rounding import EPSILON, SPARE_STEPS, TINY, Array
from vnnkit.verifier.search.kernels.bounds import (
    HIGH,
    INTERCEPT,
    LOW,
    UNDER,
    Desk,
    Part,
    add_row,
    clear,
    evaluate,
    substitute,
)
from vnnkit.verifier.search.kernels.jit import helper
from vnnkit.verifier.search.kernels.lanes import LANES
from vnnkit.verifier.search.kernels.simplex import least_maximum

ROUNDS = 2
# In choosing a split, how much an input's own slope counts beside the relaxations that it widens.
_DIRECT = 0.3


@helper
def bound_outputs(part: Part, desk: Desk, neurons: int, floors: Array) -> None:
    """For each output, a linear function of the inputs that stays below it."""
    inputs = len(desk.lower)
    for first in range(0, len(floors), LANES):
        count = min(LANES, len(floors) - first)
        clear(desk, inputs + neurons)
        for lane in range(count):
            add_row(part, desk, lane, neurons + first + lane, 1.0)
        substitute(part, desk, inputs + neurons)
        for lane in range(count):
            for k in range(inputs):
                floors[first + lane, k] = desk.work[k, lane]
            floors[first + lane, inputs] = desk.totals[0, lane]


@helper
def _least(cut: Array, case: Array) -> float:
    """A lower bound on the cut within the case's box."""
    inputs = len(cut) - 1
    least, size = cut[inputs], abs(cut[inputs])
    for k in range(inputs):
        least += min(cut[k] * case[k], cut[k] * case[inputs + k])
        size += abs(cut[k]) * max(abs(case[k]), abs(case[inputs + k]))
    return least - (inputs + SPARE_STEPS) * EPSILON * size - TINY


@helper
def _clip(cut: Array, case: Array) -> float:
    """Shrink the case's box to where the cut can be at most zero. Returns the cut's least value."""
    inputs, least = len(cut) - 1, _least(cut, case)
    if least <= 0:
        for k in range(inputs):
            reach = -least / abs(cut[k])
            if reach < case[inputs + k] - case[k]:
                reach += 4 * EPSILON * (reach + max(abs(case[k]), abs(case[inputs + k])))
                if cut[k] > 0:
                    case[inputs + k] = min(case[inputs + k], case[k] + reach)
                else:
                    case[k] = max(case[k], case[inputs + k] - reach)
    return least


@helper
def _blend(desk: Desk, count: int, case: Array) -> None:
    """Add the sum of the cuts, in their shares, as one more."""
    inputs, cuts, size = len(desk.lower), desk.cuts, 0.0
    for k in range(inputs + 1):
        total, reach = 0.0, max(abs(case[k]), abs(case[inputs + k])) if k < inputs else 1.0
        for c in range(count):
            total += desk.shares[c] * cuts[c, k]
            size += abs(desk.shares[c] * cuts[c, k]) * reach
        cuts[count, k] = total
    cuts[count, inputs] -= (count + SPARE_STEPS) * EPSILON * size + TINY


@helper
def _start(desk: Desk, floors: Array, case: Array) -> int:
    """One cut for each limit of the case, and in `mixes` the outputs that it stands for. Returns how many."""
    inputs, count = len(desk.lower), 0
    for output in range(len(floors)):
        limit = case[2 * inputs + output]
        if limit < np.inf:
            for k in range(inputs):
                desk.cuts[count, k] = floors[output, k]
            desk.cuts[count, inputs] = floors[output, inputs] - limit - 4 * EPSILON * abs(limit)
            for other in range(len(floors)):
                desk.mixes[count, other] = other == output
            count += 1
    return count


@helper
def _mixed_cut(part: Part, desk: Desk, neurons: int, case: Array, count: int, aimed: bool) -> None:
    """Add a cut for the outputs in the last shares, taken together so that their relaxations can cancel.

    If `aimed`, the lower lines are the ones that touch at the last point.
    """
    inputs, outputs = len(desk.lower), len(part.matrix) - neurons
    clear(desk, inputs + neurons)
    for output in range(outputs):
        share = 0.0
        for c in range(count):
            share += desk.shares[c] * desk.mixes[c, output]
        desk.mixes[count, output] = share
        if share > 0:
            limit = share * case[2 * inputs + output]
            add_row(part, desk, 0, neurons + output, share)
            desk.totals[0, 0] -= limit + (inputs + len(part.matrix) + SPARE_STEPS) * 4 * EPSILON * abs(limit)
    for j in range(neurons):
        if desk.facts[j, LOW] < 0 < desk.facts[j, HIGH]:
            wide = desk.facts[j, HIGH] > -desk.facts[j, LOW]
            desk.lines[j, UNDER] = desk.values[inputs + j] > 0 if aimed else wide
    substitute(part, desk, inputs + neurons)
    for k in range(inputs):
        desk.cuts[count, k] = desk.work[k, 0]
    desk.cuts[count, inputs] = desk.totals[0, 0]


@helper
def refute(part: Part, desk: Desk, neurons: int, floors: Array, case: Array, rounds: int) -> tuple[float, float]:
    """A bound, above zero if the case has no solution here, and by how much the desk's point misses the limits.

    Shrinks the case's box around its solutions, and adds to the scores of splitting each input and neuron.
    """
    inputs = len(desk.lower)
    count, bound, miss = _start(desk, floors, case), -np.inf, np.inf
    for c in range(count):
        bound = max(bound, _clip(desk.cuts[c], case))
        if bound > 0:
            return bound, miss
    if count == 0:
        for k in range(inputs):
            desk.point[k] = (case[k] + case[inputs + k]) / 2
        return bound, -np.inf
    for turn in range(rounds + 1):
        least_maximum(desk.cuts, count, case, case[inputs:], desk.table, desk.shares, desk.point)
        _blend(desk, count, case)
        if _clip(desk.cuts[count], case) > 0:
            return np.inf, miss
        evaluate(part, desk, neurons)
        miss = -np.inf
        for output in range(len(floors)):
            miss = max(miss, desk.values[inputs + neurons + output] - case[2 * inputs + output])
        if turn == rounds or (turn and miss <= 0):
            break
        _mixed_cut(part, desk, neurons, case, count, turn > 0 or count == 1)
        if _clip(desk.cuts[count], case) > 0:
            return np.inf, miss
        count += 1
    _score(desk, neurons)
    return bound, miss


@helper
def _score(desk: Desk, neurons: int) -> None:
    """Share out each relaxation's error among the inputs that move its neuron."""
    inputs = len(desk.lower)
    for k in range(inputs):
        desk.scores[k] += _DIRECT * abs(desk.work[k, 0])
    for j in range(neurons):
        weight = desk.work[inputs + j, 0]
        error = desk.lines[j, INTERCEPT] * abs(weight)
        if error > 0:
            error /= desk.facts[j, HIGH] - desk.facts[j, LOW]
            for k in range(inputs):
                desk.scores[k] += error * desk.slopes[j, k]
