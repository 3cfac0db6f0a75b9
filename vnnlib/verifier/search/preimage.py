"""Limits on a last, rising activation, as limits on what enters it.

A network that ends in a sigmoid then has only ReLUs, and suits the searches for those. For an output that follows one
element `f(z)` of the activation, back-substitution gives

    weight * f(z) + constant <= output <= limit.

Bisection then finds a point beyond which interval arithmetic shows that this fails. No solution has its `z` there.
That holds for any `f`. Only if `f` rises does the new limit keep out all that the old one did.
"""

from dataclasses import replace

import numpy as np

from vnnkit.verifier.bounds.matrix_free.enclosure import enclose
from vnnkit.verifier.bounds.matrix_free.planes import LinearBound, back_substitute
from vnnkit.verifier.network.activations import Activation
from vnnkit.verifier.network.domain import Domain
from vnnkit.verifier.network.graph import Affine, Graph, Node, Range, Unary, ancestors
from vnnkit.verifier.network.operators import Gather
from vnnkit.verifier.network.rounding import TINY, Array, gamma
from vnnkit.verifier.problem import Deadline, Problem

_MOST_CELLS = 4_000_000
_HALVINGS = 72


def before_last_activation(problem: Problem, deadline: Deadline) -> Problem:
    """A problem with the same solutions up to rounding, and never fewer. Without such an activation, this one."""
    graph = problem.graph
    last = next((node for node in reversed(graph.nodes) if not isinstance(node, Affine)), None)
    if not isinstance(last, Unary) or not last.activation.rises or last.activation.split_at is not None:
        return problem
    if graph.output.size * max(last.size, len(problem)) > _MOST_CELLS:
        return problem
    ranges = graph.ranges(*problem.hull())
    entering, values = ranges[last.source], ranges[last]
    if not np.isfinite(entering.upper - entering.lower + values.slack).all():
        return problem
    linear = _below_outputs(graph, last, values, deadline)
    if linear is None or (np.count_nonzero(linear.weights, axis=0) != 1).any():
        return problem
    elements, outputs = np.abs(linear.weights).argmax(axis=0), np.arange(graph.output.size)
    weight = linear.weights[elements, outputs][:, None]
    # The node's value is within its slack of `f(z)`.
    constant = linear.constant[:, None] - 2 * np.abs(weight) * values.slack[elements]
    interval = entering.lower[elements], entering.upper[elements]
    limits = _signed_limits(last.activation, weight, constant, interval, problem.limits)
    signed = Gather(elements[:, None], np.sign(weight), last.size)
    output = Affine(len(outputs), ((last.source, signed),), np.zeros_like(weight))
    return replace(problem, graph=Graph(graph.input, output), limits=limits)


def _below_outputs(graph: Graph, last: Unary, values: Range, deadline: Deadline) -> LinearBound | None:
    """Each output's lower bound as a function of the node's values, or None if outputs depend on more than those."""
    start = Node(last.size)
    output = graph.rewritten(lambda node: start if node is last else node).output
    if any(node is not start and not isinstance(node, Affine) for node in ancestors([output])):
        return None
    tail = Graph(start, output)
    planes = enclose(tail, Domain(values.lower, values.upper), deadline).planes
    return back_substitute(tail, planes, np.eye(output.size))


def _signed_limits(
    activation: Activation, weight: Array, constant: Array, interval: tuple[Array, Array], limits: Array
) -> Array:
    """Upper limits on `t = sign(weight) * z`, where `weight * f(z) + constant <= limits` and `z` is in the interval.

    `limits` and the result are (outputs, cases), and the other arrays are (outputs, 1).
    """
    (lower, upper), is_positive = interval, weight > 0

    def is_excluded_from(t: Array) -> Array:
        least, most = activation.image(np.where(is_positive, t, lower), np.where(is_positive, upper, -t))
        term = weight * np.where(is_positive, least, most)
        return np.asarray(term + constant - gamma(0) * (np.abs(term) + np.abs(constant)) - TINY > limits)

    low = np.broadcast_to(np.where(is_positive, lower, -upper), limits.shape)
    high = np.broadcast_to(np.where(is_positive, upper, -lower), limits.shape)
    for _ in range(_HALVINGS):
        middle = (low + high) / 2
        is_excluded = is_excluded_from(middle)
        low, high = np.where(is_excluded, low, middle), np.where(is_excluded, middle, high)
    return np.where(np.isposinf(limits), np.inf, high)
