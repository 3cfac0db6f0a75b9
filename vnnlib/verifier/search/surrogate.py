"""Gradients through steps: the straight-through estimator (Bengio et al., 2013).

A step has no gradient to follow. The attack keeps its value, and takes its slope from a smooth step that is about as
wide as the step's operand varies within the box. So the steps that are nearest to flipping pull hardest.
"""

from typing import NamedTuple

import numpy as np

from vnnkit.verifier.network.activations import STEP, Activation
from vnnkit.verifier.network.graph import Affine, Graph, Node, Unary
from vnnkit.verifier.network.operators import Gather
from vnnkit.verifier.network.rounding import Array

_SIGNS = np.array([[-1.0, 0.0, 1.0]])


class _Jump(NamedTuple):
    """A node whose elements depend only on the signs of those of `operand`. `levels` is (elements, 3), for `_SIGNS`."""

    operand: Node
    levels: Array


def step_count(graph: Graph) -> int:
    return sum(node.size for node in graph.nodes if isinstance(node, Unary) and node.activation is STEP)


def straight_through(graph: Graph, samples: Array, width: float) -> Graph:
    """The same function, for following gradients only. Steps are `width` times as wide as the samples spread.

    What follows a step element by element, such as the rest of a Sign or a second Sign, becomes one jump with it.
    """
    jumps, values = _jumps(graph), graph.evaluate(samples)
    made: dict[Node, Node] = {}
    for node in graph.nodes:
        if node in jumps:
            operand, levels = jumps[node]
            made[node] = Unary(node.size, made[operand], _jump(levels, width * _spread(values[operand])))
        else:
            made[node] = node.reading([made[source] for source in node.sources])
    return Graph(graph.input, made[graph.output])


def _jumps(graph: Graph) -> dict[Node, _Jump]:
    jumps: dict[Node, _Jump] = {}
    for node in graph.nodes:
        operands = {jumps[source].operand if source in jumps else None for source in node.sources}
        if len(operands) == 1 and (operand := operands.pop()) is not None and _is_elementwise(node):
            levels = node.evaluate({source: jumps[source].levels for source in node.sources}, _SIGNS)
            jumps[node] = _Jump(operand, levels)
        elif isinstance(node, Unary) and node.activation is STEP:
            operand, signs = node.source, _SIGNS.repeat(node.size, axis=0)
            if _is_scaling(operand):
                # The negation in a Sign, which moves no zero.
                [scaled] = operand.sources
                operand, signs = scaled, operand.evaluate({scaled: signs}, signs)
            jumps[node] = _Jump(operand, STEP.value(signs))
    return jumps


def _is_elementwise(node: Node) -> bool:
    terms = node.terms if isinstance(node, Affine) else ()
    return all(isinstance(operator, Gather) and operator.is_diagonal for _, operator in terms)


def _is_scaling(node: Node) -> bool:
    return isinstance(node, Affine) and len(node.terms) == 1 and _is_elementwise(node) and not node.bias.any()


def _spread(values: Array) -> float:
    """Over a layer. Behind other steps that no sample flips, a share of the values' size stands in for it."""
    spread = max(float(np.sqrt(values.var(axis=1, ddof=1).mean())), 0.02 * float(np.abs(values).mean()))
    return spread if 0 < spread < np.inf else 1.0


def _jump(levels: Array, width: float) -> Activation:
    below, at_zero, above = (levels[:, [side]].astype(np.float32) for side in range(3))
    steepness = (above - below) / np.float32(2 * width)

    def value(z: Array) -> Array:
        return np.where(z > 0, above, np.where(z < 0, below, at_zero)).astype(z.dtype, copy=False)

    def derivative(z: Array) -> Array:
        """A bell like that of tanh, whose tails do not underflow."""
        return np.asarray(steepness / np.square(1 + np.square(z / width) / 2))

    return Activation("Jump", value, derivative, critical_points=lambda *_: [])
