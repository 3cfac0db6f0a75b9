"""Sharing work between threads. NumPy and the compiled code release the interpreter's lock."""

import threading
from collections.abc import Callable, Iterable, Sequence
from contextvars import copy_context
from typing import Generic, Protocol, TypeVar

import numpy as np

from vnnkit.verifier.problem import Deadline

T = TypeVar("T")
R = TypeVar("R")


class WorkList(Protocol[T]):
    def __len__(self) -> int: ...

    def pop(self) -> T: ...

    def extend(self, items: Iterable[T], /) -> None: ...


class _Workers(Generic[T]):
    """The calling thread works too. Another one starts only when there is an item for it."""

    def __init__(
        self, items: WorkList[T], step: Callable[[T], Iterable[T]], deadline: Deadline, until: Callable[[], bool]
    ) -> None:
        self._items, self._step, self._deadline, self._until = items, step, deadline, until
        self._changed = threading.Condition()
        self._busy = 0
        self.helpers: list[threading.Thread] = []
        self.faults: list[BaseException] = []

    def work(self) -> None:
        try:
            with np.errstate(all="ignore"):
                while taken := self._take():
                    self._deadline.check()
                    made = list(self._step(taken.pop()))
                    with self._changed:
                        self._items.extend(made)
                        self._busy -= 1
                        self._changed.notify_all()
        except BaseException as fault:
            with self._changed:
                self.faults.append(fault)
                self._changed.notify_all()

    def _take(self) -> list[T]:
        """One item, or none once the work is over."""
        with self._changed:
            self._changed.wait_for(lambda: self.faults or len(self._items) or not self._busy)
            if self.faults or not len(self._items) or self._until():
                return []
            self._busy += 1
            item = self._items.pop()
            if len(self._items) and len(self.helpers) + 1 < self._deadline.jobs:
                # The context tells each `checkpoint` when to stop.
                self.helpers.append(threading.Thread(target=copy_context().run, args=[self.work], daemon=True))
                self.helpers[-1].start()
            return [item]


def drain(
    items: WorkList[T], step: Callable[[T], Iterable[T]], deadline: Deadline, until: Callable[[], bool] = bool
) -> None:
    """Take items, and put back what `step` makes of them, until none is left or `until` says so.

    The first exception ends all threads.
    """
    workers = _Workers(items, step, deadline, until)
    workers.work()
    for helper in workers.helpers:
        helper.join()
    try:
        if workers.faults:
            raise workers.faults[0]
    finally:
        # A fault's traceback holds the workers, and that cycle would keep all the items in memory.
        workers.faults.clear()


def spread(function: Callable[[T], R], items: Sequence[T], deadline: Deadline) -> list[R]:
    """`map`, on all threads."""
    results: dict[int, R] = {}

    def step(position: int) -> list[int]:
        results[position] = function(items[position])
        return []

    drain(list(reversed(range(len(items)))), step, deadline)
    return [results[position] for position in range(len(items))]


def pieces(count: int, most: int) -> list[slice]:
    """Nearly equal slices of at most that length."""
    ends = np.linspace(0, count, 1 + -(-count // max(most, 1))).round().astype(int).tolist()
    return list(map(slice, ends[:-1], ends[1:]))
