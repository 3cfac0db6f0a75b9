"""From a graph and a box to their core, layer by layer, with tight bounds on every neuron that is left."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.core import Core, Layer, Regions
from vnnkit.verifier.bounds.tightening import Rows, TighteningBudget, bound_rows
from vnnkit.verifier.network.graph import Affine, Graph, Node, Range, Unary, add_to, ancestors, input_range
from vnnkit.verifier.network.rounding import TINY, Array, gamma, size_of
from vnnkit.verifier.network.squares import without_products
from vnnkit.verifier.problem import Deadline, varies
from vnnkit.verifier.threads import spread

# Past this many cells, further neurons are replaced by their bands, which is sound but looser.
_MOST_CELLS = 60_000_000
_NEGLIGIBLE = 1e-11
_BATCH_CELLS = 400_000
_QUICK = TighteningBudget()


class _Fold(NamedTuple):
    """An element is `slope * source + offset` within `radius`, plus its own generator if it is one of `kept`."""

    slope: Array
    offset: Array
    radius: Array
    kept: Array
    columns: slice


def reduce_graph(
    graph: Graph,
    lower: Array,
    upper: Array,
    deadline: Deadline,
    budget: TighteningBudget = _QUICK,
    earlier: Core | None = None,
) -> Core | None:
    """None if a value has no finite bound.

    `budget` goes into each neuron's bounds. An `earlier` core on the same box lends its own.
    """
    graph = without_products(graph, lower, upper)
    reduction = _Reduction(graph, lower, upper, deadline, budget)
    known = earlier.subdomain(earlier.root).entering if earlier else {}
    for node in graph.nodes:
        if isinstance(node, Unary):
            reduction.add_layer(node, known)
        if not reduction.add_range(node):
            return None
    return reduction.finish()


class _Reduction:
    def __init__(self, graph: Graph, lower: Array, upper: Array, deadline: Deadline, budget: TighteningBudget) -> None:
        self._graph, self._deadline, self._budget = graph, deadline, budget
        self._ranges: dict[Node, Range] = {graph.input: input_range(lower, upper)}
        is_free = varies(lower, upper)
        free = np.flatnonzero(is_free)
        offset, radius = np.where(is_free, 0, (lower + upper) / 2), np.where(is_free, 0, upper - lower)
        self._folds = {graph.input: _Fold(np.zeros(0), offset, radius, free, slice(0, len(free)))}
        self._sizes = size_of(lower, upper)[free, 0]
        self._entering: dict[Node, tuple[Array, Array]] = {}
        root = Regions(lower[free], upper[free], np.zeros((0, 1)), np.zeros((0, 1)))
        nothing = np.zeros(0)
        self._core = Core(free, (lower, upper), self._entering, (), np.zeros((0, len(free))), nothing, nothing, root)

    def add_range(self, node: Node) -> bool:
        """Whether the node is bounded."""
        self._ranges[node] = own = node.range(self._ranges)
        return bool(np.isfinite(own.upper - own.lower + own.slack).all())

    def add_layer(self, node: Unary, known: Mapping[Node, tuple[Array, Array]]) -> None:
        source = self._ranges[node.source]
        low, high = source.lower.copy(), source.upper.copy()
        if node in known:
            low, high = np.maximum(low, known[node][0]), np.minimum(high, known[node][1])
        room = max(0, int(_MOST_CELLS / (1 + 2 * len(self._sizes))) - self._core.neurons)

        def bent(elements: Array | slice) -> Array:
            slope, offset, radius = node.activation.band(low[elements], high[elements])
            scale = np.abs(slope) * source.magnitude[elements] + np.abs(offset)
            return ~(radius <= _NEGLIGIBLE * scale + 1e9 * TINY)[:, 0]

        def tighten(elements: Array) -> Rows:
            nonlocal room
            rows = self._rows(node.source, elements)
            self._tighten(rows, low, high, _QUICK)
            if self._budget != _QUICK and self._core.layers and (wanted := bent(elements)).any():
                self._tighten(rows.take(wanted), low, high, self._budget, node.activation.cut is not None)
            keep = np.flatnonzero(bent(elements))[: max(room, 0)]
            room -= len(keep)
            return rows.take(keep)

        parts = spread(
            tighten, self._batches(np.flatnonzero(bent(slice(None))), node.source, self._budget), self._deadline
        )
        self._entering[node] = (low, high)
        self._ranges[node.source] = source._replace(lower=low, upper=high)
        slope, offset, radius = node.activation.band(low, high)
        kept = np.concatenate([np.zeros(0, int), *(part.elements for part in parts)])
        slope[kept] = offset[kept] = radius[kept] = 0
        self._folds[node] = _Fold(slope, offset, radius, kept, slice(len(self._sizes), len(self._sizes) + len(kept)))
        if len(kept):
            layer = Layer(node, kept, slice(self._core.neurons, self._core.neurons + len(kept)))
            self._sizes = np.concatenate([self._sizes, size_of(*node.activation.image(low[kept], high[kept]))[:, 0]])
            self._core = replace(self._extended(parts, low[kept], high[kept]), layers=(*self._core.layers, layer))

    def finish(self) -> Core:
        output = self._graph.output
        low, high = self._ranges[output].lower.copy(), self._ranges[output].upper.copy()

        def tighten(elements: Array) -> Rows:
            self._tighten(rows := self._rows(output, elements), low, high, _QUICK)
            return rows

        parts = spread(tighten, self._batches(np.arange(output.size), output), self._deadline)
        return self._extended(parts, low, high)

    def _batches(self, elements: Array, node: Node, budget: TighteningBudget = _QUICK) -> list[Array]:
        widest = max(len(self._sizes), *(each.size for each in ancestors([node])))
        most = int(np.clip(_BATCH_CELLS // (widest + 1), 8, 256))
        return budget.batches(elements, most, self._core, self._deadline)

    def _tighten(self, rows: Rows, low: Array, high: Array, budget: TighteningBudget, kinked: bool = False) -> None:
        least, most = bound_rows(self._core, self._core.root, rows, budget, self._deadline, kinked)
        low[rows.elements, 0] = np.maximum(low[rows.elements, 0], least)
        high[rows.elements, 0] = np.minimum(high[rows.elements, 0], most)

    def _rows(self, target: Node, elements: Array) -> Rows:
        """The elements as functions of the generators, one a column."""
        count = len(elements)
        matrix, bias, slack = np.zeros((len(self._sizes), count)), np.zeros(count), np.zeros(count)
        pulled = {target: np.zeros((target.size, count))}
        pulled[target][elements, np.arange(count)] = 1
        nodes = ancestors([target])
        for node in reversed(nodes):
            weights, error = pulled.pop(node), self._ranges[node].slack
            if isinstance(node, Affine):
                offset = node.bias
                for source, operator in node.terms:
                    add_to(pulled, source, operator.backward(weights))
            else:
                fold = self._folds[node]
                matrix[fold.columns] = weights[fold.kept]
                offset, error = fold.offset, error + fold.radius + gamma(node.size) * np.abs(fold.offset)
                if isinstance(node, Unary):
                    add_to(pulled, node.source, weights * fold.slope)
            bias += offset[:, 0] @ weights
            # The second term covers adding up the parts of the bias, and of weights that arrive along several paths.
            slack += (error + gamma(2 * len(nodes)) * self._ranges[node].magnitude)[:, 0] @ np.abs(weights)
        # No core of this graph has more rows and generators than the graph has elements.
        reuse = 4 * gamma(self._graph.width)
        slack += reuse * (self._sizes @ np.abs(matrix) + np.abs(bias) + slack) + TINY
        return Rows(elements, matrix, bias, slack)

    def _extended(self, parts: list[Rows], low: Array, high: Array) -> Core:
        core = self._core
        matrix = np.zeros((len(core.bias) + len(low), len(self._sizes)))
        matrix[: len(core.bias), : core.matrix.shape[1]] = core.matrix
        if parts:
            added = np.concatenate([part.matrix for part in parts], axis=1).T
            matrix[len(core.bias) :, : added.shape[1]] = added
        return replace(
            core,
            matrix=matrix,
            bias=np.concatenate([core.bias, *(part.bias for part in parts)]),
            slack=np.concatenate([core.slack, *(part.slack for part in parts)]),
            root=core.root._replace(
                row_lower=np.vstack([core.root.row_lower, low]), row_upper=np.vstack([core.root.row_upper, high])
            ),
        )
