"""All the tools' answers on one instance, the evidence for them, and the judgement of each."""

from dataclasses import replace

from vnnkit.conformance.auditing.copies import ListedRow
from vnnkit.conformance.auditing.field import Entry
from vnnkit.conformance.auditing.scores import Judgement
from vnnkit.conformance.auditing.witnesses import Ruling, WitnessJudge
from vnnkit.conformance.benchmarks.loader import Loader
from vnnkit.conformance.running.results import Outcome
from vnnkit.diagnostics import Finding, VnnkitError, error, errors
from vnnkit.files import read_source
from vnnkit.instance import Instance
from vnnkit.spec import ScoringRules
from vnnkit.witness.judge import Validation, judge_certificate

OURSELVES = "vnnkit's verifier"
_CLAIMS = ("sat", "unsat")


class Dispute:
    """With `reference`, all that we know counts against an `unsat`. Without, only what the scorer would count."""

    def __init__(self, listing: ListedRow, entries: list[Entry], rules: ScoringRules, reference: bool) -> None:
        self.listing, self._entries, self._rules, self._reference = listing, entries, rules, reference
        self._rulings: dict[Entry, Ruling] = {}
        self._certificates: dict[Entry, Validation] = {}
        self._fault: Finding | None = None
        self.findings: list[Finding] = []
        self.ours: Outcome | None = None

    def examine(self, loader: Loader, safe_region: bool, jobs: int | None) -> None:
        """Replay the witnesses, and check the certificates. One that cannot be judged might refute any `unsat`."""
        claims = [entry for entry in self._entries if entry.answer in _CLAIMS]
        try:
            for listing in dict.fromkeys(entry.listing for entry in claims):
                entries = [entry for entry in claims if entry.listing == listing]
                copy, row = listing
                if self._reference or any(entry.answer == "sat" or entry.evidence for entry in entries):
                    self._weigh(loader.instance(copy.file(row.query), copy.models(row), safe_region), entries, jobs)
                else:
                    loader.require(copy.file(row.query), copy.models(row))
        except VnnkitError as fault:
            self._fault = fault.findings[0]
            self.findings += fault.findings

    def _weigh(self, instance: Instance, entries: list[Entry], jobs: int | None) -> None:
        judge = WitnessJudge(instance, self._rules)
        for entry in entries:
            if entry.answer == "sat":
                _require_version(entry, instance)
                self._rulings[entry] = judge.rule_on(entry.evidence)
            elif entry.evidence:
                self._certificates[entry] = validation = judge_certificate(instance, entry.evidence, jobs=jobs)
                # The competition asks for no certificate, so one that fails costs nothing.
                self.findings += [replace(each, severity="warning") for each in errors(validation.findings)]

    @property
    def needs_reference(self) -> bool:
        is_claimed = any(entry.answer in _CLAIMS for entry in self._entries)
        return is_claimed and not (self._fault or self._solver() or self._prover())

    def _is_late(self, entry: Entry) -> bool:
        timeout = entry.listing.row.timeout
        return entry.answer in _CLAIMS and timeout is not None and entry.seconds > timeout

    def _is_void(self, entry: Entry) -> bool:
        return self._rules.late_is_timeout and self._is_late(entry)

    def _solver(self) -> Entry | None:
        """A tool whose witness shows that the instance is `sat`."""
        return next((entry for entry, ruling in self._rulings.items() if ruling.is_solution or ruling.refutes), None)

    def _prover(self) -> Entry | None:
        return next((entry for entry, validation in self._certificates.items() if validation.ok), None)

    def _truth(self) -> str:
        if self._solver():
            return "sat"
        if self._prover():
            return "unsat"
        return self.ours.answer if self.ours else "not-run"

    def refuting_witness(self) -> bytes:
        if (solver := self._solver()) and solver.evidence:
            return read_source(solver.evidence).text
        return (self.ours and self.ours.witness) or b""

    def judgements(self, evidence: str) -> list[Judgement]:
        """`evidence` is the name under which a refuting witness will be saved."""
        judged = map(self._judgement, self._entries)
        return [replace(each, evidence=evidence) if each.status == "refuted" else each for each in judged]

    def _judgement(self, entry: Entry) -> Judgement:
        copy, row = entry.listing
        ruling, is_late = self._rulings.get(entry), self._is_late(entry)
        claim = "timeout" if self._is_void(entry) else entry.answer
        if claim not in _CLAIMS:
            status, points, reason = "no-answer", 0, ""
        elif self._fault:
            status, points, reason = "not-confirmed", 0, f"the instance cannot be judged: {self._fault}"
        elif ruling is None:
            status, points, reason = self._on_unsat(entry)
        elif ruling.fault:
            status, points, reason = "bad-witness", self._rules.wrong_points, ruling.fault
        else:
            status, points, reason = "confirmed", self._rules.right_points, ruling.remark
        if is_late:
            lateness = f"{entry.answer} came late, after {entry.seconds:g} s of {row.timeout:g}"
            reason = f"{reason}; {lateness}" if reason else lateness
        return Judgement(
            copy.name,
            entry.tool,
            row.network,
            row.query,
            claim,
            entry.seconds,
            self._truth(),
            status,
            points,
            reason,
            wrong=status in ("refuted", "bad-witness"),
            late=is_late,
            unjudged=claim in _CLAIMS and self._fault is not None,
            witness=ruling.verdict if ruling else None,
            certificate=self._certificates[entry].verdict if entry in self._certificates else None,
        )

    def _on_unsat(self, entry: Entry) -> tuple[str, int, str]:
        right = self._rules.right_points
        if self._truth() == "sat":
            return self._refutation()
        if entry in self._certificates and self._certificates[entry].ok:
            return "certified", right, "its certificate is valid"
        if prover := self._prover():
            return "confirmed", right, f"{prover.tool} has a valid certificate"
        if self.ours is None:
            return "not-confirmed", right, "no witness refutes it"
        reasons = [
            f"{OURSELVES} answers {self.ours.answer}",
            *(each.message for each in errors(self.ours.findings)[:1]),
        ]
        return "confirmed" if self.ours.answer == "unsat" else "not-confirmed", right, "; ".join(reasons)

    def _refutation(self) -> tuple[str, int, str]:
        solver, rules = self._solver(), self._rules
        reason = f"{solver.tool if solver else OURSELVES} has a valid witness"
        scorer_knows = any(ruling.refutes and not self._is_void(entry) for entry, ruling in self._rulings.items())
        if rules.refutations_cost and (scorer_knows or self._reference):
            return "refuted", rules.wrong_points, reason
        return "refuted", rules.right_points, f"{reason}, which the scorer of {rules.year} does not count against it"


def _require_version(entry: Entry, instance: Instance) -> None:
    """A witness for one version would be malformed for the other, through no fault of its tool."""
    copy = entry.listing.copy
    version = copy.version or f"{instance.query.generation}.0"
    if entry.version not in (None, version):
        message = f"{entry.tool} ran the {entry.version} copy of this benchmark, but this is {version}"
        raise error("layout", message, copy.index, hint="give the published benchmark, with both copies")
