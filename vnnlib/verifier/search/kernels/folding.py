"""Removing the neurons that are stable on a part, so that every split makes the network below it smaller.

An inactive ReLU is zero, and an active one is its own row, which is multiplied into the rows that use it. Each new
row keeps the invariant of `Core`: `|z - matrix @ g - bias| <= slack`.
"""

import numpy as np

from vnnkit.verifier.network.rounding import EPSILON, SPARE_STEPS, Array
from vnnkit.verifier.search.kernels.bounds import clear_lanes
from vnnkit.verifier.search.kernels.jit import helper
from vnnkit.verifier.search.kernels.lanes import LANES, add_product, by_sign, load, store
from vnnkit.verifier.search.kernels.workspace import (
    BIAS,
    END,
    LOWER,
    NEURON,
    SLACK,
    START,
    UPPER,
    Part,
    Workspace,
)

# While folding, the two rows of `totals` hold these.
_ADDED_BIAS, _ADDED_SLACK = range(2)


@helper
def folded(part: Part, work: Workspace, neurons: int, open_cases: Array, miss: float) -> Part:
    """The part with these cases, without its stable neurons, and without the outputs that no case limits."""
    box_size, outputs = len(work.box), len(part.matrix) - neurons
    rows, count, phases = np.empty(len(part.matrix), np.int64), 0, part.phases.copy()
    for j in range(neurons):
        if work.neuron_bounds[j, LOWER] < 0 < work.neuron_bounds[j, UPPER]:
            rows[count] = j
            count += 1
        else:
            phases[part.layout[j, NEURON]] = -1 if work.neuron_bounds[j, UPPER] <= 0 else 1
    unstable = count
    for output in range(outputs):
        for case in range(len(open_cases)):
            if open_cases[case, box_size + output] < np.inf:
                rows[count] = neurons + output
                count += 1
                break
    cases = np.empty((len(open_cases), box_size + count - unstable))
    for case in range(len(open_cases)):
        for k in range(box_size):
            cases[case, k] = open_cases[case, k]
        for place in range(count - unstable):
            cases[case, box_size + place] = open_cases[case, box_size + rows[unstable + place] - neurons]
    matrix, row_bounds, layout = _folded_rows(part, work, rows[:count], unstable)
    return Part(matrix, row_bounds, layout, cases, phases, part.depth + 1, miss)


@helper
def _folded_rows(part: Part, work: Workspace, rows: Array, unstable: int) -> tuple[Array, Array, Array]:
    """The matrix, bounds and layout of these rows, of which the first are all the unstable neurons."""
    inputs, coefficients = len(work.point), work.coefficients
    generators = inputs + unstable
    matrix, row_bounds = np.empty((len(rows), generators)), np.empty((len(rows), 4))
    layout, sizes = np.empty((len(rows), 3), np.int64), np.empty(generators)
    for k in range(inputs):
        sizes[k] = max(abs(work.box[k]), abs(work.box[inputs + k]))
    for place in range(unstable):
        sizes[inputs + place] = work.neuron_bounds[rows[place], UPPER]
    later_rounding = 4 * EPSILON * (inputs + len(part.matrix) + SPARE_STEPS)
    for first in range(0, len(rows), LANES):
        count = min(LANES, len(rows) - first)
        _substitute_active(part, work, rows, first, count)
        for lane in range(count):
            place = first + lane
            row, size, start, end = rows[place], 0.0, generators, 0
            for k in range(generators):
                column = k if k < inputs else inputs + rows[k - inputs]
                if column >= part.layout[row, END]:
                    break
                matrix[place, k] = coefficients[column, lane]
                if matrix[place, k] != 0:
                    start, end = min(start, k), k + 1
                    size += abs(matrix[place, k]) * sizes[k]
            layout[place, START], layout[place, END] = min(start, end), end
            layout[place, NEURON] = part.layout[row, NEURON]
            bias = part.row_bounds[row, BIAS] + work.totals[_ADDED_BIAS, lane]
            slack, added_slack = part.row_bounds[row, SLACK], work.totals[_ADDED_SLACK, lane]
            if added_slack != 0:
                slack += added_slack + later_rounding * (size + abs(bias) + slack + added_slack)
            row_bounds[place, BIAS], row_bounds[place, SLACK] = bias, slack
            if place < unstable:
                row_bounds[place, LOWER] = work.neuron_bounds[row, LOWER]
                row_bounds[place, UPPER] = work.neuron_bounds[row, UPPER]
    return matrix, row_bounds, layout


@helper
def _substitute_active(part: Part, work: Workspace, rows: Array, first: int, count: int) -> None:
    """Load `count` of the rows into the lanes, and replace each active neuron there by its own row."""
    inputs, coefficients, totals = len(work.point), work.coefficients, work.totals
    columns = inputs
    for lane in range(count):
        columns = max(columns, part.layout[rows[first + lane], END])
    clear_lanes(work, columns)
    store(totals, _ADDED_SLACK, 0.0)
    for lane in range(count):
        row = rows[first + lane]
        for k in range(part.layout[row, START], part.layout[row, END]):
            coefficients[k, lane] = part.matrix[row, k]
    for j in range(columns - inputs - 1, -1, -1):
        if work.neuron_bounds[j, LOWER] >= 0 and work.neuron_bounds[j, UPPER] > 0:
            weight, slack = load(coefficients, inputs + j), part.row_bounds[j, SLACK]
            store(totals, _ADDED_BIAS, add_product(load(totals, _ADDED_BIAS), weight, part.row_bounds[j, BIAS]))
            store(totals, _ADDED_SLACK, add_product(load(totals, _ADDED_SLACK), weight, by_sign(weight, slack, -slack)))
            for k in range(np.uint64(part.layout[j, START]), np.uint64(part.layout[j, END])):
                store(coefficients, k, add_product(load(coefficients, k), weight, part.matrix[j, k]))
