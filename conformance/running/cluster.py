"""Spreading tasks over a Dask cluster. Files travel with the tasks, so no file system is shared."""

import threading
import time
import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from queue import Empty, SimpleQueue
from typing import Any

from vnnkit.conformance.benchmarks.benchmark import Row
from vnnkit.conformance.running.results import Outcome
from vnnkit.conformance.running.solvers import attempt, solver_for
from vnnkit.conformance.running.task import Settings, Task
from vnnkit.diagnostics import Finding, VnnkitError, error, need

_CONNECT_SECONDS = 10
_POLL_SECONDS = 1.0
# Long enough for a worker to be restarted.
_PATIENCE_SECONDS = 30.0
_SOLVERS = threading.local()


def on_cluster(
    tasks: list[Task], settings: Settings, address: str, notify: Callable[[str], None]
) -> Iterator[tuple[Row, Outcome]]:
    """The scheduler keeps each task with its files, and gives it to another worker if the first one dies."""
    distributed = need("distributed", "cluster")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as fault:
        raise error("bad-argument", f"cannot reach a Dask scheduler at {address}: {fault}") from None
    waiting, running, finished = tasks[::-1], dict[Any, Task](), SimpleQueue[Any]()
    census = _Census(client, address, notify)
    with client:
        while waiting or running:
            # Only a few tasks at a time, so that the scheduler never holds the whole benchmark.
            room = 2 * max(census.threads(), 1)
            while waiting and len(running) < room:
                task = waiting.pop()
                try:
                    future = _submit(client, task, settings)
                except VnnkitError as fault:
                    yield task.row, Outcome("error", findings=fault.findings)
                    continue
                running[future] = task
                future.add_done_callback(finished.put)
            try:
                future = finished.get(timeout=_POLL_SECONDS if running else 0)
            except Empty:
                continue
            yield running.pop(future).row, _outcome(future, address)


class _Census:
    """Counts the workers. It waits for the first without limit, since a cluster may be queued for its machines."""

    def __init__(self, client: Any, address: str, notify: Callable[[str], None]) -> None:
        self._client, self._address, self._notify = client, address, notify
        self._last_seen: float | None = None
        self._has_told = False

    def threads(self) -> int:
        try:
            count = sum(self._client.nthreads().values())
        except Exception:  # Dask has no one error for a lost connection.
            raise _scheduler_gone(self._address) from None
        if count:
            self._last_seen, self._has_told = time.monotonic(), False
        elif not self._has_told:
            self._has_told = True
            self._notify(f"the cluster at {self._address} has no worker; waiting for one")
        elif self._last_seen is not None and time.monotonic() - self._last_seen > _PATIENCE_SECONDS:
            hint = "start a worker, and give the same command again"
            raise error("tool-failure", f"the last worker of the cluster at {self._address} is gone", hint=hint)
        return count


def _scheduler_gone(address: str) -> VnnkitError:
    return error("tool-failure", f"the scheduler at {address} is gone")


def _outcome(future: Any, address: str) -> Outcome:
    if future.cancelled():
        raise _scheduler_gone(address)
    if (fault := future.exception()) is not None:
        finding = Finding("tool-failure", f"the cluster could not run this instance: {fault!r}")
        return Outcome("error", findings=(finding,))
    return future.result()


def _submit(client: Any, task: Task, settings: Settings) -> Any:
    benchmark = replace(task.benchmark, index=task.benchmark.index.absolute(), rows=(), findings=())
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sending large graph")
        return client.submit(_decide, replace(task, benchmark=benchmark), task.files(), settings, pure=False)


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
