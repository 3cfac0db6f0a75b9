"""Models that cannot be bounded still get a search for a witness."""

import numpy as np
import pytest

import vnnkit
from support import DATA, codes, model, needs_data, predict, text_v1

LOOP = """
Y = Loop(N, "", X) <body = step (int64 i, bool go, float[3] before) => (bool again, float[3] after) {
    again = Identity(go)
    after = Asin(before)
}>
"""


def witness_of(proto, inputs, outputs, *assertions, **box):
    verdict = vnnkit.verify(vnnkit.parse_query(text_v1(inputs, outputs, *assertions, **box)), proto)
    assert verdict.answer == "sat"
    return predict(proto, verdict.witness.values["X"]).ravel()


def test_a_narrow_solution_is_found_through_a_loop():
    proto = model(LOOP, (3,), {"N": np.array(2)})
    found = witness_of(
        proto, 3, 3, "(>= Y_0 0.3)", "(<= Y_0 0.301)", "(<= Y_1 -0.5)", "(>= Y_1 -0.502)", box=(-0.7, 0.7)
    )
    assert 0.3 <= found[0] <= 0.301
    assert -0.502 <= found[1] <= -0.5


def test_a_corner_among_many_inputs_is_found_where_sampling_fails():
    weights = np.random.default_rng(0).choice([-1.0, 1.0], (100, 1))
    proto = model("A = Asin(X) Y = MatMul(A, W)", (1, 100), {"W": weights})
    assert witness_of(proto, 100, 1, "(>= Y_0 130)")[0] >= 130


def test_points_at_which_the_model_fails_are_passed_over():
    query = vnnkit.parse_query(text_v1(1, 1, "(>= Y_0 5)", box=(1, 100)))
    proto = model("I = Cast<to=7>(X) J = GatherElements(W, I) Y = Asinh(J)", (1,), {"W": [0.0, 1.0, 700.0]})
    assert 2 <= vnnkit.verify(query, proto).witness.values["X"].item() < 3


def test_without_a_witness_the_operator_is_named():
    with pytest.raises(vnnkit.VnnkitError, match="Asin") as refusal:
        vnnkit.verify(vnnkit.parse_query(text_v1(1, 1, "(>= Y_0 2)")), model("Y = Asin(X)", (1,)))
    assert codes(refusal.value.findings) == ["unsupported"]


@needs_data
@pytest.mark.parametrize("name", ["gelu", "layernorm", "lstm", "pendulum", "sign"])
def test_exported_models_with_rarer_operators_are_decided(name):
    folder = DATA / "faults" / "operators"
    assert vnnkit.verify(folder / f"{name}.vnnlib", folder / f"{name}.onnx").answer == "sat"
