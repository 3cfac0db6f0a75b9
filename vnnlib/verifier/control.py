"""The options of a run, its deadline, and what it tells the user meanwhile."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass

from vnnkit.diagnostics import error, plural
from vnnkit.stopping import StoppedError

METHODS = ("auto", "complete", "mixed", "over-approx")


def neurons_to_split(method: str, refine: int) -> int | None:
    """In each layer, or None to choose the search freely."""
    if method not in METHODS or refine < 0:
        raise error("bad-argument", f"the method must be one of {', '.join(METHODS)}, and `refine` not negative")
    return {"auto": None, "complete": 2**62, "mixed": refine, "over-approx": 0}[method]


@dataclass
class Control:
    """`refined` is the number of neurons a layer that stars split, or None to choose the search freely.

    With `records`, searches keep the details of their trees. `task` names the work that follows the search.
    """

    deadline: float
    jobs: int
    attack: bool
    refined: int | None
    notify: Callable[[str], None] = lambda _: None
    stop: Callable[[], bool] = bool
    records: bool = False
    bound: float = math.nan
    parts: int = 0
    task: str | None = None

    def seconds_left(self) -> float:
        return -1.0 if self.stop() else self.deadline - time.monotonic()

    def is_over(self) -> bool:
        return self.seconds_left() < 0

    def check(self) -> None:
        if self.is_over():
            raise StoppedError

    def state(self) -> str:
        """How far the search has come."""
        parts = plural(self.parts, "open part")
        if math.isfinite(self.bound):
            return f"{parts}; the lowest bound is {self.bound:.3g}, and a proof needs it above 0"
        return parts if self.parts else "no bound yet"
