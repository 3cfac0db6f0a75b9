"""The checker's reading of the networks as a graph for the engine."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np

from vnnkit.certificate import network as checked
from vnnkit.verifier.network.activations import RELU, SIGMOID, TANH
from vnnkit.verifier.network.graph import Affine, Graph, Node, Unary
from vnnkit.verifier.network.operators import Convert, Crop, Operator
from vnnkit.verifier.network.rounding import Array

_ACTIVATIONS = {"Relu": RELU, "Sigmoid": SIGMOID, "Tanh": TANH}


@dataclass(frozen=True, eq=False)
class _StepOperator(Operator):
    """A step that reads one vector, followed by a zero."""

    step: checked.Linear

    @property
    def fan_in(self) -> int:
        return int(self.step.index.shape[1])

    @property
    def repeats(self) -> int:
        return self.fan_in

    def forward(self, values: Array) -> Array:
        return self.step.forward(np.vstack([values, np.zeros_like(values[:1])]))

    def backward(self, weights: Array) -> Array:
        result = np.zeros((self.step.zero, weights.shape[1]), weights.dtype)
        self.step.scatter(self.step.backward(weights), result)
        return result

    def converted(self, convert: Convert) -> _StepOperator:
        divisor = convert(self.step.divisor)
        return _StepOperator(replace(self.step, weights=convert(self.step.weights), divisor=divisor))

    def cropped(self, rows: Array) -> Crop:
        return Crop(self, np.arange(len(self.step.bias)), np.arange(self.step.zero))


class EngineView:
    """`first_neuron` has, for the node of each activation, the checker's variable for its first element."""

    def __init__(self, network: checked.Circuit) -> None:
        self._zero, self.input = network.inputs, Node(network.inputs)
        self._nodes, self._starts = [self.input], [0]
        self.first_neuron: dict[Node, int] = {}
        for step in network.steps:
            if isinstance(step, checked.Neurons):
                source = self._sums(step.index[:, None], np.ones((len(step.index), 1)))
                node: Node = Unary(source.size, source, _ACTIVATIONS[step.function])
                self.first_neuron[node] = step.neurons.start
            else:
                assert isinstance(step, checked.Linear)
                node = self._affine(step)
            self._nodes.append(node)
            self._starts.append(step.span.start)

    def graph(self, outputs: list[dict[int, float]]) -> Graph:
        """Each output is a sum of elements, with their factors."""
        elements = np.full((len(outputs), max(map(len, outputs), default=0)), self._zero)
        factors = np.zeros(elements.shape)
        for row, terms in enumerate(outputs):
            elements[row, : len(terms)], factors[row, : len(terms)] = list(terms), list(terms.values())
        return Graph(self.input, self._sums(elements, factors))

    def _sums(self, elements: Array, factors: Array) -> Node:
        for node, start in zip(self._nodes, self._starts, strict=True):
            if np.array_equal(elements, start + np.arange(node.size)[:, None]) and (factors == 1).all():
                return node
        bias = np.zeros((len(elements), 1))
        return self._affine(checked.Linear(slice(0), elements[..., None], self._zero, factors[:, None], bias, bias + 1))

    def _affine(self, step: checked.Linear) -> Affine:
        source_of = np.where(step.index == self._zero, -1, np.searchsorted(self._starts, step.index, "right") - 1)
        terms = []
        for source in np.unique(source_of[source_of >= 0]).tolist():
            node = self._nodes[source]
            index = np.where(source_of == source, step.index - self._starts[source], node.size)
            terms.append((node, _StepOperator(replace(step, index=index, zero=node.size))))
        return Affine(len(step.bias), tuple(terms), step.bias)
