"""Deciding many rows of a benchmark: on this machine's cores, or on a cluster."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import replace
from queue import SimpleQueue

from vnnkit.conformance.benchmarks.benchmark import Benchmark, Row
from vnnkit.conformance.running.results import Outcome
from vnnkit.conformance.running.task import Settings, Solver, Task
from vnnkit.conformance.running.tools import Tool
from vnnkit.conformance.running.worker import Worker
from vnnkit.cores import usable_cores
from vnnkit.diagnostics import VnnkitError, error
from vnnkit.verifier.control import neurons_to_split

Notify = Callable[[str], None]

# Most instances need less than this on one core. The others then get all cores, one at a time.
_FIRST_SECONDS, _FIRST_SHARE = 1.0, 0.1


def check_options(settings: Settings, jobs: int | None) -> None:
    if (jobs is not None and jobs < 1) or (settings.timeout is not None and not settings.timeout > 0):
        raise error("bad-argument", "`jobs` and `timeout` must be positive")
    neurons_to_split(settings.method, 0)
    if settings.tool and settings != Settings(settings.timeout, settings.tool):
        raise error("bad-argument", "`--method`, `--no-attack` and `--safe-region` are options of our own verifier")


def solver_for(settings: Settings, notify: Notify) -> Solver:
    return Tool(settings.tool) if settings.tool else Worker(settings, notify)


def attempt(solver: Solver, task: Task) -> Outcome:
    try:
        return solver.decide(task)
    except VnnkitError as fault:
        return Outcome("error", findings=fault.findings)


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
        from vnnkit.conformance.running.cluster import on_cluster

        yield from on_cluster(tasks, settings, scheduler)
        return
    jobs = jobs or (1 if settings.tool else usable_cores())
    solvers = [solver_for(settings, notify) for _ in range(min(jobs, len(tasks)))]
    try:
        if len(solvers) > 1 and not settings.tool:
            first = [replace(task, seconds=min(_FIRST_SECONDS, _FIRST_SHARE * task.seconds)) for task in tasks]
            spent = {}
            for task, outcome in _side_by_side(first, solvers):
                if outcome.answer == "timeout":
                    spent[task.row] = outcome.seconds
                else:
                    yield task.row, outcome
            for idle in solvers[1:]:
                idle.close()
            for task in (task for task in tasks if task.row in spent):
                outcome = attempt(solvers[0], replace(task, seconds=task.seconds - spent[task.row], jobs=jobs))
                yield task.row, replace(outcome, seconds=outcome.seconds + spent[task.row])
        else:
            yield from (
                (task.row, outcome) for task, outcome in _side_by_side([replace(t, jobs=jobs) for t in tasks], solvers)
            )
    finally:
        for solver in solvers:
            solver.close()


def _side_by_side(tasks: list[Task], solvers: list[Solver]) -> Iterator[tuple[Task, Outcome]]:
    waiting, finished = deque(tasks), SimpleQueue[tuple[Task, Outcome] | BaseException]()
    lock = threading.Lock()

    def take() -> Task | None:
        with lock:
            return waiting.popleft() if waiting else None

    def work(solver: Solver) -> None:
        try:
            for task in iter(take, None):
                finished.put((task, attempt(solver, task)))
        except BaseException as fault:
            finished.put(fault)

    threads = [threading.Thread(target=work, args=(solver,), daemon=True) for solver in solvers]
    try:
        for thread in threads:
            thread.start()
        for _ in tasks:
            if isinstance(item := finished.get(), BaseException):
                raise item
            yield item
    except BaseException:
        waiting.clear()
        for solver, thread in zip(solvers, threads, strict=True):
            while thread.is_alive():
                solver.close()
                thread.join(0.1)
        raise
