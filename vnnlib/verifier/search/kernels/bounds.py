"""Back-substitution on a part of the search, sixteen rows at a time.

As in `Core`, a row's slack covers the rounding of every sum that a multiple of the row enters.
"""

from typing import NamedTuple

import numpy as np

from vnnkit.verifier.network.rounding import EPSILON, SPARE_STEPS, TINY, Array
from vnnkit.verifier.search.kernels.jit import helper
from vnnkit.verifier.search.kernels.lanes import LANES, add_product, all_zero, by_sign, load, store, times

BIAS, SLACK, LOW, HIGH = range(4)
START, END, NAME = range(3)
UNDER, OVER, INTERCEPT = range(3)


class Part(NamedTuple):
    """A core on a part of the box, in the form that compiled code takes.

    `facts` has each row's bias, slack and bounds. `layout` has the columns that each row uses, and a neuron's number
    in the whole core. A row of `cases` is a lower corner, an upper corner and a limit for each output. `signs` has
    -1 or 1 for each neuron of the whole core that is folded away. `miss` is how far the best point of its parent
    was from a solution.
    """

    matrix: Array
    facts: Array
    layout: Array
    cases: Array
    signs: Array
    depth: int
    miss: float


class Desk(NamedTuple):
    """Scratch space. `work` has a row for each generator, and `totals` the constant, then the bound, of each lane."""

    lower: Array
    upper: Array
    facts: Array
    lines: Array
    slopes: Array
    work: Array
    totals: Array
    chosen: Array
    values: Array
    cuts: Array
    mixes: Array
    shares: Array
    table: Array
    point: Array
    scores: Array


@helper
def set_lines(desk: Desk, neuron: int) -> None:
    """`under * z <= relu(z) <= over * z + intercept` within the neuron's bounds."""
    low, high = desk.facts[neuron, LOW], desk.facts[neuron, HIGH]
    if low >= 0 or high <= 0:
        under = over = 0.0 if high <= 0 else 1.0
        intercept = 0.0
    else:
        under, over = 1.0 if high > -low else 0.0, high / (high - low)
        intercept = -low * over + 8 * EPSILON * high + TINY
    desk.lines[neuron, UNDER], desk.lines[neuron, OVER], desk.lines[neuron, INTERCEPT] = under, over, intercept


@helper
def clear(desk: Desk, columns: int) -> None:
    for k in range(columns):
        store(desk.work, k, 0.0)
    store(desk.totals, 0, 0.0)


@helper
def add_row(part: Part, desk: Desk, lane: int, row: int, factor: float) -> None:
    """The lane stays below what it stood for plus `factor` times the row."""
    for k in range(part.layout[row, START], part.layout[row, END]):
        desk.work[k, lane] += factor * part.matrix[row, k]
    desk.totals[0, lane] += factor * part.facts[row, BIAS] - abs(factor) * part.facts[row, SLACK]


@helper
def substitute(part: Part, desk: Desk, columns: int) -> None:
    """Replace each neuron by a line, so that every lane stays below what it stood for and has inputs only."""
    inputs, work, lines, matrix = len(desk.lower), desk.work, desk.lines, part.matrix
    constant = load(desk.totals, 0)
    for j in range(columns - inputs - 1, -1, -1):
        weight = load(work, inputs + j)
        if (lines[j, OVER] == 0 and lines[j, INTERCEPT] == 0) or all_zero(weight):
            continue
        tilt = times(weight, by_sign(weight, lines[j, UNDER], lines[j, OVER]))
        bias, slack = part.facts[j, BIAS], part.facts[j, SLACK]
        constant = add_product(constant, tilt, by_sign(weight, bias - slack, bias + slack))
        constant = add_product(constant, weight, by_sign(weight, 0.0, lines[j, INTERCEPT]))
        for k in range(np.uint64(part.layout[j, START]), np.uint64(part.layout[j, END])):
            store(work, k, add_product(load(work, k), tilt, matrix[j, k]))
    store(desk.totals, 0, constant)
    for k in range(inputs):
        weight = load(work, k)
        constant = add_product(constant, weight, by_sign(weight, desk.lower[k], desk.upper[k]))
    store(desk.totals, 1, constant)


@helper
def tighten(part: Part, desk: Desk, neurons: int) -> bool:
    """Narrow each open neuron's bounds to the desk's box. False if no input is left."""
    inputs, facts, neuron = len(desk.lower), desk.facts, 0
    while neuron < neurons:
        first, count, columns = neuron, 0, inputs
        while neuron < neurons and count < LANES // 2 and part.layout[neuron, END] <= inputs + first:
            for column in range(4):
                facts[neuron, column] = part.facts[neuron, column]
            if facts[neuron, LOW] < 0 < facts[neuron, HIGH]:
                desk.chosen[count], columns = neuron, max(columns, part.layout[neuron, END])
                count += 1
            neuron += 1
        clear(desk, columns)
        for place in range(count):
            row = desk.chosen[place]
            for k in range(part.layout[row, START], part.layout[row, END]):
                desk.work[k, 2 * place], desk.work[k, 2 * place + 1] = part.matrix[row, k], -part.matrix[row, k]
        substitute(part, desk, columns)
        for place in range(count):
            row = desk.chosen[place]
            low = desk.totals[1, 2 * place] + facts[row, BIAS] - facts[row, SLACK]
            high = facts[row, BIAS] + facts[row, SLACK] - desk.totals[1, 2 * place + 1]
            facts[row, LOW] = low if low > facts[row, LOW] else facts[row, LOW]
            facts[row, HIGH] = high if high < facts[row, HIGH] else facts[row, HIGH]
            if facts[row, LOW] > facts[row, HIGH]:
                return False
            for k in range(inputs):
                desk.slopes[row, k] = abs(desk.work[k, 2 * place]) + abs(desk.work[k, 2 * place + 1])
        for row in range(first, neuron):
            set_lines(desk, row)
    return True


@helper
def evaluate(part: Part, desk: Desk, neurons: int) -> None:
    """Put the generators at the desk's point into `values`, followed by the outputs."""
    inputs, values = len(desk.lower), desk.values
    for k in range(inputs):
        values[k] = desk.point[k]
    for row in range(len(part.matrix)):
        total = part.facts[row, BIAS]
        for k in range(np.uint64(part.layout[row, START]), np.uint64(part.layout[row, END])):
            total += part.matrix[row, k] * values[k]
        values[inputs + row] = max(total, 0.0) if row < neurons else total


@helper
def fold(part: Part, desk: Desk, neurons: int, rows: Array, kept: int) -> tuple[Array, Array, Array]:
    """The matrix, facts and layout of these rows, without the other neurons, which must all be linear.

    The first `kept` rows are neurons.
    """
    inputs, work = len(desk.lower), desk.work
    matrix, facts = np.empty((len(rows), inputs + kept)), np.empty((len(rows), 4))
    layout, sizes = np.empty((len(rows), 3), np.int64), np.empty(inputs + kept)
    for k in range(inputs):
        sizes[k] = max(abs(desk.lower[k]), abs(desk.upper[k]))
    for place in range(kept):
        sizes[inputs + place] = desk.facts[rows[place], HIGH]
    reuse = 4 * EPSILON * (inputs + len(part.matrix) + SPARE_STEPS)
    for first in range(0, len(rows), LANES):
        count, columns = min(LANES, len(rows) - first), inputs
        for lane in range(count):
            columns = max(columns, part.layout[rows[first + lane], END])
        clear(desk, columns)
        store(desk.totals, 1, 0.0)
        for lane in range(count):
            row = rows[first + lane]
            for k in range(part.layout[row, START], part.layout[row, END]):
                work[k, lane] = part.matrix[row, k]
        _fold_active(part, desk, columns)
        for lane in range(count):
            row, place, size = rows[first + lane], first + lane, 0.0
            start, end = inputs + kept, 0
            for k in range(inputs + kept):
                column = k if k < inputs else inputs + rows[k - inputs]
                if column >= part.layout[row, END]:
                    break
                matrix[place, k] = work[column, lane]
                if matrix[place, k] != 0:
                    start, end = min(start, k), k + 1
                    size += abs(matrix[place, k]) * sizes[k]
            layout[place, START], layout[place, END], layout[place, NAME] = min(start, end), end, part.layout[row, NAME]
            bias, slack = part.facts[row, BIAS] + desk.totals[0, lane], part.facts[row, SLACK]
            if desk.totals[1, lane] != 0:
                slack += desk.totals[1, lane] + reuse * (size + abs(bias) + slack + desk.totals[1, lane])
            facts[place, BIAS], facts[place, SLACK] = bias, slack
            if row < neurons:
                facts[place, LOW], facts[place, HIGH] = desk.facts[row, LOW], desk.facts[row, HIGH]
    return matrix, facts, layout


@helper
def _fold_active(part: Part, desk: Desk, columns: int) -> None:
    """Replace each active neuron by its row. `totals` gains the bias and the slack that this brings."""
    inputs, work = len(desk.lower), desk.work
    for j in range(columns - inputs - 1, -1, -1):
        if desk.facts[j, LOW] >= 0 and desk.facts[j, HIGH] > 0:
            weight, slack = load(work, inputs + j), part.facts[j, SLACK]
            store(desk.totals, 0, add_product(load(desk.totals, 0), weight, part.facts[j, BIAS]))
            store(desk.totals, 1, add_product(load(desk.totals, 1), weight, by_sign(weight, slack, -slack)))
            for k in range(np.uint64(part.layout[j, START]), np.uint64(part.layout[j, END])):
                store(work, k, add_product(load(work, k), weight, part.matrix[j, k]))
