"""Proved bounds against fractions, at the points where they are attained and only the rounding terms keep them true."""

import itertools
from fractions import Fraction
from types import SimpleNamespace

import numpy as np
import pytest

from vnnkit.verifier.bounds import reduction
from vnnkit.verifier.bounds.dual import Dual
from vnnkit.verifier.bounds.hulls import Hulls
from vnnkit.verifier.bounds.lp import LinearProgram, least_on_box
from vnnkit.verifier.bounds.reduction import reduce_graph
from vnnkit.verifier.bounds.tightening import TighteningBudget
from vnnkit.verifier.control import Control
from vnnkit.verifier.network.activations import RELU
from vnnkit.verifier.network.graph import Affine, Graph, Node, Noise, Unary
from vnnkit.verifier.network.operators import Dense
from vnnkit.verifier.problem import Problem
from vnnkit.verifier.results import NOTHING_FOUND
from vnnkit.verifier.search.kernels import bounds, cuts, driver, workspace
from vnnkit.verifier.stars.propagation import Fork, Propagation
from vnnkit.verifier.stars.star import Star

exact = np.frompyfunc(Fraction, 1, 1)
FOREVER = Control(np.inf, 1, False, None)
UNIT = Fraction(1, 2**53)


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def rounded_up(value):
    return float(value) if float(value) >= value else np.nextafter(float(value), np.inf)


def corners(lower, upper):
    return exact(np.array(list(itertools.product(*zip(np.ravel(lower), np.ravel(upper), strict=True)))).T)


class Network:
    """A ReLU network on a box far from zero, where sums cancel. Each affine node may be off by `noise`."""

    def __init__(self, sizes, seed, noise=0.0, offset=1000.0, is_concave=False):
        self.random = random = np.random.default_rng(seed)
        centre = offset * random.normal(size=(sizes[0], 1))
        radius = random.uniform(0.5, 1, centre.shape)
        self.box, self.noise = (centre - radius, centre + radius), noise
        first = node = Node(sizes[0])
        for depth, size in enumerate(sizes[1:]):
            if depth:
                node, centre = Unary(node.size, node, RELU), np.maximum(centre, 0)
            weights = random.normal(size=(size, node.size))
            weights = -np.abs(weights) if depth and is_concave else weights
            bias = random.normal(size=(size, 1)) / 4 - weights @ centre
            node = Affine(size, ((node, Dense(weights)),), bias, noise=Noise(absolute=noise))
            centre = weights @ centre + bias
        self.graph = Graph(first, node)
        self.core = reduce_graph(self.graph, *self.box, FOREVER)

    def runs(self, repeats=1):
        """Every node's exact values at the corners, with the noise at one end of its range or the other."""
        values = {self.graph.input: np.tile(corners(*self.box), repeats)}
        for node in self.graph.nodes[1:]:
            if isinstance(node, Unary):
                values[node] = np.maximum(values[node.source], 0)
            else:
                [(source, operator)] = node.terms
                values[node] = exact(operator.matrix) @ values[source] + exact(node.bias)
                values[node] += exact(self.noise * self.random.choice([-1.0, 1.0], values[node].shape))
        return values

    def generators_and_rows(self, values, core=None):
        layers = (core or self.core).layers
        generators = [values[self.graph.input], *(values[layer.node][layer.neurons] for layer in layers)]
        rows = [*(values[layer.node.source][layer.neurons] for layer in layers), values[self.graph.output]]
        return np.vstack(generators), np.vstack(rows)

    def problem(self, limits):
        return Problem(self.graph, *self.box, np.zeros(1, int), np.reshape(limits, (-1, 1)), np.arange(1))


@pytest.mark.parametrize("noise", [0.0, 0.05])
@pytest.mark.parametrize(("budget", "cells"), [((0, 0), 1000), ((5, 6), 1000), ((0, 0), 50)])
@pytest.mark.parametrize("seed", range(3))
def test_a_cores_rows_and_bounds_hold(seed, budget, cells, noise, monkeypatch):
    monkeypatch.setattr(reduction, "_MOST_CELLS", cells)
    network = Network((3, 5, 4, 3, 2), seed, noise)
    core = reduce_graph(network.graph, *network.box, FOREVER, TighteningBudget(*budget))
    assert core.matrix.size <= cells
    values = network.runs(repeats=8 if noise else 1)
    generators, rows = network.generators_and_rows(values, core)
    assert (abs(rows - exact(core.matrix) @ generators - exact(core.bias[:, None])) <= core.slack[:, None]).all()
    assert ((core.root.row_lower <= rows) & (rows <= core.root.row_upper)).all()
    for node, (lower, upper) in core.entering.items():
        assert ((lower <= values[node.source]) & (values[node.source] <= upper)).all()


@pytest.mark.parametrize("noise", [0.0, 0.05])
@pytest.mark.parametrize("seed", range(6))
def test_no_hulls_refute_a_corner_that_just_meets_the_limit(seed, noise):
    network = Network((4, 6, 1), seed, noise)
    core, random = network.core, network.random
    _, rows = network.generators_and_rows(network.runs(repeats=16 if noise else 1))
    lowest = rows[:, rows[-1].argmin()]
    hulls = Hulls(core, core.regions(network.problem(rounded_up(lowest[-1]))))
    count, own_phases = 40, np.where(lowest[hulls.concave] > 0, 1, -1)
    batch = hulls.start().take(np.zeros(count, int))
    is_split = random.random(batch.phases.shape) < np.linspace(0, 2, count)[:, None]
    batch = hulls.improved(batch._replace(phases=own_phases * is_split), 300)
    wild = batch._replace(
        shares=3 * random.normal(size=batch.shares.shape), slopes=random.normal(size=batch.slopes.shape)
    )
    assert hulls.proved(batch).max() <= 0
    assert hulls.proved(wild).max() <= 0


@pytest.mark.parametrize("noise", [0.0, 0.05])
@pytest.mark.parametrize("seed", range(6))
def test_the_bound_from_hulls_is_exact_but_for_rounding_once_every_neuron_is_split(seed, noise):
    """With negative weights alone the least output is at a corner, and shares of 0 and 1 show it."""
    network = Network((4, 3, 1), seed, noise, is_concave=True)
    core = network.core
    _, rows = network.generators_and_rows(network.runs(repeats=200 if noise else 1))
    lowest = rows[:, rows[-1].argmin()]
    hulls = Hulls(core, core.regions(network.problem(rounded_up(lowest[-1]))))
    is_active = np.array([lowest[hulls.concave] > 0], bool)
    start = hulls.start()
    tight = start._replace(phases=2 * is_active - 1, shares=is_active[:, :, None] + 0 * start.shares)
    assert -1e-8 < hulls.proved(tight)[0] <= 0


def test_a_full_core_drops_the_neurons_that_matter_least(monkeypatch):
    """The output is mostly the last two neurons of the first layer, and the last one of the second."""
    monkeypatch.setattr(reduction, "_MOST_CELLS", (3 + 1) * (4 + 3))
    source, influence = Node(4), np.array([[1e-3, 1e-3, 1, 1]])
    first = Unary(4, source, RELU)
    second = Unary(4, Affine(4, ((first, Dense(np.eye(4))),), np.full((4, 1), -0.5)), RELU)
    output = Affine(1, ((first, Dense(influence)), (second, Dense(influence * [1, 1, 1e-3, 1]))), np.zeros((1, 1)))
    core = reduce_graph(Graph(source, output), -np.ones((4, 1)), np.ones((4, 1)), FOREVER)
    assert [layer.neurons.tolist() for layer in core.layers] == [[2, 3], [3]]


def test_a_rows_slack_covers_a_sum_over_all_rows():
    """Such a sum of n terms is off by at most n * UNIT times their sizes (Higham, 2002), here with far more terms
    than the first layer has."""
    core = Network((2, 1, 900), 0, offset=0.0).core
    first_row = abs(core.matrix[0, :2]) @ core.root.input_upper[:, 0] + abs(core.bias[0])
    assert core.neurons == 1
    assert core.slack[0] >= len(core.bias) * UNIT * first_row


@pytest.mark.parametrize("noise", [0.0, 0.05])
@pytest.mark.parametrize("sizes", [(3, 1), (2, 1, 1), (3, 3, 1)])
def test_no_multipliers_refute_a_limit_that_is_reached(sizes, noise):
    for seed in range(12):
        network = Network(sizes, seed, noise)
        least = network.runs(repeats=8 if noise else 1)[network.graph.output].min()
        core, regions = network.core, network.core.regions(network.problem(rounded_up(least)))
        dual = Dual(core, regions)
        best = dual.ascend(20, 0.5, FOREVER).multipliers
        assert (core.lower_bound(None, best * [1, 0.1, 3, 1e6], regions) <= 0).all()


def test_a_linear_program_is_never_above_its_exact_optimum():
    random = np.random.default_rng(0)
    for _ in range(100):
        lower, upper = np.sort(random.normal(size=(2, 3)) * 1000, axis=0)
        objective = random.normal(size=3)
        assert least_on_box(objective, lower, upper) <= (exact(objective) @ corners(lower, upper)).min()
        # Two nearly opposite constraints meet at the optimum, so their multipliers are large, and cancel.
        point, normal, across = random.uniform(lower, upper), random.normal(size=3), random.normal(size=3)
        matrix = np.array([normal + 1e-4 * across, 1e-4 * across - normal])
        limits = np.array([rounded_up(height) for height in exact(matrix) @ exact(point)])
        optimum = LinearProgram(lower, upper).minimise(-across, matrix, limits)
        height = exact(-across) @ exact(point)
        assert height - 1e-2 < optimum.bound <= height


def holds(star, predicate, coordinates):
    is_inside = (exact(star.matrix) @ predicate <= star.limits).all()
    return is_inside and (abs(exact(star.basis) @ predicate + exact(star.centre) - coordinates) <= star.error).all()


def test_each_operation_on_a_star_keeps_its_exact_points():
    random = np.random.default_rng(0)
    for _ in range(40):
        box = Star.box(*np.sort(random.normal(size=(2, 3)), axis=0))
        first, second = (Star(random.normal(size=3), random.normal(size=(3, 3)), *rest(box)) for _ in range(2))
        matrix, shift = random.normal(size=(2, 3)), random.normal(size=2) * [1, 1e6]
        for predicate in corners(box.lower, box.upper).T:
            ours, theirs = (exact(star.basis) @ predicate + exact(star.centre) for star in (first, second))
            assert holds(first.mapped(matrix, shift), predicate, exact(matrix) @ ours + exact(shift))
            assert holds(first.plus(second), predicate, ours + theirs)
            assert holds(first.where(second, np.array([*map(rounded_up, theirs)])), predicate, ours)
        far = Star(1e6 * first.centre, first.basis, *rest(box))
        reached = exact(far.basis) @ corners(box.lower, box.upper) + exact(far.centre[:, None])
        lower, upper = far.box_bounds()
        assert ((lower <= reached.min(axis=1)) & (reached.max(axis=1) <= upper)).all()
        assert far.lowest(0, far.program()).bound <= reached[0].min()


def rest(star):
    return star.matrix, star.limits, star.lower, star.upper


@pytest.mark.parametrize("noise", [0.0, 0.05])
@pytest.mark.parametrize("is_refined", [True, False])
@pytest.mark.parametrize("seed", range(3))
def test_some_star_holds_each_exact_output(seed, is_refined, noise):
    network = Network((2, 4, 3, 2), seed, noise)
    core, stars = network.core, []
    propagation = Propagation(core, core.root, np.full(core.neurons, is_refined), FOREVER)
    stack = [propagation.root(np.zeros((0, 2)), np.zeros(0))]
    while stack:
        if isinstance(reached := propagation.advance(stack.pop()), Fork):
            stack += propagation.halves(reached)
        elif reached is not None:
            stars.append(reached.star)
    generators, rows = network.generators_and_rows(network.runs(repeats=6 if noise else 1))
    for predicate, outputs in zip(generators.T, rows[core.outputs].T, strict=True):
        assert any(holds(star, predicate[: len(star.lower)], outputs) for star in stars)


def describes(part, core, generators, rows):
    """Whether one exact run is in the part's box, and keeps to its signs, its neurons' bounds and its rows."""
    inputs, neurons = core.inputs, part.matrix.shape[1] - core.inputs
    lower, upper = np.split(part.cases[:, : 2 * inputs], 2, axis=1)
    if not ((lower <= generators[:inputs]) & (generators[:inputs] <= upper)).all(axis=1).any():
        return False
    numbers = part.layout[:, workspace.NEURON]
    own = np.concatenate([generators[:inputs], generators[inputs + numbers[:neurons]]])
    for row, (start, end, number) in enumerate(part.layout):
        bias, slack, least, most = part.row_bounds[row]
        value = exact(part.matrix[row, start:end]) @ own[start:end] + Fraction(bias)
        if row < neurons and not least <= rows[number] <= most:
            return False
        if (row < neurons or number >= core.neurons) and abs(value - rows[number]) > slack:
            return False
    return (part.phases * rows[: core.neurons] >= 0).all()


@pytest.mark.parametrize("noise", [0.0, 0.05])
@pytest.mark.parametrize("as_stars", [False, True])
@pytest.mark.parametrize("seed", range(4))
def test_no_step_of_the_compiled_search_loses_an_exact_solution(seed, as_stars, noise, monkeypatch):
    network = Network((2, 8, 6, 2), seed, noise)
    core, explore, steps = network.core, driver.explore, []
    generators, rows = network.generators_and_rows(network.runs(repeats=3 if noise else 1))

    def one_step(*arguments):
        """Follows only the parts that hold the solution."""
        stack, *others = explore(*arguments)
        holding = [each for each in stack if describes(workspace.Part(*each), core, *solution)]
        assert holding
        steps.append(len(stack))
        return holding[-1:], *others

    monkeypatch.setattr(driver, "explore", one_step)
    monkeypatch.setattr(driver, "_BUDGET", 1)
    context = SimpleNamespace(jobs=1, records=False, check=bool, report=max)
    context.offer = context.settle = lambda _: NOTHING_FOUND
    for solution in zip(generators.T, rows.T, strict=True):
        limits = [rounded_up(output) for output in solution[1][core.outputs]]
        assert driver.search_boxes(network.problem(limits), core, context, as_stars) is NOTHING_FOUND
    assert steps.count(2) > len(rows.T)


def test_the_kernels_cuts_count_their_own_rounding(monkeypatch):
    """Inside the compiled search the rows' slack hides these terms, so the functions run here by themselves."""
    for module in (bounds, cuts):
        # A compiled helper has no entry for Python, so each one that is called must be its plain function.
        for name, helper in vars(module).items():
            monkeypatch.setattr(module, name, getattr(helper, "py_func", helper))
    random, work = np.random.default_rng(0), workspace.new_workspace.py_func(2, 4, 1, np.zeros((0, 3)))
    for _ in range(200):
        box = np.sort(random.normal(size=(2, 2)), axis=0).ravel() + 1000
        points = np.vstack([corners(box[:2], box[2:]), np.ones((1, 4), int)])
        work.cuts[:3], work.multipliers[:3] = random.normal(size=(3, 3)), random.random(3)
        cut = work.cuts[0].copy()
        assert cuts.least_on_box(cut, box) <= (exact(cut) @ points).min()
        cuts.add_up_cuts(work, 3, box)
        assert (exact(work.cuts[3]) @ points <= exact(work.multipliers[:3]) @ exact(work.cuts[:3]) @ points).all()
        # The cut passes through a point of an edge, which the clipped box must keep.
        point = np.array([random.uniform(box[0], box[2]), box[1 if cut[1] > 0 else 3]])
        cut[2] = -rounded_up(exact(cut[:2]) @ exact(point))
        assert not cuts.clip_box(cut, box)
        assert ((box[:2] <= point) & (point <= box[2:])).all()
        lower, upper = work.neuron_bounds[0, [workspace.LOWER, workspace.UPPER]] = -random.random(), random.random()
        bounds._set_lines(work, 0)
        slope, intercept = exact(work.lines[0, [workspace.UPPER_SLOPE, workspace.INTERCEPT]])
        assert slope * Fraction(lower) + intercept >= 0
        assert slope * Fraction(upper) + intercept >= upper
