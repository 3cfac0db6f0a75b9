"""Stopping long work once its caller no longer waits for it.

Python cannot end a thread from outside. So loops that can run for long call `checkpoint`, which costs almost nothing,
and does nothing at all outside `stopping_when`.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_POLL_SECONDS = 0.1
_should_stop: ContextVar[Callable[[], bool] | None] = ContextVar("should_stop", default=None)


class StoppedError(Exception):
    """Time is up, or the caller has gone."""


@contextmanager
def stopping_when(should_stop: Callable[[], bool]) -> Iterator[None]:
    token = _should_stop.set(should_stop)
    try:
        yield
    finally:
        _should_stop.reset(token)


def checkpoint() -> None:
    should_stop = _should_stop.get()
    if should_stop is not None and should_stop():
        raise StoppedError


@contextmanager
def interrupted_by(interrupt: Callable[[], None]) -> Iterator[None]:
    """For a long call into a library, which another thread can end by calling `interrupt`."""
    should_stop, done = _should_stop.get(), threading.Event()

    def watch(should_stop: Callable[[], bool]) -> None:
        while not done.wait(_POLL_SECONDS):
            if should_stop():
                interrupt()

    if should_stop is not None:
        threading.Thread(target=watch, args=[should_stop], daemon=True).start()
    try:
        yield
    finally:
        done.set()
    checkpoint()
