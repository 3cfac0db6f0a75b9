import numpy as np
import pytest

import vnnkit
from operator_cases import normal
from support import model, text_v1
from vnnkit import spec
from vnnkit.model.model import load_model
from vnnkit.query.analysis.equivalence import same_meaning
from vnnkit.studio.claim import Claim, Inequality
from vnnkit.studio.design import Design
from vnnkit.studio.session import Session


def built(shape, *steps):
    design = Design.blank().with_input_shape("X", shape)
    for kind, settings in steps:
        design, name = design.added(kind, design.outputs[0])
        design = design.edited(name, settings)
    return design


@pytest.mark.parametrize("kind", spec.table_operators())
def test_every_operator_can_be_added_saved_and_checked(kind, tmp_path):
    session = Session()
    session.change(design=built((1, 6) if kind == "Gemm" else (1, 3, 6, 6), (kind, {})))
    assert vnnkit.check(*session.save("onnx", str(tmp_path / "m"), "2.0")).findings == []


def test_shapes_follow_an_edit_and_untouched_weights_survive():
    design = built((1, 3), *(("Gemm", {"outputs": size}) for size in "456"))
    edited = design.edited("gemm1", {"outputs": "7"})
    assert [edited.shapes[f"gemm{at}"] for at in "123"] == [(1, 7), (1, 5), (1, 6)]
    assert [name for name in design.weights if edited.weights[name] is design.weights[name]] == [
        "gemm2.2",
        "gemm3.1",
        "gemm3.2",
    ]
    assert edited.without("gemm2").weights["gemm3.1"].shape == (6, 7)


def test_a_residual_connection_and_a_misfit():
    design, x = built((1, 3), ("Relu", {}), ("Add", {"with": "X"})), np.array([-1, 0, 2])
    assert design.model.predict(x).tolist() == [[-1, 0, 4]]
    assert list(design.added("Gemm", "relu1")[0].faults) == ["add1"]


def test_one_layer_is_rewritten_beside_one_that_cannot_be():
    design, x = Design.of(load_model(model("A = Mul(X, C) Y = Sin(A)", (1, 3), {"C": normal(3)}))), normal(3)
    assert [design.can_rewrite(name) for name in design.faults] == [True, False]
    assert list(design.rewritten("A").faults) == ["Y"]
    np.testing.assert_allclose(design.rewritten("A").model.predict(x), design.model.predict(x), atol=1e-6)


def test_a_claim_is_the_negation_of_its_query_and_reads_back():
    claim = Claim(
        -np.ones(2), np.ones(2), 2, (Inequality.parse("x0 >= 1.5 x_1 - 2"),), (Inequality.parse("Y_0 - Y_1 < 3"),)
    )
    claim = claim.with_bound("Y", range(1), -1, -3.0)
    expected = text_v1(2, 2, "(>= X_0 (- (* 1.5 X_1) 2))", "(or (>= (- Y_0 Y_1) 3) (< Y_0 -3))")
    assert same_meaning(claim.query(), vnnkit.parse_query(expected))
    assert list(map(str, Claim.of(vnnkit.parse_query(expected)).ensured)) == ["Y_0 - Y_1 < 3", "Y_0 >= -3"]
    assert Claim.of(claim.with_label(1).query()).label == 1
    both = vnnkit.parse_query(text_v1(1, 2, "(>= Y_0 0)", "(>= Y_1 0)"))
    assert same_meaning(Claim.of(both).query(), both)
    assert Claim.of(vnnkit.parse_query(text_v1(1, 2, "(>= (* Y_0 Y_1) 0)"))) is None


@pytest.mark.parametrize("text", ["X_0", "X_0 <= ", "X_0 X_1 <= 1", "1 <= 2", "0 <= X_0 <= 1", "X_0 = 1", "Z_0 <= 1"])
def test_what_is_no_inequality_is_refused(text):
    with pytest.raises(vnnkit.VnnkitError):
        Inequality.parse(text)
