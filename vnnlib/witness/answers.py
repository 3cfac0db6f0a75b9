"""The first word of a result."""

import re

_FIRST_WORD = re.compile(rb"\s*([A-Za-z][\w-]*)[ \t]*(?=[\r\n(]|\Z)")
ANSWERS = ("sat", "unsat", "timeout", "unknown", "error")
_SYNONYMS = {"holds": "unsat", "violated": "sat", "timed-out": "timeout"}


def answer_of(word: str) -> str | None:
    """One of ANSWERS, for any word that tools use for it."""
    word = _SYNONYMS.get(word.strip().lower(), word.strip().lower())
    return word if word in ANSWERS else None


def split_answer(text: bytes) -> tuple[str | None, int]:
    """The word on a result's first line, if there is one, and the offset after it."""
    found = _FIRST_WORD.match(text)
    return (found[1].decode(), found.end()) if found else (None, 0)
