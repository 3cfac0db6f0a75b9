"""Rounding, overflow, NaN and masks: small queries that once had a wrong verdict, and others of their kinds."""

import csv

import numpy as np
import onnx
import pytest

import vnnkit
from random_graphs import STEPS, Graph, InvalidGraphError, Tensor
from support import ROOT, codes, model, predict, text_v1
from vnnkit.model.model import load_model

VERDICTS = ROOT / "tests" / "data" / "verdicts"
ROWS = list(csv.reader((VERDICTS / "expected.csv").read_text().splitlines()))


def answer(network, inputs, outputs, *conditions, box=(-2, 2)):
    query = vnnkit.parse_query(text_v1(inputs, outputs, *conditions, box=box))
    return vnnkit.verify(query, network, timeout=60).answer


@pytest.mark.parametrize(("network", "query", "expected"), ROWS, ids=[row[0][5:-5] for row in ROWS])
def test_each_verdict_is_right(network, query, expected):
    assert vnnkit.verify(VERDICTS / query, VERDICTS / network, timeout=60).answer == expected


@pytest.mark.parametrize("name", sorted(path.stem for path in (VERDICTS / "witnesses").iterdir()))
def test_no_bound_refutes_a_valid_witness(name):
    query, network = VERDICTS / "vnnlib" / f"{name}.vnnlib", VERDICTS / "onnx" / f"{name}.onnx"
    assert vnnkit.validate(VERDICTS / "witnesses" / f"{name}.txt", query, network).verdict == "valid"
    if name == "same-padding-wide-stride":
        with pytest.raises(vnnkit.VnnkitError, match="otherwise than ONNX specifies"):
            vnnkit.verify(query, network, attack=False)
    else:
        assert vnnkit.verify(query, network, attack=False, timeout=60).answer in ("sat", "unknown")


def test_a_witness_may_not_change_an_initialized_input():
    query, network = VERDICTS / "vnnlib" / "initialized.vnnlib", VERDICTS / "onnx" / "initialized.onnx"
    validation = vnnkit.validate({"X": [1.0], "W": [4.0]}, query, network)
    assert (validation.verdict, codes(validation.findings)) == ("invalid", ["assertion-fails"])


@pytest.mark.parametrize(
    ("divisor", "weights"),
    [
        ("A = Abs(X) D = Add(A, C)", {"C": 1.0}),
        ("N = Neg(X) A = Max(X, N, Z) D = Add(A, C)", {"C": 1.0, "Z": 0.0}),
        ("D = Clip(X, C, H)", {"C": 0.5, "H": 1.0}),
        ("M = Min(X, Z) D = Sub(C, M)", {"C": 1.0, "Z": 0.0}),
        ("G = Greater(X, Z) D = Where(G, C, H)", {"C": 1.0, "H": 3.0, "Z": 0.0}),
    ],
)
def test_a_divisor_that_cannot_be_zero_is_known_not_to_be(divisor, weights):
    network = model(f"{divisor} Y = Div(X, D)", (1,), weights)
    assert (answer(network, 1, 1, "(>= Y_0 100)"), answer(network, 1, 1, "(>= Y_0 0.6)")) == ("unsat", "sat")


@pytest.mark.parametrize("mask", [-np.inf, np.finfo(np.float32).min, -1e9, -1e4])
@pytest.mark.parametrize("masking", ["L = Add(X, M)", "L = Where(B, M, X)"])
def test_a_masked_softmax_is_one_over_the_other_elements(masking, mask):
    """Of two logits in [0, 1], the larger gets at most e / (1 + e) = 0.731."""
    network = model(f"{masking} Y = Softmax(L)", (3,), {"M": [mask, 0.0, 0.0], "B": [True, False, False]})
    conditions = ["(>= Y_1 0.74)", "(>= Y_0 0.001)", "(>= Y_1 0.72)"]
    assert [answer(network, 3, 3, each, box=(0, 1)) for each in conditions] == ["unsat", "unsat", "sat"]


@pytest.mark.parametrize("mask", [-np.inf, -1e30])
@pytest.mark.parametrize("body", ["Y = Max(M, X)", "N = Neg(M) Y = Min(X, N)", "Y = Clip(X, M)"])
def test_a_huge_limit_does_not_swallow_the_other_operand(body, mask):
    network = model(body, (1,), {"M": mask})
    conditions = ["(>= (- Y_0 X_0) 0.00001)", "(>= Y_0 1.99999)"]
    assert [answer(network, 1, 1, each) for each in conditions] == ["unsat", "sat"]


def test_an_overflow_before_an_activation_leaves_its_range():
    network = model("P = Mul(X, C) Y = Relu(P)", (1,), {"C": 3.0})
    query = "(vnnlib-version <2.0>) (declare-network N (declare-input X float32 [1]) (declare-output Y float32 [1]))"
    assert vnnkit.verify(vnnkit.parse_query(f"{query} (assert (< Y[0] 0.0))"), network).answer == "unsat"


def test_a_float16_constant_may_reach_its_reader_unrounded():
    """The constant is 1 + 2^-9 + 2^-20, which float16 would round to 1 + 2^-9."""
    network = model("K = Mul(C, C) Y = Add(X, K)", (1,), {"C": [1 + 2**-10]}, dtype=np.float16)
    [output] = predict(network, [-1 - 2**-9]).tolist()
    query = vnnkit.parse_query(
        "(vnnlib-version <2.0>) (declare-network N (declare-input X float16 [1]) (declare-output Y float16 [1]))"
        f"(assert (== X[0] {-1 - 2**-9})) (assert (== Y[0] {output:.20f}))"
    )
    assert vnnkit.verify(query, network, attack=False).answer == "sat"


def runs_in(operator, dtype):
    """Whether some graph of this operator alone runs, or None if ONNX has none for the type."""
    outcome = None
    for seed in range(60):
        graph = Graph(np.random.default_rng(seed))
        graph.input = Tensor("X", graph.input.shape, dtype)
        graph.tensors, graph.wildness = [graph.input], 0
        try:
            proto = graph.model(STEPS[operator](graph, graph.input))
            onnx.checker.check_model(proto, full_check=True)
            outcome = False
            load_model(proto).predict(np.zeros(graph.input.shape))
        except (InvalidGraphError, vnnkit.VnnkitError, onnx.shape_inference.InferenceError):
            continue
        return True
    return outcome


def test_every_operator_that_supports_names_runs_in_every_type_that_it_names():
    claims = vnnkit.supports()
    operators = [name for name in claims["onnx-operators"] if name in STEPS]
    for name in set(claims["onnx-element-types"]) - {"real"}:
        assert [operator for operator in operators if runs_in(operator, np.dtype(name)) is False] == []
    assert runs_in("Conv", np.dtype("float64")) is False
