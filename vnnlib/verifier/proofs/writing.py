"""From an `unsat` to its certificate.

The hints that the search recorded are tried first. Where the verifier read the networks in another way than the
checker, or took a path that leaves no hints, the search is run again on the checker's own reading.
"""

import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from vnnkit.certificate.check import Checker, InvalidError
from vnnkit.certificate.format import Certificate, MalformedError
from vnnkit.certificate.network import FUNCTIONS, UncoveredError
from vnnkit.instance import Instance
from vnnkit.query.analysis.region import implied_box
from vnnkit.verifier.control import Control
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.proofs.context import Points, WriterContext
from vnnkit.verifier.proofs.draft import NoCertificateError
from vnnkit.verifier.proofs.finishing import finish
from vnnkit.verifier.proofs.graph import EngineView
from vnnkit.verifier.proofs.matching import identity, match
from vnnkit.verifier.proofs.outline import Disjunctions, Outline
from vnnkit.verifier.proofs.replay import Transcriber, trees_by_case
from vnnkit.verifier.results import Open, Proved, Refutation
from vnnkit.verifier.search.strategy import search
from vnnkit.witness.certificate_file import encode
from vnnkit.witness.certificates import statement_of

_MOST_ALTERNATIVES, _FEW_ALTERNATIVES = 20_000, 16
_MOST_ROUNDS, _FEW_NODES = 3, 100
# The network's elements, times the bounds that the checker takes.
_SMALL_CHECK = 100_000
# Seconds of processor time, and multiples of the search's: for checking a literal replay, and for all the writing.
_SPOT_CHECK, _ALLOWANCE = (0.02, 0.2), (60.0, 10.0)


class _EnoughError(Exception):
    """A spot check has had its time."""


def certificate_for(instance: Instance, refutation: Refutation, control: Control, search_seconds: float) -> bytes:
    """Raises NoCertificateError, or StoppedError once time is up. `search_seconds` is processor time."""
    try:
        with np.errstate(all="ignore"), ThreadPoolExecutor(control.jobs) as pool:
            writer = _Writer(instance, control, search_seconds, pool)
            try:
                certificate = writer.from_record(refutation) if control.refined is None else None
            except NoCertificateError:
                certificate = None
            return encode(certificate or writer.from_new_search())
    except UncoveredError as uncovered:
        raise NoCertificateError(f"the checker does not cover {uncovered}") from None


class _Writer:
    def __init__(self, instance: Instance, control: Control, search_seconds: float, pool: ThreadPoolExecutor) -> None:
        self._instance, self._control, self._pool = instance, control, pool
        self._spot_check, allowance = (fixed + share * search_seconds for fixed, share in (_SPOT_CHECK, _ALLOWANCE))
        self._give_up_at = time.process_time() + allowance
        self._statement = statement_of(instance)
        self._disjunctions, self._view = Disjunctions(self._statement), EngineView(self._statement.network)
        self._every = set(range(1, len(self._statement.parent)))
        self._most = max(_MOST_ALTERNATIVES, len(self._statement.disjunction_of))

    def _seconds_left(self) -> float:
        self._control.check()
        if (left := self._give_up_at - time.process_time()) < 0:
            raise NoCertificateError("a proof in the checker's terms would take far longer than the search did")
        return min(left, self._control.seconds_left())

    def from_record(self, refutation: Refutation) -> Certificate | None:
        if self._disjunctions.alternatives(self._every) > self._most or "lowered" not in refutation.tree.hints:
            return None
        outline = Outline(self._disjunctions, self._every, self._view)
        recorded = trees_by_case(refutation.tree, refutation.proof.cases, {})
        found = {case: (tree, notes) for case, tree, notes in recorded}
        problems = {id(notes["problem"]): notes["problem"] for _, notes in found.values() if "problem" in notes}
        missing, is_literal = set(np.flatnonzero(outline.is_possible()).tolist()), self._is_plain()
        is_literal &= len(missing) == len(outline.problem)
        for problem in problems.values():
            if (matched := match(problem, refutation.tree.hints["lowered"].inputs, outline)) is None:
                return None
            replay = Transcriber(outline, matched)
            for case in sorted(missing & matched.searched_case_of.keys()):
                tree, notes = found[matched.searched_case_of[case]]
                if not replay.can_use(tree, notes):
                    return None
                replay.add_case(case, tree, notes)
                missing.remove(case)
                is_literal &= notes.get("is_padded", False)
            is_literal &= replay.is_literal
        return None if missing else self._completed(outline, is_literal)

    def _is_plain(self) -> bool:
        """Two networks, or an activation that is made of ReLUs, may be bounded otherwise than by the checker."""
        (name, model), *others = self._instance.models.items()
        plain = {(name, node.output[0], 0) for node in model.proto.graph.node if node.op_type in FUNCTIONS}
        return not others and self._statement.network.named.keys() <= plain

    def from_new_search(self) -> Certificate:
        """Of too many disjunctions, only those are split that some point turns out to break."""
        chosen = set(self._every)
        if self._disjunctions.alternatives(chosen) > self._most:
            chosen = set()
            for disjunction in np.flatnonzero(self._disjunctions.bounds_inputs)[1:].tolist():
                wider = chosen | self._disjunctions.with_enclosing(disjunction)
                chosen = wider if not chosen or self._disjunctions.alternatives(wider) <= _FEW_ALTERNATIVES else chosen
        while self._disjunctions.alternatives(chosen) <= self._most:
            outline = Outline(self._disjunctions, chosen, self._view, box := self._implied_box())
            points = Points(self._disjunctions, chosen, self._view)
            replay = Transcriber(outline, identity(outline))
            for problem in outline.problems():
                result = search(problem, WriterContext(self._control, self._seconds_left, points, problem.cases))
                if not isinstance(result, Proved):
                    break
                for case, tree, notes in trees_by_case(result.tree, result.cases, {}):
                    replay.add_case(case, tree, notes)
            else:
                # This search had no room for rounding, so each of its leaves has a small chance to fail.
                is_small = len(outline.draft) <= _FEW_NODES and all(outline.is_possible()) and box is None
                return self._completed(outline, replay.is_literal and is_small)
            if isinstance(result, Open):
                raise NoCertificateError(result.reason)
            if result.evidence is None:
                raise NoCertificateError("in the checker's reading of the model, the query seems to have a solution")
            chosen |= self._disjunctions.with_enclosing(result.evidence)
        raise NoCertificateError("the proof would need too many alternatives")

    def _implied_box(self) -> tuple[Array, Array] | None:
        lower, upper = (side[: self._statement.network.inputs, 0] for side in self._statement.root())
        if np.isfinite(upper - lower).all() or self._disjunctions.bounds_inputs[1:].any():
            return None
        return implied_box(self._instance.query, lower, upper)

    def _completed(self, outline: Outline, is_literal: bool) -> Certificate:
        """Check the draft, and close what stays open. A literal replay gets only a spot check, unless it is small."""
        draft, started, elements = outline.draft, time.process_time(), self._statement.network.elements
        is_literal = is_literal and elements * (len(draft) + elements / 4) > _SMALL_CHECK

        def tick(_: int) -> None:
            self._seconds_left()
            if is_literal and not leaves and time.process_time() > started + self._spot_check:
                raise _EnoughError

        for _ in range(_MOST_ROUNDS):
            leaves: list[int] = []
            try:
                certificate, numbers = draft.finished()
                for leaf in Checker(self._statement, certificate, self._pool, tick).open_leaves():
                    leaves.append(leaf.node)
                    finish(draft, self._disjunctions, int(numbers[leaf.node]), leaf.region, self._seconds_left)
            except _EnoughError:
                return certificate
            except (InvalidError, MalformedError) as fault:
                raise NoCertificateError(f"the checker would not take it: {fault}") from None
            if not leaves:
                return certificate
            is_literal = False
        raise NoCertificateError("the checker would not confirm it")
