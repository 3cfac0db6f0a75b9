"""Networks as linear maps and activations between numbered elements. The query's inputs come first, then a zero.

The *variables* are what a region bounds: those first elements, then what enters each activation.
Arrays have one element or variable a row, and a batch along their last axis.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from vnnkit.certificate.format import require
from vnnkit.query.tree import Array

FUNCTIONS: dict[str, Callable[[Array], Array]] = {
    "Relu": lambda z: np.maximum(z, 0),
    "Tanh": np.tanh,
    "Sigmoid": lambda z: 0.5 + 0.5 * np.tanh(z / 2),
}


class UncoveredError(Exception):
    """Says what about a model or a query the checker does not cover."""


@dataclass(eq=False)
class Step:
    """Computes the elements `span` from the earlier elements `index`."""

    span: slice
    index: Array
    zero: int

    @cached_property
    def _rounds(self) -> list[tuple[Array | slice, Array | slice]]:
        """Positions in `index` and their elements, in groups that name no element twice. The zero is left out."""
        flat = self.index.ravel()
        order = np.argsort(flat, kind="stable")
        order = order[flat[order] != self.zero]
        repeat = np.arange(len(order)) - np.searchsorted(flat[order], flat[order])
        groups = np.split(order[np.argsort(repeat, kind="stable")], np.cumsum(np.bincount(repeat))[:-1])
        return [(_as_slice(group), _as_slice(flat[group])) for group in groups]

    def scatter(self, parts: Array, coefficients: Array) -> None:
        """`coefficients[index] += parts`, where an element may be named many times."""
        for positions, elements in self._rounds:
            coefficients[elements] += parts[positions]


@dataclass(eq=False)
class Linear(Step):
    """Element `[g, f, p]` is the sum over `k` of `weights[g, f, k] * x[index[g, k, p]]`, over `divisor`, plus `bias`.

    One matrix of weights may stand for every `g`. Unless `exact`, the divisor is a square root, correctly rounded.
    """

    weights: Array
    bias: Array
    divisor: Array
    exact: bool = True

    @cached_property
    def _absolute(self) -> Array:
        return np.abs(self.weights)

    def forward(self, values: Array, absolute: bool = False) -> Array:
        """Without the bias. If `absolute`, with the size of each factor in its place."""
        groups, inner, places = self.index.shape
        gathered = values[self.index].reshape(groups, inner, places * values.shape[1])
        sums = ((self._absolute if absolute else self.weights) @ gathered).reshape(-1, values.shape[1])
        return sums / (np.abs(self.divisor) if absolute else self.divisor)

    def backward(self, own: Array) -> Array:
        """From coefficients on its elements to those on the entries of `index`."""
        scaled = own if (self.divisor == 1).all() else own / self.divisor
        scaled, transposed = scaled.reshape(len(self.index), self.weights.shape[1], -1), self.weights.swapaxes(1, 2)
        return (transposed * scaled if scaled.shape[1] == 1 else transposed @ scaled).reshape(-1, own.shape[1])

    def terms(self, places: Array | int) -> tuple[Array, Array]:
        """The elements that these of its own add up, and their weights, along a last axis."""
        group, row, column = np.unravel_index(places, (len(self.index), self.weights.shape[1], self.index.shape[2]))
        return self.index[group, :, column], self.weights[group % len(self.weights), row]


@dataclass(eq=False)
class Neurons(Step):
    """An activation. What enters it are the variables `neurons`."""

    function: str
    neurons: slice


@dataclass
class Circuit:
    """A tensor is an array of elements' numbers. `named` has each layer by network, ONNX tensor and stage."""

    inputs: int
    steps: list[Step] = field(default_factory=list)
    layers: list[Neurons] = field(default_factory=list)
    named: dict[tuple[str, str, int], Neurons] = field(default_factory=dict)

    @property
    def elements(self) -> int:
        return int(self.steps[-1].span.stop) if self.steps else self.inputs + 1

    @property
    def variables(self) -> int:
        return int(self.layers[-1].neurons.stop) if self.layers else self.inputs + 1

    def product(self, weights: Array, index: Array, divisor: Array | float = 1.0) -> Array:
        """See `Linear`. The divisor is broadcast to the result's shape."""
        shape = (len(index), weights.shape[1], index.shape[2])
        span = slice(self.elements, self.elements + math.prod(shape))
        divisors = covered(np.broadcast_to(divisor, shape).reshape(-1, 1), invert=True)
        self.steps.append(Linear(span, index, self.inputs, covered(weights), np.zeros((math.prod(shape), 1)), divisors))
        return np.arange(span.start, span.stop).reshape(shape)

    def with_bias(self, tensor: Array, bias: Array | float) -> Array:
        """For all the elements of the last step, before anything else has used them."""
        self.steps[-1].bias[tensor - self.steps[-1].span.start, 0] = covered(bias)  # type: ignore[attr-defined]
        return tensor

    def total(self, terms: Array, factors: Array | float = 1.0, divisor: Array | float = 1.0) -> Array:
        """The sum of `factors * terms` along the last axis."""
        shape, count = terms.shape[:-1], terms.shape[-1]
        weights = np.broadcast_to(factors, terms.shape).reshape(-1, 1, count)
        divisor = np.broadcast_to(divisor, shape).reshape(-1, 1, 1)
        return self.product(weights, terms.reshape(-1, count, 1), divisor).reshape(shape)

    def combine(self, *terms: tuple[Array | float, Array], divisor: Array | float = 1.0) -> Array:
        """The sum of `factor * tensor`, with broadcasting."""
        parts = np.broadcast_arrays(divisor, *(part for term in terms for part in term))
        return self.total(np.stack(parts[2::2], axis=-1), np.stack(parts[1::2], axis=-1), divisor)

    def constant(self, values: Array) -> Array:
        return self.with_bias(self.combine((0, np.full(np.shape(values), self.inputs))), values)

    def activate(self, function: str, tensor: Array) -> Array:
        span, neurons = (slice(start, start + tensor.size) for start in (self.elements, self.variables))
        self.layers.append(Neurons(span, tensor.ravel(), self.inputs, function, neurons))
        self.steps.append(self.layers[-1])
        return np.arange(span.start, span.stop).reshape(tensor.shape)

    def extreme(self, sign: float, first: Array, second: Array) -> Array:
        """The larger of the two if the sign is 1, and the smaller if it is -1."""
        excess = self.activate("Relu", self.combine((sign, second), (-sign, first)))
        return self.combine((1, first), (sign, excess))

    def tournament(self, sign: float, tensor: Array) -> Array:
        """The extreme along the last axis, by neighbouring pairs."""
        while (count := tensor.shape[-1]) > 1:
            winners = self.extreme(sign, tensor[..., : count - 1 : 2], tensor[..., 1::2])
            tensor = np.concatenate([winners, tensor[..., count - count % 2 :]], axis=-1)
        return tensor[..., 0]


def covered(numbers: Any, invert: bool = False) -> Array:
    """As floats. Below 1e50, an underflow in a product with one of them, or with its inverse, stays negligible."""
    floats = np.asarray(numbers, float)
    require((np.abs(1 / floats if invert else floats) <= 1e50).all(), "a number past 1e50", UncoveredError)
    return floats


def _as_slice(numbers: Array) -> Array | slice:
    """A slice is much the faster index."""
    return slice(numbers[0], numbers[-1] + 1) if len(numbers) and (np.diff(numbers) == 1).all() else numbers
