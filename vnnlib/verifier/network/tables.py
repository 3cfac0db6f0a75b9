"""Lookup tables that are written as sums of ReLUs, each fused into one function.

    table(z) = sum(weights[k] * relu(z - knots[k]))

Relaxing its ReLUs one by one adds up all their gaps, though neighbours with opposite weights nearly cancel. The table
as a whole is linear between its knots, so its least distance from any line is at a knot or at an end.
"""

from dataclasses import replace
from fractions import Fraction
from itertools import accumulate

import numpy as np

from vnnkit.verifier.network.activations import RELU, Activation
from vnnkit.verifier.network.graph import SILENT, Affine, Graph, Node, Unary
from vnnkit.verifier.network.operators import Dense, Gather
from vnnkit.verifier.network.rounding import Array, gamma

_FEWEST_KNOTS, _MOST_KNOTS = 3, 1024
_NAME = "Table"


def with_tables(graph: Graph) -> Graph:
    """The same function."""
    return graph.rewritten(_fused)


def is_table(node: Node) -> bool:
    return isinstance(node, Unary) and node.activation.name == _NAME


def _fused(node: Node) -> Node:
    if not isinstance(node, Affine) or len(node.terms) != 1 or node.noise != SILENT:
        return node
    [(hinges, total)] = node.terms
    if not isinstance(hinges, Unary) or hinges.activation is not RELU or not isinstance(hinges.source, Affine):
        return node
    shifted, count = hinges.source, hinges.size // node.size
    if len(shifted.terms) != 1 or shifted.noise != SILENT or not _FEWEST_KNOTS <= count <= _MOST_KNOTS:
        return node
    [(source, spread)] = shifted.terms
    weights = _row_weights(total, node.size, count)
    if weights is None or not isinstance(spread, Gather) or spread.fan_in != 1 or spread.divisor is not None:
        return node
    index, knots = spread.index.reshape(-1, count), -shifted.bias.reshape(-1, count)
    if (spread.scale != 1).any() or (index != index[:, :1]).any() or (knots != knots[0]).any():
        return node
    if not np.abs([weights, knots[0]]).max() < 1e50:
        return node
    ones = np.ones((node.size, 1))
    entering = Affine(node.size, ((source, Gather(index[:, :1], ones, source.size)),), 0 * ones)
    looked_up = Unary(node.size, entering, table(knots[0], weights))
    return replace(node, terms=((looked_up, Gather(np.arange(node.size)[:, None], ones, node.size)),))


def _row_weights(operator: object, rows: int, count: int) -> Array | None:
    """The weights, if each output is the same weighted sum of its own `count` inputs."""
    if isinstance(operator, Dense) and operator.matrix.shape == (1, count):
        return np.asarray(operator.matrix[0])
    if isinstance(operator, Gather) and operator.divisor is None and operator.columns == rows * count:
        is_own = np.array_equal(operator.index, np.arange(rows * count).reshape(rows, count))
        if is_own and (operator.scale == operator.scale[0]).all():
            return np.asarray(operator.scale[0])
    return None


def table(knots: Array, weights: Array) -> Activation:
    """The slopes and heights at the knots are worked out exactly, and rounded once."""
    order = np.argsort(knots)
    knots, exact_knots = knots[order], list(map(Fraction, knots[order].tolist()))
    exact_slopes = list(accumulate(map(Fraction, weights[order].tolist())))
    rises = (
        slope * (end - start) for slope, start, end in zip(exact_slopes, exact_knots, exact_knots[1:], strict=False)
    )
    # The first piece is the flat one before the first knot.
    starts, slopes = np.append(knots[0], knots), np.array([0, *exact_slopes], float)
    heights = np.array([0, 0, *accumulate(rises)], float)

    def value(z: Array) -> Array:
        piece = np.searchsorted(knots, z)
        return np.asarray(heights[piece] + slopes[piece] * (np.maximum(z, knots[0]) - starts[piece]), z.dtype)

    def at_knots(_: Array, lower: Array, upper: Array) -> list[Array | float]:
        first, last = np.searchsorted(knots, lower), np.searchsorted(knots, upper)
        inside = range(int((last - first).max(initial=0)))
        return [knots[np.minimum(first + offset, len(knots) - 1)].astype(lower.dtype) for offset in inside]

    def error(lower: Array, upper: Array) -> float:
        """A piece's height and its rise may cancel, so that their rounding is not relative to the result."""
        return 2 * gamma(0) * float(np.abs(heights).max())

    return Activation(_NAME, value, lambda z: slopes[np.searchsorted(knots, z)].astype(z.dtype), at_knots, error=error)
