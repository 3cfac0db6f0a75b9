"""Keras's files, opened without running code from them unless they are trusted.

Keras 3 loads Keras 2's files, but reads some of their words otherwise. A file means what the Keras that wrote it
computed, so each such word is given its old meaning here, or refused.
"""

import json
import re
import tempfile
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vnnkit import spec
from vnnkit.converters.source import untrusted
from vnnkit.diagnostics import error, need, past_limit
from vnnkit.files import open_archive, read_bytes

Fields = dict[str, Any]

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
_OLD_HARD_SIGMOID = "hard_sigmoid_of_keras_2"
_OLDEST_KERAS = (3, 16)
_SIZES = ("units", "filters", "input_dim", "output_dim")
_OWN_FUNCTIONS = (
    "builtins",
    *(f"keras.{src}{part}" for src in ("", "src.") for part in ("activations", "losses", "metrics")),
)
# Settings that Keras 2 saved without using them, and that Keras 3 rejects, by a pattern for the layer's class.
_UNUSED = {
    r"(Depthwise|Separable)Conv\dD": ("groups", "kernel_initializer", "kernel_regularizer", "kernel_constraint"),
    r"Conv\dDTranspose": ("groups",),
    r"SpatialDropout\dD": ("trainable", "noise_shape"),
    r"SimpleRNN|GRU|LSTM|RNN|ConvLSTM\dD": ("time_major",),
}


@dataclass(frozen=True)
class _Origin:
    """The file's name, and what wrote it."""

    name: str
    version: tuple[int, ...]
    backend: str
    is_hdf5: bool

    @property
    def is_keras_2(self) -> bool:
        return self.version < (3,)


def load_file(keras: Any, path: Path, trust: bool) -> Any:
    # A Keras that was there before vnnkit's extra may be older than the extra asks for.
    if keras.backend.backend() == "torch" and _version(keras.__version__) < _OLDEST_KERAS:
        message = f"Keras {keras.__version__} pads average pooling wrongly on PyTorch: run `pip install -U keras`"
        raise error("missing-extra", message, path)
    with tempfile.TemporaryDirectory() as scratch:
        # Keras tells the format by the suffix, and Keras 2 also wrote HDF5 under `.keras`.
        data = read_bytes(path)
        copy = Path(scratch, "model.keras" if data.startswith(b"PK") else "model.h5")
        copy.write_bytes(data)
        configuration = (_mend_archive if copy.suffix == ".keras" else _mend_hdf5)(copy, str(path))
        if not trust:
            json.loads(configuration, object_hook=lambda fields: _inspect(fields, str(path)))
        _register_old_hard_sigmoid(keras)
        return keras.saving.load_model(copy, compile=False, safe_mode=not trust)


def _register_old_hard_sigmoid(keras: Any) -> None:
    """Under a name of its own, and for good: a scope of custom objects would not reach the layers inside wrappers."""

    def hard_sigmoid_of_keras_2(x: Any) -> Any:
        """Keras 3's has the slope 1/6."""
        return keras.ops.clip(0.2 * x + 0.5, 0.0, 1.0)

    keras.saving.get_custom_objects()[_OLD_HARD_SIGMOID] = hard_sigmoid_of_keras_2


def _version(text: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", text)[:2]))


def _mend_archive(copy: Path, name: str) -> str:
    with copy.open("rb") as stream:
        archive = open_archive(stream, name)
        version = _version(json.loads(archive.read("metadata.json"))["keras_version"])
        origin, original = _Origin(name, version, "", is_hdf5=False), archive.read("config.json")
        configuration = _mended(original, origin)
        if not origin.is_keras_2:
            return configuration
        members = {member: archive.read(member) for member in archive.namelist()} | {
            "config.json": configuration.encode()
        }
    with zipfile.ZipFile(copy, "w") as mended:
        for member, content in members.items():
            mended.writestr(member, content)
    return configuration


def _mend_hdf5(copy: Path, name: str) -> str:
    with need("h5py", "keras").File(copy, "r+") as file:

        def text(key: str) -> str:
            value = file.attrs.get(key, "")
            return value.decode() if isinstance(value, bytes) else str(value)

        if "model_config" not in file.attrs:
            raise error("bad-model", "this file holds weights, but not their model; save it with `model.save`", name)
        origin = _Origin(name, _version(text("keras_version")), text("backend"), is_hdf5=True)
        if origin.version < (2,):
            message = "this file is from Keras 1, which today's Keras cannot load"
            raise error("unconvertible", message, name, hint="save it again with Keras 2")
        file.attrs["model_config"] = configuration = _mended(text("model_config"), origin)
        return configuration


def _mended(configuration: str | bytes, origin: _Origin) -> str:
    def mend(fields: Fields) -> Fields:
        kind = fields.get("class_name")
        if kind == "Sequential" and isinstance(fields.get("config"), list):
            fields["config"] = {"layers": fields["config"]}
        if isinstance(kind, str) and isinstance(settings := fields.get("config"), dict):
            if (what := _misread(kind, settings, origin)) is not None:
                message = f"today's Keras would compute another function than was saved, for {kind} {what}"
                raise error("unconvertible", message, origin.name, node=settings.get("name"))
            if origin.is_keras_2:
                _modernise(kind, settings)
                if str(fields.get("module")).startswith("keras.src.engine"):
                    fields["module"] = "keras.src.models.functional" if kind == "Functional" else "keras"
        elif origin.is_keras_2 and fields.get("training") is True:
            message = "a layer is called with training=True, which Keras 2 obeys in every call"
            raise error("unconvertible", message, origin.name)
        return fields

    return json.dumps(json.loads(configuration, object_hook=mend))


def _misread(kind: str, settings: Fields, origin: _Origin) -> str | None:
    """What about this layer Keras 3 on PyTorch gets wrong, without saying so."""
    axis, interpolation = settings.get("axis"), settings.get("interpolation")
    if origin.is_hdf5 and (isinstance(axis, dict) or (isinstance(axis, list) and len(axis) > 1)):
        return "over several axes in an HDF5 file"
    if kind in ("UpSampling2D", "Resizing") and interpolation not in (None, "nearest", "bilinear"):
        return f"with {interpolation} interpolation, which differs between backends"
    if not origin.is_keras_2:
        return None
    if kind == "UpSampling2D" and interpolation == "bilinear" and origin.version < (2, 4):
        return "with bilinear interpolation, whose pixels TensorFlow 1 placed otherwise"
    if kind == "RandomCrop":
        return "in evaluation mode, where Keras 2 resizes its input"
    if "Conv" in kind and origin.backend == "theano":
        return "from Theano, which mirrors the kernel"
    if settings.get("time_major"):
        return "with time_major"
    return None


def _modernise(kind: str, settings: Fields) -> None:
    """Say in Keras 3's words what a layer of Keras 2 says."""
    if kind != "InputLayer" and (shape := settings.pop("batch_input_shape", None)):
        settings["input_shape"] = shape[1:]
    if kind == "InputLayer" and "batch_input_shape" in settings:
        settings["batch_shape"] = settings.pop("batch_input_shape")
    if kind == "BatchNormalization" and isinstance(axes := settings.get("axis"), list) and len(axes) == 1:
        settings["axis"] = axes[0]
    for pattern, unused in _UNUSED.items():
        for key in unused if re.fullmatch(pattern, kind) else ():
            settings.pop(key, None)
    for key, value in settings.items():
        function = value.get("config") if isinstance(value, dict) else value
        if key.endswith("activation") and function == "hard_sigmoid":
            settings[key] = {"module": "builtins", "class_name": "function", "config": _OLD_HARD_SIGMOID}
    for key in ("layer", "backward_layer", "cell"):
        if isinstance(settings.get(key), dict):
            settings[key].setdefault("module", "keras.layers")
    if kind in ("GRU", "GRUCell"):
        settings.setdefault("reset_after", False)
    if "output_layers" in settings:
        _renumber_calls(settings)


def _renumber_calls(model: Fields) -> None:
    """Keras 2 counts the building of an inner model as its call 0, and Keras 3 does not.

    Keras 3 allows for that by itself in one place: where an inner functional model gives an output.
    """
    functional = {layer["name"] for layer in model["layers"] if "output_layers" in layer["config"]}
    sequential = {
        layer["name"]
        for layer in model["layers"]
        if layer["class_name"] == "Sequential" and _declares_input(layer["config"]["layers"][0])
    }
    _lower_calls([layer["inbound_nodes"] for layer in model["layers"]], functional | sequential)
    _lower_calls(model["output_layers"], sequential)


def _lower_calls(references: Any, layers: set[str]) -> None:
    """A reference is a list of a layer's name, its call and its output, at any depth."""
    match references:
        case [str(layer), int(call), int(), *_] if layer in layers and call > 0:
            references[1] = call - 1
    if isinstance(references, list | dict):
        for part in references.values() if isinstance(references, dict) else references:
            _lower_calls(part, layers)


def _declares_input(layer: Fields) -> bool:
    return layer["class_name"] == "InputLayer" or "input_shape" in layer["config"]


def _inspect(fields: Fields, name: str) -> Fields:
    kind, module = fields.get("class_name"), fields.get("module") or "keras"
    if kind in _CODE:
        raise untrusted(f"the code of a {kind} layer", name)
    is_own = module.startswith(_OWN_FUNCTIONS) if kind == "function" else module.partition(".")[0] == "keras"
    if kind and not is_own:
        raise untrusted(f"`{module}.{kind}`", name)
    # Keras allocates a layer before it looks for the weights.
    if any(isinstance(size := fields.get(key), int) and size > spec.limit("elements") for key in _SIZES):
        raise past_limit("elements", name)
    return fields
