"""The attack alone, on networks that have no gradient."""

import numpy as np
import pytest

from support import model, runtime
from vnnkit.model.model import load_model
from vnnkit.verifier.lowering.builder import Builder, whole
from vnnkit.verifier.lowering.network import lower_network
from vnnkit.verifier.network.graph import Graph
from vnnkit.verifier.problem import Problem
from vnnkit.verifier.results import NOTHING_FOUND, Found
from vnnkit.verifier.search.attack import attack
from vnnkit.verifier.search.surrogate import straight_through

SIZE = 100
STEPS = {
    "sign": "{out} = Sign({z})",
    "larq": "{z}s = Sign({z}) {z}t = Add({z}s, Tenth) {out} = Sign({z}t)",
    "where": "{z}g = Greater({z}, Zero) {out} = Where({z}g, One, Minus)",
}


class Replay:
    """Accepts a point at which onnxruntime's output is at most the limit."""

    def __init__(self, proto, limit):
        self.run, self.limit = runtime(proto), limit

    def check(self):
        pass

    def offer(self, points):
        return next((Found(point) for point in points.T if self.run(point).item() <= self.limit), NOTHING_FOUND)


def binarised(kind):
    random = np.random.default_rng(0)
    shapes = {"A": (SIZE, 1200), "B": (1200, 1000), "C": (1000, 1)}
    weights = {name: random.choice([-1.0, 1.0], shape) for name, shape in shapes.items()}
    weights |= {"Tenth": [0.1], "Zero": [0.0], "One": [1.0], "Minus": [-1.0]}
    first, second = STEPS[kind].format(z="U", out="P"), STEPS[kind].format(z="V", out="Q")
    proto = model(f"U = MatMul(X, A) {first} V = MatMul(P, B) {second} Y = MatMul(Q, C)", (1, SIZE), weights)
    build = Builder(-np.ones((SIZE, 1)), np.ones((SIZE, 1)), typed=False)
    feeds = {"X": np.zeros((1, SIZE), np.float32)}
    [output] = lower_network(load_model(proto), build, {"X": whole(build.input, (1, SIZE))}, feeds, ["Y"])
    return proto, Graph(build.input, build.variable(output).node)


@pytest.mark.parametrize("kind", STEPS)
def test_the_attack_reaches_an_output_that_is_six_deviations_from_any_sample(kind):
    proto, graph = binarised(kind)
    limit, ones = -6 * 1000**0.5, np.ones((SIZE, 1))
    problem = Problem(graph, -ones, ones, np.zeros(1, int), np.full((1, 1), limit), np.arange(1))
    with np.errstate(all="ignore"):
        assert isinstance(attack(problem, Replay(proto, limit), nanoseconds=2e6), Found)


@pytest.mark.parametrize("kind", STEPS)
def test_the_surrogate_keeps_the_values_of_the_model_where_sums_are_exactly_zero(kind):
    proto, graph = binarised(kind)
    points, run = np.random.default_rng(1).choice([-1.0, 1.0], (SIZE, 8)), runtime(proto)
    surrogate = straight_through(graph, points, 1.0)
    assert surrogate.evaluate(points)[surrogate.output][0].tolist() == [run(point).item() for point in points.T]
