"""Keeping a browser's text editor and the document's text the same, while either may change at any moment.

The editor sends each of its edits at once. The mirror knows exactly what the editor held, so it can move that edit past
whatever has reached the document meanwhile, as in differential synchronisation (Fraser, 2009). The editor takes the
mirror's corrections only when none of its own edits is on the way, and says so. Browsers count in UTF-16 units.
"""

from typing import NamedTuple

import numpy as np


class Splice(NamedTuple):
    start: int
    end: int
    inserted: str

    def applied_to(self, text: str) -> str:
        return text[: self.start] + self.inserted + text[self.end :]


def difference(old: str, new: str) -> Splice:
    """The shortest splice that makes `new` of `old`."""
    before, after = (np.frombuffer(text.encode("utf-32-le"), np.uint32) for text in (old, new))
    start = _common_start(before, after)
    tail = _common_start(before[start:][::-1], after[start:][::-1])
    return Splice(start, len(old) - tail, new[start : len(new) - tail])


def _common_start(first: np.ndarray, second: np.ndarray) -> int:
    length = min(len(first), len(second))
    differs = first[:length] != second[:length]
    return int(differs.argmax()) if differs.any() else length


class Correction(NamedTuple):
    """For an editor that has sent `after` messages."""

    after: int
    splice: Splice


class Mirror:
    """Of one editor, which starts empty, and takes no keys before its first correction."""

    def __init__(self) -> None:
        self._held = ""
        self._received = 0
        self._offered: str | None = None

    def correction(self, text: str) -> Correction | None:
        """What the editor must do to show this text. None if it does, or has yet to answer."""
        if self._offered is not None or (text == self._held and self._received):
            return None
        self._offered = text
        start, end, inserted = difference(self._held, text)
        return Correction(self._received, Splice(_units(self._held[:start]), _units(self._held[:end]), inserted))

    def corrected(self) -> None:
        assert self._offered is not None
        self._held, self._offered = self._offered, None
        self._received += 1

    def edited(self, splice: Splice, text: str) -> str:
        """The document's `text` with the editor's edit. An edit within what another has just changed is dropped."""
        units = self._held.encode("utf-16-le")
        start, end = (len(units[: 2 * place].decode("utf-16-le")) for place in splice[:2])
        theirs = difference(self._held, text)
        shift = len(text) - len(self._held)
        self._held, self._offered = Splice(start, end, splice.inserted).applied_to(self._held), None
        self._received += 1
        if end <= theirs.start:
            return Splice(start, end, splice.inserted).applied_to(text)
        if start >= theirs.end:
            return Splice(start + shift, end + shift, splice.inserted).applied_to(text)
        return text


def _units(text: str) -> int:
    return len(text.encode("utf-16-le")) // 2
