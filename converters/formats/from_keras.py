"""Keras models, run and traced on whichever of PyTorch and TensorFlow Keras uses."""

import json
import os
import sys
import tempfile
import warnings
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from vnnkit import spec
from vnnkit.converters.source import Reading, Source, blaming, fixed_shape, untrusted
from vnnkit.diagnostics import error, need, past_limit
from vnnkit.files import open_archive, read_bytes

_CODE = (
    "Lambda",
    "__lambda__",
    "TFOpLambda",
    "SlicingOpLambda",
    "TorchModuleWrapper",
    "TFSMLayer",
    "JaxLayer",
    "FlaxLayer",
)
_SIZES = ("units", "filters", "input_dim", "output_dim")
_OWN_FUNCTIONS = (
    "builtins",
    *(f"keras.{src}{part}" for src in ("", "src.") for part in ("activations", "losses", "metrics")),
)


def read(subject: Any, reading: Reading) -> Source:
    name = str(subject) if isinstance(subject, Path) else f"<{subject.name}>"
    if "keras" not in sys.modules and find_spec("torch"):
        os.environ["KERAS_BACKEND"] = "torch"
    keras = need("keras", "keras")
    with warnings.catch_warnings(action="ignore"), blaming("Keras cannot load this model", name):
        model = _load(keras, subject, reading.trust) if isinstance(subject, Path) else subject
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


def _load(keras: Any, path: Path, trust: bool) -> Any:
    with tempfile.TemporaryDirectory() as scratch:
        # Keras tells the format by the suffix, and Keras 2 also wrote HDF5 under `.keras`.
        data = read_bytes(path)
        copy = Path(scratch, "model.keras" if data.startswith(b"PK") else "model.h5")
        copy.write_bytes(data)
        text = _configuration(copy, str(path))
        if not trust:
            json.loads(text, object_hook=lambda fields: _inspect(fields, str(path)))
        return keras.saving.load_model(copy, compile=False, safe_mode=not trust)


def _configuration(copy: Path, name: str) -> str | bytes:
    if copy.suffix == ".keras":
        with copy.open("rb") as stream:
            return open_archive(stream, name).read("config.json")
    h5py = need("h5py", "keras")
    with h5py.File(copy, "r+") as file:
        if "model_config" not in file.attrs:
            raise error("bad-model", "this file holds weights, but not their model; save it with `model.save`", name)
        version = file.attrs.get("keras_version", "1")
        if (version.decode() if isinstance(version, bytes) else version).startswith(("0", "1")):
            raise error(
                "unconvertible",
                "this file is from Keras 1, which today's Keras cannot load",
                name,
                hint="save it again with Keras 2",
            )
        file.attrs["model_config"] = text = json.dumps(json.loads(file.attrs["model_config"], object_hook=_modern))
        return text


def _modern(fields: dict[str, Any]) -> dict[str, Any]:
    """What Keras 3 misreads in Keras 2's files: a bare list of layers, a first layer's shape, unused settings."""
    kind, settings = fields.get("class_name"), fields.get("config")
    if kind == "Sequential" and isinstance(settings, list):
        fields["config"] = {"layers": settings}
    if kind != "InputLayer" and isinstance(settings, dict) and (shape := settings.pop("batch_input_shape", None)):
        settings["input_shape"] = shape[1:]
    if str(fields.get("class_name")).startswith(("DepthwiseConv", "SeparableConv")):
        for unused in ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint"):
            fields["config"].pop(unused, None)
    return fields


def _inspect(fields: dict[str, Any], name: str) -> dict[str, Any]:
    kind, module = fields.get("class_name"), fields.get("module") or "keras"
    is_own = module.startswith(_OWN_FUNCTIONS) if kind == "function" else module.partition(".")[0] == "keras"
    if kind in _CODE or (kind and not is_own):
        raise untrusted(f"the code of a {kind} layer" if kind in _CODE else f"`{module}.{kind}`", name)
    # Keras allocates a layer before it looks for the weights.
    if any(isinstance(size := fields.get(key), int) and size > spec.limit("elements") for key in _SIZES):
        raise past_limit("elements", name)
    return fields
