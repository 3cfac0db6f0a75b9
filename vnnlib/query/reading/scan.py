"""The lexer's fast path: reads runs of plain declarations and comparisons into arrays, a window of text at a time.

A window is split into tokens by array operations, and each token gets one letter for its kind. Regular
expressions over those letters then find the runs. Whatever is not plain is left to the grammar.
"""

import re
from dataclasses import dataclass

import numpy as np
import orjson
from numpy.lib.stride_tricks import sliding_window_view

from vnnkit.query.tree import MIRRORED, RELATIONS, Array

_WINDOW = 1 << 18  # Small enough for the arrays to stay in the processor's cache.
_SHORTEST_RUN = 150  # In tokens. Below this the grammar is quicker.
WIDEST_WORD = 64

# Kinds: parentheses and `-` stand for themselves, a relation is its place in RELATIONS, `v` is a variable,
# `n` a number and `?` anything else. Keywords have the letters below.
_SHARED_KEYWORDS = {"assert": "a", "and": "&", "-": "-", "<=": "0", ">=": "1", "<": "2", ">": "3"}
_KEYWORDS = {
    1: {**_SHARED_KEYWORDS, "=": "4", "declare-const": "c", "declare-fun": "f", "Real": "R"},
    2: {**_SHARED_KEYWORDS, "==": "4"},
}
_NUMBER = r"(?:n|\(-n\))"
_COMPARISON = rf"\([0-4](?:vn|vv|v\(-n\)|{_NUMBER}v)\)"
# A possessive group is also atomic: before 3.11.5, Python keeps the text of its failed last attempt otherwise.
_FORMULA = rf"{_COMPARISON}|\(&(?>{_COMPARISON})++\)"
_RUNS = {
    "FORMULAS": re.compile(rf"(?>{_FORMULA})++".encode()),
    "STATEMENTS": re.compile(rf"(?>\(a(?:{_FORMULA})\)|\(cvR\)|\(fv\(\)R\))++".encode()),
}
_MIRRORED_CODES = np.array([RELATIONS.index(MIRRORED[relation]) for relation in RELATIONS], np.uint8)
_LEADING_BYTES = np.array([(1 << 8 * count) - 1 for count in range(9)], np.uint64)
_PREFIX_MASKS = np.tri(WIDEST_WORD + 2, WIDEST_WORD + 1, -1, np.uint8) * np.uint8(255)


def _first_byte_kinds() -> Array:
    kinds = np.full(256, ord("v"), np.uint8)
    kinds[list(b"-0123456789")] = ord("n")
    kinds[list(b"<>=")] = ord("?")
    kinds[list(b"()")] = list(b"()")
    return kinds


_FIRST_BYTE_KINDS = _first_byte_kinds()


@dataclass(frozen=True)
class Words:
    """Variable names, as places in a window's bytes."""

    data: Array
    starts: Array
    ends: Array


@dataclass(frozen=True)
class Run:
    """Plain commands or formulas between offsets `start` and `end`, with their names not yet looked up.

    A row compares `left` with its `value` or, where `paired`, with the next name of `right`.
    """

    start: int
    end: int
    declared: Words
    declared_at: Array
    group_starts: Array
    relation: Array
    left: Words
    right: Words
    paired: Array
    value: Array
    literal_at: Array
    row_at: Array
    has_exponent: Array


class Scanner:
    def __init__(self, text: bytes, generation: int) -> None:
        self._text = text
        self._generation = generation
        self._base = self._limit = self._resume = 0

    def run_at(self, offset: int, token: str) -> Run | None:
        """The run of STATEMENTS or FORMULAS that starts with the parenthesis at `offset`, if one is worth it."""
        if offset < self._resume:
            return None
        if offset >= self._limit - _WINDOW // 8 * (self._limit == self._base + _WINDOW):
            self._load(offset)
        first = int(np.searchsorted(self._starts, offset - self._base))
        found = _RUNS[token].match(self._letters, first)
        if found is None or found.end() - first < _SHORTEST_RUN:
            return None
        tokens = slice(first, found.end())
        run = self._read(self._kinds[tokens], self._starts[tokens], self._ends[tokens])
        if run is None:
            self._resume = self._base + int(self._ends[tokens][-1])
        return run

    def _load(self, offset: int) -> None:
        window = self._text[offset : offset + _WINDOW]
        data = np.frombuffer(window + b" " * (WIDEST_WORD + 8), np.uint8).copy()
        if b";" in window:
            _blank_comments(data)
        # Strings and quoted symbols may hold anything, so the window ends before the first odd byte.
        odd = (data - np.uint8(33) < 7) | (data > 122) | ((data < 32) & (data != 10) & (data != 9) & (data != 13))
        size = int(odd.argmax()) if odd.any() else len(window)
        self._base, self._limit, self._data = offset, offset + size, data
        if size < min(len(window), _WINDOW // 256):
            self._resume = offset + _WINDOW // 64  # Odd bytes are frequent here, and loading is not free.
        starts, ends = _split(data[:size])
        if self._generation == 2:
            starts, ends = _join_indices(data, starts, ends)
        self._starts, self._ends = starts, ends
        self._kinds = _classify(data, starts, ends, self._generation)
        self._letters = self._kinds.tobytes()

    def _read(self, kinds: Array, starts: Array, ends: Array) -> Run | None:
        def words(tokens: Array) -> Words:
            return Words(self._data, starts[tokens], ends[tokens])

        heads = np.flatnonzero(kinds - np.uint8(ord("0")) < 5)
        first_kind = kinds[heads + 1]
        mirrored = first_kind != ord("v")
        second = heads + 2 + 3 * (first_kind == ord("("))
        left, other = np.where(mirrored, second, heads + 1), np.where(mirrored, heads + 1, second)
        paired, negated = kinds[other] == ord("v"), kinds[other] == ord("(")
        literals = other + 2 * negated
        parsed = _parse_numbers(words(literals[~paired]))
        if parsed is None:
            return None
        value, has_exponent = np.zeros(len(heads)), np.zeros(len(heads), bool)
        value[~paired], has_exponent[~paired] = parsed
        relation = kinds[heads] - np.uint8(ord("0"))
        declared = np.flatnonzero((kinds == ord("c")) | (kinds == ord("f"))) + 1
        return Run(
            start=self._base + int(starts[0]),
            end=self._base + int(ends[-1]),
            declared=words(declared),
            declared_at=self._base + starts[declared],
            group_starts=_group_starts(kinds, heads, second),
            relation=np.where(mirrored, _MIRRORED_CODES[relation], relation),
            left=words(left),
            right=words(other[paired]),
            paired=paired,
            value=np.where(negated, -value, value),
            literal_at=self._base + starts[literals],
            row_at=self._base + starts[heads - 1],
            has_exponent=has_exponent,
        )


def _blank_comments(data: Array) -> None:
    line_ends = np.append(np.flatnonzero((data == 10) | (data == 13)), len(data))
    marks = np.flatnonzero(data == ord(";"))
    lines, firsts = np.unique(np.searchsorted(line_ends, marks), return_index=True)
    edges = np.column_stack([marks[firsts], line_ends[lines]]).ravel()
    inside = np.repeat(np.arange(len(edges) + 1) % 2 == 1, np.diff(edges, prepend=0, append=len(data)))
    data[inside] = 32


def _split(data: Array) -> tuple[Array, Array]:
    word = data > ord(")")
    first, last = data > 32, data > 32
    joined = word[1:] & word[:-1]
    first[1:] ^= joined
    last[:-1] ^= joined
    return np.flatnonzero(first).astype(np.int32), np.flatnonzero(last).astype(np.int32) + 1


def _join_indices(data: Array, starts: Array, ends: Array) -> tuple[Array, Array]:
    """Make one token of an element such as `X[0, 1]`."""
    before, after = data.take(ends[:-1] - 1), data.take(starts[1:])
    joined = (before == ord(",")) | (before == ord("[")) | (after == ord(",")) | (after == ord("["))
    joined |= after == ord("]")
    joined &= (before > ord(")")) & (after > ord(")"))
    if not joined.any():
        return starts, ends
    return starts[np.append(True, ~joined)], ends[np.append(~joined, True)]


def eight_bytes(data: Array) -> Array:
    """The eight bytes from each position of `data`, as one integer."""
    return np.ndarray((len(data) - 7,), "<u8", data, strides=(1,))


def starts_with(data: Array, starts: Array, prefix: bytes) -> Array:
    found = np.ones(len(starts), bool)
    for shift in range(0, len(prefix), 8):
        part = prefix[shift : shift + 8]
        found &= eight_bytes(data)[starts + shift] & _LEADING_BYTES[len(part)] == int.from_bytes(part, "little")
    return found


def _classify(data: Array, starts: Array, ends: Array, generation: int) -> Array:
    first, lengths = data.take(starts), np.minimum(ends - starts, 255).astype(np.uint8)
    kinds = _FIRST_BYTE_KINDS.take(first)
    for keyword, kind in _KEYWORDS[generation].items():
        alike = np.flatnonzero((first == ord(keyword[0])) & (lengths == len(keyword)))
        if len(alike):
            kinds[alike[starts_with(data, starts[alike], keyword.encode())]] = ord(kind)
    kinds[lengths > WIDEST_WORD] = ord("?")
    return kinds


def _parse_numbers(words: Words) -> tuple[Array, Array] | None:
    """The nearest floats, and which have an exponent. JSON's numerals are a subset of ours, and parse fastest."""
    count, lengths = len(words.starts), words.ends - words.starts
    if not count:
        return np.zeros(0), np.zeros(0, bool)
    width = int(lengths.max()) + 1
    cells = sliding_window_view(words.data, width)[words.starts]
    cells ^= 32
    cells &= np.ascontiguousarray(_PREFIX_MASKS[:, :width]).take(lengths, axis=0)
    cells ^= 32
    cells[:, -1] = ord(",")
    text = cells.tobytes()
    try:
        parsed = orjson.loads(b"[" + text[:-1] + b"]")
        values = np.fromiter(parsed, np.float64, len(parsed))
    except (ValueError, TypeError):
        return None
    if len(values) != count:
        return None
    has_exponent = np.zeros(count, bool)
    if b"e" in text or b"E" in text:
        has_exponent[np.flatnonzero(cells.ravel() > ord("9")) // width] = True
    # A numeral that underflows has lost its sign, and may be past the limit on digits.
    for index in np.flatnonzero(has_exponent & (values == 0)):
        if not re.fullmatch(rb"-?[0.]+[eE][-+]?\d{1,3} *,", cells[index].tobytes()):
            return None
    return values, has_exponent


def _group_starts(kinds: Array, heads: Array, second: Array) -> Array:
    """The first row of each item. A row continues a conjunction if it follows a row of one directly."""
    row_ends = second + 2 + 3 * (kinds[second] == ord("("))
    follows = np.zeros(len(heads), bool)
    follows[1:] = heads[1:] - 1 == row_ends[:-1]
    chain = np.cumsum(~follows) - 1
    in_conjunction = (kinds[heads[~follows] - 2] == ord("&"))[chain]
    return np.append(np.flatnonzero(~(follows & in_conjunction)), len(heads))
