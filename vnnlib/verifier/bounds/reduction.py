"""From a graph and a box to their core, layer by layer, with tight bounds on every neuron that is left.

A neuron that is linear within its bounds, such as a stable ReLU, is multiplied into the rows that use it. So is a
neuron for which the core has no room, by a band around its chord (the zonotope of DeepZ; Singh et al., 2018):

    |f(z) - slope * z - offset| <= radius.

The radius goes into those rows' slack, together with the model's rounding and our own.
"""

import math
from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.core import Core, Layer, Regions
from vnnkit.verifier.bounds.lemmas import Lemmas
from vnnkit.verifier.bounds.matrix_free.forward import ForwardBounds
from vnnkit.verifier.bounds.tightening import ONE_PASS, Rows, TighteningBudget, bound_rows
from vnnkit.verifier.network.activations import Activation
from vnnkit.verifier.network.cone import cone_of
from vnnkit.verifier.network.graph import Affine, Graph, Node, Range, Unary, add_to, ancestors, input_range
from vnnkit.verifier.network.rounding import TINY, Array, gamma, size_of
from vnnkit.verifier.network.squares import without_products
from vnnkit.verifier.network.tiling import Tiling
from vnnkit.verifier.problem import FEW_INPUTS, Deadline, varies
from vnnkit.verifier.threads import spread

_MOST_CELLS = 60_000_000
# A band this thin, relative to its neuron's size, counts as a line.
_NEGLIGIBLE = 1e-11
_BATCH_CELLS = 400_000
_PROBES = 8
# With more elements than this, a graph's rows are worked out in windows.
_LARGE = 20_000

Bounds = Mapping[Node, tuple[Array, Array]]


def reduce_graph(
    graph: Graph,
    lower: Array,
    upper: Array,
    deadline: Deadline,
    budget: TighteningBudget = ONE_PASS,
    earlier: Core | None = None,
    records: bool = False,
) -> Core | None:
    """The core on a box of (inputs, 1), or None if a value has no finite bound.

    `budget` goes into each neuron's bounds. An `earlier` core on the same box lends its own.
    With `records`, this core and those made from it keep their lemmas.
    """
    graph = without_products(graph, lower, upper)
    room = _most_neurons(int(varies(lower, upper).sum()), graph.output.size)
    known = earlier.subdomain(earlier.root).entering if earlier else {}
    lemmas = earlier.lemmas if earlier else Lemmas() if records else None
    budgets = dict.fromkeys(graph.nodes, budget) | (budget.for_each_layer(earlier) if earlier else {})
    if any(isinstance(node, Unary) and node not in known for node in graph.nodes):
        # Only bounds on all layers tell which neurons deserve the room, so the first ones get it for now.
        reduction = _Reduction(graph, (lower, upper), deadline, budgets, room, lemmas, known)
        core = reduction.core()
        if core is None or not reduction.has_dropped:
            return core
        known = core.subdomain(core.root).entering
        del core, reduction
    allowed = _most_important(graph, known, room)
    return _Reduction(graph, (lower, upper), deadline, budgets, room, lemmas, known, allowed).core()


def _most_neurons(inputs: int, outputs: int) -> int:
    """The most that keep a matrix of (neurons + outputs, inputs + neurons) within its cells."""
    return max(0, (math.isqrt((inputs - outputs) ** 2 + 4 * _MOST_CELLS) - inputs - outputs) // 2)


def _is_nonlinear(activation: Activation, lower: Array, upper: Array, magnitude: Array) -> Array:
    """From columns of bounds, and of the sizes of the terms that enter, to a mask."""
    slope, offset, radius = activation.band(lower, upper)
    return ~(radius <= _NEGLIGIBLE * (np.abs(slope) * magnitude + np.abs(offset)) + 1e9 * TINY)[:, 0]


def _most_important(graph: Graph, bounds: Bounds, count: int) -> dict[Node, Array] | None:
    """Masks of the neurons whose bands would loosen the outputs most, or None if there is room for all.

    That loss is a band's radius times its weight in the outputs. A few random mixtures of the outputs, pulled back
    along the chords, estimate the weights.
    """
    if sum(node.size for node in bounds) <= count:
        return None
    pulled = {graph.output: np.random.default_rng(0).choice([-1.0, 1.0], (graph.output.size, _PROBES))}
    losses: dict[Node, Array] = {}
    for node in reversed(ancestors([graph.output])):
        weights = pulled.pop(node)
        if isinstance(node, Affine):
            for source, operator in node.terms:
                add_to(pulled, source, operator.backward(weights))
        elif isinstance(node, Unary):
            slope, _, radius = node.activation.band(*bounds[node])
            is_nonlinear = _is_nonlinear(node.activation, *bounds[node], size_of(*bounds[node]))
            losses[node] = np.where(is_nonlinear, radius[:, 0] * np.linalg.norm(weights, axis=1), -1)
            add_to(pulled, node.source, weights * slope)
    every_loss = np.concatenate(list(losses.values()))
    is_chosen = np.zeros(len(every_loss), bool)
    is_chosen[np.argsort(-every_loss, kind="stable")[:count]] = True
    return dict(zip(losses, np.split(is_chosen, np.cumsum([node.size for node in losses])), strict=False))


class _Band(NamedTuple):
    """An element is `slope * source + offset` within `radius`, plus its own generator if it has one.

    The first three are (elements, 1). `generators` has each element's column in the core, or -1.
    """

    slope: Array
    offset: Array
    radius: Array
    generators: Array


def _numbered(size: int, kept: Array, first: int) -> Array:
    generators = np.full(size, -1)
    generators[kept] = first + np.arange(len(kept))
    return generators


class _Reduction:
    """It keeps the first `room` neurons that are not linear, among those that are `allowed`."""

    def __init__(
        self,
        graph: Graph,
        box: tuple[Array, Array],
        deadline: Deadline,
        budgets: Mapping[Node, TighteningBudget],
        room: int,
        lemmas: Lemmas | None,
        known: Bounds,
        allowed: Mapping[Node, Array] | None = None,
    ) -> None:
        self._graph, self._deadline, self._budgets = graph, deadline, budgets
        self._room, self._known, self._allowed, self.has_dropped = room, known, allowed, False
        lower, upper = box
        self._ranges: dict[Node, Range] = {graph.input: input_range(lower, upper)}
        is_free = varies(lower, upper)
        free, nothing = np.flatnonzero(is_free), np.zeros(0)
        offset, radius = np.where(is_free, 0, (lower + upper) / 2), np.where(is_free, 0, upper - lower)
        self._bands = {graph.input: _Band(nothing, offset, radius, _numbered(len(lower), free, 0))}
        self._generator_sizes = size_of(lower, upper)[free, 0]
        self._entering: dict[Node, tuple[Array, Array]] = {}
        root = Regions(lower[free], upper[free], np.zeros((0, 1)), np.zeros((0, 1)))
        self._core = Core(free, box, self._entering, (), np.zeros((0, len(free))), nothing, nothing, root, lemmas)
        is_large = graph.width > _LARGE
        self._tiling = Tiling(graph) if is_large else None
        # Forward bounds show far more neurons to be stable than intervals do, which saves working out their rows.
        self._forward = ForwardBounds(graph, lower, upper) if is_large and len(free) <= FEW_INPUTS else None

    def core(self) -> Core | None:
        for node in self._graph.nodes:
            self._deadline.check()
            if isinstance(node, Unary):
                self._add_layer(node)
            self._ranges[node] = own = node.range(self._ranges)
            if not np.isfinite(own.upper - own.lower + own.slack).all():
                return None
            if self._forward is not None:
                self._carry_forward(self._forward, node)
        return self._with_outputs()

    def _carry_forward(self, forward: ForwardBounds, node: Node) -> None:
        own = self._ranges[node]
        if isinstance(node, Affine):
            forward.add_affine(node, own.magnitude)
        elif isinstance(node, Unary):
            slope, offset, radius = node.activation.band(*self._entering[node])
            forward.add_band(node, [slope], offset, radius + own.slack)

    def _add_layer(self, node: Unary) -> None:
        source, budget = self._ranges[node.source], self._budgets[node]
        lower, upper = source.lower.copy(), source.upper.copy()
        if node in self._known:
            lower, upper = np.maximum(lower, self._known[node][0]), np.minimum(upper, self._known[node][1])
        if self._forward is not None:
            least, most = self._forward.bounds(node.source)
            lower, upper = np.fmax(lower, least), np.fmin(upper, most)

        def is_nonlinear(elements: Array | slice) -> Array:
            return _is_nonlinear(node.activation, lower[elements], upper[elements], source.magnitude[elements])

        def tighten(elements: Array) -> Rows:
            rows = self._rows(node.source, elements)
            self._tighten(rows, lower, upper, ONE_PASS, node if self._known else None)
            if budget != ONE_PASS and self._core.layers and (wanted := is_nonlinear(elements)).any():
                self._tighten(rows.take(wanted), lower, upper, budget, node)
            return rows.take(self._admitted(np.flatnonzero(is_nonlinear(elements))))

        is_candidate = is_nonlinear(slice(None))
        if self._allowed is not None:
            is_candidate &= self._allowed[node]
        parts = spread(tighten, self._batches(np.flatnonzero(is_candidate), node.source, budget), self._deadline)
        self._entering[node] = (lower, upper)
        self._ranges[node.source] = source._replace(lower=lower, upper=upper)
        slope, offset, radius = node.activation.band(lower, upper)
        kept = np.concatenate([np.zeros(0, int), *(part.elements for part in parts)])
        slope[kept] = offset[kept] = radius[kept] = 0
        core, generators = self._core, len(self._generator_sizes)
        self._bands[node] = _Band(slope, offset, radius, _numbered(node.size, kept, generators))
        if len(kept):
            layer = Layer(node, kept, slice(core.neurons, core.neurons + len(kept)))
            sizes = size_of(*node.activation.image(lower[kept], upper[kept]))[:, 0]
            self._generator_sizes = np.concatenate([self._generator_sizes, sizes])
            self._core = replace(self._extended(parts, lower[kept], upper[kept]), layers=(*core.layers, layer))

    def _admitted(self, neurons: Array) -> Array:
        """As many as there is still room for."""
        admitted = neurons[: max(self._room, 0)]
        self._room -= len(admitted)
        if len(admitted) < len(neurons):
            self.has_dropped = True
        return admitted

    def _with_outputs(self) -> Core:
        output = self._graph.output
        lower, upper = self._ranges[output].lower.copy(), self._ranges[output].upper.copy()

        def tighten(elements: Array) -> Rows:
            rows = self._rows(output, elements)
            self._tighten(rows, lower, upper, ONE_PASS)
            return rows

        parts = spread(tighten, self._batches(np.arange(output.size), output, ONE_PASS), self._deadline)
        return self._extended(parts, lower, upper)

    def _batches(self, elements: Array, node: Node, budget: TighteningBudget) -> list[Array]:
        if self._tiling is not None and self._tiling.has_windows(node):
            tiles = self._tiling.tiles(node, elements)
            return [batch for tile in tiles for batch in budget.batches(tile, len(tile), self._core, self._deadline)]
        widest = max(len(self._generator_sizes), *(each.size for each in ancestors([node])))
        most = int(np.clip(_BATCH_CELLS // (widest + 1), 8, 256))
        return budget.batches(elements, most, self._core, self._deadline)

    def _tighten(
        self, rows: Rows, lower: Array, upper: Array, budget: TighteningBudget, node: Unary | None = None
    ) -> None:
        least, most = bound_rows(self._core, self._core.root, rows, budget, self._deadline, node)
        lower[rows.elements, 0] = np.maximum(lower[rows.elements, 0], least)
        upper[rows.elements, 0] = np.minimum(upper[rows.elements, 0], most)

    def _rows(self, target: Node, elements: Array) -> Rows:
        """Elements of a node as functions of the generators, by pulling unit vectors back through the graph."""
        count = len(elements)
        matrix, bias, slack = np.zeros((len(self._generator_sizes), count)), np.zeros(count), np.zeros(count)
        if self._tiling is not None and self._tiling.has_windows(target):
            cone = cone_of(self._graph, target, elements)
            nodes, origins, pulled = ancestors([cone.graph.output]), cone.origins, {cone.graph.output: np.eye(count)}
        else:
            nodes, origins, pulled = ancestors([target]), {}, {target: np.zeros((target.size, count))}
            pulled[target][elements, np.arange(count)] = 1
        for node in reversed(nodes):
            self._deadline.check()
            origin, own = origins.get(node, (node, slice(None)))
            weights, error = pulled.pop(node), self._ranges[origin].slack[own]
            if isinstance(node, Affine):
                offset = node.bias
                for source, operator in node.terms:
                    add_to(pulled, source, operator.backward(weights))
            else:
                band = self._bands[origin]
                generators = band.generators[own]
                matrix[generators[generators >= 0]] = weights[generators >= 0]
                offset = band.offset[own]
                error = error + band.radius[own] + gamma(node.size) * np.abs(offset)
                if isinstance(node, Unary):
                    add_to(pulled, node.source, weights * band.slope[own])
            bias += offset[:, 0] @ weights
            # This covers adding up the parts of the bias, and of weights that arrive along several paths.
            adding = gamma(2 * len(nodes)) * self._ranges[origin].magnitude[own]
            slack += (error + adding)[:, 0] @ np.abs(weights)
        # Later sums that the row enters have no more terms than the graph has elements.
        row_sizes = self._generator_sizes @ np.abs(matrix) + np.abs(bias) + slack
        slack += 4 * gamma(self._graph.width) * row_sizes + TINY
        return Rows(elements, matrix, bias, slack)

    def _extended(self, parts: list[Rows], lower: Array, upper: Array) -> Core:
        """The core so far, with these rows and their bounds."""
        core, root = self._core, self._core.root
        matrix = np.zeros((len(core.bias) + len(lower), len(self._generator_sizes)))
        matrix[: len(core.bias), : core.matrix.shape[1]] = core.matrix
        if parts:
            added = np.concatenate([part.matrix for part in parts], axis=1).T
            matrix[len(core.bias) :, : added.shape[1]] = added
        return replace(
            core,
            matrix=matrix,
            bias=np.concatenate([core.bias, *(part.bias for part in parts)]),
            slack=np.concatenate([core.slack, *(part.slack for part in parts)]),
            root=root._replace(
                row_lower=np.vstack([root.row_lower, lower]), row_upper=np.vstack([root.row_upper, upper])
            ),
        )
