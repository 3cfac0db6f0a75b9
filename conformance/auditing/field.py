"""Finding the tools' results in a folder, and the instance that each of their rows is about."""

from dataclasses import dataclass
from pathlib import Path

from vnnkit.conformance.benchmarks.benchmark import VERSIONS, Benchmark, Row
from vnnkit.conformance.running.results import RESULTS, Result, read_results
from vnnkit.diagnostics import Finding, VnnkitError, error


@dataclass(frozen=True)
class Entry:
    tool: str
    answer: str
    seconds: float
    witness: Path


def read_field(path: Path, benchmark: Benchmark) -> tuple[dict[Row, list[Entry]], list[Finding]]:
    """The entries for each row that has any. One tool's unreadable file is a finding, and the others still count."""
    files = sorted(path.rglob(RESULTS), key=lambda file: (-len(file.parts), file)) if path.is_dir() else [path]
    by_names: dict[tuple[str, ...], list[Row]] = {}
    for row in benchmark.rows:
        by_names.setdefault(_names(row), []).append(row)
    entries: dict[Row, dict[str, Entry]] = {row: {} for row in benchmark.rows}
    findings: list[Finding] = []
    for file in files:
        try:
            results = _about(benchmark, read_results(file), by_names)
        except VnnkitError as fault:
            findings += fault.findings
            continue
        tool, seen = _tool_of(file, [benchmark.name, *(result.benchmark for result in results[:1])]), set()
        for result in results:
            rows = [row for row in _matches(result.row, by_names) if row not in seen]
            if not rows:
                message = "this row is no instance of the benchmark, or repeats one"
                findings.append(Finding("unmatched-result", message, str(file), result.row.line))
            for row in rows[:1]:
                seen.add(row)
                findings += result.outcome.findings
                witness = file.parent / benchmark.witness_name(row)
                witness = witness if witness.exists() else witness.with_suffix("")
                # A tool's file for all benchmarks repeats the rows of the files below it.
                entries[row].setdefault(tool, Entry(tool, result.outcome.answer, result.outcome.seconds, witness))
    if not any(entries.values()):
        raise (
            VnnkitError(*findings)
            if findings
            else error("unreadable", f"no {RESULTS} here is about this benchmark", path)
        )
    return {row: [found[tool] for tool in sorted(found)] for row, found in entries.items() if found}, findings


def _names(row: Row) -> tuple[str, ...]:
    return tuple(path.rpartition("/")[2] for path in row.paths)


def _matches(listed: Row, by_names: dict[tuple[str, ...], list[Row]]) -> list[Row]:
    """Results name files from wherever the tool ran, so one path ends in the other. The longest match wins."""
    rows = [
        row
        for row in by_names.get(_names(listed), [])
        if all(
            f"/{a}".endswith(f"/{b}") or f"/{b}".endswith(f"/{a}") for a, b in zip(listed.paths, row.paths, strict=True)
        )
    ]
    longest = max(rows, key=lambda row: (row.paths == listed.paths, sum(map(len, row.paths))), default=None)
    return [row for row in rows if longest and row.paths == longest.paths]


def _about(benchmark: Benchmark, results: list[Result], by_names: dict[tuple[str, ...], list[Row]]) -> list[Result]:
    """A file may cover many benchmarks, under other names than the folder's."""
    groups: dict[str, list[Result]] = {}
    for result in results:
        groups.setdefault(result.benchmark, []).append(result)
    hits = {name: sum(bool(_matches(result.row, by_names)) for result in group) for name, group in groups.items()}
    best = max(groups, key=lambda name: (hits[name] > 0, name == benchmark.name, hits[name]), default="")
    return groups[best] if hits.get(best) else []


def _tool_of(file: Path, benchmark_names: list[str]) -> str:
    """The nearest folder that is not named after the benchmark or a version."""
    if file.name != RESULTS:
        return file.name.partition(".")[0]
    for folder in file.resolve().parents:
        name = folder.name.lstrip("0123456789").removeprefix("_") if folder.name[:4].isdigit() else folder.name
        if name not in (*benchmark_names, *VERSIONS):
            return folder.name
    return file.name
