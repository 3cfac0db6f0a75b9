"""A network on a box without its linear neurons, and the one check that proves bounds on it.

The check is weak Lagrangian duality (Wong and Kolter, 2018; Dvijotham et al., 2018). Write `g` for the free inputs and
the activations' values, and `z = matrix @ g + bias` for the rows. For any multipliers `m`,

    objective @ g  =  objective @ g + m @ (matrix @ g + bias - z).

The right side is a sum of terms that each depend on one input, or on one `z[i]` and its activation. Minimising each
term by itself, within its own bounds, therefore gives a lower bound. Back-substitution (CROWN, DeepPoly), gradient
ascent and linear programs are only ways to choose `m`, so no fault in them can make a bound wrong.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from vnnkit.verifier.bounds.banded import Banded
from vnnkit.verifier.bounds.lemmas import Lemmas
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
    """Bounds on the free inputs, as (inputs, regions), and on the rows, as (rows, regions).

    An array with a single column holds for all regions.
    """

    input_lower: Array
    input_upper: Array
    row_lower: Array
    row_upper: Array

    def take(self, columns: Array | slice) -> Regions:
        return Regions(*(side if side.shape[1] == 1 else side[:, columns] for side in self))

    def rows(self, span: slice | Array) -> tuple[Array, Array]:
        return self.row_lower[span], self.row_upper[span]

    def empty(self) -> Array:
        has_no_input = (self.input_lower > self.input_upper).any(axis=0)
        return np.asarray(has_no_input | (self.row_lower > self.row_upper).any(axis=0))


@dataclass(frozen=True, eq=False)
class Core:
    """Generators `g` are the free inputs, then one `f(z[i])` for each neuron `i`. Rows are the neurons, then outputs.

    `matrix` is (rows, generators), and a row uses generators of earlier layers only. Within `root`,

        |z[i] - matrix[i] @ g - bias[i]| <= slack[i].

    The slack also covers the rounding of any sum that a multiple of the row enters. `free` numbers the free inputs,
    `box` has the bounds of all inputs, and `entering` those of what enters each activation of the graph.
    `lemmas` collects the proofs of those bounds, if a certificate is wanted.
    """

    free: Array
    box: tuple[Array, Array]
    entering: Mapping[Node, tuple[Array, Array]]
    layers: tuple[Layer, ...]
    matrix: Array
    bias: Array
    slack: Array
    root: Regions
    lemmas: Lemmas | None = None

    @property
    def inputs(self) -> int:
        return len(self.free)

    @property
    def neurons(self) -> int:
        return self.layers[-1].span.stop if self.layers else 0

    @property
    def outputs(self) -> slice:
        """Their rows."""
        return slice(self.neurons, len(self.bias))

    @property
    def only_relu(self) -> bool:
        return all(layer.activation is RELU for layer in self.layers)

    @cached_property
    def rough_matrix(self) -> Array:
        """For finding multipliers, which need not be exact."""
        return self.matrix.astype(np.float32) if self.matrix.size > _SINGLE_PRECISION_CELLS else self.matrix

    @cached_property
    def input_matrix(self) -> Banded:
        """The columns of the free inputs."""
        return Banded(self.matrix[:, : self.inputs], self.rough_matrix[:, : self.inputs])

    @property
    def cost(self) -> int:
        """Of one pass for one region, in multiplications. The work on each row and generator counts too."""
        per_row = 250 if self.only_relu else 1500
        return int(self.matrix.size + 60 * self.inputs + per_row * len(self.bias))

    def columns(self, layer: Layer) -> slice:
        """The layer's generators."""
        return slice(self.inputs + layer.span.start, self.inputs + layer.span.stop)

    @cached_property
    def prefixes(self) -> list[Core]:
        """For each layer, the core of the layers before it."""
        return [self._prefix(depth, layer.span.start) for depth, layer in enumerate(self.layers)]

    def _prefix(self, depth: int, rows: int) -> Core:
        root = Regions(self.root.input_lower, self.root.input_upper, *self.root.rows(slice(rows)))
        matrix, bias, slack = self.matrix[:rows, : self.inputs + rows], self.bias[:rows], self.slack[:rows]
        return replace(self, layers=self.layers[:depth], matrix=matrix, bias=bias, slack=slack, root=root)

    def lower_bound(self, objective: Array | None, multipliers: Array, regions: Regions) -> Array:
        """A proved lower bound on `objective @ g` in each region, whatever the multipliers are.

        `objective` is (generators, regions), and `multipliers` is (rows, regions). No objective stands for zero, so a
        bound above zero then shows that the region is empty. The objective's own rounding is left to the slack of the
        row that it comes from.
        """
        multipliers = multipliers.astype(np.float64)
        total = self.bias @ multipliers - self.slack @ np.abs(multipliers)
        weights = self.input_matrix.backward(multipliers)
        if objective is not None:
            weights += objective[: self.inputs]
        total += np.minimum(weights * regions.input_lower, weights * regions.input_upper).sum(axis=0)
        for layer in self.layers:
            later, columns = slice(layer.span.stop, None), self.columns(layer)
            weights = self.matrix[later, columns].T @ multipliers[later]
            if objective is not None:
                weights += objective[columns]
            total += layer.activation.lower_bound(weights, multipliers[layer.span], *regions.rows(layer.span)).sum(
                axis=0
            )
        lower, upper = regions.rows(self.outputs)
        total -= np.maximum(multipliers[self.outputs] * lower, multipliers[self.outputs] * upper).sum(axis=0)
        return np.where(np.isfinite(total), total - gamma(0) * np.abs(total) - TINY, -np.inf)

    def evaluate(self, points: Array) -> Array:
        """From (free inputs, points) to (outputs, points), roughly."""
        matrix = self.rough_matrix
        rows = self.input_matrix.forward(points.astype(matrix.dtype)) + self.bias[:, None].astype(matrix.dtype)
        for layer in self.layers:
            later = slice(layer.span.stop, None)
            rows[later] += matrix[later, self.columns(layer)] @ layer.activation.value(rows[layer.span])
        return np.asarray(rows[self.outputs])

    def regions(self, problem: Problem) -> Regions:
        """One for each case: its box, and its limits as upper bounds on the outputs' rows."""
        boxes = problem.box_of if problem.lower.shape[1] > 1 else slice(None)
        lower, upper = (side.repeat(len(problem), axis=1) for side in (self.root.row_lower, self.root.row_upper))
        upper[self.outputs] = np.minimum(upper[self.outputs], problem.limits)
        return Regions(problem.lower[self.free][:, boxes], problem.upper[self.free][:, boxes], lower, upper)

    def limits(self, regions: Regions) -> Array:
        """What each region asks of the outputs, as (outputs, regions). Infinite where the root's bound gives that."""
        upper = regions.row_upper[self.outputs]
        return np.where(upper < self.root.row_upper[self.outputs], upper, np.inf)

    def legend(self) -> dict[str, Any]:
        """The notes that a reader of a tree needs, to tell what its multipliers belong to and rest on."""
        return {"layers": self.layers, "lemmas": self.lemmas, "box": self.box}

    def input_split(self, free_input: int, value: float) -> InputSplit:
        return InputSplit(int(self.free[free_input]), float(value))

    def neuron_split(self, neuron: int, below: float = 0.0, above: float = 0.0) -> NeuronSplit:
        layer = next(layer for layer in self.layers if neuron < layer.span.stop)
        return NeuronSplit(layer.node, int(layer.neurons[neuron - layer.span.start]), float(below), float(above))

    def with_fixed_inputs(self, points: Array) -> Array:
        """From (free inputs, points) to (all inputs, points)."""
        whole = ((self.box[0] + self.box[1]) / 2).repeat(points.shape[1], axis=1)
        whole[self.free] = points
        return whole

    def subdomain(self, region: Regions) -> Subdomain:
        """One region, in the graph's terms."""
        lower, upper = self.box[0].copy(), self.box[1].copy()
        lower[self.free], upper[self.free] = region.input_lower, region.input_upper
        entering = {node: (least.copy(), most.copy()) for node, (least, most) in self.entering.items()}
        for layer in self.layers:
            least, most = entering[layer.node]
            least[layer.neurons], most[layer.neurons] = region.rows(layer.span)
        return Subdomain(lower, upper, entering)
