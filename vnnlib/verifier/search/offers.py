"""Handing the caller the best of some points that a bound has suggested."""

import numpy as np

from vnnkit.verifier.bounds.core import Core
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import Problem, SearchContext
from vnnkit.verifier.results import NOTHING_FOUND, Found, Open, Result


def misses(problem: Problem, points: Array, cases: Array) -> Array:
    """By how much each point, of (inputs, points), misses the limits of the case at that position."""
    outputs = problem.graph.evaluate(points)[problem.graph.output]
    return np.nan_to_num((outputs - problem.limits[:, cases]).max(axis=0, initial=-np.inf), nan=np.inf)


def offer_best(points: Array, point_misses: Array, context: SearchContext) -> list[Result]:
    """The result that ends the search, if there is one."""
    if point_misses.min() > 0:
        return []
    result = context.offer(points[:, [point_misses.argmin()]])
    return [result] if result.is_final else []


def offer_from_core(core: Core, points: Array, limits: Array, context: SearchContext) -> Found | Open:
    """Of (free inputs, points), the one that is furthest within its limits on the core's outputs, if any is."""
    point_misses = (core.evaluate(points) - limits).max(axis=0, initial=-np.inf)
    if not (point_misses <= 0).any():
        return NOTHING_FOUND
    return context.offer(core.with_fixed_inputs(points[:, [point_misses.argmin()]]))
