"""An audit's folder: the page, the same facts as JSON and CSV, and the witnesses that refute an `unsat`."""

import json
from collections.abc import Sequence
from pathlib import Path

from vnnkit.conformance.auditing.report import format_report
from vnnkit.conformance.auditing.scores import Audit
from vnnkit.files import write_bytes, write_text
from vnnkit.tables import format_rows

PAGE = "report.html"
FILES = (PAGE, "audit.json", "ranking.csv", "scores.csv", "rows.csv")
_FORMULA_STARTS = tuple("=+-@\t\r")


def save(audit: Audit, folder: Path) -> None:
    for name, witness in audit.witnesses.items():
        write_bytes(folder / name, witness)
    tables = [_format_table(audit.ranking()), _format_table(audit.scores), _format_table(audit.rows)]
    texts = [format_report(audit), json.dumps(audit.to_json(), indent=1) + "\n", *tables]
    for name, text in zip(FILES, texts, strict=True):
        # A file's name may hold bytes that are not UTF-8.
        write_text(folder / name, text.encode(errors="backslashreplace").decode())


def _format_table(records: Sequence[object]) -> str:
    return format_rows([list(vars(records[0])), *(list(map(_cell, vars(each).values())) for each in records)])


def _cell(value: object) -> object:
    """A spreadsheet must not take a name for a formula."""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, str) and value.startswith(_FORMULA_STARTS):
        return f"'{value}"
    return value
