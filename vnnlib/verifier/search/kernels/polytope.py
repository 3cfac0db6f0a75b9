"""A part as a star set (Tran et al., 2019): its inputs lie in a polytope, and its rows are affine in them.

Each split on a neuron adds an output that depends on inputs alone, and its limit is a face of that polytope. As in
Bak et al. (2020), linear programs keep a tight box around the polytope, which makes all later bounds cheap and good.
"""

import numpy as np

from vnnkit.verifier.network.rounding import EPSILON, Array
from vnnkit.verifier.search.kernels.cuts import least_on_box, least_on_polytope
from vnnkit.verifier.search.kernels.jit import helper
from vnnkit.verifier.search.kernels.workspace import BIAS, END, SLACK, START, Part, Workspace


@helper
def load_faces(part: Part, work: Workspace, neurons: int, cases: Array) -> int:
    """Put the faces that all the cases share into the first cuts. Returns how many.

    A face that misses the workspace's box says nothing, so the cases lose that limit.
    """
    inputs, cuts, faces = len(work.point), work.cuts, 0
    for row in range(neurons, len(part.matrix)):
        column, limit = 2 * inputs + row - neurons, -np.inf
        for case in range(len(cases)):
            limit = max(limit, cases[case, column])
        if part.layout[row, END] > inputs or limit == np.inf:
            continue
        for k in range(inputs):
            is_stored = part.layout[row, START] <= k < part.layout[row, END]
            cuts[faces, k] = part.matrix[row, k] if is_stored else 0.0
            cuts[faces + 1, k] = -cuts[faces, k]
        bias, slack = part.row_bounds[row, BIAS], part.row_bounds[row, SLACK]
        cuts[faces, inputs] = bias - slack - limit - 4 * EPSILON * abs(limit)
        cuts[faces + 1, inputs] = -bias
        highest = slack - least_on_box(cuts[faces + 1], work.box)
        for case in range(len(cases)):
            if highest < cases[case, column]:
                cases[case, column] = np.inf
        if not highest < limit:
            faces += 1
    return faces


@helper
def contract_box(work: Workspace, faces: int, cases: Array) -> bool:
    """Shrink the workspace's box, and those of the cases, to the polytope. False if that is empty."""
    inputs, box = len(work.point), work.box
    for k in range(inputs):
        for other in range(inputs + 1):
            work.cuts[faces, other] = 0.0
        work.cuts[faces, k] = 1.0
        lower = least_on_polytope(work, faces)
        work.cuts[faces, k] = -1.0
        upper = -least_on_polytope(work, faces)
        if lower > box[k]:
            box[k] = lower
        if upper < box[inputs + k]:
            box[inputs + k] = upper
        if box[k] > box[inputs + k]:
            return False
        for case in range(len(cases)):
            cases[case, k] = max(cases[case, k], box[k])
            cases[case, inputs + k] = min(cases[case, inputs + k], box[inputs + k])
    return True
