"""Looking for solutions in a ball by the method of Frank and Wolfe (1956), which needs no projection.

Each step moves part of the way to the point of the domain where the gradient's linear function is least.
"""

from dataclasses import replace

import numpy as np

from vnnkit.verifier.network.domain import Domain
from vnnkit.verifier.problem import Problem, SearchContext
from vnnkit.verifier.results import NOTHING_FOUND, Found, Open

_STEPS, _MOST_STARTS = 24, 256
# A witness must stay in the ball when it is rounded to the model's type.
_INSIDE = 1 - 1e-4


def attack_in_ball(problem: Problem, context: SearchContext, nanoseconds: float, seed: int = 0) -> Found | Open:
    """An attack that takes about that long, or starts once for each case."""
    assert problem.ball is not None
    graph, random = problem.graph, np.random.default_rng(seed)
    starts = np.arange(
        int(np.clip(nanoseconds / (2 * _STEPS * graph.cost), min(len(problem), _MOST_STARTS), _MOST_STARTS))
    )
    cases = (starts + seed * len(starts)) % len(problem)
    boxes, limits = problem.box_of[cases], problem.limits[:, cases]
    ball = replace(problem.ball, radius=_INSIDE * problem.ball.radius)
    domain = Domain(problem.lower[:, boxes], problem.upper[:, boxes], ball)
    directions = random.normal(size=domain.lower.shape)
    if not seed:
        directions[:, : len(problem)] = 0
    points = domain.lowest_point(directions)
    for step in range(_STEPS + 1):
        context.check()
        values = graph.evaluate(points)
        excess = np.nan_to_num(values[graph.output] - limits, nan=np.inf, neginf=-np.inf)
        worst = excess.max(axis=0, initial=-np.inf)
        if worst.min() <= 0 and (result := context.offer(points[:, [worst.argmin()]])).is_final:
            return result
        broken = (excess >= np.maximum(worst / 2, 0)).astype(float)
        gradient = np.nan_to_num(graph.gradient(values, broken, {}, 0))
        points += 2 / (step + 2) * (domain.lowest_point(gradient) - points)
    return NOTHING_FOUND
