import json

import h5py
import keras
import numpy as np
import onnx
import pytest
import tensorflow as tf
from keras import layers
from tensorflow.python.framework.convert_to_constants import convert_variables_to_constants_v2

import vnnkit
from operator_cases import normal
from support import DATA, ROOT, codes, needs_data, predict

pytestmark = pytest.mark.filterwarnings("ignore")
IMAGE = (1, 6, 7, 3)
CHANGED = ROOT / "tests" / "converters" / "changed"


def chain(*steps):
    def apply(x):
        for step in steps:
            x = step(x)
        return x

    return apply


def keras_resnet(x):
    x = layers.Normalization(mean=[0.5, 0.4, 0.3], variance=[0.2, 0.3, 0.1])(layers.Rescaling(0.5)(x))
    x = layers.Conv2D(4, 3, padding="same", activation="relu")(x)
    x = layers.Add()([x, layers.ReLU(6.0)(layers.BatchNormalization()(layers.DepthwiseConv2D(3, padding="same")(x)))])
    return layers.Dense(2)(layers.GlobalAveragePooling2D()(x))


KERAS = {
    "mlp": lambda: chain(layers.Flatten(), layers.Dense(8, "relu"), layers.Dropout(0.5), layers.Dense(3, "softmax")),
    "cnn": lambda: chain(
        *(
            layers.ZeroPadding2D(((0, 1), (2, 0))),
            layers.Conv2D(4, 2, 2, "same"),
            layers.BatchNormalization(),
            layers.LeakyReLU(0.2),
        ),
        *(layers.MaxPooling2D(2, padding="same"), layers.AveragePooling2D(2, 1), layers.Flatten(), layers.Dense(2)),
    ),
    "resnet": lambda: keras_resnet,
    "activations": lambda: (
        lambda x: layers.Concatenate()([layers.Activation(name)(x) for name in ("elu", "celu", "sigmoid", "tanh")])
    ),
    "shapes": lambda: (
        lambda x: layers.Dense(2)(
            layers.Reshape((21, 6))(keras.ops.expand_dims(layers.Subtract()([x, layers.ReLU()(x)]), 1))
        )
    ),
}


def assert_same(proto, function):
    onnx.checker.check_model(proto, full_check=True)
    assert vnnkit.check(proto).findings == []
    x = normal(*IMAGE).astype(np.float32)
    np.testing.assert_allclose(predict(proto, x), function(x), rtol=1e-4, atol=1e-4, strict=True)


@pytest.mark.parametrize("suffix", [None, ".keras", ".h5"])
@pytest.mark.parametrize("name", KERAS)
def test_keras(tmp_path, name, suffix):
    if name == "shapes" and suffix == ".h5":
        pytest.skip("Keras cannot reload its own operations from HDF5")
    model = keras.Model(first := keras.Input(IMAGE[1:]), KERAS[name]()(first))
    for weight in model.weights:
        weight.assign(np.abs(normal(*weight.shape)) + 0.5 if "variance" in weight.name else normal(*weight.shape) / 2)
    if suffix:
        model.save(tmp_path / f"m{suffix}")
    assert_same(
        vnnkit.convert(tmp_path / f"m{suffix}" if suffix else model).proto, lambda x: model.predict(x, verbose=0)
    )


def keras_2_file(path, model, weights=None, version="2.9.0", backend="tensorflow"):
    """`weights` has each layer's arrays by name."""
    with h5py.File(path, "w") as file:
        file.attrs.update(keras_version=version, backend=backend, model_config=json.dumps(model))
        file.create_group("model_weights").attrs["layer_names"] = list(weights or {"none": {}})
        for layer, arrays in (weights or {"none": {}}).items():
            file.create_group(f"model_weights/{layer}").attrs["weight_names"] = [f"{layer}/{each}" for each in arrays]
            for name, array in arrays.items():
                file[f"model_weights/{layer}/{layer}/{name}"] = np.float32(array)
    return path


def sequential(kind, shape, **settings):
    layer = {"class_name": kind, "config": {"name": "d", "batch_input_shape": [None, *shape], **settings}}
    return {"class_name": "Sequential", "config": {"name": "s", "layers": [layer]}}


def test_a_sequential_model_as_keras_2_saved_it(tmp_path):
    kernel, bias = normal(2, 2, 3, 1).astype(np.float32), normal(3).astype(np.float32)
    model = sequential("DepthwiseConv2D", IMAGE[1:], kernel_size=[2, 2], groups=1)
    path = keras_2_file(tmp_path / "m.h5", model, {"d": {"depthwise_kernel:0": kernel, "bias:0": bias}})
    assert_same(
        vnnkit.convert(path).proto, lambda x: tf.nn.depthwise_conv2d(x, kernel, [1] * 4, "VALID").numpy() + bias
    )


@pytest.mark.parametrize(("version", "expected"), [("2.15.0", [0.0, 0.7, 1.0]), ("3.0.0", [0.5 / 6, 4 / 6, 5.5 / 6])])
def test_hard_sigmoid_means_what_it_meant_when_it_was_saved(tmp_path, version, expected):
    inner = {"class_name": "Activation", "config": {"name": "a", "activation": "hard_sigmoid"}}
    model = sequential("TimeDistributed", (1, 3), layer=inner)
    if version == "3.0.0":
        inner["module"] = "keras.layers"
        del model["config"]["layers"][0]["config"]["batch_input_shape"]
        first = {"class_name": "InputLayer", "config": {"batch_shape": [None, 1, 3]}}
        model["config"]["layers"].insert(0, first)
    converted = vnnkit.convert(keras_2_file(tmp_path / "m.h5", model, version=version), input_shape=(1, 1, 3)).proto
    np.testing.assert_allclose(predict(converted, [-2.5, 1, 2.5]).ravel(), expected, atol=1e-6)


def test_a_keras_that_pools_wrongly_is_not_used(monkeypatch):
    monkeypatch.setattr(keras, "__version__", "3.15.1")
    with pytest.raises(vnnkit.VnnkitError, match="pip install -U keras"):
        vnnkit.convert(CHANGED / "same-average-pool.h5")


def test_the_published_cases_of_changed_meaning():
    assert predict(vnnkit.convert(CHANGED / "keras2-hard-sigmoid.h5").proto, [2.5]).item() == pytest.approx(1)
    pooled = predict(vnnkit.convert(CHANGED / "same-average-pool.h5").proto, np.arange(16))
    np.testing.assert_allclose(pooled.ravel(), [5, 6.5, 11, 12.5], rtol=1e-6)


@pytest.mark.parametrize(
    ("kind", "settings", "origin"),
    [
        ("Softmax", {"axis": [1, 2]}, {}),
        ("Softmax", {"axis": [1, 2]}, {"version": "3.0.0"}),
        ("RandomCrop", {"height": 2, "width": 2}, {}),
        ("UpSampling2D", {"interpolation": "bicubic"}, {}),
        ("UpSampling2D", {"interpolation": "bilinear"}, {"version": "2.2.4"}),
        ("Conv2D", {"filters": 1, "kernel_size": 2}, {"backend": "theano"}),
    ],
)
def test_what_keras_3_would_misread_is_refused(tmp_path, kind, settings, origin):
    with pytest.raises(vnnkit.VnnkitError, match=f"another function than was saved, for {kind}"):
        vnnkit.convert(keras_2_file(tmp_path / "m.h5", sequential(kind, IMAGE[1:], **settings), **origin))


def test_keras_2_numbers_the_calls_of_an_inner_model_from_one(tmp_path):
    first = {"class_name": "InputLayer", "config": {"name": "x", "batch_input_shape": [None, 1]}}
    inner = sequential("Rescaling", (1,), scale=2.0, offset=1.0)
    calls = [[["x", 0, 0, {}]], [["s", 1, 0, {}]]]
    listed = [first | {"name": "x", "inbound_nodes": []}, inner | {"name": "s", "inbound_nodes": calls}]

    def value(call):
        settings = {"name": "m", "layers": listed, "input_layers": [["x", 0, 0]], "output_layers": [["s", call, 0]]}
        path = keras_2_file(tmp_path / "m.h5", {"class_name": "Functional", "config": settings})
        return predict(vnnkit.convert(path).proto, [1]).item()

    assert (value(1), value(2)) == (3, 7)


@pytest.mark.parametrize("suffix", [".keras", ".h5"])
def test_a_lambda_layer_needs_trust(tmp_path, suffix):
    keras.Sequential([keras.Input((2,)), layers.Lambda(lambda x: 2 * x, output_shape=(2,))]).save(
        path := tmp_path / f"m{suffix}"
    )
    with pytest.raises(vnnkit.VnnkitError) as refusal:
        vnnkit.convert(path)
    assert codes(refusal.value.findings) == ["untrusted"]
    assert predict(vnnkit.convert(path, trust=True).proto, [1, 2]).tolist() == [[2, 4]]


class Net(tf.Module):
    def __init__(self, name):
        super().__init__()
        shapes = {"kernel": (2, 2, 3, 3), "dense": (126, 4), "head": (3, 2), "scale": (3,), "mean": (3,)}
        self.w, self.kind = {key: tf.Variable(normal(*shape).astype(np.float32)) for key, shape in shapes.items()}, name

    @tf.function(input_signature=[tf.TensorSpec((None, *IMAGE[1:]))])
    def __call__(self, x):
        w = self.w
        if self.kind == "mlp":
            return tf.nn.softmax(tf.nn.elu(tf.reshape(x, (-1, 126)) @ w["dense"]))
        if self.kind == "cnn":
            x = tf.nn.conv2d(tf.pad(x, [[0, 0], [0, 1], [2, 0], [0, 0]]), w["kernel"], 2, "SAME")
            x = tf.nn.leaky_relu(
                tf.nn.batch_normalization(x, w["mean"], w["scale"] ** 2 + 0.5, w["mean"], w["scale"], 1e-3)
            )
            return tf.nn.avg_pool2d(tf.nn.max_pool2d(x, 2, 2, "SAME"), 2, 1, "SAME")
        if self.kind == "resnet":
            x = (x - w["mean"]) / (w["scale"] ** 2 + 0.5)
            return tf.reduce_mean(x + tf.nn.relu6(tf.nn.conv2d(x, w["kernel"], 1, "SAME")), [1, 2]) @ w["head"]
        return tf.expand_dims(tf.concat([tf.nn.lrn(x, 1, 2.0, 0.1, 0.75), tf.sigmoid(x) - tf.tanh(x)], 3), 1)


@pytest.mark.parametrize("form", ["live", "saved", "frozen"])
@pytest.mark.parametrize("name", ["mlp", "cnn", "resnet", "others"])
def test_tensorflow(tmp_path, name, form):
    source = net = Net(name)
    if form == "saved":
        tf.saved_model.save(net, str(source := tmp_path / "saved"))
    elif form == "frozen":
        frozen = convert_variables_to_constants_v2(net.__call__.get_concrete_function())
        (source := tmp_path / "m.pb").write_bytes(frozen.graph.as_graph_def().SerializeToString())
    assert_same(vnnkit.convert(source).proto, lambda x: net(x).numpy())


@pytest.mark.parametrize("form", ["saved", "frozen"])
@pytest.mark.parametrize("effect", ["write", "save", "print"])
def test_a_graph_that_does_more_than_calculate_needs_trust(tmp_path, form, effect):
    note = str(tmp_path / "note")
    effects = {
        "write": lambda x: tf.io.write_file(note, "called"),
        "save": lambda x: tf.raw_ops.SaveV2(prefix=note, tensor_names=["x"], shape_and_slices=[""], tensors=[x]),
        "print": lambda x: tf.print(x, output_stream=f"file://{note}"),
    }

    def logging(x):
        effects[effect](x)
        return 2 * x

    net = tf.Module()
    net.call = tf.function(logging, input_signature=[tf.TensorSpec((1, 2))], autograph=False)
    if form == "saved":
        tf.saved_model.save(net, str(source := tmp_path / "saved"))
    else:
        graph = net.call.get_concrete_function().graph.as_graph_def()
        (source := tmp_path / "m.pb").write_bytes(graph.SerializeToString())
    with pytest.raises(vnnkit.VnnkitError) as refusal:
        vnnkit.convert(source)
    assert (codes(refusal.value.findings), list(tmp_path.glob("note*"))) == (["untrusted"], [])


def test_a_saved_model_of_tensorflow_1(tmp_path):
    with tf.Graph().as_default(), tf.compat.v1.Session() as session:
        x = tf.compat.v1.placeholder(tf.float32, (None, 2))
        y = tf.nn.relu(x @ tf.compat.v1.Variable([[1.0], [-2.0]]))
        session.run(tf.compat.v1.global_variables_initializer())
        tf.compat.v1.saved_model.simple_save(session, str(tmp_path / "old"), {"x": x}, {"y": y})
    assert predict(vnnkit.convert(tmp_path / "old").proto, [5, 1]).item() == 3


@needs_data
def test_a_published_frozen_graph_is_the_bare_layers_of_its_nnet_twin():
    assert vnnkit.compare_models(
        vnnkit.convert(DATA / "nnet" / "TestNetwork2.pb").proto, DATA / "nnet" / "TestNetwork.nnet", bare=True
    ).ok
