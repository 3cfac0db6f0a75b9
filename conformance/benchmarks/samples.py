"""A user's samples and labels, from files or arrays."""

import math
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from vnnkit.datasets import data_files, read_pair
from vnnkit.diagnostics import VnnkitError, error, plural
from vnnkit.files import PathLike
from vnnkit.query.tree import Array
from vnnkit.tables import Numbers, finite_numbers, read_numbers

SamplesLike = PathLike | ArrayLike


@dataclass(frozen=True)
class Samples:
    """A sample a row, in `values` and in `labels`.

    From a table, `features` names the inputs, `lines` has each sample's line, and `label_column` names the labels.
    Where the labels were words, `classes` has the word for each.
    """

    name: str
    values: Array
    labels: Array | None = None
    features: Sequence[str] = ()
    lines: Sequence[int] = ()
    label_column: str | None = None
    classes: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.values)

    def blame(self, row: int, fault: VnnkitError) -> VnnkitError:
        """The fault, located at this sample."""
        [finding, *_] = fault.findings
        line = self.lines[row] if self.lines else None
        return VnnkitError(replace(finding, message=f"sample {row}: {finding.message}", file=self.name, line=line))


class SampleSource:
    """Samples as they were read, before the network's shape tells how to take them.

    Labels come from `labels`, or else from a table's `label_column` or its column named so, or from beside the samples
    in an `.npz` or IDX file.
    """

    def __init__(
        self, samples: SamplesLike, labels: SamplesLike | None = None, label_column: str | int | None = None
    ) -> None:
        if labels is not None and label_column is not None:
            raise error("bad-argument", "give either a file of labels or their column")
        self._label_column = label_column
        self._labels = None if labels is None else _numbers(labels, "<labels>")
        if isinstance(samples, str | os.PathLike) and (pair := read_pair(samples, "test")):
            self._table = Numbers(str(samples), pair[0])
            self._labels = self._labels or Numbers(str(samples), pair[1])
        else:
            self._table = _numbers(samples, "<samples>")

    @property
    def shape_hint(self) -> tuple[int, ...]:
        """A batch of one sample, for a network that does not record its input's shape."""
        table = self._table
        if self._label_column is not None or table.label_column() is not None:
            return 1, table.width - 1
        return 1, *(table.values.shape[1:] or table.values.shape)

    def samples(self, shape: tuple[int, ...] | None) -> Samples:
        """`shape` is the network's input, if that is known."""
        size = None if shape is None else math.prod(shape)
        loaded = _with_label_column(self._table, size, self._label_column)
        if not loaded.values.ndim or (loaded.values.size == size and len(loaded) != 1):
            loaded = replace(loaded, values=loaded.values[None], features=(), lines=())  # It is all one sample.
        return loaded if self._labels is None else _labelled(loaded, self._labels)


def sample_files(samples: SamplesLike | None, labels: SamplesLike | None) -> Iterator[Path]:
    """The files that `SampleSource` reads."""
    if isinstance(samples, str | os.PathLike):
        yield from data_files(samples, "test")
    if isinstance(labels, str | os.PathLike):
        yield Path(labels)


def _numbers(source: SamplesLike, name: str) -> Numbers:
    if isinstance(source, str | os.PathLike):
        return read_numbers(source, allow_words=True)
    try:
        return Numbers(name, finite_numbers(np.asarray(source), name))
    except (ValueError, TypeError, RuntimeError) as fault:
        raise error("bad-argument", f"this is not an array of numbers: {fault}", name) from None


def _with_label_column(table: Numbers, size: int | None, wanted: str | int | None) -> Samples:
    """A table that has just the network's number of inputs has no labels, whatever its columns are called."""
    column: int | None
    if wanted is not None:
        column = table.column(wanted)
    elif table.width == size:
        column = None
    else:
        column = table.label_column()
    if stray := [each for each in table.words if each != column]:
        message = f"the column `{table.column_name(stray[0])}` holds words, which only the labels may"
        raise error("bad-argument", message, table.name, line=table.lines[0], hint="name it with --label-column")
    if column is None:
        if size is not None and table.width == size + 1:
            message = f"this table has {table.width} columns, and the network takes {plural(size, 'input')}"
            raise error("bad-argument", message, table.name, hint="if one holds labels, name it with --label-column")
        return Samples(table.name, table.values, features=table.header, lines=table.lines)
    return Samples(
        table.name,
        values=np.delete(table.values, column, axis=1),
        labels=table.values[:, [column]],
        features=[name for at, name in enumerate(table.header) if at != column],
        lines=table.lines,
        label_column=table.column_name(column),
        classes=table.words.get(column, ()),
    )


def _labelled(samples: Samples, labels: Numbers) -> Samples:
    values, count = np.atleast_1d(labels.values), len(samples)
    if labels.words:
        raise error("bad-argument", "labels in a file of their own are numbers", labels.name, line=labels.lines[0])
    if len(values) != count and values.size != count and count != 1:
        message = f"there are {plural(count, 'sample')}, but {plural(len(values), 'label')}"
        raise error("bad-argument", message, labels.name)
    return replace(samples, labels=values.reshape(count, -1), label_column=None, classes=())
