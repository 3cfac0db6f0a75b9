"""The nonlinear elements of an enclosure, and the rows of bounds that a search may narrow for them.

An activation has one row, for what enters it. A product has two, for its factors.
"""

from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.matrix_free.enclosure import Enclosure
from vnnkit.verifier.bounds.matrix_free.planes import Interval, Planes
from vnnkit.verifier.network.graph import Affine, Node, Unary
from vnnkit.verifier.network.operators import Gather
from vnnkit.verifier.network.rounding import Array


class Group(NamedTuple):
    """The nonlinear `elements` of a node, with their rows for each of its sources."""

    node: Node
    elements: Array
    spans: tuple[slice, ...]

    def entering(self, rows: Interval) -> list[Interval]:
        return [(rows[0][span], rows[1][span]) for span in self.spans]


class NonlinearRows:
    """`root` has the rows' bounds before any split, as (rows, 1).

    `planes` leaves the nonlinear elements out, but for their rounding. `rough_planes` is the same in float32.
    """

    def __init__(self, enclosure: Enclosure) -> None:
        self.enclosure, self.groups, self.planes = enclosure, dict[Node, Group](), dict(enclosure.planes)
        lowers, uppers, count = [np.zeros((0, 1))], [np.zeros((0, 1))], 0
        for node in enclosure.elementwise_nodes():
            if not len(elements := enclosure.nonlinear(node)):
                continue
            spans = []
            for lower, upper in enclosure.entering(node):
                lowers.append(lower[elements])
                uppers.append(upper[elements])
                spans.append(slice(count, count + len(elements)))
                count += len(elements)
            self.groups[node] = Group(node, elements, tuple(spans))
            self.planes[node] = _without(self.planes[node], elements)
        self.root = np.concatenate(lowers), np.concatenate(uppers)
        self.rough_planes = {
            node: planes._replace(rounding=None, gap=None, lean=None).mapped(lambda array: array.astype(np.float32))
            for node, planes in self.planes.items()
        }

    def __len__(self) -> int:
        return len(self.root[0])

    def identities(self) -> Array:
        """For each row a number, which is the same for rows that are exact copies of one element."""
        first_number: dict[Node, int] = {}
        numbers = np.zeros(len(self), int)
        for node, elements, spans in self.groups.values():
            for source, span in zip(node.sources, spans, strict=True):
                original, places = _original(source, elements)
                numbers[span] = first_number.setdefault(original, sum(each.size for each in first_number)) + places
        return numbers

    def cuts(self) -> Array:
        """(2, rows): the ends of the two halves of a row that has a kink or a jump at zero, and else NaN."""
        ends = np.full((2, len(self)), np.nan)
        for node, _, spans in self.groups.values():
            if isinstance(node, Unary) and node.activation.split_at is not None:
                ends[:, spans[0]] = np.array(node.activation.split_at)[:, None]
        return ends


def _without(planes: Planes, elements: Array) -> Planes:
    def cleared(array: Array) -> Array:
        array = array.copy()
        array[elements] = 0
        return array

    return planes.mapped(cleared)._replace(rounding=planes.rounding)


def _original(node: Node, elements: Array) -> tuple[Node, Array]:
    while isinstance(node, Affine) and len(node.terms) == 1 and not node.noise.relative + node.noise.absolute:
        [(source, operator)] = node.terms
        if not isinstance(operator, Gather) or operator.fan_in != 1 or operator.divisor is not None:
            break
        if node.bias.any() or (operator.scale != 1).any():
            break
        node, elements = source, operator.index[elements, 0]
    return node, elements
