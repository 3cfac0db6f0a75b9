"""The formats that vnnkit reads and writes. Others join through the entry point group `vnnkit.formats`."""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from vnnkit.converters.source import Reading, Source
from vnnkit.diagnostics import error, need
from vnnkit.files import locate, plain_name
from vnnkit.model.model import Model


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
    Format("onnx", (".onnx",), _lazy("onnx_file", "read"), _lazy("onnx_file", "write"), ("onnx",)),
    Format("nnet", (".nnet",), _lazy("nnet", "read"), _lazy("nnet", "write")),
    Format("keras", (".keras", ".h5", ".hdf5"), _lazy("from_keras", "read"), None, ("keras",)),
    Format(
        "pytorch",
        (".pt", ".pth", ".pt2", ".ts"),
        _lazy("from_torch", "read", "torch"),
        _lazy("to_torch", "write", "torch"),
        ("torch",),
    ),
    Format("tensorflow", (".pb",), _lazy("from_tensorflow", "read", "tensorflow"), None, ("tensorflow",)),
)


def format_of(subject: Any, name: str | None = None) -> Format:
    """By its name if that is given, and else by a file's suffix or an object's class."""
    is_path = isinstance(subject, str | Path)
    packages = {kind.__module__.partition(".")[0] for kind in type(subject).__mro__}
    name = "onnx" if isinstance(subject, Model) else name
    suffix = (".pb" if locate(subject).is_dir() else plain_name(subject).suffix.lower()) if is_path else None

    def fits(each: Format) -> bool:
        return each.name == name if name else suffix in each.suffixes or bool(packages & set(each.packages))

    if (found := next(filter(fits, _BUILT_IN), None)) is not None:
        return found
    from importlib.metadata import entry_points

    others: list[Format] = [point.load() for point in entry_points(group="vnnkit.formats")]
    if (found := next(filter(fits, others), None)) is not None:
        return found
    known = ", ".join(f"{each.name} ({' '.join(each.suffixes)})" for each in (*_BUILT_IN, *others))
    raise error("bad-argument", f"this is none of the known formats: {known}", subject if is_path else None)
