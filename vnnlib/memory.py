"""Keeping a job within a limit of memory.

Steps that allocate a great deal at once call `reserve` first. Whoever waits for the job calls `MemoryLimit.check` now
and then, which catches growth in small steps.
"""

import resource
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

GIGABYTE = 10**9
USUAL_GIGABYTES = 4.0
# What is kept free for the steps between two checks.
_HEADROOM = 0.1
# On Linux the peak is in kilobytes, and on macOS in bytes.
_PEAK_UNIT = 1 if sys.platform == "darwin" else 1024

_limit: ContextVar["MemoryLimit | None"] = ContextVar("memory_limit", default=None)


class MemoryLimitError(MemoryError):
    """Its text is a reason that a user can read."""


class MemoryLimit:
    """What the process holds when the job starts does not count, so the job may be part of a larger program."""

    def __init__(self, gigabytes: float) -> None:
        self._gigabytes, self._room = gigabytes, (1 - _HEADROOM) * gigabytes * GIGABYTE
        # The peak so far is far quicker to ask for, and it is close to the present size unless it is large.
        peak = _peak()
        self._before = peak if peak < _HEADROOM * self._room else _resident()

    def check(self, further_bytes: int = 0) -> None:
        most = self._before + self._room - further_bytes
        if _peak() > most and _resident() > most:
            remedy = "`verify`, `certify`, `run` and `audit` allow more with `--memory`"
            raise MemoryLimitError(f"this needs more than {self._gigabytes:g} GB of memory; {remedy}")

    @contextmanager
    def applied(self) -> Iterator[None]:
        token = _limit.set(self)
        try:
            yield
        finally:
            _limit.reset(token)


def reserve(further_bytes: int) -> None:
    """Raises if the job's limit leaves no room for them. It does nothing for a job without a limit."""
    if (limit := _limit.get()) is not None:
        limit.check(further_bytes)


def _peak() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * _PEAK_UNIT


def _resident() -> int:
    import psutil

    return int(psutil.Process().memory_info().rss)
