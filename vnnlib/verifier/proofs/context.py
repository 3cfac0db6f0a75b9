"""What a search on the checker's reading of an instance may ask of the writer."""

from collections.abc import Callable, Collection

import numpy as np

from vnnkit.verifier.control import Control
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import Subdomain
from vnnkit.verifier.proofs.graph import EngineView
from vnnkit.verifier.proofs.outline import Disjunctions
from vnnkit.verifier.results import NOTHING_FOUND, Found, Open, Proved, Result

_CLEAR_MARGIN = 1e-9


class Points:
    """Tells what a point is to the query, of whose disjunctions the `chosen` ones are split."""

    def __init__(self, disjunctions: Disjunctions, chosen: Collection[int], view: EngineView) -> None:
        self._disjunctions, statement = disjunctions, disjunctions.statement
        self.unsplit = np.setdiff1d(np.arange(1, len(statement.parent)), list(chosen))
        self._sums = view.graph([{k: float(v) for k, v in atom.terms.items()} for atom in statement.atoms])
        # A point may lie on the edge of a closed box. On any other edge it is a tie, and no clear solution.
        self._may_touch = np.isin(np.arange(len(statement.atoms)), statement.box_atoms) | (statement.lengths == 0)
        self._may_touch &= np.array([not atom.strict for atom in statement.atoms], bool)

    def judge(self, point: Array) -> Found | Open:
        """What is found is a disjunction that must be split too, or None if the point is a solution."""
        statement = self._disjunctions.statement
        sums = self._sums.evaluate(point.astype(float))[self._sums.output][:, 0]
        margins = _CLEAR_MARGIN * (np.abs(sums) + np.abs(statement.constants) + 1)
        values = sums + statement.constants + np.where(self._may_touch, -margins, margins)
        is_outside, misses = self._disjunctions.failing(values)
        if is_outside:
            return NOTHING_FOUND
        if (misses[statement.parent == 0] <= 0).all():
            return Found(None)
        broken = self.unsplit[misses[self.unsplit] > 0]
        return Found(int(broken[misses[broken].argmax()])) if len(broken) else NOTHING_FOUND


class WriterContext:
    """The `SearchContext` of a problem with these cases. `check` raises once the writer must give up."""

    records = needs_hints = True

    def __init__(self, control: Control, check: Callable[[], object], points: Points, cases: Array) -> None:
        self._check, self._points, self._cases = check, points, cases
        self.jobs, self.notify = control.jobs, control.notify
        # The query has no solution, so an attack can only find a disjunction that is not yet split.
        self.attack = bool(len(points.unsplit))

    def check(self) -> None:
        self._check()

    def report(self, bound: float, parts: int) -> None:
        pass

    def offer(self, points: Array) -> Found | Open:
        return self._points.judge(points[:, :1])

    def settle(self, subdomain: Subdomain) -> Result:
        """The leaf is closed later, when the checker has found it open."""
        return Proved.by("deferred", self._cases)
