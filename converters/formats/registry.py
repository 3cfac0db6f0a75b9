"""The formats that vnnkit reads and writes. Others join through the entry point group `vnnkit.formats`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any, TypeGuard

from vnnkit.converters.source import Reading, Source
from vnnkit.diagnostics import VnnkitError, error, need
from vnnkit.files import locate
from vnnkit.kinds import MODEL_SUFFIXES, is_path, model_format, neighbour_finding, read_head, suffix_of
from vnnkit.model.model import Model, ModelLike


@dataclass(frozen=True)
class Format:
    """`read` takes a path, or an object of a class from one of `packages`.

    `write` takes a compliant model, the path to write and the suffix that the user chose. What it writes is read back
    and compared with the source, so a format that writes must also read.
    """

    name: str
    suffixes: tuple[str, ...]
    read: Callable[[Any, Reading], Source]
    write: Callable[[Model, Path, str], None] | None = None
    packages: tuple[str, ...] = ()


def _lazy(module: str, function: str, *extras: str) -> Callable[..., Any]:
    def call(*arguments: Any) -> Any:
        for extra in extras:
            need(extra, extra)
        return getattr(import_module(f"vnnkit.converters.formats.{module}"), function)(*arguments)

    return call


# A Keras model on the torch backend is also a torch module, so Keras comes first.
_BUILT_IN = (
    Format("onnx", MODEL_SUFFIXES["onnx"], _lazy("onnx_file", "read"), _lazy("onnx_file", "write"), ("onnx",)),
    Format("nnet", MODEL_SUFFIXES["nnet"], _lazy("nnet", "read"), _lazy("nnet", "write")),
    Format("keras", MODEL_SUFFIXES["keras"], _lazy("from_keras", "read"), None, ("keras",)),
    Format(
        "pytorch",
        MODEL_SUFFIXES["pytorch"],
        _lazy("from_torch", "read", "torch"),
        _lazy("to_torch", "write", "torch"),
        ("torch",),
    ),
    Format(
        "tensorflow",
        MODEL_SUFFIXES["tensorflow"],
        _lazy("from_tensorflow", "read", "tensorflow"),
        None,
        ("tensorflow",),
    ),
)


def format_of(subject: Any, name: str | None = None) -> Format:
    """By its name if that is given, and else by a file's suffix or an object's class."""
    if (found := _known_format(subject, name)) is not None:
        return found
    if is_path(subject) and (foreign := neighbour_finding(subject, read_head(locate(subject)))):
        raise VnnkitError(foreign)
    known = ", ".join(f"{each.name} ({' '.join(each.suffixes)})" for each in _formats())
    raise error("bad-argument", f"this is none of the known formats: {known}", subject if is_path(subject) else None)


def is_onnx(subject: Any, name: str | None = None) -> TypeGuard[ModelLike]:
    """A file whose name says nothing, such as a pipe, is taken for ONNX."""
    found = _known_format(subject, name)
    return found is _BUILT_IN[0] or (found is None and name is None and is_path(subject))


def _formats() -> Iterator[Format]:
    """Looking for plug-ins takes time, so that waits until no built-in format has fitted."""
    yield from _BUILT_IN
    from importlib.metadata import entry_points

    yield from (point.load() for point in entry_points(group="vnnkit.formats"))


def _known_format(subject: Any, name: str | None) -> Format | None:
    if isinstance(subject, Model):
        name = "onnx"
    elif name is None and is_path(subject):
        name = model_format(subject)
    if name is not None:
        return next((each for each in _formats() if each.name == name), None)
    if is_path(subject):
        return next((each for each in _formats() if suffix_of(subject) in each.suffixes), None)
    packages = {kind.__module__.partition(".")[0] for kind in type(subject).__mro__}
    return next((each for each in _formats() if packages.intersection(each.packages)), None)
