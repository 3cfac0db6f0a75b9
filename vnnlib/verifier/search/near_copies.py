"""The search for two networks: first one bound through their difference on each box, and then the ordinary search.

The inputs are not split here. The compiled search takes a box a hundred times as fast, which makes up for its bounds.
"""

from collections.abc import Iterator

import numpy as np

from vnnkit.verifier.bounds.difference import bound_outputs, twin_layers
from vnnkit.verifier.bounds.reduction import reduce_graph
from vnnkit.verifier.network.graph import Unary
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import Deadline, Problem, SearchContext
from vnnkit.verifier.results import Proved, Result, combine
from vnnkit.verifier.search.attack import attack
from vnnkit.verifier.search.strategy import search

_MOST_NEURONS, _MOST_BOXES = 60_000, 8


def search_near_copies(problem: Problem, context: SearchContext) -> Result:
    neurons = sum(node.size for node in problem.graph.nodes if isinstance(node, Unary))
    is_bounded = np.isfinite(problem.upper - problem.lower).all() and (problem.lower <= problem.upper).all()
    if not (0 < neurons <= _MOST_NEURONS and is_bounded and problem.lower.shape[1] <= _MOST_BOXES):
        return search(problem, context)
    return combine(problem.cases, _searches(problem, context))


def _searches(problem: Problem, context: SearchContext) -> Iterator[Result]:
    if context.attack:
        yield attack(problem, context, nanoseconds=2e6)
    is_refuted = np.zeros(len(problem), bool)
    for box in np.unique(problem.box_of).tolist():
        is_refuted[problem.box_of == box] = _refuted(problem.take(problem.box_of == box), context)
    yield Proved.by("difference", problem.cases[is_refuted])
    if not is_refuted.all():
        yield search(problem.take(~is_refuted), context)


def _refuted(problem: Problem, deadline: Deadline) -> Array:
    """For each case of a problem with one box."""
    core = reduce_graph(problem.graph, problem.lower, problem.upper, deadline)
    if core is None or not twin_layers(core):
        return np.zeros(len(problem), bool)
    bounds = bound_outputs(core, problem.limits.max(axis=1, keepdims=True), deadline)
    return np.asarray((bounds > problem.limits).any(axis=0))
