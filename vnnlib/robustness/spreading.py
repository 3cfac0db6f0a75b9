"""Sharing out the samples: over this machine's cores, or over a Dask cluster."""

import threading
import time
from collections.abc import Callable, Generator, Iterator, Sequence

from vnnkit.conformance.benchmarks.question import Question
from vnnkit.conformance.running.pool import side_by_side
from vnnkit.conformance.running.scheduler import open_cluster
from vnnkit.cores import usable_cores
from vnnkit.diagnostics import VnnkitError
from vnnkit.robustness.work import Finished, Plan, SampleTask, failed
from vnnkit.robustness.worker import ChildWorker, LocalWorker, pack

# Starting a process takes about this long, so less work than that is done here.
_STARTING_SECONDS = 1.0
_WORKERS = threading.local()

Answer = Finished | VnnkitError


def finish_all(
    question: Question,
    plan: Plan,
    tasks: Sequence[SampleTask],
    jobs: int | None,
    scheduler: str | None,
    notify: Callable[[str], None],
) -> Generator[Finished, None, None]:
    """Each sample as it finishes. The tasks come hardest first, so that no core is left with a hard one at the end."""
    if scheduler is None:
        answers = _on_cores(question, plan, tasks, jobs or usable_cores())
    else:
        answers = _on_cluster(pack(question, plan), tasks, scheduler, notify)
    try:
        for answer in answers:
            if isinstance(answer, VnnkitError):
                raise answer
            yield answer
    finally:
        answers.close()


def _on_cores(question: Question, plan: Plan, tasks: Sequence[SampleTask], jobs: int) -> Generator[Answer, None, None]:
    """Processes, not threads, because an easy sample is mostly Python's own work."""
    here, waiting = LocalWorker(question, plan), list(tasks)
    yield from _while_brief(here, waiting, jobs)
    count = min(jobs, len(waiting))
    if not count:
        return
    packed = pack(question, plan) if count > 1 else b""
    workers: list[LocalWorker | ChildWorker] = [here, *(ChildWorker(packed) for _ in range(count - 1))]
    try:
        shared = (task._replace(jobs=jobs // count) for task in waiting)
        yield from side_by_side(shared, workers, lambda worker, task: worker.examine(task))
    finally:
        for worker in workers:
            worker.close()


def _while_brief(here: LocalWorker, waiting: list[SampleTask], jobs: int) -> Iterator[Answer]:
    """Work here on the easiest, with all cores, until the pace shows that more processes would pay."""
    started, done = time.monotonic(), 0
    while waiting:
        yield here.examine(waiting.pop()._replace(jobs=jobs))
        done += 1
        if (time.monotonic() - started) / done * len(waiting) > _STARTING_SECONDS:
            return


def _on_cluster(
    packed: bytes, tasks: Sequence[SampleTask], address: str, notify: Callable[[str], None]
) -> Generator[Answer, None, None]:
    """The model is sent once, as the result of a call that every task depends on."""
    with open_cluster(address, notify) as cluster:
        shared = cluster.submit(bytes, packed)
        for task, answer in cluster.results(tasks, lambda task: cluster.submit(_examine, shared, task)):
            is_lost = isinstance(answer, VnnkitError) and answer.findings[0].code == "tool-failure"
            yield failed(task, str(answer)) if is_lost else answer


def _examine(packed: bytes, task: SampleTask) -> Answer:
    """On a worker of the cluster. Each of its threads keeps a process."""
    if getattr(_WORKERS, "packed", None) != packed:
        if hasattr(_WORKERS, "worker"):
            _WORKERS.worker.close()
        _WORKERS.worker, _WORKERS.packed = ChildWorker(packed), packed
    worker: ChildWorker = _WORKERS.worker
    return worker.examine(task)
