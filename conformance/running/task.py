"""One instance to decide, and who can decide it."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Protocol

from vnnkit.conformance.benchmarks.benchmark import Benchmark, Row
from vnnkit.conformance.running.results import Outcome
from vnnkit.diagnostics import error
from vnnkit.files import locate, read_bytes
from vnnkit.kinds import INDEX
from vnnkit.memory import USUAL_GIGABYTES


@dataclass(frozen=True)
class Settings:
    """`timeout` caps each row's own. Without a `tool`, our verifier decides, with the other options."""

    timeout: float | None = None
    tool: str | None = None
    method: str = "auto"
    attack: bool = True
    safe_region: bool = False
    proofs: bool = False
    memory: float = USUAL_GIGABYTES


@dataclass(frozen=True)
class Task:
    """`benchmark` is only asked for its name and files."""

    benchmark: Benchmark
    row: Row
    seconds: float
    jobs: int = 1

    def _unpacked_row(self) -> Row:
        """Paths lose their `.gz`, unless the row also names the file without it."""
        paths = self.row.paths
        plain = [path.removesuffix(".gz") for path in paths]
        return self.row.with_paths(old if new in paths else new for old, new in zip(paths, plain, strict=True))

    def files(self) -> dict[str, bytes]:
        """Everything that the instance needs, unpacked, by its path in the scratch folder."""
        from vnnkit.model.load import external_files

        paths = self._unpacked_row().paths
        files = {new: read_bytes(self.benchmark.file(old)) for old, new in zip(self.row.paths, paths, strict=True)}
        for path in paths[:-1]:
            for location in external_files(files[path]):
                beside = str(PurePosixPath(path).parent / location)
                files[beside] = _read_weights(self.benchmark.file(beside))
        return files

    @contextmanager
    def unpacked(self, files: Mapping[str, bytes]) -> Iterator["Task"]:
        """The same task in a scratch folder that has these files."""
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch:
            folder = Path(scratch, self.benchmark.name)
            for path, data in files.items():
                (folder / path).parent.mkdir(parents=True, exist_ok=True)
                (folder / path).write_bytes(data)
            yield replace(self, benchmark=Benchmark(folder / INDEX, ()), row=self._unpacked_row())


def _read_weights(path: Path) -> bytes:
    """Raw numbers may start like gzip data, so only the name says whether they are packed."""
    if locate(path) != path:
        return read_bytes(path)
    try:
        return path.read_bytes()
    except OSError as fault:
        raise error("external-data", f"cannot read these weights: {fault.strerror}", path) from None


class Solver(Protocol):
    def decide(self, task: Task) -> Outcome:
        """May raise VnnkitError, which costs this task alone."""

    def close(self) -> None:
        """Kill whatever is running, and start nothing more. May be called from any thread."""
