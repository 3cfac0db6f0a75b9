"""What the engine is asked, and what a search may ask of its caller."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple, Protocol

import numpy as np

from vnnkit.verifier.network.domain import NormBall
from vnnkit.verifier.network.graph import Graph, Node
from vnnkit.verifier.network.rounding import Array, gamma, size_of
from vnnkit.verifier.results import Found, Open, Result

# With no more free inputs than this, splitting them pays.
FEW_INPUTS = 16


def varies(lower: Array, upper: Array) -> Array:
    """Which inputs are free. The others are fixed: their two bounds are at most a few float64 roundings apart."""
    width = upper - lower
    return np.asarray((width > gamma(0) * size_of(lower, upper)) | np.isposinf(width))


@dataclass(frozen=True)
class Problem:
    """Is there a case `c`, and an input in its box `box_of[c]`, whose outputs are all at most `limits[:, c]`?

    `lower` and `upper` are (inputs, boxes), and `limits` is (outputs, cases). `cases` has the number by which a proof
    names each case. A limit may lie one float below a strict bound: a proof either compares it with one float, or pads
    it by more than that. If there is a `ball`, only inputs within it matter.
    """

    graph: Graph
    lower: Array
    upper: Array
    box_of: Array
    limits: Array
    cases: Array
    ball: NormBall | None = None

    def __len__(self) -> int:
        return len(self.box_of)

    def take(self, chosen: Array | slice) -> "Problem":
        """The cases at these positions, or under this mask."""
        boxes, box_of = np.unique(self.box_of[chosen], return_inverse=True)
        return replace(
            self,
            lower=self.lower[:, boxes],
            upper=self.upper[:, boxes],
            box_of=box_of,
            limits=self.limits[:, chosen],
            cases=self.cases[chosen],
        )

    def hull(self) -> tuple[Array, Array]:
        """The box around all the boxes, as two arrays of (inputs, 1)."""
        return self.lower.min(axis=1, keepdims=True), self.upper.max(axis=1, keepdims=True)


class Subdomain(NamedTuple):
    """A part of the search: a box, and bounds on what enters each activation. All arrays are (elements, 1)."""

    lower: Array
    upper: Array
    entering: Mapping[Node, tuple[Array, Array]]


class Deadline(Protocol):
    """When some work must end, and how many threads it may use until then."""

    jobs: int

    def check(self) -> None:
        """Raises once time is up. Work calls it often."""


class SearchContext(Deadline, Protocol):
    """What a search cannot do by itself, since it knows neither the model nor the query.

    `attack` says whether sampling and gradient descent are allowed, and `records` whether to keep the tree's details.
    With `needs_hints`, only those searches may run whose trees make a certificate.
    """

    attack: bool
    records: bool
    needs_hints: bool

    def offer(self, points: Array) -> Found | Open:
        """Try inputs that seem to solve the problem: (inputs, points), the best first. Return the result if final."""

    def settle(self, subdomain: Subdomain) -> Result:
        """Decide, in exact arithmetic, a part that floats cannot."""

    def report(self, bound: float, parts: int) -> None:
        """The lowest bound among the open parts, which a proof must lift above zero."""

    def notify(self, message: str) -> None: ...
