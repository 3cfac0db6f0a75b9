"""Smaller or tighter graphs for the same problem: twin neurons merged, tables fused, and unused elements left out."""

from dataclasses import replace

import numpy as np

from vnnkit.verifier.network.cone import pruned
from vnnkit.verifier.network.tables import with_tables
from vnnkit.verifier.network.twins import without_twins
from vnnkit.verifier.problem import Problem

# Below this many elements, a graph is searched in less time than it takes to rewrite it.
_SMALL = 1500
# Pruning makes some operators slower, so it must leave no more than this share of the elements.
_WORTHWHILE = 0.85
# A certificate cannot use what is recorded on a pruned graph.
_WORTH_A_SECOND_SEARCH = 0.5


def simplified(problem: Problem, records: bool = False) -> Problem:
    graph = problem.graph
    limited = np.flatnonzero(np.isfinite(problem.limits).any(axis=1))
    if graph.width < _SMALL or not len(limited):
        return problem
    rewritten = with_tables(without_twins(graph))
    smaller = pruned(rewritten, limited)
    if rewritten is graph and smaller.width > (_WORTH_A_SECOND_SEARCH if records else _WORTHWHILE) * graph.width:
        return problem
    return replace(problem, graph=smaller, limits=problem.limits[limited])
