"""Raising a bound by projected gradient ascent on the parameters of its relaxations (α-CROWN; Xu et al., 2021).

Every point on the way gives a sound bound, so the ascent needs no care about rounding or convergence.
"""

from abc import ABC, abstractmethod
from typing import Generic, Protocol, Self, TypeVar

import numpy as np

from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import Deadline

_MOMENTUM, _MEMORY = 0.6, 0.9
_LAST_RATE = 0.1


class Point(Protocol):
    """One backward pass: `parameters` is (parameters, regions), and `estimate` has each region's bound."""

    @property
    def parameters(self) -> Array: ...

    @property
    def estimate(self) -> Array: ...

    def _replace(self, *, rows: Array) -> Self: ...


P = TypeVar("P", bound=Point)


class GradientAscent(ABC, Generic[P]):
    @abstractmethod
    def start(self, inherited: Array | None = None) -> P:
        """A pass with the default parameters, or with the inherited ones where those are not NaN."""

    @abstractmethod
    def _backward(self, parameters: Array) -> P: ...

    @abstractmethod
    def _forward(self, point: P) -> tuple[Array, Array]:
        """The rows of the relaxed network at its worst input, and the bound's gradient in the parameters."""

    @abstractmethod
    def _step_scales(self, point: P) -> Array: ...

    @abstractmethod
    def _project(self, parameters: Array) -> Array:
        """Move them into their ranges, in place."""

    def ascend(
        self, steps: int, rate: float, deadline: Deadline, goal: float = np.inf, inherited: Array | None = None
    ) -> P:
        """Each region's best point within that many steps of Adam. It ends early once all estimates pass the goal."""
        point = self.start(inherited)
        if not steps or not len(point.parameters) or (point.estimate > goal).all():
            return point
        best, best_parameters = point.estimate, point.parameters.copy()
        optimiser = _Adam(self._step_scales(point))
        for step in range(steps):
            deadline.check()
            rows, gradient = self._forward(point)
            parameters = optimiser.move(gradient, rate * _LAST_RATE ** (step / steps))
            parameters += point.parameters
            point = self._backward(self._project(parameters))
            is_better = point.estimate > best
            best = np.where(is_better, point.estimate, best)
            np.copyto(best_parameters, parameters, where=is_better)
            if (best > goal).all():
                break
        if not is_better.all():
            point = self._backward(best_parameters)
        return point._replace(rows=rows)


class _Adam:
    """Kingma and Ba (2015), with a scale for each parameter. It works in place, since the arrays are large."""

    def __init__(self, scales: Array) -> None:
        self._scales, self._steps = scales, 0
        self._mean, self._square = np.zeros_like(scales), np.full_like(scales, 1e-30)

    def move(self, gradient: Array, rate: float) -> Array:
        """The change in the parameters, which overwrites the gradient."""
        self._steps += 1
        self._mean *= _MOMENTUM
        self._mean += gradient
        self._square *= _MEMORY
        self._square += np.square(gradient, out=gradient)
        mean_weight = (1 - _MOMENTUM**self._steps) / (1 - _MOMENTUM)
        square_weight = (1 - _MEMORY**self._steps) / (1 - _MEMORY)
        move = np.divide(self._mean, np.sqrt(self._square, out=gradient), out=gradient)
        move *= self._scales
        move *= rate * square_weight**0.5 / mean_weight
        return move
