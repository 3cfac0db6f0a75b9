"""Finding good multipliers for a batch of regions, by back-substitution and gradient ascent.

One backward pass is CROWN (Zhang et al., 2018): from the last layer to the first, each activation is replaced by a
line, which leaves `objective @ g >= weights @ x + constant`, and that is minimised on the box. Adam then moves the
lines' parameters to raise this bound (α,β-CROWN; Xu et al., 2021; Wang et al., 2021). All of it may run in float32,
because `Core.lower_bound` computes the bound again from the multipliers.
"""

from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.ascent import GradientAscent
from vnnkit.verifier.bounds.core import Core, Regions
from vnnkit.verifier.bounds.relaxations import Substitution, relaxation
from vnnkit.verifier.network.rounding import Array

# An estimate in float32 may be off by this share of its terms.
_DOUBT = 1e-5


class DualPoint(NamedTuple):
    """One backward pass. `parameters` and `multipliers` are (rows, regions), and `weights` is (generators, regions).

    `estimate` is each region's bound, without its rounding. `rows` has their values in the relaxed network, at the
    worst input of a recent pass, if gradient ascent has been run.
    """

    parameters: Array
    multipliers: Array
    weights: Array
    substitutions: list[Substitution]
    estimate: Array
    rows: Array | None = None


class Dual(GradientAscent[DualPoint]):
    """Bounds `objective @ g` from below or, without an objective, tries to show that each region is empty.

    `objective` is (generators, regions). There is one parameter for each row of the core. Those of the outputs are
    shares that add up to one, and weigh the outputs' limits against each other.
    """

    def __init__(self, core: Core, regions: Regions, objective: Array | None = None) -> None:
        self._core, self._regions, self._exact_objective = core, regions, objective
        self._matrix = core.rough_matrix
        dtype = self._matrix.dtype
        rough = Regions(*(side.astype(dtype) for side in regions))
        self._centre = (rough.input_lower + rough.input_upper) / 2
        self._radius = (rough.input_upper - rough.input_lower) / 2
        self._bias = core.bias.astype(dtype)
        self._objective = None if objective is None else objective.astype(dtype)
        self._count = rough.row_lower.shape[1] if objective is None else objective.shape[1]
        self.relaxations = [
            relaxation(layer.activation, *rough.rows(layer.span), core.root.rows(layer.span)) for layer in core.layers
        ]
        self._limits = rough.row_upper[core.outputs]
        self._is_limited = core.limits(regions) < np.inf
        # Equal shares should mean equal influence, whatever the outputs' units.
        widths = (core.root.row_upper - core.root.row_lower)[core.outputs].astype(dtype) + np.finfo(dtype).tiny
        self._scale = np.where(self._is_limited, widths, 0).max(axis=0, initial=0) / widths

    def start(self, inherited: Array | None = None) -> DualPoint:
        """A pass with the default parameters, or with the inherited ones where those are not NaN."""
        shares = np.zeros(self._limits.shape)
        if self._objective is None:
            shares = self._is_limited / np.maximum(self._is_limited.sum(axis=0), 1)
        defaults = np.concatenate([*(lines.start for lines in self.relaxations), shares], dtype=self._matrix.dtype)
        parameters = np.array(np.broadcast_to(defaults, (len(defaults), self._count)))
        if inherited is not None:
            np.copyto(parameters, inherited, where=~np.isnan(inherited))
        return self._backward(parameters)

    def _backward(self, parameters: Array) -> DualPoint:
        core, matrix = self._core, self._matrix
        multipliers, weights = np.empty_like(parameters), np.empty((matrix.shape[1], self._count), matrix.dtype)
        multipliers[core.outputs] = parameters[core.outputs] * self._scale
        total = -(multipliers[core.outputs] * self._limits).sum(axis=0)
        substitutions = []
        for layer, lines in zip(core.layers[::-1], self.relaxations[::-1], strict=True):
            later, columns = slice(layer.span.stop, None), core.columns(layer)
            np.matmul(matrix[later, columns].T, multipliers[later], out=weights[columns])
            if self._objective is not None:
                weights[columns] += self._objective[columns]
            used = lines.backward(weights[columns], parameters[layer.span])
            multipliers[layer.span] = used.multiplier
            total += used.constant
            substitutions.append(used)
        weights[: core.inputs] = core.input_matrix.backward(multipliers)
        if self._objective is not None:
            weights[: core.inputs] += self._objective[: core.inputs]
        total += self._least_on_box(weights[: core.inputs]) + self._bias @ multipliers
        return DualPoint(parameters, multipliers, weights, substitutions[::-1], total)

    def _least_on_box(self, weights: Array) -> Array:
        if self._centre.shape[1] == 1:
            return np.asarray(self._centre[:, 0] @ weights - self._radius[:, 0] @ np.abs(weights))
        return np.asarray((self._centre * weights - self._radius * np.abs(weights)).sum(axis=0))

    def corner(self, point: DualPoint) -> Array:
        """The free inputs at which the bound is least, as (inputs, regions)."""
        return np.asarray(self._centre - np.sign(point.weights[: self._core.inputs]) * self._radius)

    def _forward(self, point: DualPoint) -> tuple[Array, Array]:
        """The rows of the relaxed network at the corner, and the bound's gradient in the parameters."""
        core, gradient = self._core, np.empty_like(point.parameters)
        rows = core.input_matrix.forward(self.corner(point))
        rows += self._bias[:, None]
        for layer, lines, used in zip(core.layers, self.relaxations, point.substitutions, strict=True):
            later = slice(layer.span.stop, None)
            values, gradient[layer.span] = lines.forward(used, rows[layer.span])
            rows[later] += self._matrix[later, core.columns(layer)] @ values
        excess = (rows[core.outputs] - self._limits) * self._scale
        if self._objective is None:
            excess -= (excess * point.parameters[core.outputs]).sum(axis=0)
        gradient[core.outputs] = np.where(self._is_limited, excess, 0)
        return rows, gradient

    def _step_scales(self, point: DualPoint) -> Array:
        scales = np.full_like(point.parameters, 0.5)
        for layer, lines, used in zip(self._core.layers, self.relaxations, point.substitutions, strict=True):
            scales[layer.span] = lines.step_scale(used)
        return scales

    def _project(self, parameters: Array) -> Array:
        """Move them into their ranges, in place."""
        for layer, lines in zip(self._core.layers, self.relaxations, strict=True):
            own = parameters[layer.span]
            np.maximum(own, lines.least, out=own)
            np.minimum(own, lines.most, out=own)
        shares = parameters[self._core.outputs]
        np.maximum(shares, 0, out=shares)
        if self._objective is None:
            shares /= shares.sum(axis=0) + 1e-30
        return parameters

    def gaps(self) -> Array:
        """How far the lines can be from each activation, as (neurons, regions)."""
        return np.concatenate([self._limits[:0], *(lines.gap() for lines in self.relaxations)])

    def proved(self, point: DualPoint) -> Array:
        """Each region's lower bound, with all rounding counted."""
        return self._core.lower_bound(self._exact_objective, point.multipliers, self._regions)

    def proved_if_positive(self, point: DualPoint) -> Array:
        """Without an objective: a bound that is proved if it is above zero. Otherwise it may be only an estimate."""
        bound = np.minimum(np.nan_to_num(point.estimate.astype(np.float64), nan=-np.inf), 0)
        doubt = _DOUBT * np.abs(self._bias) @ np.abs(point.multipliers)
        hopeful = np.flatnonzero(~(point.estimate < -doubt))
        if len(hopeful):
            bound[hopeful] = self._core.lower_bound(None, point.multipliers[:, hopeful], self._regions.take(hopeful))
        return bound
