"""All the work on one sample, in a form that can be sent to another process or machine."""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple

from vnnkit.conformance.benchmarks.question import Question, SampleQuestion
from vnnkit.diagnostics import VnnkitError
from vnnkit.query.printer import format_query
from vnnkit.query.query import Query
from vnnkit.query.translate import to_first_generation
from vnnkit.query.tree import Array
from vnnkit.robustness.results import Doubt, SampleResult
from vnnkit.robustness.search import SampleSearch, deserves_retry, needs_deciding
from vnnkit.verifier.verdict import Unsat
from vnnkit.verifier.verify import verify
from vnnkit.witness.formats import format_assignment

# A certificate takes the search once more, and then its own writing.
_CERTIFYING_SHARE = 3


@dataclass(frozen=True)
class Plan:
    """`timeout` is for each radius of each sample, and once more for a sample's search of its `radius`."""

    epsilons: tuple[float, ...]
    radius: bool
    timeout: float
    proofs: bool

    def is_done(self, result: SampleResult) -> bool:
        undecided = any(needs_deciding(result, epsilon, self.timeout) for epsilon in self.epsilons)
        return not (undecided or self.needs_bisecting(result) or self.needs_certificate(result))

    def needs_bisecting(self, result: SampleResult) -> bool:
        return self.radius and not result.misclassified and result.searched < self.timeout

    def needs_certificate(self, result: SampleResult) -> bool:
        is_missing = result.certified != result.proved
        return self.proofs and is_missing and deserves_retry(result.uncertified, self.timeout)


class SampleTask(NamedTuple):
    """`result` is what is known already, and `jobs` the cores to use."""

    values: Array
    expected: Array | None
    result: SampleResult
    jobs: int


class Finished(NamedTuple):
    """`files` has the new evidence, by its names in the result."""

    result: SampleResult
    files: dict[str, bytes]


def examine(question: Question, plan: Plan, task: SampleTask, stop: Callable[[], bool] = bool) -> Finished:
    started = time.monotonic()
    asked = question.at(task.values, task.expected)
    search = SampleSearch(asked, task.result, task.jobs, stop=stop)
    search.decide(plan.epsilons, plan.timeout)
    if plan.needs_bisecting(search.result):
        search.bisect(plan.timeout)
    result, files = search.result, {}
    if search.witness is not None and result.violation_files is not None:
        query = _first_generation(search.witness.query)
        files[result.violation_files.query] = _query_text(query, result.sample, result.violated)
        files[result.violation_files.answer] = format_assignment(query, search.witness.values).encode()
    if result.proved != task.result.proved:
        result = replace(result, uncertified=None)
    if plan.needs_certificate(result):
        result, certificate = _certified(asked, result, plan, task.jobs, stop)
        files |= certificate
    return Finished(replace(result, seconds=result.seconds + time.monotonic() - started), files)


def failed(task: SampleTask, reason: str) -> Finished:
    """The work ended without an answer."""
    return Finished(replace(task.result, failure=Doubt(reason, 0.0, is_error=True)), {})


def _first_generation(query: Query) -> Query:
    """1.0 is the version that most tools read, and the only one that can state an L1 ball."""
    return to_first_generation(query, False, {})


def _query_text(query: Query, sample: int, epsilon: float | None) -> bytes:
    return f"; Does an input within {epsilon} of sample {sample} break the claim?\n{format_query(query)}".encode()


def _certified(
    asked: SampleQuestion, result: SampleResult, plan: Plan, jobs: int, stop: Callable[[], bool]
) -> Finished:
    """A certificate for the proved radius or, failing that, for the largest of the smaller ones that were asked."""
    radii = {epsilon for epsilon in (*plan.epsilons, result.proved or 0.0) if result.at(epsilon) == "proved"}
    result = replace(result, uncertified=None)
    for epsilon in sorted(radii, reverse=True):
        if result.certified is not None and epsilon <= result.certified:
            break
        query = _first_generation(asked.query(epsilon))
        certificate = _certificate(asked, query, plan.timeout, result.memory, jobs, stop)
        if isinstance(certificate, Doubt):
            result = replace(result, uncertified=result.uncertified or certificate)
            continue
        result = replace(result, certified=epsilon)
        assert result.proof_files is not None
        names, text = result.proof_files, _query_text(query, result.sample, epsilon)
        return Finished(result, {names.query: text, names.answer: certificate})
    return Finished(result, {})


def _certificate(
    asked: SampleQuestion, query: Query, seconds: float, memory: float, jobs: int, stop: Callable[[], bool]
) -> bytes | Doubt:
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        path, allowed = Path(scratch, "certificate"), _CERTIFYING_SHARE * seconds
        try:
            verdict = verify(
                query, asked.shared.model, timeout=allowed, memory=memory, jobs=jobs, stop=stop, proof=path
            )
        except VnnkitError as fault:
            return Doubt(fault.findings[0].message, seconds, is_error=True)
        if not isinstance(verdict, Unsat):
            return Doubt(verdict.meaning, seconds)
        return Doubt(verdict.uncertified, seconds) if verdict.uncertified else path.read_bytes()
