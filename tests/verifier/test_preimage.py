"""Limits that are moved before a network's last activation, against 50 digits and z3."""

from dataclasses import replace

import mpmath
import numpy as np
import pytest
from onnx import helper

import vnnkit
from exact_optimum import exact_maximum
from support import mlp, random_layers, text_v1
from vnnkit.verifier.control import Control
from vnnkit.verifier.network import activations
from vnnkit.verifier.network.graph import Affine, Graph, Node, Noise, Unary
from vnnkit.verifier.network.operators import Dense
from vnnkit.verifier.problem import Problem
from vnnkit.verifier.search import strategy
from vnnkit.verifier.search.preimage import before_last_activation

CONTROL = Control(np.inf, 1, False, None)
INVERSES = {
    activations.SIGMOID: lambda y: mpmath.log(y / (1 - y)),
    activations.TANH: mpmath.atanh,
    activations.EXP: mpmath.log,
    activations.SOFTPLUS: lambda y: mpmath.log(mpmath.expm1(y)),
}


@pytest.fixture(autouse=True)
def _quiet_and_precise():
    with np.errstate(all="ignore"), mpmath.workdps(50):
        yield


def problem_of(activation, matrix, bias, limits):
    """`matrix @ activation(x) + bias <= limits`, on two inputs in [-6, 6]."""
    inputs, ends = Node(2), np.full((2, 1), 6.0)
    output = Affine(len(matrix), ((Unary(2, inputs, activation), Dense(np.array(matrix, float))),), bias)
    cases = np.arange(limits.shape[1])
    return Problem(Graph(inputs, output), -ends, ends, 0 * cases, limits, cases)


@pytest.mark.parametrize("activation", INVERSES, ids=lambda activation: activation.name)
@pytest.mark.parametrize("seed", range(5))
def test_a_new_limit_is_just_beyond_the_exact_preimage(activation, seed):
    random = np.random.default_rng(seed)
    weights, bias = np.array([[1.0], [-1.0]]) * random.uniform(0.1, 9), random.normal(size=(2, 1))
    limits = weights * activation.value(random.uniform(-5, 5, (2, 40))) + bias
    moved = before_last_activation(problem_of(activation, np.diag(weights[:, 0]), bias, limits), CONTROL)
    assert not any(isinstance(node, Unary) for node in moved.graph.nodes)
    assert moved.graph.evaluate(np.array([[2.0], [3.0]]))[moved.graph.output].tolist() == [[2], [-3]]
    for (row, case), limit in np.ndenumerate(limits):
        value = (mpmath.mpf(limit) - bias[row, 0]) / weights[row, 0]
        exact = np.sign(weights[row, 0]) * INVERSES[activation](value)
        assert exact <= moved.limits[row, case] < exact + 1e-7


def test_a_new_limit_leaves_room_for_the_rounding_of_a_typed_model():
    problem = problem_of(activations.SIGMOID, [[1, 0]], np.zeros((1, 1)), np.array([[0.5]]))
    for noisy in problem.graph.nodes[1:]:
        graph = problem.graph.rewritten(
            lambda node, noisy=noisy: replace(node, noise=Noise(absolute=0.01)) if node is noisy else node
        )
        [[limit]] = before_last_activation(replace(problem, graph=graph), CONTROL).limits
        assert INVERSES[activations.SIGMOID](mpmath.mpf("0.51")) <= limit < 0.1


def test_limits_stay_where_they_are_unless_each_follows_one_rising_element():
    bias, limits = np.zeros((1, 1)), np.array([[0.5]])
    for activation, row in [(activations.SIN, [1, 0]), (activations.SQUARE, [1, 0]), (activations.TANH, [1, 1])]:
        problem = problem_of(activation, [row], bias, limits)
        assert before_last_activation(problem, CONTROL) is problem
    problem = problem_of(activations.TANH, [[1, 0]], bias, limits)
    graph = problem.graph
    shortcut = replace(graph.output, terms=(*graph.output.terms, (graph.input, Dense(np.ones((1, 2))))))
    problem = replace(problem, graph=Graph(graph.input, shortcut))
    assert before_last_activation(problem, CONTROL) is problem


@pytest.mark.parametrize(("operator", "function"), [("Sigmoid", lambda z: 1 / (1 + np.exp(-z))), ("Tanh", np.tanh)])
def test_a_threshold_on_a_last_activation_is_decided_by_the_searches_for_relus(operator, function, monkeypatch):
    sizes = (2, 8, 7, 1)
    network, maximum = mlp(random_layers(sizes, 2)), float(exact_maximum(sizes, 2))
    network.graph.node[-1].output[0] = "logit"
    network.graph.node.append(helper.make_node(operator, ["logit"], [network.graph.output[0].name]))
    monkeypatch.delattr(strategy, "search_neurons")
    monkeypatch.setattr(strategy.suitability, "suits_box_splitting", lambda _: False)
    for shift, expected in ((0.01, "unsat"), (-0.01, "sat")):
        query = vnnkit.parse_query(text_v1(2, 1, f"(>= Y_0 {function(maximum + shift):.12f})"))
        assert vnnkit.verify(query, network, attack=False).answer == expected
