"""The options of a run, its deadline, and what it tells the user meanwhile."""

import math
import os
import time
from collections.abc import Callable
from dataclasses import dataclass

METHODS = ("auto", "complete", "mixed", "over-approx")


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class StoppedError(Exception):
    """Time is up, or the caller has gone."""


@dataclass
class Control:
    """`refined` is the number of neurons a layer that stars split, or None to choose the search freely."""

    deadline: float
    jobs: int
    attack: bool
    refined: int | None
    notify: Callable[[str], None]
    bound: float = math.nan
    parts: int = 0

    def seconds_left(self) -> float:
        return self.deadline - time.monotonic()

    def check(self) -> None:
        if self.seconds_left() < 0:
            raise StoppedError

    def state(self) -> str:
        """How far the search has come."""
        parts = f"{self.parts:,} open part" + "s" * (self.parts != 1)
        if math.isfinite(self.bound):
            return f"{parts}; the lowest bound is {self.bound:.3g}, and a proof needs it above 0"
        return parts if self.parts else "no bound yet"
