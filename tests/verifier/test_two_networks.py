"""Shared parts, near copies, monotonicity, and one network fed by another."""

import math

import numpy as np
import onnx
import pytest

import vnnkit
from operator_cases import ALL, build
from support import DATA, ROOT, codes, mlp, model, needs_data, random_layers, runtime
from vnnkit.instance import open_instance
from vnnkit.verifier.bounds.difference import bound_outputs
from vnnkit.verifier.bounds.reduction import reduce_graph
from vnnkit.verifier.control import Control
from vnnkit.verifier.lowering.encoding import cases_of, problems
from vnnkit.verifier.lowering.monotone import ordered_outputs
from vnnkit.verifier.lowering.ties import Ties
from vnnkit.verifier.lowering.variables import Variables
from vnnkit.verifier.network.graph import Unary

RELATIONS, DIGITS = ROOT / "tests" / "data" / "relations", DATA / "faults" / "digits"


def pair_query(inputs, outputs, *assertions, kind="real", bounded="A"):
    """`f` maps A to P, and `g` maps B to Q."""
    networks = [
        f"(declare-network {n} (declare-input {x} {kind} [1,{inputs}]) (declare-output {y} {kind} [1,{outputs}]))"
        for n, x, y in ("fAP", "gBQ")
    ]
    box = [f"({r} {x}[0,{i}] {end})" for x in bounded for i in range(inputs) for r, end in ((">=", -1.0), ("<=", 1.0))]
    lines = ["(vnnlib-version <2.0>)", *networks, *(f"(assert {each})" for each in (*box, *assertions))]
    return vnnkit.parse_query("\n".join(lines))


def equal_inputs(places):
    return [f"(== A[0,{i}] B[0,{i}])" for i in places]


def answer(query, f, g, **options):
    return vnnkit.verify(query, {"f": f, "g": g}, timeout=60, **options).answer


def problem_of(query, f, g):
    ties = Ties.of(open_instance(query, {"f": f, "g": g}))
    cases = cases_of(ties, ties.query.assertions)
    box = cases.lower.min(axis=0), cases.upper.max(axis=0)
    return next(problems(cases, Variables(ties, *box), box, False))


def perturbed(layers, size, seed):
    random = np.random.default_rng(seed)
    return [tuple(each * (1 + size * random.normal(size=each.shape)) for each in layer) for layer in layers]


@pytest.mark.parametrize("name", ["sat", "unsat"])
def test_composed_networks_are_decided_without_a_warning(name):
    networks = {"f": RELATIONS / "first.onnx", "g": RELATIONS / "second.onnx"}
    verdict = vnnkit.verify(RELATIONS / f"composed-{name}.vnnlib", networks, timeout=60)
    assert (verdict.answer, codes(verdict.warnings), "rounding" in verdict.meaning) == (name, [], False)


@pytest.mark.parametrize("kind", ["real", "float32"])
@pytest.mark.parametrize("attack", [True, False])
def test_an_input_may_be_a_term_of_an_earlier_networks_values(kind, attack):
    """B = A + relu(A) / 2 lies in [-1, 1.5], and Q is twice that."""
    f, g = model("Y = Relu(X)", (1, 1)), model("Y = Add(X, X)", (1, 1))
    step = "(== B[0,0] (+ A[0,0] (* 0.5 P[0,0])))"
    for conditions, expected in [
        (["(>= Q[0,0] 2.9)"], "sat"),
        (["(>= Q[0,0] 3.1)"], "unsat"),
        (["(>= Q[0,0] 2.9)", "(<= B[0,0] 1.4)"], "unsat"),
    ]:
        assert answer(pair_query(1, 1, step, *conditions, kind=kind), f, g, attack=attack) == expected


def test_the_network_that_is_declared_first_may_run_last():
    f, g = model("Y = Add(X, X)", (1, 1)), model("Y = Relu(X)", (1, 1))
    queries = (pair_query(1, 1, "(== Q[0,0] A[0,0])", f"(>= P[0,0] {least})", bounded="B") for least in (1.9, 2.1))
    assert [answer(query, f, g) for query in queries] == ["sat", "unsat"]


def test_a_circle_of_equalities_stays_a_condition():
    """A = Q = B + 1 = P + 1 = A + 2 has no solution."""
    network = model("Y = Add(X, C)", (1, 1), {"C": 1.0})
    assert answer(pair_query(1, 1, "(== B[0,0] P[0,0])", "(== A[0,0] Q[0,0])"), network, network) == "unsat"


def test_equal_layers_are_made_once_and_different_ones_twice():
    layers = random_layers((20, 30, 30, 30, 1), 0)
    query = pair_query(20, 1, *equal_inputs(range(20)), "(> P[0,0] Q[0,0])")
    other = mlp([*layers[:2], *perturbed(layers[2:], 0.1, 0)])
    assert sum(isinstance(node, Unary) for node in problem_of(query, mlp(layers), other).graph.nodes) == 4
    renamed = onnx.compose.add_prefix(mlp(layers), "copy")
    assert (answer(query, mlp(layers), renamed), answer(query, mlp(layers), other)) == ("unsat", "sat")


@pytest.mark.parametrize("activation", ["Relu", "Tanh", "Sigmoid", "LeakyRelu"])
@pytest.mark.parametrize(("size", "apart"), [(1e-4, 0), (0.02, 0), (0.5, 0), (0, 0.01), (0.02, 0.3)])
def test_bounds_on_a_difference_hold_on_onnxruntime_and_beat_the_plain_ones(activation, size, apart):
    layers, random = random_layers((4, 12, 12, 12, 1), 1), np.random.default_rng(0)
    f, g = mlp(layers, activation), mlp(perturbed(layers, size, 2), activation)
    near = [f"(<= (- {x}[0,{i}] {y}[0,{i}]) {apart})" for i in range(4) for x, y in ("AB", "BA")]
    differ = "(or (>= (- P[0,0] Q[0,0]) 99.0) (>= (- Q[0,0] P[0,0]) 99.0))"
    problem = problem_of(pair_query(4, 1, *(near if apart else equal_inputs(range(4))), differ, bounded="AB"), f, g)
    control = Control(np.inf, 1, False, None)
    with np.errstate(all="ignore"):
        core = reduce_graph(problem.graph, *problem.hull(), control)
        bounds = bound_outputs(core, problem.limits.max(axis=1, keepdims=True), control)[:, 0]
    is_difference = np.isinf(problem.limits).any(axis=1)
    reach, plain = (99 - each[is_difference].min() for each in (bounds, core.root.row_lower[core.outputs, 0]))
    points = random.uniform(-1.5, 1.5, (1500, 4)).clip(-1, 1)
    others = (points + apart * random.choice([-1, 1], points.shape)).clip(-1, 1)
    found = np.abs(np.array(list(map(runtime(f), points))) - np.array(list(map(runtime(g), others)))).max()
    assert found <= reach + 1e-6
    assert reach < plain / 5 or size + apart > 0.01


def test_a_near_copy_with_many_inputs_is_proved_close():
    layers = random_layers((40, 50, 50, 50, 1), 3)
    f, g = mlp(layers), mlp(perturbed(layers, 1e-4, 4))
    queries = (pair_query(40, 1, *equal_inputs(range(40)), f"(> (- P[0,0] Q[0,0]) {gap})") for gap in (0.05, -0.05))
    assert [answer(query, f, g) for query in queries] == ["unsat", "sat"]


def test_the_monotone_example_is_proved():
    assert vnnkit.verify(RELATIONS / "monotone.vnnlib", RELATIONS / "monotone.onnx", timeout=60).answer == "unsat"


FALLS, FALLS_CLEARLY = "(> P[0,0] Q[0,0])", "(>= P[0,0] (+ Q[0,0] 0.001))"


@pytest.mark.parametrize(
    ("activation", "falls"),
    [("Relu", FALLS), ("Tanh", FALLS), ("Elu", FALLS), ("Relu", FALLS_CLEARLY), ("Tanh", FALLS_CLEARLY)],
)
def test_positive_weights_are_monotone_and_one_negative_column_is_not(activation, falls):
    layers = [(np.abs(weights) / 3, bias) for weights, bias in random_layers((6, 20, 20, 1), 5)]
    query = pair_query(
        6, 1, *equal_inputs(range(2, 6)), "(<= A[0,0] B[0,0])", "(<= A[0,1] B[0,1])", falls, bounded="AB"
    )
    assert answer(query, mlp(layers, activation), mlp(layers, activation)) == "unsat"
    layers[0][0][:, 1] *= -1
    assert answer(query, mlp(layers, activation), mlp(layers, activation)) == "sat"


@pytest.mark.parametrize("seed", range(6))
def test_an_order_that_follows_from_signs_holds_on_onnxruntime(seed):
    random = np.random.default_rng(seed)
    layers = [
        (weights * (random.random(weights.shape) < 0.4), bias) for weights, bias in random_layers((3, 4, 4, 12), seed)
    ]
    network = mlp(layers, "Tanh")
    query = pair_query(3, 12, "(<= A[0,0] B[0,0])", "(> A[0,1] B[0,1])", *equal_inputs([2]), bounded="AB")
    ordered = ordered_outputs(Ties.of(open_instance(query, {"f": network, "g": network})))
    assert 0 < len(ordered) < 24
    run = runtime(network)
    for a in random.uniform(-1, 1, (100, 3)):
        b = a + random.random(3) * [1, -1, 0]
        values = np.concatenate([a, b, run(a)[0], run(b)[0]])
        assert all(values[low] <= values[high] + 1e-6 for low, high in ordered)


@pytest.mark.parametrize("name", ALL)
def test_the_order_that_signs_give_each_operator_holds_on_onnxruntime(name):
    network, random = build(name), np.random.default_rng(0)
    run, shape = runtime(network), ALL[name][1]
    pair = vnnkit.PairProperty(shape, run(np.ones(shape)).shape, same_model=True)
    query = pair.find(pair.f.x <= pair.g.x)
    ordered = ordered_outputs(Ties.of(open_instance(query, network)))
    for a in random.normal(size=(20, math.prod(shape))) * 3:
        b = a + random.random(a.size) * (random.random(a.size) < 0.5)
        values = np.concatenate([a, b, run(a).ravel(), run(b).ravel()])
        assert not any(values[low] > values[high] + 1e-4 * (1 + abs(values[high])) for low, high in ordered)


@needs_data
def test_a_convolutional_network_equals_itself_and_not_its_pruned_copy():
    query, network = DIGITS / "cnn-against-itself.vnnlib", DIGITS / "cnn.onnx"
    assert [answer(query, network, DIGITS / f"{name}.onnx") for name in ("cnn", "cnn-pruned")] == ["unsat", "sat"]
