from decimal import Decimal, getcontext

import numpy as np
import pytest

import vnnkit
from operator_cases import ALL, build
from support import codes, model, runtime, text_v1
from vnnkit.model.model import load_model
from vnnkit.verifier.bounds.reduction import reduce_graph
from vnnkit.verifier.control import Control
from vnnkit.verifier.lowering.builder import Builder, whole
from vnnkit.verifier.lowering.network import lower_network
from vnnkit.verifier.network import activations
from vnnkit.verifier.network.graph import Graph

getcontext().prec = 60
EXACT = {
    activations.RELU: lambda z: max(z, 0),
    activations.STEP: lambda z: int(z > 0),
    activations.TRUNCATE: int,
    activations.SQUARE: lambda z: z * z,
    activations.SIGMOID: lambda z: 1 / (1 + (-z).exp()),
    activations.TANH: lambda z: 1 - 2 / (1 + (2 * z).exp()),
    activations.SOFTPLUS: lambda z: (1 + z.exp()).ln(),
    activations.EXP: Decimal.exp,
    activations.LOG: Decimal.ln,
    activations.PROBABILITY: lambda z: min(z, Decimal(0)).exp(),
    activations.elu(0.5): lambda z: z if z > 0 else (z.exp() - 1) / 2,
    activations.elu(3.0): lambda z: z if z > 0 else (z.exp() - 1) * 3,
    activations.power(3): lambda z: z**3,
    activations.power(-1): lambda z: 1 / z,
    activations.power(-0.75): lambda z: z ** Decimal("-0.75"),
}


def lowered(proto, lower, upper, typed=False):
    loaded = load_model(proto)
    port, build = loaded.inputs[0], Builder(lower[:, None], upper[:, None], typed)
    feeds = {"X": np.zeros(port.least_shape, port.dtype)}
    [output] = lower_network(loaded, build, {"X": whole(build.input, port.least_shape)}, feeds, ["Y"])
    return Graph(build.input, build.variable(output).node)


@pytest.mark.parametrize("name", ALL)
def test_each_lowering_matches_onnxruntime_and_its_float_bounds_hold_without_slack(name):
    proto, random = build(name), np.random.default_rng(1)
    run, size = runtime(proto), int(np.prod(ALL[name][1]))
    for radius in (1.0, 2.0**-20):
        centre = random.normal(size=size).astype(np.float32).astype(float)
        points = (centre + radius * random.uniform(-1, 1, (20, size))).astype(np.float32).astype(float)
        expected, lower, upper = (
            np.array([run(point).ravel() for point in points]),
            points.min(axis=0),
            points.max(axis=0),
        )
        with np.errstate(all="ignore"):
            graph = lowered(proto, lower, upper, typed=True)
            np.testing.assert_allclose(graph.evaluate(points.T)[graph.output].T, expected, rtol=1e-4, atol=1e-5)
            if size < 1000:
                core = reduce_graph(graph, lower[:, None], upper[:, None], Control(np.inf, 1, False, None, print))
                assert (core.root.row_lower[core.neurons :, 0] <= expected).all()
                assert (core.root.row_upper[core.neurons :, 0] >= expected).all()


@pytest.mark.parametrize("activation", EXACT, ids=lambda activation: activation.name)
def test_each_relaxation_contains_its_function_in_sixty_digits(activation):
    random = np.random.default_rng(2)
    lower = random.normal(size=60) * 10.0 ** random.integers(-3, 2, 60)
    upper = lower + 10.0 ** random.uniform(-9, 1, 60)
    with np.errstate(all="ignore"):
        (least, most), (slope, offset, radius) = activation.image(lower, upper), activation.band(lower, upper)
    assert np.isfinite(most - least).sum() > 15
    for at in np.flatnonzero(np.isfinite(most - least)):
        turns = np.ravel(
            [
                np.ravel(turn)[:1]
                for turn in activation.critical_points(
                    np.abs(slope[at : at + 1]) + 1e-300, lower[at : at + 1], upper[at : at + 1]
                )
            ]
        )
        for z in map(
            Decimal, np.clip([*np.linspace(lower[at], upper[at], 17), *np.nan_to_num(turns)], lower[at], upper[at])
        ):
            value = EXACT[activation](z)
            assert Decimal(least[at]) <= value <= Decimal(most[at])
            assert abs(value - Decimal(slope[at]) * z - Decimal(offset[at])) <= Decimal(radius[at])


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("kernel", ["Sigmoid", "Tanh", "Elu", "Exp", "Softplus", "Log", "Sqrt", "Reciprocal"])
def test_onnxruntimes_kernels_stay_within_their_allowance(kernel, dtype):
    magnitudes = np.geomspace(1e-4, 10 if kernel == "Exp" else 200, 20_000)
    points = (
        (magnitudes if kernel in ("Log", "Sqrt") else np.concatenate([magnitudes, -magnitudes]))
        .astype(dtype)
        .astype(float)
    )
    proto = model(f"Y = {kernel}(X)", points.shape, dtype=dtype)
    with np.errstate(all="ignore"):
        graph = lowered(proto, points, points, typed=True)
        found, expected = graph.ranges(points[:, None], points[:, None])[graph.output], runtime(proto)(points)
    assert ((found.lower[:, 0] <= expected) & (expected <= found.upper[:, 0])).all()


def test_every_unsupported_operator_is_named_and_none_is_skipped():
    with pytest.raises(vnnkit.VnnkitError) as refusal:
        vnnkit.verify(vnnkit.parse_query(text_v1(1, 1, "(>= Y_0 5)")), model("A = Acos(X) Y = Det(A)", (1, 1)))
    assert codes(refusal.value.findings) == ["unsupported"] * 2


@pytest.mark.parametrize("pool", ["AveragePool", "MaxPool"])
def test_padding_on_which_onnx_and_onnxruntime_differ_is_refused(pool):
    proto = model(f'Y = {pool}<auto_pad="SAME_UPPER", dilations=[2], kernel_shape=[3]>(X)', (1, 1, 6), opset=19)
    for job in (lambda: lowered(proto, np.zeros(6), np.ones(6)), lambda: vnnkit.convert_model(proto, opset=19)):
        with pytest.raises(vnnkit.VnnkitError, match="otherwise than ONNX specifies"):
            job()
