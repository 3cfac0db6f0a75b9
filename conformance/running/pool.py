"""Giving tasks to whichever worker is idle."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed
from queue import SimpleQueue
from typing import Protocol, TypeVar


class Closable(Protocol):
    def close(self) -> None:
        """Stop whatever is running. May be called from any thread."""


W = TypeVar("W", bound=Closable)
T = TypeVar("T")
R = TypeVar("R")


def side_by_side(tasks: Iterable[T], workers: Sequence[W], do: Callable[[W, T], R]) -> Iterator[R]:
    """Each result as it comes. If this is broken off, the workers are closed."""
    idle: SimpleQueue[W] = SimpleQueue()
    for worker in workers:
        idle.put(worker)

    def do_on_idle(task: T) -> R:
        worker = idle.get()
        try:
            return do(worker, task)
        finally:
            idle.put(worker)

    with ThreadPoolExecutor(len(workers)) as pool:
        try:
            # No list of the futures is kept, so that each result is freed once it is saved.
            for future in as_completed(pool.submit(do_on_idle, task) for task in tasks):
                yield future.result()
        except BaseException:
            pool.shutdown(wait=False, cancel_futures=True)
            for worker in workers:
                worker.close()
            raise
