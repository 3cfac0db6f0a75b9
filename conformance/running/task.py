"""One instance to decide, and who can decide it."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Protocol

from vnnkit.conformance.benchmarks.benchmark import INDEX, Benchmark, Row
from vnnkit.conformance.running.results import Outcome
from vnnkit.files import read_bytes, write_bytes


@dataclass(frozen=True)
class Settings:
    """`timeout` caps each row's own. Without a `tool`, our verifier decides, with the other options."""

    timeout: float | None = None
    tool: str | None = None
    method: str = "auto"
    attack: bool = True
    safe_region: bool = False


@dataclass(frozen=True)
class Task:
    """`benchmark` is only asked for its name and files."""

    benchmark: Benchmark
    row: Row
    seconds: float
    jobs: int = 1

    def files(self) -> dict[str, bytes]:
        """Everything that the instance needs, unpacked, by its path in the benchmark."""
        from vnnkit.model.load import external_files

        files = {path: read_bytes(self.benchmark.file(path)) for path in self.row.paths}
        for path in self.row.paths[:-1]:
            for location in external_files(files[path]):
                beside = str(PurePosixPath(path).parent / location)
                files[beside] = read_bytes(self.benchmark.file(beside))
        return files

    @contextmanager
    def unpacked(self, files: Mapping[str, bytes]) -> Iterator["Task"]:
        """The same task in a scratch folder that has these files."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch, self.benchmark.name)
            for path, data in files.items():
                write_bytes(folder / path, data)
            yield replace(self, benchmark=Benchmark(folder / INDEX, ()))


class Solver(Protocol):
    def decide(self, task: Task) -> Outcome:
        """May raise VnnkitError, which costs this task alone."""

    def close(self) -> None:
        """Kill whatever is running. May be called from any thread."""
