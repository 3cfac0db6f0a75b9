"""Reachability with star sets: each neuron either splits a star in two, exactly, or is relaxed."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from vnnkit.verifier.bounds.core import Core, Regions
from vnnkit.verifier.bounds.lp import Halfspace, LinearProgram
from vnnkit.verifier.network.activations import RELU
from vnnkit.verifier.network.rounding import TINY, Array, gamma, size_of
from vnnkit.verifier.problem import Deadline, SearchContext
from vnnkit.verifier.results import Open, Outlook, Proved, Result, graver

_TOO_LOOSE = Open("the relaxation is too loose to prove anything; `--method auto` is complete", Outlook.UNFINISHED)


@dataclass(frozen=True)
class Star:
    """For each input of the star there is a predicate `p` within the constraints, with the rows of the core at
    `basis @ p + centre`, within `error`. A row holds its activation's value once it is among the `done` ones.

    The predicate is the free inputs, then one variable for each neuron, which only relaxed ones use.
    """

    basis: Array
    centre: Array
    error: Array
    low: Array
    high: Array
    constraints: tuple[Halfspace, ...] = ()
    point: Array | None = None
    done: int = 0
    exact: bool = True

    def below(self, row: int, limit: float, sign: float = 1.0) -> Halfspace:
        """Holds wherever `sign * row <= limit`."""
        room = limit - sign * self.centre[row] + self.error[row]
        return Halfspace(sign * self.basis[row], room + gamma(0) * (abs(limit) + abs(room)) + TINY)

    def with_row(self, basis: Array | float, centre: float, error: float) -> "Star":
        """The next neuron's value."""
        star = replace(self, basis=self.basis.copy(), centre=self.centre.copy(), error=self.error.copy())
        star.basis[self.done], star.centre[self.done], star.error[self.done] = basis, centre, error
        return replace(star, done=self.done + 1)

    def narrowed(self, low: float, high: float) -> "Star":
        star = replace(self, low=self.low.copy(), high=self.high.copy())
        star.low[self.done], star.high[self.done] = low, high
        return star


class Reachability:
    """`refined` marks the neurons that split. Other ones, and any but a ReLU, are relaxed."""

    def __init__(self, core: Core, region: Regions, refined: Array, deadline: Deadline) -> None:
        self._core, self._region, self._refined, self._deadline = core, region, refined, deadline
        self._activations = [layer.activation for layer in core.layers for _ in layer.neurons]
        self._spans = {layer.span.start: layer.span for layer in core.layers}
        self._spans[core.neurons] = slice(core.neurons, len(core.bias))
        lower, upper = region.input_lower[:, 0], region.input_upper[:, 0]
        if not (refined.all() and core.only_relu):
            images = [
                layer.activation.image(region.row_lower[layer.span], region.row_upper[layer.span])
                for layer in core.layers
            ]
            lower = np.concatenate([lower, *(image[0][:, 0] for image in images)])
            upper = np.concatenate([upper, *(image[1][:, 0] for image in images)])
        self.program = LinearProgram(lower, upper)

    def stars(self, constraints: tuple[Halfspace, ...] = ()) -> Iterator[Star]:
        """Stars whose last rows, together, cover the outputs on the region, within these constraints."""
        core, rows = self._core, len(self._core.bias)
        basis = np.zeros((rows, len(self.program.lower)))
        stack = [
            Star(
                basis,
                np.zeros(rows),
                np.zeros(rows),
                self._region.row_lower[:, 0],
                self._region.row_upper[:, 0],
                constraints,
            )
        ]
        while stack:
            self._deadline.check()
            star = stack.pop()
            if star.done in self._spans:
                star = self._entered(star, self._spans[star.done])
            if star.done == core.neurons:
                yield star
            else:
                stack += self._step(star)

    def fences(self, regions: Regions) -> tuple[Halfspace, ...]:
        """The limits that all these regions put on outputs which depend on inputs alone."""
        core, loosest = self._core, regions.row_upper.max(axis=1)
        rows = np.flatnonzero(~core.matrix[:, core.inputs :].any(axis=1) & (loosest < core.root.row_upper[:, 0]))
        basis = np.pad(core.matrix[rows, : core.inputs], ((0, 0), (0, len(self.program.lower) - core.inputs)))
        star = Star(basis, core.bias[rows], core.slack[rows], loosest, loosest)
        return tuple(star.below(place, loosest[row]) for place, row in enumerate(rows))

    def _entered(self, star: Star, span: slice) -> Star:
        core, known = self._core, slice(span.start)
        weights = core.matrix[span, core.inputs : core.inputs + span.start]
        basis, centre, error = star.basis.copy(), star.centre.copy(), star.error.copy()
        basis[span] = weights @ basis[known]
        basis[span, : core.inputs] += core.matrix[span, : core.inputs]
        centre[span] = weights @ centre[known] + core.bias[span]
        size = np.abs(basis[known]) @ self.program.sizes + np.abs(centre[known]) + error[known]
        error[span] = np.abs(weights) @ (error[known] + 4 * gamma(sum(basis.shape)) * size) + core.slack[span]
        return replace(star, basis=basis, centre=centre, error=error)

    def _extreme(self, star: Star, sign: float, enough: float) -> tuple[float, Array | None]:
        """A lower bound on `sign` times the next neuron, without a linear program if the box gives `enough`."""
        objective, shift = sign * star.basis[star.done], sign * star.centre[star.done] - star.error[star.done]
        least = self.program.box_floor(objective) + shift
        if least >= enough:
            return least, None
        if enough == 0 and self._refined[star.done] and star.point is not None and objective @ star.point + shift < 0:
            return least, star.point
        floor, point = self.program.minimise(objective, star.constraints)
        return max(least, floor + shift), point

    def _step(self, star: Star) -> list[Star]:
        row, root = star.done, self._core.root
        low, high = star.low[row], star.high[row]
        # Bounds tighter than the root's are conditions of the region, which the star must keep.
        kept = [star.below(row, -low, -1)] * bool(low > root.row_lower[row, 0])
        kept += [star.below(row, high)] * bool(high < root.row_upper[row, 0])
        star = replace(star, constraints=(*star.constraints, *kept), point=None) if kept else star
        is_relu = self._activations[row] is RELU
        lowest = highest = None
        if not is_relu or low < 0 < high:
            least, lowest = self._extreme(star, 1, 0 if is_relu else np.inf)
            low = max(low, least)
        if not is_relu or low < 0 < high:
            least, highest = self._extreme(star, -1, 0 if is_relu else np.inf)
            high = min(high, -least)
        if low > high:
            return []
        if not is_relu or (low < 0 < high and not self._refined[row]):
            return [self._relaxed(star.narrowed(low, high))]
        active, inactive = star.narrowed(max(low, 0), high), star.narrowed(low, min(high, 0))
        if low >= 0 or high <= 0:
            return [replace(active, done=row + 1) if low >= 0 else inactive.with_row(0, 0, 0)]
        return [
            replace(inactive, constraints=(*star.constraints, star.below(row, 0)), point=lowest).with_row(0, 0, 0),
            replace(active, constraints=(*star.constraints, star.below(row, 0, -1)), point=highest, done=row + 1),
        ]

    def _relaxed(self, star: Star) -> Star:
        """A new variable between lines under and over the activation: for a ReLU, the triangle."""
        row, activation = star.done, self._activations[star.done]
        low, high = star.low[row : row + 1], star.high[row : row + 1]
        unit = np.zeros(star.basis.shape[1])
        unit[self._core.inputs + row] = 1
        ends = np.concatenate([low, (low + high) / 2, high])
        slopes = np.unique(np.nan_to_num([*activation.band(low, high)[0], *activation.derivative(ends)]))
        reach = size_of(low, high)[0] + abs(star.centre[row]) + np.abs(star.basis[row]) @ self.program.sizes
        lines = []
        for sign in (1.0, -1.0):
            heights = activation.floor(np.full_like(slopes, sign), sign * slopes, low, high)
            for slope, height in zip(slopes, heights, strict=True):
                room = abs(slope) * star.error[row] - height - sign * slope * star.centre[row]
                rounding = gamma(0) * (abs(slope) * reach + unit @ self.program.sizes + abs(room)) + TINY
                lines.append(Halfspace(sign * (slope * star.basis[row] - unit), room + rounding))
        return replace(star, constraints=(*star.constraints, *lines), point=None, exact=False).with_row(unit, 0, 0)


def search_stars(core: Core, regions: Regions, cases: Array, refined: Array, context: SearchContext) -> Result:
    """Search regions that differ only in their outputs' limits, one for each of the cases."""
    region, outputs = regions.take(slice(1)), slice(core.neurons, None)
    reachability = Reachability(core, region, refined, context)
    program, doubts = reachability.program, list[Open]()
    limited = regions.row_upper[outputs] < core.root.row_upper[outputs]
    for star in reachability.stars(reachability.fences(regions)):
        least = np.array([program.box_floor(row) for row in star.basis[outputs]]) + (star.centre - star.error)[outputs]
        for case in np.flatnonzero(~(least[:, None] > regions.row_upper[outputs]).any(axis=0)):
            context.check()
            limits = [
                star.below(row, regions.row_upper[row, case])
                for row in (core.neurons + np.flatnonzero(limited[:, case])).tolist()
            ]
            if (point := program.deepest([*star.constraints, *limits])) is None:
                continue
            if (offered := context.offer(core.with_fixed_inputs(point[: core.inputs, None]))).is_final:
                return offered
            if not star.exact:
                doubts.append(_TOO_LOOSE)
                continue
            cell = region._replace(row_lower=star.low[:, None], row_upper=star.high[:, None])
            if (settled := context.settle(core.subdomain(cell))).is_final:
                return settled
            if isinstance(settled, Open):
                doubts.append(settled)
            break
    return reduce(graver, doubts) if doubts else Proved.by("stars", cases)


def refinement(core: Core, count: int) -> Array:
    """In each layer, that many neurons: those whose relaxation is the loosest."""
    refined = np.zeros(core.neurons, bool)
    for layer in core.layers:
        low, high = core.root.row_lower[layer.span, 0], core.root.row_upper[layer.span, 0]
        loosest = np.argsort(-layer.activation.band(low, high)[2] * (high - low), kind="stable")
        refined[layer.span.start + loosest[:count]] = True
    return refined
