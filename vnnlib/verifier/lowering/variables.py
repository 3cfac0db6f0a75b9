"""An instance's variables as elements of one graph, whose input is the query's free inputs.

Networks are lowered in the order of their stages, so that one can read another's outputs. Over the reals, nodes that
compute the same function of the same elements are made once. In floats they may round differently, so there only a
whole model is shared.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from vnnkit.query.analysis.equalities import Stage
from vnnkit.query.tree import Array, Role, Term, Variable, variables
from vnnkit.verifier.lowering.builder import Builder, Value, View, whole
from vnnkit.verifier.lowering.monotone import ordered_outputs
from vnnkit.verifier.lowering.network import lower_network
from vnnkit.verifier.lowering.reuse import KeptGraph, recall, remember
from vnnkit.verifier.lowering.sharing import Shared, fingerprint
from vnnkit.verifier.lowering.terms import lower_term
from vnnkit.verifier.lowering.ties import Ties
from vnnkit.verifier.network.graph import Graph


class Variables:
    """`view` has every variable of the query, and `inputs` the variable of each element of the graph's input."""

    def __init__(self, ties: Ties, lower: Array, upper: Array) -> None:
        """The bounds are those of all inputs."""
        self.instance, self.ties = ties.instance, ties
        self.inputs = np.flatnonzero(ties.is_free)
        lower, upper = (side[self.inputs, None] for side in self._rounded_outward(lower, upper))
        if (kept := recall(ties)) is not None:
            self.build, self._tensors, self.view = kept.build.on_box(lower, upper), kept.tensors, kept.view
            return
        self._lower_all(lower, upper)
        if not self.build.depends_on_box:
            remember(ties, KeptGraph(self.build.on_box(lower, upper), self._tensors, self.view))

    def _lower_all(self, lower: Array, upper: Array) -> None:
        ties, query = self.ties, self.instance.query
        self.build = Builder(lower, upper, not query.is_real)
        self._tensors = {}
        self._shared = Shared(self.build) if len(query.networks) > 1 else None
        # Each input is an element of the graph's input or of a carried value. `_positions` counts through them all.
        self._pool: list[Value] = [whole(self.build.input, [-1])]
        self._positions = np.cumsum(ties.is_free) - 1
        for stage in ties.stages:
            self._carry(stage.carried)
            self._lower(stage)
        ordered = [self._tensors[tensor.name] for tensor in query.numbered_tensors]
        nodes = list(dict.fromkeys(view.node for view in ordered))
        starts = dict(zip(nodes, np.cumsum([0, *(node.size for node in nodes)]), strict=False))
        joined = self.build.join([whole(node, [-1]) for node in nodes])
        self.view = joined[np.concatenate([starts[view.node] + view.index.ravel() for view in ordered])]

    def _rounded_outward(self, lower: Array, upper: Array) -> tuple[Array, Array]:
        """The box also holds its points as the model's types round them."""
        lower, upper = lower.copy(), upper.copy()
        for tensor in self.instance.query.tensors:
            if tensor.role is Role.INPUT:
                dtype, low, high = self.instance.links[tensor.name].dtype, lower[tensor.span], upper[tensor.span]
                np.minimum(low, low.astype(dtype) if dtype.kind == "f" else np.floor(low), out=low)
                np.maximum(high, high.astype(dtype) if dtype.kind == "f" else np.ceil(high), out=high)
        return lower, upper

    def _carry(self, carried: dict[int, Term]) -> None:
        """Add the values of these inputs to the pool."""
        copied = {target: term.index for target, term in carried.items() if isinstance(term, Variable)}
        targets = np.array(list(copied), int)
        values: list[tuple[Array, Value]] = [
            (targets[inside], view[inside]) for inside, view in self.elements(np.array(list(copied.values()), int))
        ]
        for target, term in carried.items():
            if target not in copied:
                values.append((np.array([target]), self.term(term)))
        count = sum(value.shape[0] for value in self._pool)
        for given, value in values:
            self._positions[given] = count + np.arange(len(given))
            self._pool.append(value)
            count += len(given)

    def _lower(self, stage: Stage) -> None:
        instance, network = self.instance, stage.network
        inputs, feeds = {}, {}
        for tensor in network.with_role(Role.INPUT):
            link = instance.links[tensor.name]
            positions = self._positions[self.ties.first[tensor.span]].reshape(link.shape)
            self._tensors[tensor.name] = self.build.pick(self._pool, positions)
            feeds[link.name] = instance.examples[tensor.name]
            if not tensor.initialized:
                inputs[link.name] = self._tensors[tensor.name]
        computed = [tensor for tensor in network.tensors if tensor.role is not Role.INPUT]
        wanted = [instance.links[tensor.name].name for tensor in computed]
        values = self._lower_model(network.name, inputs, feeds, wanted) if wanted else []
        for tensor, value in zip(computed, values, strict=True):
            self._tensors[tensor.name] = value if isinstance(value, View) else self.build.variable(value)

    def _lower_model(
        self, network: str, inputs: dict[str, View], feeds: dict[str, Array], wanted: list[str]
    ) -> list[Value]:
        model = self.instance.models[network]
        if self._shared is None:
            return lower_network(model, self.build, inputs, feeds, wanted)
        same = next(other for other in self.instance.models if self.instance.same_model(other, network))
        key = (same, *wanted, *((name, fingerprint(view)) for name, view in inputs.items()))
        parts = None if self.build.typed else self._shared
        return self._shared.once(key, lambda: lower_network(model, self.build, inputs, feeds, wanted, parts))

    @cached_property
    def graph(self) -> Graph:
        """Its output holds the variables, at `view.index`."""
        return Graph(self.build.input, self.view.node)

    @cached_property
    def ordered(self) -> set[tuple[int, int]]:
        """Pairs of variables of which the first is known to be at most the second."""
        return ordered_outputs(self.ties)

    def elements(self, variables: Array) -> Iterator[tuple[Array, View]]:
        """For each tensor that these variables are in: which of them, and where in that tensor's node."""
        for tensor in self.instance.query.numbered_tensors:
            inside = (variables >= tensor.span.start) & (variables < tensor.span.stop)
            if inside.any():
                yield inside, self._tensors[tensor.name].reshape([-1])[np.where(inside, variables - tensor.start, 0)]

    def term(self, term: Term, like: Term | None = None) -> Value:
        """One element. A term without variables takes its type from `like`."""

        def element(variable: int) -> View:
            [(_, view)] = self.elements(np.array([variable]))
            return view

        dtype = self.instance.type_of((variables(term) or variables(like or term))[0])
        return lower_term(term, element, self.build, dtype)

    def named(self, point: Array) -> dict[str, Array]:
        """The input tensors at a point of the graph's input."""
        every = np.zeros(self.instance.query.input_count)
        every[self.inputs] = point
        return self.ties.tensors_at(every)
