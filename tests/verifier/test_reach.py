import numpy as np
import pytest
from onnx import numpy_helper
from scipy import optimize

import vnnkit
from support import BENCHMARKS, mlp, needs_data, random_layers, runtime, text_v1


def encoded(layers, lower, upper):
    """The usual big-M encoding, with each M from a linear program. Returns the first output's row and the problem."""
    count = len(lower) + 2 * sum(len(bias) for _, bias in layers[:-1])
    unit, at, whole = np.eye(count), len(lower), np.zeros(count)
    before, low, high, rows = unit[:at], np.zeros(count), np.zeros(count), [(unit[:1] * 0, [0])]
    low[:at], high[:at] = lower, upper

    def problem():
        matrix, limits = (np.concatenate(part) for part in zip(*rows, strict=True))
        return {"constraints": optimize.LinearConstraint(matrix, ub=limits), "bounds": optimize.Bounds(low, high)}

    for weights, bias in layers[:-1]:
        size, entering = len(bias), weights @ before
        least, most = (
            sign * np.minimum([optimize.milp(sign * row, **problem()).fun - 1e-6 for row in entering] + sign * bias, 0)
            for sign in (1, -1)
        )
        value, switch = unit[at : at + size], unit[at + size : at + 2 * size]
        rows += [(entering - value, -bias), (value - entering - least[:, None] * switch, bias - least)]
        rows += [(value - most[:, None] * switch, 0 * bias)]
        high[at : at + size], high[at + size : at + 2 * size], whole[at + size : at + 2 * size] = most, 1, 1
        before, at = value, at + 2 * size
    return (layers[-1][0] @ before)[0], problem() | {"integrality": whole}


def milp_range(layers, lower, upper, parts=1):
    """Each axis is cut into parts, which makes every problem far easier."""
    found, step = [], np.subtract(upper, lower) / parts
    for corner in np.ndindex(*[parts] * len(lower)):
        row, problem = encoded(layers, lower + corner * step, lower + corner * step + step)
        found += [sign * optimize.milp(sign * row, options={"mip_rel_gap": 1e-9}, **problem).fun for sign in (1, -1)]
    return [min(found) + layers[-1][1][0], max(found) + layers[-1][1][0]]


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
        milp_range(layers, [0, -50, 0], [50, 50, 150], parts=4 if number else 1), abs=1e-4
    )
    for x in np.random.default_rng(0).uniform([0, -50, 0], [50, 50, 150], (20, 3)):
        assert all(each.contains(runtime(proto)(x)) for each in sets)


def test_a_stars_polygon_is_its_projection():
    star = vnnkit.Star.box([0, 0, 0], [1, 1, 1]).cut([[1, 1, 1]], [1.5])
    assert sorted(star.polygon([0, 1]).round(6).tolist()) == [[0, 0], [0, 1], [0.5, 1], [1, 0], [1, 0.5]]
