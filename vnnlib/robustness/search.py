"""Deciding one sample at given radii, and bisecting for its largest safe radius.

Every proof is an `unsat` of `verify`, and every counterexample has passed the judge of witnesses.
"""

import math
import time
from bisect import bisect_left
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from vnnkit.conformance.benchmarks.balls import Ball
from vnnkit.conformance.benchmarks.goals import NO_LIMITS, Limits
from vnnkit.conformance.benchmarks.question import Question, SampleQuestion
from vnnkit.converters.networks import NetworkLike, load_network
from vnnkit.diagnostics import VnnkitError, error
from vnnkit.instance import open_instance
from vnnkit.memory import USUAL_GIGABYTES
from vnnkit.query.tree import Array
from vnnkit.robustness.results import Counterexample, Doubt, SampleResult
from vnnkit.verifier.verdict import Sat, TimedOut, Unsat
from vnnkit.verifier.verify import verify
from vnnkit.witness.judge import CheckedWitness, accept

USUAL_SECONDS = 10.0

# The bisection ends when the violated radius is at most this many times the proved one.
_TOLERANCE = 1.01
# Until a radius is known on each side, it strides from a share of the data's range, and stays within two others.
_STRIDE = 4.0
_FIRST_SHARE, _LEAST_SHARE, _MOST_SHARE = 1 / 16, 1e-7, 1e4
# Radii near the true one can take any time. So each gets little at first, and more in each round.
_FIRST_SLICE, _LEAST_SLICE_SECONDS, _SLICE_GROWTH = 1 / 32, 0.25, 3
_SHRINKING_STEPS = 1024
# A counterexample is scaled to a little less than its radius, so that rounding leaves it inside.
_INSIDE = 1 - 1e-4


def largest_radius(
    network: NetworkLike,
    sample: ArrayLike,
    *,
    label: ArrayLike | None = None,
    deviation: float | None = None,
    within: Limits = NO_LIMITS,
    norm: float = math.inf,
    clip: Sequence[float] | None = None,
    mean: ArrayLike = 0.0,
    std: ArrayLike = 1.0,
    timeout: float = USUAL_SECONDS,
    memory: float = USUAL_GIGABYTES,
    jobs: int | None = None,
    progress: Callable[[SampleResult], None] = lambda _: None,
    stop: Callable[[], bool] = bool,
) -> SampleResult:
    """The largest radius at which the sample is proved safe, and the smallest at which it is violated.

    The search ends when they are within 1%, or after `timeout` seconds. `progress` gets each better result.
    """
    check_limits(timeout, memory)
    model = load_network(network, shape_hint=np.shape(sample))
    asked = Question(model, Ball(0.0, clip, mean, std, norm), within, deviation).at(sample, label)
    search = SampleSearch(asked, first_result(asked, 0).with_memory(memory), jobs, progress, stop)
    search.bisect(timeout)
    return search.result


def check_limits(timeout: float, memory: float) -> None:
    if not (timeout > 0 and memory > 0):
        raise error("bad-argument", "`timeout` and `memory` must be positive")


def first_result(asked: SampleQuestion, row: int) -> SampleResult:
    """What running the network on the sample shows."""
    predicted = None if asked.goal.label is None else int(asked.outputs.argmax())
    return SampleResult(row, asked.goal.label, predicted, misclassified=not asked.goal.is_met(asked.outputs))


class SampleSearch:
    """Improves `result`. `witness` is the judged form of its counterexample, if this search found that."""

    def __init__(
        self,
        asked: SampleQuestion,
        result: SampleResult,
        jobs: int | None,
        progress: Callable[[SampleResult], None] = lambda _: None,
        stop: Callable[[], bool] = bool,
    ) -> None:
        self._asked, self._jobs, self._progress, self._stop = asked, jobs, progress, stop
        self.result = result
        self.witness: CheckedWitness | None = None

    def decide(self, epsilons: Iterable[float], seconds: float) -> None:
        """Give each radius that long. The largest goes first, since one proof there settles all."""
        ordered = sorted(epsilons, reverse=True)
        for epsilon in ordered:
            if needs_deciding(self.result, epsilon, seconds):
                self._attempt(epsilon, seconds)
                self._shrink(ordered)

    def bisect(self, seconds: float) -> None:
        """Bring the proved and the violated radius together, for at most that long."""
        if self.result.misclassified:
            return
        deadline = time.monotonic() + seconds
        allowed = max(_FIRST_SLICE * seconds, _LEAST_SLICE_SECONDS)
        while self._round(allowed, deadline):
            allowed *= _SLICE_GROWTH
        self.result = replace(self.result, searched=seconds)

    def _round(self, allowed: float, deadline: float) -> bool:
        """Bisect with that much time for each radius. Returns whether more time for each could tell more."""
        undecided: list[float] = []
        ran_out = False
        while (epsilon := self._next_radius(undecided)) is not None:
            if (left := deadline - time.monotonic()) <= 0 or self._stop():
                return False
            ran_out |= self._attempt(epsilon, min(allowed, left))
            self._shrink(self._radii_below_violated())
            undecided = [each for each in (*undecided, epsilon) if self.result.at(each) == "undecided"]
        return ran_out and bool(undecided)

    def _next_radius(self, undecided: Sequence[float]) -> float | None:
        """Undecided radii part the bracket in two. The lower part is narrowed first, since that gives proofs."""
        proved, violated = self.result.proved, self.result.violated
        if not undecided:
            return self._middle(proved, violated, _TOLERANCE)
        # There is little use in knowing the edges of a wide undecided range closely.
        tolerance = max(_TOLERANCE**3, (max(undecided) / min(undecided)) ** 0.25)
        return self._middle(proved, min(undecided), tolerance) or self._middle(max(undecided), violated, tolerance)

    def _middle(self, low: float | None, high: float | None, tolerance: float) -> float | None:
        """A short decimal between the two, or None if they are close enough. An end that is not known is None."""
        least, first, most = self._range()
        if high is None:
            middle = min(_STRIDE * low, most) if low else first
        elif not low:
            middle = max(high / _STRIDE, least)
        elif high > tolerance * low:
            middle = math.sqrt(low * high)
        else:
            return None
        middle = _short(middle)
        return middle if (low or 0) < middle < (math.inf if high is None else high) else None

    def _range(self) -> tuple[float, float, float]:
        """The least radius that is tried, the first, and the largest."""
        ball, values = self._asked.shared.ball, self._asked.values
        width = ball.limits[1] - ball.limits[0]
        if 0 < width < math.inf:
            # A ball this large holds the whole clipping range.
            return _LEAST_SHARE * width, _FIRST_SHARE * width, ball.length(np.full(values.size, width))
        scale = float(np.abs(values).max()) or 1.0
        return _LEAST_SHARE * scale, _FIRST_SHARE * scale, _MOST_SHARE * max(scale, 1.0)

    def _radii_below_violated(self) -> list[float]:
        if not (violated := self.result.violated):
            return []
        least = self.result.proved or violated / _STRIDE**4
        return list(set(map(_short, np.geomspace(least, violated, _SHRINKING_STEPS).tolist())))

    def _attempt(self, epsilon: float, seconds: float) -> bool:
        """Verify one radius. Returns whether time ran out."""
        query, model = self._asked.query(epsilon), self._asked.shared.model
        try:
            verdict = verify(query, model, timeout=seconds, memory=self.result.memory, jobs=self._jobs, stop=self._stop)
        except VnnkitError as fault:
            if fault.findings[0].code == "unsupported":
                raise  # Every sample would meet it.
            self._doubt(epsilon, Doubt(fault.findings[0].message, seconds, is_error=True))
            return False
        except Exception as fault:  # A fault of ours, or a lack of memory, costs one radius.
            self._doubt(epsilon, Doubt(f"the verifier failed: {fault!r}", seconds, is_error=True))
            return False
        if isinstance(verdict, Unsat):
            self._update(replace(self.result, proved=epsilon))
        elif isinstance(verdict, Sat):
            self._found(epsilon, verdict.witness)
        else:
            self._doubt(epsilon, Doubt(verdict.meaning, seconds))
        return isinstance(verdict, TimedOut)

    def _doubt(self, epsilon: float, doubt: Doubt) -> None:
        self.result = replace(self.result, doubts={**self.result.doubts, epsilon: doubt})

    def _found(self, epsilon: float, witness: CheckedWitness) -> None:
        asked, ball = self._asked, self._asked.shared.ball
        inputs = ball.in_own_units(witness.values["X"].astype(np.float64).reshape(asked.values.shape))
        outputs = witness.values["Y"].reshape(asked.outputs.shape)
        counterexample = Counterexample(inputs, ball.length(inputs - asked.values), outputs, asked.outputs)
        self.witness = witness
        self._update(replace(self.result, violated=epsilon, counterexample=counterexample))

    def _update(self, result: SampleResult) -> None:
        self.result = result
        self._progress(result)

    def _shrink(self, epsilons: Iterable[float]) -> None:
        """Move the counterexample toward the sample, to the least of these radii at which it still is one."""
        found, asked = self.result.counterexample, self._asked
        if found is None:
            return
        radii = sorted(epsilon for epsilon in epsilons if self.result.at(epsilon) == "undecided")

        def breaks_goal(epsilon: float) -> bool:
            outputs = asked.shared.model.predict(self._scaled(found, epsilon))
            return not asked.goal.is_met(outputs.reshape(asked.outputs.shape))

        for epsilon in radii[bisect_left(radii, True, key=breaks_goal) :][:1]:
            instance = open_instance(asked.query(epsilon), asked.shared.model)
            if (witness := accept(instance, {"X": self._scaled(found, epsilon)})) is not None:
                self._found(epsilon, witness)

    def _scaled(self, found: Counterexample, epsilon: float) -> Array:
        """The network's input on the way from the sample to the counterexample, within this radius."""
        values, ball = self._asked.values, self._asked.ball(epsilon)
        share = 1.0 if found.distance <= _INSIDE * epsilon else _INSIDE * epsilon / found.distance
        point = ball.normalised(values + share * (found.inputs - values))
        dtype = self._asked.shared.model.only_ports()[0].dtype
        if dtype.kind != "f":
            return np.asarray(point.round())
        # Rounding to the model's type may carry an element past the clipping range.
        lower, _, upper = ball.around(values)
        point = point.astype(dtype)
        point = np.where(point < lower, np.nextafter(point, dtype.type(np.inf)), point)
        return np.where(point > upper, np.nextafter(point, dtype.type(-np.inf)), point)


def is_narrow(proved: float, violated: float) -> bool:
    """Whether the bisection has nothing left to do between these radii."""
    return violated <= _TOLERANCE * proved or not proved < _short(math.sqrt(proved * violated)) < violated


def needs_deciding(result: SampleResult, epsilon: float, seconds: float) -> bool:
    """A radius is tried again only with more time, or after a failure."""
    return result.at(epsilon) == "undecided" and deserves_retry(result.doubts.get(epsilon), seconds)


def deserves_retry(doubt: Doubt | None, seconds: float) -> bool:
    return doubt is None or doubt.is_error or doubt.seconds < seconds


def _short(radius: float) -> float:
    return float(f"{radius:.3g}")
