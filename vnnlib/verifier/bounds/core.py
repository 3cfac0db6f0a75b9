"""What is left of a network on a box, without its linear neurons, and the check that proves bounds on it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.banded import Banded
from vnnkit.verifier.network.activations import RELU, Activation
from vnnkit.verifier.network.graph import Node, Unary
from vnnkit.verifier.network.rounding import TINY, Array, gamma
from vnnkit.verifier.problem import Leaf, Problem

_SINGLE_PRECISION_CELLS = 20_000


class Layer(NamedTuple):
    """The elements `neurons` of a node are the core's rows `span`."""

    node: Unary
    neurons: Array
    span: slice

    @property
    def activation(self) -> Activation:
        return self.node.activation


class Regions(NamedTuple):
    """One region a column: bounds on the free inputs and on the rows. A single column stands for all."""

    lower: Array
    upper: Array
    low: Array
    high: Array

    def take(self, columns: Array | slice) -> Regions:
        return Regions(*(side if side.shape[1] == 1 else side[:, columns] for side in self))

    def empty(self) -> Array:
        return np.asarray((self.low > self.high).any(axis=0) | (self.lower > self.upper).any(axis=0))


@dataclass(frozen=True, eq=False)
class Core:
    """Generators `g` are the free inputs, then one `f(z[i])` for each neuron `i`. Rows are the neurons, then outputs.

    Row `i` uses generators of earlier layers only, and `|z[i] - matrix[i] @ g - bias[i]| <= slack[i]`. The slack
    also covers the rounding of any sum that a multiple of the row enters, on any region within `root`.
    `box` has the bounds of all inputs, and `entering` those of what enters each activation of the graph.
    """

    free: Array
    box: tuple[Array, Array]
    entering: Mapping[Node, tuple[Array, Array]]
    layers: tuple[Layer, ...]
    matrix: Array
    bias: Array
    slack: Array
    root: Regions

    @property
    def inputs(self) -> int:
        return len(self.free)

    @property
    def neurons(self) -> int:
        return self.layers[-1].span.stop if self.layers else 0

    @property
    def only_relu(self) -> bool:
        return all(layer.activation is RELU for layer in self.layers)

    @cached_property
    def rough_matrix(self) -> Array:
        """For finding multipliers, which need not be exact."""
        return self.matrix.astype(np.float32) if self.matrix.size > _SINGLE_PRECISION_CELLS else self.matrix

    @cached_property
    def direct(self) -> Banded:
        """The part of the matrix that acts on the inputs."""
        return Banded(self.matrix[:, : self.inputs], self.rough_matrix[:, : self.inputs])

    @property
    def cost(self) -> int:
        """Of one pass for one region, in multiplications. The work on each row and generator counts too."""
        return int(self.matrix.size + 60 * self.inputs + 250 * len(self.bias) * (1 if self.only_relu else 6))

    def columns(self, layer: Layer) -> slice:
        return slice(self.inputs + layer.span.start, self.inputs + layer.span.stop)

    @cached_property
    def prefixes(self) -> list[Core]:
        """For each layer, the core of the layers before it."""
        return [self._prefix(depth, layer.span.start) for depth, layer in enumerate(self.layers)]

    def _prefix(self, depth: int, rows: int) -> Core:
        root = self.root._replace(low=self.root.low[:rows], high=self.root.high[:rows])
        matrix, bias, slack = self.matrix[:rows, : self.inputs + rows], self.bias[:rows], self.slack[:rows]
        return replace(self, layers=self.layers[:depth], matrix=matrix, bias=bias, slack=slack, root=root)

    def floor(self, objective: Array | None, multipliers: Array, regions: Regions) -> Array:
        """A proved lower bound on `objective @ g` in each region, whatever the multipliers are.

        Adding `multipliers @ (matrix @ g + bias - z)` changes the objective by at most the slack, and leaves a sum
        of terms that each depend on one input or one row. Without an objective, a bound above zero shows that the
        region is empty. The objective's own rounding is left to the slack of the row that it comes from.
        """
        multipliers = multipliers.astype(np.float64)
        total = self.bias @ multipliers - self.slack @ np.abs(multipliers)
        direct = self.direct.backward(multipliers)
        if objective is not None:
            direct += objective[: self.inputs]
        total += np.minimum(direct * regions.lower, direct * regions.upper).sum(axis=0)
        for layer in self.layers:
            later, columns = slice(layer.span.stop, None), self.columns(layer)
            weights = self.matrix[later, columns].T @ multipliers[later] + (
                0 if objective is None else objective[columns]
            )
            low, high, tilt = regions.low[layer.span], regions.high[layer.span], multipliers[layer.span]
            total += layer.activation.floor(weights, tilt, low, high).sum(axis=0)
        low, high, tilt = regions.low[self.neurons :], regions.high[self.neurons :], multipliers[self.neurons :]
        total -= np.maximum(tilt * low, tilt * high).sum(axis=0)
        return np.where(np.isfinite(total), total - gamma(0) * np.abs(total) - TINY, -np.inf)

    def evaluate(self, points: Array) -> Array:
        """The outputs at these free inputs, roughly."""
        matrix = self.rough_matrix
        rows = self.direct.forward(points.astype(matrix.dtype)) + self.bias[:, None].astype(matrix.dtype)
        for layer in self.layers:
            rows[layer.span.stop :] += matrix[layer.span.stop :, self.columns(layer)] @ layer.activation.value(
                rows[layer.span]
            )
        return np.asarray(rows[self.neurons :])

    def regions(self, problem: Problem) -> Regions:
        """One for each case."""
        boxes = problem.box_of if problem.lower.shape[1] > 1 else slice(None)
        low, high = self.root.low.repeat(len(problem), axis=1), self.root.high.repeat(len(problem), axis=1)
        high[self.neurons :] = np.minimum(high[self.neurons :], problem.limits)
        return Regions(problem.lower[self.free][:, boxes], problem.upper[self.free][:, boxes], low, high)

    def whole(self, points: Array) -> Array:
        """Points with all inputs, from their free ones."""
        whole = ((self.box[0] + self.box[1]) / 2).repeat(points.shape[1], axis=1)
        whole[self.free] = points
        return whole

    def leaf(self, region: Regions) -> Leaf:
        lower, upper = self.box[0].copy(), self.box[1].copy()
        lower[self.free], upper[self.free] = region.lower, region.upper
        entering = {node: (low.copy(), high.copy()) for node, (low, high) in self.entering.items()}
        for layer in self.layers:
            low, high = entering[layer.node]
            low[layer.neurons], high[layer.neurons] = region.low[layer.span], region.high[layer.span]
        return Leaf(lower, upper, entering)
