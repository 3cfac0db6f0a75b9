"""Leaving out the outputs and hidden tensors that no assertion mentions, whose operators then block nothing."""

from dataclasses import replace

import numpy as np

from vnnkit.instance import Instance
from vnnkit.query.query import Query
from vnnkit.query.transform import substituted
from vnnkit.query.tree import Array, Role, Table, Variable, numbered, walk


def without_unmentioned(instance: Instance) -> Instance:
    """An instance with the same inputs and the same solutions. It is this very one if nothing can be left out."""
    query = instance.query
    if all(len(network.tensors) - len(network.with_role(Role.INPUT)) < 2 for network in query.networks):
        return instance
    is_mentioned = _mentioned(query)
    kept = {t.name for t in query.tensors if t.role is Role.INPUT or is_mentioned[t.span].any()}
    networks = []
    for network in query.networks:
        tensors = tuple(tensor for tensor in network.tensors if tensor.name in kept)
        has_results = any(tensor.role is not Role.INPUT for tensor in tensors)
        networks.append(replace(network, tensors=tensors) if has_results else network)
    narrowed = replace(query, networks=numbered(networks))
    if narrowed.variable_count == query.variable_count:
        return instance
    mapping, starts = np.full(query.variable_count, -1), {tensor.name: tensor.start for tensor in query.tensors}
    for tensor in narrowed.tensors:
        mapping[starts[tensor.name] + np.arange(tensor.size)] = tensor.start + np.arange(tensor.size)
    links = {tensor.name: instance.links[tensor.name] for tensor in narrowed.tensors}
    return replace(instance, query=substituted(narrowed, mapping), links=links)


def _mentioned(query: Query) -> Array:
    is_mentioned = np.zeros(query.variable_count, bool)
    for node in walk(query.assertions):
        if isinstance(node, Variable):
            is_mentioned[node.index] = True
        elif isinstance(node, Table):
            is_mentioned[node.left] = True
            is_mentioned[node.right[node.right >= 0]] = True
    return is_mentioned
