"""Every way to `unsat` ends in a certificate that the checker accepts, or in a reason why there is none."""

from decimal import Decimal, localcontext
from fractions import Fraction

import numpy as np
import onnx
import pytest

import operator_cases
import vnnkit
from certified import certify, errors, highest, neighbours, query_of
from support import BENCHMARKS, as_json, mlp, model, needs_data, random_layers, runtime, text_v1
from vnnkit.certificate.format import End, Hint
from vnnkit.verifier.proofs import writing
from vnnkit.witness.certificates import read_certificate

IDENTITY = mlp([(np.eye(2), np.zeros(2))], dtype=np.float64)


@pytest.fixture
def only_recorded(monkeypatch):
    """The search's own hints must do."""
    monkeypatch.delattr(writing._Writer, "from_new_search")
    monkeypatch.delattr(writing, "finish")


@pytest.mark.usefixtures("only_recorded")
@pytest.mark.parametrize("seed", [1, 2])
def test_the_compiled_search_is_replayed(seed, tmp_path):
    network, query, _ = neighbours([3, 30, 30, 2], seed)
    certificate = read_certificate(certify(query, network, tmp_path))
    assert {Hint.SHARE, Hint.KEEP} <= set(certificate.hints["kind"].tolist())


@pytest.mark.usefixtures("only_recorded")
@pytest.mark.parametrize("activation", ["Relu", "Sigmoid"])
def test_a_search_on_neurons_is_replayed_with_its_lemmas(activation, tmp_path):
    gap = 0.03 if activation == "Relu" else 0.01
    network, query, _ = neighbours([20, 25, 25, 25, 2], 1, activation, 0.25 if activation == "Relu" else 1, gap)
    certificate = read_certificate(certify(query, network, tmp_path))
    assert certificate.nodes["lemmas"].any()


@pytest.mark.parametrize("activation", ["Tanh", "Sigmoid", "LeakyRelu", "HardSigmoid", "Abs"])
@pytest.mark.parametrize("inputs", [2, 18])
def test_activations(activation, inputs, tmp_path):
    network, query, _ = neighbours([inputs, 8, 8, 1], 2, activation, 2 / inputs)
    certify(query, network, tmp_path)


@pytest.mark.parametrize("sizes", [[2, 5, 5, 1], [3, 16, 16, 1], [18, 8, 8, 1]])
@pytest.mark.parametrize(("method", "gap"), [("auto", 0.02), ("complete", 0.02), ("mixed", 3), ("over-approx", 3)])
def test_methods(sizes, method, gap, tmp_path):
    network, query, _ = neighbours(sizes, 3, gap=gap, radius=2 / sizes[0])
    certify(query, network, tmp_path, method=method, attack=False)


@pytest.mark.parametrize("name", ["conv", "maxpool", "averagepool", "batchnormalization", "clip", "max", "pad-conv"])
def test_operators(name, tmp_path):
    network = operator_cases.build(name)
    inputs = int(np.prod(operator_cases.ALL[name][1]))
    outputs, top = runtime(network)(np.zeros(inputs)).size, highest(network, inputs)
    certify(query_of(text_v1(inputs, outputs, f"(>= Y_0 {top + 0.5})")), network, tmp_path)


@pytest.mark.parametrize(
    ("assertions", "box"),
    [
        (["(or (>= Y_0 2) (and (<= Y_1 0) (or (> Y_1 0.5) (< Y_0 -1))))"], (-1, 1)),
        (["(or (and (<= X_0 0) (>= Y_0 0.1)) (and (>= X_0 0.5) (<= Y_0 0.4)))"], (-1, 1)),
        (["(not (= Y_0 X_0))"], (-1, 1)),
        (["(= (+ Y_0 (* 3 Y_1)) 4.5)"], (-1, 1)),
        (["(> Y_0 0.1)"], (0, 0.1)),
        (["(> X_0 0.3)", "(<= X_0 0.3)"], (-1, 1)),
        (["(<= (+ X_0 X_1) 0.1)", "(> (+ Y_0 Y_1) 0.1)"], (-1, 1)),
        (["(<= (+ X_0 X_1) 1)", "(>= Y_0 1.5)"], (0,)),
        (["(> Y_0 X_0)"], ()),
        (["(<= 1 0)"], (-1, 1)),
        (["(>= X_0 2)"], (-1, 1)),
        ([*(f"(or (<= Y_0 {k / 50}) (>= Y_1 {k / 50}))" for k in range(30)), "(or (> Y_0 3) (> Y_1 3))"], (-1, 1)),
    ],
)
def test_formulas(assertions, box, tmp_path):
    certify(query_of(text_v1(2, 2, *assertions, box=box)), IDENTITY, tmp_path)


def test_a_safe_region(tmp_path):
    certify(query_of(text_v1(2, 2, "(<= Y_0 1)", "(>= Y_1 -1.5)")), IDENTITY, tmp_path, safe_region=True)


def two_networks(relation, *assertions):
    box = [f"({r} X[0,{k}] {limit})" for k in range(2) for r, limit in ((">=", "-1.0"), ("<=", "1.0"))]
    return query_of(f"""(vnnlib-version <2.0>)
        (declare-network f (declare-input X real [1,2]) (declare-output Y real [1,2]))
        (declare-network g {relation} (declare-input U real [1,2]) (declare-output V real [1,2]))
        {" ".join(f"(assert {each})" for each in [*box, *assertions])}""")


def test_several_networks(tmp_path):
    layers = random_layers([2, 6, 2], 0)
    first, second = mlp(layers), mlp([layers[0], (layers[1][0] * np.float32(1.01), layers[1][1])])
    same_inputs = [f"(== U[0,{k}] X[0,{k}])" for k in range(2)]
    certify(two_networks("", *same_inputs, "(>= (- Y[0,0] V[0,0]) 0.1)"), {"f": first, "g": second}, tmp_path)
    certify(two_networks("(equal-to f)", *same_inputs, "(!= Y[0,0] V[0,0])"), {"f": first}, tmp_path)
    composed = [f"(== U[0,{k}] Y[0,{k}])" for k in range(2)]
    certify(two_networks("", *composed, "(>= V[0,0] 3.0)"), {"f": first, "g": second}, tmp_path)
    near = [f"(<= (- {a}[0,{k}] {b}[0,{k}]) 0.01)" for k in range(2) for a, b in ("UX", "XU")]
    certify(two_networks("(equal-to f)", *near, "(>= (- Y[0,0] V[0,0]) 0.3)"), {"f": first}, tmp_path)


def exact_output(layers, point):
    for depth, (weights, bias) in enumerate(layers):
        rows = zip(weights.tolist(), bias.tolist(), strict=True)
        point = [sum(map(lambda w, x: Fraction(w) * x, row, point), Fraction(b)) for row, b in rows]
        point = [max(value, 0) for value in point] if depth < len(layers) - 1 else point
    return point[0]


def decimal(value):
    with localcontext(prec=500):
        return f"{Decimal(value.numerator) / value.denominator:f}"


@pytest.mark.parametrize("sizes", [[20, 20, 20, 1], [784, 40, 1]])
def test_more_than_the_exact_maximum_is_unsat(sizes, tmp_path):
    """Each input moves all neurons the same way, so the maximum is at a known corner. float64 keeps witnesses out."""
    signs = np.random.default_rng(0).choice([-1, 1], sizes[0])
    layers = [(np.round(np.abs(w) * 64) / 64, np.round(b * 64) / 64) for w, b in random_layers(sizes, 0)]
    layers[0] = (layers[0][0] * signs, layers[0][1])
    network, top = mlp(layers, dtype=np.float64), exact_output(layers, [Fraction(int(sign), 8) for sign in signs])
    above, at = (query_of(text_v1(sizes[0], 1, f"({r} Y_0 {decimal(top)})", box=(-0.125, 0.125))) for r in (">", ">="))
    assert vnnkit.verify(above, network).answer == "unsat"
    path = certify(above, network, tmp_path)
    assert End.EXACT in read_certificate(path).nodes["end"]
    assert vnnkit.verify(at, network).answer == "sat"
    assert vnnkit.validate(path, at, network).verdict == "invalid"


def test_a_tie_inside_the_box(tmp_path):
    """`-|x + y - 1/4| - |x - y|` is highest where four pieces meet."""
    hidden = np.array([[1, 1], [-1, -1], [1, -1], [-1, 1]]), np.array([-0.25, 0.25, 0, 0])
    network = mlp([tuple(each.astype(float) for each in hidden), (-np.ones((1, 4)), np.zeros(1))])
    certify(query_of(text_v1(2, 1, "(> Y_0 0)", box=(-0.9, 0.7))), network, tmp_path)


@pytest.mark.parametrize(
    ("network", "assertion", "reason"),
    [
        (model("Y = Softplus(X)", (1, 2)), "(<= Y_0 -1)", "does not cover Softplus"),
        (model("Y = Mul(X, X)", (1, 2)), "(>= Y_0 2)", "does not cover Mul with an operand `X` that varies"),
        (IDENTITY, "(>= (* Y_0 Y_1) 2)", "does not cover a product of variables"),
        (IDENTITY, "(>= (+ (abs X_0) (abs X_1)) 3)", "does not cover `abs`"),
    ],
)
def test_what_is_not_covered_keeps_its_verdict(network, assertion, reason, tmp_path):
    verdict = vnnkit.verify(query_of(text_v1(2, 2, assertion)), network, proof=tmp_path / "proof")
    assert (verdict.answer, verdict.certificate) == ("unsat", None)
    assert reason in verdict.uncertified
    assert not list(tmp_path.iterdir())


def test_running_out_of_time_afterwards_keeps_the_verdict(tmp_path, monkeypatch):
    stopped = []
    monkeypatch.setattr(
        writing, "EngineView", lambda network, view=writing.EngineView: stopped.append(1) or view(network)
    )
    query = query_of(text_v1(2, 2, "(>= Y_0 2)"))
    verdict = vnnkit.verify(query, IDENTITY, proof=tmp_path / "proof", stop=lambda: bool(stopped))
    assert (verdict.answer, verdict.uncertified) == ("unsat", "time ran out while it was being made")
    assert not list(tmp_path.iterdir())


def test_the_command_line(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    onnx.save(IDENTITY, "net.onnx")
    for name, limit in (("holds", 1.5), ("fails", 0.5)):
        (tmp_path / name).write_text(text_v1(2, 2, f"(>= Y_0 {limit})"))
    assert cli("verify", "fails", "--network", "net.onnx", "--proof", "none").stdout.startswith("sat")
    assert not (tmp_path / "none").exists()
    for proof in ("any name", "packed.gz"):
        ended = cli("verify", "holds", "--network", "net.onnx", "--proof", proof)
        assert (ended.stdout, f"wrote {proof}" in ended.stderr) == ("unsat\n", True)
        assert cli("validate", proof, "holds", "--network", "net.onnx").stdout == "valid\n"
    ended = cli("validate", "any name", "fails", "--network", "net.onnx")
    assert (ended.returncode, "leaf 0 reaches the bound -0.5" in ended.stdout) == (1, True)
    report = as_json(cli("validate", "any name", "fails", "--network", "net.onnx", "--json"))
    assert (report["verdict"], report["evidence"], report["margin"]) == ("invalid", "certificate", pytest.approx(-0.5))
    for source in ("holds", "net.onnx"):
        before = (tmp_path / source).read_bytes()
        assert "[same-file]" in cli("verify", "holds", "--network", "net.onnx", "--proof", source).stderr
        assert (tmp_path / source).read_bytes() == before


@needs_data
@pytest.mark.parametrize(
    ("name", "network", "query"),
    [
        ("acasxu", "ACASXU_run2a_1_1_batch_2000", "prop_2"),
        ("acasxu", "ACASXU_run2a_4_5_batch_2000", "prop_10"),
        ("mnistfc", "mnist-net_256x2", "prop_9_0.03"),
        ("lindex", "lindex", "lindex_200"),
    ],
)
def test_published_instances(name, network, query, tmp_path):
    query, network = BENCHMARKS / name / "vnnlib" / f"{query}.vnnlib", BENCHMARKS / name / "onnx" / f"{network}.onnx"
    path = certify(query, network, tmp_path)
    other = BENCHMARKS / "acasxu" / "onnx" / "ACASXU_run2a_2_1_batch_2000.onnx"
    if name == "acasxu" and query.stem == "prop_2":
        assert errors(vnnkit.validate(path, query, other)), "that network breaks the property"
