"""Which class won, the picture of a witness, and results in a notebook."""

import numpy as np
import onnx
import pytest

import vnnkit
from support import as_json, mlp, predict, random_layers, text_v1

IDENTITY = mlp([(np.eye(3), np.zeros(3))])


def pinned(point, *assertions):
    return vnnkit.parse_query(text_v1(3, 3, *(f"(= X_{at} {x})" for at, x in enumerate(point)), *assertions))


@pytest.mark.parametrize(
    ("point", "assertions", "winner", "said"),
    [
        (
            [0.25, 0, 0.5],
            ["(or (and (>= Y_1 Y_0)) (and (>= Y_2 Y_0)))"],
            2,
            "class 2 wins with 0.5, against 0.25 for class 0",
        ),
        ([0.5, 0.5, 0], ["(or (<= Y_0 Y_1) (<= Y_0 Y_2))"], 1, "class 1 ties with class 0, at 0.5"),
        (
            [0, 1, 0.5],
            ["(<= Y_0 Y_1)", "(<= Y_0 Y_2)"],
            1,
            "class 1 has the highest output of Y, 1, and class 0 the lowest, 0",
        ),
    ],
)
def test_the_winner_is_named(point, assertions, winner, said):
    witness = vnnkit.verify(pinned(point, *assertions), IDENTITY).witness
    assert (witness.winner, [str(ranking) for ranking in witness.rankings]) == (winner, [said])


def test_outputs_that_are_not_compared_are_no_classes():
    assert vnnkit.verify(pinned([0, 1, 0], "(>= Y_1 0.5)"), IDENTITY).witness.winner is None


@pytest.mark.parametrize("inputs", [4, 40, 256])
def test_verify_and_validate_say_the_class_and_draw_the_witness(tmp_path, cli, monkeypatch, inputs):
    monkeypatch.chdir(tmp_path)
    onnx.save(network := mlp(random_layers((inputs, 3), 0)), "m.onnx")
    vnnkit.convert(vnnkit.make_property(vnnkit.Ball(5.0), np.zeros(inputs), network=network), "q.vnnlib", to="1.0")
    words = ["q.vnnlib", "--network", "m.onnx"]
    found = as_json(cli("verify", *words, "--json"))
    assert found["class"] == predict(network, found["witness"]["X"]).argmax()
    verified = cli("verify", *words, "--plot", "verify.png")
    (tmp_path / "result.txt").write_text(verified.stdout)
    validated = cli("validate", "result.txt", *words, "--plot", "validate.png")
    assert validated.stdout == "valid\n"
    assert all(f"class {found['class']} wins" in ended.stderr for ended in (verified, validated))
    assert (tmp_path / "verify.png").read_bytes() == (tmp_path / "validate.png").read_bytes()


def test_the_api_is_listed():
    assert {"verify", "certify", "Ball"} <= set(dir(vnnkit))
    assert all(getattr(vnnkit, name) for name in dir(vnnkit))


def test_results_show_themselves_in_a_notebook(tmp_path):
    query = vnnkit.parse_query(text_v1(3, 3, "(>= Y_1 Y_0)"), "<script>.vnnlib")
    verdict = vnnkit.verify(query, IDENTITY)
    shown = [
        (query, "&lt;script&gt;.vnnlib"),
        (verdict, "class 1"),
        (vnnkit.validate(verdict.witness, query, IDENTITY), "<b>valid</b>"),
        (vnnkit.verify(pinned([1, 0, 0], "(>= Y_1 Y_0)"), IDENTITY), "<b>unsat</b>"),
        (vnnkit.check(vnnkit.parse_query(text_v1(3, 3, box=(0,)), "<script>")), "unbounded-input"),
        (vnnkit.convert(IDENTITY), "comparison"),
        (vnnkit.reach(query, IDENTITY), "Y_2"),
        (vnnkit.certify(IDENTITY, [[1, 0, 0]], epsilon=0.1, timeout=600), "<svg"),
    ]
    for result, expected in shown:
        assert expected in result._repr_html_()
        assert "<script" not in result._repr_html_()
