"""Editing a network, without a browser."""

import numpy as np
import onnx
import pytest
from onnx import helper

import vnnkit
from operator_cases import normal
from support import BENCHMARKS, ROOT, model, needs_data
from vnnkit import spec
from vnnkit.studio.document.design import OWN_WEIGHTS, NetworkDesign
from vnnkit.studio.document.rewriting import can_rewrite, ending_at, rewritten_layer, rewritten_whole
from vnnkit.studio.opening import read_file

NET0 = ROOT / "examples" / "acc" / "onnx" / "Net0.onnx"


def built(shape, *steps):
    design = NetworkDesign.blank().with_input_axes("X", shape)
    for kind, settings in steps:
        design, name = design.added(kind, design.outputs[0])
        for key, text in settings.items():
            design = design.with_partner(name, text) if key == "with" else design.with_setting(name, key, text)
    return design


def cnn():
    weights = {"K": normal(2, 3, 3, 3), "W": normal(32, 4), "B": normal(1, 4)}
    body = "C = Conv<strides=[1,1]>(X, K) R = Relu(C) F = Flatten(R) P = MatMul(F, W) Y = Add(B, P)"
    proto = model(body, (1, 3, 6, 6), weights)
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    proto.doc_string = "kept"
    return onnx.shape_inference.infer_shapes(proto)


@pytest.mark.parametrize("kind", spec.table_operators())
def test_every_operator_can_be_added_and_checked(kind):
    design = built((1, 6) if kind == "Gemm" else (1, 3, 6, 6), (kind, {}))
    assert vnnkit.check(design.model.proto).findings == []


def test_a_layer_that_is_added_and_deleted_leaves_the_original():
    design = read_file(NET0).design
    longer, name = design.added("Gemm", "relu1")
    assert [longer.labels[each] for each in longer.untrained] == ["Gemm 2", "Gemm 3"]
    assert longer.without(name).untrained == []
    assert longer.without(name).model.proto == onnx.load(NET0)


@pytest.mark.parametrize(
    ("there", "back", "untrained"),
    [
        (("C", "strides", "2"), ("C", "strides", "1, 1"), ["P"]),
        (("C", "outputs", "5"), ("C", "outputs", "2"), ["C", "P"]),
        (("P", "outputs", "1"), ("P", "outputs", "4"), ["P", "Y"]),
        (("X", ("batch", 1, 9, 9)), ("X", ("batch", 3, 6, 6)), ["C", "P"]),
    ],
)
def test_an_edit_and_its_reverse_cancel(there, back, untrained):
    def edited(design, change):
        return design.with_setting(*change) if len(change) == 3 else design.with_input_axes(*change)

    changed = edited(NetworkDesign.of(original := cnn()), there)
    assert changed.untrained == untrained
    assert changed.model.proto.graph.output[0].type.tensor_type.shape.dim[0].dim_param == "batch"
    onnx.checker.check_model(changed.model.proto, full_check=True)
    assert edited(changed, back).model.proto == original


@needs_data
def test_an_old_export_that_lists_its_weights_as_inputs():
    design = read_file(BENCHMARKS / "acasxu" / "onnx" / "ACASXU_run2a_1_1_batch_2000.onnx").design
    longer, name = design.added("Gemm", design.nodes[4].output[0])
    onnx.checker.check_model(longer.model.proto, full_check=True)
    assert longer.without(name).model.proto == design.model.proto


def test_a_shared_weight_changes_only_for_the_layer_that_is_edited():
    proto = model("A = MatMul(X, W) Y = MatMul(A, W)", (1, 3), {"W": normal(3, 3)})
    narrow = NetworkDesign.of(proto).with_setting("Y", "outputs", "2")
    assert narrow.untrained == ["Y"]
    both = narrow.with_input_axes("X", (1, 5))
    assert both.with_setting("Y", "outputs", "3").untrained == ["A"]
    assert both.with_setting("Y", "outputs", "3").with_input_axes("X", (1, 3)).model.proto == proto


@pytest.mark.parametrize(
    ("shape", "kind", "settings", "words"),
    [
        ((1, 10), "Reshape", {"shape": "1, 7"}, "10 values"),
        ((1, 3, 6, 6), "Conv", {"group": "2"}, "group of 2"),
        ((1, 3, 6, 6), "MaxPool", {"kernel_shape": "9"}, "1 × 3 × 6 × 6"),
        ((1, 3, 6, 6), "Conv", {"pads": "1000000"}, "too large"),
        ((1, 3, 6, 6), "Gemm", {}, "Flatten"),
        ((1, 3), "Conv", {}, "channels"),
        ((1, 3), "Softmax", {"axis": "4"}, "no axis 4"),
    ],
)
def test_a_layer_that_does_not_run_is_marked_and_cannot_be_saved(shape, kind, settings, words):
    design = built(shape, (kind, settings))
    assert words in design.faults[f"{kind.lower()}1"]
    with pytest.raises(vnnkit.VnnkitError, match=f"mend {kind} 1"):
        _ = design.model


def test_a_residual_connection_and_a_misfit():
    design = built((1, 3), ("Relu", {}), ("Add", {"with": "X"}))
    assert design.model.predict(np.array([-1, 0, 2])).tolist() == [[-1, 0, 4]]
    assert list(design.added("Gemm", "relu1")[0].faults) == ["add1"]
    biased = model("R = Relu(X) Y = Add(R, B)", (1, 3), {"B": normal(3)})
    assert NetworkDesign.of(biased).with_partner("Y", "X").with_partner("Y", OWN_WEIGHTS).model.proto == biased


def test_constants_are_folded_into_their_users():
    body = "S = Constant<value = int64[2] {2, 3}>() R = Reshape(X, S) C = Identity(B) Y = Add(R, C)"
    design = NetworkDesign.of(model(body, (1, 6), {"B": [1.0, 2.0, 3.0]}))
    assert list(design.labels.values()) == ["Input X", "Reshape 1", "Add 1"]
    assert design.settings("R") == {"shape": [2, 3]}
    assert design.model.predict(np.ones(6)).tolist() == [[2, 3, 4]] * 2


def test_a_model_without_an_input_is_refused(tmp_path):
    output = helper.make_tensor_value_info("Y", onnx.TensorProto.FLOAT, [1])
    graph = helper.make_graph([helper.make_node("Constant", [], ["Y"], value_floats=[1.0])], "net", [], [output])
    onnx.save(helper.make_model(graph, ir_version=8, opset_imports=[helper.make_opsetid("", 13)]), tmp_path / "m.onnx")
    with pytest.raises(vnnkit.VnnkitError, match="no input"):
        read_file(tmp_path / "m.onnx")


def test_one_layer_is_rewritten_beside_one_that_cannot_be():
    design, x = NetworkDesign.of(model("A = Mul(X, C) Y = Sin(A)", (1, 3), {"C": normal(3)})), normal(3)
    assert [can_rewrite(design, name) for name in design.foreign] == [True, False]
    assert (rewritten_layer(design, "A").foreign, rewritten_layer(design, "A").untrained) == (["Y"], [])
    np.testing.assert_allclose(rewritten_layer(design, "A").model.predict(x), design.model.predict(x), atol=1e-6)
    edited, name = rewritten_layer(design, "A").added("Gemm", "X")
    assert edited.without(name).model.proto == rewritten_layer(design, "A").model.proto
    cut = ending_at(design, "A")
    np.testing.assert_allclose(np.sin(cut.model.predict(x)), design.model.predict(x), atol=1e-6)
    assert rewritten_whole(cut.added("Gemm", "A")[0]).untrained
