"""Spreading tasks over a Dask cluster. Files travel with the tasks, so no file system is shared."""

import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

from vnnkit.conformance.benchmarks.benchmark import Row
from vnnkit.conformance.running.results import Outcome
from vnnkit.conformance.running.scheduler import open_cluster
from vnnkit.conformance.running.solvers import attempt, solver_for
from vnnkit.conformance.running.task import Settings, Task
from vnnkit.diagnostics import VnnkitError

_SOLVERS = threading.local()


def on_cluster(
    tasks: list[Task], settings: Settings, address: str, notify: Callable[[str], None]
) -> Iterator[tuple[Row, Outcome]]:
    with open_cluster(address, notify) as cluster:

        def submit(task: Task) -> Any:
            benchmark = replace(task.benchmark, index=task.benchmark.index.absolute(), rows=(), findings=())
            return cluster.submit(_decide, replace(task, benchmark=benchmark), task.files(), settings)

        for task, answer in cluster.results(tasks, submit):
            yield task.row, Outcome("error", findings=answer.findings) if isinstance(answer, VnnkitError) else answer


def _decide(task: Task, files: Mapping[str, bytes], settings: Settings) -> Outcome:
    """On a worker. Each of its threads keeps a solver."""
    if getattr(_SOLVERS, "settings", None) != settings:
        if hasattr(_SOLVERS, "solver"):
            _SOLVERS.solver.close()
        _SOLVERS.solver, _SOLVERS.settings = solver_for(settings, lambda _: None), settings
    with task.unpacked(files) as local:
        outcome = attempt(_SOLVERS.solver, local)
    there, here = str(local.benchmark.folder), str(task.benchmark.folder)
    findings = (
        replace(f, file=f.file and f.file.replace(there, here), message=f.message.replace(there, here))
        for f in outcome.findings
    )
    return replace(outcome, findings=tuple(findings))
