"""Finding the tools' results in a folder, and accounting for each of their rows."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path, PurePosixPath
from typing import NamedTuple

from vnnkit.certificate.format import SUFFIX
from vnnkit.conformance.auditing.copies import Copies, ListedRow
from vnnkit.conformance.auditing.editions import Editions, year_of
from vnnkit.conformance.auditing.names import plain, tool_names
from vnnkit.conformance.benchmarks.benchmark import WITNESS_SUFFIX, Benchmark, Row
from vnnkit.conformance.findings import grouped, some_of
from vnnkit.conformance.running.record import RECORD, first_format_witnesses, read_record
from vnnkit.conformance.running.results import RESULTS, Result, read_results
from vnnkit.diagnostics import Finding, VnnkitError, plural
from vnnkit.kinds import read_head
from vnnkit.witness.answers import split_answer

# The competition's runner measures each tool's start-up on these networks, under every benchmark's name.
_START_UP_NETWORKS = ("test_nano", "test_tiny")
FATES = ("counted", "merged", "start-up", "other-benchmark", "unmatched", "unreadable")


@dataclass(frozen=True)
class Entry:
    """A tool's answer. `version` is the copy that its row names, and `evidence` its witness or certificate."""

    tool: str
    listing: ListedRow
    version: str | None
    answer: str
    seconds: float
    evidence: Path | None


@dataclass
class Field:
    """`entries` goes by benchmark, instance and tool. `fates` counts what became of all the rows in `files`."""

    files: list[Path]
    entries: dict[str, dict[ListedRow, dict[str, Entry]]] = field(default_factory=dict)
    fates: Counter[str] = field(default_factory=Counter)
    findings: list[Finding] = field(default_factory=list)


def read_field(path: Path, benchmarks: Iterable[Benchmark]) -> Field:
    """A row that cannot be read or placed is a finding, and the others still count."""
    # A tool's file for all benchmarks repeats the files below it, which come first since the witnesses are there.
    files = sorted(path.rglob(RESULTS), key=lambda file: (-len(file.parts), file)) if path.is_dir() else [path]
    reader = _Reader(Field(files), {benchmark.name: Copies(benchmark) for benchmark in benchmarks})
    groups = {file: reader.groups(file) for file in files}
    groups = {file: by_name for file, by_name in groups.items() if by_name}
    spellings = {file: {*map(plain, by_name), *map(plain, reader.copies)} for file, by_name in groups.items()}
    tools = tool_names(path, spellings)
    names: dict[str, set[str]] = defaultdict(set)
    for file, by_name in groups.items():
        names[tools[file]].update(by_name)
    strangers, batches = list[str](), defaultdict[Copies, list[_Batch]](list)
    for file, by_name in groups.items():
        for name, results in by_name.items():
            copies = reader.named(name) or reader.renamed(name, results, names)
            if copies is None:
                strangers += [name] * len(results)
            else:
                batches[copies].append(_Batch(file, tools[file], results))
    for copies, own in batches.items():
        strangers += reader.place_edition(copies, own)
    found = reader.found
    if strangers:
        found.fates["other-benchmark"] = len(strangers)
        message = f"{plural(len(strangers), 'row')} of other benchmarks, left out: {some_of(strangers)}"
        found.findings.append(Finding("unmatched-result", message, str(path)))
    if not found.entries:
        nothing = Finding("unreadable", f"no {RESULTS} here is about the given benchmarks", str(path))
        raise VnnkitError(*grouped([*found.findings, nothing]))
    return found


class _Batch(NamedTuple):
    """One file's rows on one benchmark."""

    file: Path
    tool: str
    results: list[Result]


class _Reader:
    def __init__(self, found: Field, copies: dict[str, Copies]) -> None:
        self.found, self.copies = found, copies
        self._sources: dict[tuple[str, ListedRow], Path] = {}

    def groups(self, file: Path) -> dict[str, list[Result]]:
        """The file's rows, by the name that they give their benchmark."""
        try:
            results, faults = read_results(file)
        except VnnkitError as fault:
            self.found.findings += fault.findings
            return {}
        self.found.findings += faults
        self.found.fates["unreadable"] += len(faults)
        by_name = defaultdict(list)
        for result in results:
            if PurePosixPath(result.row.paths[0]).name.startswith(_START_UP_NETWORKS):
                copies = self.named(result.benchmark)
                if copies is None or not copies.listings(result):
                    self.found.fates["start-up"] += 1
                    continue
            by_name[result.benchmark if result.benchmark in self.copies else plain(result.benchmark)].append(result)
        return by_name

    def named(self, name: str) -> Copies | None:
        alike = (copies for known, copies in self.copies.items() if plain(known) == plain(name))
        return self.copies.get(name) or next(alike, None)

    def renamed(self, name: str, results: list[Result], names: dict[str, set[str]]) -> Copies | None:
        """The benchmark whose files most of these rows name. `names` has the names that each tool uses.

        Two benchmarks may share files, as in two years. They are different if any tool has results on both.
        """
        beside = [other for used in names.values() if name in used for other in used]
        taken = {copies.main.name for other in beside if (copies := self.named(other))}
        hits = {
            known: sum(bool(copies.listings(result)) for result in results)
            for known, copies in self.copies.items()
            if known not in taken
        }
        best = max(hits, key=hits.__getitem__, default=None)
        return self.copies[best] if best is not None and 2 * hits[best] >= len(results) else None

    def place_edition(self, copies: Copies, batches: list[_Batch]) -> list[str]:
        """Place the rows that are about this edition. Returns the name of the edition of each other row."""
        editions = Editions(copies.main, ((tool, result) for _, tool, results in batches for result in results))
        strangers, years_judged = [], set[str | None]()
        for file, tool, results in batches:
            years = list(map(year_of, results))
            strangers += [f"{year}_{copies.main.name}" for year in years if year in editions.others]
            self._place(file, tool, copies, [each for each in results if year_of(each) not in editions.others])
            # The year in the rows of `run` says nothing of their files.
            if not any(file.parent.glob(RECORD)) and not any(file.parent.glob(f"*/{RECORD}")):
                years_judged |= set(years) - editions.others
        self.found.findings += editions.findings(years_judged)
        return strangers

    def _place(self, file: Path, tool: str, copies: Copies, results: list[Result]) -> None:
        evidence, seen, placed = _Evidence(file.parent, copies.main), set[ListedRow](), []
        for result in results:
            listings = [each for each in copies.listings(result) if copies.instance(each) not in seen]
            if not listings:
                fault = "repeats an earlier one" if copies.listings(result) else f"is no instance of {copies.main.name}"
                self._leave_out(f"this row {fault}", file, result)
                continue
            entry = evidence.entry(tool, listings, result)
            seen.add(instance := copies.instance(entry.listing))
            placed.append((instance, entry, result))
        sources = (self._sources.get((tool, instance), file) for instance, _, _ in placed)
        if not all(source.is_relative_to(file.parent) for source in sources):
            # A second run, such as on the other copy, is scored apart rather than lost.
            tool = f"{tool} ({file.parent.name})"
        for instance, entry, result in placed:
            by_tool = self.found.entries.setdefault(copies.main.name, {}).setdefault(instance, {})
            if tool not in by_tool:
                by_tool[tool], self._sources[tool, instance] = replace(entry, tool=tool), file
                self.found.findings += result.outcome.findings
                self.found.fates["counted"] += 1
            elif by_tool[tool].answer == entry.answer:
                self.found.fates["merged"] += 1
            else:
                self._leave_out(f"this row contradicts {self._sources[tool, instance]}, which counts", file, result)

    def _leave_out(self, message: str, file: Path, result: Result) -> None:
        self.found.findings.append(Finding("unmatched-result", message, str(file), result.row.line))
        self.found.fates["unmatched"] += 1


class _Evidence:
    """The witnesses and certificates of one file's rows: beside it, or below it in `<year>_<benchmark>`."""

    def __init__(self, folder: Path, benchmark: Benchmark) -> None:
        below = [each for each in sorted(folder.iterdir()) if plain(each.name) == plain(benchmark.name)]
        self._folder = folder
        self._dated = {each.name[:4]: each for each in below if each.is_dir() and each.name[:4].isdigit()}
        is_first_format = read_record(folder).get("format") == 1
        self._first_format = first_format_witnesses(benchmark) if is_first_format else {}

    def entry(self, tool: str, listings: list[ListedRow], result: Result) -> Entry:
        listing, answer, evidence = listings[0], result.outcome.answer, None
        if answer == "unsat":
            evidence = self._first_of([listing.copy.stem(listing.row) + SUFFIX], result)
        elif answer == "sat":
            evidence = self._first_of(self._witness_names(*listing), result)
            if evidence and result.version is None and len(listings) > 1:
                version = _version_of_witness(evidence)
                listing = next((each for each in listings if each.copy.version == version), listing)
        return Entry(tool, listing, result.version, answer, result.outcome.seconds, evidence)

    def _witness_names(self, copy: Benchmark, row: Row) -> list[str]:
        """Ours come first, since they tell apart instances whose witnesses the scorer would confuse."""
        ours = self._first_format.get(row) or copy.witness_name(row)
        prefixed = f"{PurePosixPath(row.paths[-1]).parent.name}_{row.label}"
        names = [ours, prefixed + WITNESS_SUFFIX, copy.label(row) + WITNESS_SUFFIX]
        return [each for name in names for each in (name, name.removesuffix(".gz"))]

    def _first_of(self, names: list[str], result: Result) -> Path | None:
        own = self._dated.get(year_of(result) or "")
        folders = [own] if own else self._dated.values()
        paths = (folder / name for folder in (*folders, self._folder) for name in names)
        return next(filter(os.path.isfile, paths), None)


def _version_of_witness(path: Path) -> str:
    head = read_head(path)
    return "1.0" if head[split_answer(head)[1] :].lstrip().startswith(b"(") else "2.0"
