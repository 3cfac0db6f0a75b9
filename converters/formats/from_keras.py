"""Keras models, run and traced on whichever of PyTorch and TensorFlow Keras uses."""

import os
import sys
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from vnnkit.converters.formats.keras_files import load_file
from vnnkit.converters.source import Reading, Source, blaming, fixed_shape
from vnnkit.diagnostics import error, need


def read(subject: Any, reading: Reading) -> Source:
    name = str(subject) if isinstance(subject, Path) else f"<{subject.name}>"
    if "keras" not in sys.modules and find_spec("torch"):
        os.environ["KERAS_BACKEND"] = "torch"
    keras = need("keras", "keras")
    with warnings.catch_warnings(action="ignore"), blaming("Keras cannot load this model", name):
        model = load_file(keras, subject, reading.trust) if isinstance(subject, Path) else subject
        declared: list[Any] = [tuple(each.shape) for each in getattr(model, "inputs", None) or ()]
    shapes = [fixed_shape(name, shape, reading) for shape in declared or [None]]

    def call(*inputs: Any) -> Any:
        return model(inputs[0] if len(inputs) == 1 else list(inputs), training=False)

    if keras.backend.backend() == "tensorflow":
        from vnnkit.converters.formats.from_tensorflow import function_source

        return function_source(call, "a Keras model", shapes, [model.compute_dtype] * len(shapes), name)
    if keras.backend.backend() != "torch":
        raise error("bad-model", "Keras must run on PyTorch or TensorFlow; save the model, and convert the file", name)
    return _on_torch(keras, model, call, shapes, name)


def _on_torch(keras: Any, model: Any, call: Any, shapes: list[tuple[int, ...]], name: str) -> Source:
    import torch

    from vnnkit.converters.formats.from_torch import torch_source

    class Frozen(torch.nn.Module):
        """Holds the model's weights but not the model, whose mode the exporter would change."""

        def __init__(self) -> None:
            super().__init__()
            self.weights = torch.nn.ParameterList(variable.value for variable in model.weights)

        def forward(self, *inputs: Any) -> Any:
            with keras.device("cpu"):
                return call(*inputs)

    with blaming("Keras cannot run this model", name), torch.no_grad():
        call(*map(torch.zeros, shapes))
    return torch_source(Frozen().eval(), "a Keras model", shapes, name)
