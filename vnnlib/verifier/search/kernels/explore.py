"""Depth-first branch and bound on one part, for a bounded amount of work.

Each part is tightened, tested against its cases, made smaller by folding, and split in two. Splits either halve the
input box (as in ReluVal; Wang et al., 2018) until few neurons are left, or fix neurons' signs from the start, which
enumerates star sets (Bak et al., 2020). Either way the two halves cover every solution of their parent.
"""

import numpy as np

from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.search.kernels.bounds import tighten
from vnnkit.verifier.search.kernels.cases import lines_under_outputs, refute
from vnnkit.verifier.search.kernels.folding import folded
from vnnkit.verifier.search.kernels.jit import entry, helper
from vnnkit.verifier.search.kernels.journal import BOX, ENTRIES_FOR_A_ROW, note
from vnnkit.verifier.search.kernels.polytope import contract_box, load_faces
from vnnkit.verifier.search.kernels.workspace import (
    BIAS,
    END,
    LOWER,
    NEURON,
    START,
    UPPER,
    Part,
    Workspace,
    new_workspace,
    set_box,
)

# What became of a part. A split pushes its lower half first, unless it is `REVERSED`.
REFUTED, STUCK, NEURON_SPLIT, INPUT_SPLIT, INPUT_SPLIT_REVERSED = range(5)

_FEW_NEURONS = 3
_MANY_CASES = 32
# After this many splits for each input, halving the box is getting nowhere.
_DEPTH_PER_INPUT = 24


@entry
def explore(
    matrix: Array,
    row_bounds: Array,
    layout: Array,
    cases: Array,
    phases: Array,
    depth: int,
    inputs: int,
    as_stars: bool,
    budget: float,
    log: Array,
    journal: Array,
) -> tuple[list[tuple[Array, Array, Array, Array, Array, int, float]], int, int, Array, float]:
    """The stack of open parts, how many were examined, what became of the last, the best point, and its miss.

    It stops early at a point that seems to be a solution. It is also `STUCK` at a linear part that it cannot refute,
    which it leaves on top of the stack. A part costs at least one unit of the budget. While `log` has rows, each part
    fills one: what became of it, the neuron or input that was split, where, and how many entries the `journal`
    has by then. The search stops before that can overflow.
    """
    stack = [Part(matrix, row_bounds, layout, cases, phases, depth, -np.inf)]
    work = new_workspace(inputs, len(matrix), matrix.shape[1] - inputs, journal)
    best_point, closest, examined, fate = np.zeros(inputs), np.inf, 0, REFUTED
    while len(stack) and budget > 0 and closest > 0 and fate != STUCK:
        part = stack.pop()
        neurons = part.matrix.shape[1] - inputs
        budget -= 1 + (neurons / 20) ** 2.5 + len(part.cases) / 4
        open_cases, miss = _examine(part, work, neurons, as_stars, best_point, closest)
        closest = min(closest, miss)
        fate, index, value = REFUTED, 0, 0.0
        if len(open_cases):
            fate, index, value = _split(folded(part, work, neurons, open_cases, miss), work, as_stars, stack)
        if examined < len(log):
            for k in range(2 * inputs if len(open_cases) else 0):
                note(work, BOX, k % inputs, open_cases[0, k])
            log[examined, 0], log[examined, 1], log[examined, 2], log[examined, 3] = fate, index, value, work.noted[0]
            if len(journal) and work.noted[0] + ENTRIES_FOR_A_ROW * (inputs + len(matrix)) > len(journal):
                budget = 0
        examined += 1
    parts = [(p.matrix, p.row_bounds, p.layout, p.cases, p.phases, p.depth, p.miss) for p in stack]
    return parts, examined, fate, best_point, closest


@helper
def _examine(
    part: Part, work: Workspace, neurons: int, as_stars: bool, best_point: Array, closest: float
) -> tuple[Array, float]:
    """The cases that are not refuted, with their boxes shrunk, and the closest miss. It updates `best_point`."""
    inputs, cases, faces = len(work.point), part.cases.copy(), 0
    count, nearest = 0, np.inf
    set_box(work, cases)
    if as_stars:
        faces = load_faces(part, work, neurons, cases)
    if (faces and not contract_box(work, faces, cases)) or not tighten(part, work, neurons, faces):
        return cases[:0], nearest
    output_lines = lines_under_outputs(part, work, neurons)
    for k in range(inputs):
        work.scores[k] = 0.0
    for case in range(len(cases)):
        for k in range(cases.shape[1]):
            cases[count, k] = cases[case, k]
        # With so many cases open, the part will be split anyway.
        if count >= _MANY_CASES and neurons:
            count += 1
            continue
        is_refuted, miss = refute(part, work, neurons, output_lines, cases[count])
        if miss < min(closest, nearest):
            for k in range(inputs):
                best_point[k] = work.point[k]
        nearest = min(nearest, miss)
        if not is_refuted:
            count += 1
    return cases[:count], nearest


@helper
def _split(part: Part, work: Workspace, as_stars: bool, stack: list[Part]) -> tuple[int, int, float]:
    """Push the part's halves, or the part itself if it is linear. Returns its row of the log."""
    inputs = len(work.point)
    neurons = part.matrix.shape[1] - inputs
    if not neurons:
        stack.append(part)
        return STUCK, 0, 0.0
    if not as_stars and neurons > _FEW_NEURONS and part.depth <= _DEPTH_PER_INPUT * inputs:
        set_box(work, part.cases)
        axis = _best_input(work)
        middle = (work.box[axis] + work.box[inputs + axis]) / 2
        if work.box[axis] < middle < work.box[inputs + axis]:
            # The half that holds the last point goes on top.
            is_upper_last = work.point[axis] > middle
            stack.append(_half_of_box(part, inputs, axis, middle, not is_upper_last))
            stack.append(_half_of_box(part, inputs, axis, middle, is_upper_last))
            return INPUT_SPLIT if is_upper_last else INPUT_SPLIT_REVERSED, axis, middle
    neuron = _best_neuron(part, inputs)
    for sign in (1.0, -1.0):
        stack.append(_with_sign(part, neuron, sign))
    return NEURON_SPLIT, part.layout[neuron, NEURON], 0.0


@helper
def _best_input(work: Workspace) -> int:
    inputs, axis, highest = len(work.point), 0, 0.0
    for k in range(inputs):
        score = (work.scores[k] + 1e-100) * (work.box[inputs + k] - work.box[k])
        if score > highest:
            axis, highest = k, score
    return axis


@helper
def _half_of_box(part: Part, inputs: int, axis: int, middle: float, is_upper: bool) -> Part:
    cases, count = np.empty(part.cases.shape), 0
    for case in range(len(cases)):
        for k in range(part.cases.shape[1]):
            cases[count, k] = part.cases[case, k]
        if is_upper:
            cases[count, axis] = max(cases[count, axis], middle)
        else:
            cases[count, inputs + axis] = min(cases[count, inputs + axis], middle)
        if cases[count, axis] <= cases[count, inputs + axis]:
            count += 1
    return Part(part.matrix, part.row_bounds, part.layout, cases[:count], part.phases, part.depth, part.miss)


@helper
def _best_neuron(part: Part, inputs: int) -> int:
    """Of the neurons that depend on inputs alone, as the first one does, the one with the tallest triangle."""
    best, tallest = 0, 0.0
    for j in range(part.matrix.shape[1] - inputs):
        lower, upper = part.row_bounds[j, LOWER], part.row_bounds[j, UPPER]
        height = -lower * upper / (upper - lower)
        if part.layout[j, END] <= inputs and height > tallest:
            best, tallest = j, height
    return best


@helper
def _with_sign(part: Part, neuron: int, sign: float) -> Part:
    """The half with `sign * z <= 0`. A new output, which every case limits to zero, holds the inputs to that."""
    rows = len(part.matrix)
    matrix, row_bounds = np.empty((rows + 1, part.matrix.shape[1])), np.empty((rows + 1, 4))
    layout, cases = np.empty((rows + 1, 3), np.int64), np.zeros((len(part.cases), part.cases.shape[1] + 1))
    for row in range(rows + 1):
        source, factor = (row, 1.0) if row < rows else (neuron, sign)
        for k in range(part.layout[source, START], part.layout[source, END]):
            matrix[row, k] = factor * part.matrix[source, k]
        for k in range(4):
            row_bounds[row, k] = part.row_bounds[source, k]
        row_bounds[row, BIAS] *= factor
        for k in range(3):
            layout[row, k] = part.layout[source, k]
    for case in range(len(cases)):
        for k in range(part.cases.shape[1]):
            cases[case, k] = part.cases[case, k]
    if sign < 0:
        layout[rows, NEURON] = -1 - layout[rows, NEURON]
    row_bounds[neuron, UPPER if sign > 0 else LOWER] = 0.0
    return Part(matrix, row_bounds, layout, cases, part.phases, part.depth, part.miss)
