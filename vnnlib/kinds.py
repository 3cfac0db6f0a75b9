"""What kind of thing a path is: a query, a model of which format, a benchmark, a tool, or a neighbouring format.

A suffix decides where it is known. Otherwise the first bytes do. A pipe is never read here.
"""

import gzip
import os
import re
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import TypeGuard

from vnnkit.diagnostics import Finding, error
from vnnkit.files import PathLike, locate, plain_name

INDEX = "instances.csv"
GENERATOR = "generate_properties.py"
VERSIONS = ("1.0", "2.0")
RUN_SCRIPT = "run_instance.sh"
SAVED_MODEL = "saved_model.pb"

QUERY_SUFFIXES = (".vnnlib", ".smt2", ".smt")
MODEL_SUFFIXES = {
    "onnx": (".onnx",),
    "nnet": (".nnet",),
    "keras": (".keras", ".h5", ".hdf5"),
    "pytorch": (".pt", ".pth", ".pt2", ".ts"),
    "tensorflow": (".pb",),
}
# How many folders deep benchmarks are looked for.
_DEEPEST = 3
HEAD_BYTES = 4096
_QUERY_START = re.compile(rb"(?:\xef\xbb\xbf)?\s*[(;]")


class Kind(StrEnum):
    QUERY = "query"
    MODEL = "model"
    BENCHMARK = "benchmark"
    BENCHMARKS = "folder of benchmarks"
    TOOL = "tool's folder"
    FOLDER = "folder"


@dataclass(frozen=True)
class Neighbour:
    """A format of another tool, which vnnkit does not read. It is told by a suffix, or by how the file starts."""

    name: str
    kind: Kind
    advice: str
    suffixes: tuple[str, ...] = ()
    start: bytes | None = None


_EXPORT = "export the model as ONNX"
_NEIGHBOURS = (
    Neighbour(
        "a property in Marabou's format",
        Kind.QUERY,
        "in VNN-LIB, `x0 >= 0.5` is `(assert (>= X_0 0.5))`; `vnnkit property` writes a whole query",
        start=rb"(?>\s|//[^\n]*+)*+(?>[-+]?[\d.]*(?:[xy]\d+|(?:h|ws)_\d+_\d+) +)++(?:[<>]=|=) *[-+.\d]",
    ),
    Neighbour("an input query of Marabou", Kind.QUERY, "give a VNN-LIB query and its model", (".ipq",)),
    Neighbour(
        "a property in DNNV's format",
        Kind.QUERY,
        "`vnnkit.Property` builds a VNN-LIB query in Python",
        (".dnnp",),
        rb"(?sm).*?^from dnnv\.properties import",
    ),
    Neighbour("a Vehicle specification", Kind.QUERY, "have Vehicle compile it to VNN-LIB", (".vcl",)),
    Neighbour("a problem in Planet's format", Kind.MODEL, "give a VNN-LIB query and its model", (".rlv",)),
    Neighbour("a network in ERAN's text format", Kind.MODEL, _EXPORT, (".pyt", ".tf")),
    Neighbour(
        "a TensorFlow Lite model", Kind.MODEL, "give the model that it was made from", (".tflite",), rb"(?s)....TFL3"
    ),
    Neighbour("a MATLAB file", Kind.MODEL, "write the network with `exportONNXNetwork`", (".mat",), rb"MATLAB \d"),
    Neighbour("a safetensors file", Kind.MODEL, "it holds only weights; save the whole module", (".safetensors",)),
    Neighbour("a Python pickle", Kind.MODEL, f"{_EXPORT}; for scikit-learn, with skl2onnx", (".pkl", ".joblib")),
    Neighbour("a Core ML model", Kind.MODEL, _EXPORT, (".mlmodel",)),
    Neighbour("a Caffe model", Kind.MODEL, _EXPORT, (".caffemodel", ".prototxt")),
)


def is_path(subject: object) -> TypeGuard[PathLike]:
    return isinstance(subject, str | os.PathLike)


def suffix_of(path: PathLike) -> str:
    """In lower case, and without `.gz`."""
    return plain_name(path).suffix.lower()


def kind_of(path: PathLike) -> Kind:
    """A pipe is a query, a CSV file is a benchmark's index, and a file that is nothing else is a model.

    A neighbouring format has the kind that it stands in for, and whoever reads that kind refuses it by name.
    """
    path = locate(path)
    if not path.exists():
        raise error("unreadable", "there is no such file or folder", path)
    if path.is_dir():
        return _folder_kind(path)
    suffix = suffix_of(path)
    if model_format(path) is not None:
        return Kind.MODEL
    if suffix == ".csv":
        return Kind.BENCHMARK
    if suffix in (*QUERY_SUFFIXES, ".txt") or not path.is_file():
        return Kind.QUERY
    head = read_head(path)
    if neighbour := neighbour_of(path, head):
        return neighbour.kind
    return Kind.QUERY if _QUERY_START.match(head) else Kind.MODEL


def read_head(path: Path) -> bytes:
    """A file's first bytes, unpacked if its name ends in `.gz`. If it cannot be read, its reader will say why."""
    try:
        if not path.is_file():
            return b""
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as stream:
            return stream.read(HEAD_BYTES)
    except (OSError, EOFError, zlib.error):
        return b""


def model_format(path: PathLike) -> str | None:
    """Which of the built-in formats the file has, by its name. It need not exist."""
    if os.path.exists(Path(path, SAVED_MODEL)):  # noqa: PTH110 (Path.exists raises on a name that is too long)
        return "tensorflow"
    # Any protobuf may be named `.pb`. ONNX starts with its version, a number, and a frozen graph with a node.
    if suffix_of(path) == ".pb" and plain_name(path).name != SAVED_MODEL and read_head(locate(path))[:1] == b"\x08":
        return "onnx"
    return next((name for name, suffixes in MODEL_SUFFIXES.items() if suffix_of(path) in suffixes), None)


def neighbour_of(path: PathLike, head: bytes) -> Neighbour | None:
    """`head` is the file's first bytes."""
    if _QUERY_START.match(head):
        return None
    for neighbour in _NEIGHBOURS:
        starts_so = neighbour.start is not None and re.match(neighbour.start, head[:HEAD_BYTES])
        if starts_so or suffix_of(path) in neighbour.suffixes:
            return neighbour
    return None


def neighbour_finding(path: PathLike, head: bytes) -> Finding | None:
    """The one message that names the file's format, if that is a neighbour's."""
    if (neighbour := neighbour_of(path, head)) is None:
        return None
    return Finding(
        "other-format", f"this is {neighbour.name}, which vnnkit does not read", str(path), hint=neighbour.advice
    )


def is_benchmark(folder: Path) -> bool:
    """Whether it is laid out as one, be it submitted, published or incomplete."""
    return any(locate(folder / name).exists() for name in (INDEX, GENERATOR, *VERSIONS, "vnnlib"))


def benchmarks_in(folder: Path, depth: int = _DEEPEST) -> Iterator[Path]:
    """The folder itself if it is a benchmark, or else the benchmarks below it, by name."""
    if is_benchmark(folder):
        yield folder
    elif depth:
        for inner in sorted(folder.iterdir()):
            if inner.is_dir() and not inner.name.startswith("."):
                yield from benchmarks_in(inner, depth - 1)


def run_script_in(folder: Path) -> Path | None:
    """A tool's `run_instance.sh`, which is at its top or one folder down."""
    return next(iter([*folder.glob(RUN_SCRIPT), *sorted(folder.glob(f"*/{RUN_SCRIPT}"))]), None)


def _folder_kind(folder: Path) -> Kind:
    if (folder / SAVED_MODEL).exists():
        return Kind.MODEL
    if is_benchmark(folder):
        return Kind.BENCHMARK
    if any(benchmarks_in(folder)):
        return Kind.BENCHMARKS
    return Kind.TOOL if run_script_in(folder) else Kind.FOLDER
