"""Choosing, from the structure of a problem, how to search it."""

import sys
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vnnkit.verifier.engine.attack import Attack, Effort
from vnnkit.verifier.engine.branching import FEW_INPUTS, Branching
from vnnkit.verifier.engine.core import Core
from vnnkit.verifier.engine.dual import Dual
from vnnkit.verifier.engine.problem import Leaf, Problem, Referee
from vnnkit.verifier.engine.reduction import UnboundedError, reduce_graph
from vnnkit.verifier.engine.threads import pieces, spread

_TINY_CORE, _TINY_CASES = 12, 64
_LARGEST_COMPILED_CORE = 6000
_BATCH_CELLS = 1_000_000


def search(problem: Problem, referee: Referee, refined: int | None = None) -> bool:
    """With `refined`, use stars and split that many neurons a layer. False if that relaxation is too loose."""
    problem = _without_obvious(problem)
    if len(problem) and referee.attack:
        _attack(problem, referee, nanoseconds=2e6)
    proved = True
    for group in _groups(problem):
        try:
            core = reduce_graph(group.graph, *group.hull(), referee)
        except UnboundedError:
            if referee.attack:
                _attack(group, referee, nanoseconds=5e7)
            referee.settle(Leaf(*group.hull(), {}))
            continue
        if refined is None:
            _automatic(group, core, referee)
        else:
            proved &= _stars(group, core, refined, referee)
    return proved


def _without_obvious(problem: Problem) -> Problem:
    """Intervals also settle what only holds exactly, such as that a ReLU is not negative."""
    if not len(problem):
        return problem
    outputs = problem.graph.ranges(*problem.hull())[problem.graph.output]
    empty = (problem.lower > problem.upper).any(axis=0)[problem.box_of]
    return problem.take(np.flatnonzero(~((outputs.lower > problem.limits).any(axis=0) | empty)))


def _groups(problem: Problem) -> Iterator[Problem]:
    """Cases that share a core: all of them where few inputs vary, and otherwise those with equal boxes."""
    if not len(problem):
        return
    lower, upper = problem.hull()
    if problem.lower.shape[1] == 1 or (upper - lower > 1e-14 * np.abs(upper)).sum() <= FEW_INPUTS:
        yield problem
        return
    for cases in _by_box(problem):
        group = problem.take(cases)
        yield replace(group, lower=group.lower[:, :1], upper=group.upper[:, :1], box_of=np.zeros_like(cases))


def _by_box(problem: Problem) -> list[np.ndarray]:
    first: dict[bytes, int] = {}
    boxes = np.vstack([problem.lower, problem.upper]).T
    box_of = np.array([first.setdefault(box.tobytes(), number) for number, box in enumerate(boxes)])[problem.box_of]
    order = np.argsort(box_of, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(box_of[order])) + 1)


def _attack(problem: Problem, referee: Referee, nanoseconds: float, seed: int = 0) -> None:
    """An attack that takes about that long, or as little as it can."""
    points = nanoseconds / (problem.graph.cost + 200)
    if len(problem.lower) <= FEW_INPUTS:
        effort = Effort(int(points / 2) + 1, int(np.clip(points / 100, 2, 512)), 9 if points < 2e4 else 30)
    else:
        steps = int(np.clip(points**0.5 / 2, 6, 150))
        starts = int(np.clip(points / steps / 2, 2, 256))
        effort = Effort(starts, starts, steps, 0.5)
    Attack(problem, referee, seed).run(effort)


def _open_cases(problem: Problem, core: Core, steps: int, referee: Referee) -> Problem:
    def bound(piece: slice) -> np.ndarray:
        regions = core.regions(problem.take(np.arange(piece.start, piece.stop)))
        dual = Dual(core, regions)
        dual.ascend(steps, 0.5, referee, goal=0)
        return np.where(regions.empty(), np.inf, dual.proved())

    bounds = np.concatenate(spread(bound, pieces(len(problem), _BATCH_CELLS // (sum(core.matrix.shape) + 1)), referee))
    referee.report(float(bounds.min()), int((~(bounds > 0)).sum()))
    return problem.take(np.flatnonzero(~(bounds > 0)))


def _stars(problem: Problem, core: Core, refined: int, referee: Referee) -> bool:
    from vnnkit.verifier.engine.stars import refinement, search_stars

    groups = [problem.take(cases) for cases in _by_box(problem)]
    return all([search_stars(core, core.regions(group), refinement(core, refined), referee) for group in groups])


def _automatic(problem: Problem, core: Core, referee: Referee) -> None:
    problem = _open_cases(problem, core, 0, referee)
    if not len(problem):
        return
    if core.only_relu and core.neurons <= _TINY_CORE and len(problem) <= _TINY_CASES:
        _stars(problem, core, core.neurons, referee)
    elif core.only_relu and 0 < core.inputs <= FEW_INPUTS and core.neurons <= _LARGEST_COMPILED_CORE:
        from vnnkit.verifier.engine.compiled.driver import search_boxes

        search_boxes(core, core.regions(problem), referee)
    else:
        _many_inputs(problem, core, referee)


def _many_inputs(problem: Problem, core: Core, referee: Referee) -> None:
    """Spend more, in turn, on bounds and on the attack, and then branch."""
    import time

    t = time.time()

    def say(w):
        print(
            f"   {w} {time.time() - t:.2f} cases {len(problem)} n {core.inputs} U {[len(l.neurons) for l in core.layers]} bound {referee.bound}",
            file=sys.stderr,
        ) if referee.debug else None

    if not len(problem := _open_cases(problem, core, 20, referee)):
        return
    say("alpha")
    if referee.attack:
        _attack(problem, referee, nanoseconds=20 * core.matrix.size, seed=1)
    say("attack")
    core = reduce_graph(problem.graph, *core.box, referee, 12, core)
    if not len(problem := _open_cases(problem, core, 40, referee)):
        return
    say("refined")
    if referee.attack:
        _attack(problem, referee, nanoseconds=200 * core.matrix.size, seed=2)
    say("attack")
    for piece in pieces(len(problem), _BATCH_CELLS // (len(core.bias) + 1)):
        Branching(core, referee).search(core.regions(problem.take(np.arange(piece.start, piece.stop))))


def sweep(problem: Problem, referee: Referee) -> None:
    """Only look for solutions, briefly."""
    _attack(problem, referee, nanoseconds=2e7)
