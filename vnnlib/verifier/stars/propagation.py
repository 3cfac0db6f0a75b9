"""Pushing a star through a core, layer by layer (Tran et al., 2019).

A ReLU whose sign is not known on a star either splits it into `z <= 0` and `z >= 0`, which is exact, or is relaxed:
a new variable of the predicate stands for its value, between lines under and over it. For every input of a branch,
some predicate of its star gives the core's true rows.
"""

import threading
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.core import Core, Layer, Regions
from vnnkit.verifier.bounds.lp import LinearProgram
from vnnkit.verifier.network.activations import RELU
from vnnkit.verifier.network.rounding import TINY, Array, gamma, size_of
from vnnkit.verifier.problem import Deadline
from vnnkit.verifier.stars.star import Star


@dataclass(frozen=True, eq=False)
class Branch:
    """A star that has passed `depth` layers. Its coordinates are the core's rows from that layer on, as far as the
    earlier layers make them, so after the last layer they are the outputs.

    The predicate is the free inputs, followed by one variable for each neuron if any may be relaxed. `row_lower` and
    `row_upper` bound all the core's rows on this branch. `inner` is some predicate of the star, if one is known.
    """

    star: Star
    depth: int
    row_lower: Array
    row_upper: Array
    inner: Array | None = None
    is_exact: bool = True


class Fork(NamedTuple):
    """A branch that must be split on a neuron, and a predicate on each side of it, if known."""

    branch: Branch
    neuron: int
    below: Array | None
    above: Array | None


def refinement(core: Core, count: int) -> Array:
    """A mask with that many neurons of each layer: those whose relaxation is the loosest."""
    refined = np.zeros(core.neurons, bool)
    for layer in core.layers:
        lower, upper = (side[:, 0] for side in core.root.rows(layer.span))
        areas = layer.activation.band(lower, upper)[2] * (upper - lower)
        refined[layer.span.start + np.argsort(-areas, kind="stable")[:count]] = True
    return refined


class Propagation:
    """For one region. `refined` marks the neurons that split. The others, and any but a ReLU, are relaxed."""

    def __init__(self, core: Core, region: Regions, refined: Array, deadline: Deadline) -> None:
        self._core, self._region, self._refined, self._deadline = core, region, refined, deadline
        box = [(region.input_lower, region.input_upper)]
        if not (refined.all() and core.only_relu):
            box += [layer.activation.image(*region.rows(layer.span)) for layer in core.layers]
        self._lower, self._upper = (np.vstack(sides)[:, 0] for sides in zip(*box, strict=True))
        self._of_thread = threading.local()

    @property
    def program(self) -> LinearProgram:
        """Each thread has its own."""
        if not hasattr(self._of_thread, "program"):
            self._of_thread.program = LinearProgram(self._lower, self._upper)
        return self._of_thread.program

    def root(self, matrix: Array, limits: Array) -> Branch:
        """The region's free inputs with `matrix @ x <= limits`."""
        core, region = self._core, self._region
        padding = (0, 0), (0, len(self._lower) - core.inputs)
        basis, matrix = np.pad(core.matrix[:, : core.inputs], padding), np.pad(matrix, padding)
        star = Star(core.bias, basis, matrix, limits, self._lower, self._upper, core.slack)
        return Branch(self._conditioned(star, 0), 0, region.row_lower[:, 0], region.row_upper[:, 0])

    def advance(self, branch: Branch) -> Fork | Branch | None:
        """Go on to the next neuron that splits the star, or to the outputs. None if the star turns out to be empty."""
        while branch.depth < len(self._core.layers):
            layer = self._core.layers[branch.depth]
            bounded = self._bound_layer(branch, layer)
            if not isinstance(bounded, Branch):
                return bounded
            branch = self._activated(bounded, layer)
        return branch

    def halves(self, fork: Fork) -> tuple[Branch, Branch]:
        """The branch with the neuron inactive, and with it active. They share their parent's basis."""
        branch, star = fork.branch, fork.branch.star
        entering = star.take([fork.neuron - self._core.layers[branch.depth].span.start])
        lower, upper = branch.row_lower.copy(), branch.row_upper.copy()
        lower[fork.neuron] = upper[fork.neuron] = 0
        return (
            replace(branch, star=star.where(entering, 0), row_upper=upper, inner=fork.below),
            replace(branch, star=star.where(entering, 0, -1), row_lower=lower, inner=fork.above),
        )

    def _conditioned(self, star: Star, depth: int) -> Star:
        """With this layer's bounds in the region, where they are tighter than the root's: those are conditions."""
        if depth == len(self._core.layers):
            return star
        span = self._core.layers[depth].span
        for sign, own, root in zip((-1, 1), self._region.rows(span), self._core.root.rows(span), strict=True):
            if len(tighter := np.flatnonzero(sign * own < sign * root)):
                star = star.where(star.take(tighter), sign * own[tighter, 0], sign)
        return star

    def _bound_layer(self, branch: Branch, layer: Layer) -> Fork | Branch | None:
        """Tighten the layer's bounds by linear programs, the refined neurons first, until one has to be split."""
        star, is_relu = branch.star.take(slice(len(layer.neurons))), layer.activation is RELU
        branch = replace(branch, row_lower=branch.row_lower.copy(), row_upper=branch.row_upper.copy())
        lower, upper = branch.row_lower[layer.span], branch.row_upper[layer.span]
        least, most = star.box_bounds()
        np.fmax(lower, least, out=lower)
        np.fmin(upper, most, out=upper)
        splits = self._refined[layer.span] & is_relu
        at_inner = np.zeros(len(splits)) if branch.inner is None else star.basis @ branch.inner + star.centre
        tallest_first = np.lexsort((lower * upper / (upper - lower), ~splits))
        for place in tallest_first.tolist():
            self._deadline.check()
            reached: dict[float, Array | None] = {}
            for sign in (1.0, -1.0):
                if is_relu and not lower[place] < 0 < upper[place]:
                    break
                # A known point on one side of zero saves the linear program for that side.
                if splits[place] and sign * at_inner[place] < 0:
                    reached[sign] = branch.inner
                    continue
                bound, reached[sign], _ = star.lowest(place, self.program, sign)
                if sign > 0:
                    lower[place] = max(lower[place], bound)
                else:
                    upper[place] = min(upper[place], -bound)
            if lower[place] > upper[place]:
                return None
            if splits[place] and lower[place] < 0 < upper[place]:
                return Fork(branch, layer.span.start + place, reached[1], reached[-1])
        return branch

    def _activated(self, branch: Branch, layer: Layer) -> Branch:
        """Apply the layer's activations, and add what they contribute to the later rows."""
        core, count = self._core, len(layer.neurons)
        lower, upper = branch.row_lower[layer.span], branch.row_upper[layer.span]
        entering, later = branch.star.take(slice(count)), branch.star.take(slice(count, None))
        is_active, is_relaxed = np.zeros(count, bool), np.ones(count, bool)
        if layer.activation is RELU:
            is_active, is_relaxed = (lower >= 0) & (upper > 0), (lower < 0) & (upper > 0)
        values = replace(
            entering,
            centre=np.where(is_active, entering.centre, 0),
            basis=np.where(is_active[:, None], entering.basis, 0),
            error=np.where(is_active, entering.error, 0),
        )
        if is_relaxed.any():
            relaxed = np.flatnonzero(is_relaxed)
            values.basis[relaxed, core.inputs + layer.span.start + relaxed] = 1
            for place in relaxed.tolist():
                pair = _stacked(entering.take([place]), values.take([place]))
                later = later.where(*_lines_around(layer, pair, lower[[place]], upper[[place]]))
            branch = replace(branch, inner=None, is_exact=False)
        star = later.plus(values.mapped(core.matrix[layer.span.stop :, core.columns(layer)]))
        conditioned = self._conditioned(star, branch.depth + 1)
        inner = branch.inner if conditioned is star else None
        return replace(branch, star=conditioned, depth=branch.depth + 1, inner=inner)


def _stacked(first: Star, second: Star) -> Star:
    """The coordinates of both, which are functions of one predicate."""
    centre, error = np.append(first.centre, second.centre), np.append(first.errors, second.errors)
    return replace(first, centre=centre, basis=np.vstack([first.basis, second.basis]), error=error)


def _lines_around(layer: Layer, pair: Star, lower: Array, upper: Array) -> tuple[Star, Array]:
    """Terms and their limits that hold a neuron's `(z, f(z))` between lines. For a ReLU they are the triangle.

    The slopes are the chord's, and the tangents' at both ends and in the middle. Each is used from below and above:

        sign * (slope * z - f(z)) <= -least of (sign * f(z) - sign * slope * z).
    """
    activation = layer.activation
    tangents = activation.derivative(np.concatenate([lower, (lower + upper) / 2, upper]))
    slopes = np.unique(np.nan_to_num([*activation.band(lower, upper)[0], *tangents]))
    signs, slopes = np.repeat([1.0, -1.0], len(slopes)), np.tile(slopes, 2)
    least = activation.lower_bound(signs, signs * slopes, lower, upper)
    rounding = gamma(0) * (np.abs(slopes) * size_of(lower, upper) + size_of(*activation.image(lower, upper))) + TINY
    return pair.mapped(np.column_stack([signs * slopes, -signs])), rounding - least
