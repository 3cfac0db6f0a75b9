"""An instance's variables as elements of one graph."""

from collections.abc import Iterator
from functools import cached_property
from typing import Any

import numpy as np

from vnnkit.instance import Instance
from vnnkit.query.query import Query
from vnnkit.query.tree import Array, Compare, Formula, Role, Table, Variable, conjuncts
from vnnkit.verifier.lowering.builder import Builder, Value, View, whole
from vnnkit.verifier.lowering.network import lower_network
from vnnkit.verifier.network.graph import Graph


def representatives(instance: Instance) -> Array:
    """For each variable, the first input that the query makes equal to it, or else itself."""
    query = instance.query
    first = np.arange(query.variable_count)

    def find(variable: int) -> int:
        while first[variable] != variable:
            first[variable] = variable = first[first[variable]]
        return variable

    joined = set()
    for pair in _equated(query):
        if max(pair) < query.input_count and len({type_of(instance, variable) for variable in pair}) == 1:
            kept, other = sorted(map(find, pair))
            first[other] = kept
            joined.add(other)
    for variable in sorted(joined):
        first[variable] = first[first[variable]]
    return first


def _equated(query: Query) -> Iterator[tuple[int, int]]:
    """Pairs that are asserted equal, or each at most the other."""
    seen = set()
    for formula in conjuncts(query.assertions):
        listed: list[Formula] = [formula]
        if isinstance(formula, Table) and not formula.disjunctive:
            listed = list(map(formula.comparison, np.flatnonzero(formula.right >= 0).tolist()))
        for each in listed:
            if isinstance(each, Compare) and isinstance(each.left, Variable) and isinstance(each.right, Variable):
                pair = (each.left.index, each.right.index)
                seen |= {"<=": {pair}, ">=": {pair[::-1]}, "==": {pair, pair[::-1]}}.get(each.relation, set())
                if pair in seen and pair[::-1] in seen:
                    yield pair


def type_of(instance: Instance, variable: int) -> np.dtype[Any]:
    return instance.links[instance.query.tensor_of(variable).name].dtype


class Variables:
    """`view` has every variable of the query. Inputs that are made equal share one element of the graph's input."""

    def __init__(self, instance: Instance, first: Array, lower: Array, upper: Array) -> None:
        """`first` comes from `representatives`, and the bounds are those of all inputs."""
        self.instance = instance
        self.inputs, self._places = np.unique(first[: instance.query.input_count], return_inverse=True)
        self.build = Builder(lower[self.inputs, None], upper[self.inputs, None], not instance.query.is_real)
        self._tensors = self._lower()
        ordered = [self._tensors[tensor.name] for tensor in instance.query.numbered_tensors]
        nodes = list(dict.fromkeys(view.node for view in ordered))
        starts = dict(zip(nodes, np.cumsum([0, *(node.size for node in nodes)]), strict=False))
        joined = self.build.join([whole(node, [-1]) for node in nodes])
        self.view = joined[np.concatenate([starts[view.node] + view.index.ravel() for view in ordered])]

    def _lower(self) -> dict[str, View]:
        instance, build = self.instance, self.build
        tensors: dict[str, View] = {}
        lowered: dict[tuple[Any, ...], list[Value]] = {}
        for network in instance.query.networks:
            inputs, feeds, model = {}, {}, instance.models[network.name]
            for tensor in network.with_role(Role.INPUT):
                link = instance.links[tensor.name]
                tensors[tensor.name] = inputs[link.name] = View(
                    build.input, self._places[tensor.span].reshape(link.shape)
                )
                feeds[link.name] = np.zeros(link.shape, link.dtype)
            computed = [tensor for tensor in network.tensors if tensor.role is not Role.INPUT]
            wanted = [instance.links[tensor.name].name for tensor in computed]
            key = (model, *wanted, *((name, view.shape, view.index.tobytes()) for name, view in inputs.items()))
            if key not in lowered:
                lowered[key] = lower_network(model, build, inputs, feeds, wanted) if wanted else []
            for tensor, value in zip(computed, lowered[key], strict=True):
                tensors[tensor.name] = value if isinstance(value, View) else build.variable(value)
        return tensors

    @cached_property
    def graph(self) -> Graph:
        """Its output holds the variables, at `view.index`."""
        return Graph(self.build.input, self.view.node)

    def elements(self, variables: Array) -> Iterator[tuple[Array, View]]:
        """For each tensor that these variables are in: which of them, and where in that tensor's node."""
        for tensor in self.instance.query.numbered_tensors:
            inside = (variables >= tensor.span.start) & (variables < tensor.span.stop)
            if inside.any():
                yield inside, self._tensors[tensor.name].reshape([-1])[np.where(inside, variables - tensor.start, 0)]

    def named(self, point: Array) -> dict[str, Array]:
        """The input tensors at a point of the graph's input."""
        return self.instance.split(point[self._places])
