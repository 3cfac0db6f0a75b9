"""Finding good multipliers for a batch of regions, by back-substitution and gradient ascent."""

import numpy as np

from vnnkit.verifier.bounds.core import Core, Regions
from vnnkit.verifier.bounds.relaxations import relaxation
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import Deadline

_MOMENTUM, _MEMORY = 0.6, 0.9
_LAST_RATE = 0.1
# An estimate in float32 may be off by this share of its terms.
_DOUBT = 1e-5


class Dual:
    """Bounds `objective @ g` from below or, without an objective, tries to show that each region is empty.

    There is one parameter for each row of the core. Those of the outputs weigh their limits against each other.
    NaN in `parameters` asks for the default.
    """

    def __init__(
        self, core: Core, regions: Regions, objective: Array | None = None, parameters: Array | None = None
    ) -> None:
        self._core, self._regions, self._exact_objective = core, regions, objective
        self._matrix = core.rough_matrix
        dtype, outputs = self._matrix.dtype, slice(core.neurons, None)
        lower, upper, low, high = (side.astype(dtype) for side in regions)
        self._centre, self._radius = (lower + upper) / 2, (upper - lower) / 2
        self._bias = core.bias.astype(dtype)
        self._objective = None if objective is None else objective.astype(dtype)
        self.relaxations = [
            relaxation(node.activation, low[span], high[span], (core.root.row_lower[span], core.root.row_upper[span]))
            for node, _, span in core.layers
        ]
        self._limits, self._limited = high[outputs], regions.row_upper[outputs] < core.root.row_upper[outputs]
        spread = (core.root.row_upper - core.root.row_lower)[outputs].astype(dtype) + np.finfo(dtype).tiny
        self._scale = np.where(self._limited, spread, 0).max(axis=0, initial=0) / spread
        shares = self._limited / np.maximum(self._limited.sum(axis=0), 1) * (objective is None)
        batch = low.shape[1] if objective is None else objective.shape[1]
        start = np.concatenate([*(each.start for each in self.relaxations), shares], dtype=dtype)
        self.parameters = np.array(np.broadcast_to(start, (len(start), batch)))
        if parameters is not None:
            np.copyto(self.parameters, parameters, where=~np.isnan(parameters))
        self.entering: Array | None = None
        self.multipliers = np.empty_like(self.parameters)
        self.weights = np.empty((self._matrix.shape[1], batch), dtype)

    def pull(self) -> Array:
        """Set the multipliers from the parameters, and estimate the bounds."""
        core, multipliers = self._core, self.multipliers
        multipliers[core.neurons :] = self.parameters[core.neurons :] * self._scale
        total = -(multipliers[core.neurons :] * self._limits).sum(axis=0)
        for layer, lines in zip(core.layers[::-1], self.relaxations[::-1], strict=True):
            weight = self._weigh(core.columns(layer), layer.span.stop)
            multipliers[layer.span], constant = lines.pull(weight, self.parameters[layer.span])
            total += constant
        direct = self.weights[: core.inputs]
        np.add(
            core.direct.backward(multipliers),
            0 if self._objective is None else self._objective[: core.inputs],
            out=direct,
        )
        if self._centre.shape[1] == 1:
            total += self._centre[:, 0] @ direct - self._radius[:, 0] @ np.abs(direct)
        else:
            total += (self._centre * direct - self._radius * np.abs(direct)).sum(axis=0)
        return np.asarray(total + self._bias @ multipliers)

    def _weigh(self, columns: slice, first_row: int) -> Array:
        weight = np.matmul(self._matrix[first_row:, columns].T, self.multipliers[first_row:], out=self.weights[columns])
        if self._objective is not None:
            weight += self._objective[columns]
        return weight

    def corner(self) -> Array:
        """The inputs at which the last bound is least."""
        return np.asarray(self._centre - np.sign(self.weights[: self._core.inputs]) * self._radius)

    def push(self) -> Array:
        """The gradient of the last bound in the parameters. Sets `entering`, the rows in the relaxed network."""
        core, matrix = self._core, self._matrix
        gradient = np.empty_like(self.parameters)
        self.entering = entering = core.direct.forward(self.corner())
        entering += self._bias[:, None]
        for layer, lines in zip(core.layers, self.relaxations, strict=True):
            values, gradient[layer.span] = lines.push(entering[layer.span])
            entering[layer.span.stop :] += matrix[layer.span.stop :, core.columns(layer)] @ values
        excess = (entering[core.neurons :] - self._limits) * self._scale
        if self._objective is None:
            excess -= (excess * self.parameters[core.neurons :]).sum(axis=0)
        gradient[core.neurons :] = excess * self._limited
        return gradient

    def ascend(self, steps: int, rate: float, deadline: Deadline, goal: Array | float = np.inf) -> None:
        """Adam, ending on each column's best parameters, and early once all reach the goal. Sets `estimate`."""
        self.estimate = best = self.pull()
        if not steps or not len(self.parameters) or (best > goal).all():
            return
        kept, stride = self.parameters.copy(), np.full_like(self.parameters, 0.5)
        for layer, lines in zip(self._core.layers, self.relaxations, strict=True):
            stride[layer.span] = lines.stride()
        mean, square = np.zeros_like(kept), np.full_like(kept, 1e-30)
        for step in range(1, steps + 1):
            deadline.check()
            gradient = self.push()
            mean *= _MOMENTUM
            mean += gradient
            square *= _MEMORY
            square += np.square(gradient, out=gradient)
            unbiased = (1 - _MOMENTUM) / (1 - _MOMENTUM**step) * ((1 - _MEMORY**step) / (1 - _MEMORY)) ** 0.5
            move = np.divide(mean, np.sqrt(square, out=gradient), out=gradient)
            move *= stride
            move *= rate * _LAST_RATE ** ((step - 1) / steps) * unbiased
            self.parameters += move
            self._project()
            bound = self.pull()
            better = bound > best
            best = np.where(better, bound, best)
            np.copyto(kept, self.parameters, where=better)
            if (best > goal).all():
                break
        if not better.all():
            self.parameters = kept
            self.pull()
        self.estimate = best

    def _project(self) -> None:
        for layer, lines in zip(self._core.layers, self.relaxations, strict=True):
            own = self.parameters[layer.span]
            np.minimum(np.maximum(own, lines.least, out=own), lines.most, out=own)
        shares = self.parameters[self._core.neurons :]
        np.maximum(shares, 0, out=shares)
        if self._objective is None:
            shares /= shares.sum(axis=0) + 1e-30

    def proved(self) -> Array:
        return self._core.lower_bound(self._exact_objective, self.multipliers, self._regions)

    def checked(self) -> Array:
        """After `ascend`, without an objective: a bound that is proved if it is above zero, and else an estimate."""
        bound = np.minimum(np.nan_to_num(self.estimate.astype(np.float64), nan=-np.inf), 0)
        if len(hopeful := np.flatnonzero(~(self.estimate < -_DOUBT * np.abs(self._bias) @ np.abs(self.multipliers)))):
            bound[hopeful] = self._core.lower_bound(None, self.multipliers[:, hopeful], self._regions.take(hopeful))
        return bound
