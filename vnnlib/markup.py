"""Pieces of HTML that need no script and no other file, for pages and notebooks."""

import base64
import math
import struct
import zlib
from collections.abc import Iterable, Mapping, Sequence, Sized
from html import escape
from itertools import islice
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vnnkit.diagnostics import Finding

Array = NDArray[Any]

_MOST_SHOWN = 20
_LEAST_FLAT_IMAGE = 256
_LOWERED, _UNCHANGED, _RAISED = np.array([[33, 102, 172], [247, 247, 247], [178, 24, 43]]) / 255


class Html(str):
    """Text that is markup already. All other text is escaped."""


class Numeral(str):
    """A number that is formatted already."""


def text(value: object) -> str:
    if isinstance(value, Html):
        return value
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, int):
        return f"{value:,}" if abs(value) >= 10_000 else str(value)
    if isinstance(value, float):
        return f"{value:.6g}"
    return "–" if value is None else escape(str(value))


def table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> Html:
    """Columns of numbers are aligned to the right."""
    listed = list(rows)
    is_numeric = [any(isinstance(row[at], int | float | Numeral) for row in listed) for at in range(len(headings))]
    classes = [' class="number"' if numeric else "" for numeric in is_numeric]

    def line(tag: str, cells: Sequence[object]) -> str:
        pairs = zip(classes, cells, strict=True)
        return "<tr>" + "".join(f"<{tag}{kind}>{text(cell)}</{tag}>" for kind, cell in pairs) + "</tr>\n"

    body = "".join(line("td", cells) for cells in listed)
    return Html(f"<table><thead>{line('th', headings)}</thead><tbody>{body}</tbody></table>")


def headline(word: str, remark: str) -> Html:
    return Html(f"<p><b>{text(word)}</b>: {text(remark)}</p>")


def findings(found: Sequence[Finding]) -> Html:
    rows = ([finding.severity, finding.code, finding.place or None, finding.message] for finding in found)
    return table(["Severity", "Code", "Where", "Message"], rows) if found else Html()


class Displayed:
    """A result that a notebook shows as tables of its JSON."""

    def to_json(self) -> dict[str, Any]:
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return f"<p><b>{type(self).__name__}</b></p>{_outline(self.to_json())}"


def _outline(data: object) -> Html:
    """Long lists are cut short."""
    if not isinstance(data, Mapping | list | tuple):
        return Html(text(data))
    shown: list[Any] = list(islice(data.items() if isinstance(data, Mapping) else data, _MOST_SHOWN))
    more = f" … and {len(data) - len(shown):,} more" if len(data) > len(shown) else ""
    if isinstance(data, Mapping):
        left = 'style="text-align:left;vertical-align:top"'
        filled = ((key, value) for key, value in shown if _is_filled(value))
        lines = (f"<tr><th {left}>{text(key)}</th><td {left}>{_outline(value)}</td></tr>" for key, value in filled)
        return Html(f"<table>{''.join(lines)}</table>{more}")
    if shown and all(isinstance(row, Mapping) for row in shown):
        columns = [key for key in shown[0] if any(_is_filled(row.get(key)) for row in shown)]
        return Html(table(columns, ([_outline(row.get(key)) for key in columns] for row in shown)) + more)
    return Html(", ".join(map(_outline, shown)) + more)


def _is_filled(value: object) -> bool:
    return len(value) > 0 if isinstance(value, Sized) else value is not None


def image_shape(shape: Sequence[int]) -> tuple[int, ...] | None:
    """The shape without its ones, if that looks like an image. A flat square of 16 by 16 or more does."""
    sizes = tuple(size for size in shape if size > 1)
    if len(sizes) == 1 and sizes[0] >= _LEAST_FLAT_IMAGE and math.isqrt(sizes[0]) ** 2 == sizes[0]:
        return math.isqrt(sizes[0]), math.isqrt(sizes[0])
    is_grey = len(sizes) == 2 and min(sizes) > 4
    is_colour = len(sizes) == 3 and 3 in (sizes[0], sizes[2])
    return sizes if is_grey or is_colour else None


def pixels(values: Array, least: float, most: float) -> Array:
    """An array that has an `image_shape`, as (height, width) or (height, width, 3), from 0 to 1."""
    image = np.reshape(values, image_shape(values.shape) or ())
    if image.ndim == 3 and image.shape[2] != 3:
        image = np.moveaxis(image, 0, -1)
    return np.clip((image - least) / (most - least or 1), 0, 1)


def change_pixels(change: Array) -> Array:
    """Red where a value rose and blue where it fell, by the channel that changed most."""
    reach = float(np.abs(change).max()) or 1.0
    signed = 2 * pixels(change, -reach, reach) - 1
    if signed.ndim == 3:
        signed = np.take_along_axis(signed, np.abs(signed).argmax(axis=2, keepdims=True), axis=2)[..., 0]
    share = np.abs(signed)[..., None]
    return np.asarray((1 - share) * _UNCHANGED + share * np.where(signed[..., None] > 0, _RAISED, _LOWERED))


def picture(image: Array, description: str, width: int = 112) -> Html:
    """From `pixels`."""
    data = base64.b64encode(_png(image)).decode()
    look = f'width="{width}" style="image-rendering:pixelated"'
    return Html(f'<img src="data:image/png;base64,{data}" alt="{escape(description)}" {look}>')


def _png(image: Array) -> bytes:
    """Eight bits a channel, grey or RGB. Each row starts with a zero, for "no filter"."""
    height, width = image.shape[:2]
    rows = np.pad((255 * image).round().astype(np.uint8).reshape(height, -1), ((0, 0), (1, 0)))
    header = struct.pack(">IIBBBBB", width, height, 8, 2 if image.ndim == 3 else 0, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(rows.tobytes()), b"IEND")
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)
