"""Samples with their labels, from an `.npz` file or from MNIST's IDX files."""

import io
import math
import re
import zipfile
import zlib
from pathlib import Path
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from vnnkit.diagnostics import error
from vnnkit.files import PathLike, locate, open_archive, plain_name, read_bytes
from vnnkit.tables import finite_numbers, read_array

Array = NDArray[Any]
# Which half to take of a data set that has both.
Part = Literal["train", "test"]

_ARRAY_NAMES = (
    ("inputs", "targets"),
    ("inputs", "outputs"),
    ("images", "labels"),
    ("data", "labels"),
    ("arr_0", "arr_1"),
)
_IDX_TYPES = {8: ">u1", 9: ">i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}


def read_pair(path: PathLike, part: Part) -> tuple[Array, Array] | None:
    """The samples and their labels, or None if the file is of neither kind."""
    if plain_name(path).suffix.lower() == ".npz":
        return _npz(path, part)
    if is_idx(path):
        images, labels = _idx_files(Path(path), part)
        return read_idx(images), read_idx(labels)
    return None


def data_files(path: PathLike, part: Part) -> tuple[Path, ...]:
    """The files that a data set of any kind is read from."""
    return _idx_files(Path(path), part) if is_idx(path) else (Path(path),)


def _npz(path: PathLike, part: Part) -> tuple[Array, Array]:
    pairs = (("x", "y"), (f"x_{part}", f"y_{part}"), *_ARRAY_NAMES)
    try:
        with open_archive(io.BytesIO(read_bytes(path)), path) as archive:
            keys = {member.removesuffix(".npy").lower(): member for member in archive.namelist()}
            if (pair := next((pair for pair in pairs if keys.keys() >= set(pair)), None)) is None:
                raise error("unreadable", f"expected the arrays `x` and `y`, found {', '.join(keys) or 'none'}", path)
            return read_array(archive.open(keys[pair[0]]), path), read_array(archive.open(keys[pair[1]]), path)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, OSError) as fault:
        raise error("unreadable", f"this is not an .npz file of numbers: {fault}", path) from None


def is_idx(path: PathLike) -> bool:
    name = plain_name(path)
    if Path(path).is_dir():
        return True
    return name.suffix.lower() not in (".npz", ".npy", ".csv") and bool(re.search(r"idx\d", name.name))


def _idx_files(path: Path, part: Part) -> tuple[Path, Path]:
    """The images and the labels, from the images or their folder. The labels are named as MNIST's are."""
    if path.is_dir():
        if not (found := sorted(path.glob("*images*idx3*"))):
            raise error("unreadable", "there is no file like train-images-idx3-ubyte in this folder", path)
        path = next((each for each in found if ("train" in each.name) == (part == "train")), found[0])
    labels = path.with_name(plain_name(path).name.replace("images", "labels").replace("idx3", "idx1"))
    if locate(labels) == locate(path):
        raise error("bad-argument", "give the file of images; its labels are found beside it", path)
    return path, labels


def read_idx(path: PathLike) -> Array:
    """Two zero bytes, a code for the type, the number of axes, each axis's size, and then the values."""
    data = read_bytes(path)
    if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in _IDX_TYPES or len(data) < (start := 4 + 4 * data[3]):
        raise error("unreadable", "this is not an IDX file", path)
    shape = np.frombuffer(data, ">u4", count=data[3], offset=4).tolist()
    dtype = np.dtype(_IDX_TYPES[data[2]])
    if math.prod(shape) * dtype.itemsize != len(data) - start:
        message = f"this IDX file declares the shape {shape}, but has {len(data) - start:,} bytes of data"
        raise error("unreadable", message, path)
    values = np.frombuffer(data, dtype, offset=start).reshape(shape)
    return finite_numbers(values.astype(dtype.newbyteorder("=")), path)
