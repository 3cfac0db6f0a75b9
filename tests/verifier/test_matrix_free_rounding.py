"""Rounding terms of the matrix-free bounds and of box splitting, against fractions."""

import itertools
from dataclasses import replace
from fractions import Fraction

import mpmath
import numpy as np
import pytest

from vnnkit.verifier.bounds.matrix_free.dual import GraphDual, Limits
from vnnkit.verifier.bounds.matrix_free.enclosure import enclose
from vnnkit.verifier.bounds.matrix_free.forward import ForwardBounds
from vnnkit.verifier.bounds.matrix_free.neurons import NonlinearRows
from vnnkit.verifier.bounds.matrix_free.planes import LinearBound, planes_of
from vnnkit.verifier.bounds.matrix_free.quadratic import ProductRemainders
from vnnkit.verifier.control import Control
from vnnkit.verifier.network.activations import RELU, SQUARE
from vnnkit.verifier.network.domain import Domain, NormBall
from vnnkit.verifier.network.graph import Affine, Graph, Node, Noise, Product, Unary
from vnnkit.verifier.network.operators import Dense
from vnnkit.verifier.search import boxes

CONTROL = Control(np.inf, 1, False, None)
COLUMNS = 200
fractions = np.frompyfunc(Fraction, 1, 1)


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


@pytest.fixture
def random():
    return np.random.default_rng(0)


def linear(source, matrix, bias=0.0):
    return Affine(len(matrix), ((source, Dense(np.array(matrix, float))),), np.zeros((len(matrix), 1)) + bias)


def far_boxes(random, inputs, columns=COLUMNS):
    """Narrow, and far from zero, so that sums over them cancel."""
    centre, radius = random.normal(0, 1000, (inputs, columns)), random.random((inputs, columns))
    return Domain(centre - radius, centre + radius)


def cut_through(box, random):
    weights = random.normal(size=box.lower.shape)
    return LinearBound(weights, -(weights * random.uniform(box.lower, box.upper)).sum(axis=0))


def exact_least(weights, constant, box):
    ends = (fractions(weights) * fractions(side) for side in (box.lower, box.upper))
    return np.minimum(*ends).sum(axis=0) + fractions(constant)


def test_a_cut_is_nowhere_below_its_least(random):
    box = far_boxes(random, 5)
    cut = cut_through(box, random)
    assert (fractions(boxes._least(cut, box)) <= exact_least(*cut, box)).all()


def test_clipping_keeps_every_point_that_a_cut_allows(random):
    box = far_boxes(random, 2)
    weights, least = random.normal(size=box.lower.shape), -random.random(COLUMNS) / 10
    clipped = boxes._clipped(LinearBound(weights, least), least, box)
    reach, lower, upper = -fractions(least) / np.abs(fractions(weights)), fractions(box.lower), fractions(box.upper)
    assert (fractions(clipped.upper) >= np.where(weights > 0, np.minimum(upper, lower + reach), upper)).all()
    assert (fractions(clipped.lower) <= np.where(weights < 0, np.maximum(lower, upper - reach), lower)).all()
    assert (clipped.upper - clipped.lower < box.upper - box.lower).mean() > 0.5


def test_a_mixture_is_nowhere_above_the_sum_of_its_cuts(random):
    box, shares = far_boxes(random, 4), random.random((3, COLUMNS))
    cuts = tuple(cut_through(box, random) for _ in shares)
    sums = (
        sum(fractions(share) * fractions(cut[part]) for share, cut in zip(shares, cuts, strict=True)) for part in (0, 1)
    )
    excess = (exact - fractions(mixed) for exact, mixed in zip(sums, boxes._mixture(cuts, shares, box), strict=True))
    assert (exact_least(*excess, box) >= 0).all()


def within_form(forward, node, exact, corner):
    """The inequality of `AffineForm`, with the free inputs at `corner`."""
    terms, radius, _ = forward._forms[node]
    return (np.abs(exact - fractions(terms[:, 0]) - corner * fractions(terms[:, 1:]).sum(axis=1)) <= radius).all()


def test_each_forward_step_keeps_its_form(random):
    box, inputs, matrix = far_boxes(random, 3), Node(3), random.normal(size=(4, 3))
    hidden = linear(inputs, matrix)
    scaled, slope, offset = Unary(4, hidden, RELU), random.normal(size=(4, 1)), random.normal(0, 1e9, (4, 1))
    forward, exact = ForwardBounds(Graph(inputs, scaled), box.lower, box.upper), fractions(box.upper)
    assert within_form(forward, inputs, exact, 1)
    # From here on, each step starts from an exact form, so that no earlier radius hides its own rounding.
    for node, source in ((hidden, inputs), (scaled, hidden)):
        forward._forms[source] = form = forward._forms[source]._replace(radius=np.zeros((source.size, COLUMNS)))
        centre, spread = fractions(form.terms[:, 0]), np.abs(fractions(form.terms[:, 1:])).sum(axis=1)
        least, most = forward.bounds(source)
        assert (fractions(least) <= centre - spread).all()
        assert (centre + spread <= fractions(most)).all()
        exact = fractions(form.terms).sum(axis=1)
        if node is hidden:
            forward.add_affine(hidden, np.zeros((4, 1)))
            assert within_form(forward, hidden, fractions(matrix) @ exact, 1)
        else:
            forward.add_band(scaled, [slope], offset, np.zeros((4, 1)))
            assert within_form(forward, scaled, fractions(slope) * exact + fractions(offset), 1)


@pytest.mark.parametrize("kind", ["Relu", "Square", "Product"])
def test_planes_hold_at_the_ends_and_the_kink(kind, random):
    x, y = Node(COLUMNS), Node(COLUMNS)
    node = Product(COLUMNS, x, y) if kind == "Product" else Unary(COLUMNS, x, RELU if kind == "Relu" else SQUARE)
    sides = [np.sort(random.normal(size=(2, COLUMNS, 1)), axis=0) for _ in node.sources]
    ranges = {each: Graph(each, each).ranges(*side)[each] for each, side in zip(node.sources, sides, strict=True)}
    planes = planes_of(node, sides, node.range(ranges), 3)
    function = {"Relu": lambda z: np.maximum(z, 0), "Square": np.square, "Product": np.multiply}[kind]
    for point in itertools.product(*([*side, np.clip(0, *side)] for side in sides)):
        exact = [fractions(each) for each in point]
        plane = sum(fractions(slope) * each for slope, each in zip(planes.slopes, exact, strict=True))
        assert (np.abs(function(*exact) - plane - fractions(planes.offset)) <= sum(map(fractions, planes.errors))).all()


@pytest.mark.parametrize("noisy", range(1, 4))
def test_every_bound_leaves_room_for_the_rounding_of_a_typed_model(noisy):
    inputs = Node(1)
    graph = Graph(inputs, linear(Unary(1, linear(inputs, [[1]]), RELU), [[1]]))
    chosen = graph.nodes[noisy]
    graph = graph.rewritten(lambda node: replace(node, noise=Noise(absolute=0.25)) if node is chosen else node)
    enclosure, objective = enclose(graph, Domain(-np.ones((1, 1)), np.ones((1, 1))), CONTROL), -np.ones((1, 1))
    dual = GraphDual(NonlinearRows(enclosure), objective)
    uppers = -enclosure.lower_bounds(objective), -dual.proved(dual.start()), enclosure.forward.bounds(graph.output)[1]
    assert all(1.25 <= upper.item() < 1.6 for upper in uppers)


def test_a_limit_that_is_just_reached_is_not_refuted(random):
    """The limit is the float above the least output, which is at a corner."""
    for _ in range(40):
        inputs, matrix, bias = Node(3), random.normal(size=(1, 3)), random.normal(0, 1e6)
        box, graph = far_boxes(random, 3, 1), Graph(inputs, linear(inputs, matrix, bias))
        [least] = exact_least(matrix.T, bias, box)
        limit = float(least) if float(least) >= least else np.nextafter(float(least), np.inf)
        limits = Limits(np.array([[limit]]), np.ones((1, 1)))
        dual = GraphDual(NonlinearRows(enclose(graph, box, CONTROL)), limits)
        assert -1e-6 < dual.proved(dual.start()).item() <= 0


def test_a_dual_bound_holds_with_huge_multipliers(random):
    """On a region that is one point, any multiplier gives the value there, so that only its rounding is left."""
    inputs, ends = Node(1), np.ones((1, 1))
    graph = Graph(inputs, Unary(1, inputs, RELU))
    points = random.uniform(0, 1, (1, COLUMNS))
    neurons = NonlinearRows(enclose(graph, Domain(-ends, ends), CONTROL))
    dual = GraphDual(neurons, np.ones((1, COLUMNS)), rows=(points, points))
    multipliers = random.normal(0, 1e6, (1, COLUMNS))
    least = dual._least_remainder(neurons.groups[graph.output], np.ones((1, COLUMNS)), [multipliers])
    assert (fractions(least) <= (1 - fractions(multipliers)) * fractions(points)).all()


def test_the_remainders_of_a_square_gain_no_more_than_their_gaps(random):
    """A sum of squares misses its planes by zero at the centre, so it gains at most what the gaps allowed for."""
    inputs, radius = Node(2), random.random((2, COLUMNS))
    factor = linear(inputs, random.normal(size=(5, 2)))
    squares = Product(5, factor, factor)
    enclosure = enclose(Graph(inputs, squares), Domain(-radius, radius), CONTROL)
    remainders, weights = ProductRemainders(enclosure), random.random((5, COLUMNS))
    remainders.add(squares, weights)
    remainders._errors[:] = 0
    allowed = (fractions(weights) * fractions(enclosure.planes[squares].gap)).sum(axis=0)
    assert (fractions(remainders.gain()) <= allowed).all()
    assert (remainders.gain() > 0).mean() > 0.9


@pytest.mark.parametrize("power", [1, 2])
def test_a_ball_is_bounded_no_tighter_than_by_its_dual_norm(power, random):
    centre, scale = random.normal(0, 1e-3, (6, 1)), random.uniform(0.5, 2, (6, 1))
    ball, weights = NormBall(power, centre, scale, 0.7), random.normal(size=(6, COLUMNS))
    lower, upper = ball.box()
    reach = Fraction(0.7) / fractions(scale)
    assert (fractions(lower) <= fractions(centre) - reach).all()
    assert (fractions(upper) >= fractions(centre) + reach).all()
    bounds = Domain(lower - 1, upper + 1, ball).least(weights)
    with mpmath.workdps(50):
        for bound, column in zip(bounds, weights.T, strict=True):
            gains = [mpmath.mpf(weight) / each for weight, each in zip(column, scale[:, 0], strict=True)]
            exact = mpmath.fdot(column, centre[:, 0]) - 0.7 * mpmath.norm(gains, mpmath.inf if power == 1 else 2)
            assert exact - 1e-9 < bound <= exact
