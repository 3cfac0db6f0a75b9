"""Training data from CSV, `.npz` and IDX files."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from vnnkit.datasets import is_idx, read_idx, read_pair
from vnnkit.diagnostics import VnnkitError, error
from vnnkit.files import PathLike
from vnnkit.query.tree import Array
from vnnkit.tables import finite_numbers, read_numbers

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


def load_data(source: DataLike, targets: Sequence[str] = (), width: int = 1, labels: PathLike | None = None) -> Data:
    """In a table, `targets` names or numbers the columns to learn.

    By default that is the column named `label`, `class` or `target`, or else those after the first `width`.
    With `labels`, the targets are in that file, and the source has only inputs.
    """
    name = "<data>" if isinstance(source, tuple) else str(source)
    if isinstance(source, tuple):
        inputs, wanted = (finite_numbers(np.asarray(each), name) for each in source)
    elif labels is not None:
        inputs, wanted = (read_idx(each) if is_idx(each) else read_numbers(each).values for each in (source, labels))
    elif pair := read_pair(source, "train"):
        inputs, wanted = pair
    else:
        return _table(source, targets, width)
    if not inputs.ndim or not wanted.ndim or len(inputs) != len(wanted):
        message = f"the inputs have the shape {list(inputs.shape)}, and the targets {list(wanted.shape)}"
        raise error("bad-argument", message, name)
    return Data(inputs[:, None] if inputs.ndim == 1 else inputs, wanted.reshape(len(wanted), -1), name=name)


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
