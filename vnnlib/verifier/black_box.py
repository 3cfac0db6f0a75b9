"""Looking for a witness with onnxruntime alone, for models that the verifier cannot bound.

It samples the query's boxes, and then runs a random local search that keeps any move that brings the query no further
from holding. Moves to the box's faces, a few inputs at a time, are what works on images (Square Attack; Andriushchenko
et al., 2020). Small moves in all inputs find narrow solutions among few.
"""

import math
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import numpy as np

from vnnkit.diagnostics import VnnkitError
from vnnkit.instance import Instance
from vnnkit.query.analysis.region import affordable, implied_box
from vnnkit.query.evaluate import Evaluation
from vnnkit.query.tree import Array, Role
from vnnkit.verifier.control import Control
from vnnkit.verifier.lowering.encoding import cases_of
from vnnkit.verifier.lowering.ties import Ties
from vnnkit.verifier.search.attack import finite_box
from vnnkit.witness.judge import CheckedWitness, accept

_MOST_BOX_CELLS = 1_000_000
_RUNS, _RUNS_FOR_EACH_INPUT, _MOST_SECONDS = 3000, 50, 20.0
_SHARE_OF_TIME = 0.8
_SAMPLES, _PATIENCE = 64, 100
_MOST_FAILURES = 20


def search_by_replay(instance: Instance, control: Control, effort: float = 1.0) -> CheckedWitness | None:
    """It ends before the deadline, so that the caller can still say why there is no proof."""
    search = _Search(instance)
    end = time.monotonic() + min(effort * _MOST_SECONDS, _SHARE_OF_TIME * control.seconds_left())
    runs = effort * (_RUNS + _RUNS_FOR_EACH_INPUT * search.free_count) if search.free_count else len(search.lower)
    for witness in islice(search.attempts(), math.ceil(runs)):
        if witness is not None or time.monotonic() > end:
            return witness
        control.check()
    return None


class _Search:
    """`lower` and `upper` have a row for each box."""

    def __init__(self, instance: Instance) -> None:
        self._instance, self._random = instance, np.random.default_rng(0)
        self._ties = Ties.of(instance)
        query, count = self._ties.query, instance.query.input_count
        self._merges_inputs = not self._ties.is_free.all()
        taken, _ = affordable(query.assertions, max(_MOST_BOX_CELLS // max(count, 1), 1))
        cases = cases_of(self._ties, taken)
        lower, upper = cases.lower, cases.upper
        if query.is_real:
            hull = implied_box(query, lower.min(axis=0, initial=np.inf), upper.max(axis=0, initial=-np.inf))
            lower, upper = np.maximum(lower, hull[0]), np.minimum(upper, hull[1])
        is_filled = (lower <= upper).all(axis=1)
        self.lower, self.upper = finite_box(lower[is_filled], upper[is_filled])
        self.free_count = int((self.upper > self.lower).any(axis=0).sum())
        self._is_integer, largest = np.zeros(count, bool), np.zeros(count)
        for tensor in query.tensors:
            if tensor.role is Role.INPUT:
                dtype = instance.links[tensor.name].dtype
                self._is_integer[tensor.span], largest[tensor.span] = dtype.kind != "f", _largest(dtype)
        # Overflows and poles are at these values, which no sample of a finite box would meet.
        least = np.where(self._is_integer, -largest - 1, -largest)
        self._edges = [np.clip(edge, lower[is_filled], upper[is_filled]) for edge in (least, 0, largest)]

    def attempts(self) -> Iterator[CheckedWitness | None]:
        """One item for each run of the model. Each round takes the best of some samples, and improves it."""
        turn = 0
        while len(self.lower):
            best = (math.inf, 0, self.lower[0])
            for _ in range(_SAMPLES):
                box, point = turn % len(self.lower), self._sample(turn % len(self.lower), turn // len(self.lower))
                turn += 1
                distance, witness = self._judge(point)
                yield witness
                if distance < best[0]:
                    best = (distance, box, point)
            yield from self._improve(*best)

    def _sample(self, box: int, turn: int) -> Array:
        """The centre first, and then in turn points inside, at corners, near zero, and at the ends of the types."""
        lower, upper = self.lower[box], self.upper[box]
        share = self._random.random(len(lower)) if turn else np.full(len(lower), 0.5)
        if turn % 8 == 5:
            return np.choose(self._random.integers(3, size=len(lower)), [edge[box] for edge in self._edges])
        if turn % 4 == 3:
            return np.clip(self._random.normal(size=len(lower)) * 10 ** self._random.uniform(-1, 1), lower, upper)
        if turn % 4 == 2:
            share = share.round()
        return np.asarray(lower * (1 - share) + upper * share)

    def _improve(self, distance: float, box: int, point: Array) -> Iterator[CheckedWitness | None]:
        lower, upper, random = self.lower[box], self.upper[box], self._random
        free, stalled = np.flatnonzero(upper > lower), 0
        while len(free) and stalled < _PATIENCE + len(free):
            moved = point.copy()
            if random.random() < (0.9 if len(free) > 50 else 0.3):
                start = random.integers(len(free))
                chosen = free[start : start + int(len(free) ** random.uniform(0, 0.7))]
                moved[chosen] = random.choice([lower[chosen], upper[chosen]])
            else:
                step = random.normal(size=len(point)) * (upper - lower) * 10 ** random.uniform(-4, 0)
                moved = np.clip(point + step, lower, upper)
            found, witness = self._judge(moved)
            yield witness
            stalled = 0 if found < distance else stalled + 1
            if found <= distance:
                distance, point = found, moved

    def _judge(self, point: Array) -> tuple[float, CheckedWitness | None]:
        """How far the query is from holding there. A point at which the model fails is no solution."""
        try:
            inputs = self._ties.tensors_at(np.where(self._is_integer, point.round(), point))
            if self._merges_inputs:
                inputs = {name: self._with_either_zero(values) for name, values in inputs.items()}
            values = self._instance.replay(inputs)
        except VnnkitError:
            return math.inf, None
        margins = [each.margin for each in islice(Evaluation(self._instance.query, values).failures(), _MOST_FAILURES)]
        return sum(margins), None if margins else accept(self._instance, inputs)

    def _with_either_zero(self, values: Array) -> Array:
        """Inputs that compare equal may still be 0.0 and -0.0."""
        return np.where(values == 0, self._random.choice([0.0, -0.0], values.shape), values)


def _largest(dtype: np.dtype[Any]) -> float:
    """The largest float64 that the type can hold."""
    if dtype.kind == "f":
        return float(np.finfo(dtype).max)
    return math.floor(math.nextafter(np.iinfo(dtype).max + 1, 0)) if dtype.kind in "iu" else 1.0
