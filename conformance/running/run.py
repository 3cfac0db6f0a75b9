"""`run`: deciding a whole benchmark into a folder of results, from which a killed run resumes."""

import hashlib
import json
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from vnnkit.conformance.benchmarks.benchmark import Benchmark, Row, open_benchmark
from vnnkit.conformance.running.dispatch import Notify, check_options, outcomes
from vnnkit.conformance.running.results import RESULTS, Outcome, Result, read_results
from vnnkit.conformance.running.task import Settings
from vnnkit.conformance.running.tools import find_tool
from vnnkit.diagnostics import Finding, VnnkitError, error
from vnnkit.files import PathLike, locate, read_bytes, write_bytes, write_text

_RECORD = "run.json"
_RECORD_FORMAT = 1

Progress = Callable[[int, int, Result | None], None]


@dataclass(frozen=True)
class Run:
    """A result for each row, in the benchmark's order. `resumed` of them were in the folder already."""

    results: list[Result]
    resumed: int
    findings: tuple[Finding, ...]

    @property
    def counts(self) -> Counter[str]:
        return Counter(result.outcome.answer for result in self.results)

    @property
    def ok(self) -> bool:
        return not self.counts["error"]

    def to_json(self) -> dict[str, Any]:
        rows = [
            {
                "network": result.row.network,
                "property": result.row.query,
                "result": outcome.answer,
                "seconds": outcome.seconds,
            }
            | {"findings": [finding.to_json() for finding in outcome.findings]}
            for result in self.results
            for outcome in [result.outcome]
        ]
        findings = [finding.to_json() for finding in self.findings]
        return {"ok": self.ok, "counts": self.counts, "resumed": self.resumed, "rows": rows, "findings": findings}


def run(
    benchmark: PathLike,
    output: PathLike,
    *,
    timeout: float | None = None,
    jobs: int | None = None,
    method: str = "auto",
    attack: bool = True,
    safe_region: bool = False,
    tool: PathLike | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress = lambda *_: None,
    notify: Notify = lambda _: None,
) -> Run:
    """Write `results.csv` and the witnesses. `progress` gets the rows done, their total, and the newest result."""
    # On a cluster, it is the workers that have the tool.
    found = None if tool is None else str(tool) if scheduler and not Path(tool).exists() else str(find_tool(str(tool)))
    settings = Settings(timeout, found, method, attack, safe_region)
    check_options(settings, jobs)
    opened = open_benchmark(benchmark)
    folder = _Folder(Path(output), opened)
    done = folder.open(settings, overwrite)
    resumed, total = len(done), len(opened.rows)
    progress(resumed, total, None)
    with closing(
        outcomes(opened, [row for row in opened.rows if row not in done], settings, jobs, scheduler, notify)
    ) as found_outcomes:
        for row, outcome in found_outcomes:
            done[row] = folder.add(row, outcome)
            progress(len(done), total, done[row])
    results = [done[row] for row in opened.rows]
    write_text(folder.results, "".join(result.line() for result in results))
    return Run(results, resumed, opened.findings)


class _Folder:
    """A row is appended only after its witness is in place. `run.json` says whose results these are."""

    def __init__(self, path: Path, benchmark: Benchmark) -> None:
        self._path, self._benchmark, self.results = path, benchmark, path / RESULTS

    def open(self, settings: Settings, overwrite: bool) -> dict[Row, Result]:
        record = {"format": _RECORD_FORMAT, "benchmark": self._digest(), "settings": asdict(settings)}
        text, witnesses = json.dumps(record, indent=2) + "\n", [self._witness(row) for row in self._benchmark.rows]
        is_ours = (self._path / _RECORD).is_file() and read_bytes(self._path / _RECORD) == text.encode()
        if is_ours and self.results.is_file() and not overwrite:
            return self._resume()
        earlier = [path for path in (self.results, *witnesses) if path.is_file() and path.stat().st_size]
        if earlier and not overwrite:
            hint = "choose another folder, or pass --overwrite"
            raise error("earlier-results", "this folder holds results of other files or options", self._path, hint=hint)
        write_text(self.results, "")
        for path in witnesses:
            path.unlink(missing_ok=True)
        write_text(self._path / _RECORD, text)
        return {}

    def _digest(self) -> str:
        digest = hashlib.sha256(repr([(row.networks, row.query, row.timeout) for row in self._benchmark.rows]).encode())
        for path in sorted({path for row in self._benchmark.rows for path in row.paths}):
            with suppress(OSError, VnnkitError), locate(self._benchmark.file(path)).open("rb") as stream:
                digest.update(hashlib.file_digest(stream, "sha256").digest())
        return digest.hexdigest()

    def _resume(self) -> dict[Row, Result]:
        """A line that was cut short is dropped."""
        saved = read_bytes(self.results)
        write_bytes(self.results, saved[: saved.rfind(b"\n") + 1])
        waiting: dict[tuple[str, ...], list[Result]] = {}
        for result in read_results(self.results):
            waiting.setdefault(result.row.paths, []).append(result)
        return {
            row: replace(waiting[row.paths].pop(0), row=row) for row in self._benchmark.rows if waiting.get(row.paths)
        }

    def _witness(self, row: Row) -> Path:
        return self._path / self._benchmark.witness_name(row)

    def add(self, row: Row, outcome: Outcome) -> Result:
        if outcome.witness:
            write_bytes(self._witness(row), outcome.witness)
        if outcome.log:
            write_bytes(self._path / "logs" / f"{self._benchmark.labels[row.paths]}.txt", outcome.log)
        result = Result(self._benchmark.name, row, replace(outcome, witness=None, log=b""))
        try:
            with self.results.open("ab") as stream:
                stream.write(result.line().encode())
        except OSError as fault:
            raise error("unwritable", f"cannot write this file: {fault.strerror}", self.results) from None
        return result
