"""Looking for solutions by sampling and by following gradients."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from vnnkit.verifier.network.graph import Node, Unary
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import FEW_INPUTS, Problem, SearchContext, varies
from vnnkit.verifier.results import NOTHING_FOUND, Found, Open
from vnnkit.verifier.search.surrogate import step_count, straight_through
from vnnkit.verifier.threads import pieces

_MOST_CELLS = 4_000_000
_MOST_OFFERED = 4
_FAR = 1e3
_BLUR = 0.5
_MANY_STEPS, _BINARISED_STEPS, _SPREAD_SAMPLES = 2000, 40, 2
_STEP_WIDTHS = (1.5, 1.0, 2.5, 0.5)


class Effort(NamedTuple):
    """Descend from the best `starts` of `samples` points, with a first step of that share of the box.

    If it `retargets`, each point turns at every step to the case that it is nearest to solving.
    """

    samples: int
    starts: int
    steps: int
    first_step: float = 0.25
    retargets: bool = False


def attack(problem: Problem, context: SearchContext, nanoseconds: float, seed: int = 0) -> Found | Open:
    """An attack that takes about that long, or as little as it can."""
    effort = _effort(problem, nanoseconds)
    if not (steps := step_count(problem.graph)):
        return _Attack(problem, context, seed).run(effort)
    # Bounds say little about thousands of steps, so there the attack is the best hope, and gets several rounds.
    rounds = len(_STEP_WIDTHS) if steps >= _MANY_STEPS else 1
    if rounds > 1:
        effort = effort._replace(starts=max(effort.starts // rounds, 1), steps=max(effort.steps, _BINARISED_STEPS))
    for turn in range(seed * rounds, (seed + 1) * rounds):
        samples = _Attack(problem, context, turn).corners(_SPREAD_SAMPLES)
        graph = straight_through(problem.graph, samples, _STEP_WIDTHS[turn % len(_STEP_WIDTHS)])
        effort = effort._replace(retargets=effort.starts == 1 and turn % 2 == 0)
        if (result := _Attack(replace(problem, graph=graph), context, turn).run(effort)).is_final:
            return result
    return NOTHING_FOUND


def _effort(problem: Problem, nanoseconds: float) -> Effort:
    points = nanoseconds / (problem.graph.cost + 200)
    if len(problem.lower) <= FEW_INPUTS or varies(problem.lower[:, :1], problem.upper[:, :1]).sum() <= FEW_INPUTS:
        return Effort(int(points / 2) + 1, int(np.clip(points / 100, 2, 512)), 9 if points < 2e4 else 30)
    steps = int(np.clip(points**0.5 / 2, 6, 150))
    starts = int(np.clip(points / steps / 2, 2, 256))
    return Effort(starts, starts, steps, 0.5)


def finite_box(lower: Array, upper: Array) -> tuple[Array, Array]:
    """Where to look, if a side of the box is missing."""
    return (
        np.where(np.isfinite(lower), lower, np.minimum(upper, 0) - _FAR),
        np.where(np.isfinite(upper), upper, np.maximum(lower, 0) + _FAR),
    )


class _Attack:
    def __init__(self, problem: Problem, context: SearchContext, seed: int = 0) -> None:
        self._problem, self._context = problem, context
        self._random = np.random.default_rng(seed)
        self._dtype: Any = np.float32 if problem.graph.cost > 500 else np.float64
        self._lower, self._upper = finite_box(problem.lower, problem.upper)
        self._scale: Array = np.ones((problem.graph.output.size, 1), self._dtype)

    def run(self, effort: Effort) -> Found | Open:
        """Every case gets at least one sample. In a single box, the cases share their samples if those are few."""
        problem, found = self._problem, []
        is_shared = effort.samples < len(problem) and self._compares_all_cases(effort.samples)
        count = effort.samples if is_shared else max(effort.samples, len(problem))
        period = 1 if is_shared else len(problem)
        for piece in pieces(count, _MOST_CELLS // problem.graph.width):
            self._context.check()
            turns, cases = np.divmod(np.arange(piece.start, piece.stop), period)
            points = self._sample(cases, turns)
            outputs = problem.graph.evaluate(points)[problem.graph.output]
            if not piece.start and (np.isfinite(problem.limits).sum(axis=0) > 1).any():
                spread = np.nan_to_num(outputs.std(axis=1, keepdims=True))
                self._scale = 1 / np.where(spread > 0, spread, 1)
            columns = np.arange(len(cases))
            if is_shared:
                cases, columns = np.arange(len(problem)), self._distances(outputs).argmin(axis=1)
            worst = self._excess(outputs[:, columns], cases).max(axis=0, initial=-np.inf)
            best = np.argsort(worst)[: max(effort.starts, _MOST_OFFERED)]
            found.append((points[:, columns[best]], cases[best], worst[best]))
            if (result := self._offer(*found[-1])).is_final:
                return result
        points, cases, worst = (np.concatenate(part, axis=-1) for part in zip(*found, strict=True))
        best = np.argsort(worst)[: effort.starts]
        return self.descend(points[:, best], cases[best], effort)

    def corners(self, count: int) -> Array:
        """Random ones of the first box."""
        return self._sample(np.zeros(count, int), np.full(count, 2))

    def _compares_all_cases(self, points: int) -> bool:
        return self._lower.shape[1] == 1 and self._problem.limits.size * points <= _MOST_CELLS

    def _distances(self, outputs: Array) -> Array:
        """How far each point is from solving each case: (cases, points)."""
        excess = (outputs[:, None] - self._problem.limits[..., None].astype(self._dtype)) * self._scale[..., None]
        return np.asarray(excess.max(axis=0, initial=-np.inf))

    def _box(self, cases: Array) -> tuple[Array, Array]:
        boxes = self._problem.box_of[cases] if self._lower.shape[1] > 1 else slice(None)
        return self._lower[:, boxes], self._upper[:, boxes]

    def _sample(self, cases: Array, turn: Array) -> Array:
        """The centre first, and then points inside the box, on its faces and at its corners in turn."""
        lower, upper = (side.astype(self._dtype) for side in self._box(cases))
        stretch = (np.array([2, 3, 1e9])[turn % 3] * (turn > 0)).astype(np.float32)
        share = np.clip((self._random.random((len(lower), len(cases)), np.float32) - 0.5) * stretch, -1, 1)
        return np.asarray((lower + upper) / 2 + share * ((upper - lower) / 2))

    def _excess(self, outputs: Array, cases: Array) -> Array:
        return np.asarray((outputs - self._problem.limits[:, cases].astype(self._dtype)) * self._scale)

    def _offer(self, points: Array, cases: Array, worst: Array) -> Found | Open:
        if not (worst <= 0).any():
            return NOTHING_FOUND
        best = np.argsort(worst)[: min(_MOST_OFFERED, int((worst <= 0).sum()))]
        return self._context.offer(np.clip(points[:, best], *self._box(cases[best])))

    def descend(self, points: Array, cases: Array, effort: Effort) -> Found | Open:
        """Signed gradient steps with momentum. Each third of the way, the worse half of the points is dropped.

        At first the kinks are blurred, so that neurons which are just off still pull.
        """
        graph = self._problem.graph
        if not graph.output.size:
            return NOTHING_FOUND
        points = points.astype(self._dtype)
        velocity, best = np.zeros_like(points), np.full(len(cases), np.inf)
        lower, upper = (side.astype(self._dtype) for side in self._box(cases))
        for step in range(effort.steps):
            self._context.check()
            values = graph.evaluate(points)
            if effort.retargets and self._compares_all_cases(len(cases)):
                cases = self._distances(values[graph.output]).argmin(axis=0)
            excess = self._excess(values[graph.output], cases)
            worst = excess.max(axis=0)
            if (result := self._offer(points, cases, np.where(worst < best, worst, np.inf))).is_final:
                return result
            best = np.fmin(best, worst)
            if not step:
                blurs: dict[Node, Array] = {
                    node: values[node.source].std(axis=1, keepdims=True) + 1e-20
                    for node in graph.nodes
                    if isinstance(node, Unary) and node.activation.split_at
                }
            fading = _BLUR * max(0, 1 - 1.5 * step / effort.steps)
            pressed = (excess >= np.minimum(worst, worst / 2)) * self._scale
            velocity = 0.5 * velocity + np.nan_to_num(graph.gradient(values, pressed, blurs, fading))
            length = effort.first_step * 0.02 ** (step / effort.steps)
            points = np.minimum(np.maximum(points - np.sign(velocity) * (length * (upper - lower)), lower), upper)
            if (step + 1) % max(effort.steps // 3, 1) == 0 and len(cases) > 8:
                kept = np.argsort(best)[: len(cases) // 2]
                points, velocity, cases, best = points[:, kept], velocity[:, kept], cases[kept], best[kept]
                lower, upper = (side.astype(self._dtype) for side in self._box(cases))
        return NOTHING_FOUND
