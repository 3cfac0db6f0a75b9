"""Choosing, from the structure of a problem, how to search it.

The generators here yield the result of each search that they run, and `combine` checks that the proofs among these
cover every case.
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vnnkit.verifier.bounds.core import Core
from vnnkit.verifier.bounds.reduction import reduce_graph
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import FEW_INPUTS, Problem, SearchContext, Subdomain, varies
from vnnkit.verifier.results import Found, Open, Proved, Result, combine
from vnnkit.verifier.search.attack import attack
from vnnkit.verifier.search.neurons import bound_cases, search_neurons

_TINY_CORE, _TINY_CASES = 12, 64
_LARGEST_COMPILED_CORE = 6000


def search(problem: Problem, context: SearchContext, refined: int | None = None) -> Result:
    """With `refined`, use stars and split that many neurons a layer."""
    return combine(problem.cases, _searches(problem, context, refined))


def look_briefly(problem: Problem, context: SearchContext) -> Found | Open:
    return attack(problem, context, nanoseconds=2e7)


def _searches(problem: Problem, context: SearchContext, refined: int | None) -> Iterator[Result]:
    if not len(problem):
        return
    is_refuted = _refuted_by_intervals(problem)
    yield Proved.by("intervals", problem.cases[is_refuted])
    problem = problem.take(~is_refuted)
    if not len(problem):
        return
    if context.attack:
        yield attack(problem, context, nanoseconds=2e6)
    for group in _groups(problem):
        yield combine(group.cases, _search_group(group, context, refined))


def _refuted_by_intervals(problem: Problem) -> Array:
    """For each case. Intervals also settle what only holds exactly, such as that a ReLU is not negative."""
    outputs = problem.graph.ranges(*problem.hull())[problem.graph.output]
    is_empty = np.asarray((problem.lower > problem.upper).any(axis=0))[problem.box_of]
    return np.asarray(is_empty | (outputs.lower > problem.limits).any(axis=0))


def _groups(problem: Problem) -> Iterator[Problem]:
    """Cases that share a core: all of them where few inputs vary, and otherwise those with equal boxes."""
    if problem.lower.shape[1] == 1 or varies(*problem.hull()).sum() <= FEW_INPUTS:
        yield problem
    else:
        yield from _by_box(problem)


def _by_box(problem: Problem) -> Iterator[Problem]:
    """Problems with one box each."""
    first_equal: dict[bytes, int] = {}
    boxes = np.vstack([problem.lower, problem.upper]).T
    firsts = np.array([first_equal.setdefault(box.tobytes(), number) for number, box in enumerate(boxes)])
    merged = replace(problem, box_of=firsts[problem.box_of])
    order = np.argsort(merged.box_of, kind="stable")
    for chosen in np.split(order, np.flatnonzero(np.diff(merged.box_of[order])) + 1):
        yield merged.take(chosen)


def _search_group(problem: Problem, context: SearchContext, refined: int | None) -> Iterator[Result]:
    core = reduce_graph(problem.graph, *problem.hull(), context, records=context.records)
    if core is None:
        if context.attack:
            yield attack(problem, context, nanoseconds=5e7)
        yield context.settle(Subdomain(*problem.hull(), {}))
    elif refined is not None:
        yield _with_stars(problem, core, refined, context)
    else:
        bounded = bound_cases(problem, core, 0, context)
        yield bounded.proved
        if len(bounded.rest):
            yield _search_core(bounded.rest, core, context)


def _search_core(problem: Problem, core: Core, context: SearchContext) -> Result:
    if core.only_relu and core.neurons <= _TINY_CORE and len(problem) <= _TINY_CASES:
        return _with_stars(problem, core, core.neurons, context)
    if core.only_relu and 0 < core.inputs <= FEW_INPUTS and core.neurons <= _LARGEST_COMPILED_CORE:
        from vnnkit.verifier.search.kernels.driver import search_boxes

        return search_boxes(problem, core, context)
    return search_neurons(problem, core, context)


def _with_stars(problem: Problem, core: Core, refined: int, context: SearchContext) -> Result:
    from vnnkit.verifier.stars.enumeration import refinement, search_stars

    splits = refinement(core, refined)
    results = (search_stars(core, core.regions(group), group.cases, splits, context) for group in _by_box(problem))
    return combine(problem.cases, results)
