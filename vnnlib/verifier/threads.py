"""Sharing work between threads. NumPy and the compiled code release the interpreter's lock."""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, Protocol, TypeVar

import numpy as np

from vnnkit.verifier.problem import Pacer

T = TypeVar("T")
R = TypeVar("R")


class Frontier(Protocol[T]):
    def __len__(self) -> int: ...

    def pop(self) -> T: ...

    def extend(self, items: Iterable[T], /) -> None: ...


class _Crew(Generic[T]):
    def __init__(self, frontier: Frontier[T], step: Callable[[T], Iterable[T]], pacer: Pacer) -> None:
        self._frontier, self._step, self._pacer = frontier, step, pacer
        self._changed = threading.Condition()
        self._busy = 0
        self.helpers: list[threading.Thread] = []
        self.faults: list[BaseException] = []

    def work(self) -> None:
        try:
            with np.errstate(all="ignore"):
                while taken := self._take():
                    self._pacer.check()
                    found = list(self._step(taken[0]))
                    with self._changed:
                        self._frontier.extend(found)
                        self._busy -= 1
                        self._changed.notify_all()
        except BaseException as fault:
            with self._changed:
                self.faults.append(fault)
                self._changed.notify_all()

    def _take(self) -> list[T]:
        with self._changed:
            self._changed.wait_for(lambda: self.faults or len(self._frontier) or not self._busy)
            if self.faults or not len(self._frontier):
                return []
            self._busy += 1
            item = self._frontier.pop()
            if len(self._frontier) and len(self.helpers) + 1 < self._pacer.jobs:
                self.helpers.append(threading.Thread(target=self.work, daemon=True))
                self.helpers[-1].start()
            return [item]


def drain(frontier: Frontier[T], step: Callable[[T], Iterable[T]], pacer: Pacer) -> None:
    """Take items, and put back what `step` makes of them, until none is left. The first exception ends all threads."""
    crew = _Crew(frontier, step, pacer)
    crew.work()
    for helper in crew.helpers:
        helper.join()
    try:
        if crew.faults:
            raise crew.faults[0]
    finally:
        # A fault's traceback holds the crew, and that cycle would keep the whole frontier in memory.
        crew.faults.clear()


def spread(function: Callable[[T], R], items: Sequence[T], pacer: Pacer) -> list[R]:
    results: dict[int, R] = {}

    def step(position: int) -> list[int]:
        results[position] = function(items[position])
        return []

    drain(list(reversed(range(len(items)))), step, pacer)
    return [results[position] for position in range(len(items))]


def pieces(count: int, most: int) -> list[slice]:
    """Nearly equal slices of at most that length."""
    ends = np.linspace(0, count, 1 + -(-count // max(most, 1))).round().astype(int).tolist()
    return list(map(slice, ends[:-1], ends[1:]))
