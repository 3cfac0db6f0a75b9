"""Optimised back-substitution through the graph itself (α,β-CROWN; Xu et al., 2021; Wang et al., 2021).

Gradient ascent in float32 moves the lines and planes of the nonlinear elements. It only suggests their multipliers
`m`. The bound is then proved in float64, where each such element adds

    the least of  weight * f(z) - m * z  within the bounds of z,

which is sound for any `m`. Each column is one region: a set of bounds on the rows of `NonlinearRows`.
"""

from typing import Any, NamedTuple

import numpy as np

from vnnkit.verifier.bounds.ascent import GradientAscent
from vnnkit.verifier.bounds.matrix_free.mccormick import Plane, ProductPlanes, least_on_corners
from vnnkit.verifier.bounds.matrix_free.neurons import Group, NonlinearRows
from vnnkit.verifier.bounds.matrix_free.planes import Interval, back_substitute
from vnnkit.verifier.bounds.relaxations import Relaxation, Substitution, relaxation
from vnnkit.verifier.network.domain import dot
from vnnkit.verifier.network.graph import Affine, Node, Unary
from vnnkit.verifier.network.rounding import TINY, Array, gamma, size_of


class Limits(NamedTuple):
    """(outputs, regions): the upper limits, which are infinite where there is none, and the first shares in them."""

    upper: Array
    shares: Array


class GraphPoint(NamedTuple):
    """One backward pass. `rows` has the rows' values in the relaxed network, if gradient ascent has been run."""

    parameters: Array
    objective: Array
    input_weights: Array
    substitutions: dict[Node, Substitution | Plane]
    estimate: Array
    rows: Array | None = None


class GraphDual(GradientAscent[GraphPoint]):
    """Bounds each column of an objective from below, or tries to show that no input of a region keeps its limits."""

    def __init__(self, neurons: NonlinearRows, goal: Array | Limits, rows: Interval | None = None) -> None:
        self._neurons, self._goal, self.rows = neurons, goal, rows or neurons.root
        self._graph, self._domain = neurons.enclosure.graph, neurons.enclosure.domain
        self.relaxations: dict[Node, Any] = {}
        self._spans: dict[Node, slice] = {}
        count = 0
        for node, group in neurons.groups.items():
            self.relaxations[node] = lines = _relaxation(group, self.rows, neurons.root, is_split=rows is not None)
            self._spans[node] = slice(count, count + len(lines.start))
            count += len(lines.start)
        self._shares = slice(count, None)
        if isinstance(goal, Limits):
            self._is_limited = np.isfinite(goal.upper)
            self._limits = np.where(self._is_limited, goal.upper, 0)
            # Equal shares should mean equal influence, whatever the outputs' units.
            outputs = neurons.enclosure.ranges[self._graph.output]
            widths = outputs.upper - outputs.lower + 1e-30
            self._scale = ((goal.shares * widths).sum(axis=0) / widths).astype(np.float32)

    def start(self, inherited: Array | None = None) -> GraphPoint:
        shares = self._goal.shares if isinstance(self._goal, Limits) else self._goal[:0]
        starts = (
            np.broadcast_to(lines.start, (len(lines.start), shares.shape[1])) for lines in self.relaxations.values()
        )
        parameters = np.concatenate([*starts, shares], dtype=np.float32)
        if inherited is not None:
            np.copyto(parameters, inherited, where=~np.isnan(inherited))
        return self._backward(self._project(parameters))

    def _backward(self, parameters: Array) -> GraphPoint:
        substitutions: dict[Node, Any] = {}

        def relax(node: Node, weights: Array, multipliers: list[Array]) -> Array | float:
            if (group := self._neurons.groups.get(node)) is None:
                return 0.0
            used = self.relaxations[node].backward(weights[group.elements], parameters[self._spans[node]])
            substitutions[node] = used
            for multiplier, own in zip(multipliers, _multipliers(used), strict=True):
                multiplier[group.elements] = own
            return used.constant

        if isinstance(self._goal, Limits):
            objective = parameters[self._shares] * self._scale
            shift = dot(objective, self._limits)
        else:
            objective, shift = self._goal.astype(np.float32), np.zeros(1)
        linear = back_substitute(self._graph, self._neurons.rough_planes, objective, relax)
        estimate = self._domain.least(linear.weights) + linear.constant - shift
        return GraphPoint(parameters, objective, linear.weights, substitutions, estimate)

    def _forward(self, point: GraphPoint) -> tuple[Array, Array]:
        graph, gradient = self._graph, np.empty_like(point.parameters)
        inputs = self._domain.lowest_point(point.input_weights).astype(np.float32)
        values, rows = {graph.input: inputs}, np.empty((len(self._neurons), inputs.shape[1]), np.float32)
        for node in graph.nodes:
            if isinstance(node, Affine) or node is graph.input:
                values[node] = node.evaluate(values, inputs)
                continue
            planes = self._neurons.rough_planes[node]
            terms = (slope * values[source] for slope, source in zip(planes.slopes, node.sources, strict=True))
            values[node] = sum(terms, planes.offset)
            if (group := self._neurons.groups.get(node)) is not None:
                for source, span in zip(node.sources, group.spans, strict=True):
                    rows[span] = values[source][group.elements]
                entering = (rows[span] for span in group.spans)
                relaxed = self.relaxations[node].forward(point.substitutions[node], *entering)
                values[node][group.elements], gradient[self._spans[node]] = relaxed
        if isinstance(self._goal, Limits):
            excess = (values[graph.output] - self._limits) * self._scale
            excess -= (excess * point.parameters[self._shares]).sum(axis=0)
            gradient[self._shares] = np.where(self._is_limited, excess, 0)
        return rows, gradient

    def _step_scales(self, point: GraphPoint) -> Array:
        scales = np.full_like(point.parameters, 0.25)
        for node, lines in self.relaxations.items():
            scales[self._spans[node]] = lines.step_scale(point.substitutions[node])
        return scales

    def _project(self, parameters: Array) -> Array:
        for node, lines in self.relaxations.items():
            own = parameters[self._spans[node]]
            np.clip(own, lines.least, lines.most, out=own)
        shares = parameters[self._shares]
        np.maximum(shares, 0, out=shares)
        shares /= shares.sum(axis=0) + 1e-30
        return parameters

    def parameters_of(self, node: Node) -> slice:
        return self._spans[node]

    def proved(self, point: GraphPoint) -> Array:
        """Each region's lower bound, with all rounding counted. With limits, one above zero refutes the region."""

        def relax(node: Node, weights: Array, multipliers: list[Array]) -> Array | float:
            if (group := self._neurons.groups.get(node)) is None:
                return 0.0
            own = [each.astype(np.float64) for each in _multipliers(point.substitutions[node])]
            for multiplier, each in zip(multipliers, own, strict=True):
                multiplier[group.elements] = each
            return self._least_remainder(group, weights[group.elements], own)

        objective = point.objective.astype(np.float64) if isinstance(self._goal, Limits) else self._goal
        linear = back_substitute(self._graph, self._neurons.planes, objective, relax)
        bound = self._domain.least(linear.weights) + linear.constant
        if isinstance(self._goal, Limits):
            bound -= dot(objective, self._limits + gamma(len(objective)) * np.abs(self._limits))
        return np.where(np.isfinite(bound), bound - gamma(0) * np.abs(bound) - TINY, -np.inf)

    def _least_remainder(self, group: Group, weights: Array, multipliers: list[Array]) -> Array:
        """The sum of the least of `weight * f(z) - multipliers @ z`. The node's own rounding covers the first term."""
        node, entering = group.node, group.entering(self.rows)
        if isinstance(node, Unary):
            least = node.activation.lower_bound(weights, multipliers[0], *entering[0])
        else:
            least = least_on_corners(weights, (multipliers[0], multipliers[1]), *entering)
        sizes = sum(np.abs(each) * size_of(*bounds) for each, bounds in zip(multipliers, entering, strict=True))
        return np.asarray((least - gamma(2 * len(self._graph.nodes) + node.size) * sizes).sum(axis=0))


def _relaxation(group: Group, rows: Interval, root: Interval, is_split: bool) -> Relaxation | ProductPlanes:
    own, at_root = (group.entering((low.astype(np.float32), high.astype(np.float32))) for low, high in (rows, root))
    if isinstance(group.node, Unary):
        return relaxation(group.node.activation, *own[0], at_root[0])
    return ProductPlanes(own[0], own[1], (at_root[0], at_root[1]) if is_split else None)


def _multipliers(used: Substitution | Plane) -> tuple[Array, ...]:
    """One for each source of the node."""
    return used.multipliers if isinstance(used, Plane) else (used.multiplier,)
