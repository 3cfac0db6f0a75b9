"""`suite`: holding a solver to the fixed cases or to random ones, with its witnesses and exit codes."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

from vnnkit.conformance.running.dispatch import Notify
from vnnkit.conformance.running.tools import Tool
from vnnkit.conformance.suite.cases import cases
from vnnkit.conformance.suite.designs import Abilities
from vnnkit.conformance.suite.fuzzing import random_trials
from vnnkit.conformance.suite.trials import STATUSES, Trial, try_case
from vnnkit.diagnostics import error
from vnnkit.files import PathLike, check_new_folder
from vnnkit.markup import Displayed


@dataclass(frozen=True)
class SuiteRun(Displayed):
    trials: list[Trial]

    @property
    def ok(self) -> bool:
        return all(trial.status != "failed" for trial in self.trials)

    @property
    def counts(self) -> dict[str, int]:
        return {status: sum(trial.status == status for trial in self.trials) for status in STATUSES}

    def to_json(self) -> dict[str, Any]:
        return {"ok": self.ok, "counts": self.counts, "cases": [asdict(trial) for trial in self.trials]}


def suite(
    tool: PathLike,
    *,
    version: str | None = None,
    only: str = "",
    timeout: float = 20.0,
    random: int | None = None,
    seed: int | None = None,
    operators: Sequence[str] | None = None,
    strict: bool = False,
    output: PathLike | None = None,
    progress: Callable[[int, int, Trial], None] = lambda *_: None,
    notify: Notify = lambda _: None,
) -> SuiteRun:
    """Run the cases that have a verdict, are of that version, and have `only` in their names.

    With `random`, run that many generated instances instead, within what the tool supports or within `operators`.
    Each failure is then shrunk, and saved in `output` as a benchmark. `notify` gets a line as the shrinking starts.
    If `strict`, a refusal or a crash is a failure too.
    """
    solver = Tool(tool)
    if not timeout > 0:
        raise error("bad-argument", "the timeout is not positive")
    found: Iterator[Trial]
    if random is None:
        if strict or (seed, operators, output) != (None, None, None):
            raise error("bad-argument", "`--seed`, `--operators`, `--strict` and `-o` go with `--random`")
        chosen = [c for c in cases() if c.verdict and only.lower() in c.name and version in (None, c.version)]
        if not chosen:
            raise error("bad-argument", "no case is chosen")
        total, found = len(chosen), (try_case(solver, case, timeout) for case in chosen)
    else:
        if only or random < 1 or (seed or 0) < 0:
            raise error("bad-argument", "`--random` takes a positive count, a seed from 0, and no `--only`")
        if output is not None:
            check_new_folder(output)
        abilities = _abilities(solver, version, operators)
        folder = None if output is None else Path(output)
        total, found = random, random_trials(solver, abilities, random, seed or 0, timeout, folder, notify, strict)
    trials = []
    for trial in found:
        trials.append(trial)
        progress(len(trials), total, trial)
    return SuiteRun(trials)


def _abilities(tool: Tool, version: str | None, operators: Sequence[str] | None) -> Abilities:
    abilities = Abilities.asked(tool.supports)
    if version:
        abilities = replace(abilities, versions=[version])
    if operators:
        import onnx.defs

        if unknown := [name for name in operators if not onnx.defs.has(name)]:
            raise error("bad-argument", f"ONNX has no operator `{unknown[0]}`")
        abilities = replace(abilities, operators=operators)
    return abilities
