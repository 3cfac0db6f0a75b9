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
from vnnkit.query.analysis.region import implied_box
from vnnkit.query.forms.linear import Alternative
from vnnkit.query.printer import element_names
from vnnkit.query.query import Query
from vnnkit.query.tree import Array
from vnnkit.verifier.bounds.core import Core
from vnnkit.verifier.bounds.lp import Halfspace
from vnnkit.verifier.bounds.reduction import reduce_graph
from vnnkit.verifier.control import Control, StoppedError, neurons_to_split
from vnnkit.verifier.lowering.variables import Variables
from vnnkit.verifier.network.graph import Graph
from vnnkit.verifier.stars.cells import MOST_INPUTS, Cells, TooManyCellsError
from vnnkit.verifier.stars.enumeration import Reachability, refinement
from vnnkit.verifier.stars.sets import Star, hull

_MOST_NUMBERS = 200_000_000


@dataclass(frozen=True)
class OutputRange:
    """In an exact set, the inputs `lowest` and `highest` attain the ends."""

    name: str
    lower: float
    upper: float
    lowest: Array | None
    highest: Array | None


class _Stars:
    """The part of a reachable set that comes from one polytope of inputs.

    Its stars hold only the outputs. A predicate starts with the free inputs, whose own basis would be a large square.
    """

    def __init__(self, core: Core, stars: Sequence[Star], exact: bool) -> None:
        self._core, self._stars, self.exact = core, stars, exact

    def __len__(self) -> int:
        return len(self._stars)

    def _outputs(self, index: int) -> Star:
        return self._stars[index]

    def star(self, index: int, axes: Sequence[int]) -> Star:
        """With these of the inputs and outputs as its coordinates."""
        core, outputs, chosen = self._core, self._outputs(index), np.array(axes)
        fixed = core.with_fixed_inputs(np.zeros((core.inputs, 1)))[:, 0]
        basis, is_output = np.zeros((len(chosen), len(outputs.lower))), chosen >= len(fixed)
        basis[:, : core.inputs] = chosen[:, None] == core.free
        basis[is_output] = outputs.basis[chosen[is_output] - len(fixed)]
        return replace(outputs, centre=np.append(fixed, outputs.centre)[chosen], basis=basis)

    def minima(self, directions: Array) -> list[tuple[float, Array | None]]:
        """For each direction of the outputs, a lower bound and the inputs that reach it."""
        found = zip(*(star.lowest_predicates(directions) for star in self._stars), strict=True)
        return [
            (
                least,
                None if predicate is None else self._core.with_fixed_inputs(predicate[: self._core.inputs, None])[:, 0],
            )
            for least, predicate in (min(column, key=lambda pair: pair[0]) for column in found)
        ]

    def near(self, point: Array, tolerance: float) -> Sequence[int]:
        return range(len(self))

    def polygons(self, axes: Sequence[int]) -> list[Array]:
        return [self.star(index, axes).polygon([0, 1]) for index in range(len(self))]


class _Pieces(_Stars):
    """The same, from vertices. A star is only made when it is asked for."""

    def __init__(self, core: Core, cells: Cells, region: Star) -> None:
        self._core, self._cells, self._region, self.exact = core, cells, region, True

    def __len__(self) -> int:
        return len(self._cells)

    @cached_property
    def _table(self) -> Array:
        return np.hstack([self._core.with_fixed_inputs(self._cells.points.T).T, self._cells.values])

    def _outputs(self, index: int) -> Star:
        core, cells, region = self._core, self._cells, self._region
        middle = cells.points[cells.vertices(index)].mean(axis=0)
        rows, signs = np.column_stack([core.matrix[:, : core.inputs], core.bias]), np.zeros((core.neurons, 1))
        for layer in core.layers:
            signs[layer.span, 0] = np.where(rows[layer.span] @ np.append(middle, 1) > 0, -1, 1)
            rows[layer.span.stop :] += core.matrix[layer.span.stop :, core.columns(layer)] @ (
                rows[layer.span] * (signs[layer.span] < 0)
            )
        faces, outputs = signs * rows[: core.neurons], rows[core.neurons :]
        return replace(region.cut(faces[:, :-1], -faces[:, -1]), centre=outputs[:, -1], basis=outputs[:, :-1])

    def minima(self, directions: Array) -> list[tuple[float, Array | None]]:
        points = self._table[np.flatnonzero(np.bincount(self._cells.members))]
        inputs, outputs = np.split(points, [-directions.shape[1]], axis=1)
        return [(float(heights.min()), inputs[heights.argmin()]) for heights in (outputs @ each for each in directions)]

    def near(self, point: Array, tolerance: float) -> Sequence[int]:
        offsets, starts = self._table[self._cells.members, -len(point) :] - point, self._cells.starts[:-1]
        within = (np.minimum.reduceat(offsets, starts) <= tolerance) & (
            np.maximum.reduceat(offsets, starts) >= -tolerance
        )
        return np.flatnonzero(within.all(axis=1)).tolist()

    def polygons(self, axes: Sequence[int]) -> list[Array]:
        plane = self._table[:, list(axes)]
        return [hull(plane[self._cells.vertices(cell)]) for cell in range(len(self))]


class ReachableSet:
    """A union of stars. Their coordinates are the query's variables, as in `names`: the inputs, then the outputs."""

    def __init__(self, instance: Instance, parts: list[_Stars]) -> None:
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
        columns = zip(*(part.minima(np.vstack([units, -units])) for part in self._parts), strict=True)
        ends = [min(column, key=lambda pair: pair[0]) for column in columns]
        inputs = [point if self.exact else None for _, point in ends]
        halves = zip(self.names[first:], ends, ends[len(units) :], inputs, inputs[len(units) :], strict=False)
        return [OutputRange(name, low[0], -high[0], lowest, highest) for name, low, high, lowest, highest in halves]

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
            lower, upper = (
                np.append(np.nan_to_num(side, posinf=1e9, neginf=-1e9), [getattr(r, end) for r in self.ranges])
                for side, end in ((each.lower, "lower"), (each.upper, "upper"))
            )
            for axis, (least, most) in zip(axes, frame.T, strict=True):
                is_input = axis < len(each.lower)
                lower[axis], upper[axis] = (
                    (max(lower[axis], least), min(upper[axis], most)) if is_input else (least, most)
                )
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
        with np.errstate(all="ignore"):
            parts = [_reach(instance, each, control) for each in regions.values() if (each.lower <= each.upper).all()]
    except (StoppedError, TooManyCellsError) as fault:
        what = "time ran out" if isinstance(fault, StoppedError) else "the set has too many pieces to hold"
        raise error("limit", what, hint="`--method mixed` and `over-approx` give larger sets sooner") from None
    return ReachableSet(instance, parts)


def _reach(instance: Instance, region: Alternative, control: Control) -> _Stars:
    query = instance.query
    lower, upper = implied_box(query, region.lower, region.upper)
    lowered = Variables(instance, np.arange(query.variable_count), lower, upper)
    graph = Graph(lowered.build.input, lowered.build.variable(lowered.view[query.input_count :]).node)
    core = reduce_graph(graph, lower[:, None], upper[:, None], control)
    if core is None:
        raise query.source.error("unsupported", None, "an input, or a value of the network, has no bound")
    fixed = core.with_fixed_inputs(np.zeros((core.inputs, 1)))[:, 0]
    normals, room = region.input_matrix[:, core.free], region.rhs - region.input_matrix @ fixed
    refined = refinement(core, core.neurons if control.refined is None else control.refined)
    if refined.all() and core.only_relu and core.inputs <= MOST_INPUTS:
        start = Star.box(lower[core.free], upper[core.free]).cut(normals, room)
        return _Pieces(core, Cells(core, normals, room, control), start)
    reachability, stars, exact, held = Reachability(core, core.root, refined, control), [], True, 0
    box, outputs = (reachability.program.lower, reachability.program.upper), slice(core.neurons, None)
    normals = np.pad(normals, ((0, 0), (0, len(box[0]) - core.inputs)))
    for found in reachability.stars(tuple(map(Halfspace, normals, room))):
        matrix = np.reshape([each.normal for each in found.constraints], (-1, len(box[0])))
        limits = np.array([each.limit for each in found.constraints])
        star = Star(found.centre[outputs], found.basis[outputs].copy(), matrix, limits, *box)
        if (held := held + star.basis.size + matrix.size) > _MOST_NUMBERS:
            raise TooManyCellsError
        if reachability.program.deepest(found.constraints) is not None:
            stars.append(star)
            exact &= found.exact
    return _Stars(core, stars, exact)
