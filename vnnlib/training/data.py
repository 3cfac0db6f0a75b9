"""Training data from CSV, `.npz` and IDX files."""

import io
import math
import re
import zipfile
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from vnnkit.diagnostics import VnnkitError, error
from vnnkit.files import PathLike, locate, open_archive, plain_name, read_bytes
from vnnkit.query.tree import Array
from vnnkit.tables import finite_numbers, read_array, read_numbers

_NAMES = (
    ("x", "y"),
    ("x_train", "y_train"),
    ("inputs", "targets"),
    ("inputs", "outputs"),
    ("images", "labels"),
    ("data", "labels"),
    ("arr_0", "arr_1"),
)
_IDX_TYPES = {8: ">u1", 9: ">i1", 11: ">i2", 12: ">i4", 13: ">f4", 14: ">f8"}

DataLike = PathLike | tuple[ArrayLike, ArrayLike]


@dataclass(frozen=True)
class Data:
    """A sample a row, in both. Where the targets were words, they are places in `classes`.

    For a table, `target_columns` names or numbers the columns that are learnt, and `lines` has each sample's line.
    """

    inputs: Array
    targets: Array
    classes: Sequence[str] = ()
    target_columns: Sequence[str] = ()
    name: str = "<data>"
    lines: Sequence[int] = ()

    def error(self, sample: int, message: str) -> VnnkitError:
        """A fault in one sample, with its line where the file has lines."""
        if self.lines:
            return error("bad-argument", message, self.name, line=self.lines[sample])
        return error("bad-argument", f"in sample {sample}: {message}", self.name)


def load_data(source: DataLike, targets: Sequence[str] = (), width: int = 1) -> Data:
    """In a table, `targets` names or numbers the columns to learn.

    By default that is the column named `label`, `class` or `target`, or else those after the first `width`.
    """
    name = "<data>" if isinstance(source, tuple) else str(source)
    if isinstance(source, tuple):
        inputs, wanted = (finite_numbers(np.asarray(each), name) for each in source)
    elif plain_name(source).suffix.lower() == ".npz":
        inputs, wanted = _npz(source)
    elif _is_idx(source):
        inputs, wanted = map(_idx, _idx_files(Path(source)))
    else:
        return _table(source, targets, width)
    if not inputs.ndim or not wanted.ndim or len(inputs) != len(wanted):
        message = f"the inputs have the shape {list(inputs.shape)}, and the targets {list(wanted.shape)}"
        raise error("bad-argument", message, name)
    return Data(inputs[:, None] if inputs.ndim == 1 else inputs, wanted.reshape(len(wanted), -1), name=name)


def data_files(source: DataLike) -> tuple[Path, ...]:
    """The files that `load_data` reads."""
    if isinstance(source, tuple):
        return ()
    return _idx_files(Path(source)) if _is_idx(source) else (Path(source),)


def _table(path: PathLike, targets: Sequence[str], width: int) -> Data:
    table = read_numbers(path, allow_words=True)
    if targets:
        columns = [table.column(target) for target in targets]
    elif (named := table.label_column()) is not None:
        columns = [named]
    else:
        columns = list(range(width, table.width))
    if stray := [column for column in table.words if [column] != columns]:
        message = f"the column `{table.column_name(stray[0])}` holds words, which only a single target may"
        raise error("bad-argument", message, path, line=table.lines[0])
    if len(set(columns)) < len(columns):
        raise error("bad-argument", "a column is named twice among the targets", path)
    if not 0 < len(columns) == table.width - width:
        message = f"this table has {table.width} columns, and the network takes {width} inputs besides the targets"
        raise error("bad-argument", message, path)
    return Data(
        inputs=np.delete(table.values, columns, axis=1),
        targets=table.values[:, columns],
        classes=table.words.get(columns[0], ()),
        target_columns=[table.column_name(column) for column in columns],
        name=table.name,
        lines=table.lines,
    )


def _npz(path: PathLike) -> tuple[Array, Array]:
    try:
        with open_archive(io.BytesIO(read_bytes(path)), path) as archive:
            keys = {member.removesuffix(".npy").lower(): member for member in archive.namelist()}
            if (pair := next((pair for pair in _NAMES if keys.keys() >= set(pair)), None)) is None:
                raise error("unreadable", f"expected the arrays `x` and `y`, found {', '.join(keys) or 'none'}", path)
            return read_array(archive.open(keys[pair[0]]), path), read_array(archive.open(keys[pair[1]]), path)
    except (zipfile.BadZipFile, zlib.error, RuntimeError, OSError) as fault:
        raise error("unreadable", f"this is not an .npz file of numbers: {fault}", path) from None


def _is_idx(path: PathLike) -> bool:
    name = plain_name(path)
    return Path(path).is_dir() or (name.suffix.lower() not in (".npz", ".csv") and bool(re.search(r"idx\d", name.name)))


def _idx_files(path: Path) -> tuple[Path, Path]:
    """The images and the labels, from the images or their folder. The labels are named as MNIST's are."""
    if path.is_dir():
        if not (found := sorted(path.glob("*images*idx3*"), key=lambda each: ("train" not in each.name, each.name))):
            raise error("unreadable", "there is no file like train-images-idx3-ubyte in this folder", path)
        path = found[0]
    labels = path.with_name(plain_name(path).name.replace("images", "labels").replace("idx3", "idx1"))
    if locate(labels) == locate(path):
        raise error("bad-argument", "give the file of images; its labels are found beside it", path)
    return path, labels


def _idx(path: Path) -> Array:
    data = read_bytes(path)
    if len(data) < 4 or data[:2] != b"\0\0" or data[2] not in _IDX_TYPES or len(data) < (start := 4 + 4 * data[3]):
        raise error("unreadable", "this is not an IDX file", path)
    shape, dtype = np.frombuffer(data, ">u4", data[3], 4).tolist(), np.dtype(_IDX_TYPES[data[2]])
    if math.prod(shape) * dtype.itemsize != len(data) - start:
        raise error(
            "unreadable", f"this IDX file declares the shape {shape}, but has {len(data) - start:,} bytes of data", path
        )
    return finite_numbers(np.frombuffer(data, dtype, offset=start).reshape(shape).astype(dtype.newbyteorder("=")), path)
