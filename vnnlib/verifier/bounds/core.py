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
from vnnkit.verifier.problem import Problem, Subdomain
from vnnkit.verifier.tree import InputSplit, NeuronSplit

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

    input_lower: Array
    input_upper: Array
    row_lower: Array
    row_upper: Array

    def take(self, columns: Array | slice) -> Regions:
        return Regions(*(side if side.shape[1] == 1 else side[:, columns] for side in self))

    def empty(self) -> Array:
        has_no_input = (self.input_lower > self.input_upper).any(axis=0)
        return np.asarray(has_no_input | (self.row_lower > self.row_upper).any(axis=0))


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
        root = self.root._replace(row_lower=self.root.row_lower[:rows], row_upper=self.root.row_upper[:rows])
        matrix, bias, slack = self.matrix[:rows, : self.inputs + rows], self.bias[:rows], self.slack[:rows]
        return replace(self, layers=self.layers[:depth], matrix=matrix, bias=bias, slack=slack, root=root)

    def lower_bound(self, objective: Array | None, multipliers: Array, regions: Regions) -> Array:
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
        total += np.minimum(direct * regions.input_lower, direct * regions.input_upper).sum(axis=0)
        for layer in self.layers:
            later, columns = slice(layer.span.stop, None), self.columns(layer)
            weights = self.matrix[later, columns].T @ multipliers[later] + (
                0 if objective is None else objective[columns]
            )
            low, high, tilt = regions.row_lower[layer.span], regions.row_upper[layer.span], multipliers[layer.span]
            total += layer.activation.floor(weights, tilt, low, high).sum(axis=0)
        low, high, tilt = (
            regions.row_lower[self.neurons :],
            regions.row_upper[self.neurons :],
            multipliers[self.neurons :],
        )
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
        low, high = self.root.row_lower.repeat(len(problem), axis=1), self.root.row_upper.repeat(len(problem), axis=1)
        high[self.neurons :] = np.minimum(high[self.neurons :], problem.limits)
        return Regions(problem.lower[self.free][:, boxes], problem.upper[self.free][:, boxes], low, high)

    def limits(self, regions: Regions) -> Array:
        """What each region asks of the outputs, as (outputs, regions). Infinite where the root's bound gives that."""
        upper = regions.row_upper[self.neurons :]
        return np.where(upper < self.root.row_upper[self.neurons :], upper, np.inf)

    def input_split(self, free_input: int, value: float) -> InputSplit:
        return InputSplit(int(self.free[free_input]), float(value))

    def neuron_split(self, neuron: int, below: float = 0.0, above: float = 0.0) -> NeuronSplit:
        layer = next(layer for layer in self.layers if neuron < layer.span.stop)
        return NeuronSplit(layer.node, int(layer.neurons[neuron - layer.span.start]), float(below), float(above))

    def with_fixed_inputs(self, points: Array) -> Array:
        """Points with all inputs, from their free ones."""
        whole = ((self.box[0] + self.box[1]) / 2).repeat(points.shape[1], axis=1)
        whole[self.free] = points
        return whole

    def subdomain(self, region: Regions) -> Subdomain:
        lower, upper = self.box[0].copy(), self.box[1].copy()
        lower[self.free], upper[self.free] = region.input_lower, region.input_upper
        entering = {node: (low.copy(), high.copy()) for node, (low, high) in self.entering.items()}
        for layer in self.layers:
            low, high = entering[layer.node]
            low[layer.neurons], high[layer.neurons] = region.row_lower[layer.span], region.row_upper[layer.span]
        return Subdomain(lower, upper, entering)
