"""The search for many inputs: spend more and more on the attack, on the neurons' bounds, and on branching.

Each level attacks, branches for a limited time, and then tightens the neurons' bounds with a larger budget than the
last (as α-CROWN does; Xu et al., 2021). Tighter bounds give tighter relaxations, so the next tree is smaller.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vnnkit.verifier.bounds.core import Core
from vnnkit.verifier.bounds.dual import Dual
from vnnkit.verifier.bounds.reduction import reduce_graph
from vnnkit.verifier.bounds.tightening import TighteningBudget, tighten_root
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import Problem, SearchContext
from vnnkit.verifier.results import Proved, Result, combine
from vnnkit.verifier.search.attack import attack
from vnnkit.verifier.search.branching import Branching
from vnnkit.verifier.search.frontier import BUDGET_SPENT
from vnnkit.verifier.search.shallow import search_hulls, suits_hulls
from vnnkit.verifier.threads import pieces, spread
from vnnkit.verifier.tree import CaseSplit, Tree

_BATCH_CELLS = 1_000_000
_LEVELS = [TighteningBudget(steps, rounds) for steps, rounds in [(4, 0), (5, 4), (5, 10), (5, 24), (5, 48), (5, 96)]]
# Where a level lifts the bound by this share, errors compound from layer to layer, and every neuron matters.
_COMPOUNDING = 0.22
_MOST_CASES, _LAST_SELECTIVE_LEVEL = 100, 2
# Work is counted in multiplications, of which a processor does some 20 in a nanosecond.
_FIRST_ALLOWANCE, _PER_NANOSECOND = 2e10, 20
_ATTACK_SHARE = 0.05


class Bounded(NamedTuple):
    """The cases that one bound each refutes, the other cases, and the lowest bound of all."""

    proved: Proved
    rest: Problem
    lowest: float


def bound_cases(problem: Problem, core: Core, steps: int, context: SearchContext) -> Bounded:
    """Bound every case without a split, after that many steps of gradient ascent."""

    trees = [Tree.start(context.records) for _ in problem.cases]

    def bound(piece: slice) -> Array:
        regions = core.regions(problem.take(piece))
        dual = Dual(core, regions)
        point = dual.ascend(steps, 0.5, context, goal=0)
        bounds = dual.proved(point)
        if context.records:
            for column in np.flatnonzero(bounds > 0).tolist():
                trees[piece.start + column].close("bound", multipliers=point.multipliers[:, column].copy())
        return np.where(regions.empty(), np.inf, bounds)

    batches = pieces(len(problem), _BATCH_CELLS // (sum(core.matrix.shape) + 1))
    bounds = np.concatenate(spread(bound, batches, context))
    is_refuted = bounds > 0
    rest, lowest = problem.take(~is_refuted), float(bounds.min())
    context.report(lowest, len(rest))
    proved = Proved.by("bound", problem.cases[is_refuted])
    if context.records:
        closed = [trees[case] if trees[case].method else Tree(method="one pass") for case in np.flatnonzero(is_refuted)]
        proved = Proved(proved.cases, Tree(CaseSplit(list(proved.cases[:, None])), closed, hints=core.legend()))
    return Bounded(proved, rest, lowest)


def search_neurons(problem: Problem, core: Core, context: SearchContext) -> Result:
    return combine(problem.cases, _levels(problem, core, context))


def _levels(problem: Problem, core: Core, context: SearchContext) -> Iterator[Result]:
    proved, problem, lowest = bound_cases(problem, core, 20, context)
    yield proved
    if len(problem) and not context.needs_hints and suits_hulls(problem, core):
        if context.attack:
            yield attack(problem, context, 100 * core.cost, seed=len(_LEVELS) + 2)
        yield (result := search_hulls(problem, core, context))
        if isinstance(result, Proved):
            return
    errors_compound = True
    for level in range(len(_LEVELS)):
        if not len(problem):
            return
        if (plan := _plan(problem, core, level, errors_compound, context)) is None:
            break
        if context.attack:
            nanoseconds = max(_ATTACK_SHARE * plan.work / _PER_NANOSECOND, 10 * core.cost)
            yield attack(problem, context, nanoseconds, seed=level + 1)
        # Branching gets as much work as the tightening would take, since it may make that needless.
        results, problem = _branch(problem, core, context, plan.work)
        yield from results
        if not len(problem):
            return
        core = _tightened(problem, core, plan, context)
        proved, problem, lifted = bound_cases(problem, core, 40, context)
        yield proved
        errors_compound = errors_compound and lifted > (1 - _COMPOUNDING) * lowest
        lowest = lifted
    if len(problem):
        if context.attack:
            yield attack(problem, context, 100 * core.cost, seed=len(_LEVELS) + 1)
        yield from _branch(problem, core, context, np.inf)[0]


class _Plan(NamedTuple):
    """How a level tightens: with what budget, on which neurons, and for how many multiplications.

    If it `rebuilds` the core, the neurons that turn out to be linear drop out.
    """

    budget: TighteningBudget
    neurons: Array
    work: float
    rebuilds: bool


def _plan(problem: Problem, core: Core, level: int, errors_compound: bool, context: SearchContext) -> _Plan | None:
    """None once tightening no longer pays."""
    budget = _LEVELS[level]
    if not core.only_relu:
        budget = budget._replace(steps=3 * budget.steps)
    neurons = np.ones(core.neurons, bool)
    work, allowance = _tightening_work(core, neurons, budget), _FIRST_ALLOWANCE * 3**level
    # Only ReLUs drop out as their bounds shrink, which is what makes thorough work affordable at later levels.
    all_matter = level == 0 or (errors_compound and (core.only_relu or level == 1))
    if work > allowance and not all_matter:
        if level > _LAST_SELECTIVE_LEVEL:
            return None
        neurons = _costliest_neurons(problem, core, int(core.neurons * allowance / work) + 1, context)
        work = _tightening_work(core, neurons, budget)
    return _Plan(budget, neurons, min(work, allowance), rebuilds=level > 0 and bool(neurons.all()))


def _tightening_work(core: Core, neurons: Array, budget: TighteningBudget) -> float:
    layers = zip(core.layers[1:], core.prefixes[1:], strict=True)
    return float(budget.passes * sum(int(neurons[layer.span].sum()) * prefix.cost for layer, prefix in layers))


def _costliest_neurons(problem: Problem, core: Core, count: int, context: SearchContext) -> Array:
    """A mask of the neurons whose upper relaxations cost the open cases most."""
    dual = Dual(core, core.regions(problem.take(slice(_MOST_CASES))))
    weights = dual.ascend(20, 0.5, context).weights[core.inputs :]
    losses = (np.maximum(-weights, 0) * dual.gaps()).sum(axis=1)
    # The first layer's bounds are exact already.
    losses[core.layers[0].span] = 0
    return np.asarray(losses > np.sort(losses)[-count - 1 :][0])


def _tightened(problem: Problem, core: Core, plan: _Plan, context: SearchContext) -> Core:
    if plan.rebuilds:
        return reduce_graph(problem.graph, *core.box, context, plan.budget, core) or core
    tighten_root(core, plan.neurons, plan.budget, context)
    return core


def _branch(problem: Problem, core: Core, context: SearchContext, work: float) -> tuple[list[Result], Problem]:
    """The results of branching on groups of cases, and the cases that are left when the work runs out."""
    groups = pieces(len(problem), _BATCH_CELLS // (len(core.bias) + 1))
    results: list[Result] = []
    for piece in groups:
        result = Branching(core, problem.take(piece), context, work / len(groups)).search()
        if result is BUDGET_SPENT:
            return results, problem.take(slice(piece.start, None))
        results.append(result)
        if result.is_final:
            break
    return results, problem.take(slice(0))
