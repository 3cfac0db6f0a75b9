"""Judging a witness: the original query's tree, on the original model, through onnxruntime."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from vnnkit import markup, spec
from vnnkit.cores import usable_cores
from vnnkit.diagnostics import Finding, SourceText, VnnkitError
from vnnkit.files import PathLike, read_source
from vnnkit.instance import Instance, Networks, open_instance
from vnnkit.query.evaluate import Evaluation, Failure
from vnnkit.query.printer import describe, element_names
from vnnkit.query.query import Query
from vnnkit.query.tree import Array, Role
from vnnkit.witness.formats import Assignment, format_assignment, read_assignment, read_serialised
from vnnkit.witness.replay import Replay

_MOST_FAILURES = 10


@dataclass(frozen=True)
class CheckedWitness(Replay):
    """Values of every tensor that satisfy the query with no slack. Only `accept` makes one."""

    def __str__(self) -> str:
        return format_assignment(self.query, self.values)


def accept(instance: Instance, inputs: Mapping[str, Array]) -> CheckedWitness | None:
    values = instance.replay(inputs)
    finite = all(np.isfinite(values[name]).all() for name in inputs)
    if not finite or not Evaluation(instance.query, values).holds():
        return None
    return CheckedWitness(instance.query, values, _shapes(instance))


def _shapes(instance: Instance) -> dict[str, tuple[int, ...]]:
    return {name: link.shape for name, link in instance.links.items()}


@dataclass(frozen=True)
class Validation:
    """`verdict` is `valid`, `within-tolerance`, `invalid` or `malformed`.

    `margin` is how far the first failing assertion is from holding, and `replay` is the run of the witness.
    `evidence` is `witness`, or `certificate`: a valid one confirms `unsat`, and its `margin` is an open leaf's bound.
    """

    verdict: str
    findings: tuple[Finding, ...]
    margin: float | None = None
    replay: Replay | None = field(default=None, repr=False)
    evidence: str = "witness"

    @property
    def values(self) -> Mapping[str, Array]:
        """The replayed tensors."""
        return self.replay.values if self.replay else {}

    @property
    def ok(self) -> bool:
        return self.verdict in ("valid", "within-tolerance")

    def to_json(self) -> dict[str, Any]:
        findings = [finding.to_json() for finding in self.findings]
        details = {"margin": self.margin, "class": self.replay and self.replay.winner, "findings": findings}
        return {"verdict": self.verdict, "evidence": self.evidence, **details}

    def _repr_html_(self) -> str:
        shown = self.replay._repr_html_() if self.replay else ""
        return markup.headline(self.verdict, f"the {self.evidence}") + markup.findings(self.findings) + shown


Result = PathLike | SourceText | CheckedWitness | Mapping[str, Array]


def validate(
    result: Result,
    query: PathLike | Query,
    networks: Networks,
    *,
    safe_region: bool = False,
    jobs: int | None = None,
    progress: Callable[[str], None] = lambda _: None,
) -> Validation:
    """Judge a result file, a folder of `.pb` files or arrays by tensor, as the VNN-COMP 2026 scorer does.

    Or check a certificate, on `jobs` cores. `progress` then gets a line now and then.
    """
    from vnnkit.witness.certificates import is_certificate

    instance = open_instance(query, networks, safe_region)
    if isinstance(result, str | os.PathLike) and is_certificate(result):
        return judge_certificate(instance, result, jobs=jobs, progress=progress)
    return judge(instance, result)


def judge_certificate(
    instance: Instance,
    path: PathLike,
    *,
    jobs: int | None = None,
    progress: Callable[[str], None] = lambda _: None,
    stop: Callable[[], bool] = bool,
) -> Validation:
    """Raises `StoppedError` once `stop` returns true."""
    from vnnkit.witness.certificates import first_fault, read_certificate

    try:
        certificate = read_certificate(path)
    except VnnkitError as fault:
        if fault.findings[0].code == "unreadable":
            raise
        return Validation("malformed", (*instance.warnings, *fault.findings), evidence="certificate")
    if (found := first_fault(instance, certificate, str(path), jobs or usable_cores(), progress, stop)) is None:
        return Validation("valid", instance.warnings, evidence="certificate")
    return Validation("invalid", (*instance.warnings, found[0]), found[1], evidence="certificate")


def judge(instance: Instance, result: Result) -> Validation:
    try:
        assignment = _read(result, instance)
    except VnnkitError as fault:
        if fault.findings[0].code == "unreadable":
            raise
        return Validation("malformed", (*instance.warnings, *fault.findings))
    query, values = instance.query, instance.replay(assignment.values)
    findings = [*instance.warnings, *assignment.warnings, *_differences(query, assignment, values)]
    replay = Replay(query, values, _shapes(instance))
    if not (failures := _failures(Evaluation(query, values))):
        return Validation("valid", tuple(findings), replay=replay)
    beyond = _failures(Evaluation(query, values, spec.scoring_rules().tolerance))
    for failure in beyond or failures:
        what = describe(query, failure.comparison) if failure.comparison else "this assertion"
        code = "assertion-fails" if beyond else "within-tolerance"
        findings.append(query.source.finding(code, failure.at, f"{what} fails by {failure.margin:.3g}"))
    margin = (beyond or failures)[0].margin
    return Validation("invalid" if beyond else "within-tolerance", tuple(findings), margin, replay)


def _failures(evaluation: Evaluation) -> list[Failure]:
    return [failure for _, failure in zip(range(_MOST_FAILURES), evaluation.failures(), strict=False)]


def _read(result: Result, instance: Instance) -> Assignment:
    if isinstance(result, CheckedWitness):
        result = result.values
    if isinstance(result, Mapping):
        values = {name: np.asarray(array, np.float64).ravel() for name, array in result.items()}
        for tensor in instance.query.tensors:
            if (tensor.role is Role.INPUT or tensor.name in values) and len(values.get(tensor.name, ())) != tensor.size:
                raise VnnkitError(Finding("malformed-witness", f"{tensor.name} needs {tensor.size} values"))
        return Assignment(values)
    if not isinstance(result, SourceText) and Path(result).is_dir():
        return read_serialised(result, instance.query)
    return read_assignment(result if isinstance(result, SourceText) else read_source(result), instance)


def _differences(query: Query, assignment: Assignment, values: Mapping[str, Array]) -> list[Finding]:
    """Written outputs do not count, but wrong ones suggest that the tool ran another network."""
    findings = []
    for tensor in query.tensors:
        if tensor.role is not Role.INPUT and (written := assignment.values.get(tensor.name)) is not None:
            replayed = values[tensor.name].astype(np.float64).ravel()
            differs = ~np.isclose(written, replayed, rtol=1e-4, atol=1e-5) & ~np.isnan(written)
            if differs.any():
                index = int(differs.argmax())
                name = element_names(tensor, query.generation)[index]
                message = f"{name} is written as {written[index]:.7g}, but the model gives {replayed[index]:.7g}"
                findings.append(Finding("outputs-differ", message))
    return findings
