"""ReLUs that repeat another of their layer, or its opposite.

    relu(-z) = relu(z) - z

So one neuron serves for all of them. Networks that were built, and not trained, write |z| and z itself with such
pairs. Relaxed one by one they leave a gap where there is none, and a search has to split each separately.
"""

from dataclasses import replace

import numpy as np

from vnnkit.verifier.network.activations import RELU
from vnnkit.verifier.network.graph import SILENT, Affine, Graph, Node, Unary
from vnnkit.verifier.network.operators import Dense, Gather, Operator
from vnnkit.verifier.network.rounding import Array

# A layer is worth rewriting if at most this share of its neurons is left.
_WORTHWHILE = 0.8
_MOST_COMPARED = 4_000_000


def without_twins(graph: Graph) -> Graph:
    """The same function. Neurons that are no longer used are still there, until a cone leaves them out."""
    return graph.rewritten(_merged)


def _merged(node: Node) -> Node:
    if not isinstance(node, Affine) or len(node.terms) != 1 or node.noise != SILENT:
        return node
    [(layer, operator)] = node.terms
    if not isinstance(layer, Unary) or layer.activation is not RELU or (twins := _twins(layer.source)) is None:
        return node
    if (reader := _as_gather(operator)) is None:
        return node
    first, is_opposite = twins
    on_neurons = _summed(Gather(first[reader.index], reader.scale, layer.size))
    if on_neurons is None:
        return node
    on_entering = Gather(on_neurons.index, np.where(is_opposite[reader.index], -reader.scale, 0), layer.size)
    return replace(node, terms=((layer, on_neurons), (layer.source, on_entering)))


def _twins(node: Node) -> tuple[Array, Array] | None:
    """For each element, the first one that it equals or is the opposite of, and whether it is the opposite."""
    if not isinstance(node, Affine) or len(node.terms) != 1 or node.noise != SILENT:
        return None
    [(source, operator)] = node.terms
    probe = np.random.default_rng(0).normal(size=(source.size, 1))
    values = (operator.forward(probe) + node.bias)[:, 0]
    _, firsts, group = np.unique(np.abs(values).astype(np.float32), return_index=True, return_inverse=True)
    if len(firsts) > _WORTHWHILE * node.size or (rows := _as_gather(operator)) is None:
        return None
    # The probe only suggests: the rows themselves must agree.
    first = firsts[group]
    signs = np.where(values * values[first] < 0, -1, 1)[:, None]
    agrees = (rows.scale == signs * rows.scale[first]) & ((rows.index == rows.index[first]) | (rows.scale == 0))
    is_twin = agrees.all(axis=1) & (node.bias == signs * node.bias[first])[:, 0]
    return np.where(is_twin, first, np.arange(node.size)), is_twin & (signs[:, 0] < 0)


def _as_gather(operator: Operator) -> Gather | None:
    if isinstance(operator, Dense) and operator.matrix.ndim == 2 and operator.matrix.size < _MOST_COMPARED:
        return Gather.of(operator.matrix, operator.blocks)
    return operator if isinstance(operator, Gather) and operator.divisor is None else None


def _summed(gather: Gather) -> Gather | None:
    """With the entries that share a row and a column added up in the first of them, or None if a sum would round."""
    if gather.index.size * gather.fan_in > _MOST_COMPARED:
        return None
    scale, rows = gather.scale.copy(), np.arange(len(gather.index))
    for later in range(1, gather.fan_in):
        first = (gather.index == gather.index[:, [later]]).argmax(axis=1)
        a, b = scale[rows, first], np.where(first < later, scale[:, later], 0)
        total = a + b
        if (total - a != b).any() or (total - b != a).any():
            return None
        scale[:, later] -= b
        scale[rows, first] = total
    return replace(gather, scale=scale)
