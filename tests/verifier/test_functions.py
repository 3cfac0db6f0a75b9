"""Waves, staircases, the newer activations and composite kernels, against mpmath and onnxruntime."""

import mpmath
import numpy as np
import onnx.parser
import pytest
from mpmath import mpf

from support import model, predict
from vnnkit.model.model import load_model
from vnnkit.verifier.lowering.builder import Builder, whole
from vnnkit.verifier.lowering.network import lower_network
from vnnkit.verifier.network import activations

pytestmark = pytest.mark.filterwarnings("ignore:overflow")
mpmath.mp.dps = 50
EXACT = {
    activations.FLOOR: mpmath.floor,
    activations.CEIL: mpmath.ceil,
    activations.ROUND: mpmath.nint,
    activations.SIN: mpmath.sin,
    activations.COS: mpmath.cos,
    activations.ERF: mpmath.erf,
    activations.GELU: lambda z: z * mpmath.ncdf(z),
    activations.GELU_TANH: lambda z: (
        z * (1 + mpmath.tanh(mpmath.sqrt(2 / mpmath.pi) * (z + mpf("0.044715") * z**3))) / 2
    ),
    activations.HARD_SWISH: lambda z: z * min(max(z + 3, 0), 6) / 6,
    activations.ROOT: lambda z: mpmath.sqrt(max(z, 0)),
    activations.SOFTSIGN: lambda z: z / (1 + abs(z)),
    activations.ARCTAN: mpmath.atan,
    activations.SINH: mpmath.sinh,
    activations.ASINH: mpmath.asinh,
    activations.COSH: mpmath.cosh,
}


def intervals(count):
    random = np.random.default_rng(2)
    lower = random.normal(size=count) * 10.0 ** random.integers(-2, 2, count)
    upper = lower + 10.0 ** random.uniform(-3, 1.5, count)
    lower[::4], upper[::6] = np.floor(2 * lower[::4]) / 2, np.ceil(2 * upper[::6]) / 2
    return lower, upper


@pytest.mark.parametrize("activation", EXACT, ids=lambda activation: activation.name)
def test_bands_hold_in_fifty_digits_where_a_dense_search_finds_them_tightest(activation):
    lower, upper = intervals(80)
    with np.errstate(all="ignore"):
        (least, most), (slope, offset, radius) = activation.image(lower, upper), activation.band(lower, upper)
    for at in np.flatnonzero(np.isfinite(most - least)):
        grid = np.linspace(lower[at], upper[at], 20_001)
        values = activation.value(grid)
        tilted = values - slope[at] * grid
        assert radius[at] <= np.ptp(tilted) / 2 + 0.01 * (1 + np.ptp(values))
        for z in map(mpf, grid[[values.argmin(), values.argmax(), tilted.argmin(), tilted.argmax()]]):
            value = EXACT[activation](z)
            assert least[at] <= value <= most[at]
            assert abs(value - slope[at].item() * z - offset[at].item()) <= radius[at]


@pytest.mark.parametrize("activation", EXACT, ids=lambda activation: activation.name)
def test_no_point_is_below_the_least_value_for_any_slope(activation):
    (lower, upper), random = intervals(400), np.random.default_rng(3)
    weight = random.normal(size=400)
    tilt = weight * random.uniform(-1.2, 1.2, 400)
    grid = np.linspace(lower, upper, 1001)
    with np.errstate(all="ignore"):
        least, _ = activation.minimise(weight, tilt, lower, upper)
        heights = weight * activation.value(grid) - tilt * grid
    assert not (least > heights.min(axis=0) + 1e-13 * (1 + np.abs(heights).max(axis=0))).any()


NAMED = [each for each in vars(activations).values() if isinstance(each, activations.Activation)]
POWERS = [activations.power(exponent) for exponent in (-2, -1, -0.5, 0.5, 1.5, 2, 3, 4)]


@pytest.mark.parametrize("activation", [*NAMED, *POWERS, *map(activations.elu, (-1, 0, 2))], ids=lambda each: each.name)
def test_an_activation_is_said_to_rise_exactly_if_it_never_falls(activation):
    with np.errstate(all="ignore"):
        values = activation.value(np.linspace(-12, 12, 10_000))
    assert activation.rises == (np.diff(values[np.isfinite(values)]) >= 0).all()


def test_a_wave_between_two_large_floats_still_reaches_its_crests():
    with np.errstate(all="ignore"):
        least, most = activations.SIN.image(np.array([1e17]), np.array([1e17 + 16]))
    assert (least, most) == (-1, 1)


def typed_bounds(proto, point):
    """On the model's flattened output at that one input, in the model's own arithmetic."""
    loaded, build = load_model(proto), Builder(point[:, None], point[:, None], typed=True)
    [port] = loaded.inputs
    inputs, feeds = {"X": whole(build.input, port.shape)}, {"X": point.astype(port.dtype).reshape(port.shape)}
    with np.errstate(all="ignore"):
        [output] = lower_network(loaded, build, inputs, feeds, ["Y"])
        return build.bounds(output.reshape([-1]))


KERNELS = ["Sin", "Cos", "Erf", "Gelu", 'Gelu<approximate="tanh">', "Selu", "HardSwish", "Atan", "Asinh", "Softsign"]


@pytest.mark.parametrize("dtype", [np.float16, np.float32])
@pytest.mark.parametrize("kernel", [*KERNELS, "Floor", "Ceil", "Round", "Sign"])
def test_onnxruntimes_kernels_stay_within_their_allowance(kernel, dtype):
    magnitudes = np.concatenate([np.geomspace(1e-6, np.finfo(dtype).max ** 0.3, 8000), np.arange(0, 20, 1 / 256)])
    points = np.concatenate([magnitudes, -magnitudes]).astype(dtype).astype(float)
    proto = model(f"Y = {kernel}(X)", points.shape, opset=20, dtype=dtype)
    lower, upper = typed_bounds(proto, points)
    expected = predict(proto, points)
    assert ((lower <= expected) & (expected <= upper)).all()
    assert np.median(upper - lower) < 400 * np.finfo(dtype).eps


@pytest.mark.parametrize("kind", ["RNN", "GRU", "LSTM"])
def test_the_gates_of_onnxruntimes_recurrent_kernels_stay_within_their_allowance(kind):
    rows = {"RNN": 1, "GRU": 3, "LSTM": 4}[kind]
    points = np.linspace(-25, 25, 8000).astype(np.float32).astype(float)
    weights = {"W": np.ones((1, rows, 1)), "R": np.ones((1, rows, 1)) / 2}
    proto = model(f"Y = {kind}<hidden_size=1>(X, W, R)", (2, 4000, 1), weights)
    lower, upper = typed_bounds(proto, points)
    expected = predict(proto, points).ravel()
    assert ((lower <= expected) & (expected <= upper)).all()
    assert (upper - lower).max() < 1e-4


def test_linear_resize_allows_for_coordinates_that_onnxruntime_finds_in_float32():
    points = np.resize([1.0, -1.0], 3000)
    proto = model('Y = Resize<mode="linear">(X, "", S)', (1, 3000), {"S": [1.0, 1.7]})
    lower, upper = typed_bounds(proto, points)
    expected = predict(proto, points).ravel()
    assert ((lower <= expected) & (expected <= upper)).all()


@pytest.mark.parametrize(
    "node",
    [
        "Scaler<offset=[1.5, -2.0], scale=[0.25, 3.0]>",
        "Scaler<offset=[1.5], scale=[0.3]>",
        "LinearRegressor<coefficients=[1.0, 2.0, -0.3, 4.0], intercepts=[0.5, 0.7], targets=2>",
    ],
)
def test_scikit_learns_affine_operators_match_onnxruntime(node):
    text = f"net (float[3,2] X) => (float[3,2] Y) {{ Y = ai.onnx.ml.{node}(X) }}"
    proto = onnx.parser.parse_model(f'<ir_version: 8, opset_import: ["ai.onnx.ml": 1]> {text}')
    points = np.random.default_rng(0).normal(size=6).astype(np.float32).astype(float)
    lower, upper = typed_bounds(proto, points)
    expected = predict(proto, points).ravel()
    assert ((lower <= expected) & (expected <= upper) & (upper - lower < 1e-4)).all()
