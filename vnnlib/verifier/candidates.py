"""Checking what a search proposes: its points on the real model, and its ties in exact arithmetic."""

import threading
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from vnnkit.diagnostics import VnnkitError
from vnnkit.query.evaluate import Evaluation
from vnnkit.query.tree import Array, Formula
from vnnkit.verifier.control import Control
from vnnkit.verifier.lowering.encoding import Cases
from vnnkit.verifier.lowering.variables import Variables
from vnnkit.verifier.problem import Problem, Subdomain
from vnnkit.verifier.results import NOTHING_FOUND, Found, Open, Outlook, Proved, Result
from vnnkit.witness.judge import accept

_THOROUGH_TRIES, _MOST_NEAR_MISSES, _MOST_DOUBTS = 8, 40, 100
_NEIGHBOURS = 48
_NO_FLOAT_SOLUTION = "solutions exist over the reals, but no input that the model can take was found to reach one"
_TOO_CLOSE = Open("the margin is below the model's own rounding", Outlook.HOPELESS)


class BrokenClause(NamedTuple):
    """A point solves the cases, but not this formula, which was left out of them."""

    clause: Formula
    evaluation: Evaluation


class CandidateChecker:
    """The `SearchContext` of one problem. What it finds is a `CheckedWitness` or a `BrokenClause`.

    `deferred` are the formulas that the cases leave out. If `padded`, the problem's limits allow for the model's
    rounding, so that its solutions need not be the query's, and the search gives up when it meets many of them.
    """

    def __init__(
        self,
        control: Control,
        lowered: Variables,
        cases: Cases,
        deferred: Sequence[Formula],
        problem: Problem,
        padded: bool,
    ) -> None:
        self._control, self._lowered, self._cases, self._deferred = control, lowered, cases, deferred
        self._problem, self._padded = problem, padded
        self.jobs, self.attack, self.records = control.jobs, control.attack, control.records
        self.needs_hints = False
        self.check, self.notify = control.check, control.notify
        self._doubts: list[str] = []
        self._misses, self._best_bound = 0, np.nan
        self._exact_lock = threading.Lock()
        self._random = np.random.default_rng(0)

    def report(self, bound: float, parts: int) -> None:
        self._best_bound = np.nan if np.isnan(bound) else float(np.fmax(self._best_bound, bound))
        self._control.parts, self._control.bound = parts, self._best_bound

    def offer(self, points: Array) -> Found | Open:
        for point in points.T:
            if found := self._try(point.astype(np.float64)):
                return found
        return _TOO_CLOSE if self._padded and self._misses > _MOST_NEAR_MISSES else NOTHING_FOUND

    def _try(self, point: Array) -> Found | None:
        instance = self._lowered.instance
        for variant in self._variants(point):
            self.check()
            try:
                inputs = self._lowered.named(variant)
                witness = accept(instance, inputs)
            except VnnkitError:
                # onnxruntime stops at some inputs, such as an integer divisor of zero. They solve nothing.
                continue
            if witness is not None:
                return Found(witness)
            if self._deferred:
                evaluation = Evaluation(instance.query, instance.replay(inputs))
                for clause in self._deferred:
                    if evaluation.failure(clause) is not None:
                        return Found(BrokenClause(clause, evaluation))
        self._misses += 1
        return None

    def _variants(self, point: Array) -> Iterator[Array]:
        """Points nearby that the model's types can hold, the likeliest first."""
        lower, upper = self._nearest_box(point)
        nearest = self._moved(np.clip(point, lower, upper), 0)
        # Rounding may have carried the point out of the box.
        yield self._moved(nearest, _inward(nearest < lower, nearest > upper), lower, upper)
        yield nearest
        if self._misses > _THOROUGH_TRIES and self._misses % 16:
            return
        # A bound may be strict.
        on_lower, on_upper = nearest <= np.nextafter(lower, np.inf), nearest >= np.nextafter(upper, -np.inf)
        yield self._moved(nearest, _inward(on_lower, on_upper), lower, upper)
        centre = np.where(np.isfinite(upper - lower), (lower + upper) / 2, np.clip(point, lower + 1, upper - 1))
        for share in (1e-7, 1e-5, 1e-3):
            yield self._moved(point + share * (centre - point), 0)
        if self._misses < _THOROUGH_TRIES:
            for turn in range(_NEIGHBOURS):
                steps = self._random.integers(-1, 2, len(point)) * 2.0 ** (turn // 6)
                yield self._moved(nearest, steps, lower, upper)

    def _nearest_box(self, point: Array) -> tuple[Array, Array]:
        lower, upper = self._problem.lower, self._problem.upper
        distances = np.maximum(lower - point[:, None], point[:, None] - upper).max(axis=0, initial=0)
        return lower[:, distances.argmin()], upper[:, distances.argmin()]

    def _moved(
        self, point: Array, steps: Array | float, lower: Array | float = -np.inf, upper: Array | float = np.inf
    ) -> Array:
        """Rounded to the models' types, and moved by that many of their steps where this stays within the bounds."""
        lowered, result = self._lowered, point.copy()
        steps = np.broadcast_to(steps, point.shape)
        for inside, _ in lowered.elements(lowered.inputs):
            dtype = lowered.instance.type_of(int(lowered.inputs[inside.argmax()]))
            if dtype.kind == "f":
                held = point.astype(dtype)
                spacing = np.nextafter(held, np.copysign(np.inf, steps).astype(dtype)) - held
            else:
                held, spacing = point.round(), np.sign(steps)
            moved = (held + spacing * np.abs(steps)).astype(held.dtype)
            result[inside] = np.where((moved >= lower) & (moved <= upper), moved, held)[inside]
        return result

    def settle(self, subdomain: Subdomain) -> Result:
        if self._padded:
            return _TOO_CLOSE
        from vnnkit.verifier.exact import solutions
        from vnnkit.verifier.linear_leaf import is_refuted_by_farkas

        with self._exact_lock:
            if is_refuted_by_farkas(subdomain, self._cases, self._lowered, self._control):
                return Proved.by("Farkas", self._problem.cases)
            points = solutions(subdomain, self._cases, self._deferred, self._lowered, self._control)
            if points is None:
                self.check()
                return self._doubt(_why_inexact(subdomain))
            if (first := next(points, None)) is None:
                return Proved.by("z3", self._problem.cases)
            for point in chain([first], points):
                if found := self._try(point):
                    return found
            return self._doubt(_NO_FLOAT_SOLUTION)

    def _doubt(self, reason: str) -> Open:
        self._doubts.append(reason)
        return Open(self._doubts[0], Outlook.HOPELESS if len(self._doubts) > _MOST_DOUBTS else Outlook.STUCK)


def _inward(is_low: Array, is_high: Array) -> Array:
    """One step up where a value is too low, and one down where it is too high."""
    return is_low.astype(float) - is_high.astype(float)


def _why_inexact(subdomain: Subdomain) -> str:
    if subdomain.entering:
        return "the margin is too thin to settle"
    if np.isfinite(subdomain.upper - subdomain.lower).all():
        return "a value of the network has no finite bound"
    return "an input has no finite bound"
