"""Running anyone's verifier: through the competition's scripts, or the standard's command line."""

import math
import os
import shutil
import tempfile
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path

from vnnkit import spec
from vnnkit.conformance.benchmarks.benchmark import Row
from vnnkit.conformance.processes import Ended, ProcessGroup, ending
from vnnkit.conformance.running.results import Outcome
from vnnkit.conformance.running.task import Task
from vnnkit.diagnostics import Finding, error
from vnnkit.files import PathLike, read_bytes
from vnnkit.kinds import RUN_SCRIPT, run_script_in
from vnnkit.witness.answers import answer_of, split_answer

PREPARE_SCRIPT, INSTALL_SCRIPT = "prepare_instance.sh", "install_tool.sh"
# A tool may take this long past its limit to stop by itself. Its answer is then a timeout all the same.
_GRACE_SECONDS = 1.0
_SUPPORTS_SECONDS = 60.0


def find_tool(tool: PathLike) -> Path:
    """The tool's `run_instance.sh`, or its program."""
    path = Path(tool)
    if path.is_dir():
        if (script := run_script_in(path)) is None:
            raise error("tool-failure", f"there is no {RUN_SCRIPT} in this folder", tool)
        return script.absolute()
    if path.name == RUN_SCRIPT and path.is_file():
        return path.absolute()
    if (program := shutil.which(tool) or shutil.which(path.absolute())) is None:
        raise error("tool-failure", "this is neither a folder of scripts nor a program that can be run", tool)
    return Path(program).absolute()


class Tool:
    """Each instance is unpacked into a scratch folder, where the tool starts, and is named by relative paths."""

    def __init__(self, tool: PathLike) -> None:
        self.path = find_tool(tool)
        self._group: ProcessGroup | None = None
        self._is_closed = False

    @property
    def has_scripts(self) -> bool:
        return self.path.name == RUN_SCRIPT

    def close(self) -> None:
        self._is_closed = True
        if (group := self._group) is not None:
            group.kill()

    def decide(self, task: Task) -> Outcome:
        with task.unpacked(task.files()) as local:
            row = local.row.with_paths(f"./{path}" for path in local.row.paths)
            models = dict(row.networks)
            if not self.has_scripts:
                from vnnkit.conformance.benchmarks.loader import without_equal
                from vnnkit.instance import assign_models
                from vnnkit.query.reading.read import read_query

                declared = read_query(task.benchmark.file(task.row.query))
                models = assign_models(declared, without_equal(declared, models))
            return self.ask(local.benchmark.folder, row.query, models, task.seconds)

    def supports(self, capability: str) -> list[str]:
        """The lines of the standard's `supports`, or none if the tool does not have that command."""
        if self.has_scripts:
            return []
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch, ProcessGroup(Path(scratch)) as group:
            ended = group.run([str(self.path), "supports", f"--{capability}"], _SUPPORTS_SECONDS)
        lines = ended.output.decode(errors="replace").splitlines() if ended.code == 0 else []
        return [line.strip() for line in lines if line.strip()]

    def ask(self, folder: Path, query: str, models: Mapping[str, str], seconds: float) -> Outcome:
        with ProcessGroup(folder) as group:
            self._group = group
            if self._is_closed:
                group.kill()
            if self.has_scripts:
                return self._through_scripts(group, folder, Row(tuple(models.items()), query), seconds)
            networks = [word for name, path in models.items() for word in ("--network", f"{name}={path}")]
            # The standard's timeout is a whole number of seconds.
            command = [str(self.path), "verify", query, *networks, "--timeout", str(math.ceil(seconds))]
            ended = group.run(command, seconds + _GRACE_SECONDS)
            return _outcome(ended, ended.output, seconds)

    def _through_scripts(self, group: ProcessGroup, folder: Path, row: Row, seconds: float) -> Outcome:
        def script(path: Path, *more: str) -> list[str]:
            shell = [] if os.access(path, os.X_OK) else ["bash"]
            return [*shell, str(path), "v1", folder.name, row.network, row.query, *more]

        prepared, result = Ended(0, 0.0, b"", b""), folder / "out.txt"
        if (prepare := self.path.with_name(PREPARE_SCRIPT)).exists():
            prepared = group.run(script(prepare), spec.competition("prepare-timeout"))
        if prepared.code != 0:
            hint = "in the competition, this would skip the rest of the benchmark"
            finding = Finding("tool-failure", f"{PREPARE_SCRIPT} {prepared.complaint()}", hint=hint)
            return Outcome("error", preparation=prepared.seconds, findings=(finding,), log=prepared.log)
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
        finding = Finding("tool-failure", f"the tool {_what_went_wrong(ended, result, answer)}")
        printed = _outcome(replace(ended, code=0), result, seconds) if answer in ("sat", "unsat") else None
        return Outcome(
            "error", ended.seconds, findings=(finding,), log=ended.log, exit_code=ended.code, printed=printed
        )
    assert answer is not None
    return Outcome(answer, ended.seconds, witness=result[end:].lstrip() if answer == "sat" else None, log=ended.log)


def _what_went_wrong(ended: Ended, result: bytes, answer: str | None) -> str:
    if not ended.code:
        return f"answered {result.strip()[:60].decode(errors='replace')!r}" if result.strip() else "gave no answer"
    if answer in (None, "error"):
        return ended.complaint()
    return f"answered {answer}, but {ending(ended.code)}"
