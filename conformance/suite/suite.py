"""`suite`: holding a solver to the cases in `cases/`, with its witnesses and exit codes."""

import tempfile
import tomllib
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import onnx.parser

from vnnkit.conformance.running.results import Outcome
from vnnkit.conformance.running.tools import Tool
from vnnkit.diagnostics import SourceText, error, errors
from vnnkit.files import PathLike, new_folder, write_bytes, write_text
from vnnkit.tables import format_rows
from vnnkit.witness.judge import validate

QUERY = "query.vnnlib"
STATUSES = ("passed", "undecided", "refused", "failed")


@dataclass(frozen=True)
class Case:
    """`cases/README.md` describes the fields."""

    name: str
    version: str = ""
    query: str = ""
    models: Mapping[str, str] = field(default_factory=dict)
    verdict: str = ""
    witness: Mapping[str, list[float]] = field(default_factory=dict)
    why: str = ""
    rule: str = ""
    line: int | None = None
    column: int | None = None
    files: Mapping[str, Any] = field(default_factory=dict)
    command: str = ""

    def write(self, folder: Path) -> dict[str, str]:
        """Returns the model's file for each network."""
        models = {name: f"{name}.onnx" for name in self.models}
        files = {QUERY: self.query} if self.query else {}
        for path, content in (
            files | {models[name]: {"onnx": text} for name, text in self.models.items()} | dict(self.files)
        ).items():
            write_bytes(folder / path, _content(content))
        return models


def _content(content: Any) -> bytes:
    if isinstance(content, str):
        return content.encode()
    return (
        bytes.fromhex(content["hex"])
        if "hex" in content
        else onnx.parser.parse_model(content["onnx"]).SerializeToString()
    )


def cases() -> list[Case]:
    return [
        Case(f"{path.stem}/{name}", **fields)
        for path in sorted(Path(__file__).parent.with_name("cases").glob("*.toml"))
        for name, fields in tomllib.loads(path.read_text(encoding="utf-8")).items()
    ]


def export_suite(folder: PathLike) -> None:
    """Each case as a folder of ordinary files, and `expected.csv`."""
    with new_folder(folder) as scratch:
        rows = [("case", "verdict", "rule", "line", "column")]
        for case in cases():
            case.write(scratch / case.name)
            rows.append((case.name, case.verdict, case.rule, str(case.line or ""), str(case.column or "")))
        write_text(scratch / "expected.csv", format_rows(rows))


@dataclass(frozen=True)
class Trial:
    """`undecided` and `refused` are honest. `failed` is a wrong answer, a bad witness or a wrong exit code."""

    case: str
    expected: str
    answer: str
    status: str
    reason: str = ""


@dataclass(frozen=True)
class SuiteRun:
    trials: list[Trial]

    @property
    def ok(self) -> bool:
        return all(trial.status != "failed" for trial in self.trials)

    @property
    def counts(self) -> dict[str, int]:
        return {status: sum(trial.status == status for trial in self.trials) for status in STATUSES}

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "counts": self.counts, "cases": [asdict(trial) for trial in self.trials]}


def suite(
    tool: PathLike,
    *,
    version: str | None = None,
    only: str = "",
    timeout: float = 20.0,
    progress: Callable[[int, int, Trial], None] = lambda *_: None,
) -> SuiteRun:
    """Run the cases that have a verdict, are of that version, and have `only` in their names."""
    solver, trials = Tool(str(tool)), []
    chosen = [
        case for case in cases() if case.verdict and only.lower() in case.name and version in (None, case.version)
    ]
    if not chosen or not timeout > 0:
        raise error("bad-argument", "no case is chosen, or the timeout is not positive")
    for trial in _trials(solver, chosen, timeout):
        trials.append(trial)
        progress(len(trials), len(chosen), trial)
    return SuiteRun(trials)


def _trials(solver: Tool, chosen: list[Case], timeout: float) -> Iterator[Trial]:
    for case in chosen:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch, "suite")
            models = case.write(folder)
            lone = solver.has_scripts and len(models) == 1
            outcome = solver.ask(folder, QUERY, {"" if lone else name: path for name, path in models.items()}, timeout)
            # The tool may have changed the files.
            case.write(folder)
            yield Trial(
                case.name, case.verdict, outcome.answer, *judge_outcome(case, outcome, folder, solver.has_scripts)
            )


def judge_outcome(case: Case, outcome: Outcome, folder: Path, through_scripts: bool = False) -> tuple[str, str]:
    """The status, and the reason for it."""
    if outcome.answer == "error":
        reason = outcome.findings[0].message
        if not (outcome.exit_code > 0 or through_scripts):
            return "failed", f"{reason}; a refusal exits with a code above 0"
        return ("passed", "") if case.verdict == "error" else ("refused", reason)
    if outcome.answer in ("unknown", "timeout") and case.verdict != "error":
        return "undecided", ""
    if outcome.answer != case.verdict:
        return "failed", case.why or (
            f"the rule `{case.rule}` is broken" if case.rule else f"a solution is {dict(case.witness)}"
        )
    if outcome.answer == "sat":
        models = {name: folder / f"{name}.onnx" for name in case.models}
        validation = validate(SourceText("witness", outcome.witness or b""), folder / QUERY, models)
        if not validation.ok:
            return "failed", f"bad witness: {errors(validation.findings)[0].message}"
    return "passed", ""
