"""The competition's `results.csv`."""

import re
from dataclasses import dataclass
from pathlib import Path

from vnnkit import spec
from vnnkit.conformance.benchmarks.benchmark import Row, is_heading, read_networks
from vnnkit.diagnostics import Finding, VnnkitError
from vnnkit.kinds import VERSIONS
from vnnkit.tables import Sheet, format_rows, read_sheet
from vnnkit.witness.answers import ANSWERS, answer_of

RESULTS = "results.csv"
# The competition's runner has words of its own, and its scorer looks only at how a word starts.
_STARTS = {
    **{word: word for word in ANSWERS},
    **dict.fromkeys(("timed-out", "run_instance_timeout", "prepare_instance_timeout"), "timeout"),
    **dict.fromkeys(("no_result_in_file", "prepare_instance_error"), "error"),
}
_MOST_SECONDS = 1e12


@dataclass(frozen=True)
class Outcome:
    """`answer` is a word of a result file. `findings` has warnings, and the reason for an `error`.

    `printed` is what a tool answered before it exited with an error.
    """

    answer: str
    seconds: float = 0.0
    preparation: float = 0.0
    witness: bytes | None = None
    findings: tuple[Finding, ...] = ()
    log: bytes = b""
    exit_code: int = 0
    certificate: bytes | None = None
    printed: "Outcome | None" = None


@dataclass(frozen=True)
class Result:
    """`version` is the copy of the benchmark that was run, where that is known."""

    benchmark: str
    row: Row
    outcome: Outcome
    version: str | None = None

    def line(self) -> str:
        """With the paths that the files would have on a node of the competition, which is what its scorer reads."""
        folder = f"vnncomp{spec.scoring_rules().year}_benchmarks/benchmarks/{self.benchmark}/{self.version}"
        row, outcome = self.row.with_paths(f"{folder}/{path}" for path in self.row.paths), self.outcome
        name = re.sub(r"^[-=+@#\s]", "_", self.benchmark)  # Neither a formula nor a comment.
        preparation, seconds = f"{outcome.preparation:.3f}", f"{outcome.seconds:.3f}"
        return format_rows([(name, row.network, row.query, preparation, outcome.answer, seconds)])


def read_results(path: Path) -> tuple[list[Result], list[Finding]]:
    """The rows that can be read, and a finding for each other row."""
    sheet, results, faults = read_sheet(path), list[Result](), list[Finding]()
    for line, cells in sheet.rows():
        if is_heading(cells) and not results:
            continue
        try:
            results.append(_result(sheet, line, cells))
        except VnnkitError as fault:
            faults.append(fault.findings[0])
    if not results and not faults and (first := next(sheet.rows(), None)):
        faults += sheet.error(first[0], "no row of this file names a network or a property").findings
    return results, faults


def _result(sheet: Sheet, line: int, cells: list[str]) -> Result:
    if len(cells) < 6 or (len(cells) > 6 and answer_of(cells[4]) is None):
        raise sheet.error(line, f"a row of results has 6 cells, and this has {len(cells)}")
    try:
        row = Row(read_networks(cells[1]), cells[2].replace("\\", "/"), line=line)
    except ValueError:
        raise sheet.error(line, "the second cell is neither a path nor a list of names with paths") from None
    word, findings = cells[4].lower() or "unknown", []
    answer = answer_of(word) or next((_STARTS[start] for start in _STARTS if word.startswith(start)), None)
    if answer is None:
        message = f"`{cells[4][:40]}` is not a result, and counts as an error"
        findings.append(Finding("csv-row", message, sheet.name, line, severity="warning"))
    if len(cells) > 6:
        message = "this row has more than 6 cells; as in the scorer, the sixth counts as its time"
        findings.append(Finding("csv-row", message, sheet.name, line, severity="warning"))
    preparation, seconds = sheet.number(cells[3]), sheet.number(cells[5])
    # A run that never started has -1 seconds.
    least = 0 if answer in ("sat", "unsat") else -1
    if preparation is None or seconds is None or not least <= seconds < _MOST_SECONDS:
        raise sheet.error(line, "the fourth and sixth cells are numbers of seconds")
    outcome = Outcome(answer or "error", max(seconds, 0.0), preparation, findings=tuple(findings))
    version = next((part for part in reversed(row.query.split("/")) if part in VERSIONS), None)
    return Result(cells[0], row, outcome, version)
