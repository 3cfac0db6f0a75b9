import numpy as np
import pytest
from onnx import numpy_helper
from scipy import optimize

import vnnkit
from support import BENCHMARKS, mlp, needs_data, random_layers, runtime, text_v1


def milp_range(layers, lower, upper):
    """By the usual big-M encoding. The variables are the inputs, and then a value and a switch for each neuron."""
    count = len(lower) + 2 * sum(len(bias) for _, bias in layers[:-1])
    unit, at, rows = np.eye(count), len(lower), []
    before, low, high, bounds, whole = (
        unit[:at],
        np.array(lower, float),
        np.array(upper, float),
        list(zip(lower, upper, strict=True)),
        [0] * at,
    )
    for weights, bias in layers[:-1]:
        middle, reach, size = weights @ (low + high) / 2 + bias, np.abs(weights) @ (high - low) / 2, len(bias)
        least, most = np.minimum(middle - reach, 0), np.maximum(middle + reach, 0)
        value, switch, entering = unit[at : at + size], unit[at + size : at + 2 * size], weights @ before
        rows += [
            (entering - value, -bias),
            (value - entering - least[:, None] * switch, bias - least),
            (value - most[:, None] * switch, 0 * bias),
        ]
        bounds, whole = [*bounds, *((0, m) for m in most), *[(0, 1)] * size], whole + [0] * size + [1] * size
        before, low, high, at = value, 0 * most, most, at + 2 * size
    matrix, limits = (np.concatenate(part) for part in zip(*rows, strict=True))
    problem = {
        "constraints": optimize.LinearConstraint(matrix, ub=limits),
        "bounds": optimize.Bounds(*np.transpose(bounds)),
        "integrality": whole,
    }
    return [
        sign * optimize.milp(sign * (layers[-1][0] @ before)[0], options={"mip_rel_gap": 1e-9}, **problem).fun
        + layers[-1][1][0]
        for sign in (1, -1)
    ]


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
    layers = [(weights[node.input[1]].T, weights[node.input[2]]) for node in proto.graph.node if node.op_type == "Gemm"]
    sets = [
        vnnkit.reach(folder / "vnnlib" / "prop_outbounds.vnnlib", proto, method=m)
        for m in ("complete", "mixed", "over-approx")
    ]
    assert [sets[0].ranges[0].lower, sets[0].ranges[0].upper] == pytest.approx(
        milp_range(layers, [0, -50, 0], [50, 50, 150]), abs=1e-4
    )
    for x in np.random.default_rng(0).uniform([0, -50, 0], [50, 50, 150], (20, 3)):
        assert all(each.contains(runtime(proto)(x)) for each in sets)


def test_a_stars_polygon_is_its_projection():
    star = vnnkit.Star.box([0, 0, 0], [1, 1, 1]).cut([[1, 1, 1]], [1.5])
    assert sorted(star.polygon([0, 1]).round(6).tolist()) == [[0, 0], [0, 1], [0.5, 1], [1, 0], [1, 0.5]]
