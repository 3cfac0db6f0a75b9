"""Checks of a benchmark that run something: its generator, or our verifier."""

import hashlib
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from vnnkit import spec
from vnnkit.conformance.benchmarks.benchmark import Benchmark, read_benchmark
from vnnkit.conformance.benchmarks.loader import Loader
from vnnkit.conformance.processes import ProcessGroup
from vnnkit.diagnostics import Finding, VnnkitError, error
from vnnkit.files import read_bytes
from vnnkit.kinds import GENERATOR, INDEX

_SEED, _OTHER_SEEDS = 0, range(1, 9)
_PROBE_SECONDS = 2.0


@contextmanager
def generated(root: Path, findings: list[Finding]) -> Iterator[Path | None]:
    """A scratch copy in which the generator has run. Reports one that fails, or that does not follow its seed."""
    with tempfile.TemporaryDirectory() as scratch:
        first, other = Path(scratch, "first", root.resolve().name), Path(scratch, "other", root.resolve().name)
        try:
            digest = _generate(root, first, _SEED)
            if _generate(root, other, _SEED) != digest:
                findings.append(
                    Finding("generator", "one seed gives different files on two runs", str(root / GENERATOR))
                )
            elif all(_generate(root, other, seed) == digest for seed in _OTHER_SEEDS):
                findings.append(Finding("generator", "other seeds give the same files", str(root / GENERATOR)))
            failed = False
        except VnnkitError as fault:
            findings.append(Finding("generator", fault.findings[0].message, str(root / GENERATOR)))
            failed = True
        yield None if failed else first


def _generate(root: Path, copy: Path, seed: int) -> bytes:
    """A digest of the instances that a fresh copy makes."""
    if not (root / GENERATOR).is_file():
        raise error("generator", "there is no such file")
    shutil.rmtree(copy, ignore_errors=True)
    shutil.copytree(root, copy, ignore=shutil.ignore_patterns(".git", ".venv", INDEX), ignore_dangling_symlinks=True)
    with ProcessGroup(copy) as group:
        ended = group.run([sys.executable, GENERATOR, str(seed)], spec.competition("prepare-timeout"))
    if ended.code != 0:
        raise error("generator", f"with the seed {seed}, it {ended.complaint()}")
    if not (copy / INDEX).exists():
        raise error("generator", f"it writes no {INDEX}")
    benchmark, digest = read_benchmark(copy / INDEX), hashlib.sha256(read_bytes(copy / INDEX))
    for path in sorted({path for row in benchmark.rows for path in row.paths}):
        try:
            data = read_bytes(benchmark.file(path))
        except VnnkitError:
            raise error("generator", f"it lists `{path}`, but does not write it") from None
        # A comment may well hold the seed or the date.
        digest.update(b"\n".join(line for line in data.split(b"\n") if not line.startswith(b";")))
    return digest.digest()


def triviality(benchmark: Benchmark) -> Iterator[Finding]:
    """Each question ends at the first instance that answers it."""
    from vnnkit.verifier.verify import verify

    loader = Loader()

    def all_answer(answers: tuple[str, ...], method: str) -> bool:
        for row in benchmark.rows:
            try:
                parts = loader.parts(benchmark.file(row.query), benchmark.models(row))
                if verify(*parts, timeout=_PROBE_SECONDS, method=method).answer not in answers:
                    return False
            except VnnkitError:
                return False
        return True

    if all_answer(("sat",), "auto"):
        hint = "do the properties state the safe region?"
        yield Finding("trivial", "every instance is violated", str(benchmark.index), hint=hint)
    elif all_answer(("sat", "unsat"), "over-approx"):
        yield Finding("trivial", "sampling or a single relaxation decides every instance", str(benchmark.index))
