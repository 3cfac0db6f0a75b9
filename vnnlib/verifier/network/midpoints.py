"""A network's outputs on very small boxes, in midpoint-radius arithmetic (Rump, 1999).

`Graph.ranges` leaves room for the rounding of whatever is later computed from its bounds, and through twenty layers
that room grows past any margin. Here each node adds only its own rounding, and sums of small integers stay exact, so
that a comparison of two equal integers is decided.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.network.activations import RELU
from vnnkit.verifier.network.graph import SILENT, Affine, Graph, Node, Product, Unary, add_to, ancestors
from vnnkit.verifier.network.operators import Gather
from vnnkit.verifier.network.rounding import EPSILON, HUGE, TINY, Array, gamma

_UNIT = EPSILON / 2
# Looking for exact sums takes a further pass, and those that matter are a few indices.
_MOST_EXACT_SUMS = 4096
_LARGEST_INTEGER = 2.0**20
_NARROW, _MOST_READERS = 16, 10_000


class Midpoints(NamedTuple):
    """Each value is within `radius` of `centre`. Both are (elements, boxes)."""

    centre: Array
    radius: Array

    def ends(self) -> tuple[Array, Array]:
        """Rounded outward."""
        lower, upper = np.nextafter(self.centre - self.radius, -np.inf), np.nextafter(self.centre + self.radius, np.inf)
        is_exact = self.radius == 0
        return np.where(is_exact, self.centre, lower), np.where(is_exact, self.centre, upper)


def least_outputs(graph: Graph, lower: Array, upper: Array, thorough: bool = False) -> Array:
    """A lower bound on each output in each box. It is NaN for a box in which any node has no bound.

    If `thorough`, there is one box, and errors may cancel on their way to each node where the network narrows.
    """
    balls, own_errors = {graph.input: _around(lower, upper)}, dict[Node, Array]()
    last_reader = {source: node for node in graph.nodes for source in node.sources}
    is_bounded = np.ones(lower.shape[1], bool)
    for node in graph.nodes:
        if node is not graph.input:
            balls[node] = _with_noise(node, _ball(node, balls, lower), balls)
        if thorough and isinstance(node, Affine) and node.noise == SILENT:
            own_errors[node] = _own_error(node, balls)
            if node.size <= _NARROW < max((source.size for source in node.sources), default=0):
                radius = np.minimum(balls[node].radius, _pulled_back(node, balls, own_errors))
                balls[node] = balls[node]._replace(radius=radius)
        # A centre that is huge or NaN makes the next radius so too.
        is_bounded &= balls[node].radius.max(axis=0, initial=0) < HUGE
        for source in () if thorough else set(node.sources):
            if last_reader[source] is node:
                del balls[source]
    return np.where(is_bounded, balls[graph.output].ends()[0], np.nan)


def _own_error(node: Affine, balls: Mapping[Node, Midpoints]) -> Array:
    """The rounding of the centre, plus that of pulling a unit weight back through the node."""
    centres = {source: np.abs(balls[source].centre) for source in node.sources}
    repeats = max((operator.repeats for _, operator in node.terms), default=1)
    carried = sum(operator.absolute.forward(balls[source].radius) for source, operator in node.terms)
    pulling = gamma(node.size * repeats + _MOST_READERS) * carried
    return np.asarray(gamma(node.fan_in) * node.magnitude(centres, balls[node].centre) + pulling + TINY)


def _pulled_back(target: Affine, balls: Mapping[Node, Midpoints], own_errors: Mapping[Node, Array]) -> Array:
    """A radius for the target: each earlier error, times the target's derivative by it.

    Deviations from the centres pass linearly through sums and through ReLUs that keep their sign. Anywhere else the
    way back ends, and the node's whole radius counts.
    """
    nodes = ancestors([target])
    if len(nodes) > _MOST_READERS:
        return balls[target].radius
    weights: dict[Node, Array] = {target: np.eye(target.size)}
    total = np.zeros((target.size, 1))
    for node in reversed(nodes):
        if (own := weights.pop(node, None)) is None:
            continue
        error = balls[node].radius
        if isinstance(node, Affine) and node in own_errors:
            error = own_errors[node]
            for source, operator in node.terms:
                add_to(weights, source, operator.backward(own))
        elif isinstance(node, Unary) and node.activation is RELU and node.noise == SILENT:
            centre, radius = balls[node.source]
            is_on = centre >= radius
            error = np.where(is_on, gamma(_MOST_READERS) * radius, error)
            add_to(weights, node.source, np.where(is_on, own, 0))
        total += np.abs(own).T @ error
    return np.asarray(total * (1 + gamma(sum(node.size for node in nodes))) + TINY)


def _around(lower: Array, upper: Array) -> Midpoints:
    centre = lower + (upper - lower) / 2
    return Midpoints(centre, np.maximum(upper - centre, centre - lower) * (1 + gamma(0)))


def _ball(node: Node, balls: Mapping[Node, Midpoints], like: Array) -> Midpoints:
    if isinstance(node, Affine):
        return _affine(node, balls, like)
    if isinstance(node, Product):
        (a, a_radius), (b, b_radius) = balls[node.left], balls[node.right]
        radius = (np.abs(a) + a_radius) * b_radius + np.abs(b) * a_radius + _UNIT * np.abs(a * b)
        return Midpoints(a * b, radius * (1 + gamma(0)) + TINY)
    assert isinstance(node, Unary)
    centre, radius = entering = balls[node.source]
    if node.activation is RELU:
        return Midpoints(np.maximum(centre, 0), np.where(centre <= -radius, 0, radius))
    return _around(*node.activation.image(*entering.ends()))


def _affine(node: Affine, balls: Mapping[Node, Midpoints], like: Array) -> Midpoints:
    """`|fl(Wc + b) - (Wx + b)| <= |W| r + (n + 8) u (|W| |c| + |b|)`, for sums of `n` terms (Higham, 2002)."""
    centre = node.evaluate({source: balls[source].centre for source in node.sources}, like)
    if node.copies.all() and np.isfinite(node.bias).all():
        carried = [operator.absolute.forward(balls[source].radius) for source, operator in node.terms]
        return Midpoints(centre, sum(carried, np.zeros_like(centre)))
    share, growth = (node.fan_in + 8) * _UNIT, 1 + gamma(node.fan_in)
    radius = np.broadcast_to(share * np.abs(node.bias) + TINY, centre.shape)
    for source, operator in node.terms:
        radius = radius + operator.absolute.forward(balls[source].radius + share * np.abs(balls[source].centre))
    radius = radius * growth
    if node.size <= _MOST_EXACT_SUMS:
        radius[_is_integer_sum(node, balls, centre.shape)] = 0
    return Midpoints(centre, radius)


def _is_integer_sum(node: Affine, balls: Mapping[Node, Midpoints], shape: tuple[int, ...]) -> Array:
    """Where a sparse sum has only small integers, known exactly, so that float64 does not round it."""
    is_exact = np.broadcast_to(_is_small_integer(node.bias) & (node.fan_in <= _MOST_EXACT_SUMS), shape)
    for source, operator in node.terms:
        if not isinstance(operator, Gather) or operator.divisor is not None:
            return np.zeros(shape, bool)
        centre, radius = (part[operator.index] for part in balls[source])
        scale = operator.scale[..., None]
        is_exact = is_exact & (_is_small_integer(scale) & _is_small_integer(centre) & (radius == 0)).all(axis=1)
    return np.asarray(is_exact)


def _is_small_integer(values: Array) -> Array:
    return np.asarray((values == np.rint(values)) & (np.abs(values) <= _LARGEST_INTEGER))


def _with_noise(node: Node, ball: Midpoints, balls: Mapping[Node, Midpoints]) -> Midpoints:
    if node.noise == SILENT:
        return ball
    sizes = {source: np.abs(balls[source].centre) + balls[source].radius for source in node.sources}
    magnitude = node.magnitude(sizes, np.abs(ball.centre) + ball.radius) * (1 + gamma(getattr(node, "fan_in", 0)))
    return Midpoints(ball.centre, (ball.radius + node.noise.at(magnitude)) * (1 + gamma(0)))
