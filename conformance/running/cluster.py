"""Spreading tasks over a Dask cluster. Files travel with the tasks, so no file system is shared."""

import threading
import warnings
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from vnnkit.conformance.running.results import Outcome
from vnnkit.conformance.running.task import Settings, Task
from vnnkit.diagnostics import Finding, VnnkitError, error, need

_CONNECT_SECONDS = 10
_SOLVERS = threading.local()


def on_cluster(tasks: list[Task], settings: Settings, address: str) -> Iterator[tuple[Any, Outcome]]:
    """The scheduler keeps each task with its files, and gives it to another worker if the first one dies."""
    distributed = need("distributed", "cluster")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as fault:
        raise error("bad-argument", f"cannot reach a Dask scheduler at {address}: {fault}") from None
    waiting, running, finished = tasks[::-1], dict[Any, Task](), distributed.as_completed(loop=client.loop)
    with client:
        while waiting or running:
            # Only a few tasks at a time, so that the scheduler never holds the whole benchmark.
            while waiting and len(running) < 2 * max(sum(client.nthreads().values()), 1):
                task = waiting.pop()
                try:
                    running[future := _submit(client, task, settings)] = task
                    finished.add(future)
                except VnnkitError as fault:
                    yield task.row, Outcome("error", findings=fault.findings)
            if running:
                future = next(finished)
                if future.cancelled():
                    raise error("tool-failure", f"the scheduler at {address} is gone")
                failed = Finding("tool-failure", f"the cluster could not run this instance: {future.exception()!r}")
                outcome = future.result() if future.exception() is None else Outcome("error", findings=(failed,))
                yield running.pop(future).row, outcome


def _submit(client: Any, task: Task, settings: Settings) -> Any:
    benchmark = replace(task.benchmark, index=task.benchmark.index.absolute(), rows=(), findings=())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_decide, replace(task, benchmark=benchmark), task.files(), settings, pure=False)


def _decide(task: Task, files: Mapping[str, bytes], settings: Settings) -> Outcome:
    """On a worker. Each of its threads keeps a solver."""
    from vnnkit.conformance.running.dispatch import attempt, solver_for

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
