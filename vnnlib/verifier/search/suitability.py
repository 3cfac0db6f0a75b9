"""Which problems suit the searches that need no dense core."""

import numpy as np

from vnnkit.verifier.network.graph import Node, Product, Unary
from vnnkit.verifier.network.tables import is_table
from vnnkit.verifier.problem import FEW_INPUTS, Problem, varies

_MANY_BOXES, _MANY_NEURONS = 4, 30_000


def suits_box_splitting(problem: Problem) -> bool:
    """Few inputs are free in each box, but the compiled search cannot take the network, or the boxes together."""
    if problem.ball is not None or not np.isfinite(problem.upper - problem.lower).all():
        return False
    if not 0 < varies(problem.lower, problem.upper).sum(axis=0).max() <= FEW_INPUTS:
        return False
    if problem.lower.shape[1] > _MANY_BOXES and varies(*problem.hull()).sum() > FEW_INPUTS:
        return True
    nodes = problem.graph.nodes
    # Through wide layers, forward bounds lose more than cheap splits win back.
    has_curves = _neurons(nodes) <= _MANY_NEURONS and any(map(_is_curved, nodes))
    return has_curves or any(isinstance(node, Product) for node in nodes)


def suits_matrix_free(problem: Problem) -> bool:
    """The dense core knows no ball, has two neurons for each product, and is slow to build for a large network."""
    if problem.ball is not None:
        return problem.lower.shape[1] == 1
    if varies(*problem.hull()).sum() <= FEW_INPUTS:
        return False
    nodes = problem.graph.nodes
    return _neurons(nodes) > _MANY_NEURONS or any(isinstance(node, Product) or is_table(node) for node in nodes)


def _neurons(nodes: list[Node]) -> int:
    return sum(node.size for node in nodes if isinstance(node, Unary))


def _is_curved(node: Node) -> bool:
    return isinstance(node, Unary) and node.activation.split_at is None
