"""Variable names in bulk: which tensor, and which indices, each word of a run stands for."""

import re
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vnnkit.query.reading.scan import Words, starts_with
from vnnkit.query.tree import Array

_MOST_DIGITS = 9
_NAME = {
    1: re.compile(rb"([A-Za-z][\w.:/-]*)_\d+(-\d+)*"),
    2: re.compile(rb"([A-Za-z]\w*)(?:\s*\[[\d\s,]+\])?"),
}


class NotPlain(Exception):
    """A run holds something that the grammar must read, usually in order to report it."""


@dataclass(frozen=True)
class NamedElements:
    """The words at `rows`, which name elements of one tensor; `indices` has an array for each axis."""

    tensor: str
    rows: Array
    indices: list[Array]


def read_elements(words: Words, generation: int) -> Iterator[NamedElements]:
    rows = np.arange(len(words.starts))
    while len(rows):
        starts, ends = words.starts[rows], words.ends[rows]
        sample = words.data[starts[0] : ends[0]].tobytes()
        name = _NAME[generation].fullmatch(sample)
        if name is None:
            raise NotPlain
        alike = np.flatnonzero(starts_with(words.data, starts, name[1]))
        cursor = _Cursor(words.data, starts[alike] + len(name[1]), skips_spaces=generation == 2)
        indices = cursor.indices(sample[len(name[1]) :], generation)
        read = cursor.valid & (cursor.position == ends[alike])
        if not read[0]:
            raise NotPlain
        yield NamedElements(name[1].decode(), rows[alike[read]], [index[read] for index in indices])
        rows = np.delete(rows, alike[read])


class _Cursor:
    """Reads many words in step. `valid` marks those that have matched so far."""

    def __init__(self, data: Array, position: Array, skips_spaces: bool) -> None:
        self._data, self._skips_spaces = data, skips_spaces
        self.position = position.astype(np.intp)
        self.valid = np.ones(len(position), bool)

    def indices(self, sample: bytes, generation: int) -> list[Array]:
        """Read suffixes that are shaped like the sample."""
        if not sample:
            return []
        opening, separator, closing = (b"_", b"-", b"") if generation == 1 else (b"[", b",", b"]")
        indices = []
        for mark in opening + separator * sample.count(separator):
            self._expect(mark)
            indices.append(self._integer())
        for mark in closing:
            self._expect(mark)
        return indices

    def _peek(self) -> Array:
        return self._data.take(self.position, mode="clip")

    def _next_mark(self) -> Array:
        found = self._peek()
        while self._skips_spaces and (spaces := (found <= 32) & self.valid & (self.position < len(self._data))).any():
            self.position += spaces
            found = self._peek()
        return found

    def _expect(self, mark: int) -> None:
        self.valid &= self._next_mark() == mark
        self.position += 1

    def _integer(self) -> Array:
        digit = self._next_mark() - np.uint8(48)
        self.valid &= digit < 10
        value = np.zeros(len(digit), np.int32)
        for _ in range(_MOST_DIGITS):
            more = digit < 10
            if not more.any():
                break
            value += more * (value * 9 + digit)
            self.position += more
            digit = self._peek() - np.uint8(48)
        return value
