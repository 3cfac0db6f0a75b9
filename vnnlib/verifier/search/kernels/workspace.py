"""The arrays that the compiled search works on.

A box is one vector: the lower corner, then the upper corner. A cut is a linear function `cut[:-1] @ x + cut[-1]` of the
inputs. Compiled code copies with loops, since numba takes seconds to compile each assignment to a slice.
"""

from typing import NamedTuple

import numpy as np

from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.search.kernels.jit import helper
from vnnkit.verifier.search.kernels.lanes import LANES

# The columns of `row_bounds`, of `layout` and of `lines`.
BIAS, SLACK, LOWER, UPPER = range(4)
START, END, NEURON = range(3)
LOWER_SLOPE, UPPER_SLOPE, INTERCEPT = range(3)
# The rows of `totals`.
CONSTANT, BOUND = range(2)
# How many cuts a case gets beyond those of its own limits.
ROUNDS = 2


class Part(NamedTuple):
    """A `Core` on a part of the input box. Its rows are the unstable neurons, then the outputs.

    - `matrix`: (rows, inputs + neurons). Only the columns from START to END of a row hold values.
    - `row_bounds`: (rows, 4), with each row's bias and slack, and each neuron's bounds.
    - `layout`: (rows, 3), with the columns that each row uses, and a neuron's number in the whole core.
      An output that holds a neuron at most zero has that number `n` too, and one that holds it at least zero `-1 - n`.
    - `cases`: (cases, 2 * inputs + outputs), each a box followed by a limit for each output.
    - `phases`: -1 or 1 for each neuron of the whole core that has been folded away as inactive or active.
    - `miss`: how far the best point of its parent was from a solution.
    """

    matrix: Array
    row_bounds: Array
    layout: Array
    cases: Array
    phases: Array
    depth: int
    miss: float


class Workspace(NamedTuple):
    """Scratch space, which holds what is known of the part that is being examined.

    - `box`: the hull of the cases' boxes.
    - `neuron_bounds`: (neurons, 4), the part's `row_bounds` as tightened on that box.
    - `lines`: (neurons, 3), each ReLU's relaxation.
    - `sensitivity`: (neurons, inputs), how far each neuron's bounds move with each input.
    - `coefficients`: (generators, LANES), the linear functions that are being back-substituted.
    - `totals`: (2, LANES), their constants, and their bounds on the box.
    - `lane_neurons`: whose bounds the lanes hold.
    - `point`, and `values`: the latest candidate, and the generators and outputs there.
    - `cuts`: (cuts, inputs + 1), with their `multipliers`, and in `cut_outputs` the mixture of outputs behind each.
    - `tableau`: for the simplex method.
    - `scores`: what splitting each input would gain.
    - `journal`: (entries, 3), with `noted[0]` of them filled. It has none unless a certificate is wanted.
    """

    box: Array
    neuron_bounds: Array
    lines: Array
    sensitivity: Array
    coefficients: Array
    totals: Array
    lane_neurons: Array
    point: Array
    values: Array
    cuts: Array
    multipliers: Array
    cut_outputs: Array
    tableau: Array
    scores: Array
    journal: Array
    noted: Array


@helper
def new_workspace(inputs: int, rows: int, neurons: int, journal: Array) -> Workspace:
    """For a part of that size, and all parts below it."""
    # Each split on a neuron turns it into an output, so `rows` bounds the outputs as well.
    outputs = rows
    cuts = outputs + ROUNDS + 2
    return Workspace(
        box=np.empty(2 * inputs),
        neuron_bounds=np.empty((neurons, 4)),
        lines=np.zeros((neurons, 3)),
        sensitivity=np.zeros((neurons, inputs)),
        coefficients=np.empty((inputs + neurons, LANES)),
        totals=np.empty((2, LANES)),
        lane_neurons=np.empty(LANES, np.int64),
        point=np.empty(inputs),
        values=np.empty(inputs + neurons + outputs),
        cuts=np.empty((cuts, inputs + 1)),
        multipliers=np.empty(cuts),
        cut_outputs=np.empty((cuts, outputs)),
        tableau=np.empty((cuts + 2 * inputs + 1, inputs + 2)),
        scores=np.empty(inputs),
        journal=journal,
        noted=np.zeros(1, np.int64),
    )


@helper
def set_box(work: Workspace, cases: Array) -> None:
    inputs = len(work.point)
    for k in range(inputs):
        work.box[k], work.box[inputs + k] = np.inf, -np.inf
        for case in range(len(cases)):
            work.box[k] = min(work.box[k], cases[case, k])
            work.box[inputs + k] = max(work.box[inputs + k], cases[case, inputs + k])
