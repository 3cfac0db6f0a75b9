"""Choosing, from the structure of a problem, how to search it.

The generators here yield the result of each search that they run, and `combine` checks that the proofs among these
cover every case.
"""

import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np

from vnnkit.verifier.bounds.core import Core
from vnnkit.verifier.bounds.reduction import reduce_graph
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import FEW_INPUTS, Problem, SearchContext, Subdomain, varies
from vnnkit.verifier.results import NOTHING_FOUND, Found, Open, Proved, Result, combine
from vnnkit.verifier.search import suitability
from vnnkit.verifier.search.attack import attack
from vnnkit.verifier.search.ball_attack import attack_in_ball
from vnnkit.verifier.search.boxes import split_boxes
from vnnkit.verifier.search.frontier import BUDGET_SPENT
from vnnkit.verifier.search.integers import has_roundings, search_cells
from vnnkit.verifier.search.kernels import loading
from vnnkit.verifier.search.large import LargeSearch
from vnnkit.verifier.search.neurons import bound_cases, search_neurons
from vnnkit.verifier.search.preimage import before_last_activation
from vnnkit.verifier.search.simplify import simplified

_TINY_CORE, _TINY_CASES = 12, 64
_LARGEST_EASY_CORE = 2500
_MOST_RECORDED_BOXES = 32
# A problem that takes longer than this without compiled code is best left to wait, and to leave the compiler its core.
_UNCOMPILED_SECONDS = 5.0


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
    if has_roundings(problem.graph):
        for box in _by_box(problem):
            yield (result := search_cells(box, context, partial(search, refined=refined)))
            if result is not NOTHING_FOUND:
                problem = problem.take(~np.isin(problem.cases, box.cases))
        if not len(problem):
            return
    # A certificate's hints must name the neurons of the graph as it was given.
    is_free_to_choose = refined is None and not context.needs_hints
    if is_free_to_choose:
        if not context.records:
            problem = before_last_activation(problem, context)
        problem = simplified(problem, context.records)
    if context.attack:
        yield attack(problem, context, nanoseconds=2e6)
    if is_free_to_choose and suitability.suits_box_splitting(problem):
        yield (result := split_boxes(problem, context))
        if isinstance(result, Proved):
            return
    for group in _groups(problem, context.records):
        if is_free_to_choose and suitability.suits_matrix_free(group):
            yield combine(group.cases, _search_matrix_free(group, context))
        else:
            yield combine(group.cases, _search_group(group, context, refined))


def _search_matrix_free(problem: Problem, context: SearchContext) -> Iterator[Result]:
    """The dense core takes over once the bounds show that it is small, or if the sweeps get stuck."""
    if problem.ball is not None and context.attack:
        yield attack_in_ball(problem, context, nanoseconds=2e6)
    large = LargeSearch(problem, context)
    if large.enclosure.is_bounded():
        yield from large.bound()
        if problem.ball is not None or len(large.neurons) > _LARGEST_EASY_CORE:
            yield from large.refine()
    if len(large.problem):
        yield from _search_group(simplified(large.problem), context, None)


def _refuted_by_intervals(problem: Problem) -> Array:
    """For each case. Intervals also settle what only holds exactly, such as that a ReLU is not negative."""
    outputs = problem.graph.ranges(*problem.hull())[problem.graph.output]
    is_empty = np.asarray((problem.lower > problem.upper).any(axis=0))[problem.box_of]
    return np.asarray(is_empty | (outputs.lower > problem.limits).any(axis=0))


def _groups(problem: Problem, records: bool) -> Iterator[Problem]:
    """Cases that share a core: all of them where few inputs vary, and otherwise those with equal boxes.

    A checker bounds the neurons on each box by itself, so a search that records does too, unless the boxes are many.
    """
    boxes = problem.lower.shape[1]
    if boxes == 1 or (varies(*problem.hull()).sum() <= FEW_INPUTS and not (records and boxes <= _MOST_RECORDED_BOXES)):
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
        return
    proved, problem, _ = bound_cases(problem, core, 0, context)
    yield proved
    if len(problem):
        yield _search_core(problem, core, context) if refined is None else _with_stars(problem, core, refined, context)


def _search_core(problem: Problem, core: Core, context: SearchContext) -> Result:
    if _is_tiny(problem, core):
        return _with_stars(problem, core, core.neurons, context)
    if _suits_kernels(core):
        return _compiled(problem, core, context, partial(split_boxes, problem, context))
    return search_neurons(problem, core, context)


def _is_tiny(problem: Problem, core: Core) -> bool:
    """Enumerating its stars in Python takes less time than loading the compiled code."""
    return core.only_relu and core.neurons <= _TINY_CORE and len(problem) <= _TINY_CASES


def _suits_kernels(core: Core) -> bool:
    return core.only_relu and 0 < core.inputs <= FEW_INPUTS


def _compiled(
    problem: Problem,
    core: Core,
    context: SearchContext,
    meanwhile: Callable[[Callable[[], bool]], Result],
    as_stars: bool = False,
) -> Result:
    """The compiled search. While the compiler is at work, `meanwhile` searches, until its argument returns true."""
    if not loading.load_soon(context.notify):
        # Only the compiled search keeps all that a certificate needs.
        if not context.records:
            end = time.monotonic() + _UNCOMPILED_SECONDS
            result = meanwhile(lambda: not loading.is_compiling() or time.monotonic() > end)
            if result is not BUDGET_SPENT:
                return result
        loading.wait(context)
    from vnnkit.verifier.search.kernels.driver import search_boxes

    return search_boxes(problem, core, context, as_stars)


def _with_stars(problem: Problem, core: Core, refined: int, context: SearchContext) -> Result:
    from vnnkit.verifier.stars.enumeration import search_stars
    from vnnkit.verifier.stars.propagation import refinement

    splits = refinement(core, refined)

    def search_box(group: Problem) -> Result:
        in_python = partial(search_stars, core, core.regions(group), group.cases, splits, context)
        if splits.all() and _suits_kernels(core) and not _is_tiny(group, core):
            return _compiled(group, core, context, in_python, as_stars=True)
        return in_python()

    return combine(problem.cases, map(search_box, _by_box(problem)))
