"""Training on a GPU. What it writes is judged on the CPU, by onnxruntime."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import vnnkit
from support import mlp, model, random_layers, runtime, text_v1

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no CUDA device")
RECIPE = vnnkit.Recipe(epochs=15, batch=32, rate=0.01)


def normal(*shape):
    """The same in whatever order the tests run."""
    return np.random.default_rng(shape).normal(size=shape)


def train_on_gpu(*arguments, **options):
    allocations = torch.cuda.memory_stats().get("allocation.all.allocated", 0)
    done = vnnkit.train(*arguments, **options)
    assert torch.cuda.memory_stats()["allocation.all.allocated"] > allocations + 100
    return done


@pytest.mark.parametrize("start", [(2, 12, 1), mlp(random_layers((2, 12, 1), 0))], ids=["layers", "model"])
def test_a_run_resumes_and_goes_on_until_it_is_proved(start, tmp_path):
    x = np.random.default_rng(0).uniform(-1, 1, (800, 2))
    data, query = (x, np.abs(x[:, 0])), vnnkit.parse_query(text_v1(2, 1, "(>= (+ X_0 X_1) 0.5)", "(>= Y_0 0.9)"))
    train_on_gpu(data, start, None, replace(RECIPE, epochs=2), checkpoint=tmp_path / "c.pt")
    done = train_on_gpu(data, start, None, RECIPE, checkpoint=tmp_path / "c.pt", properties=[query], budget=90)
    assert vnnkit.verify(query, done.proto).answer == "unsat"
    assert np.mean((np.ravel(list(map(runtime(done.proto), x))) - data[1]) ** 2) < 0.01


@pytest.mark.parametrize("optimiser", ["adam", "sgd"])
def test_a_convolutional_classifier_with_dropout(optimiser):
    labels = np.arange(400) % 2
    images = np.random.default_rng(0).integers(0, 100, (400, 1, 6, 6))
    images[labels == 1, 0, :2] += 150
    weights = {"K": normal(8, 1, 3, 3) / 3, "B": np.zeros(8), "W": normal(72, 2) / 9}
    weights |= {"S": np.ones(8), "T": np.zeros(8), "M": np.zeros(8), "V": np.ones(8)}
    body = """C = Conv<pads=[1,1,1,1]>(X, K, B) N = BatchNormalization(C, S, T, M, V) R = Relu(N)
        P = MaxPool<kernel_shape=[2,2], strides=[2,2]>(R) D = Dropout(P) F = Flatten(D) Y = MatMul(F, W)"""
    done = train_on_gpu(
        (images, labels), model(body, (1, 1, 6, 6), weights), None, replace(RECIPE, optimiser=optimiser)
    )
    assert np.mean([runtime(done.proto)(image).argmax() for image in images] == labels) > 0.97
