"""Fixed linear relaxations of nodes, and back-substitution through them (CROWN; Zhang et al., 2018).

Within its sources' bounds, each element of a node is a linear function of its sources, up to an error:

    |node - linear part - offset| <= gap + rounding.

Replacing one node after the other, from the output back, turns `weights @ output` into a linear function of the
inputs that stays below it. Arrays are (elements, 1), or have one column for each column of the weights.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.network.activations import RELU
from vnnkit.verifier.network.domain import dot
from vnnkit.verifier.network.graph import Affine, Graph, Node, Product, Range, Unary, add_to
from vnnkit.verifier.network.rounding import TINY, Array, gamma

Interval = tuple[Array, Array]


class Planes(NamedTuple):
    """`slopes` has one array for each source of an elementwise node. A linear node has none, and no `gap`.

    A ReLU has a better line below it than the one parallel to its chord. That one's slope is higher by `lean`.
    Without `rounding`, the planes only give estimates.
    """

    slopes: tuple[Array, ...]
    offset: Array
    rounding: Array | None
    gap: Array | None = None
    lean: Array | None = None

    @property
    def errors(self) -> list[Array]:
        return [error for error in (self.rounding, self.gap) if error is not None]

    def mapped(self, change: Callable[[Array], Array]) -> "Planes":
        rounding, gap, lean = (None if part is None else change(part) for part in self[2:])
        return Planes(tuple(map(change, self.slopes)), change(self.offset), rounding, gap, lean)


def planes_of(node: Node, entering: Sequence[Interval], own: Range, node_count: int) -> Planes:
    """From the bounds on an elementwise node's sources, and its own range.

    `rounding` covers the model's, and that of back-substitution through a graph of that many nodes.
    """
    sums = gamma(2 * node_count + node.size)
    rounding = own.slack + sums * own.magnitude
    if isinstance(node, Unary) and node.activation is RELU:
        above, below = np.maximum(entering[0][1], 0), np.maximum(-entering[0][0], 0)
        chord = above / (above + below + TINY)
        gap = below * chord / 2
        return Planes((chord,), gap, rounding, gap, lean=(above > below) - chord)
    if isinstance(node, Unary):
        slope, offset, gap = node.activation.band(*entering[0])
        return Planes((slope,), offset, rounding, gap + sums * (gap + np.abs(offset)))
    if isinstance(node, Product):
        # The mean of McCormick's planes (1976). With centres a, b and radii r, s: |xy - (bx + ay - ab)| <= rs.
        (a, r), (b, s) = map(centre_and_radius, entering)
        return Planes((b, a), -a * b, 4 * rounding, r * s)
    return Planes((), node.bias if isinstance(node, Affine) else np.zeros((node.size, 1)), rounding)


def centre_and_radius(interval: Interval) -> Interval:
    centre = (interval[0] + interval[1]) / 2
    return centre, np.maximum(interval[1] - centre, centre - interval[0])


class LinearBound(NamedTuple):
    """For each column, `weights @ inputs + constant`: (inputs, columns) and (columns,)."""

    weights: Array
    constant: Array


# Given an elementwise node, the weights on it and the multipliers that its planes put on each source, it may change
# those in place. It returns what that adds to the constant.
Adjustment = Callable[[Node, Array, list[Array]], Array | float]


def back_substitute(
    graph: Graph, planes: Mapping[Node, Planes], objective: Array, adjust: Adjustment | None = None
) -> LinearBound:
    """A linear function that stays below `objective[:, j] @ output`, for each column."""
    pending = {graph.input: np.zeros((graph.input.size, objective.shape[1]), objective.dtype)}
    add_to(pending, graph.output, objective)
    constant = np.zeros(objective.shape[1], objective.dtype)
    for node in reversed(graph.nodes):
        weights, own = pending[node] if node is graph.input else pending.pop(node), planes[node]
        constant += dot(weights, own.offset)
        if errors := own.errors:
            sizes = np.abs(weights)
            constant -= sum(dot(sizes, error) for error in errors)
        if isinstance(node, Affine):
            multipliers = [operator.like(weights).backward(weights) for _, operator in node.terms]
        else:
            multipliers = [weights * slope for slope in own.slopes]
            if own.lean is not None:
                multipliers[0] += np.maximum(weights, 0) * own.lean
            if adjust is not None and multipliers:
                constant += adjust(node, weights, multipliers)
        for source, multiplier in zip(node.sources, multipliers, strict=True):
            add_to(pending, source, multiplier)
    return LinearBound(pending[graph.input], constant)
