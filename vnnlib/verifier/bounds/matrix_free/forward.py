"""Forward bounds on many boxes at once, by affine arithmetic (de Figueiredo and Stolfi, 2004).

Each box has a few free inputs, written `centre + radius * t` with `t` in [-1, 1]. Every node keeps to

    |node - terms[:, 0] - sum(terms[:, 1 + k] * t[k])| <= radius.

The cost of a box is that of running the network on a few points, however many neurons are unstable.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.network.graph import SILENT, Affine, Graph, Node
from vnnkit.verifier.network.rounding import TINY, Array, gamma, size_of
from vnnkit.verifier.problem import varies


class AffineForm(NamedTuple):
    """`terms` is (elements, 1 + free inputs, boxes), and `radius` is (elements, boxes).

    `extent` is at least the sum of the sizes of an element's terms and its radius. Rounding is relative to that.
    """

    terms: Array
    radius: Array
    extent: Array


def over_boxes(values: Array, pick: np.ufunc = np.maximum) -> Array:
    """One column that is at least as bad as each box's own, unless that would spread an infinity to the other boxes."""
    worst = pick.reduce(values, axis=1, keepdims=True)
    return worst if np.isfinite(worst).all() else values


def free_inputs(lower: Array, upper: Array) -> Array:
    """(most free inputs of a box, boxes): which they are. A box with fewer is filled up with fixed ones."""
    is_free = varies(lower, upper)
    return np.argsort(~is_free, axis=0, kind="stable")[: is_free.sum(axis=0).max(initial=0)]


class ForwardBounds:
    """Nodes are added in the graph's order. `lower` and `upper` are (inputs, boxes)."""

    def __init__(self, graph: Graph, lower: Array, upper: Array) -> None:
        self.free = free = free_inputs(lower, upper)
        self._shape, boxes = (1 + len(free), lower.shape[1]), np.arange(lower.shape[1])
        terms, half_width = np.zeros((len(lower), *self._shape)), (upper - lower) / 2
        terms[:, 0] = (lower + upper) / 2
        terms[free, 1 + np.arange(len(free))[:, None], boxes] = half_width[free, boxes]
        half_width[free, boxes] = 0
        extent = over_boxes(size_of(lower, upper))
        self._forms = {graph.input: AffineForm(terms, half_width + gamma(0) * extent + TINY, extent)}
        self._last_reader = {source: node for node in graph.nodes for source in node.sources}
        self._bounded: dict[Node, tuple[AffineForm, Array]] = {}

    def bounds(self, node: Node) -> tuple[Array, Array]:
        """(elements, boxes). Where nothing is known, they are infinite or NaN."""
        form = self._forms[node]
        spread = np.abs(form.terms[:, 1:]).sum(axis=1)
        reach = spread + form.radius
        self._forms[node] = form = form._replace(extent=over_boxes(np.abs(form.terms[:, 0]) + reach))
        self._bounded[node] = form, spread
        reach += gamma(self._shape[0]) * form.extent
        return form.terms[:, 0] - reach, form.terms[:, 0] + reach

    def share_out(self, node: Node, losses: Array) -> Array:
        """From (elements, boxes) to (free inputs, boxes), by how far each input moves each element. After `bounds`."""
        form, spread = self._bounded[node]
        return np.asarray(np.einsum("ikj,ij->kj", np.abs(form.terms[:, 1:]), losses / (spread + TINY)))

    def around(self, node: Node, centre: Array) -> tuple[Array, Array, Array]:
        """The terms in `t`, the sum of their sizes, and how far `node - centre` can be from them. After `bounds`."""
        form, spread = self._bounded[node]
        return form.terms[:, 1:], spread, form.radius + np.abs(form.terms[:, 0] - centre)

    def add_affine(self, node: Affine, magnitude: Array) -> None:
        """`magnitude` is the size of the node's terms, to which the model's own rounding is relative."""
        terms, radius, extent = [], [], np.abs(node.bias)
        for source, operator in node.terms:
            form = self._forms[source]
            terms.append(operator.forward(form.terms.reshape(source.size, -1)).reshape(node.size, *self._shape))
            radius.append(operator.absolute.forward(form.radius))
            extent = extent + operator.absolute.forward(form.extent)
        error = gamma(node.fan_in) * extent + TINY
        if node.noise != SILENT:
            error = error + node.noise.at(magnitude)
        self._store(node, terms, node.bias, radius, error, extent + error)

    def add_band(self, node: Node, slopes: Sequence[Array], offset: Array, error: Array) -> None:
        """For an elementwise node with `|node - sum(slope * source) - offset| <= error`."""
        terms, radius, extent = [], [], over_boxes(np.abs(offset) + error)
        for source, slope in zip(node.sources, slopes, strict=True):
            form, size = self._forms[source], np.abs(slope)
            terms.append(slope[:, None] * form.terms)
            radius.append(size * form.radius)
            extent = extent + over_boxes(size) * form.extent
        self._store(node, terms, offset, radius, error + gamma(0) * extent, extent)

    def _store(
        self, node: Node, terms: list[Array], offset: Array, radii: list[Array], error: Array, extent: Array
    ) -> None:
        total = terms[0] if terms else np.zeros((node.size, *self._shape))
        for part in terms[1:]:
            total += part
        total[:, 0] += offset
        radius = np.broadcast_to(sum(radii, error), (node.size, self._shape[1]))
        self._forms[node] = AffineForm(total, radius, extent)
        for source in node.sources:
            if self._last_reader[source] is node:
                self._forms.pop(source, None)
