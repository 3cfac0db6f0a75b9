"""The tree of a branch and bound proof (Bunel et al., 2018): where a search split, and what closed each leaf."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from vnnkit.verifier.network.graph import Unary
from vnnkit.verifier.network.rounding import Array


class InputSplit(NamedTuple):
    """Two children: `x[element] <= value`, then `x[element] >= value`, where `x` is the graph's input."""

    element: int
    value: float


class NeuronSplit(NamedTuple):
    """Two children: `z <= below`, then `z >= above`, where `z` enters this element of the node.

    `above` is `below`, or the next float where the activation jumps.
    """

    node: Unary
    element: int
    below: float
    above: float


class CaseSplit(NamedTuple):
    """One child for each group of cases. A case is an alternative of the formulas that hold at this point."""

    groups: Sequence[Array]


class ClauseSplit(NamedTuple):
    """One child for each way in which a formula of the query can hold. Each child numbers its cases afresh."""

    clause: Any
    options: Sequence[Any]


Split = InputSplit | NeuronSplit | CaseSplit | ClauseSplit


@dataclass(eq=False, slots=True)
class Tree:
    """A node, which stands for a part of the problem. It starts open, and is then either divided or closed.

    `method` names what closed a leaf. `hints` is whatever would help a checker here and below: multipliers, bounds.
    A search that does not record passes `UNRECORDED` around, which forgets all that it is told.
    """

    split: Split | None = field(default=None, repr=False)
    children: Sequence[Tree] = field(default=(), repr=False)
    method: str | None = None
    hints: dict[str, Any] = field(default_factory=dict, repr=False)

    @staticmethod
    def start(records: bool) -> Tree:
        return Tree() if records else UNRECORDED

    @property
    def is_recorded(self) -> bool:
        return self is not UNRECORDED

    def divide(self, split: Split, count: int = 2) -> Sequence[Tree]:
        """The new, open children."""
        if not self.is_recorded:
            return [self] * count
        self.split, self.children = split, [Tree() for _ in range(count)]
        return self.children

    def close(self, method: str, **hints: Any) -> None:
        if self.is_recorded:
            self.method = method
            self.hints.update(hints)

    def note(self, **hints: Any) -> None:
        if self.is_recorded:
            self.hints.update(hints)

    def graft(self, other: Tree) -> None:
        """Take over the finished tree of another search on this node's part."""
        if self.is_recorded:
            self.split, self.children, self.method = other.split, other.children, other.method
            self.hints.update(other.hints)

    def nodes(self) -> Iterator[Tree]:
        """This node and all below it, each before its children."""
        stack = [self]
        while stack:
            node = stack.pop()
            yield node
            stack += reversed(node.children)

    def is_closed(self) -> bool:
        return all(node.children or node.method for node in self.nodes())


UNRECORDED = Tree(method="unrecorded")
