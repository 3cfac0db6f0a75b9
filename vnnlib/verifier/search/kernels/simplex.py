"""A small dual simplex. It only suggests multipliers and a point, so it needs no care about rounding."""

import numpy as np

from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.search.kernels.jit import helper

_TOLERANCE = 1e-10


@helper
def least_maximum(
    cuts: Array, count: int, lower: Array, upper: Array, table: Array, shares: Array, point: Array
) -> None:
    """The point of the box where the largest of the first `count` cuts is least, and shares of the cuts that show it.

    A cut is `cuts[c, :-1] @ x + cuts[c, -1]`. The table's rows are the slack of each cut, each input's distance from
    its two bounds, and the objective. Its columns are the rows that are now zero, then the constant.
    """
    inputs = len(point)
    goal = count + 2 * inputs
    scales, tight = np.empty(count), np.empty(inputs + 1, np.int64)
    first = _fill(cuts, count, lower, upper, table, scales)
    tight[inputs] = first
    for k in range(inputs):
        tight[k] = count + 2 * k + (table[count + 2 * k, k] < 0)
    for _ in range(4 * goal):
        row, column, worst, ratio = -1, -1, -_TOLERANCE, np.inf
        for r in range(goal):
            if table[r, inputs + 1] < worst:
                row, worst = r, table[r, inputs + 1]
        if row < 0:
            break
        for k in range(inputs + 1):
            if table[row, k] > _TOLERANCE and table[goal, k] < ratio * table[row, k]:
                column, ratio = k, table[goal, k] / table[row, k]
        if column < 0:
            break
        _pivot(table, goal + 1, inputs + 2, row, column)
        tight[column] = row
    for c in range(count):
        shares[c] = 0.0
    for k in range(inputs + 1):
        if tight[k] < count and table[goal, k] > 0:
            shares[tight[k]] = table[goal, k] * scales[tight[k]]
    for k in range(inputs):
        point[k] = lower[k] + (upper[k] - lower[k]) * min(max(table[count + 2 * k, inputs + 1], 0.0), 1.0)


@helper
def _fill(cuts: Array, count: int, lower: Array, upper: Array, table: Array, scales: Array) -> int:
    """Start at the corner where the cut with the highest minimum is least. Returns that cut."""
    inputs = cuts.shape[1] - 1
    goal, first, highest = count + 2 * inputs, 0, -np.inf
    for c in range(count):
        span, least = 0.0, cuts[c, inputs]
        for k in range(inputs):
            span += abs(cuts[c, k]) * (upper[k] - lower[k])
            least += min(cuts[c, k] * lower[k], cuts[c, k] * upper[k])
        scales[c] = 1 / (span + abs(least) + 1e-100)
        if least * scales[c] > highest:
            first, highest = c, least * scales[c]
    for c in range(count):
        table[c, inputs], table[c, inputs + 1] = 1.0, highest - cuts[c, inputs] * scales[c]
    table[goal, inputs], table[goal, inputs + 1] = 1.0, highest
    for k in range(inputs):
        rising = cuts[first, k] >= 0
        corner, step = (lower[k], upper[k] - lower[k]) if rising else (upper[k], lower[k] - upper[k])
        table[goal, k] = cuts[first, k] * scales[first] * step
        for c in range(count):
            table[c, k] = table[goal, k] - cuts[c, k] * scales[c] * step
            table[c, inputs + 1] -= cuts[c, k] * scales[c] * corner
        for side in range(2):
            row = count + 2 * k + side
            for other in range(inputs + 1):
                table[row, other] = 0.0
            table[row, k], table[row, inputs + 1] = (1.0, 0.0) if rising != side else (-1.0, 1.0)
    return first


@helper
def _pivot(table: Array, rows: int, columns: int, row: int, column: int) -> None:
    inverse = 1 / table[row, column]
    for r in range(rows):
        factor = table[r, column] * inverse
        if r != row and factor != 0:
            for k in range(columns):
                table[r, k] -= factor * table[row, k]
            table[r, column] = factor
    for k in range(columns):
        table[row, k] = 0.0
    table[row, column] = 1.0
