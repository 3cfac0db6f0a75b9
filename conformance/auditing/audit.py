"""`audit`: which of the tools' answers stand, and what they score."""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path

from vnnkit import spec
from vnnkit.conformance.auditing.copies import ListedRow
from vnnkit.conformance.auditing.dispute import Dispute
from vnnkit.conformance.auditing.field import FATES, Field, read_field
from vnnkit.conformance.auditing.saving import FILES, save
from vnnkit.conformance.auditing.scores import Audit, BenchmarkScore, benchmark_scores
from vnnkit.conformance.benchmarks.benchmark import Benchmark, open_benchmarks
from vnnkit.conformance.benchmarks.loader import Loader
from vnnkit.conformance.findings import grouped, some_of
from vnnkit.conformance.running.dispatch import Notify, check_options, outcomes
from vnnkit.conformance.running.task import Settings
from vnnkit.diagnostics import Finding, error, errors
from vnnkit.files import PathLike, check_targets
from vnnkit.kinds import Kind, kind_of
from vnnkit.memory import USUAL_GIGABYTES


def audit(
    results: PathLike,
    benchmark: PathLike,
    output: PathLike | None = None,
    *,
    rules: int | None = None,
    timeout: float | None = None,
    memory: float = USUAL_GIGABYTES,
    reference: bool = True,
    safe_region: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Callable[[int, int, None], None] = lambda *_: None,
    notify: Notify = lambda _: None,
) -> Audit:
    """Judge one tool's results or a field's, on one benchmark or a folder of them, by the `rules` of a year.

    With `reference`, we verify each instance that no witness or certificate settles. `progress` gets the instances
    done and their total. Of a folder of benchmarks, `notify` gets a line as each ends.
    """
    if rules not in (None, *spec.scoring_years()):
        raise error("bad-argument", f"the rules are those of {', '.join(map(str, spec.scoring_years()))}, not {rules}")
    settings = Settings(timeout, safe_region=safe_region, memory=memory)
    is_field = kind_of(benchmark) is Kind.BENCHMARKS
    check_options(settings, jobs)
    benchmarks, findings = open_benchmarks(benchmark)
    field = read_field(Path(results), benchmarks)
    if output is not None:
        _check_output(Path(output), field, benchmarks, is_field)
    report = Audit(
        Path(benchmark).resolve().name if is_field else benchmarks[0].name,
        spec.scoring_rules(rules),
        {fate: field.fates[fate] for fate in FATES},
        [*errors(findings), *grouped(field.findings)],
    )
    if absent := [each.name for each in benchmarks if each.name not in field.entries]:
        message = f"no tool has results on {some_of(absent)}"
        report.findings.append(Finding("unmatched-result", message, str(results), severity="note"))
    done, total = 0, sum(map(len, field.entries.values()))
    for each in (each for each in benchmarks if each.name in field.entries):
        disputes = [
            Dispute(listing, [by_tool[tool] for tool in sorted(by_tool)], report.rules, reference)
            for listing, by_tool in sorted(field.entries[each.name].items(), key=lambda item: item[0].row.line or 0)
        ]
        for _ in _settle(disputes, reference, settings, jobs, scheduler, notify):
            done += 1
            progress(done, total, None)
        scores = _record(report, each, disputes, is_field)
        if is_field:
            notify(_summary(scores))
    report.findings = grouped(report.findings)
    if output is not None:
        save(report, Path(output))
    return report


def _settle(
    disputes: list[Dispute],
    reference: bool,
    settings: Settings,
    jobs: int | None,
    scheduler: str | None,
    notify: Notify,
) -> Iterator[Dispute]:
    """Each dispute, once all that can be known of it is known."""
    loader, unsettled = Loader(), list[Dispute]()
    # In the order of the models, so that each is loaded once.
    for dispute in sorted(disputes, key=lambda dispute: dispute.listing.row.paths):
        dispute.examine(loader, settings.safe_region, jobs)
        if reference and dispute.needs_reference:
            unsettled.append(dispute)
        else:
            yield dispute
    for copy in {dispute.listing.copy.index: dispute.listing.copy for dispute in unsettled}.values():
        by_row = {dispute.listing.row: dispute for dispute in unsettled if dispute.listing.copy is copy}
        with closing(outcomes(copy, list(by_row), settings, jobs, scheduler, notify)) as found:
            for row, outcome in found:
                by_row[row].ours = outcome
                yield by_row[row]


def _record(report: Audit, benchmark: Benchmark, disputes: list[Dispute], is_field: bool) -> list[BenchmarkScore]:
    rows = []
    for dispute in disputes:
        name = _evidence_name(dispute.listing, is_field)
        judgements = dispute.judgements(name)
        if any(each.evidence for each in judgements):
            report.witnesses[name] = dispute.refuting_witness()
        rows += judgements
    scores = benchmark_scores(benchmark.name, len(benchmark.rows), rows)
    report.sizes[benchmark.name] = len(benchmark.rows)
    report.rows += rows
    report.scores += scores
    report.findings += grouped(finding for dispute in disputes for finding in dispute.findings)
    return scores


def _evidence_name(listing: ListedRow, is_field: bool) -> str:
    name = listing.copy.witness_name(listing.row)
    return f"{listing.copy.name}/{name}" if is_field else name


def _check_output(output: Path, field: Field, benchmarks: list[Benchmark], is_field: bool) -> None:
    instances = {listing: by_tool for each in field.entries.values() for listing, by_tool in each.items()}
    witnesses = {output / _evidence_name(listing, is_field) for listing in instances}
    evidence = (entry.evidence for by_tool in instances.values() for entry in by_tool.values())
    check_targets(
        *(output / name for name in FILES),
        *filter(os.path.lexists, sorted(witnesses)),
        inputs=[*field.files, *(each.index for each in benchmarks), *evidence],
    )


def _summary(scores: list[BenchmarkScore]) -> str:
    line = f"{scores[0].benchmark}: " + ", ".join(f"{score.tool} {score.points}" for score in scores)
    return line if all(score.complete for score in scores) else f"{line} (incomplete)"
