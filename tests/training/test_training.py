import gzip
import json
from dataclasses import replace

import numpy as np
import onnx
import pytest

import vnnkit
from operator_cases import normal
from support import BENCHMARKS, ROOT, as_json, model, needs_data, runtime, text_v1
from vnnkit.training.acc import LOWER, RECIPES, UPPER, control_law
from vnnkit.training.data import load_data

X = np.random.default_rng(0).uniform([0, 1000], [1, 3000], (600, 2))
Y = 50 * np.abs(X[:, 0] - 0.5) + X[:, 1] / 100
QUICK = vnnkit.Recipe(epochs=25, batch=32, rate=0.01)


def test_the_file_takes_the_datas_own_units(tmp_path, cli):
    np.savetxt(tmp_path / "d.csv", np.column_stack([Y, X]), delimiter=",", header="Cost,a,b", comments="")
    options = ["--layers", "2,16,1", "--target", "cost", "--rate", 0.01, "--plot", tmp_path / "loss.png", "--json"]
    ended = cli("train", tmp_path / "d.csv", "-o", tmp_path / "m.onnx", *options)
    errors = np.ravel(list(map(runtime(onnx.load(tmp_path / "m.onnx")), X))) - Y
    assert np.mean(errors**2) == pytest.approx(as_json(ended)["test"]["loss"], rel=0.7)
    assert np.mean(errors**2) < 0.01 * Y.var()
    assert vnnkit.check(tmp_path / "m.onnx").findings == []
    assert (tmp_path / "loss.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("name", RECIPES)
@pytest.mark.parametrize("standardise", [False, True])
def test_each_recipe_of_the_study_exports_the_network_that_it_scored(name, standardise):
    inputs = X / [1, 3000]
    targets = np.column_stack([inputs.sum(axis=1), inputs[:, 0]])
    recipe = replace(RECIPES[name][0], epochs=2, standardise=standardise)
    done = vnnkit.train((inputs, targets), (2, 8, 2), None, recipe)
    errors = np.vstack(list(map(runtime(done.proto), inputs))) - targets
    assert np.mean(errors**2) == pytest.approx(done.score.loss, rel=0.5)


@pytest.mark.parametrize("recipe", [QUICK, replace(QUICK, optimiser="sgd", schedule="step")])
def test_a_resumed_run_equals_an_unbroken_one(tmp_path, recipe):
    recipe = replace(recipe, epochs=6)
    vnnkit.train((X, Y), (2, 8, 1), None, replace(recipe, epochs=3), checkpoint=tmp_path / "c.pt")
    epochs = []
    resumed = vnnkit.train(
        (X, Y), (2, 8, 1), None, recipe, checkpoint=tmp_path / "c.pt", progress=lambda done, *_: epochs.append(done)
    )
    assert (resumed.proto, epochs) == (vnnkit.train((X, Y), (2, 8, 1), None, recipe).proto, [3, 4, 5])
    with pytest.raises(vnnkit.VnnkitError, match="other data"):
        vnnkit.train((X, -Y), (2, 8, 1), None, recipe, checkpoint=tmp_path / "c.pt")


def test_training_stops_early_on_noise():
    done = vnnkit.train((X, normal(600)), (2, 32, 1), None, replace(QUICK, epochs=200, early_stop=3))
    assert len(done.losses["validation"]) == np.argmin(done.losses["validation"]) + 4


def test_a_convolutional_classifier_learns_from_idx_files(tmp_path):
    labels = np.arange(300, dtype=np.uint8) % 2
    images = np.random.default_rng(0).integers(0, 3, (300, 4, 4), np.uint8)
    images[labels == 1, 0] += 4
    for name, array in (("train-images-idx3-ubyte.gz", images), ("train-labels-idx1-ubyte.gz", labels)):
        (tmp_path / name).write_bytes(
            gzip.compress(bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes())
        )
    weights = {"K": normal(1, 1, 3, 3) / 9, "W": normal(16, 2) / 9}
    start = model(
        "C = Conv<pads=[1,1,1,1]>(X, K) R = Relu(C) S = Add(R, X) F = Flatten(S) P = MatMul(F, W) Y = Softmax(P)",
        (1, 1, 4, 4),
        weights,
    )
    for first in (start, (16, 8, 2)):
        run = runtime(vnnkit.train(tmp_path, first, None, QUICK).proto)
        assert np.mean([run(image).argmax() for image in images] == labels) > 0.97


def test_a_model_without_a_batch_axis_trains():
    done = vnnkit.train(
        (X[:, :1], 3 * X[:, 0]), model("Y = MatMul(W, X)", (1,), {"W": [[0.5]]}), None, replace(QUICK, rate=0.05)
    )
    assert runtime(done.proto)([1]).item() == pytest.approx(3, abs=0.05)


@pytest.mark.parametrize(
    "text",
    [
        "1,2,3\n4,5.5,6\n",
        "\ufeffMeasured\r\na;b;c\r\n\r\n1;2;3\r\n4;5,5;6\r\n",
        "a b c\n1  2 3\n4 5.5 6",
        '"1", "2", "3"\n4,5.5,6,\n',
    ],
)
def test_a_table_reads_as_people_save_it(tmp_path, text):
    (tmp_path / "d.csv").write_bytes(text.encode())
    data = load_data(tmp_path / "d.csv", width=2)
    assert (data.inputs.tolist(), data.targets.tolist()) == ([[1, 2], [4, 5.5]], [[3], [6]])


@pytest.mark.parametrize("text", ["1,2,3\n4,,6\n", "1,2,3\n4,5\n", "1,2,3\n4,nan,6\n", "1,2,3\n#DIV/0!,5,6\n"])
def test_a_bad_row_is_named(tmp_path, text):
    (tmp_path / "d.csv").write_text(text)
    with pytest.raises(vnnkit.VnnkitError, match=r"d\.csv:2"):
        load_data(tmp_path / "d.csv", width=2)


@pytest.mark.parametrize("text", ["1,5;2;3\n4;1.200;6\n", "1.5\t2\t3\n4\t1,200\t6\n"])
def test_a_mark_of_thousands_is_not_taken_for_a_decimal_one(tmp_path, text):
    (tmp_path / "d.csv").write_text(text)
    with pytest.raises(vnnkit.VnnkitError, match="may mark thousands"):
        load_data(tmp_path / "d.csv", width=2)


def test_classes_may_be_words(tmp_path):
    kinds = np.where(X[:, 0] > 0.5, "right", ["Left", "left"] * 300)
    (path := tmp_path / "d.csv").write_text("".join(f"{kind},{a},{b}\n" for kind, (a, b) in zip(kinds, X, strict=True)))
    done = vnnkit.train(path, (2, 8, 2), None, QUICK, targets=["0"])
    assert [done.classes[runtime(done.proto)([a, 2000]).argmax()] for a in (0.1, 0.9)] == ["left", "right"]
    with pytest.raises(vnnkit.VnnkitError, match="holds words"):
        vnnkit.train(path, (2, 8, 2), None, QUICK)
    with pytest.raises(vnnkit.VnnkitError, match="an output for each class"):
        vnnkit.train(path, (2, 8, 1), None, QUICK, targets=["0"])


def test_training_goes_on_until_the_property_is_proved():
    x = np.random.default_rng(0).uniform(-1, 1, (800, 2))
    query = vnnkit.parse_query(text_v1(2, 1, "(>= (+ X_0 X_1) 0.5)", "(>= Y_0 0.9)"))
    done = vnnkit.train((x, np.abs(x[:, 0])), (2, 12, 1), None, QUICK, properties=[query], budget=60)
    assert done.ok
    assert [vnnkit.verify(query, each.proto).answer for each in (done.plain, done)] == ["sat", "unsat"]
    assert done.plain.score.loss < done.score.loss < 0.01


def test_the_shipped_networks_are_what_their_record_says():
    folder, inputs = ROOT / "examples" / "acc", np.random.default_rng(1).uniform(LOWER, UPPER, (3000, 3))
    for name, loss in json.loads((folder / "study.json").read_text())["errors"].items():
        outputs = np.ravel(list(map(runtime(onnx.load(folder / "onnx" / f"{name}.onnx")), inputs)))
        assert np.mean((outputs - control_law(inputs, 1.5, 5)) ** 2) == pytest.approx(loss, rel=0.4)
        for query in ("OutBounds", "Near0_eps20", "Far0_eps20") if name.endswith("_proved") else ():
            assert (
                vnnkit.verify(folder / "vnnlib" / f"{query}.vnnlib", folder / "onnx" / f"{name}.onnx").answer == "unsat"
            )


@needs_data
def test_the_study_on_an_authors_network(tmp_path):
    study = vnnkit.acc(tmp_path / "out", networks=[BENCHMARKS / "acc" / "onnx" / "NET_0_1.5_5.onnx"], timeout=60)
    assert {cell.result for cell in study.table if cell.setting == "complete"} == {"violated"}
    assert {cell.result for cell in study.table} == {"violated", "not proved"}
    assert vnnkit.check(tmp_path / "out").findings == []
