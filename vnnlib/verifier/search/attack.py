"""Looking for solutions by sampling and by following gradients."""

from typing import Any, NamedTuple

import numpy as np

from vnnkit.verifier.network.graph import Node, Unary
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import FEW_INPUTS, Problem, SearchContext
from vnnkit.verifier.results import NOTHING_FOUND, Found, Open
from vnnkit.verifier.threads import pieces

_MOST_CELLS = 4_000_000
_MOST_OFFERED = 4
_FAR = 1e3
_BLUR = 0.5


class Effort(NamedTuple):
    """Descend from the best `starts` of `samples` points, with a first step of that share of the box."""

    samples: int
    starts: int
    steps: int
    first_step: float = 0.25


def attack(problem: Problem, context: SearchContext, nanoseconds: float, seed: int = 0) -> Found | Open:
    """An attack that takes about that long, or as little as it can."""
    points = nanoseconds / (problem.graph.cost + 200)
    if len(problem.lower) <= FEW_INPUTS:
        effort = Effort(int(points / 2) + 1, int(np.clip(points / 100, 2, 512)), 9 if points < 2e4 else 30)
    else:
        steps = int(np.clip(points**0.5 / 2, 6, 150))
        starts = int(np.clip(points / steps / 2, 2, 256))
        effort = Effort(starts, starts, steps, 0.5)
    return _Attack(problem, context, seed).run(effort)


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
        """Every case gets at least one sample."""
        problem, found = self._problem, []
        count = max(effort.samples, len(problem))
        for piece in pieces(count, _MOST_CELLS // problem.graph.width):
            self._context.check()
            cases = np.arange(piece.start, piece.stop) % len(problem)
            points = self._sample(cases, np.arange(piece.start, piece.stop) // len(problem))
            outputs = problem.graph.evaluate(points)[problem.graph.output]
            if not piece.start and (np.isfinite(problem.limits).sum(axis=0) > 1).any():
                spread = np.nan_to_num(outputs.std(axis=1, keepdims=True))
                self._scale = 1 / np.where(spread > 0, spread, 1)
            worst = self._excess(outputs, cases).max(axis=0, initial=-np.inf)
            if (result := self._offer(points, cases, worst)).is_final:
                return result
            best = np.argsort(worst)[: effort.starts]
            found.append((points[:, best], cases[best], worst[best]))
        points, cases, worst = (np.concatenate(part, axis=-1) for part in zip(*found, strict=True))
        best = np.argsort(worst)[: effort.starts]
        return self.descend(points[:, best], cases[best], effort)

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
            excess = self._excess(values[graph.output], cases)
            worst = excess.max(axis=0)
            if (result := self._offer(points, cases, np.where(worst < best, worst, np.inf))).is_final:
                return result
            best = np.fmin(best, worst)
            if not step:
                blurs: dict[Node, Array] = {
                    node: values[node.source].std(axis=1, keepdims=True) + 1e-20
                    for node in graph.nodes
                    if isinstance(node, Unary) and node.activation.cut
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
