"""Bounds on what enters each nonlinear node, by back-substitution from that node, on one box.

It is the tightest bound and the dearest. So it is used only where a relaxation depends on it, and only within the cone
of a few neighbouring elements at a time (as with the patches of auto_LiRPA; Xu et al., 2020).
"""

from collections.abc import Callable, Mapping

import numpy as np

from vnnkit.verifier.bounds.matrix_free.enclosure import Enclosure
from vnnkit.verifier.network.activations import RELU
from vnnkit.verifier.network.cone import cone_of
from vnnkit.verifier.network.graph import Affine, Graph, Node, Unary
from vnnkit.verifier.network.operators import Gather
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.network.tiling import Tiling
from vnnkit.verifier.problem import Deadline
from vnnkit.verifier.threads import pieces, spread

# Rounding is relative to the ranges, so those of stable neurons may be only this much larger than their values.
_LOOSEST = 1e3
# Arrays of about this size stay in the processor's cache.
_BATCH_CELLS, _FEWEST_COLUMNS = 500_000, 48

# Lower bounds on linear functions of the output of an enclosure, one for each column of the objective.
Bounder = Callable[[Enclosure, Array], Array]


class BackwardNarrowing:
    """It starts from the ranges of an `earlier` enclosure, if there is one.

    `chosen` has, for each elementwise node, the only elements that are worth more work. `bounder` may spend more on
    each than one back-substitution.
    """

    def __init__(
        self,
        graph: Graph,
        deadline: Deadline,
        earlier: Enclosure | None = None,
        chosen: Mapping[Node, Array] | None = None,
        bounder: Bounder = Enclosure.lower_bounds,
    ) -> None:
        self._deadline, self._earlier, self._chosen, self._bounder = deadline, earlier, chosen, bounder
        self._tiling = Tiling(graph)
        self._is_done: dict[Node, Array] = {}
        self._values: dict[Node, Array] = {}

    def __call__(self, enclosure: Enclosure, node: Node) -> None:
        if self._earlier is not None:
            for source in node.sources:
                enclosure.narrow(source, *self._earlier.ranges[source][:2])
        elements = enclosure.nonlinear(node)
        if self._chosen is not None:
            elements = np.intersect1d(elements, self._chosen.get(node, elements[:0]))
        for source in node.sources:
            self.narrow(enclosure, source, elements, isinstance(node, Unary) and node.activation is RELU)

    def narrow(self, enclosure: Enclosure, node: Node, elements: Array, is_kinked: bool = False) -> None:
        """Tighten the range of these elements. An elementwise node's is as tight as its sources' allow already.

        If they enter a ReLU, one that is shown to stay on its side of zero needs no bound on the other side.
        """
        if not isinstance(node, Affine) or not node.terms or not len(elements):
            return
        [(source, operator), *others] = node.terms
        if not others and isinstance(operator, Gather) and operator.fan_in == 1 and not operator.is_diagonal:
            # Each element follows a single one of the source, and many may follow the same.
            self.narrow(enclosure, source, np.unique(operator.index[elements]))
            enclosure.narrow(node, *node.range(enclosure.ranges)[:2])
            return
        is_done = self._is_done.setdefault(node, np.zeros(node.size, bool))
        elements = elements[~is_done[elements]]
        is_done[elements] = True
        if not len(elements):
            return
        own, centre = enclosure.ranges[node], self._centre(enclosure)[node][:, 0]
        # Row 0 has lower bounds, and row 1 those of the negated elements. The side that faces zero goes first.
        least, near = np.stack([own.lower[:, 0], -own.upper[:, 0]]), (centre < 0).astype(int)
        can_skip = is_kinked & (own.magnitude[:, 0] < _LOOSEST * np.abs(centre).max())

        def bound(tile: Array) -> None:
            part = enclosure.within(cone_of(enclosure.graph, node, tile))
            widest = max(each.size for each in part.graph.nodes)

            def bound_sides(places: Array, sides: Array) -> None:
                objective = np.eye(len(tile))[:, places] * (1 - 2 * sides)
                groups = pieces(len(places), max(_BATCH_CELLS // widest, _FEWEST_COLUMNS))
                bounds = np.concatenate([self._bounder(part, objective[:, group]) for group in groups])
                least[sides, tile[places]] = np.fmax(least[sides, tile[places]], bounds)

            every, first = np.arange(len(tile)), near[tile]
            if not can_skip[tile].any():
                bound_sides(np.tile(every, 2), np.append(first, 1 - first))
                return
            bound_sides(every, first)
            if len(left := every[~(can_skip[tile] & (least[first, tile] >= 0))]):
                bound_sides(left, 1 - first[left])

        spread(bound, self._tiling.tiles(node, elements), self._deadline)
        enclosure.narrow(node, least[0, :, None], -least[1, :, None])

    def _centre(self, enclosure: Enclosure) -> dict[Node, Array]:
        """The value of every node in the middle of the domain."""
        if not self._values:
            self._values = enclosure.graph.evaluate(enclosure.domain.middle())
        return self._values
