"""One benchmark's folder of results, from which a killed run resumes."""

import fcntl
import json
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from vnnkit.certificate.format import SUFFIX
from vnnkit.conformance.benchmarks.benchmark import Benchmark, Row
from vnnkit.conformance.benchmarks.matching import Matcher
from vnnkit.conformance.running.record import RECORD, Record, first_format_witnesses, read_record
from vnnkit.conformance.running.results import RESULTS, Outcome, Result, read_results
from vnnkit.diagnostics import VnnkitError, error
from vnnkit.files import check_targets, read_bytes, write_bytes, write_text


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Make the folder, and keep other runs out of it. The lock ends with the process, however that ends."""
    try:
        folder.mkdir(parents=True, exist_ok=True)
        descriptor = os.open(folder, os.O_RDONLY)
    except OSError as fault:
        raise error("unwritable", f"cannot write this folder: {fault.strerror}", folder) from None
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            hint = "wait for it to end, or choose another folder"
            raise error("earlier-results", "another run is writing to this folder", folder, hint=hint) from None
        yield
    finally:
        os.close(descriptor)


def earlier_results(folder: Path) -> VnnkitError:
    hint = "choose another folder, or pass --overwrite"
    return error("earlier-results", "this folder holds results of other files or options", folder, hint=hint)


class ResultsFolder:
    """A row is appended only after its witness or certificate is in place. Making one changes no file."""

    def __init__(self, path: Path, benchmark: Benchmark, record: Record, overwrite: bool) -> None:
        self.path, self.benchmark, self._record = path, benchmark, record
        self._results = path / RESULTS
        self.done: dict[Row, Result] = {}
        self._is_first_format = read_record(path).get("format") == 1
        own = {each for row in benchmark.rows for each in (self._witness(row), self._certificate(row), self._log(row))}
        self._existing = sorted(each for each in own if os.path.lexists(each))
        check_targets(self._results, path / RECORD, *self._existing, inputs=[benchmark.index, *record.files])
        self._resumes = not overwrite and self._results.is_file() and record.agrees_with(path)
        is_taken = any(each.is_file() and each.stat().st_size for each in (self._results, *self._existing))
        if is_taken and not self._resumes and not overwrite:
            raise earlier_results(path)

    def open(self, proofs: bool) -> None:
        """Fill `done` with the results that stand: not an error, nor an `unsat` without a wanted certificate."""
        if self._resumes:
            if self._is_first_format:
                self._rename_witnesses()
            for row, outcome in self._saved():
                lacks_proof = proofs and outcome.answer == "unsat" and not self._certificate(row).exists()
                if outcome.answer != "error" and not lacks_proof:
                    self.done[row] = self._result(row, outcome)
        self.sort()
        if not self._resumes:
            for path in self._existing:
                path.unlink()
        write_text(self.path / RECORD, json.dumps(self._record.content, indent=2) + "\n")

    def _saved(self) -> Iterator[tuple[Row, Outcome]]:
        """A line that was cut short is dropped."""
        text = read_bytes(self._results)
        write_bytes(self._results, text[: text.rfind(b"\n") + 1])
        results, faults = read_results(self._results)
        if faults:
            raise VnnkitError(*faults)
        matcher, seen = Matcher(self.benchmark), set[Row]()
        for result in results:
            if row := next((row for row in matcher.rows(result.row) if row not in seen), None):
                seen.add(row)
                yield row, result.outcome

    def _rename_witnesses(self) -> None:
        for row, name in first_format_witnesses(self.benchmark).items():
            if (self.path / name).exists() and not self._witness(row).exists():
                (self.path / name).rename(self._witness(row))

    def _witness(self, row: Row) -> Path:
        return self.path / self.benchmark.witness_name(row)

    def _certificate(self, row: Row) -> Path:
        return self.path / f"{self.benchmark.stem(row)}{SUFFIX}"

    def _log(self, row: Row) -> Path:
        return self.path / "logs" / f"{self.benchmark.stem(row)}.txt"

    def _result(self, row: Row, outcome: Outcome) -> Result:
        light = replace(outcome, witness=None, certificate=None, printed=None, log=b"")
        return Result(self.benchmark.name, row, light, self.benchmark.version_of(row))

    def add(self, row: Row, outcome: Outcome) -> Result:
        files = {self._witness(row): outcome.witness, self._certificate(row): outcome.certificate}
        for path, data in (files | {self._log(row): outcome.log}).items():
            if data:
                write_bytes(path, data)
        self.done[row] = result = self._result(row, outcome)
        try:
            with self._results.open("ab") as stream:
                stream.write(result.line().encode())
        except OSError as fault:
            raise error("unwritable", f"cannot write this file: {fault.strerror}", self._results) from None
        return result

    def results(self) -> list[Result]:
        return [self.done[row] for row in self.benchmark.rows if row in self.done]

    def sort(self) -> None:
        """Put `results.csv` in the benchmark's order, in which the scorer compares tools."""
        write_text(self._results, "".join(result.line() for result in self.results()))
