import csv

import numpy as np
import onnx
import pytest

import vnnkit
from support import BENCHMARKS, DATA, codes, model, needs_data, text_v1
from vnnkit.conformance.benchmarks.loader import Loader
from vnnkit.diagnostics import SourceText
from vnnkit.witness.judge import judge

SCORER = {
    "correct": "valid",
    "correct_up_to_tolerance": "within-tolerance",
    "spec_not_violated": "invalid",
    "wrong_shape": "malformed",
}
DOUBLE = model("H = Add(X, X) Y = Relu(H)", (2,))
FIRST = vnnkit.parse_query(text_v1(2, 2, "(>= Y_1 1.5)"))
SECOND = """(vnnlib-version <2.0>)
(declare-network N (declare-input X float32 [2]) (declare-hidden H float32 [2] "H") (declare-output Y float32 [2]))
(assert (and (>= X[0] -1.0) (<= X[0] 1.0) (>= X[1] -1.0) (<= X[1] 1.0)))
(assert (and (<= H[0] -1.0) (>= Y[1] 1.5)))
"""


@needs_data
def test_published_witnesses_are_judged_as_the_scorer_judges_them():
    rows, loader, folder = (
        list(csv.reader((DATA / "results" / "witnesses.csv").read_text().splitlines())),
        Loader(),
        BENCHMARKS / "acasxu",
    )
    assert len(rows) == 362
    for path, network, query, judgement in sorted(rows, key=lambda row: row[1:]):
        assert (
            judge(loader.instance(folder / query, {"": folder / network}), DATA / "results" / path).verdict
            == SCORER[judgement]
        ), path


@pytest.mark.parametrize(
    ("text", "verdict", "found"),
    [
        ("sat\n((X_0 0)(X_1 1)(Y_0 0)(Y_1 2))", "valid", []),
        ("((X_0 0)\r\n (X_1 1))\r\n", "valid", []),
        ("SAT\n((X_1 1)(X_0 0))", "valid", ["witness-form"]),
        ("((X_0 0)(X_1 1.00005))", "within-tolerance", ["within-tolerance"]),
        ("((X_0 0)(X_1 1.001))", "invalid", ["assertion-fails"]),
        ("((X_0 0)(X_1 0.74999)(Y_0 0)(Y_1 2))", "invalid", ["outputs-differ", "assertion-fails"]),
        ("((X_0 nan)(X_1 1))", "malformed", ["malformed-witness"]),
        ("((X_0 0)(X_0 1))", "malformed", ["malformed-witness"]),
        ("unsat\n", "malformed", ["malformed-witness"]),
    ],
)
def test_first_generation_witnesses(text, verdict, found):
    validation = vnnkit.validate(SourceText("w", text.encode()), FIRST, DOUBLE)
    assert (validation.verdict, codes(validation.findings)) == (verdict, found)


def test_the_failing_assertion_has_its_line_and_margin():
    validation = vnnkit.validate({"X": np.array([0, 0.5])}, FIRST, DOUBLE)
    assert (validation.findings[0].line, validation.margin) == (9, 0.5)


def test_second_generation_witnesses_as_text_and_as_tensors(tmp_path, cli):
    (query := tmp_path / "q.vnnlib").write_text(SECOND)
    onnx.save(DOUBLE, network := tmp_path / "m.onnx")
    (tmp_path / "w.txt").write_text(text := cli("verify", query, "--network", f"N={network}").stdout)
    assert [line for line in text.splitlines() if line[0].isalpha()] == [
        "sat",
        "X float32 [2]",
        "H float32 [2]",
        "Y float32 [2]",
    ]
    assert cli("verify", query, "--network", network, "--serialise-assignments", tmp_path / "pb").stdout == "sat\n"
    x, hidden = (onnx.numpy_helper.to_array(onnx.load_tensor(tmp_path / "pb" / f"{name}.pb")) for name in "XH")
    assert (hidden == 2 * x).all()
    assert [cli("validate", tmp_path / each, query, "--network", network).stdout for each in ("w.txt", "pb")] == [
        "valid\n"
    ] * 2
    onnx.save_tensor(onnx.numpy_helper.from_array(np.ones(2, np.float32)), tmp_path / "pb" / "X.pb")
    assert cli("validate", tmp_path / "pb", query, "--network", network).returncode == 1
