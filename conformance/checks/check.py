"""`check`: holding models, queries and benchmarks to the standard."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vnnkit.conformance.checks.queries import check_query
from vnnkit.diagnostics import Finding, VnnkitError, error, errors, plural
from vnnkit.files import PathLike, locate, plain_name
from vnnkit.query.analysis.theories import logic
from vnnkit.query.query import Query

if TYPE_CHECKING:
    import onnx

    from vnnkit.instance import Networks

PROFILES = ("table", "vnncomp")
QUERY_SUFFIXES = (".vnnlib", ".smt2", ".smt")


@dataclass
class Report:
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
) -> Report:
    """Check models, queries, benchmark folders, or folders of benchmarks. Queries are bound to `networks`, if given.

    For benchmarks, `generate` runs their `generate_properties.py`, and `probe` tries whether all instances are trivial.
    """
    if profile not in (None, *PROFILES):
        raise error("bad-argument", f"the profile must be one of {', '.join(PROFILES)}, not {profile}")
    kinds = [kind_of(subject) for subject in subjects]
    if networks is not None and "query" not in kinds:
        raise error("bad-argument", "`--network` goes with a query")
    if (generate or probe) and "benchmark" not in kinds:
        raise error("bad-argument", "`--generate` and `--probe` go with a benchmark's folder")
    report = Report()
    for subject, kind in zip(subjects, kinds, strict=True):
        if kind == "query":
            _check_instance(subject, networks, profile, report)
        elif kind == "model":
            _check_model(subject, profile or "table", report)
        else:
            from vnnkit.conformance.checks.benchmarks import check_folder

            findings, described = check_folder(Path(str(subject)), profile or "vnncomp", generate, probe)
            report.findings += findings
            report.subjects |= described
    report.findings = list(dict.fromkeys(report.findings))
    return report


def kind_of(subject: object) -> str:
    """`query`, `benchmark` or `model`. A pipe is read as a query."""
    if not isinstance(subject, str | Path) and not hasattr(subject, "__fspath__"):
        return "query" if isinstance(subject, Query) else "model"
    path = locate(subject)
    suffix = plain_name(path).suffix.lower()
    if not path.exists():
        raise error("unreadable", "there is no such file or folder", path)
    if path.is_dir() or suffix == ".csv":
        return "benchmark"
    return "query" if suffix in (*QUERY_SUFFIXES, ".txt") or not path.is_file() else "model"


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
            name: _check_model(each, model_profile, report, declared and declared_shape(declared, name))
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
