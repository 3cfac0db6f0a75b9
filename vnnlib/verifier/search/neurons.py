"""The search for many inputs: spend more and more on the attack, on the neurons' bounds, and on branching."""

import numpy as np

from vnnkit.verifier.bounds.core import Core
from vnnkit.verifier.bounds.dual import Dual
from vnnkit.verifier.bounds.reduction import reduce_graph
from vnnkit.verifier.bounds.tightening import Care, tighten_root
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import Problem, Referee
from vnnkit.verifier.search.attack import attack
from vnnkit.verifier.search.branching import Branching
from vnnkit.verifier.threads import pieces, spread

_BATCH_CELLS = 1_000_000
_LEVELS = (Care(4), Care(5, 4), Care(5, 10), Care(5, 24), Care(5, 48))
# Where a level lifts the bound by this share, errors compound from layer to layer, and every neuron matters.
_COMPOUNDING = 0.22
_MOST_CASES, _LAST_SELECTIVE = 100, 2
# Work is counted in multiplications, of which a core does some 20 in a nanosecond.
_CHEAP, _PER_NANOSECOND = 2e10, 20
_ATTACK_SHARE = 0.05


def open_cases(problem: Problem, core: Core, steps: int, referee: Referee) -> tuple[Problem, float]:
    """The cases that a bound does not refute, and their lowest bound."""

    def bound(piece: slice) -> Array:
        regions = core.regions(problem.take(np.arange(piece.start, piece.stop)))
        dual = Dual(core, regions)
        dual.ascend(steps, 0.5, referee, goal=0)
        return np.where(regions.empty(), np.inf, dual.proved())

    bounds = np.concatenate(spread(bound, pieces(len(problem), _BATCH_CELLS // (sum(core.matrix.shape) + 1)), referee))
    referee.report(float(bounds.min()), int((~(bounds > 0)).sum()))
    return problem.take(np.flatnonzero(~(bounds > 0))), float(bounds.min())


def search_neurons(problem: Problem, core: Core, referee: Referee) -> None:
    problem, bound = open_cases(problem, core, 20, referee)
    compounds = True
    for level, care in enumerate(_LEVELS):
        if not len(problem):
            return
        care, chosen = care if core.only_relu else care._replace(steps=3 * care.steps), np.ones(core.neurons, bool)
        # Only ReLUs drop out as their bounds shrink, which is what makes thorough work affordable.
        affordable = _CHEAP * 3**level
        if (
            level
            and not (compounds and (core.only_relu or level == 1))
            and (full := _work(core, chosen, care)) > affordable
        ):
            if level > _LAST_SELECTIVE:
                break
            chosen = _important(problem, core, int(core.neurons * affordable / full) + 1, referee)
        work = min(_work(core, chosen, care), affordable)
        if referee.attack:
            attack(problem, referee, max(_ATTACK_SHARE * work / _PER_NANOSECOND, 10 * core.cost), level + 1)
        if _branch(problem, core, referee, work):
            return
        if level and chosen.all():
            core = reduce_graph(problem.graph, *core.box, referee, care, core)
        else:
            tighten_root(core, chosen, care, referee)
        problem, better = open_cases(problem, core, 40, referee)
        compounds, bound = compounds and better > (1 - _COMPOUNDING) * bound, better
    if len(problem):
        if referee.attack:
            attack(problem, referee, 100 * core.cost, len(_LEVELS) + 1)
        _branch(problem, core, referee, np.inf)


def _work(core: Core, chosen: Array, care: Care) -> float:
    layers = zip(core.layers[1:], core.prefixes[1:], strict=True)
    return float(care.passes * sum(int(chosen[layer.span].sum()) * prefix.cost for layer, prefix in layers))


def _branch(problem: Problem, core: Core, referee: Referee, work: float) -> bool:
    groups = pieces(len(problem), _BATCH_CELLS // (len(core.bias) + 1))
    regions = (core.regions(problem.take(np.arange(piece.start, piece.stop))) for piece in groups)
    return all(Branching(core, referee, work / len(groups)).search(each) for each in regions)


def _important(problem: Problem, core: Core, count: int, referee: Referee) -> Array:
    """The neurons whose upper relaxations cost the open cases most."""
    dual = Dual(core, core.regions(problem.take(np.arange(min(len(problem), _MOST_CASES)))))
    dual.ascend(20, 0.5, referee)
    losses = (
        np.maximum(-dual.weights[core.inputs :], 0) * np.concatenate([lines.gap() for lines in dual.relaxations])
    ).sum(axis=1)
    losses[core.layers[0].span] = 0
    return np.asarray(losses > np.sort(losses)[-count - 1 :][0])
