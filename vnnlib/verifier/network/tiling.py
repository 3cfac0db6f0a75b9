"""Groups of a node's elements that share most of their cones, so that they can be bounded together."""

import numpy as np

from vnnkit.verifier.network.convolution import Convolution, TransposedConvolution
from vnnkit.verifier.network.graph import Affine, Graph, Node
from vnnkit.verifier.network.operators import Gather, Operator, Selected
from vnnkit.verifier.network.rounding import Array

_WINDOW_TILE, _LARGEST_TILE = 64, 128


class Tiling:
    """Groups a node's elements so that those of one group lie close together, and share most of their cones."""

    def __init__(self, graph: Graph) -> None:
        self._places: dict[Node, Array] = {}
        for node in graph.nodes:
            if (places := self._place(node)) is not None:
                self._places[node] = places

    def has_windows(self, node: Node) -> bool:
        return node in self._places

    def tiles(self, node: Node, elements: Array) -> list[Array]:
        """Each is sorted."""
        if not len(elements):
            return []
        if node not in self._places:
            return np.array_split(elements, -(-len(elements) // _LARGEST_TILE))
        places = self._places[node][elements]
        order = np.argsort(places, kind="stable")
        # Squares of positions are runs of the Z-order curve: take the largest that hold few enough elements.
        shift = 0
        while shift < 40 and len(elements) <= _WINDOW_TILE * len(np.unique(places >> (shift + 1))):
            shift += 1
        squares = np.split(elements[order], np.flatnonzero(np.diff(places[order] >> shift)) + 1)
        return [np.sort(tile) for each in squares for tile in np.array_split(each, -(-len(each) // _LARGEST_TILE))]

    def _place(self, node: Node) -> Array | None:
        """Each element's place in the image, on a Z-order curve, if the node comes from a convolution."""
        if not isinstance(node, Affine):
            return next((self._places[source] for source in node.sources if source in self._places), None)
        for source, operator in node.terms:
            if isinstance(operator, Selected) and (grid := _grid(operator.inner)):
                return np.asarray(_z_order(grid, operator.rows)[operator.outputs])
            if grid := _grid(operator):
                return _z_order(grid, node.size)
            if isinstance(operator, Gather) and operator.fan_in and source in self._places:
                return np.asarray(self._places[source][operator.index[:, 0]])
        return None


def _grid(operator: Operator) -> tuple[int, ...] | None:
    """The shape of each plane that a convolution gives."""
    if isinstance(operator, TransposedConvolution):
        return operator.convolution.window.image
    return operator.window.output if isinstance(operator, Convolution) else None


def _z_order(shape: tuple[int, ...], size: int) -> Array:
    """For planes of that shape: the bits of each element's coordinates, interleaved."""
    places = np.zeros(shape, np.int64)
    for axis, coordinates in enumerate(np.indices(shape)):
        for bit in range(min(shape[axis].bit_length(), 60 // len(shape))):
            places |= (coordinates >> bit & 1) << (bit * len(shape) + axis)
    return np.tile(places.ravel(), size // places.size)
