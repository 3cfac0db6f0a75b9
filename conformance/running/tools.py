"""Running anyone's verifier: through the competition's scripts, or the standard's command line."""

import os
import shutil
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from vnnkit import spec
from vnnkit.conformance.benchmarks.benchmark import Row
from vnnkit.conformance.processes import Ended, ProcessGroup
from vnnkit.conformance.running.results import Outcome
from vnnkit.conformance.running.task import Task
from vnnkit.diagnostics import Finding, error
from vnnkit.files import read_bytes
from vnnkit.witness.answers import answer_of, split_answer

RUN_SCRIPT, PREPARE_SCRIPT = "run_instance.sh", "prepare_instance.sh"
# A tool may take this long past its limit to stop by itself. Its answer is then a timeout all the same.
_GRACE_SECONDS = 1.0


def find_tool(tool: str) -> Path:
    """The tool's `run_instance.sh`, or its program."""
    path = Path(tool)
    if path.is_dir():
        scripts = sorted([*path.glob(RUN_SCRIPT), *path.glob(f"*/{RUN_SCRIPT}")], key=lambda each: len(each.parts))
        if not scripts:
            raise error("tool-failure", f"there is no {RUN_SCRIPT} in this folder", tool)
        return scripts[0].absolute()
    if (
        found := tool
        if path.name == RUN_SCRIPT and path.is_file()
        else shutil.which(tool) or shutil.which(path.absolute())
    ) is None:
        raise error("tool-failure", "this is neither a folder of scripts nor a program that can be run", tool)
    return Path(found).absolute()


class Tool:
    """Each instance is unpacked into a scratch folder, where the tool starts, and is named by relative paths."""

    def __init__(self, tool: str) -> None:
        self.path = find_tool(tool)
        self._group: ProcessGroup | None = None

    @property
    def has_scripts(self) -> bool:
        return self.path.name == RUN_SCRIPT

    def close(self) -> None:
        if (group := self._group) is not None:
            group.kill()

    def decide(self, task: Task) -> Outcome:
        with task.unpacked(task.files()) as local:
            *models, query = (f"./{path}" for path in local.row.paths)
            named = {name: path for (name, _), path in zip(task.row.networks, models, strict=True)}
            if not self.has_scripts:
                from vnnkit.conformance.benchmarks.loader import without_equal
                from vnnkit.instance import assign_models
                from vnnkit.query.reading.read import read_query

                declared = read_query(task.benchmark.file(task.row.query))
                named = assign_models(declared, without_equal(declared, named))
            return self.ask(local.benchmark.folder, query, named, task.seconds)

    def ask(self, folder: Path, query: str, models: Mapping[str, str], seconds: float) -> Outcome:
        with ProcessGroup(folder) as self._group:
            if self.has_scripts:
                return self._through_scripts(self._group, folder, Row(tuple(models.items()), query), seconds)
            networks = [word for name, path in models.items() for word in ("--network", f"{name}={path}")]
            command = [str(self.path), "verify", query, *networks, "--timeout", f"{seconds:.15g}"]
            ended = self._group.run(command, seconds + _GRACE_SECONDS)
            return _outcome(ended, ended.output, seconds)

    def _through_scripts(self, group: ProcessGroup, folder: Path, row: Row, seconds: float) -> Outcome:
        def script(path: Path, *more: str) -> list[str]:
            return [
                *["bash"] * (not os.access(path, os.X_OK)),
                str(path),
                "v1",
                folder.name,
                row.network,
                row.query,
                *more,
            ]

        prepared, result = Ended(0, 0.0, b"", b""), folder / "out.txt"
        if (prepare := self.path.with_name(PREPARE_SCRIPT)).exists():
            prepared = group.run(script(prepare), spec.competition("prepare-timeout"))
        if prepared.code != 0:
            hint = "in the competition, this would skip the rest of the benchmark"
            finding = Finding("tool-failure", f"{PREPARE_SCRIPT} {prepared.complaint()}", hint=hint)
            return Outcome("error", 0.0, prepared.seconds, None, (finding,), prepared.log)
        ended = group.run(script(self.path, result.name, f"{seconds:.15g}"), seconds + _GRACE_SECONDS)
        group.kill()
        outcome = _outcome(ended, read_bytes(result) if result.is_file() else b"", seconds)
        return replace(outcome, preparation=prepared.seconds, log=prepared.log + ended.log)


def _outcome(ended: Ended, result: bytes, seconds: float) -> Outcome:
    if ended.code is None or ended.seconds > seconds:
        return Outcome("timeout", ended.seconds, log=ended.log)
    word, end = split_answer(result)
    answer = answer_of(word or "")
    if ended.code or answer in (None, "error"):
        said = f"answered {result.strip()[:60].decode(errors='replace')!r}" if result.strip() else "gave no answer"
        finding = Finding("tool-failure", f"the tool {ended.complaint() if ended.code else said}")
        return Outcome("error", ended.seconds, findings=(finding,), log=ended.log, exit_code=ended.code)
    assert answer is not None
    return Outcome(answer, ended.seconds, witness=result[end:].lstrip() if answer == "sat" else None, log=ended.log)
