"""Deciding an instance: which formulas go to the engine, and what its results amount to."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from vnnkit.diagnostics import VnnkitError
from vnnkit.instance import Instance
from vnnkit.query.analysis.region import affordable, contradictory, implied_box
from vnnkit.query.query import Query
from vnnkit.query.tree import Array, Formula, Role
from vnnkit.verifier.black_box import search_by_replay
from vnnkit.verifier.candidates import CandidateChecker
from vnnkit.verifier.clauses import Decision, search_clauses
from vnnkit.verifier.control import Control
from vnnkit.verifier.lowering.balls import ball_of
from vnnkit.verifier.lowering.comparison import compare_with_runtime, sample_points, typical_rounding
from vnnkit.verifier.lowering.encoding import Cases, cases_of, impossible_cases, problems
from vnnkit.verifier.lowering.ties import Ties
from vnnkit.verifier.lowering.variables import Variables
from vnnkit.verifier.problem import Problem
from vnnkit.verifier.results import Found, Open, Outlook, Proved, Refutation, Result, combine
from vnnkit.verifier.search.near_copies import search_near_copies
from vnnkit.verifier.search.strategy import look_briefly, search
from vnnkit.verifier.unmentioned import without_unmentioned
from vnnkit.verifier.verdict import Sat, Unknown, Unsat, Verdict
from vnnkit.witness.judge import accept

_MOST_ALTERNATIVES, _MOST_BOX_CELLS = 20_000, 20_000_000
_FEW_ALTERNATIVES = 16
_ROUNDING_MARGIN = 2.0
_LAST_EFFORT = 0.1
_MEANING_OF_SAT = "a solution exists: this witness was replayed on onnxruntime"


def solve(instance: Instance, control: Control) -> Verdict:
    """Only the tensors that the query mentions are bounded, but a witness has the values of all."""
    narrowed = without_unmentioned(instance)
    verdict = _by_bounds_or_replay(narrowed, control)
    if narrowed is instance or not isinstance(verdict, Sat):
        return verdict
    inputs = {t.name: verdict.witness.values[t.name] for t in instance.query.tensors if t.role is Role.INPUT}
    if (witness := accept(instance, inputs)) is None:
        return Unknown("a solution was found, but it does not hold when onnxruntime computes every declared tensor")
    return replace(verdict, witness=witness)


def _by_bounds_or_replay(instance: Instance, control: Control) -> Verdict:
    """What cannot be bounded is an error only if running the model finds no witness either."""
    with np.errstate(all="ignore"):
        try:
            verdict = _by_bounds(instance, control)
        except VnnkitError:
            if control.attack and (witness := search_by_replay(instance, control)):
                return Sat(_MEANING_OF_SAT, witness)
            raise
        is_stuck = isinstance(verdict, Unknown) and control.refined is None
        if is_stuck and control.attack and (witness := search_by_replay(instance, control, _LAST_EFFORT)):
            return Sat(_MEANING_OF_SAT, witness)
    return verdict


def _by_bounds(instance: Instance, control: Control) -> Verdict:
    solver = _Solver(instance, control)
    match decision := solver.decide():
        case Found(witness):
            return Sat(_MEANING_OF_SAT, witness)
        case Open(reason):
            return Unknown(reason)
        case Refutation():
            return Unsat(_meaning_of_unsat(instance.query, solver.thin_margin), decision)


def _meaning_of_unsat(query: Query, thin_margin: float) -> str:
    arithmetic = "exact arithmetic" if query.is_real else "the declared types, however sums are ordered"
    remark = f"; the margin is below the model's own rounding, about {thin_margin:.1g}" if thin_margin else ""
    return f"no solution exists in {arithmetic}{remark}"


def _taken_and_deferred(query: Query) -> tuple[list[Formula], list[Formula]]:
    """The formulas that are multiplied out into cases, and those that wait until a point breaks them."""
    most = min(_MOST_ALTERNATIVES, _MOST_BOX_CELLS // max(query.input_count, 1))
    taken, deferred = affordable(query.assertions, most)
    if deferred:
        # The cases will be searched again for every option that is tried.
        return affordable(query.assertions, min(most, _FEW_ALTERNATIVES))
    return taken, deferred


class _Solver:
    """`thin_margin` is the size of the model's rounding, if a proof had less room than that."""

    def __init__(self, instance: Instance, control: Control) -> None:
        self._instance, self._control = instance, control
        self._ties = Ties.of(instance)
        self._query = query = self._ties.query
        self._taken, self._deferred = _taken_and_deferred(query)
        self._root_cases = cases = cases_of(self._ties, self._taken)
        self._box = cases.lower.min(axis=0, initial=np.inf), cases.upper.max(axis=0, initial=-np.inf)
        self._ball = ball_of(query) if query.is_real else None
        if self._ball is not None:
            lower, upper = self._ball.box()
            self._box = np.maximum(self._box[0], lower[:, 0]), np.minimum(self._box[1], upper[:, 0])
        if query.is_real:
            self._box = implied_box(query, *self._box)
        self._lowered = Variables(self._ties, *self._box)
        self._samples: Array | None = None
        self.thin_margin = 0.0

    def decide(self) -> Decision:
        if self._query.is_real and contradictory(self._query):
            return Refutation.by("contradictory inputs")
        decision = search_clauses(self._decide_cases, self._deferred)
        if self._samples is not None and not isinstance(decision, Found):
            compare_with_runtime(self._lowered, self._samples)
        return decision

    def _decide_cases(self, assumed: Sequence[Formula], deferred: Sequence[Formula]) -> Decision:
        """Search the cases of the taken and the assumed formulas."""
        cases = cases_of(self._ties, [*self._taken, *assumed]) if assumed else self._root_cases
        count = len(cases.box_of)
        result = combine(np.arange(count), self._results(cases, deferred))
        if not isinstance(result, Proved):
            return result
        if self._control.records:
            result.tree.note(cases=cases, lowered=self._lowered)
        return Refutation(count, result)

    def _results(self, cases: Cases, deferred: Sequence[Formula]) -> Iterator[Result]:
        lowered = self._lowered
        yield Proved.by("below itself", impossible_cases(cases, lowered))
        reorder = self._query.is_real and bool(lowered.build.orders)
        for problem in problems(cases, lowered, self._box, reorder):
            self._control.check()
            if self._samples is None and (problem.lower <= problem.upper).all(axis=0).any():
                self._samples = sample_points(problem)
            if self._ball is not None:
                problem = replace(problem, ball=self._ball.take(lowered.inputs))
            result = self._search(cases, deferred, problem)
            if isinstance(result, Proved) and self._control.records:
                result.tree.note(problem=problem)
            # Even if this problem is hopeless, the next may hold a solution.
            yield replace(result, outlook=Outlook.STUCK) if isinstance(result, Open) else result
        if reorder:
            # Outputs that differ over the reals can saturate to the same float.
            for problem in problems(cases, lowered, self._box, False):
                padded, _ = self._padded(problem)
                result = look_briefly(padded, CandidateChecker(self._control, lowered, cases, deferred, padded, True))
                if isinstance(result, Found):
                    yield result

    def _search(self, cases: Cases, deferred: Sequence[Formula], problem: Problem) -> Result:
        def run(problem: Problem, is_padded: bool) -> Result:
            checker = CandidateChecker(self._control, self._lowered, cases, deferred, problem, is_padded)
            if len(self._query.networks) > 1 and self._control.refined is None:
                return search_near_copies(problem, checker)
            return search(problem, checker, self._control.refined)

        if self._query.is_real:
            # A proof with room for the model's rounding also shows that no replay could succeed.
            padded, room = self._padded(problem)
            if not isinstance(result := run(padded, True), Open):
                if isinstance(result, Proved):
                    result.tree.note(is_padded=True)
                return result
            self.thin_margin = max(self.thin_margin, room)
        return run(problem, False)

    def _padded(self, problem: Problem) -> tuple[Problem, float]:
        """The problem with its limits raised by the model's typical rounding, and the largest of these rises."""
        types = [link.dtype for link in self._instance.links.values() if link.dtype.kind == "f"]
        unit = max((float(np.finfo(dtype).eps) / 2 for dtype in types), default=0.0)
        # No input rounds past a bound that its type holds, and whole numbers and halves are where roundings jump.
        ends = np.hstack([problem.lower, problem.upper])
        is_exact = ((ends % 0.5 == 0) & (np.abs(ends) * unit <= 0.5)).all(axis=1, keepdims=True)
        _, rounding = typical_rounding(problem.graph, sample_points(problem), np.where(is_exact, 0, unit))
        room = _ROUNDING_MARGIN * np.where(np.isfinite(rounding), rounding, 0).max(axis=1, keepdims=True)
        return replace(problem, limits=problem.limits + room), float(room.max(initial=0))
