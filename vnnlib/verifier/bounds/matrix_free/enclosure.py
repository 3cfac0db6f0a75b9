"""Proved ranges and planes for every node of a graph, found layer by layer.

A bound on what enters a node is the best of intervals, of forward bounds where few inputs are free, and of whatever a
`Narrowing` adds.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from operator import itemgetter

import numpy as np

from vnnkit.verifier.bounds.matrix_free.forward import ForwardBounds, over_boxes
from vnnkit.verifier.bounds.matrix_free.planes import Interval, Planes, back_substitute, planes_of
from vnnkit.verifier.network.cone import Cone
from vnnkit.verifier.network.domain import Domain
from vnnkit.verifier.network.graph import Affine, Graph, Node, Range, input_range
from vnnkit.verifier.network.rounding import TINY, Array, widened
from vnnkit.verifier.problem import FEW_INPUTS, Deadline, varies

# A gap this thin, relative to its element's size, counts as none.
_NEGLIGIBLE = 1e-9


@dataclass
class Enclosure:
    """With several boxes, each has its own column in the planes, while one column of a range usually serves all."""

    graph: Graph
    domain: Domain
    ranges: dict[Node, Range] = field(default_factory=dict)
    planes: dict[Node, Planes] = field(default_factory=dict)
    forward: ForwardBounds | None = None

    def within(self, cone: Cone) -> "Enclosure":
        part = Enclosure(cone.graph, self.domain.take(cone.origins[cone.graph.input].elements))
        for node, (origin, elements) in cone.origins.items():
            part.ranges[node] = own = Range(*(side[elements] for side in self.ranges[origin]))
            if node in cone.copies:
                part.planes[node] = planes_of(node, (), own, len(self.graph.nodes))
            else:
                part.planes[node] = self.planes[origin].mapped(itemgetter(elements))
        return part

    def lower_bounds(self, objective: Array) -> Array:
        """Of `objective[:, j] @ output`, for each column."""
        linear = back_substitute(self.graph, self.planes, objective)
        return np.asarray(self.domain.least(linear.weights) + linear.constant)

    def is_bounded(self) -> bool:
        return all(np.isfinite(own.upper - own.lower + own.slack).all() for own in self.ranges.values())

    def narrow(self, node: Node, lower: Array, upper: Array) -> None:
        """With further proved bounds, which may be NaN."""
        own, (lower, upper) = self.ranges[node], widened(lower, upper, np.zeros(1))
        self.ranges[node] = own._replace(lower=np.maximum(own.lower, lower), upper=np.minimum(own.upper, upper))

    def entering(self, node: Node) -> list[Interval]:
        return [self.ranges[source][:2] for source in node.sources]

    def nonlinear(self, node: Node) -> Array:
        """The elements of an elementwise node that are not linear on the box, as far as its sources' ranges show."""
        own = node.range(self.ranges)
        gap = planes_of(node, self.entering(node), own, 0).gap
        assert gap is not None
        is_linear = np.isfinite(own.magnitude) & (gap <= _NEGLIGIBLE * own.magnitude + 1e9 * TINY)
        return np.flatnonzero(~is_linear)

    def elementwise_nodes(self) -> list[Node]:
        return [node for node in self.graph.nodes if node.sources and not isinstance(node, Affine)]


# It tightens the ranges of the sources of an elementwise node.
Narrowing = Callable[[Enclosure, Node], None]


def enclose(graph: Graph, domain: Domain, deadline: Deadline, narrowing: Narrowing | None = None) -> Enclosure:
    enclosure = Enclosure(graph, domain)
    ranges, planes, count = enclosure.ranges, enclosure.planes, len(graph.nodes)
    ranges[graph.input] = input_range(over_boxes(domain.lower, np.minimum), over_boxes(domain.upper))
    forward = None
    if varies(domain.lower, domain.upper).sum(axis=0).max() <= FEW_INPUTS:
        enclosure.forward = forward = ForwardBounds(graph, domain.lower, domain.upper)
    for node in graph.nodes:
        deadline.check()
        if isinstance(node, Affine) or node is graph.input:
            ranges[node] = node.range(ranges)
            planes[node] = planes_of(node, (), ranges[node], count)
            if forward is not None and isinstance(node, Affine):
                forward.add_affine(node, ranges[node].magnitude)
            continue
        entering = _entering(enclosure, node, narrowing)
        ranges[node] = _range_on_boxes(node, ranges, entering)
        planes[node] = own = planes_of(node, entering, ranges[node], count)
        if forward is not None:
            forward.add_band(node, own.slopes, own.offset, np.add(*own.errors))
    return enclosure


def _entering(enclosure: Enclosure, node: Node, narrowing: Narrowing | None) -> list[Interval]:
    """Each box's own bounds on the node's sources. Their ranges are narrowed to the worst of those."""
    on_boxes = [enclosure.forward.bounds(source) for source in node.sources] if enclosure.forward else []
    for source, (lower, upper) in zip(node.sources, on_boxes, strict=False):
        enclosure.narrow(source, over_boxes(lower, np.minimum), over_boxes(upper))
    if narrowing is not None:
        narrowing(enclosure, node)
    if not on_boxes:
        return enclosure.entering(node)
    pairs = zip(on_boxes, enclosure.entering(node), strict=True)
    return [(np.fmax(own[0], shared[0]), np.fmin(own[1], shared[1])) for own, shared in pairs]


def _range_on_boxes(node: Node, ranges: dict[Node, Range], entering: list[Interval]) -> Range:
    """A function such as 1/x may be unbounded on the hull of the boxes, and yet bounded on each."""
    shared = node.range(ranges)
    if np.isfinite(shared.slack).all():
        return shared
    pairs = zip(node.sources, entering, strict=True)
    own = node.range({source: ranges[source]._replace(lower=lower, upper=upper) for source, (lower, upper) in pairs})
    return Range(over_boxes(own.lower, np.minimum), *map(over_boxes, own[1:]))
