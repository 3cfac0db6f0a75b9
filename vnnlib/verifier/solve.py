"""Deciding an instance: which formulas go to the engine, and what its answers amount to."""

from dataclasses import replace
from functools import cache

import numpy as np

from vnnkit.instance import Instance
from vnnkit.query.analysis.region import affordable, contradictory, implied_box
from vnnkit.query.query import Query
from vnnkit.query.transform import substituted
from vnnkit.query.tree import Array, Compare, Formula, Or, Table
from vnnkit.verifier.control import Control
from vnnkit.verifier.lowering.comparison import compare_with_runtime, sample_points, typical_rounding
from vnnkit.verifier.lowering.encoding import Cases, cases_of, problems
from vnnkit.verifier.lowering.variables import Variables, representatives
from vnnkit.verifier.problem import Problem
from vnnkit.verifier.search.strategy import search, sweep
from vnnkit.verifier.umpire import ClauseNeededError, SolvedError, TooCloseError, Umpire
from vnnkit.verifier.verdict import Sat, Unknown, Unsat, Verdict

_MOST_ALTERNATIVES, _MOST_BOX_CELLS = 20_000, 20_000_000
_FEW_ALTERNATIVES = 16
_ROUNDING_MARGIN = 2.0


def solve(instance: Instance, control: Control) -> Verdict:
    try:
        with np.errstate(all="ignore"):
            return _Solver(instance, control).verdict()
    except SolvedError as solved:
        return Sat("a solution exists: this witness was replayed on onnxruntime", solved.witness)


class _Solver:
    """Formulas whose alternatives would multiply past all bounds are left out until a point breaks one."""

    def __init__(self, instance: Instance, control: Control) -> None:
        self._instance, self._control = instance, control
        self._first = representatives(instance)
        renamed = (self._first != np.arange(len(self._first))).any()
        self._query: Query = substituted(instance.query, self._first) if renamed else instance.query
        self._most = min(_MOST_ALTERNATIVES, _MOST_BOX_CELLS // max(instance.query.input_count, 1))
        self._doubts: list[str] = []
        self._thin = 0.0
        self._points: Array | None = None

    def verdict(self) -> Verdict:
        query = self._query
        taken, others = affordable(query.assertions, self._most)
        if others:
            # The cases will be searched again for every option that is tried.
            taken, others = affordable(query.assertions, min(self._most, _FEW_ALTERNATIVES))
        cases = cases_of(self._instance, query, taken)
        self._box = cases.lower.min(axis=0, initial=np.inf), cases.upper.max(axis=0, initial=-np.inf)
        if query.is_real:
            self._box = implied_box(query, *self._box)
        self._lowered = Variables(self._instance, self._first, *self._box)
        if not (query.is_real and contradictory(query)):
            self._explore(cases, taken, others)
        if self._points is not None:
            compare_with_runtime(self._lowered, self._points)
        if self._doubts:
            return Unknown(self._doubts[0])
        arithmetic = "exact arithmetic" if query.is_real else "the declared types, however sums are ordered"
        thin = f"; the margin is below the model's own rounding, about {self._thin:.1g}" if self._thin else ""
        return Unsat(f"no solution exists in {arithmetic}{thin}")

    def _explore(self, root: Cases, taken: list[Formula], others: list[Formula]) -> None:
        """Depth first over the options of the clauses that turn out to matter.

        An option that fails is also tried by itself, so that one hopeless clause is not refuted again under all others.
        """
        ways, hopeless = cache(_ways), dict[Formula, bool]()

        def needs(chosen: tuple[Formula, ...], clauses: list[Formula]) -> ClauseNeededError | None:
            formulas = [*taken, *(formula for option in chosen for formula in affordable([option], 1)[0])]
            try:
                self._decide(cases_of(self._instance, self._query, formulas) if chosen else root, clauses)
            except ClauseNeededError as needed:
                return needed
            return None

        stack: list[tuple[tuple[Formula, ...], list[Formula], Formula | None]] = [((), others, None)]
        while stack:
            chosen, clauses, parent = stack.pop()
            if any(map(hopeless.get, chosen)):
                continue
            if (needed := needs(chosen, clauses)) is not None:
                rest, failure = [each for each in clauses if each is not needed.clause], needed.evaluation.failure
                for option in sorted(ways(needed.clause), key=lambda way: -getattr(failure(way), "margin", 0)):
                    stack.append(((*chosen, option), [*affordable([option], 1)[1], *rest], needed.clause))
            elif parent in others and len(chosen) > 1 and chosen[-1] not in hopeless:
                alone = [*affordable(chosen[-1:], 1)[1], *(each for each in others if each is not parent)]
                hopeless[chosen[-1]] = needs(chosen[-1:], alone) is None
                if all(map(hopeless.get, ways(parent))):
                    return

    def _decide(self, cases: Cases, others: list[Formula]) -> None:
        lowered, control = self._lowered, self._control
        reorder = self._query.is_real and bool(lowered.build.orders)
        for problem in problems(cases, lowered, self._box, reorder):
            control.check()
            if self._points is None and (problem.lower <= problem.upper).all(axis=0).any():
                self._points = sample_points(problem)
            if self._query.is_real:
                # A proof with room for the model's rounding also shows that no replay could succeed.
                generous, room = self._generous(problem)
                if self._search(cases, others, generous, True):
                    continue
                self._thin = max(self._thin, room)
            self._search(cases, others, problem, False)
        for problem in problems(cases, lowered, self._box, False) if reorder else ():
            # Outputs that differ over the reals can saturate to the same float.
            generous, _ = self._generous(problem)
            try:
                sweep(generous, Umpire(control, lowered, cases, others, generous, True))
            except TooCloseError:
                continue

    def _generous(self, problem: Problem) -> tuple[Problem, float]:
        types = [link.dtype for link in self._instance.links.values() if link.dtype.kind == "f"]
        unit = max((float(np.finfo(dtype).eps) / 2 for dtype in types), default=0.0)
        spread = typical_rounding(problem.graph, sample_points(problem), unit)[1]
        room = _ROUNDING_MARGIN * np.where(np.isfinite(spread), spread, 0).max(axis=1, keepdims=True)
        return replace(problem, limits=problem.limits + room), float(room.max(initial=0))

    def _search(self, cases: Cases, others: list[Formula], problem: Problem, generous: bool) -> bool:
        """False if a generous search came too close to a solution to finish."""
        umpire = Umpire(self._control, self._lowered, cases, others, problem, generous)
        try:
            if not search(problem, umpire, self._control.refined):
                if generous:
                    return False
                umpire.doubts.append("the relaxation is too loose to prove anything; `--method auto` is complete")
        except TooCloseError:
            if generous:
                return False
        self._doubts += umpire.doubts
        return True


def _ways(clause: Formula) -> list[Formula]:
    """The ways in which the clause can hold."""
    if isinstance(clause, Compare):
        return [replace(clause, relation="<"), replace(clause, relation=">")]
    if isinstance(clause, Table):
        return [clause.conjunction(group) for group in range(len(clause.starts) - 1)]
    assert isinstance(clause, Or)
    return list(clause.operands)
