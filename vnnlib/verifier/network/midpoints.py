"""A network's outputs on very small boxes, in midpoint-radius arithmetic (Rump, 1999).

`Graph.ranges` leaves room for the rounding of whatever is later computed from its bounds, and through twenty layers
that room grows past any margin. Here each node adds only its own rounding, and sums of small integers stay exact, so
that a comparison of two equal integers is decided.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.network.activations import RELU
from vnnkit.verifier.network.graph import SILENT, Affine, Graph, Node, Product, Unary
from vnnkit.verifier.network.operators import Gather
from vnnkit.verifier.network.rounding import EPSILON, HUGE, TINY, Array, gamma

_UNIT = EPSILON / 2
# Looking for exact sums takes a further pass, and those that matter are a few indices.
_MOST_EXACT_SUMS = 4096
_LARGEST_INTEGER = 2.0**20


class Ball(NamedTuple):
    """Each value is within `radius` of `centre`. Both are (elements, boxes)."""

    centre: Array
    radius: Array

    def ends(self) -> tuple[Array, Array]:
        """Rounded outward."""
        lower, upper = np.nextafter(self.centre - self.radius, -np.inf), np.nextafter(self.centre + self.radius, np.inf)
        is_exact = self.radius == 0
        return np.where(is_exact, self.centre, lower), np.where(is_exact, self.centre, upper)


def least_outputs(graph: Graph, lower: Array, upper: Array) -> Array:
    """A lower bound on each output in each box. It is NaN for a box in which any node has no bound."""
    balls = {graph.input: _around(lower, upper)}
    last_reader = {source: node for node in graph.nodes for source in node.sources}
    is_bounded = np.ones(lower.shape[1], bool)
    for node in graph.nodes:
        if node is not graph.input:
            balls[node] = _with_noise(node, _ball(node, balls, lower), balls)
        # A centre that is huge or NaN makes the next radius so too.
        is_bounded &= balls[node].radius.max(axis=0, initial=0) < HUGE
        for source in set(node.sources):
            if last_reader[source] is node:
                del balls[source]
    return np.where(is_bounded, balls[graph.output].ends()[0], np.nan)


def _around(lower: Array, upper: Array) -> Ball:
    centre = lower + (upper - lower) / 2
    return Ball(centre, np.maximum(upper - centre, centre - lower) * (1 + gamma(0)))


def _ball(node: Node, balls: Mapping[Node, Ball], like: Array) -> Ball:
    if isinstance(node, Affine):
        return _affine(node, balls, like)
    if isinstance(node, Product):
        (a, a_radius), (b, b_radius) = balls[node.left], balls[node.right]
        radius = (np.abs(a) + a_radius) * b_radius + np.abs(b) * a_radius + _UNIT * np.abs(a * b)
        return Ball(a * b, radius * (1 + gamma(0)) + TINY)
    assert isinstance(node, Unary)
    centre, radius = entering = balls[node.source]
    if node.activation is RELU:
        return Ball(np.maximum(centre, 0), np.where(centre <= -radius, 0, radius))
    return _around(*node.activation.image(*entering.ends()))


def _affine(node: Affine, balls: Mapping[Node, Ball], like: Array) -> Ball:
    """`|fl(Wc + b) - (Wx + b)| <= |W| r + (n + 8) u (|W| |c| + |b|)`, for sums of `n` terms (Higham, 2002)."""
    centre = node.evaluate({source: balls[source].centre for source in node.sources}, like)
    if node.copies.all():
        carried = [operator.absolute.forward(balls[source].radius) for source, operator in node.terms]
        return Ball(centre, sum(carried, np.zeros_like(centre) * node.bias))
    share, growth = (node.fan_in + 8) * _UNIT, 1 + gamma(node.fan_in)
    radius = np.broadcast_to(share * np.abs(node.bias) + TINY, centre.shape)
    for source, operator in node.terms:
        radius = radius + operator.absolute.forward(balls[source].radius + share * np.abs(balls[source].centre))
    radius = radius * growth
    if node.size <= _MOST_EXACT_SUMS:
        radius[_is_integer_sum(node, balls, centre.shape)] = 0
    return Ball(centre, radius)


def _is_integer_sum(node: Affine, balls: Mapping[Node, Ball], shape: tuple[int, ...]) -> Array:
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


def _with_noise(node: Node, ball: Ball, balls: Mapping[Node, Ball]) -> Ball:
    if node.noise == SILENT:
        return ball
    sizes = {source: np.abs(balls[source].centre) + balls[source].radius for source in node.sources}
    magnitude = node.magnitude(sizes, np.abs(ball.centre) + ball.radius) * (1 + gamma(getattr(node, "fan_in", 0)))
    return Ball(ball.centre, (ball.radius + node.noise.at(magnitude)) * (1 + gamma(0)))
