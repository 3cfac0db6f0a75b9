"""The theories of VNN-LIB 2.x that a query belongs to."""

import numpy as np

from vnnkit.query.query import Query
from vnnkit.query.tree import (
    Arithmetic,
    Compare,
    Node,
    Number,
    Role,
    Table,
    Variable,
    connectives,
    fold,
    variables,
    walk,
)

# Within each set, a later theory allows more.
THEORIES = {
    "hidden-node": ("NH", "H"),
    "multiple-network": ("SNET", "MENET", "MINET", "MNET"),
    "multiple-input-output": ("SIO", "MIO"),
    "multiple-node-comparison": ("SNC", "MNC"),
    "arithmetic-complexity": ("BND", "OUTC", "LIN", "POLY"),
}
_ONE_NETWORK, _EQUAL_NETWORKS, _ISOMORPHIC_NETWORKS, _UNRELATED_NETWORKS = range(4)
_BOUNDS, _OUTPUT_COMPARISONS, _LINEAR, _POLYNOMIAL = range(4)


def logic(query: Query) -> str:
    """The smallest logic that holds the query, such as `NH-SNET-SIO-SNC-OUTC-REAL`."""
    networks = query.networks
    leaves = [node for node in walk(query.assertions, connectives) if isinstance(node, Compare | Table)]
    levels = (
        any(tensor.role is Role.HIDDEN for tensor in query.tensors),
        _network_level(query),
        any(len(network.with_role(role)) > 1 for network in networks for role in (Role.INPUT, Role.OUTPUT)),
        any(_crosses_nodes(query, leaf) for leaf in leaves),
        max((_complexity(query, leaf) for leaf in leaves), default=_BOUNDS),
    )
    types = sorted({tensor.element_type.upper() for tensor in query.tensors})
    return "-".join([*(names[level] for names, level in zip(THEORIES.values(), levels, strict=True)), *types])


def _network_level(query: Query) -> int:
    linked = [network for network in query.networks if network.equal_to or network.isomorphic_to]
    if len(linked) < len(query.networks) - 1:
        return _UNRELATED_NETWORKS
    if not linked:
        return _ONE_NETWORK
    return _EQUAL_NETWORKS if all(network.equal_to for network in linked) else _ISOMORPHIC_NETWORKS


def _crosses_nodes(query: Query, leaf: Compare | Table) -> bool:
    """Whether a comparison speaks of two tensors of one network."""
    if isinstance(leaf, Table):
        groups = np.column_stack([leaf.left, leaf.right])[leaf.right >= 0]
    else:
        groups = np.array([variables(leaf)], int)
    starts = [tensor.start for tensor in query.numbered_tensors]
    tensor_positions = np.searchsorted(starts, groups, "right") - 1
    for group in set(map(frozenset, tensor_positions.tolist())):
        names = {query.numbered_tensors[position].name for position in group}
        if any(sum(tensor.name in names for tensor in network.tensors) > 1 for network in query.networks):
            return True
    return False


def _complexity(query: Query, leaf: Compare | Table) -> int:
    if isinstance(leaf, Table):
        lowest = np.minimum(leaf.left, leaf.right)[leaf.right >= 0].tolist()
    elif isinstance(leaf.left, Arithmetic) or isinstance(leaf.right, Arithmetic):
        return _POLYNOMIAL if fold(leaf, _degree) > 1 else _LINEAR
    else:
        lowest = [] if isinstance(leaf.left, Number) or isinstance(leaf.right, Number) else variables(leaf)
    if not lowest:
        return _BOUNDS
    return _LINEAR if min(lowest) < query.input_count else _OUTPUT_COMPARISONS


def _degree(node: Node, parts: list[int]) -> int:
    if isinstance(node, Arithmetic) and node.operator == "*":
        return min(sum(parts), 2)
    return 1 if isinstance(node, Variable) else max(parts, default=0)
