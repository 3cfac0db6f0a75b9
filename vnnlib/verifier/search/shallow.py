"""Branch and bound for one layer of ReLUs, on their convex hulls over the input box.

On a few dozen inputs, the tree can be a thousand times smaller than that of the triangle relaxation. Only concave
neurons are split, since the others are bounded exactly. The search leaves no hints for a certificate, and settles no
ties.
"""

from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.core import Core
from vnnkit.verifier.bounds.hulls import Hulls, Iterate
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import Problem, SearchContext
from vnnkit.verifier.results import NOTHING_FOUND, Open, Outlook, Proved, Result
from vnnkit.verifier.search.frontier import Expansion, Frontier, branch_and_bound
from vnnkit.verifier.search.offers import offer_from_core
from vnnkit.verifier.threads import pieces

# Regions are bounded after each round of steps.
_STEPS, _ROUNDS, _FIRST_ROUNDS, _LAST_ROUNDS = 10, 4, 16, 200
# In shares: of all cases' roots, of a batch, and of the frontier before it turns depth first.
_MOST_AT_ROOTS, _BATCH_CELLS, _MOST_CELLS = 10_000_000, 100_000, 20_000_000
_NOTHING_TO_SPLIT = Open("a part with no neuron left to split stays open", Outlook.HOPELESS)


class _Parts(NamedTuple):
    """Regions of one case, and the lowest bound that they inherit."""

    hulls: Hulls
    limits: Array
    iterate: Iterate
    bound: float


class _ReportingFrontier(Frontier[_Parts]):
    """The lowest bound comes first."""

    def __init__(self, context: SearchContext) -> None:
        super().__init__(lambda parts: parts.bound, lambda parts: parts.iterate.shares.size, _MOST_CELLS)
        self._context = context

    def pop(self) -> _Parts:
        parts = super().pop()
        self._context.report(self.lowest_elsewhere(parts.bound), len(self) + 1)
        return parts


def suits_hulls(problem: Problem, core: Core) -> bool:
    if len(core.layers) != 1 or not core.only_relu or len(problem) * core.neurons * core.inputs > _MOST_AT_ROOTS:
        return False
    return bool(((core.limits(core.regions(problem)) < np.inf).sum(axis=0) == 1).all())


def search_hulls(problem: Problem, core: Core, context: SearchContext) -> Result:
    """Gives NOTHING_FOUND at the first part that it cannot settle, so that another search can take over."""

    def expand(parts: _Parts) -> Expansion[_Parts]:
        iterate, bounds = _still_open(parts, context)
        if not len(bounds):
            return Expansion()
        if (offered := offer_from_core(core, parts.hulls.points(iterate), parts.limits, context)).is_final:
            return Expansion(results=[offered])
        if iterate.phases.all(axis=1).any():
            return Expansion(results=[_NOTHING_TO_SPLIT])
        halves, bounds = _halves(iterate, parts.hulls.scores(iterate)), np.tile(bounds, 2)
        order, batch_size = np.argsort(-bounds), _BATCH_CELLS // (halves.shares[0].size + 1)
        batches = [order[piece] for piece in pieces(len(order), batch_size)]
        return Expansion([parts._replace(iterate=halves.take(each), bound=bounds[each].min()) for each in batches])

    frontier = _ReportingFrontier(context)
    for case in range(len(problem)):
        region = core.regions(problem.take(slice(case, case + 1)))
        hulls = Hulls(core, region)
        frontier.extend([_Parts(hulls, core.limits(region), hulls.start(), -np.inf)])
    result = branch_and_bound(frontier, expand, context, Proved.by("hulls", problem.cases))
    return NOTHING_FOUND if result is _NOTHING_TO_SPLIT else result


def _still_open(parts: _Parts, context: SearchContext) -> tuple[Iterate, Array]:
    """The regions that are not refuted, and their bounds."""
    iterate, bounds = parts.iterate, np.zeros(0)
    for _ in range(_rounds(iterate.phases)):
        context.check()
        iterate = parts.hulls.improved(iterate, _STEPS)
        bounds = parts.hulls.proved_if_positive(iterate)
        is_refuted = bounds > 0
        iterate, bounds = iterate.take(~is_refuted), bounds[~is_refuted]
        if not len(bounds):
            break
    return iterate, bounds


def _rounds(phases: Array) -> int:
    """The root starts from nothing, and a region with every neuron split has no later chance."""
    if phases.all(axis=1).any():
        return _LAST_ROUNDS
    return _ROUNDS if phases.any() else _FIRST_ROUNDS


def _halves(iterate: Iterate, scores: Array) -> Iterate:
    """Each region with its best neuron inactive, and then each with that neuron active."""
    count = len(scores)
    neurons = np.where(iterate.phases == 0, np.nan_to_num(scores), -1).argmax(axis=1)
    halves = iterate.take(np.tile(np.arange(count), 2))
    halves.phases[np.arange(2 * count), np.tile(neurons, 2)] = np.repeat([-1, 1], count)
    return halves
