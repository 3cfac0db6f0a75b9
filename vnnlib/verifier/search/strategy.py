"""Choosing, from the structure of a problem, how to search it."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vnnkit.verifier.bounds.core import Core
from vnnkit.verifier.bounds.reduction import UnboundedError, reduce_graph
from vnnkit.verifier.problem import FEW_INPUTS, Leaf, Problem, Referee
from vnnkit.verifier.search.attack import attack
from vnnkit.verifier.search.neurons import open_cases, search_neurons

_TINY_CORE, _TINY_CASES = 12, 64
_LARGEST_COMPILED_CORE = 6000


def search(problem: Problem, referee: Referee, refined: int | None = None) -> bool:
    """With `refined`, use stars and split that many neurons a layer. False if that relaxation is too loose."""
    problem = _without_obvious(problem)
    if len(problem) and referee.attack:
        attack(problem, referee, nanoseconds=2e6)
    proved = True
    for group in _groups(problem):
        try:
            core = reduce_graph(group.graph, *group.hull(), referee)
        except UnboundedError:
            if referee.attack:
                attack(group, referee, nanoseconds=5e7)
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
    empty = np.asarray((problem.lower > problem.upper).any(axis=0))[problem.box_of]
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


def _stars(problem: Problem, core: Core, refined: int, referee: Referee) -> bool:
    from vnnkit.verifier.stars.enumeration import refinement, search_stars

    groups = [problem.take(cases) for cases in _by_box(problem)]
    # A group that is not proved must not keep the others from giving a witness.
    proved = [search_stars(core, core.regions(group), refinement(core, refined), referee) for group in groups]
    return all(proved)


def _automatic(problem: Problem, core: Core, referee: Referee) -> None:
    problem, _ = open_cases(problem, core, 0, referee)
    if not len(problem):
        return
    if core.only_relu and core.neurons <= _TINY_CORE and len(problem) <= _TINY_CASES:
        _stars(problem, core, core.neurons, referee)
    elif core.only_relu and 0 < core.inputs <= FEW_INPUTS and core.neurons <= _LARGEST_COMPILED_CORE:
        from vnnkit.verifier.search.kernels.driver import search_boxes

        search_boxes(core, core.regions(problem), referee)
    else:
        search_neurons(problem, core, referee)


def sweep(problem: Problem, referee: Referee) -> None:
    """Only look for solutions, briefly."""
    attack(problem, referee, nanoseconds=2e7)
