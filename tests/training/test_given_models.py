"""Training that starts from a model: what it keeps, and how well it does."""

import gzip
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from onnx import numpy_helper

import vnnkit
from support import DATA, ROOT, as_json, mlp, model, needs_data, random_layers, runtime, text_v1
from vnnkit.model.model import load_model
from vnnkit.training.acc import LOWER, UPPER, control_law
from vnnkit.training.graph import GraphModule

X = np.random.default_rng(0).uniform(LOWER, UPPER, (1500, 3))
Y = control_law(X, 1.5, 5)
QUICK = vnnkit.Recipe(epochs=12, rate=0.01)
NET0 = ROOT / "examples" / "acc" / "onnx" / "Net0.onnx"
IMAGE = (1, 2, 5, 5)


def normal(*shape):
    """The same in whatever order the tests run."""
    return np.random.default_rng(shape).normal(size=shape)


def squared_error(proto):
    return np.mean((np.ravel(list(map(runtime(proto), X))) - Y) ** 2)


def without_numbers(proto):
    bare = onnx.ModelProto.FromString(proto.SerializeToString())
    for tensor in bare.graph.initializer:
        tensor.CopyFrom(numpy_helper.from_array(np.zeros_like(numpy_helper.to_array(tensor)), tensor.name))
    return bare


def dropping_network():
    weights = {"first": normal(3, 16) / 2, "bias": np.zeros(16), "last": normal(1, 16) / 4, "r": np.array(0.1)}
    proto = model(
        "P = MatMul(X, first) A = Add(bias, P) R = Relu(A) D = Dropout(R, r) Y = Gemm<transB=1>(D, last)",
        (1, 3),
        weights,
    )
    proto.graph.input[0].name = proto.graph.node[0].input[0] = "state"
    proto.graph.output[0].name = proto.graph.node[-1].output[0] = "action"
    for value in (*proto.graph.input, *proto.graph.output):
        value.type.tensor_type.shape.dim[0].dim_param = "batch"
    return proto


@pytest.mark.parametrize(
    ("body", "shape", "weights", "opset"),
    [
        ("Y = Conv<pads=[1,0,0,2], strides=[2,1], group=2>(X, K, B)", IMAGE, {"K": (4, 1, 2, 3), "B": (4,)}, 13),
        ('C = Conv<auto_pad="SAME_LOWER">(X, K) Y = MaxPool<kernel_shape=[2,2]>(C)', IMAGE, {"K": (3, 2, 2, 2)}, 13),
        ("A = AveragePool<kernel_shape=[3,3], pads=[1,1,1,1]>(X) Y = LRN<size=3>(A)", IMAGE, {}, 13),
        ("Y = BatchNormalization(X, S, B, M, V)", IMAGE, dict.fromkeys("SBMV", (2,)), 13),
        ("S = Softmax<axis=2>(X) U = Unsqueeze<axes=[1]>(S) Y = Flatten<axis=3>(U)", IMAGE, {}, 11),
        ("Y = Gemm<alpha=2.0, beta=0.5, transA=1>(W, X, B)", (1, 3), {"W": (1, 4), "B": (3,)}, 13),
        ("E = Elu(X) C = Celu(X) S = Sub(B, C) Y = Concat<axis=1>(E, S, B)", (1, 3), {"B": (1, 3)}, 13),
        ("M = MatMul(W, X) T = Tanh(M) L = LeakyRelu(T) Y = Sigmoid(L)", (3,), {"W": (2, 3)}, 13),
    ],
)
def test_the_graph_computes_what_onnxruntime_does(body, shape, weights, opset):
    proto = model(body, shape, {name: np.abs(normal(*size)) + 0.1 for name, size in weights.items()}, opset)
    x = normal(*shape).astype(np.float32)
    computed = GraphModule(load_model(proto))(torch.tensor(x)).detach().numpy()
    np.testing.assert_allclose(computed, runtime(proto)(x), rtol=1e-4, atol=1e-5)


def test_an_untrained_model_does_as_well_on_raw_data_as_new_layers_do():
    layers = [(weights / 2, 0 * bias) for weights, bias in random_layers((3, 20, 10, 1), 0)]
    given, new = (vnnkit.train((X, Y), start, None, QUICK) for start in (mlp(layers), (3, 20, 10, 1)))
    assert squared_error(given.proto) < 3 * squared_error(new.proto) < 0.2 * Y.var()
    assert given.before.loss > 100 * given.score.loss


def test_a_trained_model_never_comes_back_worse(tmp_path, cli):
    np.savetxt(tmp_path / "d.csv", np.column_stack([X, Y]), delimiter=",")
    options = ["train", tmp_path / "d.csv", "--network", NET0, "-o", tmp_path / "m.onnx", "--epochs", 3]
    assert as_json(cli(*options, "--json"))["before"]["loss"] < 0.001
    assert squared_error(onnx.load(tmp_path / "m.onnx")) < 1.2 * squared_error(onnx.load(NET0))
    assert "its weights were kept" in cli(*options, "--rate", 1).stdout
    assert onnx.load(tmp_path / "m.onnx") == onnx.load(NET0)


def test_only_the_numbers_change_and_dropout_acts():
    start = dropping_network()
    done = vnnkit.train((X, Y), start, None, QUICK)
    assert without_numbers(done.proto) == without_numbers(start)
    assert done.score.loss < 0.1 * Y.var()
    start.graph.initializer[-1].CopyFrom(numpy_helper.from_array(np.array(0, np.float32), "r"))
    assert vnnkit.train((X, Y), start, None, QUICK).losses["training"][-1] < done.losses["training"][-1] / 1.2


def test_a_model_outside_the_table_keeps_its_input_and_output():
    start = dropping_network()
    start.graph.node[2].op_type = "Abs"
    trained = vnnkit.train((X, Y), start, None, replace(QUICK, epochs=2)).proto
    assert (trained.graph.input, trained.graph.output) == (start.graph.input, start.graph.output)
    assert vnnkit.check(trained).ok


def test_a_model_resumes_as_an_unbroken_run_goes_on(tmp_path):
    start, recipe = dropping_network(), replace(QUICK, epochs=4)
    vnnkit.train((X, Y), start, None, replace(recipe, epochs=2), checkpoint=tmp_path / "c.pt")
    resumed = vnnkit.train((X, Y), start, None, recipe, checkpoint=tmp_path / "c.pt")
    assert resumed.proto == vnnkit.train((X, Y), start, None, recipe).proto


@needs_data
def test_a_released_checkpoint_resumes(tmp_path):
    folder, epochs = shutil.copytree(DATA / "released" / "format-1", tmp_path / "copy"), []
    recipe, checkpoint = vnnkit.Recipe(epochs=5), folder / "checkpoint.pt"
    vnnkit.train(
        folder / "data.csv", (2, 8, 1), None, recipe, checkpoint=checkpoint, progress=lambda n, *_: epochs.append(n)
    )
    assert epochs == [3, 4]


def test_a_released_checkpoint_of_a_given_model_resumes(tmp_path):
    """It was written after one epoch on this data, from this model."""
    checkpoint, epochs = shutil.copy(ROOT / "tests" / "training" / "given-model-format-1.pt", tmp_path), []
    start, recipe = mlp(random_layers((3, 4, 1), 0)), vnnkit.Recipe(epochs=3)
    vnnkit.train((X, Y), start, None, recipe, checkpoint=checkpoint, progress=lambda n, *_: epochs.append(n))
    assert epochs == [1, 2]


def test_a_small_model_trains_on_one_thread():
    threads = []
    progress = lambda *_: threads.append(torch.get_num_threads())  # noqa: E731
    vnnkit.train((X, Y), NET0, None, replace(QUICK, epochs=1), progress=progress)
    assert threads == [1]


@pytest.mark.parametrize(
    "options",
    [{"budget": -1}, {"properties": [vnnkit.parse_query(text_v1(3, 1, "(>= Y_0 1)", box=(0,)))]}, {"target": "m.h5"}],
)
def test_a_bad_setting_is_refused_before_any_epoch(options):
    with pytest.raises(vnnkit.VnnkitError):
        vnnkit.train((X, Y), NET0, progress=lambda *_: pytest.fail("an epoch began"), **options)


def test_idx_images_take_their_labels_from_anywhere(tmp_path):
    labels = np.arange(200, dtype=np.uint8) % 2
    images = np.random.default_rng(0).integers(0, 100, (200, 2, 2), np.uint8) + 150 * labels[:, None, None]
    for name, array in (("pictures.idx3-ubyte.gz", images), ("kinds.idx1-ubyte", labels)):
        data = bytes([0, 0, 8, array.ndim]) + np.array(array.shape, ">u4").tobytes() + array.tobytes()
        (tmp_path / name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)
    start = mlp(random_layers((4, 4, 2), 0))
    done = vnnkit.train(tmp_path / "pictures.idx3-ubyte.gz", start, None, QUICK, labels=tmp_path / "kinds.idx1-ubyte")
    assert np.mean([runtime(done.proto)(image).argmax() for image in images] == labels) > 0.97
