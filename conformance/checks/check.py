"""`check`: holding models, queries, benchmarks and tools to the standard."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vnnkit.conformance.checks.queries import check_query
from vnnkit.conformance.findings import errors_first
from vnnkit.diagnostics import Finding, VnnkitError, error, errors, plural
from vnnkit.files import PathLike
from vnnkit.kinds import INDEX, RUN_SCRIPT, Kind, benchmarks_in, is_path, kind_of
from vnnkit.markup import Displayed
from vnnkit.query.analysis.theories import logic
from vnnkit.query.query import Query

if TYPE_CHECKING:
    import onnx

    from vnnkit.instance import Networks

PROFILES = ("table", "vnncomp")
Progress = Callable[[int, int], None]


@dataclass
class Report(Displayed):
    """`subjects` says what each checked thing is, and `logics` has the logic of each query that was named."""

    findings: list[Finding] = field(default_factory=list)
    subjects: dict[str, str] = field(default_factory=dict)
    logics: dict[str, str] = field(default_factory=dict)

    @property
    def ok(self) -> bool:
        return not errors(self.findings)

    def to_json(self) -> dict[str, Any]:
        findings = [finding.to_json() for finding in self.findings]
        return {"ok": self.ok, "findings": findings, "subjects": self.subjects, "logics": self.logics}


def check(
    *subjects: "PathLike | Query | onnx.ModelProto",
    networks: "Networks | None" = None,
    profile: str | None = None,
    generate: bool = False,
    probe: bool = False,
    progress: Progress = lambda *_: None,
    finished: Callable[[Report], None] = lambda _: None,
) -> Report:
    """Check models, queries, benchmarks, folders of benchmarks, or tools. Queries are bound to `networks`, if given.

    For benchmarks, `generate` runs their `generate_properties.py`, and `probe` tries whether all instances are trivial.
    `progress` gets the rows done and their total. Of a folder of benchmarks, `finished` gets each one's report.
    """
    if profile not in (None, *PROFILES):
        raise error("bad-argument", f"the profile must be one of {', '.join(PROFILES)}, not {profile}")
    kinds = [_kind(subject) for subject in subjects]
    if networks is not None and Kind.QUERY not in kinds:
        raise error("bad-argument", "`--network` goes with a query")
    if (generate or probe) and {Kind.BENCHMARK, Kind.BENCHMARKS}.isdisjoint(kinds):
        raise error("bad-argument", "`--generate` and `--probe` go with a benchmark's folder")
    report = Report()
    for subject, kind in zip(subjects, kinds, strict=True):
        if kind is Kind.QUERY:
            _check_instance(subject, networks, profile, report)
        elif kind is Kind.MODEL:
            _check_model(subject, profile or "table", report)
        elif kind is Kind.TOOL:
            from vnnkit.conformance.checks.tools import check_tool

            report.findings += check_tool(Path(str(subject)))
            report.subjects[str(subject)] = "a tool's scripts"
        else:
            for part in _check_benchmarks(Path(str(subject)), profile or "vnncomp", generate, probe, progress):
                report.findings += part.findings
                report.subjects |= part.subjects
                if kind is Kind.BENCHMARKS:
                    finished(part)
    report.findings = errors_first(dict.fromkeys(report.findings))
    return report


def _kind(subject: Any) -> Kind:
    if is_path(subject):
        return kind_of(subject)
    return Kind.QUERY if isinstance(subject, Query) else Kind.MODEL


def _check_benchmarks(path: Path, profile: str, generate: bool, probe: bool, progress: Progress) -> Iterator[Report]:
    from vnnkit.conformance.checks.benchmarks import check_benchmark, count_rows

    roots = list(benchmarks_in(path)) if path.is_dir() else [path]
    if not roots:
        yield Report([Finding("layout", f"there is no {INDEX} or {RUN_SCRIPT} in this folder or below it", str(path))])
    done, total = count(1), sum(map(count_rows, roots))
    for root in roots:
        yield Report(*check_benchmark(root, profile, generate, probe, lambda: progress(next(done), total)))


def _raise_unreadable(findings: Iterable[Finding]) -> None:
    if unreadable := [finding for finding in findings if finding.code == "unreadable"]:
        raise VnnkitError(*unreadable)


def _check_model(source: Any, profile: str | None, report: Report, shape_hint: tuple[int, ...] | None = None) -> Any:
    from vnnkit.conformance.checks.models import check_model, describe_model
    from vnnkit.converters.networks import open_network

    model, findings = check_model(source, profile, partial(open_network, shape_hint=shape_hint))
    _raise_unreadable(findings)
    report.findings += findings
    if model is not None:
        report.subjects[model.name] = describe_model(model)
    return model


def _check_instance(source: Any, networks: "Networks | None", profile: str | None, report: Report) -> None:
    query, findings, declared = check_query(source, profile, lint=networks is None)
    _raise_unreadable(findings)
    report.findings += findings
    if networks is not None:
        from vnnkit.conformance.checks.models import check_fit
        from vnnkit.instance import declared_shape

        given = networks if isinstance(networks, Mapping) else {"": networks}
        model_profile = profile or ("table" if declared is not None and declared.generation == 1 else None)
        models = {
            name: _check_model(each, model_profile, report, declared_shape(declared, name) if declared else None)
            for name, each in given.items()
        }
        if declared is not None:
            bound, findings = check_fit(declared, models, profile, lint=query is not None)
            query = query and bound
            report.findings += findings
    if query is not None:
        report.logics[query.source.name] = theories = logic(query)
        sizes = f"{plural(query.input_count, 'input')}, {plural(query.variable_count - query.input_count, 'output')}"
        report.subjects[query.source.name] = f"VNN-LIB {query.version}, {sizes}, logic {theories}"
