"""`reach`: the outputs that a query's inputs can give, exactly or with room to spare."""

import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vnnkit.diagnostics import error
from vnnkit.files import PathLike
from vnnkit.instance import Instance, Networks, open_instance
from vnnkit.markup import Displayed
from vnnkit.query.analysis.region import implied_box
from vnnkit.query.forms.linear import Alternative
from vnnkit.query.printer import element_names
from vnnkit.query.query import Query
from vnnkit.query.tree import Array
from vnnkit.stopping import StoppedError, stopping_when
from vnnkit.verifier.bounds.reduction import reduce_graph
from vnnkit.verifier.control import Control, neurons_to_split
from vnnkit.verifier.lowering.ties import Ties
from vnnkit.verifier.lowering.variables import Variables
from vnnkit.verifier.network.graph import Graph
from vnnkit.verifier.stars.cells import TooManyPiecesError
from vnnkit.verifier.stars.pieces import Pieces, pieces_of
from vnnkit.verifier.stars.propagation import refinement
from vnnkit.verifier.stars.star import Star

# A plot takes this for infinity.
_FAR = 1e9


@dataclass(frozen=True)
class OutputRange:
    """In an exact set, the inputs `lowest` and `highest` attain the ends."""

    name: str
    lower: float
    upper: float
    lowest: Array | None
    highest: Array | None


class ReachableSet(Displayed):
    """A union of stars. Their coordinates are the query's variables, as in `names`: the inputs, then the outputs."""

    def __init__(self, instance: Instance, parts: list[Pieces]) -> None:
        self.instance, self._parts, query = instance, [part for part in parts if len(part)], instance.query
        self.names = [name for tensor in query.numbered_tensors for name in element_names(tensor, query.generation)]
        self.exact = all(part.exact for part in self._parts)

    def __len__(self) -> int:
        return sum(map(len, self._parts))

    def __iter__(self) -> Iterator[Star]:
        return (part.star(index, range(len(self.names))) for part in self._parts for index in range(len(part)))

    def contains(self, point: ArrayLike, tolerance: float = 1e-6) -> bool:
        """The point is a value of the outputs, or of the inputs followed by the outputs."""
        target = np.ravel(point).astype(float)
        return any(
            part.star(index, range(len(self.names))[-len(target) :]).contains(target, tolerance)
            for part in self._parts
            for index in part.near(target, tolerance)
        )

    @cached_property
    def ranges(self) -> list[OutputRange]:
        """Of each output. Empty if the set is."""
        first = self.instance.query.input_count
        units = np.eye(len(self.names) - first)
        by_direction = zip(*(part.minima(np.vstack([units, -units])) for part in self._parts), strict=True)
        ends = [min(of_all_parts, key=lambda pair: pair[0]) for of_all_parts in by_direction]
        if not self.exact:
            ends = [(least, None) for least, _ in ends]
        both_ends = zip(self.names[first:], ends[: len(units)], ends[len(units) :], strict=False)
        return [
            OutputRange(name, least, -most, lowest, highest) for name, (least, lowest), (most, highest) in both_ends
        ]

    def axes(self, names: Sequence[str] | None = None) -> list[int]:
        """By default the first two outputs, or the last input and the only output."""
        first = min(self.instance.query.input_count, len(self.names) - 2)
        for name in names or ():
            if name not in self.names:
                raise error("bad-argument", f"`{name}` is not among the variables, {self.names[0]} to {self.names[-1]}")
        return [self.names.index(name) for name in names] if names else [first, first + 1]

    def polygons(self, axes: Sequence[int]) -> list[Array]:
        return [polygon for part in self._parts for polygon in part.polygons(axes) if len(polygon)]

    def unsafe_polygons(self, axes: Sequence[int], frame: Array) -> list[Array]:
        """The query's solutions, projected, within a frame of two corners and the other outputs' ranges."""
        polygons = []
        for each in self.instance.query.linear_form():
            lower = np.append(
                np.nan_to_num(each.lower, posinf=_FAR, neginf=-_FAR), [output.lower for output in self.ranges]
            )
            upper = np.append(
                np.nan_to_num(each.upper, posinf=_FAR, neginf=-_FAR), [output.upper for output in self.ranges]
            )
            for axis, (least, most) in zip(axes, frame.T, strict=True):
                if axis < len(each.lower):
                    least, most = max(lower[axis], least), min(upper[axis], most)
                lower[axis], upper[axis] = least, most
            if (lower <= upper).all():
                matrix = np.hstack([each.input_matrix, each.output_matrix])
                polygons.append(Star.box(lower, upper).cut(matrix, each.rhs).polygon(axes))
        return [polygon for polygon in polygons if len(polygon)]

    def to_json(self) -> dict[str, Any]:
        ranges = [
            {key: value.tolist() if isinstance(value, np.ndarray) else value for key, value in vars(each).items()}
            for each in self.ranges
        ]
        return {"exact": self.exact, "stars": len(self), "ranges": ranges}


def reach(
    query: PathLike | Query,
    networks: Networks,
    *,
    method: str = "complete",
    refine: int = 1,
    timeout: float | None = None,
    safe_region: bool = False,
    stop: Callable[[], bool] = bool,
) -> ReachableSet:
    """What the networks make of the inputs that the query allows. Its conditions on outputs play no part."""
    deadline = time.monotonic() + (math.inf if timeout is None else timeout)
    control = Control(deadline, jobs=1, attack=False, refined=neurons_to_split(method, refine), stop=stop)
    instance = open_instance(query, networks, safe_region)
    if instance.query.variable_count == instance.query.input_count:
        raise instance.query.source.error("unsupported", None, "the query declares no output")
    regions: dict[bytes, Alternative] = {}
    for each in instance.query.linear_form():
        own = ~each.output_matrix.any(axis=1)
        each = replace(each, input_matrix=each.input_matrix[own], rhs=each.rhs[own])
        regions.setdefault(
            np.concatenate([each.lower, each.upper, each.input_matrix.ravel(), each.rhs]).tobytes(), each
        )
    try:
        with np.errstate(all="ignore"), stopping_when(control.is_over):
            parts = [_reach(instance, each, control) for each in regions.values() if (each.lower <= each.upper).all()]
    except (StoppedError, TooManyPiecesError) as fault:
        what = "time ran out" if isinstance(fault, StoppedError) else "the set has too many pieces to hold"
        raise error("limit", what, hint="`--method mixed` and `over-approx` give larger sets sooner") from None
    return ReachableSet(instance, parts)


def _reach(instance: Instance, region: Alternative, control: Control) -> Pieces:
    query = instance.query
    lower, upper = implied_box(query, region.lower, region.upper)
    lowered = Variables(Ties.none(instance), lower, upper)
    graph = Graph(lowered.build.input, lowered.build.variable(lowered.view[query.input_count :]).node)
    core = reduce_graph(graph, lower[:, None], upper[:, None], control)
    if core is None:
        raise query.source.error("unsupported", None, "an input, or a value of the network, has no bound")
    fixed = core.with_fixed_inputs(np.zeros((core.inputs, 1)))[:, 0]
    normals, room = region.input_matrix[:, core.free], region.rhs - region.input_matrix @ fixed
    refined = refinement(core, core.neurons if control.refined is None else control.refined)
    return pieces_of(core, normals, room, refined, control)
