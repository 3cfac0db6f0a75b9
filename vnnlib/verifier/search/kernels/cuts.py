"""Cuts: linear functions of the inputs with `cut(x) <= 0` at every solution.

A sum of cuts with multipliers of at least zero is a cut too, and one that is positive on the whole box shows that the
box holds no solution (Farkas' lemma). Every function here counts its own rounding.
"""

import numpy as np

from vnnkit.verifier.network.rounding import EPSILON, SPARE_STEPS, TINY, Array
from vnnkit.verifier.search.kernels.jit import helper
from vnnkit.verifier.search.kernels.simplex import minimise_largest
from vnnkit.verifier.search.kernels.workspace import Workspace


@helper
def least_on_box(cut: Array, box: Array) -> float:
    """A lower bound on the cut."""
    inputs = len(cut) - 1
    least, size = cut[inputs], abs(cut[inputs])
    for k in range(inputs):
        least += min(cut[k] * box[k], cut[k] * box[inputs + k])
        size += abs(cut[k]) * max(abs(box[k]), abs(box[inputs + k]))
    return least - (inputs + SPARE_STEPS) * EPSILON * size - TINY


@helper
def clip_box(cut: Array, box: Array) -> bool:
    """Shrink the box to where the cut can be at most zero. True if that is nowhere.

    From the corner where the cut is least, input `k` can move by at most `-least / |cut[k]|`.
    """
    inputs, least = len(cut) - 1, least_on_box(cut, box)
    if least <= 0:
        for k in range(inputs):
            reach = -least / abs(cut[k])
            if reach < box[inputs + k] - box[k]:
                reach += 4 * EPSILON * (reach + max(abs(box[k]), abs(box[inputs + k])))
                if cut[k] > 0:
                    box[inputs + k] = min(box[inputs + k], box[k] + reach)
                else:
                    box[k] = max(box[k], box[inputs + k] - reach)
    return least > 0


@helper
def add_up_cuts(work: Workspace, count: int, box: Array) -> None:
    """Set `cuts[count]` to at most the sum of those before it, times their multipliers."""
    inputs, cuts, size = len(work.point), work.cuts, 0.0
    for k in range(inputs + 1):
        total, reach = 0.0, max(abs(box[k]), abs(box[inputs + k])) if k < inputs else 1.0
        for c in range(count):
            total += work.multipliers[c] * cuts[c, k]
            size += abs(work.multipliers[c] * cuts[c, k]) * reach
        cuts[count, k] = total
    cuts[count, inputs] -= (count + SPARE_STEPS) * EPSILON * size + TINY


@helper
def least_on_polytope(work: Workspace, faces: int) -> float:
    """A lower bound on the function in `cuts[faces]`, within the workspace's box and the cuts before it.

    There, `function >= function + multipliers @ cuts`, and the right side is bounded on the box.
    """
    minimise_largest(work, faces, faces + 1, work.box)
    own = work.multipliers[faces]
    if not own > 0:
        return -np.inf
    for c in range(faces):
        work.multipliers[c] /= own
    work.multipliers[faces] = 1.0
    add_up_cuts(work, faces + 1, work.box)
    return least_on_box(work.cuts[faces + 1], work.box)
