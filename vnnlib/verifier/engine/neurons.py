"""The search for many inputs: spend more and more on the attack, on the neurons' bounds, and on branching."""

import numpy as np

from vnnkit.verifier.engine.attack import attack
from vnnkit.verifier.engine.branching import Branching
from vnnkit.verifier.engine.core import Core
from vnnkit.verifier.engine.dual import Dual
from vnnkit.verifier.engine.graph import Node
from vnnkit.verifier.engine.problem import Problem, Referee
from vnnkit.verifier.engine.reduction import reduce_graph
from vnnkit.verifier.engine.rounding import Array
from vnnkit.verifier.engine.threads import pieces, spread
from vnnkit.verifier.engine.tightening import Care

_BATCH_CELLS = 1_000_000
_LEVELS = (Care(4), Care(5, 4), Care(5, 12), Care(5, 24), Care(5, 48))
# Where a level lifts the bound by this share, errors compound from layer to layer, and every neuron matters.
_COMPOUNDING = 0.22
_MOST_IMPORTANT = 100
# Work is counted in multiplications, of which a core does some 20 in a nanosecond.
_CHEAP, _PER_NANOSECOND = 2e10, 20
_BRANCHING_SHARE, _ATTACK_SHARE = 0.15, 0.05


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
    gain = 1.0
    import time, os; t=time.time()
    for seed, care in enumerate(_LEVELS, 1):
        if os.environ.get("DEBUG"): print(f"   {time.time()-t:.1f} {len(problem)} {[len(l.neurons) for l in core.layers]} {bound:.3f}",flush=True)
        if not len(problem):
            return
        work = care.passes * sum(len(layer.neurons) * prefix.cost for layer, prefix in zip(core.layers[1:], core.prefixes[1:], strict=True))
        focus = None if gain > _COMPOUNDING or work < _CHEAP else _important(problem, core, referee)
        if focus is not None and care.rounds > _LEVELS[1].rounds:
            break
        work = min(work, _CHEAP * seed**2)
        if referee.attack:
            attack(problem, referee, max(_ATTACK_SHARE * work / _PER_NANOSECOND, 10 * core.cost), seed)
        if _branch(problem, core, referee, _BRANCHING_SHARE * work):
            return
        core = reduce_graph(problem.graph, *core.box, referee, care, core, focus)
        problem, better = open_cases(problem, core, 40, referee)
        gain, bound = 1 - better / bound if bound < 0 else 0.0, better
    if len(problem):
        if referee.attack:
            attack(problem, referee, 100 * core.cost, 0)
        _branch(problem, core, referee, np.inf)


def _branch(problem: Problem, core: Core, referee: Referee, work: float) -> bool:
    groups = pieces(len(problem), _BATCH_CELLS // (len(core.bias) + 1))
    regions = (core.regions(problem.take(np.arange(piece.start, piece.stop))) for piece in groups)
    return all(Branching(core, referee, work / len(groups)).search(each) for each in regions)


def _important(problem: Problem, core: Core, referee: Referee) -> dict[Node, Array]:
    """The neurons whose upper relaxations cost the open cases most."""
    dual = Dual(core, core.regions(problem.take(np.arange(min(len(problem), _MOST_IMPORTANT)))))
    dual.ascend(20, 0.5, referee)
    losses = (np.maximum(-dual.weights[core.inputs :], 0) * np.concatenate([lines.gap() for lines in dual.relaxations])).sum(axis=1)
    losses[core.layers[0].span] = 0
    chosen = losses > np.sort(losses)[-_MOST_IMPORTANT - 1 :][0]
    return {layer.node: layer.neurons[chosen[layer.span]] for layer in core.layers}
