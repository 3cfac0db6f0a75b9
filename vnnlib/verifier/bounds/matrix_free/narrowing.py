"""Bounds on what enters each nonlinear node, by back-substitution from that node, on one box.

It is the tightest bound and the dearest. So it is used only where a relaxation depends on it, and only within the cone
of a few neighbouring elements at a time (as with the patches of auto_LiRPA; Xu et al., 2020).
"""

from collections.abc import Callable, Mapping

import numpy as np

from vnnkit.verifier.bounds.matrix_free.enclosure import Enclosure
from vnnkit.verifier.network.cone import cone_of
from vnnkit.verifier.network.graph import Affine, Graph, Node
from vnnkit.verifier.network.operators import Gather
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.network.tiling import Tiling
from vnnkit.verifier.problem import Deadline
from vnnkit.verifier.threads import spread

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

    def __call__(self, enclosure: Enclosure, node: Node) -> None:
        if self._earlier is not None:
            for source in node.sources:
                enclosure.narrow(source, *self._earlier.ranges[source][:2])
        elements = enclosure.nonlinear(node)
        if self._chosen is not None:
            elements = np.intersect1d(elements, self._chosen.get(node, elements[:0]))
        for source in node.sources:
            self.narrow(enclosure, source, elements)

    def narrow(self, enclosure: Enclosure, node: Node, elements: Array) -> None:
        """Tighten the range of these elements. An elementwise node's is as tight as its sources' allow already."""
        if not isinstance(node, Affine) or not node.terms or not len(elements):
            return
        [(source, operator), *others] = node.terms
        if not others and isinstance(operator, Gather) and operator.fan_in == 1:
            # Each element follows a single one of the source, and many may follow the same.
            self.narrow(enclosure, source, np.unique(operator.index[elements]))
            enclosure.narrow(node, *node.range(enclosure.ranges)[:2])
            return
        is_done = self._is_done.setdefault(node, np.zeros(node.size, bool))
        elements = elements[~is_done[elements]]
        is_done[elements] = True
        lower, negated_upper = np.full((2, node.size, 1), -np.inf)

        def bound(tile: Array) -> None:
            part, identity = enclosure.within(cone_of(enclosure.graph, node, tile)), np.eye(len(tile))
            lower[tile], negated_upper[tile] = self._bounder(part, np.hstack([identity, -identity])).reshape(2, -1, 1)

        spread(bound, self._tiling.tiles(node, elements), self._deadline)
        enclosure.narrow(node, lower, -negated_upper)
