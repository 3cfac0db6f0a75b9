import numpy as np
import onnx
import pytest

import vnnkit
from operator_cases import ALL, BEYOND, REWRITABLE, TABLE, build, normal
from support import BENCHMARKS, DATA, codes, mlp, model, needs_data, predict, random_layers, text_v1
from vnnkit.converters.rewrite import rules
from vnnkit.query.evaluate import Evaluation


def assert_compliant(proto):
    onnx.checker.check_model(proto, full_check=True)
    assert vnnkit.check(proto).findings == []
    assert ([port.name for port in proto.graph.input], [port.name for port in proto.graph.output]) == (["X"], ["Y"])


@pytest.mark.parametrize("name", TABLE | REWRITABLE)
def test_each_operator_comes_into_the_table(name):
    source, x = build(name), 3 * normal(*ALL[name][1])
    for opset in (13, 21, 12):
        assert_compliant(converted := vnnkit.convert_model(source, opset=opset).proto)
        np.testing.assert_allclose(predict(converted, x), predict(source, x), rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("name", [name for name in BEYOND if name != "attention"])
def test_what_the_table_lacks_is_refused_and_nothing_is_written(name, tmp_path):
    with pytest.raises(vnnkit.VnnkitError) as refusal:
        vnnkit.convert_model(build(name), tmp_path / "m.onnx")
    assert set(codes(refusal.value.findings)) == {"unconvertible"}
    assert not list(tmp_path.iterdir())


def test_a_dense_layer_is_written_in_the_form_that_verifiers_read():
    source = model("Y = Gemm<alpha=1.0, transA=0, transB=0>(X, W)", (1, 3), {"W": normal(3, 2)})
    [node] = (converted := vnnkit.convert_model(source).proto).graph.node
    assert ([(each.name, each.i) for each in node.attribute], len(node.input)) == ([("transB", 1)], 3)
    np.testing.assert_allclose(predict(converted, x := normal(1, 3)), predict(source, x), rtol=1e-5)


def test_a_wrong_rewrite_is_caught_even_with_tiny_outputs(tmp_path, monkeypatch):
    source = model("A = Abs(X) P = MatMul(A, W) Y = Add(P, B)", (1, 4), {"W": 1e-7 * normal(4, 2), "B": [1e-6, 0.0]})
    (target := tmp_path / "m.onnx").write_bytes(b"earlier")
    monkeypatch.setitem(rules.RULES, "Abs", lambda call: call.write.unary("LeakyRelu", call[0], alpha=-0.99))
    with pytest.raises(vnnkit.VnnkitError) as refusal:
        vnnkit.convert_model(source, target)
    assert codes(refusal.value.findings) == ["not-equivalent"]
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [b"earlier"]


def test_two_models_are_compared(tmp_path, cli):
    layers = random_layers((3, 8, 2), 0)
    onnx.save(mlp(layers), first := tmp_path / "a.onnx")
    onnx.save(mlp([layers[0], (layers[1][0], layers[1][1] + 1e-3)]), other := tmp_path / "b.onnx")
    vnnkit.convert(first, same := tmp_path / "a.nnet")
    assert [cli("compare", first, each).returncode for each in (same, other)] == [0, 1]


def test_channels_move_only_on_request_and_properties_follow(tmp_path):
    source = model("T = Transpose<perm=[0,3,1,2]>(X) Y = Conv(T, K)", (1, 2, 2, 3), {"K": normal(2, 3, 2, 2)})
    x, query = normal(1, 2, 2, 3), vnnkit.parse_query(text_v1(12, 2, "(>= X_1 5)", box=()), "p.vnnlib")
    np.testing.assert_allclose(predict(vnnkit.convert_model(source).proto, x), predict(source, x), atol=1e-5)
    moved = vnnkit.convert_model(source, tmp_path / "m.onnx", channels_first=True, properties=[query]).proto
    assert [node.op_type for node in moved.graph.node] == ["Conv"]
    np.testing.assert_allclose(predict(moved, x.transpose(0, 3, 1, 2)), predict(source, x), atol=1e-5)
    x[0, 0, 0, 1] = 6
    values = {"X": x.transpose(0, 3, 1, 2), "Y": np.zeros(2)}
    assert Evaluation(vnnkit.read_query(tmp_path / "p.channels-first.vnnlib"), values).holds()
    with pytest.raises(vnnkit.VnnkitError, match="channels last"):
        vnnkit.convert_model(moved, channels_first=True)


def test_the_file_is_reproducible_and_self_contained(tmp_path):
    source = mlp(random_layers((40, 40, 2), 0))
    onnx.save(source, tmp_path / "secret.onnx", save_as_external_data=True)
    for name in ("a.onnx", "b.onnx"):
        vnnkit.convert(tmp_path / "secret.onnx", tmp_path / name)
    data = (tmp_path / "a.onnx").read_bytes()
    assert data == (tmp_path / "b.onnx").read_bytes()
    assert b"secret" not in data
    assert_compliant(onnx.load_from_string(data))


NNET = "// a title\n1,2,1,2,\n2,1,\n0,\n0,-1,\n10,1,\n5,0,100,\n10,2,3,\n2,4,\n0.5,\n"


@pytest.mark.parametrize("text", [NNET, "\ufeff" + NNET.replace(",\n", "\r\n\r\n"), NNET.replace(",", " , ")])
def test_nnet_clips_and_scales_unless_it_is_bare(tmp_path, text):
    (path := tmp_path / "m.nnet").write_bytes(text.encode())
    assert predict(vnnkit.convert(path).proto, [20, -0.5]).item() == pytest.approx(
        (2 * 0.5 + 4 * -0.25 + 0.5) * 3 + 100
    )
    assert predict(vnnkit.convert(path, bare=True).proto, [20, -0.5]).item() == pytest.approx(38.5)


def test_a_third_party_adds_a_format(tmp_path, monkeypatch):
    (info := tmp_path / "plugin-1.dist-info").mkdir()
    (info / "METADATA").write_text("Name: plugin\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[vnnkit.formats]\ntext = text_plugin:FORMAT\n")
    reader = "lambda path, reading: read(onnx.parser.parse_model(path.read_text()), reading)"
    imports = "import onnx.parser, vnnkit\nfrom vnnkit.converters.formats.onnx_file import read\n"
    (tmp_path / "text_plugin.py").write_text(f"{imports}FORMAT = vnnkit.Format('text', ('.otxt',), {reader})")
    (tmp_path / "m.otxt").write_text(onnx.printer.to_text(model("Y = Neg(X)", (1, 2))))
    monkeypatch.syspath_prepend(tmp_path)
    assert predict(vnnkit.convert(tmp_path / "m.otxt").proto, [1, -2]).tolist() == [[-1, 2]]


@needs_data
@pytest.mark.parametrize(
    "path",
    [f"networks/{name}.onnx" for name in ("metaroom", "tiny_yolo", "channels_last_cifar10", "drone")]
    + ["nnet/TestNetwork.nnet", "nnet/TestNetwork2.onnx"],
)
def test_published_networks_convert(path):
    assert_compliant(vnnkit.convert(DATA / path).proto)


@needs_data
@pytest.mark.parametrize(
    ("name", "named"),
    [
        ("networks/ml4acopf.onnx", "Sin"),
        ("networks/traffic_signs.onnx", "Sign"),
        ("nnet/KerasTestNetwork.h5", "Keras 1"),
    ],
)
def test_published_networks_are_refused_by_name(name, named):
    with pytest.raises(vnnkit.VnnkitError, match=named):
        vnnkit.convert(DATA / name)


@needs_data
@pytest.mark.parametrize("number", range(3))
def test_a_cruise_controller_keeps_its_verdicts_on_a_round_trip(tmp_path, number):
    path = original = BENCHMARKS / "acc" / "onnx" / f"NET_{number}_1.5_5.onnx"
    for name in ("a.pt", "b.onnx", "c.nnet", "d.onnx"):
        vnnkit.convert(path, path := tmp_path / name)
    wide = vnnkit.parse_query(text_v1(3, 1, "(>= Y_0 1.5)", box=(0, 50)))
    for query, verdict in [*((each, "sat") for each in (BENCHMARKS / "acc" / "vnnlib").iterdir()), (wide, "unsat")]:
        assert [vnnkit.verify(query, each).answer for each in (original, path)] == [verdict] * 2
