"""Products as differences of squares, for the dense core, which knows only functions of one variable.

With `u = (x - a) / r` and `v = (y - b) / s`,

    x * y = r * s * ((u + v)^2 - (u - v)^2) / 4 + b * x + a * y - a * b.

That holds for any `a`, `b`, `r` and `s`, and is easiest to bound where `u` and `v` lie in about [-1, 1].
"""

import numpy as np

from vnnkit.verifier.network.activations import SQUARE
from vnnkit.verifier.network.graph import Affine, Graph, Node, Product, Range, Unary
from vnnkit.verifier.network.operators import Gather
from vnnkit.verifier.network.rounding import Array

_LARGEST, _SMALLEST = 1e30, 1e-30


def without_products(graph: Graph, lower: Array, upper: Array) -> Graph:
    """The same function, scaled for inputs in this box. Nodes that depend on no product are kept as they are."""
    if not any(isinstance(node, Product) for node in graph.nodes):
        return graph
    ranges = graph.ranges(lower, upper)
    made: dict[Node, Node] = {}
    for node in graph.nodes:
        sources = [made[source] for source in node.sources]
        if isinstance(node, Product):
            made[node] = _as_squares(sources[0], sources[1], ranges[node.left], ranges[node.right])
        else:
            made[node] = node if sources == node.sources else node.reading(sources)
    return Graph(graph.input, made[graph.output])


def _as_squares(x: Node, y: Node, x_range: Range, y_range: Range) -> Node:
    (a, r), (b, s) = _centre_and_radius(x_range), _centre_and_radius(y_range)
    u_plus_v = _sum([(1 / r, _sum([(1, x)], -a)), (1 / s, _sum([(1, y)], -b))])
    u_minus_v = _sum([(1 / r, u_plus_v.sources[0]), (-1 / s, u_plus_v.sources[1])])
    plus, minus = (Unary(x.size, each, SQUARE) for each in (u_plus_v, u_minus_v))
    return _sum([(r * s / 4, plus), (-r * s / 4, minus), (b, x), (a, y)], -a * b)


def _centre_and_radius(bounds: Range) -> tuple[Array, Array]:
    """Centres are float32 and radii powers of two, so that the constants made from them are exact."""
    is_bounded = np.maximum(-bounds.lower, bounds.upper) < _LARGEST
    centre = np.where(is_bounded, (bounds.lower + bounds.upper) / 2, 0).astype(np.float32).astype(np.float64)
    reach = np.where(is_bounded, np.maximum(bounds.upper - centre, centre - bounds.lower), 1)
    return centre, np.exp2(np.round(np.log2(np.maximum(reach, _SMALLEST))))


def _sum(terms: list[tuple[Array | float, Node]], bias: Array | float = 0.0) -> Affine:
    size = terms[0][1].size
    ones, diagonal = np.ones((size, 1)), np.arange(size)[:, None]
    return Affine(size, tuple((node, Gather(diagonal, factor * ones, size)) for factor, node in terms), bias * ones)
