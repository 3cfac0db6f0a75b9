"""Deciding many rows of a benchmark: on this machine's cores, or on a cluster."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from itertools import groupby

from vnnkit.conformance.benchmarks.benchmark import Benchmark, Row
from vnnkit.conformance.running.cluster import on_cluster
from vnnkit.conformance.running.pool import side_by_side
from vnnkit.conformance.running.results import Outcome
from vnnkit.conformance.running.solvers import attempt, solver_for
from vnnkit.conformance.running.task import Settings, Solver, Task
from vnnkit.cores import usable_cores
from vnnkit.diagnostics import error
from vnnkit.verifier.control import neurons_to_split

Notify = Callable[[str], None]

# Most instances need less than this on one core. The others then get all cores, one at a time.
_FIRST_SECONDS, _FIRST_SHARE = 1.0, 0.1


def check_options(settings: Settings, jobs: int | None) -> None:
    if (jobs is not None and jobs < 1) or (settings.timeout is not None and not settings.timeout > 0):
        raise error("bad-argument", "`jobs` and `timeout` must be positive")
    if not settings.memory > 0:
        raise error("bad-argument", "`memory` must be positive")
    neurons_to_split(settings.method, 0)
    if settings.tool and settings != Settings(settings.timeout, settings.tool):
        options = "`--method`, `--no-attack`, `--memory`, `--safe-region` and `--proofs`"
        raise error("bad-argument", f"{options} are options of our own verifier")


def outcomes(
    benchmark: Benchmark,
    rows: Sequence[Row],
    settings: Settings,
    jobs: int | None,
    scheduler: str | None,
    notify: Notify,
) -> Generator[tuple[Row, Outcome], None, None]:
    """Each row as it finishes. Another tool gets the whole machine, unless `jobs` asks for several rows at a time."""
    tasks = [Task(benchmark, row, row.limit(settings.timeout)) for row in sorted(rows, key=lambda row: row.paths)]
    if scheduler is not None:
        yield from on_cluster(tasks, settings, scheduler, notify)
        return
    jobs = jobs or (1 if settings.tool else usable_cores())
    solvers = [solver_for(settings, notify) for _ in range(min(jobs, len(tasks)))]
    try:
        if len(solvers) > 1 and not settings.tool:
            yield from _easy_ones_first(tasks, solvers, jobs, settings.proofs)
        elif solvers:
            yield from _side_by_side([replace(task, jobs=jobs) for task in tasks], solvers)
    finally:
        for solver in solvers:
            solver.close()


def _easy_ones_first(
    tasks: list[Task], solvers: list[Solver], jobs: int, proofs: bool
) -> Iterator[tuple[Row, Outcome]]:
    brief = [replace(task, seconds=min(_FIRST_SECONDS, _FIRST_SHARE * task.seconds)) for task in tasks]
    unfinished = {}
    for row, outcome in _side_by_side(brief, solvers):
        if outcome.answer == "timeout" or (proofs and outcome.answer == "unsat" and not outcome.certificate):
            unfinished[row] = outcome
        else:
            yield row, outcome
    for idle in solvers[1:]:
        idle.close()
    for task in tasks:
        if (first := unfinished.get(task.row)) is not None:
            second = attempt(solvers[0], replace(task, seconds=task.seconds - first.seconds, jobs=jobs))
            if first.answer == "unsat" and not second.certificate:
                yield task.row, replace(first, findings=second.findings or first.findings)
            else:
                yield task.row, replace(second, seconds=first.seconds + second.seconds)


def _side_by_side(tasks: list[Task], solvers: list[Solver]) -> Iterator[tuple[Row, Outcome]]:
    queues = _QueuesByModel(tasks)

    def decide_next(solver: Solver, _: int) -> tuple[Row, Outcome]:
        task = queues.next_for(solver)
        return task.row, attempt(solver, task)

    return side_by_side(range(len(tasks)), solvers, decide_next)


class _QueuesByModel:
    """A solver stays with the model that it has open. It then takes a new one or, if none is left, helps another."""

    def __init__(self, tasks: list[Task]) -> None:
        self._untouched = deque(deque(group) for _, group in groupby(tasks, lambda task: task.row.paths[:-1]))
        self._taken: dict[Solver, deque[Task]] = {}
        self._lock = threading.Lock()

    def next_for(self, solver: Solver) -> Task:
        with self._lock:
            if not self._taken.get(solver):
                queue = self._untouched.popleft() if self._untouched else max(self._taken.values(), key=len)
                self._taken[solver] = queue
            return self._taken[solver].popleft()
