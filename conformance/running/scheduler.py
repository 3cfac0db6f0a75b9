"""Keeping a Dask cluster busy, and noticing when it is gone."""

import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from vnnkit.diagnostics import VnnkitError, error, need

T = TypeVar("T")

_CONNECT_SECONDS = 10
_POLL_SECONDS = 1.0
# Long enough for a worker to be restarted.
_PATIENCE_SECONDS = 30.0


@contextmanager
def open_cluster(address: str, notify: Callable[[str], None]) -> Iterator["Cluster"]:
    distributed = need("distributed", "cluster")
    try:
        client = distributed.Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as fault:
        raise error("bad-argument", f"cannot reach a Dask scheduler at {address}: {fault}") from None
    with client:
        yield Cluster(client, address, notify)


class Cluster:
    """The scheduler keeps each call with its arguments, and gives it to another worker if the first one dies."""

    def __init__(self, client: Any, address: str, notify: Callable[[str], None]) -> None:
        self._client, self._address, self._notify = client, address, notify
        self._last_seen: float | None = None
        self._has_told = False

    def submit(self, function: Callable[..., Any], *arguments: Any) -> Any:
        """Returns a future, which may be an argument of later calls."""
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self._client.submit(function, *arguments, pure=False)

    def results(self, tasks: Sequence[T], submit: Callable[[T], Any]) -> Iterator[tuple[T, Any]]:
        """Each task as it finishes, with its result, or with the `VnnkitError` that costs it alone."""
        waiting, running, finished = list(tasks[::-1]), dict[Any, T](), SimpleQueue[Any]()
        while waiting or running:
            # Only a few tasks at a time, so that the scheduler never holds them all.
            room = 2 * max(self._threads(), 1)
            while waiting and len(running) < room:
                task = waiting.pop()
                try:
                    future = submit(task)
                except VnnkitError as fault:
                    yield task, fault
                    continue
                running[future] = task
                threading.Thread(target=_fetch, args=(future, finished), daemon=True).start()
            try:
                future, answer = finished.get(timeout=_POLL_SECONDS if running else 0)
            except Empty:
                continue
            if future.cancelled():
                raise self._gone()
            yield running.pop(future), answer

    def _threads(self) -> int:
        """It waits for the first worker without limit, since a cluster may be queued for its machines."""
        try:
            count = sum(self._client.nthreads().values())
        except Exception:  # Dask has no one error for a lost connection.
            raise self._gone() from None
        if count:
            self._last_seen, self._has_told = time.monotonic(), False
        elif not self._has_told:
            self._has_told = True
            self._notify(f"the cluster at {self._address} has no worker; waiting for one")
        elif self._last_seen is not None and time.monotonic() - self._last_seen > _PATIENCE_SECONDS:
            hint = "start a worker, and give the same command again"
            raise error("tool-failure", f"the last worker of the cluster at {self._address} is gone", hint=hint)
        return int(count)

    def _gone(self) -> VnnkitError:
        return error("tool-failure", f"the scheduler at {self._address} is gone")


def _fetch(future: Any, finished: SimpleQueue[tuple[Any, Any]]) -> None:
    """On a thread of its own, since a result that is lost with the last worker is waited for without end."""
    try:
        answer = future.result()
    except Exception as fault:  # Whatever the call raised, or Dask's word that it was cancelled.
        answer = error("tool-failure", f"the cluster could not run this instance: {fault!r}")
    finished.put((future, answer))
