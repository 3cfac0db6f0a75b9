"""Tables as people save them: with any usual separator, blank rows, and perhaps a title or header."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import islice
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vnnkit.diagnostics import VnnkitError, error
from vnnkit.files import PathLike, plain_name, read_bytes, read_source

_QUOTED = re.compile(r'"[^"]*"')
# A spreadsheet's errors, such as #N/A and #DIV/0!, start like comments.
_COMMENT = re.compile(r"#(?!(N/A|[A-Z/0]+[!?])$)")
_SAMPLED_LINES = 20


@dataclass(frozen=True)
class Sheet:
    name: str
    lines: list[str]
    separator: str
    _marked: dict[str, str] = field(default_factory=dict)

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """The line and the trimmed cells of each row that is neither blank nor a `#` comment."""
        lines = (line.replace("\t", " ") for line in self.lines) if self.separator == " " else self.lines
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells and not _COMMENT.match(cells[0]):
                    yield reader.line_num, cells
        except csv.Error as fault:
            raise self.error(reader.line_num, f"this is not CSV: {fault}") from None

    def number(self, cell: str) -> float | None:
        """Where commas do not separate cells, a comma is the decimal mark, unless other numbers have a point."""
        try:
            value = float(cell if self.separator == "," else cell.replace(",", "."))
        except ValueError:
            return None
        if (mark := "," if "," in cell else ".") in cell and mark not in self._marked:
            self._marked[mark] = cell
            if len(self._marked) > 1:
                message = (
                    f"`{self._marked[',']}` has a comma and `{self._marked['.']}` a point, so one may mark thousands"
                )
                raise self.error(None, message, "write numbers with one decimal mark, and no other")
        return value

    def error(self, line: int | None, message: str, hint: str | None = None) -> VnnkitError:
        return error("csv-row", message, self.name, line=line, hint=hint)


def read_sheet(path: PathLike) -> Sheet:
    source = read_source(path)
    try:
        source.text.decode()
    except UnicodeDecodeError as fault:
        raise source.error("not-text", fault.start, "this is not UTF-8 text; save it as UTF-8") from None
    lines = io.TextIOWrapper(io.BytesIO(source.text), "utf-8").readlines()
    # The last lines, because a title may hold any punctuation.
    bare = (_QUOTED.sub("", line).strip() for line in reversed(lines))
    last = list(islice((line for line in bare if line and not line.startswith("#")), _SAMPLED_LINES))
    common = [mark for mark in "\t;|, " if 2 * sum(mark in line for line in last) > len(last) - (len(last) == 2)]
    return Sheet(source.name, lines, common[0] if common else ",")


def format_rows(rows: Iterable[Sequence[object]]) -> str:
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(rows)
    return stream.getvalue()


def inert_path(path: str) -> str:
    """The same path, which a spreadsheet would not take for a formula, nor a program for an option."""
    return f"./{path}" if path.startswith(tuple("=+-@\t\r")) else path


def read_array(stream: IO[bytes], path: PathLike) -> NDArray[Any]:
    """The content of an `.npy` file."""
    try:
        return finite_numbers(np.lib.format.read_array(stream), path)
    except (ValueError, EOFError, MemoryError, TokenError) as fault:
        raise error("unreadable", f"this is not an array of numbers: {fault}", path) from None


class Numbers(NamedTuple):
    """`words` has, for each column of words, those words in order. `values` holds their places."""

    values: NDArray[Any]
    header: list[str]
    words: dict[int, list[str]]


def read_numbers(path: PathLike, allow_words: bool = False) -> Numbers:
    """The array in an `.npy` file, or the rows of a CSV file, and the names in its header if it has one."""
    if plain_name(path).suffix.lower() == ".npy":
        return Numbers(read_array(io.BytesIO(read_bytes(path)), path), [], {})
    sheet, header = read_sheet(path), list[str]()
    rows = sheet.rows()
    while (first := next(rows, None)) and not _is_data(sheet, first[1]):
        header = first[1]
    if first is None:
        raise sheet.error(None, "there is no row of numbers in this file")
    line, cells = first
    width = len(cells)
    if cells == list(map(str, range(width))) and width > 2 and not header and next(rows, None):
        raise sheet.error(line, "this row could be data or a header of column numbers", "add a header of names")
    names = header if len(header) == width else []
    # NumPy is many times faster, but knows no decimal comma or empty cell, and cannot name a fault's line.
    with suppress(ValueError):
        separator = sheet.separator.strip(" ") or None
        values = np.loadtxt(sheet.lines[line - 1 :], comments=None, delimiter=separator, quotechar='"', ndmin=2)
        if values.shape[1] == width and np.isfinite(values).all():
            return Numbers(values, names, {})
    places = _word_places(sheet, line, cells) if allow_words else {}
    values = np.array([_numbers(sheet, *row, width, places) for row in sheet.rows() if row[0] >= line])
    return Numbers(values, names, {column: list(words) for column, words in places.items()})


def _word_places(sheet: Sheet, first_line: int, first: list[str]) -> dict[int, dict[str, int]]:
    """For each column that holds no number at all, the alphabetical place of each word, in lower case."""
    found = {column: set[str]() for column, cell in enumerate(first) if sheet.number(cell) is None}
    if not found:
        return {}
    for line, cells in sheet.rows():
        if line >= first_line and len(cells) == len(first):
            for column, words in found.items():
                words.add(cells[column].lower())
    return {
        column: {word: place for place, word in enumerate(sorted(words))}
        for column, words in found.items()
        if all(word and sheet.number(word) is None for word in words)
    }


def _numbers(sheet: Sheet, line: int, cells: list[str], width: int, places: dict[int, dict[str, int]]) -> NDArray[Any]:
    if len(cells) != width:
        raise sheet.error(line, f"this row has {len(cells)} cells, but the first has {width}")
    numbers = [places[at][cell.lower()] if at in places else sheet.number(cell) for at, cell in enumerate(cells)]
    if None in numbers:
        raise sheet.error(
            line, f"`{cell[:40]}` is not a number" if (cell := cells[numbers.index(None)]) else "a cell is empty"
        )
    if not np.isfinite(values := np.array(numbers, float)).all():
        raise sheet.error(line, "this row holds a number that is not finite")
    return values


def _is_data(sheet: Sheet, cells: list[str]) -> bool:
    """A row that is mostly numbers is data with a slip, not a header."""
    return 2 * sum(sheet.number(cell) is not None for cell in cells) >= len(cells)


def finite_numbers(array: Any, path: PathLike) -> NDArray[Any]:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub" or not array.size:
        raise error("unreadable", "this is not an array of numbers", path)
    if not np.isfinite(array).all():
        raise error("unreadable", "this array holds a number that is not finite", path)
    return array
