"""Tables as people save them: with any usual separator, blank rows, and perhaps a title or header.

Only blank rows, comments, and the titles and one header above the data are passed over. Any other row is read, or
refused by its line.
"""

import csv
import io
import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice, takewhile
from tokenize import TokenError
from typing import IO, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from vnnkit.diagnostics import VnnkitError, error, plural
from vnnkit.files import PathLike, plain_name, read_bytes, read_source

LABEL_NAMES = ("label", "labels", "class", "target")

_SAMPLED_LINES = 20
_SHOWN_LETTERS = 40
_EMPTY_CELL = '""'  # What tells it from a blank row, in a table of one column.
_QUOTED = re.compile(r'"[^"]*"')
# What a spreadsheet shows in place of a value. These start as comments do.
_SPREADSHEET_ERROR = r"#(?:N/[ABD]|NV|[A-Z/0]+[!?])"
_COMMENT = re.compile(rf'\s*"?(?!{_SPREADSHEET_ERROR}(?!\w))#')
_TOO_WIDE = re.compile(r'\s*"?#{3,}"?(?:\s*[,;|\t]\s*[^,;|\t\s]| +[-+.\d]+(?!\S))')
_MISSING = re.compile(rf"|n/?a|nan|null|<na>|\?+|#+|{_SPREADSHEET_ERROR}", re.IGNORECASE)
_WITH_MARK = re.compile(r"[-+−]?\d*([.,])\d+(?:[eE][-+]?\d+)?")
_MAY_BE_THOUSANDS = re.compile(r"[-+−]?[1-9]\d{0,2}[.,]\d{3}")


class _Row(NamedTuple):
    line: int
    cells: list[str]


@dataclass(frozen=True)
class Sheet:
    name: str
    lines: list[str]
    separator: str

    def rows(self) -> Iterator[_Row]:
        """The line and the trimmed cells of each row that is neither blank nor a `#` comment."""
        # Comments go before the parsing, where a stray quote in one would swallow the rows below.
        return self._parsed("" if self._is_comment(line) else line for line in self.lines)

    def _parsed(self, lines: Iterable[str]) -> Iterator[_Row]:
        if self.separator == " ":
            lines = (line.replace("\t", " ") for line in lines)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells:
                    yield _Row(reader.line_num, cells)
        except csv.Error as fault:
            raise self.error(reader.line_num, f"this is not CSV: {fault}") from None

    def _is_comment(self, line: str) -> bool:
        """A spreadsheet writes `#####` for a number that is too wide for its column."""
        if not _COMMENT.match(line) or _TOO_WIDE.match(line):
            return False
        return not (re.fullmatch(r"#{3,}", line.strip()) and self.width == 1)

    @cached_property
    def width(self) -> int:
        """The usual number of cells in a row of data."""
        rows = self._parsed(_last_lines(self.lines))
        widths = Counter(len(row.cells) for row in rows if not _is_header(row.cells))
        return max(widths, key=lambda width: (widths[width], width), default=0)

    def commented_cells(self, line: int) -> list[str]:
        """The cells of this line if it is a comment, which is how NumPy writes a header."""
        if line < 1 or not self._is_comment(text := self.lines[line - 1]):
            return []
        return next((row.cells for row in self._parsed([text.lstrip("# ")])), [])

    def number(self, cell: str) -> float | None:
        """A comma is a decimal mark. Raises where the table leaves open whether a mark separates thousands."""
        value = _plain_number(cell)
        # Semicolons come from countries that write 1.200 for twelve hundred.
        is_doubtful = "," in cell or (self.separator == ";" and _MAY_BE_THOUSANDS.fullmatch(cell))
        if value is not None and is_doubtful and self._doubt_about_marks:
            raise self._doubt_about_marks
        return value

    @cached_property
    def _doubt_about_marks(self) -> VnnkitError | None:
        """There is none if all numbers have the same mark, and in some it can only be a decimal one."""
        first: dict[str, tuple[int, str]] = {}
        is_decimal = False
        for line, cells in self.rows():
            for match in filter(None, map(_WITH_MARK.fullmatch, cells)):
                first.setdefault(match[1], (line, match[0]))
                is_decimal = is_decimal or not _MAY_BE_THOUSANDS.fullmatch(match[0])
        if len(first) > 1:
            message = f"`{first[','][1]}` has a comma and `{first['.'][1]}` a point, so one may mark thousands"
            return self.error(max(first.values())[0], message, "write numbers with one decimal mark, and no other")
        if is_decimal or not first:
            return None
        [(mark, (line, cell))] = first.items()
        whole = cell.replace(mark, "")
        message = f"`{cell}` is ambiguous: its mark may be a decimal one, or may mark thousands"
        return self.error(line, message, f"write `{whole}` for the whole number, or `{cell}0` for the fraction")

    def error(self, line: int | None, message: str, hint: str | None = None) -> VnnkitError:
        return error("csv-row", message, self.name, line=line, hint=hint)


def read_sheet(path: PathLike) -> Sheet:
    source = read_source(path)
    try:
        text = source.text.decode()
    except UnicodeDecodeError as fault:
        raise source.error("not-text", fault.start, "this is not UTF-8 text; save it as UTF-8") from None
    lines = text.replace("\r\n", "\n").replace("\r", "\n").split("\n")
    return Sheet(source.name, lines, _separator(lines))


def _last_lines(lines: list[str]) -> list[str]:
    """Some of the data, from the end upward, because a title may hold anything."""
    filled = (line for line in reversed(lines) if line.strip(" \t,;|") and not _COMMENT.match(line))
    return list(islice(filled, _SAMPLED_LINES))


def _separator(lines: list[str]) -> str:
    """The first of the usual ones that most rows have. Of two rows, the upper may be a title."""
    bare = [_QUOTED.sub("", line).strip() for line in _last_lines(lines)]
    if len(bare) == 2:
        bare.pop()
    return next((mark for mark in "\t;|, " if 2 * sum(mark in line for line in bare) > len(bare)), ",")


def _plain_number(cell: str) -> float | None:
    try:
        return float(cell.replace(",", ".").replace("−", "-"))
    except ValueError:
        return None


def _folded(word: str) -> str:
    """One spelling for all cases and Unicode forms of a word."""
    return unicodedata.normalize("NFKC", word).casefold()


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


def finite_numbers(array: Any, path: PathLike) -> NDArray[Any]:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub" or not array.size:
        raise error("unreadable", "this is not an array of numbers", path)
    if not np.isfinite(array).all():
        raise error("unreadable", "this array holds a number that is not finite", path)
    return array


@dataclass(frozen=True)
class Numbers:
    """The array in a file. For a CSV file, `lines` has each row's line, and `header` any names of the columns.

    `words` has, for each column of words, those words in order. `values` holds their places in that order.
    """

    name: str
    values: NDArray[Any]
    header: Sequence[str] = ()
    lines: Sequence[int] = ()
    words: dict[int, list[str]] = field(default_factory=dict)

    @property
    def width(self) -> int:
        return self.values.shape[1] if self.values.ndim == 2 else 0

    def column(self, wanted: str | int) -> int:
        """By its name in any case, or by its number from 0. Negative numbers count from the end."""
        if (named := self._named([_folded(str(wanted))])) is not None:
            return named
        if re.fullmatch(r"-?\d{1,9}", str(wanted)) and -self.width <= int(wanted) < self.width:
            return int(wanted) % self.width
        choices = ", ".join(self.header) or f"0 to {self.width - 1}"
        raise error("bad-argument", f"there is no column `{wanted}` among {choices}", self.name)

    def label_column(self) -> int | None:
        """The column that the header calls by one of `LABEL_NAMES`."""
        return self._named(LABEL_NAMES)

    def _named(self, names: Sequence[str]) -> int | None:
        found = [at for at, name in enumerate(self.header) if _folded(name) in names]
        if len(found) > 1:
            both = " and ".join(f"{at} (`{self.header[at]}`)" for at in found[:2])
            raise error("bad-argument", f"the columns {both} could each be meant; choose one by its number", self.name)
        return found[0] if found else None

    def column_name(self, column: int) -> str:
        return self.header[column] if self.header else str(column)


def read_numbers(path: PathLike, allow_words: bool = False) -> Numbers:
    """The array in an `.npy` file, or the rows of a CSV file."""
    if plain_name(path).suffix.lower() == ".npy":
        return Numbers(str(path), read_array(io.BytesIO(read_bytes(path)), path))
    sheet = read_sheet(path)
    header, first = _start_of_data(sheet)
    if sheet.width == 1 and _EMPTY_CELL in sheet.lines[first.line :]:
        raise sheet.error(sheet.lines.index(_EMPTY_CELL, first.line) + 1, "a cell is empty")
    # pandas and R write their row names in a first column that has no name.
    skipped = 1 if header and not header[0] else 0
    if not skipped and (plain := _plain_table(sheet, header, first)):
        return plain
    width = sheet.width

    def data_rows() -> Iterator[_Row]:
        for line, cells in sheet.rows():
            if line >= first.line:
                if len(cells) != width:
                    message = f"this row has {plural(len(cells), 'filled cell')}, but the table has {width} columns"
                    raise sheet.error(line, message)
                yield _Row(line, cells[skipped:])

    places = _word_places(data_rows(), first.cells[skipped:]) if allow_words else {}
    read = {row.line: _numbers(sheet, row, places) for row in data_rows()}
    words = {column: list(words) for column, words in places.items()}
    return Numbers(sheet.name, np.array(list(read.values())), header[skipped:], list(read), words)


def _start_of_data(sheet: Sheet) -> tuple[list[str], _Row]:
    """The header, if there is one, and the first row of data. A title has another width than the table."""
    rows = islice(sheet.rows(), _titles_of_one_column(sheet), None)
    above: list[_Row] = []
    for row in rows:
        if len(row.cells) == sheet.width:
            break
        above.append(row)
    else:
        raise sheet.error(None, "there is no row of numbers in this file")
    has_header = _is_header(row.cells)
    for title in above:
        values = list(map(_is_value, title.cells))
        if all(values) or (any(values) and not has_header):
            return [], title
    if has_header:
        if (first := next(rows, None)) is None:
            raise sheet.error(None, "there is no row of numbers in this file")
        return row.cells, first
    if row.cells == list(map(str, range(sheet.width))) and sheet.width > 2 and next(rows, None):
        raise sheet.error(row.line, "this row could be data or a header of column numbers", "add a header of names")
    if above and sheet.separator != " " and above[-1].line == row.line - 1 and len(above[-1].cells) > sheet.width:
        raise sheet.error(row.line, f"this row has {sheet.width} filled cells, and the header has more")
    commented = sheet.commented_cells(row.line - 1)
    return commented if len(commented) == sheet.width and _is_header(commented) else [], row


def _titles_of_one_column(sheet: Sheet) -> int:
    """These have the table's own width, so only a blank line tells them from its header."""
    if sheet.width != 1:
        return 0
    top = list(takewhile(lambda row: _is_header(row.cells), sheet.rows()))
    return len(top) - 1 if len(top) > 1 and top[-1].line > top[-2].line + 1 else 0


def _is_value(cell: str) -> bool:
    return _plain_number(cell) is not None or bool(_MISSING.fullmatch(cell))


def _is_header(cells: list[str]) -> bool:
    """Most cells are words, and none is a number, unless they count the columns beside a label, as pandas does."""
    named = [cell for cell in cells if _folded(cell) in LABEL_NAMES]
    if numbers := [cell for cell in cells if _plain_number(cell) is not None]:
        return bool(named) and numbers == list(map(str, range(len(numbers))))
    words = sum(any(map(str.isalpha, cell)) and not _is_value(cell) for cell in cells)
    return 2 * words > len(cells) - cells[:1].count("")


def _plain_table(sheet: Sheet, header: list[str], first: _Row) -> Numbers | None:
    """NumPy is many times faster, but knows no decimal comma or empty cell, and cannot name a fault's line."""
    lines = sheet.lines[first.line - 1 :]
    if sheet.separator == ";" and any("." in line for line in lines):
        marked = filter(_WITH_MARK.fullmatch, first.cells)
        if all(map(_MAY_BE_THOUSANDS.fullmatch, marked)):
            return None
    with suppress(ValueError):
        separator = sheet.separator.strip(" ") or None
        values = np.loadtxt(lines, comments=None, delimiter=separator, quotechar='"', ndmin=2)
        filled = [number for number, line in enumerate(lines, first.line) if line.strip()]
        if values.shape == (len(filled), sheet.width) and np.isfinite(values).all():
            return Numbers(sheet.name, values, header, filled)
    return None


def _word_places(rows: Iterable[_Row], first: list[str]) -> dict[int, dict[str, int]]:
    """For each column that holds words and no number, the alphabetical place of each word."""
    found = {column: set[str]() for column, cell in enumerate(first) if not _is_value(cell)}
    for row in rows if found else ():
        for column, words in found.items():
            if not _MISSING.fullmatch(row.cells[column]):
                words.add(_folded(row.cells[column]))
    return {
        column: {word: place for place, word in enumerate(sorted(words))}
        for column, words in found.items()
        if not any(map(_is_value, words))
    }


def _numbers(sheet: Sheet, row: _Row, places: dict[int, dict[str, int]]) -> NDArray[Any]:
    numbers = [
        places[column].get(_folded(cell)) if column in places else sheet.number(cell)
        for column, cell in enumerate(row.cells)
    ]
    if None in numbers:
        cell = row.cells[numbers.index(None)]
        if not cell:
            raise sheet.error(row.line, "a cell is empty")
        if _MISSING.fullmatch(cell):
            raise sheet.error(row.line, f"`{cell}` marks a missing value", "fill it in, or take the row out")
        hint = None if any(map(_is_value, row.cells)) else "a table has one header; start other lines of text with `#`"
        raise sheet.error(row.line, f"`{cell[:_SHOWN_LETTERS]}` is not a number", hint)
    if not np.isfinite(values := np.array(numbers, float)).all():
        raise sheet.error(row.line, "this row holds a number that is not finite")
    return values
