"""Trying a tool on one case."""

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from vnnkit.conformance.running.results import Outcome
from vnnkit.conformance.running.tools import Tool
from vnnkit.conformance.suite.cases import QUERY, Case
from vnnkit.diagnostics import SourceText, errors
from vnnkit.witness.judge import Validation, validate

STATUSES = ("passed", "undecided", "refused", "failed")


@dataclass(frozen=True)
class Trial:
    """`undecided` and `refused` are honest. The `fault` of `failed` is in the `answer`, `witness` or `exit-code`.

    If refusals count as failures, their fault is `refusal`. `folder` is where a random failure is saved.
    """

    case: str
    expected: str
    answer: str
    status: str
    reason: str = ""
    fault: str | None = None
    folder: str | None = None

    @property
    def cause(self) -> str:
        """The reason without its numbers, so that it is equal for trials that end alike."""
        return re.sub(r"-?\d[\d.e+-]*", "0", self.reason)


def try_case(tool: Tool, case: Case, timeout: float, lenient: bool = False) -> Trial:
    """If `lenient`, a `sat` against an `unsat` is no failure where its witness is within the tolerance."""
    with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
        folder = Path(scratch, "suite")
        models = case.write(folder)
        is_lone = tool.has_scripts and len(models) == 1
        outcome = tool.ask(folder, QUERY, {"" if is_lone else name: path for name, path in models.items()}, timeout)
        case.write(folder)  # The tool may have changed the files.
        # An exit code must not hide a wrong answer.
        if outcome.printed and case.verdict != "error":
            trial = _judged(case, outcome.printed, folder, models, lenient, tool.has_scripts)
            if trial.status == "failed":
                return trial
        return _judged(case, outcome, folder, models, lenient, tool.has_scripts)


def _judged(
    case: Case, outcome: Outcome, folder: Path, models: dict[str, str], lenient: bool, through_scripts: bool
) -> Trial:
    passed = Trial(case.name, case.verdict, outcome.answer, "passed")
    if outcome.answer == "error":
        return _on_refusal(passed, outcome, through_scripts)
    if outcome.answer in ("unknown", "timeout") and case.verdict != "error":
        return replace(passed, status="undecided")
    if outcome.answer != case.verdict:
        if lenient and outcome.answer == "sat" and _validation(outcome, folder, models).ok:
            return replace(passed, status="undecided", reason="its witness is within the tolerance")
        return replace(passed, status="failed", reason=_why(case), fault="answer")
    if outcome.answer == "sat" and not (validation := _validation(outcome, folder, models)).ok:
        reason = f"bad witness: {errors(validation.findings)[0].message}"
        return replace(passed, status="failed", reason=reason, fault="witness")
    return passed


def _on_refusal(passed: Trial, outcome: Outcome, through_scripts: bool) -> Trial:
    reason = outcome.findings[0].message
    if not (outcome.exit_code > 0 or through_scripts):
        reason = f"{reason}; a refusal exits with a code above 0"
        return replace(passed, status="failed", reason=reason, fault="exit-code")
    return passed if passed.expected == "error" else replace(passed, status="refused", reason=reason)


def _why(case: Case) -> str:
    return case.why or (f"the rule `{case.rule}` is broken" if case.rule else f"a solution is {dict(case.witness)}")


def _validation(outcome: Outcome, folder: Path, models: dict[str, str]) -> Validation:
    networks = {name: folder / path for name, path in models.items()}
    return validate(SourceText("witness", outcome.witness or b""), folder / QUERY, networks)
