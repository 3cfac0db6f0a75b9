"""Depth-first search on a part, for a bounded amount of work."""

import numpy as np

from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.search.kernels.bounds import BIAS, END, HIGH, LOW, NAME, START, Desk, Part, fold, tighten
from vnnkit.verifier.search.kernels.cases import ROUNDS, bound_outputs, refute
from vnnkit.verifier.search.kernels.jit import entry, helper
from vnnkit.verifier.search.kernels.lanes import LANES

_FEW_NEURONS = 3
_MANY_CASES = 32
# After this many splits for each input, halving the box is getting nowhere.
_DEPTH_PER_INPUT = 24


@entry
def explore(
    matrix: Array, facts: Array, layout: Array, cases: Array, signs: Array, depth: int, inputs: int, budget: float
) -> tuple[list[tuple[Array, Array, Array, Array, Array, int, float]], int, Array, float]:
    """The parts that are still open, whether it is stuck, the best point seen, and by how much that misses the limits.

    Stops early at a point that seems to be a solution. It is stuck at a linear part that it cannot refute, which is
    the last of the list.
    """
    stack = [Part(matrix, facts, layout, cases, signs, depth, -np.inf)]
    desk = _desk(inputs, len(matrix), matrix.shape[1] - inputs)
    best, closest, stuck = np.zeros(inputs), np.inf, 0
    while len(stack) and budget > 0 and closest > 0 and not stuck:
        part = stack.pop()
        neurons = part.matrix.shape[1] - inputs
        budget -= 1 + (neurons / 20) ** 2.5 + len(part.cases) / 4
        left, miss = _examine(part, desk, neurons, best, closest)
        closest = min(closest, miss)
        if len(left):
            smaller = _folded(part, desk, neurons, left, miss)
            if smaller.matrix.shape[1] == inputs:
                stack.append(smaller)
                stuck = 1
            elif not _split_input(smaller, desk, stack):
                _split_neuron(smaller, inputs, stack)
    parts = [(p.matrix, p.facts, p.layout, p.cases, p.signs, p.depth, p.miss) for p in stack]
    return parts, stuck, best, closest


@helper
def _desk(inputs: int, rows: int, neurons: int) -> Desk:
    """Each split on a neuron turns it into an output, so `rows` bounds the outputs as well."""
    cuts = rows + ROUNDS + 2
    return Desk(
        np.empty(inputs),
        np.empty(inputs),
        np.empty((neurons, 4)),
        np.zeros((neurons, 3)),
        np.zeros((neurons, inputs)),
        np.empty((inputs + neurons, LANES)),
        np.empty((2, LANES)),
        np.empty(LANES, np.int64),
        np.empty(inputs + rows + neurons),
        np.empty((cuts, inputs + 1)),
        np.empty((cuts, rows)),
        np.empty(cuts),
        np.empty((cuts + 2 * inputs + 1, inputs + 2)),
        np.empty(inputs),
        np.empty(inputs),
    )


@helper
def _set_hull(desk: Desk, cases: Array) -> None:
    inputs = len(desk.lower)
    for k in range(inputs):
        desk.lower[k], desk.upper[k] = np.inf, -np.inf
        for case in range(len(cases)):
            desk.lower[k] = min(desk.lower[k], cases[case, k])
            desk.upper[k] = max(desk.upper[k], cases[case, inputs + k])


@helper
def _examine(part: Part, desk: Desk, neurons: int, best: Array, closest: float) -> tuple[Array, float]:
    """The cases that are not refuted, with their boxes shrunk, and the closest miss. `best` is kept up to date."""
    inputs, left, count, nearest = len(desk.lower), np.empty(part.cases.shape), 0, np.inf
    _set_hull(desk, part.cases)
    if not tighten(part, desk, neurons):
        return left[:0], nearest
    floors = np.empty((len(part.matrix) - neurons, inputs + 1))
    bound_outputs(part, desk, neurons, floors)
    for k in range(inputs):
        desk.scores[k] = 0.0
    for case in range(len(part.cases)):
        for k in range(part.cases.shape[1]):
            left[count, k] = part.cases[case, k]
        if count >= _MANY_CASES and neurons:
            count += 1
            continue
        bound, miss = refute(part, desk, neurons, floors, left[count], ROUNDS)
        if miss < min(closest, nearest):
            for k in range(inputs):
                best[k] = desk.point[k]
        nearest = min(nearest, miss)
        count += not bound > 0
    return left[:count], nearest


@helper
def _folded(part: Part, desk: Desk, neurons: int, left: Array, miss: float) -> Part:
    """The part without its linear neurons, and without the outputs that no case limits."""
    inputs, outputs = len(desk.lower), len(part.matrix) - neurons
    rows, count, signs = np.empty(len(part.matrix), np.int64), 0, part.signs.copy()
    for j in range(neurons):
        if desk.facts[j, LOW] < 0 < desk.facts[j, HIGH]:
            rows[count] = j
            count += 1
        else:
            signs[part.layout[j, NAME]] = -1 if desk.facts[j, HIGH] <= 0 else 1
    kept = count
    for output in range(outputs):
        for case in range(len(left)):
            if left[case, 2 * inputs + output] < np.inf:
                rows[count] = neurons + output
                count += 1
                break
    cases = np.empty((len(left), 2 * inputs + count - kept))
    for case in range(len(left)):
        for k in range(cases.shape[1]):
            cases[case, k] = left[case, k if k < 2 * inputs else 2 * inputs + rows[kept + k - 2 * inputs] - neurons]
    matrix, facts, layout = fold(part, desk, neurons, rows[:count], kept)
    return Part(matrix, facts, layout, cases, signs, part.depth + 1, miss)


@helper
def _split_input(part: Part, desk: Desk, stack: list[Part]) -> bool:
    """Halve the box along the input with the best score, unless a neuron should be split instead."""
    inputs = len(desk.lower)
    if part.matrix.shape[1] - inputs <= _FEW_NEURONS or part.depth > _DEPTH_PER_INPUT * inputs:
        return False
    _set_hull(desk, part.cases)
    axis, highest = -1, 0.0
    for k in range(inputs):
        score = (desk.scores[k] + 1e-100) * (desk.upper[k] - desk.lower[k])
        if score > highest:
            axis, highest = k, score
    middle = (desk.lower[axis] + desk.upper[axis]) / 2
    if axis < 0 or not desk.lower[axis] < middle < desk.upper[axis]:
        return False
    for turn in range(2):
        # The half that holds the last point goes on top.
        is_upper = (desk.point[axis] > middle) == (turn == 1)
        cases, count = np.empty(part.cases.shape), 0
        for case in range(len(cases)):
            for k in range(part.cases.shape[1]):
                cases[count, k] = part.cases[case, k]
            if is_upper:
                cases[count, axis] = max(cases[count, axis], middle)
            else:
                cases[count, inputs + axis] = min(cases[count, inputs + axis], middle)
            count += cases[count, axis] <= cases[count, inputs + axis]
        stack.append(Part(part.matrix, part.facts, part.layout, cases[:count], part.signs, part.depth, part.miss))
    return True


@helper
def _split_neuron(part: Part, inputs: int, stack: list[Part]) -> None:
    """Fix the sign of the first neuron, which depends on inputs alone. A new output, limited to zero, keeps it."""
    rows = len(part.matrix)
    for sign in (1.0, -1.0):
        matrix, facts = np.empty((rows + 1, part.matrix.shape[1])), np.empty((rows + 1, 4))
        layout, cases = np.empty((rows + 1, 3), np.int64), np.zeros((len(part.cases), part.cases.shape[1] + 1))
        for row in range(rows + 1):
            source, factor = (row, 1.0) if row < rows else (0, sign)
            for k in range(part.layout[source, START], part.layout[source, END]):
                matrix[row, k] = factor * part.matrix[source, k]
            for k in range(4):
                facts[row, k] = part.facts[source, k] * (factor if k == BIAS else 1.0)
            for k in range(3):
                layout[row, k] = part.layout[source, k]
        for case in range(len(cases)):
            for k in range(part.cases.shape[1]):
                cases[case, k] = part.cases[case, k]
        facts[0, HIGH if sign > 0 else LOW] = 0.0
        stack.append(Part(matrix, facts, layout, cases, part.signs, part.depth, part.miss))
