"""Back-substitution (DeepPoly; Singh et al., 2019) on a part of the search, for sixteen functions at a time.

Each lane of the workspace stands for some function `f` of the network, and every step keeps

    coefficients[:, lane] @ generators + constant[lane] <= f    at every solution.

As in `Core`, a row's slack covers the rounding of every sum that a multiple of the row enters.
"""

import numpy as np

from vnnkit.verifier.network.rounding import EPSILON, SLOPE_RAMP, TINY
from vnnkit.verifier.search.kernels.cuts import least_on_polytope
from vnnkit.verifier.search.kernels.jit import helper
from vnnkit.verifier.search.kernels.lanes import LANES, add_product, all_zero, by_sign, load, store, times
from vnnkit.verifier.search.kernels.workspace import (
    BIAS,
    BOUND,
    CONSTANT,
    END,
    INTERCEPT,
    LOWER,
    LOWER_SLOPE,
    SLACK,
    START,
    UPPER,
    UPPER_SLOPE,
    Part,
    Workspace,
)


@helper
def default_slope(lower: float, upper: float, for_checker: bool) -> float:
    """Of the line under an unstable ReLU: 0 or 1, whichever leaves less area. A checker joins the two by a ramp."""
    if not for_checker:
        return 1.0 if upper > -lower else 0.0
    ramp = SLOPE_RAMP * (upper + lower) / (upper - lower) - 1
    return 1.0 if ramp >= 1 else ramp if ramp > 0 else 0.0


@helper
def _set_lines(work: Workspace, neuron: int) -> None:
    """`lower_slope * z <= relu(z) <= upper_slope * z + intercept` within the neuron's bounds."""
    lower, upper = work.neuron_bounds[neuron, LOWER], work.neuron_bounds[neuron, UPPER]
    if lower >= 0 or upper <= 0:
        lower_slope = upper_slope = 0.0 if upper <= 0 else 1.0
        intercept = 0.0
    else:
        lower_slope = default_slope(lower, upper, len(work.journal) > 0)
        upper_slope = upper / (upper - lower)
        intercept = -lower * upper_slope + 8 * EPSILON * upper + TINY
    work.lines[neuron, LOWER_SLOPE], work.lines[neuron, UPPER_SLOPE] = lower_slope, upper_slope
    work.lines[neuron, INTERCEPT] = intercept


@helper
def clear_lanes(work: Workspace, columns: int) -> None:
    """Every lane stands for zero."""
    for k in range(columns):
        store(work.coefficients, k, 0.0)
    store(work.totals, CONSTANT, 0.0)


@helper
def add_row(part: Part, work: Workspace, lane: int, row: int, factor: float) -> None:
    """The lane's function `f` becomes `f + factor * z[row]`."""
    for k in range(part.layout[row, START], part.layout[row, END]):
        work.coefficients[k, lane] += factor * part.matrix[row, k]
    work.totals[CONSTANT, lane] += factor * part.row_bounds[row, BIAS] - abs(factor) * part.row_bounds[row, SLACK]


@helper
def back_substitute(part: Part, work: Workspace, columns: int) -> None:
    """Replace each neuron by a line, last first, until the lanes have inputs only. Then bound them on the box."""
    inputs, coefficients, lines, matrix = len(work.point), work.coefficients, work.lines, part.matrix
    constant = load(work.totals, CONSTANT)
    for j in range(columns - inputs - 1, -1, -1):
        weight = load(coefficients, inputs + j)
        is_inactive = lines[j, UPPER_SLOPE] == 0 and lines[j, INTERCEPT] == 0
        if is_inactive or all_zero(weight):
            continue
        multiplier = times(weight, by_sign(weight, lines[j, LOWER_SLOPE], lines[j, UPPER_SLOPE]))
        bias, slack = part.row_bounds[j, BIAS], part.row_bounds[j, SLACK]
        constant = add_product(constant, multiplier, by_sign(weight, bias - slack, bias + slack))
        constant = add_product(constant, weight, by_sign(weight, 0.0, lines[j, INTERCEPT]))
        # Unsigned indices spare numba its test for negative ones.
        for k in range(np.uint64(part.layout[j, START]), np.uint64(part.layout[j, END])):
            store(coefficients, k, add_product(load(coefficients, k), multiplier, matrix[j, k]))
    store(work.totals, CONSTANT, constant)
    for k in range(inputs):
        weight = load(coefficients, k)
        constant = add_product(constant, weight, by_sign(weight, work.box[k], work.box[inputs + k]))
    store(work.totals, BOUND, constant)


@helper
def tighten(part: Part, work: Workspace, neurons: int, faces: int) -> bool:
    """Narrow each neuron's bounds to the workspace's box and its first `faces` cuts. False if no input is left.

    Neurons go in groups that do not depend on each other. Each takes two lanes: one for `z`, and one for `-z`.
    """
    inputs, bounds, coefficients, neuron = len(work.point), work.neuron_bounds, work.coefficients, 0
    while neuron < neurons:
        first, count, columns = neuron, 0, inputs
        while neuron < neurons and count < LANES // 2 and part.layout[neuron, END] <= inputs + first:
            for column in range(4):
                bounds[neuron, column] = part.row_bounds[neuron, column]
            if bounds[neuron, LOWER] < 0 < bounds[neuron, UPPER]:
                work.lane_neurons[count] = neuron
                columns = max(columns, part.layout[neuron, END])
                count += 1
            neuron += 1
        clear_lanes(work, columns)
        for pair in range(count):
            row = work.lane_neurons[pair]
            for k in range(part.layout[row, START], part.layout[row, END]):
                coefficients[k, 2 * pair], coefficients[k, 2 * pair + 1] = part.matrix[row, k], -part.matrix[row, k]
        back_substitute(part, work, columns)
        if faces:
            _bound_lanes_on_polytope(work, count, faces)
        for pair in range(count):
            row = work.lane_neurons[pair]
            lower = work.totals[BOUND, 2 * pair] + bounds[row, BIAS] - bounds[row, SLACK]
            upper = bounds[row, BIAS] + bounds[row, SLACK] - work.totals[BOUND, 2 * pair + 1]
            if lower > bounds[row, LOWER]:
                bounds[row, LOWER] = lower
            if upper < bounds[row, UPPER]:
                bounds[row, UPPER] = upper
            if bounds[row, LOWER] > bounds[row, UPPER]:
                return False
            for k in range(inputs):
                work.sensitivity[row, k] = abs(coefficients[k, 2 * pair]) + abs(coefficients[k, 2 * pair + 1])
        for row in range(first, neuron):
            _set_lines(work, row)
    return True


@helper
def _bound_lanes_on_polytope(work: Workspace, pairs: int, faces: int) -> None:
    """Raise the lanes' bounds by a linear program each, unless their neuron's sign is known."""
    inputs = len(work.point)
    for lane in range(2 * pairs):
        pair = lane // 2
        bias = work.neuron_bounds[work.lane_neurons[pair], BIAS]
        if work.totals[BOUND, 2 * pair] + bias > 0 or work.totals[BOUND, 2 * pair + 1] - bias > 0:
            continue
        for k in range(inputs):
            work.cuts[faces, k] = work.coefficients[k, lane]
        work.cuts[faces, inputs] = work.totals[CONSTANT, lane]
        least = least_on_polytope(work, faces)
        if least > work.totals[BOUND, lane]:
            work.totals[BOUND, lane] = least


@helper
def evaluate(part: Part, work: Workspace, neurons: int) -> None:
    """Put the generators at the workspace's point into `values`, followed by the outputs."""
    inputs, values = len(work.point), work.values
    for k in range(inputs):
        values[k] = work.point[k]
    for row in range(len(part.matrix)):
        total = part.row_bounds[row, BIAS]
        for k in range(np.uint64(part.layout[row, START]), np.uint64(part.layout[row, END])):
            total += part.matrix[row, k] * values[k]
        values[inputs + row] = max(total, 0.0) if row < neurons else total
