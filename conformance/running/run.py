"""`run`: deciding a benchmark, or a folder of them, into the files that the competition's scorer reads."""

from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vnnkit import spec
from vnnkit.conformance.benchmarks.benchmark import Benchmark, open_benchmarks
from vnnkit.conformance.findings import grouped
from vnnkit.conformance.running.dispatch import Notify, check_options, outcomes
from vnnkit.conformance.running.folder import ResultsFolder, earlier_results, locked
from vnnkit.conformance.running.record import RECORD, Record, tool_files
from vnnkit.conformance.running.results import RESULTS, Result
from vnnkit.conformance.running.task import Settings
from vnnkit.conformance.running.tools import find_tool
from vnnkit.diagnostics import Finding, errors
from vnnkit.files import PathLike, check_targets, read_bytes, write_bytes
from vnnkit.kinds import Kind, kind_of
from vnnkit.markup import Displayed
from vnnkit.memory import USUAL_GIGABYTES

Progress = Callable[[int, int, Result | None], None]
# The findings on rows that a run repeats, grouped, among its own.
REMARKS_ON_ROWS = ("no-certificate", "undecided")


@dataclass(frozen=True)
class BenchmarkRun(Displayed):
    """A result for each row, in the benchmarks' order. `resumed` of them were in the folder already."""

    results: list[Result]
    resumed: int
    findings: tuple[Finding, ...]

    @property
    def counts(self) -> Counter[str]:
        return Counter(result.outcome.answer for result in self.results)

    @property
    def ok(self) -> bool:
        return not self.counts["error"] and not errors(self.findings)

    def to_json(self) -> dict[str, Any]:
        rows = [
            {
                "benchmark": result.benchmark,
                "network": result.row.network,
                "property": result.row.query,
                "result": result.outcome.answer,
                "seconds": result.outcome.seconds,
                "findings": [finding.to_json() for finding in result.outcome.findings],
            }
            for result in self.results
        ]
        findings = [finding.to_json() for finding in self.findings]
        return {"ok": self.ok, "counts": self.counts, "resumed": self.resumed, "rows": rows, "findings": findings}


def run(
    benchmark: PathLike,
    output: PathLike,
    *,
    timeout: float | None = None,
    memory: float = USUAL_GIGABYTES,
    jobs: int | None = None,
    method: str = "auto",
    attack: bool = True,
    safe_region: bool = False,
    proofs: bool = False,
    tool: PathLike | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Progress = lambda *_: None,
    notify: Notify = lambda _: None,
) -> BenchmarkRun:
    """Write `results.csv` and the witnesses, and with `proofs` the certificates.

    Of a folder of benchmarks, each gets a folder `<year>_<name>` in `output`, and `notify` gets a line as it ends.
    `progress` gets the rows done, their total, and the newest result.
    """
    program, code = _find(tool, scheduler)
    settings = Settings(timeout, program, method, attack, safe_region, proofs, memory)
    check_options(settings, jobs)
    output, is_field = Path(output), kind_of(benchmark) is Kind.BENCHMARKS
    benchmarks, findings = open_benchmarks(benchmark)
    with ExitStack() as locks:
        locks.enter_context(locked(output))
        folders = []
        for each in benchmarks:
            path = output / f"{spec.scoring_rules().year}_{each.name}" if is_field else output
            if is_field:
                locks.enter_context(locked(path))
            folders.append(ResultsFolder(path, each, Record(each, settings, code), overwrite))
        if is_field:
            _clear_merged(output, benchmarks, overwrite)
        for folder in folders:
            folder.open(proofs)
        done = resumed = sum(len(folder.done) for folder in folders)
        total = sum(len(each.rows) for each in benchmarks)
        progress(done, total, None)
        for folder in folders:
            rows = [row for row in folder.benchmark.rows if row not in folder.done]
            with closing(outcomes(folder.benchmark, rows, settings, jobs, scheduler, notify)) as found:
                for row, outcome in found:
                    done += 1
                    progress(done, total, folder.add(row, outcome))
            folder.sort()
            if is_field:
                counts = Counter(result.outcome.answer for result in folder.results())
                notify(f"{folder.benchmark.name}: " + ", ".join(f"{counts[word]} {word}" for word in sorted(counts)))
        if is_field:
            write_bytes(output / RESULTS, _merged(output))
    results = [result for folder in folders for result in folder.results()]
    remarks = (each for result in results for each in result.outcome.findings if each.code in REMARKS_ON_ROWS)
    return BenchmarkRun(results, resumed, tuple(grouped([*findings, *remarks])))


def _find(tool: PathLike | None, scheduler: str | None) -> tuple[str | None, list[Path]]:
    """The tool's program, and its files. On a cluster, it is the workers that have the tool."""
    if tool is None:
        return None, []
    if scheduler and not Path(tool).exists():
        return str(tool), []
    return str(find_tool(tool)), tool_files(tool)


def _merged(output: Path) -> bytes:
    """The scorer reads one file for all of a tool's benchmarks."""
    return b"".join(map(read_bytes, sorted(output.glob(f"{spec.scoring_rules().year}_*/{RESULTS}"))))


def _clear_merged(output: Path, benchmarks: list[Benchmark], overwrite: bool) -> None:
    """It would be stale while the run lasts. It goes unasked only if each of its rows is also in a folder below."""
    merged = output / RESULTS
    check_targets(merged, inputs=[each.index for each in benchmarks])
    if merged.exists():
        if not overwrite and not set(read_bytes(merged).splitlines()) <= set(_merged(output).splitlines()):
            raise earlier_results(output)
        merged.unlink()
        (output / RECORD).unlink(missing_ok=True)
