"""`audit`: which of the tools' answers stand, and what they score."""

import json
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from vnnkit import spec
from vnnkit.conformance.auditing.field import Entry, read_field
from vnnkit.conformance.benchmarks.benchmark import Benchmark, Row, open_benchmark
from vnnkit.conformance.benchmarks.loader import Loader
from vnnkit.conformance.running.dispatch import Notify, check_options, outcomes
from vnnkit.conformance.running.results import Outcome
from vnnkit.conformance.running.task import Settings
from vnnkit.diagnostics import Finding, VnnkitError, errors
from vnnkit.files import PathLike, check_targets, locate, read_source, write_bytes, write_text
from vnnkit.witness.judge import Validation, judge

OURSELVES = "vnnkit's verifier"


@dataclass(frozen=True)
class Judgement:
    """One tool's answer on one instance.

    `witness` is as in `validate`, or None without a `sat`. `reference` is `sat` if any witness is valid, and else our
    own answer. `status` is `confirmed`, `refuted`, `not-confirmed`, `bad-witness` or `no-answer`.
    """

    tool: str
    network: str
    property: str
    claim: str
    seconds: float
    witness: str | None
    reference: str
    status: str
    wrong: bool
    points: int
    reason: str
    evidence: str | None = None


@dataclass
class Audit:
    """`witnesses` has, by file name, a valid witness for each instance on which an `unsat` is refuted."""

    benchmark: str
    instances: int
    rows: list[Judgement] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    witnesses: dict[str, bytes] = field(default_factory=dict, repr=False)

    @property
    def ok(self) -> bool:
        return not any(row.wrong for row in self.rows) and not errors(self.findings)

    def tools(self) -> dict[str, dict[str, int]]:
        """Each tool's totals, the best first."""
        totals: dict[str, Counter[str]] = {}
        for row in self.rows:
            total = totals.setdefault(row.tool, Counter())
            total.update([row.claim if row.points > 0 else "undecided", row.status, row.witness or ""])
            total["points"] += row.points
        names = ("points", "sat", "unsat", "within-tolerance", "not-confirmed", "bad-witness", "refuted", "no-answer")
        ranked = sorted(totals, key=lambda tool: (-totals[tool]["points"], tool))
        return {tool: {name: totals[tool][name] for name in names} for tool in ranked}

    def to_json(self) -> dict[str, Any]:
        findings, rows = [finding.to_json() for finding in self.findings], [asdict(row) for row in self.rows]
        return {"ok": self.ok, "benchmark": self.benchmark, "tools": self.tools(), "rows": rows, "findings": findings}

    def save(self, folder: PathLike) -> None:
        from vnnkit.conformance.auditing.report import format_report

        for name, witness in self.witnesses.items():
            write_bytes(Path(folder, name), witness)
        write_text(Path(folder, "audit.json"), json.dumps(self.to_json(), indent=1) + "\n")
        write_text(Path(folder, "report.html"), format_report(self))


def audit(
    results: PathLike,
    benchmark: PathLike,
    output: PathLike | None = None,
    *,
    timeout: float | None = None,
    reference: bool = True,
    safe_region: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int, None], None] = lambda *_: None,
    notify: Notify = lambda _: None,
) -> Audit:
    """Judge one tool's results, or a field's. With `reference`, we verify each instance that has no valid witness."""
    settings, opened = Settings(timeout, safe_region=safe_region), open_benchmark(benchmark)
    check_options(settings, jobs)
    by_row, findings = read_field(Path(results), opened)
    if output is not None:
        names = {"audit.json", "report.html", *map(opened.witness_name, by_row)}
        witnesses = (entry.witness for entries in by_row.values() for entry in entries)
        check_targets(*(Path(output, name) for name in sorted(names)), inputs=[results, benchmark, *witnesses])
    report, loader = Audit(opened.name, len(opened.rows), findings=findings), Loader()
    replays: dict[Entry, Validation] = {}
    for row in sorted(by_row, key=lambda row: row.paths):
        if claims := [entry for entry in by_row[row] if entry.answer == "sat"]:
            try:
                instance = loader.instance(opened.file(row.query), opened.models(row), safe_region)
            except VnnkitError as fault:
                report.findings += [finding for finding in fault.findings if finding not in report.findings]
                continue
            replays |= {entry: _replay(instance, entry.witness) for entry in claims}
    proofs = {
        row: entry for row in by_row for entry in by_row[row] if entry in replays and replays[entry].verdict == "valid"
    }
    disputed, ours = [row for row in by_row if row not in proofs and reference], {}
    with closing(outcomes(opened, disputed, settings, jobs, scheduler, notify)) as found:
        for row, ours[row] in found:  # noqa: B007
            progress(len(ours), len(disputed), None)
    for row, entries in by_row.items():
        report.rows += _judged(
            report, opened, row, entries, replays, proofs.get(row), ours.get(row, Outcome("unknown"))
        )
    if output is not None:
        report.save(output)
    return report


def _replay(instance: Any, witness: Path) -> Validation:
    try:
        if locate(witness).is_file():
            return judge(instance, witness)
        return Validation("malformed", (Finding("malformed-witness", "there is no witness file", str(witness)),))
    except VnnkitError as fault:
        return Validation("malformed", fault.findings)


def _judged(
    report: Audit,
    benchmark: Benchmark,
    row: Row,
    entries: list[Entry],
    replays: dict[Entry, Validation],
    proof: Entry | None,
    ours: Outcome,
) -> Iterator[Judgement]:
    reference = "sat" if proof else ours.answer
    for entry in entries:
        replay, evidence = replays.get(entry), None
        claim = "timeout" if entry.seconds > (row.timeout or entry.seconds) else entry.answer
        if claim == "sat":
            status, reason = _on_witness(replay) if replay else ("not-confirmed", "the instance cannot be opened")
        elif claim == "unsat" and reference == "sat":
            status, reason = "refuted", f"{proof.tool if proof else OURSELVES} has a valid witness"
            evidence = benchmark.witness_name(row)
            report.witnesses[evidence] = read_source(proof.witness).text if proof else ours.witness or b""
        elif claim == "unsat":
            status = "confirmed" if reference == "unsat" else "not-confirmed"
            reason = "; ".join([f"{OURSELVES} answers {reference}", *(f.message for f in errors(ours.findings)[:1])])
        else:
            status, reason = "no-answer", f"{entry.answer} came late" if claim != entry.answer else ""
        wrong = status in ("refuted", "bad-witness")
        is_scored = replay is not None if claim == "sat" else claim == "unsat"
        points = int(spec.competition("wrong-points" if wrong else "right-points")) if is_scored else 0
        witness = replay.verdict if replay else None
        yield Judgement(
            entry.tool,
            row.network,
            row.query,
            claim,
            entry.seconds,
            witness,
            reference,
            status,
            wrong,
            points,
            reason,
            evidence,
        )


def _on_witness(replay: Validation) -> tuple[str, str]:
    """A form that the scorer rejects costs its own tool, though a valid witness still refutes the others."""
    faults = [*errors(replay.findings), *(f for f in replay.findings if f.code == "witness-form")]
    if faults:
        return "bad-witness", faults[0].message
    return "confirmed", next((f.message for f in replay.findings if f.code == "within-tolerance"), "")
