"""The folder that `certify` writes, and resumes from.

`certify.json` says whose results these are. `progress.jsonl` gains a line for each sample that is finished, once its
evidence is in place. Of several lines for one sample, the last counts.
"""

import base64
import hashlib
import io
import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any

import numpy as np

from vnnkit.conformance.running.folder import earlier_results
from vnnkit.diagnostics import error
from vnnkit.files import check_targets, read_bytes, write_bytes, write_text
from vnnkit.query.tree import Array
from vnnkit.robustness.results import EVIDENCE, Counterexample, Doubt, SampleResult
from vnnkit.robustness.work import Finished

RECORD, JOURNAL, NETWORK = "certify.json", "progress.jsonl", "network.onnx"
PAGE, RESULTS, RADII, CHECKSUMS = "report.html", "results.csv", "radii.csv", "SHA256SUMS"

_FORMAT = 1
_FILES = (RECORD, JOURNAL, NETWORK, PAGE, RESULTS, RADII, CHECKSUMS)


def check_folder(path: Path, inputs: Iterable[object]) -> None:
    """Raise unless all of the folder's files can be written, without replacing an input."""
    check_targets(*(path / name for name in _FILES), *_evidence_in(path), inputs=inputs)


def _evidence_in(path: Path) -> list[Path]:
    return sorted((path / EVIDENCE).glob("sample-*"))


class CertifyFolder:
    """`identity` is all that the results depend on. Radii, time and memory are not: more of them only adds results."""

    def __init__(self, path: Path, identity: Mapping[str, Any]) -> None:
        self.path = path
        self._record = json.dumps({"format": _FORMAT, **identity}, indent=2) + "\n"

    def open(self, network: bytes, overwrite: bool) -> dict[int, SampleResult]:
        """The results that are there already, by sample."""
        record = self.path / RECORD
        is_ours = record.is_file() and read_bytes(record) == self._record.encode()
        earlier = [path for name in _FILES if (path := self.path / name).exists()] + _evidence_in(self.path)
        if earlier and not is_ours and not overwrite:
            raise earlier_results(self.path)
        known = self._read_journal() if is_ours and not overwrite else {}
        # The record goes last, so that no interruption leaves it beside other results.
        write_text(self.path / JOURNAL, "".join(map(_line, known.values())))
        for path in (self.path / name for name in (PAGE, RESULTS, RADII, CHECKSUMS)):
            if path.exists() and not known:
                write_text(path, "")
        self.keep_only(known.values())
        write_bytes(self.path / NETWORK, network)
        write_text(record, self._record)
        return known

    def _read_journal(self) -> dict[int, SampleResult]:
        """A sample is done again if its line is cut short, or its evidence is gone."""
        known = {}
        for line in read_bytes(self.path / JOURNAL).splitlines() if (self.path / JOURNAL).is_file() else ():
            with suppress(ValueError, TypeError, KeyError, AttributeError, EOFError):
                result = _result(json.loads(line))
                known[result.sample] = result
        return {row: each for row, each in known.items() if all((self.path / name).is_file() for name in each.files)}

    def add(self, finished: Finished) -> None:
        for name, data in finished.files.items():
            write_bytes(self.path / name, data)
        try:
            with (self.path / JOURNAL).open("a", encoding="utf-8") as stream:
                stream.write(_line(finished.result))
        except OSError as fault:
            raise error("unwritable", f"cannot write this file: {fault.strerror}", self.path / JOURNAL) from None

    def keep_only(self, results: Iterable[SampleResult]) -> None:
        """Remove the evidence that better results have replaced."""
        wanted = {self.path / name for result in results for name in result.files}
        for path in _evidence_in(self.path):
            if path not in wanted:
                path.unlink()

    def write_checksums(self, results: Iterable[SampleResult]) -> dict[str, str]:
        """In the form that `sha256sum --check` reads. Returns the hashes of the files that the page lists."""
        listed = (NETWORK, RESULTS, RADII)
        names = [*listed, *(name for result in results for name in result.files)]
        write_text(self.path / CHECKSUMS, "".join(f"{file_hash(self.path / name)}  {name}\n" for name in names))
        return {name: file_hash(self.path / name) for name in (*listed, CHECKSUMS)}


def file_hash(path: Path) -> str:
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def _line(result: SampleResult) -> str:
    entry = {field.name: getattr(result, field.name) for field in fields(result)}
    entry["doubts"] = list(result.open_doubts.items())
    if found := result.counterexample:
        entry["counterexample"] = [_packed(np.asarray(part)) for part in found]
    return json.dumps(entry) + "\n"


def _result(entry: dict[str, Any]) -> SampleResult:
    entry["doubts"] = {epsilon: Doubt(*doubt) for epsilon, doubt in entry["doubts"]}
    entry["uncertified"] = entry["uncertified"] and Doubt(*entry["uncertified"])
    entry["failure"] = None  # The sample is tried again.
    if entry["counterexample"]:
        inputs, distance, *outputs = map(_unpacked, entry["counterexample"])
        entry["counterexample"] = Counterexample(inputs, float(distance), *outputs)
    return SampleResult(**entry)


def _packed(array: Array) -> str:
    np.save(stream := io.BytesIO(), array)
    return base64.b64encode(stream.getvalue()).decode()


def _unpacked(packed: str) -> Array:
    return np.asarray(np.load(io.BytesIO(base64.b64decode(packed))))
