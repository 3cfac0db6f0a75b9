"""Jobs run in other processes. So the page stays alive, and a cancelled job stops at once, whatever it was doing."""

import threading
from collections.abc import Callable
from dataclasses import dataclass

from vnnkit.conformance.running.child import Child


@dataclass(frozen=True)
class JobProgress:
    remark: str = ""
    share: float | None = None


@dataclass(frozen=True)
class JobFailure:
    reason: str


Reporter = Callable[[JobProgress], None]
# It is sent to another process, so it is a function of a module, or a `partial` of one.
JobTask = Callable[[Reporter], object]


class JobWorker:
    """A process that runs one task after another. `outcome` is None until the latest has ended."""

    def __init__(self, scratch: str) -> None:
        self._child = Child("vnnkit.studio.worker_process")
        self._connection = self._child.connect()
        self._connection.send(scratch)
        self.progress = JobProgress()
        self.outcome: object = None

    @property
    def is_alive(self) -> bool:
        """Of an idle worker, which has nothing to say unless its connection has ended."""
        return self._child.is_running and not self._connection.poll()

    def start(self, task: JobTask) -> None:
        self.progress, self.outcome = JobProgress(), None
        threading.Thread(target=self._follow, args=(task,), daemon=True).start()

    def _follow(self, task: JobTask) -> None:
        try:
            self._connection.send(task)
            while isinstance(message := self._connection.recv(), JobProgress):
                self.progress = message
        except (EOFError, OSError):
            self.kill()
            message = JobFailure("The job ended without a result. It may have run out of memory.")
        self.outcome = message

    def kill(self) -> None:
        self._child.close()
