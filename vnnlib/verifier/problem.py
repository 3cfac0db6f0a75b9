"""What the engine is asked, and whom it answers."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from vnnkit.verifier.network.graph import Graph, Node
from vnnkit.verifier.network.rounding import Array

# With no more inputs than this, splitting them pays.
FEW_INPUTS = 16
COMPILING = "compiling the search; later runs reuse the result"


@dataclass(frozen=True)
class Problem:
    """Is there a case `c`, and an input in its box `box_of[c]`, whose outputs are all at most `limits[:, c]`?

    Boxes are the columns of `lower` and `upper`. A limit may lie one float below a strict bound: a proof either
    compares it with one float, or pads it by more than that.
    """

    graph: Graph
    lower: Array
    upper: Array
    box_of: Array
    limits: Array

    def __len__(self) -> int:
        return len(self.box_of)

    def take(self, cases: Array) -> "Problem":
        boxes, box_of = np.unique(self.box_of[cases], return_inverse=True)
        lower, upper = self.lower[:, boxes], self.upper[:, boxes]
        return replace(self, lower=lower, upper=upper, box_of=box_of, limits=self.limits[:, cases])

    def hull(self) -> tuple[Array, Array]:
        return self.lower.min(axis=1, keepdims=True), self.upper.max(axis=1, keepdims=True)


class Leaf(NamedTuple):
    """A part of the search that floats cannot settle: a box, and bounds on what enters each activation."""

    lower: Array
    upper: Array
    entering: Mapping[Node, tuple[Array, Array]]


class Pacer(Protocol):
    """How many threads some work may use, and when it must end."""

    jobs: int

    def check(self) -> None:
        """Called often, so that the work can be stopped by raising."""


class Referee(Pacer, Protocol):
    """A search that returns has refuted all but the leaves that it handed over. Any method may end it by raising."""

    attack: bool

    def offer(self, points: Array) -> None:
        """Inputs that seem to solve the problem, the best first."""

    def settle(self, leaf: Leaf) -> None: ...

    def report(self, bound: float, parts: int) -> None:
        """The lowest bound among the open parts, which a proof must lift above zero."""

    def notify(self, message: str) -> None: ...
