"""Models as people export them load, wherever a network is wanted."""

import subprocess
import sys

import numpy as np
import onnx
import onnx.parser
import onnxruntime
import pytest
from onnx import helper

import vnnkit
from operator_cases import BEYOND, build, normal
from support import DATA, as_json, codes, mlp, model, needs_data, predict, random_layers, text_v1

EXPORTS = DATA / "faults" / "exports"
LAYERS = "1,-1\n0.5,2\n0.1\n-0.2\n1.5,-0.5\n0.3\n"


def layers(x):
    return np.maximum(np.array([[1, -1], [0.5, 2]]) @ x + [0.1, -0.2], 0) @ [1.5, -0.5] + 0.3


def parsed(ports, body, opset=13, **weights):
    imports = f'["": {opset}, "ai.onnx.ml": 1, "custom": 1]'
    proto = onnx.parser.parse_model(f"<ir_version: 8, opset_import: {imports}> net {ports} {{ {body} }}")
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(np.float32(v), k) for k, v in weights.items())
    return proto


@pytest.mark.parametrize(
    ("header", "expected"),
    [
        ("2\n2,2,1\n0\n0\n0\n0\n0\n", layers([3, -2])),
        ("2,2,1,2\n2, 2, 1,1\n0\n0\n0\n0\n0\n", layers([3, -2])),
        ("2,2,7,2,\n2,2,1,\nThis line extraneous\n-9,-9\n9,9\n0,0,0\n1,1,1\n", layers([3, -2])),
        ("2,2,1,2,\n2,2,1,\n0,\n0,0,\n1,1,\n0,0,\n0,0,\n", layers([1, 0])),
        ("2,2,1,2,\n2,2,1,\n0,\n-9,-9,\n9,9,\n1,0,\n2,4,\n", layers([1, -0.5])),
        ("2,2,1,2,\n2,2,1,\n0,\n-4,-4,0,\n4,4,9,\n0,0,3,1,\n2,2,9,5,\n", None),
        ("2,2,1,2,\n2,2,1,\n0,\n-4,-4,\n4,4,\n0,0,1,\n2,0,5,\n", None),
    ],
    ids=["short", "repeated", "text-flag", "zeros", "inputs-only", "extra-column", "zero-range"],
)
def test_published_nnet_headers(tmp_path, header, expected):
    (path := tmp_path / "m.nnet").write_text(header + LAYERS)
    assert predict(vnnkit.convert(path, bare=True).proto, [3, -2]).item() == pytest.approx(layers([3, -2]))
    if expected is None:
        with pytest.raises(vnnkit.VnnkitError, match="ambiguous") as refusal:
            vnnkit.convert(path)
        assert "--bare" in refusal.value.findings[0].hint
    else:
        assert predict(vnnkit.convert(path).proto, [3, -2]).item() == pytest.approx(expected)


@pytest.mark.parametrize(
    "name", ["conv", "batchnormalization", "averagepool", "concat", "reshape", "gemm", "add-wider"]
)
def test_whatever_is_affine_between_relus_becomes_a_layer_of_nnet(tmp_path, name):
    source = build(name)
    if name == "concat":
        with pytest.raises(vnnkit.VnnkitError, match="plain chain"):
            vnnkit.convert(source, tmp_path / "m.nnet")
        return
    vnnkit.convert(source, tmp_path / "m.nnet")
    x = normal(*(axis.dim_value for axis in source.graph.input[0].type.tensor_type.shape.dim))
    found = predict(vnnkit.convert(tmp_path / "m.nnet").proto, x)
    np.testing.assert_allclose(found.ravel(), predict(source, x).ravel(), rtol=1e-4, atol=1e-4)


def test_every_command_takes_an_nnet_file_with_its_options(tmp_path, cli):
    """With its scaling the output is at least 100, and without it at most 4."""
    (net := tmp_path / "m.nnet").write_text("2,2,1,2\n2,2,1\n0\n-9,-9\n9,9\n0,0,110\n1,1,1\n" + LAYERS)
    (query := tmp_path / "q.vnnlib").write_text(text_v1(2, 1, "(>= Y_0 50)"))
    (samples := tmp_path / "s.csv").write_text("0,0\n0.5,0.5\n")
    (result := tmp_path / "result").write_text(cli("verify", query, "--network", net).stdout)
    certifying = ["certify", "--samples", samples, "--epsilon", 0.1, "--output-upper", 50, "--jobs", 1, "--json"]
    for words, is_scaled in (([], True), (["--bare"], False)):
        network = ["--network", net, *words]
        assert cli("verify", query, *network).stdout.split()[0] == ("sat" if is_scaled else "unsat")
        assert cli("validate", result, query, *network).returncode == int(not is_scaled)
        assert (as_json(cli("reach", query, *network, "--json"))["ranges"][0]["lower"] > 50) == is_scaled
        assert (
            "110"
            in cli("property", "--sample", samples, "--row", 0, "--epsilon", 1, "--deviation", 0.1, *network).stdout
        ) == is_scaled
        rows = as_json(cli(*certifying, *network, "-o", tmp_path / f"certified{is_scaled}"))["rows"]
        assert ({row["result"] for row in rows} != {"proved"}) == is_scaled
        folder = tmp_path / f"benchmark{is_scaled}"
        cli("new", "benchmark", folder, "--samples", samples, "--epsilon", 0.1, "--deviation", 1, *network)
        assert (predict(onnx.load(folder / "onnx" / "m.onnx"), [0, 0]).item() > 50) == is_scaled
        assert cli("check", query, *network, "--profile", "vnncomp").returncode == 0
        assert cli("convert", query, "--to", "2.0", *network).returncode == 0


def test_an_onnx_path_loads_no_converter(tmp_path):
    onnx.save(mlp(random_layers((2, 2), 0)), tmp_path / "m.onnx")
    code = "import sys, vnnkit; vnnkit.load_network(sys.argv[1]); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code, tmp_path / "m.onnx"], text=True).split()
    assert not {
        "torch",
        "vnnkit.converters.convert",
        "vnnkit.converters.rewrite",
        "vnnkit.converters.repair",
    }.intersection(loaded)


@pytest.mark.parametrize("name", ["m.pb", "model", "m.bin"])
def test_onnx_under_another_name(tmp_path, name):
    (tmp_path / name).write_bytes(model("Y = Neg(X)", (1, 1)).SerializeToString())
    assert vnnkit.load_network(tmp_path / name).predict(np.ones(1)).item() == -1


@pytest.mark.parametrize("job", [vnnkit.convert, vnnkit.load_network])
def test_a_neighbours_model_is_named(tmp_path, job):
    (tmp_path / "m.tflite").write_bytes(b"\x1c\0\0\0TFL3")
    with pytest.raises(vnnkit.VnnkitError, match="TensorFlow Lite"):
        job(tmp_path / "m.tflite")


TWO_OUTPUTS = "(float[1,2] X) => (float[1,2] P, float[1,2] Q)"


def test_a_refusal_lists_what_would_convert():
    for source, choice in (
        (parsed(TWO_OUTPUTS, "P = Relu(X) Q = Exp(X)"), "P"),
        (model("R = Relu(X) Y = LogSoftmax(R)", (1, 2)), "R"),
    ):
        with pytest.raises(vnnkit.VnnkitError) as refusal:
            vnnkit.convert(source)
        assert f"`{choice}`; --profile vnncomp" in refusal.value.findings[-1].hint
        assert predict(vnnkit.convert(source, output_tensor=choice).proto, [-1, 2]).tolist() == [[0, 2]]
    with pytest.raises(vnnkit.VnnkitError) as refusal:
        vnnkit.make_property((0, 1), network=parsed(TWO_OUTPUTS, "P = Relu(X) Q = Exp(X)"), label=0)
    assert "`P`, `Q`" in refusal.value.findings[0].hint


@pytest.mark.parametrize("other", ["Q = Asinh(X)", "Q = Neg(X) Dead = custom.Unknown(X)"])
@pytest.mark.parametrize(("limit", "answer"), [(1.5, "unsat"), (0.5, "sat")])
def test_what_a_query_does_not_mention_blocks_nothing(other, limit, answer):
    network = parsed(TWO_OUTPUTS, f"P = Relu(X) {other}")
    first = text_v1(2, 2, f"(>= Y_0 {limit})").replace("Y_", "P_")
    declared = "(declare-input X real [1,2]) (declare-output A real [1,2]) (declare-output B real [1,2])"
    box = "".join(f"(assert (>= X[0,{at}] -1.0)) (assert (<= X[0,{at}] 1.0))" for at in range(2))
    second = f"(vnnlib-version <2.0>) (declare-network f {declared}) {box} (assert (>= A[0,0] {limit}))"
    assert [vnnkit.verify(vnnkit.parse_query(text), network).answer for text in (first, second)] == [answer] * 2


def test_opset_6_broadcasts_from_its_axis_and_flattens_for_gemm():
    x, shift, slope, weights = normal(1, 2, 2, 2), normal(2), normal(2), normal(3, 8)
    body = "A = Add<broadcast=1, axis=1>(X, S) P = PRelu(A, L) D = Dropout<is_test=1>(P) "
    body += "Y = Gemm<broadcast=1, transB=1>(D, W, B)"
    source = parsed("(float[1,2,2,2] X) => (float[1,1,1,3] Y)", body, 6, S=shift, L=slope, W=weights, B=np.ones(3))
    shifted = x + shift[:, None, None]
    expected = np.where(shifted > 0, shifted, shifted * slope[:, None, None]).reshape(1, 8) @ weights.T + 1
    converted = vnnkit.convert(source)
    np.testing.assert_allclose(predict(converted.proto, x), expected, rtol=1e-4, atol=1e-5)
    np.testing.assert_allclose(vnnkit.load_network(source).predict(x), expected, rtol=1e-4, atol=1e-5)
    assert codes(converted.findings) == ["old-opset"]
    assert not vnnkit.check(source).ok


@pytest.mark.parametrize(
    "last",
    [
        "Y = ai.onnx.ml.LinearRegressor<coefficients=[1.0,2.0,3.0,-4.0], intercepts=[0.5,1.0], targets=2>(S)",
        *(
            "L, Y = ai.onnx.ml.LinearClassifier<coefficients=[1.0,2.0,3.0,-4.0], intercepts=[0.5,1.0], "
            f'classlabels_ints=[0,1], post_transform="{transform}">(S)'
            for transform in ("NONE", "SOFTMAX", "LOGISTIC")
        ),
    ],
)
def test_scikit_learns_linear_operators(last):
    scaler = "S = ai.onnx.ml.Scaler<offset=[0.5,-1.0], scale=[2.0,0.25]>(X) "
    source, x = parsed("(float[1,2] X) => (float[1,2] Y)", scaler + last), normal(1, 2)
    converted = vnnkit.convert(source).proto
    assert vnnkit.check(converted).findings == []
    np.testing.assert_allclose(predict(converted, x), predict(source, x), rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("name", ["product", "logsoftmax", "where", "gelu-tanh", "layernormalization", "range", "lstm"])
def test_the_profile_vnncomp_keeps_operators_and_cleans_the_rest(tmp_path, name):
    source, x = build(name), normal(*BEYOND[name][1])
    source.graph.node[0].doc_string = "/home/somebody/train.py"
    source.graph.node.append(helper.make_node("Exp", ["X"], ["unused"]))
    vnnkit.convert(source, path := tmp_path / "m.onnx", profile="vnncomp")
    written = onnx.load(path)
    assert vnnkit.check(path, profile="vnncomp").ok
    assert b"somebody" not in path.read_bytes()
    assert not {"Exp", "Constant", "Size", "Range"}.intersection(node.op_type for node in written.graph.node)
    np.testing.assert_array_equal(predict(written, x), predict(source, x))


@needs_data
@pytest.mark.parametrize(
    ("name", "output"),
    [
        ("sklearn-classifier", "output_probability"),
        ("sklearn-scaler", None),
        ("conv-transpose", None),
        ("policy-sac", None),
        ("policy-ppo", "53"),
    ],
)
def test_real_exports(name, output):
    session = onnxruntime.InferenceSession(EXPORTS / f"{name}.onnx")
    x = normal(1, session.get_inputs()[0].shape[1]).astype(np.float32)
    [expected] = session.run(output and [output], {"X": x})
    expected = [list(expected[0].values())] if isinstance(expected, list) else expected
    converted = vnnkit.convert(EXPORTS / f"{name}.onnx", output_tensor=output).proto
    assert vnnkit.check(converted).ok
    np.testing.assert_allclose(predict(converted, x), expected, rtol=1e-4, atol=1e-5)


@needs_data
@pytest.mark.parametrize(
    ("name", "words"), [("sklearn-classifier", ["--output-tensor", "output_probability"]), ("matlab-opset6", [])]
)
def test_real_exports_are_verified_with_or_without_converting(tmp_path, cli, name, words):
    query, source = EXPORTS / f"{name}.vnnlib", EXPORTS / f"{name}.onnx"
    assert cli("convert", source, "-o", tmp_path / "m.onnx", *words).returncode == 0
    assert cli("verify", query, "--network", tmp_path / "m.onnx").stdout == "unsat\n"
    assert cli("verify", query, "--network", source, *words).stdout == "unsat\n"
