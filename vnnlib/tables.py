"""Tables as people save them: with any usual separator, blank rows, and perhaps a title or header."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vnnkit.diagnostics import VnnkitError, error
from vnnkit.files import PathLike, plain_name, read_bytes, read_source

_QUOTED = re.compile(r'"[^"]*"')
_SAMPLED_LINES = 20


@dataclass(frozen=True)
class Sheet:
    name: str
    text: str
    separator: str

    def rows(self) -> list[tuple[int, list[str]]]:
        """The line and the trimmed cells of each row that is neither blank nor a `#` comment."""
        text = self.text.replace("\t", " ") if self.separator == " " else self.text
        reader = csv.reader(io.StringIO(text, newline=None), delimiter=self.separator, skipinitialspace=True)
        rows = []
        try:
            for row in reader:
                cells = [cell.strip() for cell in row]
                while cells and not cells[-1]:
                    cells.pop()
                if cells and not cells[0].startswith("#"):
                    rows.append((reader.line_num, cells))
        except csv.Error as fault:
            raise self.error(reader.line_num, f"this is not CSV: {fault}") from None
        return rows

    def number(self, cell: str) -> float | None:
        """Where commas do not separate cells, a comma is the decimal mark."""
        try:
            return float(cell if self.separator == "," else cell.replace(",", "."))
        except ValueError:
            return None

    def error(self, line: int | None, message: str, hint: str | None = None) -> VnnkitError:
        return error("csv-row", message, self.name, line=line, hint=hint)


def read_sheet(path: PathLike) -> Sheet:
    source = read_source(path)
    try:
        text = source.text.decode()
    except UnicodeDecodeError as fault:
        raise source.error("not-text", fault.start, "this is not UTF-8 text; save it as UTF-8") from None
    # The last lines, because a title may hold any punctuation.
    lines = [_QUOTED.sub("", line).strip() for line in text.rstrip().rsplit("\n", _SAMPLED_LINES)[-_SAMPLED_LINES:]]
    lines = [line for line in lines if line and not line.startswith("#")]
    common = [mark for mark in "\t;|, " if 2 * sum(mark in line for line in lines) > len(lines) - (len(lines) == 2)]
    return Sheet(source.name, text, common[0] if common else ",")


def format_rows(rows: Iterable[Sequence[object]]) -> str:
    stream = io.StringIO()
    csv.writer(stream, lineterminator="\n").writerows(rows)
    return stream.getvalue()


def inert_path(path: str) -> str:
    """The same path, which a spreadsheet would not take for a formula, nor a program for an option."""
    return f"./{path}" if path.startswith(tuple("=+-@\t\r")) else path


def read_numbers(path: PathLike) -> tuple[NDArray[Any], list[str]]:
    """The array in an `.npy` file, or the rows of a CSV file, and the names in its header if it has one."""
    if plain_name(path).suffix.lower() == ".npy":
        try:
            return finite_numbers(np.load(io.BytesIO(read_bytes(path))), path), []
        except (ValueError, EOFError, OSError, MemoryError) as fault:
            raise error("unreadable", f"this is not an array of numbers: {fault}", path) from None
    sheet = read_sheet(path)
    rows = sheet.rows()
    first = next((at for at, (_, cells) in enumerate(rows) if _is_data(sheet, cells)), None)
    if first is None:
        raise sheet.error(None, "there is no row of numbers in this file")
    header, rows = rows[first - 1][1] if first else [], rows[first:]
    width = len(rows[0][1])
    if rows[0][1] == list(map(str, range(width))) and width > 2 and len(rows) > 1 and not header:
        raise sheet.error(rows[0][0], "this row could be data or a header of column numbers", "add a header of names")
    values = np.empty((len(rows), width))
    for at, (line, cells) in enumerate(rows):
        if len(cells) != width:
            raise sheet.error(line, f"this row has {len(cells)} cells, but the first has {width}")
        numbers = list(map(sheet.number, cells))
        if None in numbers:
            raise sheet.error(line, f"`{cells[numbers.index(None)][:40]}` is not a number")
        values[at] = numbers
    if len(bad := np.flatnonzero(~np.isfinite(values).all(axis=1))):
        raise sheet.error(rows[bad[0]][0], "this row holds a number that is not finite")
    return values, header if len(header) == width else []


def _is_data(sheet: Sheet, cells: list[str]) -> bool:
    """A row that is mostly numbers is data with a slip, not a header."""
    return 2 * sum(sheet.number(cell) is not None for cell in cells) >= len(cells)


def finite_numbers(array: Any, path: PathLike) -> NDArray[Any]:
    if not isinstance(array, np.ndarray) or array.dtype.kind not in "fiub" or not array.size:
        raise error("unreadable", "this is not an array of numbers", path)
    if not np.isfinite(array).all():
        raise error("unreadable", "this array holds a number that is not finite", path)
    return array
