"""A network as an acyclic graph of flat vectors, with a rounding term on each node."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from vnnkit.stopping import checkpoint
from vnnkit.verifier.network.activations import Activation
from vnnkit.verifier.network.operators import Operator
from vnnkit.verifier.network.rounding import TINY, Array, gamma, size_of, widened

_SERIALS = itertools.count()


class Noise(NamedTuple):
    """A computed value is within `relative * (size of its terms) + absolute` of the exact one.

    Nothing is known where the size of its terms passes `ceiling`.
    """

    relative: float = 0.0
    absolute: float = 0.0
    ceiling: float = np.inf

    def at(self, magnitude: Array) -> Array:
        error = self.relative * magnitude + self.absolute
        return np.where(magnitude + error <= self.ceiling, error, np.inf)


SILENT = Noise()


class Range(NamedTuple):
    """Columns of bounds on a node, and of the size of its terms. `slack` covers its noise and our rounding."""

    lower: Array
    upper: Array
    magnitude: Array
    slack: Array


@dataclass(frozen=True, eq=False)
class Node:
    """A node without sources is the input.

    `noise` is part of the function's meaning. `jitter` is how the model really rounds, and no proof uses it.
    """

    size: int
    noise: Noise = field(default=SILENT, kw_only=True)
    jitter: Noise = field(default=SILENT, kw_only=True)
    serial: int = field(default_factory=_SERIALS.__next__, init=False)

    @property
    def sources(self) -> list[Node]:
        return []

    def reading(self, sources: Sequence[Node]) -> Node:
        """The same function of other sources."""
        return self

    def evaluate(self, values: Mapping[Node, Array], like: Array) -> Array:
        return like

    def magnitude(self, sizes: Mapping[Node, Array], own: Array) -> Array:
        """The size of the terms, given the sizes of the sources and of the result."""
        return own

    def range(self, ranges: Mapping[Node, Range]) -> Range:
        return ranges[self]


@dataclass(frozen=True, eq=False)
class Affine(Node):
    """The sum of its terms and its bias. `enclosure` has columns of lower and upper bounds that are known to hold."""

    terms: tuple[tuple[Node, Operator], ...]
    bias: Array
    enclosure: tuple[Array, Array] | None = field(default=None, kw_only=True)

    @property
    def sources(self) -> list[Node]:
        return [source for source, _ in self.terms]

    def reading(self, sources: Sequence[Node]) -> Affine:
        operators = [operator for _, operator in self.terms]
        return replace(self, terms=tuple(zip(sources, operators, strict=True)))

    @cached_property
    def fan_in(self) -> int:
        return sum(operator.fan_in for _, operator in self.terms)

    @cached_property
    def copies(self) -> Array:
        """Which elements only repeat a number, or its negative, and so never round."""
        return np.asarray(sum((operator.operations() for _, operator in self.terms), 1 * (self.bias != 0)) <= 1)

    def evaluate(self, values: Mapping[Node, Array], like: Array) -> Array:
        if not self.terms:
            return self.bias.astype(like.dtype).repeat(like.shape[1], axis=1)
        total = reduce(np.add, (operator.like(like).forward(values[source]) for source, operator in self.terms))
        total += self.bias.astype(like.dtype)
        return total

    def magnitude(self, sizes: Mapping[Node, Array], own: Array) -> Array:
        return sum((operator.absolute.forward(sizes[source]) for source, operator in self.terms), np.abs(self.bias))

    def range(self, ranges: Mapping[Node, Range]) -> Range:
        lower = upper = self.bias
        for source, operator in self.terms:
            least, most = operator.interval(ranges[source].lower, ranges[source].upper)
            lower, upper = lower + least, upper + most
        magnitude = self.magnitude({source: size_of(*ranges[source][:2]) for source in self.sources}, lower)
        # Rows that are pulled back through this node add up one product for each of its elements.
        repeats = max((operator.repeats for _, operator in self.terms), default=1)
        slack = gamma(self.fan_in + self.size * repeats) * magnitude + TINY
        noise = self.noise.at(magnitude) if self.noise != SILENT else 0.0
        reach = np.where(self.copies, 0.0, slack) + noise
        lower, upper = widened(lower, upper, reach)
        if self.enclosure is not None:
            lower, upper = np.maximum(lower, self.enclosure[0]), np.minimum(upper, self.enclosure[1])
        return Range(lower, upper, magnitude, slack + noise)


@dataclass(frozen=True, eq=False)
class Unary(Node):
    source: Node
    activation: Activation

    @property
    def sources(self) -> list[Node]:
        return [self.source]

    def reading(self, sources: Sequence[Node]) -> Unary:
        return replace(self, source=sources[0])

    def evaluate(self, values: Mapping[Node, Array], like: Array) -> Array:
        return self.activation.value(values[self.source])

    def range(self, ranges: Mapping[Node, Range]) -> Range:
        lower, upper = self.activation.image(ranges[self.source].lower, ranges[self.source].upper)
        magnitude = size_of(lower, upper)
        slack = gamma(self.size) * magnitude + TINY
        if self.noise == SILENT:
            return Range(*widened(lower, upper, np.zeros(1)), magnitude, slack)
        slack = slack + self.noise.at(magnitude)
        return Range(*widened(lower, upper, slack), magnitude, slack)


@dataclass(frozen=True, eq=False)
class Product(Node):
    """Element `i` is `left[i] * right[i]`."""

    left: Node
    right: Node

    @property
    def sources(self) -> list[Node]:
        return [self.left, self.right]

    def reading(self, sources: Sequence[Node]) -> Product:
        return replace(self, left=sources[0], right=sources[1])

    def evaluate(self, values: Mapping[Node, Array], like: Array) -> Array:
        return np.asarray(values[self.left] * values[self.right])

    def range(self, ranges: Mapping[Node, Range]) -> Range:
        """A product is extreme at a corner. Zero times an unbounded value is NaN, which `widened` makes unbounded."""
        corners = [x * y for x in ranges[self.left][:2] for y in ranges[self.right][:2]]
        lower, upper = reduce(np.minimum, corners), reduce(np.maximum, corners)
        magnitude = size_of(lower, upper)
        # Rounding keeps a product's sign, so each end moves only in proportion to itself.
        lower, upper = lower - gamma(0) * np.abs(lower), upper + gamma(0) * np.abs(upper)
        return Range(*widened(lower, upper, np.full(1, TINY)), magnitude, gamma(self.size) * magnitude + TINY)


def input_range(lower: Array, upper: Array) -> Range:
    magnitude = size_of(lower, upper)
    return Range(*widened(lower, upper, np.zeros(1)), magnitude, gamma(len(lower)) * magnitude + TINY)


def ancestors(nodes: Iterable[Node]) -> list[Node]:
    """The nodes and all that they depend on, each after its sources."""
    found, stack = set(), list(nodes)
    while stack:
        if (node := stack.pop()) not in found:
            found.add(node)
            stack += node.sources
    return sorted(found, key=lambda node: node.serial)


def add_to(totals: dict[Node, Array], node: Node, part: Array) -> None:
    totals[node] = totals[node] + part if node in totals else part


@dataclass(frozen=True, eq=False)
class Graph:
    input: Node
    output: Node

    @cached_property
    def nodes(self) -> list[Node]:
        return ancestors([self.input, self.output])

    @cached_property
    def cost(self) -> int:
        """Roughly the nanoseconds that one point takes, in a batch."""
        return sum(node.size * (2 + (node.fan_in if isinstance(node, Affine) else 0) // 32) for node in self.nodes)

    @cached_property
    def width(self) -> int:
        return sum(node.size for node in self.nodes)

    def evaluate(
        self, points: Array, disturb: Callable[[Node, dict[Node, Array]], Array] | None = None
    ) -> dict[Node, Array]:
        values: dict[Node, Array] = {}
        for node in self.nodes:
            checkpoint()
            values[node] = node.evaluate(values, points)
            if disturb is not None:
                values[node] = disturb(node, values)
        return values

    def gradient(
        self, values: Mapping[Node, Array], weights: Array, blurs: Mapping[Node, Array], share: float
    ) -> Array:
        """Of the weighted outputs, where `evaluate` gave these values. Kinks are as wide as `share * blurs`."""
        pulled = {self.output: weights}
        for node in reversed(self.nodes):
            if isinstance(node, Unary):
                entering = values[node.source]
                if share and node in blurs:
                    slope = 0.5 + 0.5 * entering / (share * blurs[node] + np.abs(entering))
                else:
                    slope = node.activation.derivative(entering)
                add_to(pulled, node.source, pulled.pop(node) * slope)
            elif isinstance(node, Product):
                own = pulled.pop(node)
                add_to(pulled, node.left, own * values[node.right])
                add_to(pulled, node.right, own * values[node.left])
            elif isinstance(node, Affine):
                own = pulled.pop(node)
                for source, operator in node.terms:
                    add_to(pulled, source, operator.like(own).backward(own))
        return pulled.get(self.input, np.zeros_like(values[self.input]))

    def rewritten(self, rewrite: Callable[[Node], Node]) -> Graph:
        """With each node rewritten, after its sources. Nodes that no change reaches stay the same objects."""
        made: dict[Node, Node] = {}
        for node in self.nodes:
            sources = [made[source] for source in node.sources]
            made[node] = rewrite(node if sources == node.sources else node.reading(sources))
        return self if made[self.output] is self.output else Graph(self.input, made[self.output])

    def ranges(self, lower: Array, upper: Array) -> dict[Node, Range]:
        """Interval bounds on every node."""
        ranges = {self.input: input_range(lower, upper)}
        for node in self.nodes:
            checkpoint()
            ranges[node] = node.range(ranges)
        return ranges
