"""The matrix-free bounds and searches, against fractions, onnxruntime, z3 and SciPy's optimisers."""

from fractions import Fraction

import numpy as np
import pytest
import z3
from scipy import optimize

import vnnkit
from operator_cases import ALL, build
from support import DATA, mlp, model, needs_data, random_layers, runtime, text_v1
from vnnkit.instance import open_instance
from vnnkit.verifier.bounds import reduction
from vnnkit.verifier.bounds.matrix_free.dual import GraphDual
from vnnkit.verifier.bounds.matrix_free.enclosure import enclose
from vnnkit.verifier.bounds.matrix_free.narrowing import BackwardNarrowing
from vnnkit.verifier.bounds.matrix_free.neurons import NonlinearRows
from vnnkit.verifier.control import Control
from vnnkit.verifier.lowering.ties import Ties
from vnnkit.verifier.lowering.variables import Variables
from vnnkit.verifier.network.activations import RELU
from vnnkit.verifier.network.cone import cone_of, pruned
from vnnkit.verifier.network.domain import Domain, NormBall
from vnnkit.verifier.network.graph import Affine, Graph, Product, Unary
from vnnkit.verifier.network.tables import with_tables
from vnnkit.verifier.network.twins import without_twins
from vnnkit.verifier.search import simplify, strategy, suitability

CONTROL = Control(np.inf, 1, False, None)
fractions = np.frompyfunc(Fraction, 1, 1)


@pytest.fixture(autouse=True)
def _quiet():
    with np.errstate(all="ignore"):
        yield


def graph_of(proto, lower, upper):
    """The graph of the model's outputs alone."""
    outputs = runtime(proto)(np.ones(len(lower))).size
    instance = open_instance(vnnkit.parse_query(text_v1(len(lower), outputs)), proto)
    lowered = Variables(Ties.none(instance), lower, upper)
    return Graph(lowered.build.input, lowered.build.variable(lowered.view[len(lower) :]).node), outputs


def exact_outputs(graph, points):
    values = {graph.input: fractions(points)}
    for node in graph.nodes[1:]:
        if isinstance(node, Affine):
            parts = (operator.converted(fractions).forward(values[source]) for source, operator in node.terms)
            values[node] = sum(parts, fractions(node.bias))
        elif isinstance(node, Product):
            values[node] = values[node.left] * values[node.right]
        else:
            assert node.activation is RELU
            values[node] = np.maximum(values[node.source], 0)
    return values[graph.output]


def gated(inputs, seed, dtype=np.float64):
    """ReLUs, and products of what follows from them."""
    random = np.random.default_rng(seed)
    shapes = {"A": (inputs, 4), "B": (4, 3), "C": (inputs, 3), "D": (3, 1), "E": (4,)}
    body = "H = MatMul(X, A) Z = Add(H, E) R = Relu(Z) P = MatMul(R, B) Q = MatMul(X, C) M = Mul(P, Q) Y = MatMul(M, D)"
    return model(body, (1, inputs), {name: random.normal(size=shape) for name, shape in shapes.items()}, dtype=dtype)


@pytest.mark.parametrize("name", [name for name in ALL if "conv" in name or "pool" in name or "matmul" in name])
def test_a_cone_computes_what_onnxruntime_does(name):
    proto, random = build(name), np.random.default_rng(0)
    point = random.normal(size=int(np.prod(ALL[name][1]))).astype(np.float32).astype(float)
    graph, outputs = graph_of(proto, point - 1, point + 1)
    expected = runtime(proto)(point).ravel()
    for count in (1, 1, 2, 5):
        elements = np.unique(random.integers(outputs, size=count))
        cone = cone_of(graph, graph.output, elements)
        used, weights = cone.origins[cone.graph.input].elements, random.normal(size=(len(elements), 1))
        values = cone.graph.evaluate(point[used, None])
        np.testing.assert_allclose(values[cone.graph.output][:, 0], expected[elements], atol=1e-4)
        whole = np.zeros((outputs, 1))
        whole[elements] = weights
        gradient = graph.gradient(graph.evaluate(point[:, None]), whole, {}, 0)
        np.testing.assert_allclose(cone.graph.gradient(values, weights, {}, 0), gradient[used], atol=1e-9)


@pytest.mark.parametrize("seed", range(30))
@pytest.mark.parametrize("inputs", [3, 20])
def test_proved_bounds_hold_in_fractions_even_on_the_narrowest_boxes(inputs, seed):
    random = np.random.default_rng(seed)
    centre, radius = random.normal(size=inputs), [1.0, 1e-3, 1e-15, 0.0][seed % 4]
    lower, upper = centre - radius, centre + radius
    graph, _ = graph_of(gated(inputs, seed), lower, upper)
    corners = np.where(random.random((inputs, 8)) < 0.5, lower[:, None], upper[:, None])
    exact = exact_outputs(graph, np.hstack([corners, centre[:, None]]))
    narrowing, objective = BackwardNarrowing(graph, CONTROL), np.array([[1.0, -1.0]])
    enclosure = enclose(graph, Domain(lower[:, None], upper[:, None]), CONTROL, narrowing)
    dual = GraphDual(NonlinearRows(enclosure), objective)
    for least, negated_most in (enclosure.lower_bounds(objective), dual.proved(dual.ascend(10, 0.5, CONTROL))):
        assert Fraction(least) <= exact.min() <= exact.max() <= Fraction(-negated_most)
        assert -negated_most - least < 1e-9 + 1e4 * radius
    if enclosure.forward:
        least, most = (side.item() for side in enclosure.forward.bounds(graph.output))
        assert Fraction(least) <= exact.min() <= exact.max() <= Fraction(most)


@pytest.mark.parametrize("name", [name for name in ALL if np.prod(ALL[name][1]) <= 12])
def test_planes_enclose_onnxruntime_on_many_boxes_at_once(name):
    proto, random, size = build(name), np.random.default_rng(0), int(np.prod(ALL[name][1]))
    run, centres = runtime(proto), random.normal(size=(size, 6)).astype(np.float32).astype(float)
    radii = random.random((size, 6)) * [1, 1, 0.1, 0.1, 0.01, 0]
    lower, upper = centres - radii * random.random((size, 6)), centres + radii
    graph, outputs = graph_of(proto, lower.min(axis=1), upper.max(axis=1))
    enclosure, weights = enclose(graph, Domain(lower, upper), CONTROL), random.normal(size=(outputs, 6))
    values = graph.evaluate(centres)[graph.output]
    assert np.allclose(values[:, 0], run(centres[:, 0]).ravel(), atol=1e-4)
    bounds, reached = enclosure.lower_bounds(weights), (weights * values).sum(axis=0)
    assert not (bounds > reached).any()
    assert bounds[-1] == pytest.approx(reached[-1], abs=1e-5)


@pytest.mark.parametrize("power", [1, 2])
@pytest.mark.parametrize("seed", range(12))
def test_the_least_on_a_clipped_ball_is_the_optimum(power, seed):
    random = np.random.default_rng(seed)
    centre, weights, scale = random.random(6), random.normal(size=6), random.uniform(0.5, 2, 6)
    radius = random.uniform(0.1, 1.5)
    domain = Domain(np.zeros((6, 1)), np.ones((6, 1)), NormBall(power, centre[:, None], scale[:, None], radius))
    room, gains = np.where(weights > 0, centre, 1 - centre), np.abs(weights)
    within = optimize.NonlinearConstraint(lambda move: ((scale * move) ** power).sum(), 0, radius**power)
    best = optimize.minimize(
        lambda move: -gains @ move, room / 100, bounds=optimize.Bounds(0, room), constraints=within
    )
    optimum, point = weights @ centre + best.fun, domain.lowest_point(weights[:, None])[:, 0]
    assert domain.least(weights[:, None]) == pytest.approx(optimum, abs=1e-4)
    assert weights @ point == pytest.approx(optimum, abs=1e-4)
    assert np.linalg.norm(scale * (point - centre), power) <= radius * (1 + 1e-12)


def test_a_fused_table_is_the_same_function_with_its_exact_range():
    knots = np.linspace(-3, 3, 12)
    weights = np.diff(np.diff(np.tanh(knots)) / np.diff(knots), prepend=0, append=0)
    constants = {"A": [2], "K": knots, "W": weights}
    proto = model("U = Unsqueeze(X, A) S = Sub(U, K) R = Relu(S) Y = MatMul(R, W)", (1, 2), constants)
    lower, upper = np.full(2, -9.0), np.array([9.0, 0.3])
    graph = with_tables(graph_of(proto, lower, upper)[0])
    assert [node.activation.name for node in graph.nodes if isinstance(node, Unary)] == ["Table"]
    points, run = np.random.default_rng(0).uniform(lower, upper, (50, 2)), runtime(proto)
    expected = np.array([run(point)[0] for point in (*points, upper)])
    np.testing.assert_allclose(graph.evaluate(points.T)[graph.output].T, expected[:-1], atol=1e-5)
    np.testing.assert_allclose(
        graph.ranges(lower[:, None], upper[:, None])[graph.output].upper[:, 0], expected[-1], 1e-5
    )


def test_twin_neurons_are_merged_without_changing_the_function():
    random = np.random.default_rng(0)
    rows, biases = random.integers(-4, 5, (3, 2)) / 4, random.integers(-4, 5, 3) / 4
    picks, signs = np.array([0, 1, 2, 0, 1, 2, 0, 1]), np.array([1, 1, 1, -1, -1, 1, -1, -1])
    first = (signs[:, None] * rows[picks], signs * biases[picks] + (np.arange(8) == 7))
    graph, _ = graph_of(mlp([first, (random.normal(size=(2, 8)), np.zeros(2))]), -np.ones(2), np.ones(2))
    merged = pruned(without_twins(graph), np.arange(2))
    assert sum(node.size for node in merged.nodes if isinstance(node, Unary)) == 4
    points = random.uniform(-1, 1, (2, 30))
    assert (exact_outputs(merged, points) == exact_outputs(graph, points)).all()


def exact_maximum(layers):
    optimiser, values = z3.Optimize(), [z3.Real(f"x{at}") for at in range(layers[0][0].shape[1])]
    optimiser.add([z3.And(value >= -1, value <= 1) for value in values])
    for at, (matrix, bias) in enumerate(layers):
        exact = [
            [z3.RealVal(str(Fraction(float(each)))) for each in (*row, b)] for row, b in zip(matrix, bias, strict=True)
        ]
        values = [sum(w * value for w, value in zip(row, [*values, 1], strict=True)) for row in exact]
        values = [z3.If(value > 0, value, 0) for value in values] if at < len(layers) - 1 else values
    goal = optimiser.maximize(values[0])
    assert optimiser.check() == z3.sat
    return float(Fraction(str(goal.value())))


@pytest.fixture(params=["boxes", "sweeps"])
def forced(request, monkeypatch):
    """One search alone: the dense core may not finish for it."""
    monkeypatch.setattr(suitability, "suits_box_splitting", lambda _: request.param == "boxes")
    monkeypatch.setattr(suitability, "suits_matrix_free", lambda _: True)
    monkeypatch.setattr(strategy, "_LARGEST_EASY_CORE", -1)
    monkeypatch.setattr(strategy, "_search_group", lambda *_: iter(()))


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("seed", range(4))
def test_each_search_meets_z3_on_both_sides_of_the_maximum(seed):
    layers = random_layers([3, 5, 4, 1], seed)
    maximum = exact_maximum(layers)

    def answer(threshold):
        return vnnkit.verify(
            vnnkit.parse_query(text_v1(3, 1, f"(>= Y_0 {threshold!r})")), mlp(layers), attack=False
        ).answer

    assert answer(maximum + 0.01) == "unsat"
    assert answer(maximum - 1e-7) != "unsat"


@pytest.mark.usefixtures("forced")
@pytest.mark.parametrize("seed", range(6))
def test_a_planted_point_of_a_network_with_products_is_never_refuted(seed):
    proto, random = gated(2, seed), np.random.default_rng(seed)
    run = runtime(proto)
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 41)] * 2), axis=-1).reshape(-1, 2)
    values = np.array([run(point).item() for point in grid])
    planted, spread = random.integers(len(grid)), np.ptp(values)
    level = f"(>= Y_0 {values[planted] - 1e-3}) (<= Y_0 {values[planted] + 1e-3})"
    for condition, is_unsat in [
        (f"(>= Y_0 {values.max() + 0.1 * spread})", True),
        (f"(>= Y_0 {values.max() - 1e-4})", False),
        (f"(and {level})", False),
    ]:
        verdict = vnnkit.verify(vnnkit.parse_query(text_v1(2, 1, condition)), proto, attack=False)
        assert (verdict.answer == "unsat") is is_unsat


@pytest.mark.parametrize("seed", range(8))
def test_a_convex_form_is_proved_up_to_its_minimum_and_no_further(seed):
    random = np.random.default_rng(seed)
    root, lowest = random.normal(size=(4, 4)), random.uniform(-0.9, 0.9, 4)
    body = "D = Sub(X, C) P = MatMul(D, W) M = Mul(D, P) Y = ReduceSum(M)"
    proto = model(body, (1, 4), {"C": lowest, "W": root @ root.T + np.eye(4)}, dtype=np.float64)
    for limit, expected in (("-0.001", "unsat"), ("0.001", "sat")):
        assert (
            vnnkit.verify(vnnkit.parse_query(text_v1(4, 1, f"(<= Y_0 {limit})")), proto, attack=False).answer
            == expected
        )


@pytest.mark.parametrize("seed", range(3))
def test_rows_in_windows_bound_a_generator_as_onnxruntime_runs_it(seed, monkeypatch):
    random = np.random.default_rng(seed)
    shapes = {"W": (3, 16), "T": (4, 3, 3, 3), "K": (2, 3, 3, 3)}
    weights = {name: random.normal(size=shape) for name, shape in shapes.items()} | {"S": [1, 4, 2, 2]}
    body = "H = MatMul(X, W) I = Reshape(H, S) U = ConvTranspose<strides=[2,2]>(I, T) R = Relu(U) "
    proto = model(body + "C = Conv<pads=[1,1,1,1], strides=[2,2]>(R, K) Y = Relu(C)", (1, 3), weights, dtype=np.float32)
    lower, upper = np.full((3, 1), 0.9), np.full((3, 1), 1.1)
    graph, _ = graph_of(proto, lower[:, 0], upper[:, 0])
    whole = reduction.reduce_graph(graph, lower, upper, CONTROL)
    monkeypatch.setattr(reduction, "_LARGE", 0)
    windowed, run = reduction.reduce_graph(graph, lower, upper, CONTROL), runtime(proto)
    outputs = np.array([run(point).ravel() for point in random.uniform(0.9, 1.1, (100, 3))])
    least, most = windowed.root.rows(windowed.outputs)
    assert (outputs + 1e-4 >= least.T).all()
    assert (outputs - 1e-4 <= most.T).all()
    assert 0 < windowed.neurons <= whole.neurons


@pytest.mark.parametrize("power", [1, 2])
def test_a_linear_model_on_a_ball_is_decided_at_its_dual_norm(power):
    random = np.random.default_rng(power)
    weights, centre = random.normal(size=(1, 200)).astype(np.float32), random.normal(size=200).round(2)
    proto, space = mlp([(weights, np.zeros(1))]), vnnkit.Property(200, 1)
    offsets = space.x - centre
    inside = (abs(offsets) if power == 1 else offsets * offsets).sum() <= 0.5**power
    maximum = weights[0] @ centre + 0.5 * np.linalg.norm(weights[0], np.inf if power == 1 else 2)
    for shift, expected in ((0.01, "unsat"), (-0.01, "sat")):
        assert vnnkit.verify(space.find(inside, space.y >= maximum + shift), proto).answer == expected


def test_a_simplified_problem_keeps_its_verdicts(monkeypatch):
    monkeypatch.setattr(simplify, "_SMALL", 0)
    proto = model("R = Relu(X) Y = MatMul(R, W)", (1, 3), {"W": np.diag([1.0, 2.0, 3.0])})
    for condition, expected in (("(>= (- Y_1 Y_0) 2.5)", "unsat"), ("(>= (- Y_1 Y_0) 1.5)", "sat")):
        assert vnnkit.verify(vnnkit.parse_query(text_v1(3, 3, condition)), proto).answer == expected


@needs_data
@pytest.mark.parametrize("name", ["l2", "l1-ite", "l1-helpers"])
def test_the_reported_balls_are_proved(name):
    folder = DATA / "faults" / "balls"
    assert vnnkit.verify(folder / f"{name}.vnnlib", folder / "net.onnx").answer == "unsat"
