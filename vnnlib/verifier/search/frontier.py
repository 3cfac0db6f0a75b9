"""The open parts of a branch and bound search (Land and Doig, 1960), and the loop that empties them.

The invariant of every search here: each solution of the problem lies in some part of the frontier.
"""

import heapq
import itertools
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any, Generic, TypeVar

from vnnkit.verifier.problem import Deadline
from vnnkit.verifier.results import Found, Open, Outlook, Proved, Result, graver
from vnnkit.verifier.threads import drain

T = TypeVar("T")

BUDGET_SPENT = Open("the search was cut short", Outlook.UNFINISHED)


class Frontier(Generic[T]):
    """The part with the lowest `priority` comes first.

    Once the parts' sizes add up to more than `capacity`, new ones go on a stack and come out first. The search is then
    depth first, which bounds its memory.
    """

    def __init__(
        self, priority: Callable[[T], Any], size: Callable[[T], int] = lambda _: 0, capacity: float = float("inf")
    ) -> None:
        self._priority, self._size, self._capacity = priority, size, capacity
        self._heap: list[tuple[Any, int, T]] = []
        self._stack: list[T] = []
        self._held = 0
        self._last_taken: dict[int, Any] = {}
        self._arrivals = itertools.count()

    @staticmethod
    def depth_first() -> "Frontier[Any]":
        return Frontier(lambda _: 0, capacity=-1)

    def __len__(self) -> int:
        return len(self._heap) + len(self._stack)

    def extend(self, parts: Iterable[T]) -> None:
        for part in parts:
            if self._held > self._capacity:
                self._stack.append(part)
            else:
                self._held += self._size(part)
                heapq.heappush(self._heap, (self._priority(part), next(self._arrivals), part))

    def pop(self) -> T:
        if self._stack:
            return self._stack.pop()
        priority, _, part = heapq.heappop(self._heap)
        self._held -= self._size(part)
        self._last_taken[threading.get_ident()] = priority
        return part

    def lowest(self, default: Any) -> Any:
        """The lowest priority, the stack aside."""
        return self._heap[0][0] if self._heap else default

    def lowest_elsewhere(self, default: Any) -> Any:
        """As `lowest`, counting the part that each other thread took last, and at most `default`."""
        taken = (priority for thread, priority in self._last_taken.copy().items() if thread != threading.get_ident())
        return min(default, self.lowest(default), *taken)


@dataclass(frozen=True)
class Expansion(Generic[T]):
    """What became of a part. Each of its solutions lies in one of the `children`, or else is the subject of a result.

    So a part that is refuted has neither.
    """

    children: Sequence[T] = ()
    results: Sequence[Result] = ()


def branch_and_bound(
    frontier: Frontier[T],
    expand: Callable[[T], Expansion[T]],
    deadline: Deadline,
    claim: Proved,
    gives_up: Callable[[], bool] = bool,
) -> Result:
    """Expand parts on all threads. The result is the `claim` only if no part is left, and none stayed open."""
    endings: list[Found | Open] = []
    doubts: list[Open] = []

    def step(part: T) -> Sequence[T]:
        expansion = expand(part)
        for result in expansion.results:
            if isinstance(result, Proved):
                continue
            if isinstance(result, Found) or result.is_final:
                endings.append(result)
            elif result not in doubts:
                doubts.append(result)
        return expansion.children

    drain(frontier, step, deadline, until=lambda: bool(endings) or gives_up())
    if endings:
        return next((ending for ending in endings if isinstance(ending, Found)), endings[0])
    if len(frontier):
        return BUDGET_SPENT
    return reduce(graver, doubts) if doubts else claim
