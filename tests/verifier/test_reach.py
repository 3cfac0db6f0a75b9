import heapq
import itertools

import numpy as np
import pytest
from onnx import numpy_helper

import vnnkit
from exact_optimum import milp_least, zonotope_bounds
from support import BENCHMARKS, mlp, needs_data, random_layers, runtime, text_v1


def milp_range(layers, lower, upper):
    """Boxes are halved, the lowest relaxation first, until few neurons are open. That makes the problems far easier."""
    ends, tickets, size = [], itertools.count(), np.subtract(upper, lower)
    for sign in (1, -1):
        best, heap = np.inf, [(-np.inf, 0, np.array([lower, upper], float))]
        while heap and heap[0][0] < best:
            box = heapq.heappop(heap)[2]
            bounds = zonotope_bounds(layers, *box)
            relaxed = min(sign * side[0] for side in bounds[-1])
            if relaxed < best and sum((low * high < 0).sum() for low, high in bounds[:-1]) <= 16:
                best = min(best, milp_least(layers, box, bounds, sign))
            elif relaxed < best:
                for side in (0, 1):
                    half, axis = box.copy(), ((box[1] - box[0]) / size).argmax()
                    half[side, axis] = box[:, axis].mean()
                    heapq.heappush(heap, (relaxed, next(tickets), half))
        ends.append(sign * best)
    return ends


@pytest.mark.parametrize("sizes", [(1, 6, 1), (2, 8, 6, 2), (4, 7, 5, 1), (8, 4, 3, 1)])
def test_exact_ranges_are_a_milps_and_are_attained(sizes):
    layers = random_layers(sizes, 3)
    found = vnnkit.reach(vnnkit.parse_query(text_v1(sizes[0], sizes[-1])), network := mlp(layers))
    first = found.ranges[0]
    assert found.exact
    assert [first.lower, first.upper] == pytest.approx(milp_range(layers, [-1] * sizes[0], [1] * sizes[0]), abs=1e-6)
    assert [runtime(network)(x)[0, 0] for x in (first.lowest, first.highest)] == pytest.approx(
        [first.lower, first.upper], abs=1e-5
    )


@pytest.mark.parametrize("activation", ["Relu", "Tanh"])
@pytest.mark.parametrize("method", ["complete", "mixed", "over-approx"])
def test_every_method_holds_the_sampled_outputs(method, activation):
    network = mlp(random_layers((3, 7, 5, 2), 4), activation)
    found = vnnkit.reach(
        vnnkit.parse_query(text_v1(3, 2, "(<= (+ X_0 X_1) 0.5)", "(= X_2 0.25)")), network, method=method
    )
    points = np.random.default_rng(0).uniform([-1, -1, 0.25], [1, 1, 0.25], (40, 3))
    for x in points:
        assert found.contains(np.append(x, runtime(network)(x))) == (x[0] + x[1] <= 0.5)
    assert not found.contains([50, 50])


@needs_data
@pytest.mark.parametrize("number", range(3))
def test_the_authors_networks(number):
    folder = BENCHMARKS / "acc"
    proto = vnnkit.convert_model(folder / "onnx" / f"NET_{number}_1.5_5.onnx").proto
    weights = {tensor.name: numpy_helper.to_array(tensor) for tensor in proto.graph.initializer}
    layers = [(weights[node.input[1]], weights[node.input[2]]) for node in proto.graph.node if node.op_type == "Gemm"]
    sets = [
        vnnkit.reach(folder / "vnnlib" / "prop_outbounds.vnnlib", proto, method=m)
        for m in ("complete", "mixed", "over-approx")
    ]
    # For the largest network, milp_range takes minutes to give these.
    expected = milp_range(layers, [0, -50, 0], [50, 50, 150]) if number < 2 else [-3.0471, 1.0077]
    assert [sets[0].ranges[0].lower, sets[0].ranges[0].upper] == pytest.approx(expected, abs=1e-4)
    for x in np.random.default_rng(0).uniform([0, -50, 0], [50, 50, 150], (20, 3)):
        assert all(each.contains(runtime(proto)(x)) for each in sets)


def test_a_stars_polygon_is_its_projection():
    star = vnnkit.Star.box([0, 0, 0], [1, 1, 1]).cut([[1, 1, 1]], [1.5])
    assert sorted(star.polygon([0, 1]).round(6).tolist()) == [[0, 0], [0, 1], [0.5, 1], [1, 0], [1, 0.5]]
