"""A small dual simplex method (Lemke, 1954) for

    minimise t  over x in a box,  with cut(x) <= t for the soft cuts and cut(x) <= 0 for the hard ones.

It only suggests multipliers and a point, so it needs no care about rounding. Every step keeps the multipliers
feasible, so they give a valid bound whenever it stops.

The tableau's rows are the slack of each cut, each input's distance from its two bounds, and `t`. Its columns are the
`inputs + 1` rows that are now zero, then the constant.
"""

import numpy as np

from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.search.kernels.jit import helper
from vnnkit.verifier.search.kernels.workspace import Workspace

_TOLERANCE = 1e-10


@helper
def minimise_largest(work: Workspace, hard: int, count: int, box: Array) -> None:
    """Set the point and the multipliers. Of the first `count` cuts, the first `hard` are hard, and not all are."""
    inputs, tableau = len(work.point), work.tableau
    objective, constant = count + 2 * inputs, inputs + 1
    scales, tight_rows = np.empty(count), np.empty(inputs + 1, np.int64)
    tight_rows[inputs] = _start(work.cuts, hard, count, box, tableau, scales)
    for k in range(inputs):
        from_lower = count + 2 * k
        tight_rows[k] = from_lower if tableau[from_lower, k] > 0 else from_lower + 1
    for _ in range(4 * objective):
        row, violation = -1, -_TOLERANCE
        for r in range(objective):
            if tableau[r, constant] < violation:
                row, violation = r, tableau[r, constant]
        if row < 0:
            break
        column, ratio = -1, np.inf
        for k in range(inputs + 1):
            if tableau[row, k] > _TOLERANCE and tableau[objective, k] < ratio * tableau[row, k]:
                column, ratio = k, tableau[objective, k] / tableau[row, k]
        if column < 0:
            break
        _pivot(tableau, objective + 1, inputs + 2, row, column)
        tight_rows[column] = row
    for c in range(count):
        work.multipliers[c] = 0.0
    for k in range(inputs + 1):
        if tight_rows[k] < count and tableau[objective, k] > 0:
            work.multipliers[tight_rows[k]] = tableau[objective, k] * scales[tight_rows[k]]
    for k in range(inputs):
        share = min(max(tableau[count + 2 * k, constant], 0.0), 1.0)
        work.point[k] = box[k] + (box[inputs + k] - box[k]) * share


@helper
def _start(cuts: Array, hard: int, count: int, box: Array, tableau: Array, scales: Array) -> int:
    """Fill the tableau at the corner where the soft cut with the highest minimum is least. Returns that cut."""
    inputs = cuts.shape[1] - 1
    objective, constant = count + 2 * inputs, inputs + 1
    first, highest = hard, -np.inf
    for c in range(count):
        span, least = 0.0, cuts[c, inputs]
        for k in range(inputs):
            span += abs(cuts[c, k]) * (box[inputs + k] - box[k])
            least += min(cuts[c, k] * box[k], cuts[c, k] * box[inputs + k])
        scales[c] = 1 / (span + abs(least) + 1e-100)
        if c >= hard and least * scales[c] > highest:
            first, highest = c, least * scales[c]
    tableau[objective, inputs], tableau[objective, constant] = 1.0, highest
    for c in range(count):
        tableau[c, inputs], tableau[c, constant] = 0.0, -cuts[c, inputs] * scales[c]
    for k in range(inputs):
        is_rising = cuts[first, k] >= 0
        corner, opposite = (box[k], box[inputs + k]) if is_rising else (box[inputs + k], box[k])
        tableau[objective, k] = cuts[first, k] * scales[first] * (opposite - corner)
        for c in range(count):
            tableau[c, k] = -cuts[c, k] * scales[c] * (opposite - corner)
            tableau[c, constant] -= cuts[c, k] * scales[c] * corner
        from_lower = count + 2 * k
        near, far = (from_lower, from_lower + 1) if is_rising else (from_lower + 1, from_lower)
        for other in range(inputs + 2):
            tableau[near, other] = tableau[far, other] = 0.0
        tableau[near, k], tableau[far, k], tableau[far, constant] = 1.0, -1.0, 1.0
    for c in range(hard, count):
        for k in range(inputs + 2):
            tableau[c, k] += tableau[objective, k]
    return first


@helper
def _pivot(tableau: Array, rows: int, columns: int, row: int, column: int) -> None:
    inverse = 1 / tableau[row, column]
    for r in range(rows):
        factor = tableau[r, column] * inverse
        if r != row and factor != 0:
            for k in range(columns):
                tableau[r, k] -= factor * tableau[row, k]
            tableau[r, column] = factor
    for k in range(columns):
        tableau[row, k] = 0.0
    tableau[row, column] = 1.0
