"""Interval bounds on a graph while it is being built, and where in it a NaN may arise.

A node's range holds each value that the model can give it, except NaN. A NaN arises only at a node whose range is not
finite: by an overflow, an infinite constant, or a function outside its domain. But it outlives that range, since
the next tanh has finite bounds again. `suspects` keeps track of such nodes.
"""

import numpy as np

from vnnkit.verifier.network.graph import SILENT, Affine, Node, Range, Unary, input_range
from vnnkit.verifier.network.operators import Watch
from vnnkit.verifier.network.rounding import Array


class Intervals:
    """Ranges are computed when they are first asked for. `was_asked` says whether any has been."""

    def __init__(self, source: Node, lower: Array, upper: Array) -> None:
        self._ranges: dict[Node, Range] = {source: input_range(lower, upper)}
        self._suspects: dict[Node, tuple[Node, ...]] = {source: ()}
        self._poles: set[Node] = set()
        self.was_asked = False

    def of(self, node: Node) -> Range:
        self.was_asked = True
        for each in self._missing(node):
            with np.errstate(all="ignore"):
                self._ranges[each] = each.range(self._ranges)
            self._suspects[each] = self._find_suspects(each)
            if self._leaves_domain(each) or not self._poles.isdisjoint(each.sources):
                self._poles.add(each)
        return self._ranges[node]

    def suspects(self, node: Node) -> tuple[Node, ...]:
        """Nodes such that, on any part of the box where all their ranges are finite, this one is not NaN."""
        self.of(node)
        return self._suspects[node]

    def may_meet_pole(self, node: Node) -> bool:
        """Whether it may depend on a value such as 1 / 0, which tells 0.0 from -0.0."""
        self.of(node)
        return node in self._poles

    def _missing(self, node: Node) -> list[Node]:
        """The node and its ancestors that have no range yet, each after its sources."""
        found, stack = set(), [node]
        while stack:
            if (each := stack.pop()) not in self._ranges and each not in found:
                found.add(each)
                stack += each.sources
        return sorted(found, key=lambda each: each.serial)

    def _find_suspects(self, node: Node) -> tuple[Node, ...]:
        if isinstance(node, Affine) and any(isinstance(operator, Watch) for _, operator in node.terms):
            return (node,)
        inherited = tuple(dict.fromkeys(each for source in node.sources for each in self._suspects[source]))
        may_overflow = node.noise != SILENT and not np.isfinite(self._ranges[node].slack).all()
        is_infinite = isinstance(node, Affine) and not np.isfinite(node.bias).all()
        return (*inherited, node) if may_overflow or is_infinite or self._leaves_domain(node) else inherited

    def _leaves_domain(self, node: Node) -> bool:
        if not isinstance(node, Unary) or node.activation.undefined is None:
            return False
        entering = self._ranges[node.source]
        return bool(node.activation.undefined(entering.lower, entering.upper).any())
