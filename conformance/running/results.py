"""The competition's `results.csv`."""

import re
from dataclasses import dataclass
from pathlib import Path

from vnnkit.conformance.benchmarks.benchmark import Row, is_heading, read_networks
from vnnkit.diagnostics import Finding
from vnnkit.tables import format_rows, inert_path, read_sheet
from vnnkit.witness.answers import ANSWERS, answer_of

RESULTS = "results.csv"
# The competition's runner has words of its own, and its scorer looks only at how a word starts.
_STARTS = {
    **{word: word for word in ANSWERS},
    **dict.fromkeys(("timed-out", "run_instance_timeout", "prepare_instance_timeout"), "timeout"),
    **dict.fromkeys(("no_result_in_file", "prepare_instance_error"), "error"),
}


@dataclass(frozen=True)
class Outcome:
    """`answer` is a word of a result file. `findings` has warnings, and the reason for an `error`."""

    answer: str
    seconds: float = 0.0
    preparation: float = 0.0
    witness: bytes | None = None
    findings: tuple[Finding, ...] = ()
    log: bytes = b""
    exit_code: int = 0


@dataclass(frozen=True)
class Result:
    benchmark: str
    row: Row
    outcome: Outcome

    def line(self) -> str:
        name, row, outcome = re.sub(r"^[-=+@\s]", "_", self.benchmark), self.row, self.outcome
        seconds = [f"{value:.3f}" for value in (outcome.preparation, outcome.seconds)]
        return format_rows([(name, row.network, inert_path(row.query), seconds[0], outcome.answer, seconds[1])])


def read_results(path: Path) -> list[Result]:
    sheet, results = read_sheet(path), list[Result]()
    for line, cells in sheet.rows():
        if is_heading(cells) and not results:
            continue
        if len(cells) != 6:
            raise sheet.error(line, f"a row of results has 6 cells, and this has {len(cells)}")
        preparation, seconds = sheet.number(cells[3]), sheet.number(cells[5])
        if preparation is None or seconds is None or not 0 <= seconds < 1e12:
            raise sheet.error(line, "the fourth and sixth cells are numbers of seconds")
        try:
            row = Row(read_networks(cells[1]), cells[2].replace("\\", "/"), line=line)
        except ValueError:
            raise sheet.error(line, "the second cell is neither a path nor a list of names with paths") from None
        word, findings = cells[4].lower(), []
        answer = answer_of(word) or next((_STARTS[start] for start in _STARTS if word.startswith(start)), None)
        if answer is None:
            message = f"`{cells[4][:40]}` is not a result, and counts as an error"
            findings.append(Finding("csv-row", message, sheet.name, line, severity="warning"))
        results.append(
            Result(cells[0], row, Outcome(answer or "error", seconds, preparation, findings=tuple(findings)))
        )
    return results
