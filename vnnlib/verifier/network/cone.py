"""The cone of influence of some elements: the part of a graph that they depend on, as a graph of its own.

Through convolutions a cone is a window that widens layer by layer, so bounds on a few neighbouring neurons of a large
network need only small arrays.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.network.graph import Affine, Graph, Node, ancestors
from vnnkit.verifier.network.operators import Crop, Gather, distinct, fitted
from vnnkit.verifier.network.rounding import Array


class Origin(NamedTuple):
    node: Node
    elements: Array


@dataclass(frozen=True)
class Cone:
    """`origins` has, for each node of `graph`, the node of the whole graph and the elements that it stands for.

    The `copies` are nodes of the cone alone, which repeat some elements of their origin.
    """

    graph: Graph
    origins: Mapping[Node, Origin]
    copies: frozenset[Node]


def cone_of(graph: Graph, target: Node, elements: Array, all_inputs: bool = False) -> Cone:
    """Its output is these elements of the target, which are sorted. Elements that none of them reads are left out."""
    nodes = ancestors([graph.input, target])
    read: dict[Node, list[Array]] = {target: [elements]}
    read.setdefault(graph.input, []).append(np.arange(graph.input.size if all_inputs else 0))
    kept: dict[Node, Array] = {}
    crops: dict[Node, list[tuple[Node, Crop]]] = {}
    for node in reversed(nodes):
        if node not in read:
            continue
        kept[node] = own = read[node][0] if len(read[node]) == 1 else distinct(np.concatenate(read[node]), node.size)
        if isinstance(node, Affine):
            every = ((source, operator.cropped(own)) for source, operator in node.terms)
            crops[node] = [(source, crop) for source, crop in every if len(crop.columns)]
            for source, crop in crops[node]:
                read.setdefault(source, []).append(crop.columns)
        else:
            for source in node.sources:
                read.setdefault(source, []).append(own)
    made: dict[Node, Node] = {}
    copies: set[Node] = set()
    origins: dict[Node, Origin] = {}
    for node in (node for node in nodes if node in kept):
        own = kept[node]
        if isinstance(node, Affine):
            terms = tuple((made[source], fitted(crop, own, kept[source])) for source, crop in crops[node])
            enclosure = node.enclosure and (node.enclosure[0][own], node.enclosure[1][own])
            made[node] = replace(node, size=len(own), terms=terms, bias=node.bias[own], enclosure=enclosure)
        else:
            sources = [_narrowed(made[source], kept[source], own) for source in node.sources]
            for new, old in zip(sources, node.sources, strict=True):
                if new is not made[old]:
                    origins[new] = Origin(old, own)
                    copies.add(new)
            made[node] = replace(node.reading(sources), size=len(own))
        origins[made[node]] = Origin(node, own)
    return Cone(Graph(made[graph.input], made[target]), origins, frozenset(copies))


def pruned(graph: Graph, outputs: Array) -> Graph:
    """The graph of these outputs, without the elements that they do not depend on. It keeps all inputs."""
    return cone_of(graph, graph.output, outputs, all_inputs=True).graph


def _narrowed(node: Node, held: Array, wanted: Array) -> Node:
    """A node that holds more elements than one of its readers wants is copied for that reader."""
    if len(held) == len(wanted):
        return node
    ones = np.ones((len(wanted), 1))
    copy = Gather(np.searchsorted(held, wanted)[:, None], ones, node.size)
    return Affine(len(wanted), ((node, copy),), np.zeros_like(ones))
