"""The engine's referee: turning its points into witnesses, and its stubborn leaves into exact answers."""

import threading
from collections.abc import Iterator, Sequence

import numpy as np

from vnnkit.query.evaluate import Evaluation
from vnnkit.query.tree import Array, Formula
from vnnkit.verifier.control import Control
from vnnkit.verifier.lowering.encoding import Cases
from vnnkit.verifier.lowering.variables import Variables, type_of
from vnnkit.verifier.problem import Leaf, Problem
from vnnkit.witness.judge import CheckedWitness, accept

_THOROUGH_TRIES, _MOST_NEAR_MISSES, _MOST_DOUBTS = 8, 40, 100
_NEIGHBOURS = 48


class SolvedError(Exception):
    def __init__(self, witness: CheckedWitness) -> None:
        self.witness = witness


class ClauseNeededError(Exception):
    """A point solves the cases, but not this formula, which was left out of them."""

    def __init__(self, clause: Formula, evaluation: Evaluation) -> None:
        self.clause, self.evaluation = clause, evaluation


class TooCloseError(Exception):
    """Going on with this search will settle nothing."""


class Umpire:
    """`others` are the formulas that the cases leave out. While `generous`, the limits allow for the model's rounding.

    `doubts` has the reason for each leaf that could be neither refuted nor made to give a witness.
    """

    def __init__(
        self,
        control: Control,
        lowered: Variables,
        cases: Cases,
        others: Sequence[Formula],
        problem: Problem,
        generous: bool,
    ) -> None:
        self._control, self._lowered, self._cases, self._others = control, lowered, cases, others
        self._problem, self._generous = problem, generous
        self.jobs, self.attack, self.check, self.notify = control.jobs, control.attack, control.check, control.notify
        self.doubts: list[str] = []
        self._misses, self._best = 0, np.nan
        self._exact_lock = threading.Lock()
        self._random = np.random.default_rng(0)

    def report(self, bound: float, parts: int) -> None:
        self._control.parts = parts
        self._control.bound = self._best = np.nan if np.isnan(bound) else float(np.fmax(self._best, bound))

    def offer(self, points: Array) -> None:
        for point in points.T:
            self._try(point.astype(np.float64))
        if self._generous and self._misses > _MOST_NEAR_MISSES:
            raise TooCloseError

    def _try(self, point: Array) -> None:
        instance, lowered = self._lowered.instance, self._lowered
        for variant in self._variants(point):
            self.check()
            if (witness := accept(instance, lowered.named(variant))) is not None:
                raise SolvedError(witness)
            if self._others:
                evaluation = Evaluation(instance.query, instance.replay(lowered.named(variant)))
                for clause in self._others:
                    if evaluation.failure(clause) is not None:
                        raise ClauseNeededError(clause, evaluation)
        self._misses += 1

    def _variants(self, point: Array) -> Iterator[Array]:
        """Points nearby that the model's types can hold, the likeliest first."""
        problem = self._problem
        outside = np.maximum(problem.lower - point[:, None], point[:, None] - problem.upper).max(axis=0, initial=0)
        lower, upper = problem.lower[:, outside.argmin()], problem.upper[:, outside.argmin()]
        nearest = self._moved(np.clip(point, lower, upper), 0)
        yield self._moved(nearest, 1.0 * (nearest < lower) - (nearest > upper), lower, upper)
        yield nearest
        if self._misses > _THOROUGH_TRIES and self._misses % 16:
            return
        yield self._moved(
            nearest,
            1.0 * (nearest <= np.nextafter(lower, np.inf)) - (nearest >= np.nextafter(upper, -np.inf)),
            lower,
            upper,
        )
        centre = np.where(np.isfinite(upper - lower), (lower + upper) / 2, np.clip(point, lower + 1, upper - 1))
        for share in (1e-7, 1e-5, 1e-3):
            yield self._moved(point + share * (centre - point), 0)
        for turn in range(_NEIGHBOURS if self._misses < _THOROUGH_TRIES else 0):
            yield self._moved(nearest, self._random.integers(-1, 2, len(point)) * 2.0 ** (turn // 6), lower, upper)

    def _moved(
        self, point: Array, steps: Array | float, lower: Array | float = -np.inf, upper: Array | float = np.inf
    ) -> Array:
        """Rounded to the models' types, and moved by that many of their steps where this stays within the bounds."""
        lowered, result = self._lowered, point.copy()
        steps = np.broadcast_to(steps, point.shape)
        for inside, _ in lowered.elements(lowered.inputs):
            dtype = type_of(lowered.instance, int(lowered.inputs[inside.argmax()]))
            held = point.astype(dtype) if dtype.kind == "f" else point.round()
            step = np.nextafter(held, np.copysign(np.inf, steps).astype(dtype)) - held if dtype.kind == "f" else steps
            moved = (held + step * np.abs(steps)).astype(held.dtype)
            result[inside] = np.where((moved >= lower) & (moved <= upper), moved, held)[inside]
        return result

    def settle(self, leaf: Leaf) -> None:
        if self._generous:
            raise TooCloseError
        from vnnkit.verifier.exact import InexactError, solutions

        doubt = None
        with self._exact_lock:
            try:
                for point in solutions(leaf, self._cases, self._others, self._lowered, self._control.seconds_left):
                    doubt = (
                        "solutions exist over the reals, but no input that the model can take was found to reach one"
                    )
                    self._try(point)
            except InexactError:
                self.check()
                bounded = np.isfinite(leaf.upper - leaf.lower).all()
                doubt = doubt or (
                    "the margin is too thin to settle"
                    if leaf.entering
                    else "a value of the network has no finite bound"
                    if bounded
                    else "an input has no finite bound"
                )
        if doubt:
            self.doubts.append(doubt)
        if len(self.doubts) > _MOST_DOUBTS:
            raise TooCloseError
