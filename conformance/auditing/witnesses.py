"""Judging a witness by one year's rules."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np

from vnnkit.diagnostics import Finding, VnnkitError, errors
from vnnkit.files import read_source
from vnnkit.instance import Instance
from vnnkit.query.forms.linear import LinearForm, linear_form
from vnnkit.query.tree import Array, Role
from vnnkit.spec import ScoringRules
from vnnkit.witness.formats import Assignment, read_assignment
from vnnkit.witness.judge import accept, judge

# The scorers of 2024 and 2025 do not compare outputs that are all written smaller than this.
_NEGLIGIBLE = 1e-6


@dataclass(frozen=True)
class Ruling:
    """`verdict` is as in `validate`. `fault` says why the scorer gives no points, if it gives none.

    `is_solution` holds whatever the rules: the inputs satisfy the query on onnxruntime, with no slack.
    """

    verdict: str
    fault: str | None = None
    remark: str = ""
    is_solution: bool = False

    @property
    def refutes(self) -> bool:
        """In the scorer's eyes."""
        return self.verdict == "valid" and self.fault is None


class WitnessJudge:
    """For one instance. Raises VnnkitError if the instance, and not the witness, is at fault."""

    def __init__(self, instance: Instance, rules: ScoringRules) -> None:
        self._instance, self._rules = instance, rules

    def rule_on(self, witness: Path | None) -> Ruling:
        if witness is None:
            return Ruling("malformed", "there is no witness file")
        try:
            assignment = read_assignment(read_source(witness), self._instance)
        except VnnkitError as fault:
            return Ruling("malformed", fault.findings[0].message)
        try:
            return self._replayed(assignment)
        except VnnkitError as fault:
            if fault.findings[0].code != "runtime-refusal":
                raise
            # The model ran when the instance was opened, so these inputs are at fault.
            return Ruling("invalid", fault.findings[0].message)

    def _replayed(self, assignment: Assignment) -> Ruling:
        bad_form = _first_message(assignment.warnings)
        if self._rules.written_outputs:
            verdict, fault_text, remark = self._as_written(assignment)
            is_solution = accept(self._instance, assignment.values) is not None
            return Ruling(verdict, bad_form or fault_text, remark, is_solution)
        validation = judge(self._instance, assignment.values)
        remark = _first_message([each for each in validation.findings if each.code == "within-tolerance"]) or ""
        fault_text = _first_message(errors(validation.findings))
        return Ruling(validation.verdict, fault_text or bad_form, remark, validation.verdict == "valid")

    @cached_property
    def _form(self) -> LinearForm:
        return linear_form(self._instance.query)

    def _as_written(self, assignment: Assignment) -> tuple[str, str | None, str]:
        """The written numbers must meet the query, and the written outputs must be close to the replayed ones."""
        tensors, rules = self._instance.query.numbered_tensors, self._rules
        point = np.concatenate([assignment.values.get(each.name, np.full(each.size, np.nan)) for each in tensors])
        if not np.isfinite(point).all():
            return "invalid", f"the rules of {rules.year} need a value for every output", ""
        values = self._instance.replay(assignment.values)
        replayed = np.concatenate([values[each.name].ravel() for each in tensors if each.role is not Role.INPUT])
        written = point[self._instance.query.input_count :]
        largest = np.abs(written).max()
        relative_error = np.abs(written - replayed).max() / largest if largest >= _NEGLIGIBLE else 0.0
        if not relative_error <= rules.output_error:
            return "invalid", f"the written outputs differ from the model's by {relative_error:.3g} of the largest", ""
        if not satisfies(self._form, point, rules.tolerance):
            return "invalid", f"the written values miss the query by more than {rules.tolerance:g}", ""
        if relative_error > 0 or not satisfies(self._form, point, 0.0):
            return "within-tolerance", None, "the written values need the tolerance"
        return "valid", None, ""


def satisfies(form: LinearForm, point: Array, tolerance: float) -> bool:
    """Whether all inequalities of some alternative hold at the point, each within the tolerance."""
    inputs, boxes = point[: form.input_count], form.boxes
    above = _below(boxes.lower - tolerance, inputs, boxes.lower_strict)
    below = _below(inputs, boxes.upper + tolerance, boxes.upper_strict)
    in_box = np.asarray((above & below).all(axis=1))
    row_of_entry = np.repeat(np.arange(len(form.rhs)), np.diff(form.entry_starts))
    sums = np.bincount(row_of_entry, form.coefficients * point[form.variables], len(form.rhs))
    failing = ~_below(sums, form.rhs + tolerance, form.strict)
    alternative_of_row = np.repeat(np.arange(len(form)), np.diff(form.row_starts))
    failures = np.bincount(alternative_of_row[failing], minlength=len(form))
    return bool((in_box[form.box_of] & (failures == 0)).any())


def _below(left: Array, right: Array, strict: Array) -> Array:
    return np.where(strict, left < right, left <= right)


def _first_message(findings: list[Finding]) -> str | None:
    return findings[0].message if findings else None
