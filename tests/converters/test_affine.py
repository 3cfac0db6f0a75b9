"""Whatever is affine comes into the table, and no pattern changes a network."""

import numpy as np
import onnx
import onnx.parser
import pytest

import vnnkit
from operator_cases import normal
from support import codes, model, predict

IMAGE = (1, 2, 3, 4)
AFFINE = {
    "cubic": ('Y = Resize<mode="cubic">(X, "", S)', IMAGE, {"S": [1.0, 1.0, 2.0, 1.5]}),
    "antialias": ('Y = Resize<mode="linear", antialias=1>(X, "", S)', IMAGE, {"S": [1.0, 1.0, 0.7, 0.5]}, 18),
    "nearest-sizes": ('Y = Resize<nearest_mode="ceil">(X, "", "", S)', IMAGE, {"S": [1, 2, 7, 3]}),
    "crop-and-resize": (
        'Y = Resize<mode="linear", coordinate_transformation_mode="tf_crop_and_resize">(X, R, "", S)',
        IMAGE,
        {"R": [0.0, 0, 0.2, 0.1, 1, 1, 1.3, 0.8], "S": [1, 2, 3, 3]},
    ),
    "convtranspose-1d": ("Y = ConvTranspose<pads=[4,1]>(X, K)", (2, 2, 5), {"K": normal(2, 3, 3)}),
    "convtranspose-3d": ("Y = ConvTranspose<strides=[3,1,2]>(X, K)", (1, *IMAGE), {"K": normal(1, 2, 2, 1, 2)}),
    "mean": ("R = Relu(X) Y = Mean(X, R, C)", (1, 3), {"C": normal(2, 1)}),
    "where": ("R = Relu(X) Y = Where(M, X, R)", (1, 3), {"M": [[True], [False]]}),
    "where-constant": ("Y = Where(M, C, X)", (1, 3), {"M": [True, False, True], "C": normal(3)}),
    "first-power": ("Y = Pow(X, P)", (1, 3), {"P": np.array(1.0)}),
    "pad-with-an-input": ("F = ReduceMax<keepdims=0>(X) Y = Pad(X, P, F)", (1, 3), {"P": [0, 1, 0, 2]}),
    "scatter-add": (
        'Y = ScatterND<reduction="add">(C, I, X)',
        (3, 2),
        {"C": normal(4, 2), "I": [[0], [2], [0]]},
        16,
    ),
    "gridsample": ("Y = GridSample(X, G)", IMAGE, {"G": normal(1, 2, 2, 2) / 2}, 16),
    "compress": ("Y = Compress<axis=3>(X, M)", IMAGE, {"M": [True, False, True, True]}),
    "only-its-shape": ("E = Exp(X) S = Shape(E) Y = Expand(X, S)", (1, 3), {}),
}


def assert_converts(source, shape, **options):
    converted, x = vnnkit.convert_model(source, **options).proto, 3 * normal(*shape)
    np.testing.assert_allclose(predict(converted, x), predict(source, x), rtol=1e-4, atol=1e-4, strict=True)
    return converted


@pytest.mark.parametrize("name", AFFINE)
def test_affine_operators(name):
    assert vnnkit.check(assert_converts(model(*AFFINE[name]), AFFINE[name][1])).findings == []


@pytest.mark.parametrize("seed", range(25))
def test_random_transposed_convolutions(seed):
    random = np.random.default_rng(seed)
    size, kernel, strides, dilations = (random.integers(low, low + 3, 2) for low in (3, 1, 1, 1))
    pads, extra, groups = random.integers(0, 2, 4), random.integers(0, strides), int(random.integers(1, 3))
    settings = {"strides": strides, "dilations": dilations, "pads": pads, "output_padding": extra}
    listed = ", ".join(f"{name}={each.tolist()}" for name, each in settings.items())
    shape, weights = (1, 4, *size.tolist()), {"K": random.normal(size=(4, 2, *kernel))}
    assert_converts(model(f"Y = ConvTranspose<{listed}, group={groups}>(X, K)", shape, weights), shape)


def normalisation(mean, **weights):
    """Its effect is too small for a comparison on points to notice."""
    body = f"T = Tanh(X) S = Mul(T, T) {mean} B = Mul(M, A) C = Add(B, K) D = Pow(C, E) Y = Div(T, D)"
    numbers = {"A": np.array(1e-6), "K": np.array(1.0), "E": np.array(0.75), "U": [1]}
    return model(body, (1, 3, 3, 3), numbers | weights)


OVER_CHANNELS = "V = Unsqueeze(S, U) P = Pad(V, W, F) G = AveragePool<kernel_shape=[3,1,1]>(P) M = Squeeze(G, U)"
CENTRED = [0, 0, 1, 0, 0, 0, 0, 1, 0, 0]


def test_lrn_is_recognised():
    converted = assert_converts(normalisation(OVER_CHANNELS, W=CENTRED, F=np.array(0.0)), (1, 3, 3, 3))
    assert [node.op_type for node in converted.graph.node] == ["Tanh", "LRN"]


@pytest.mark.parametrize(
    ("mean", "weights"),
    [
        ("M = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1], count_include_pad=1>(S)", {}),
        ("V = Unsqueeze(S, U) G = AveragePool<kernel_shape=[3,1,1], pads=[1,0,0,1,0,0]>(V) M = Squeeze(G, U)", {}),
        (OVER_CHANNELS, {"W": [0, 0, 2, 0, 0, 0, 0, 0, 0, 0], "F": np.array(0.0)}),
        (OVER_CHANNELS, {"W": CENTRED, "F": np.array(1e-9)}),
        (OVER_CHANNELS.replace("Pad", 'Pad<mode="edge">'), {"W": CENTRED, "F": np.array(0.0)}),
    ],
    ids=["over-space", "padding-not-counted", "off-centre", "filled", "edge"],
)
def test_what_only_looks_like_lrn_is_refused(mean, weights):
    with pytest.raises(vnnkit.VnnkitError) as refusal:
        vnnkit.convert_model(normalisation(mean, **weights))
    assert set(codes(refusal.value.findings)) == {"unconvertible"}


def parsed(body):
    return onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 13]> net (float[1,3] X) => (float[1,3] Y) {{ {body} }}'
    )


def branching(result, condition, operand):
    branches = (
        "then_branch = a () => (float[1,3] T) { T = Relu(%s) }, else_branch = b () => (float[1,3] T) { T = Neg(%s) }"
    )
    return f"{result} = If<{branches % (operand, operand)}>({condition}) "


def test_branches_that_share_names_are_kept_apart():
    body = "N = Size(X) Z = Constant<value_int=3>() Yes = Equal(N, Z) No = Not(Yes) "
    converted = assert_converts(parsed(body + branching("A", "No", "X") + branching("Y", "Yes", "A")), (1, 3))
    assert predict(converted, [1, -2, 3]).tolist() == [[0, 2, 0]]


@pytest.mark.parametrize("profile", ["table", "vnncomp"])
@pytest.mark.parametrize(
    "ending",
    ["F = Cast<to=1>(N) Y = Add(X, F)", "B = Cast<to=9>(N) " + branching("Y", "B", "X")],
    ids=["sum", "branch"],
)
def test_a_shape_that_follows_the_values_is_not_a_constant(ending, profile):
    body = f"C = Constant<value_float=123456.0>() E = Equal(X, C) I = NonZero(E) N = Size(I) {ending}"
    with pytest.raises(vnnkit.VnnkitError) as refusal:
        vnnkit.convert_model(parsed(body), profile=profile)
    assert set(codes(refusal.value.findings)) == {"unconvertible"}
