"""Jobs run in other processes. So the page stays alive, and a cancelled job stops at once, whatever it was doing."""

import multiprocessing
import os
import signal
import tempfile
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any

from vnnkit.diagnostics import VnnkitError
from vnnkit.studio.messages import explain

_REPORT_SECONDS = 0.1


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
        context = multiprocessing.get_context("spawn")
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=_serve, args=(theirs, scratch))
        self._process.start()
        theirs.close()
        self.progress = JobProgress()
        self.outcome: object = None

    @property
    def is_alive(self) -> bool:
        return self._process.is_alive()

    def start(self, task: JobTask) -> None:
        self.progress, self.outcome = JobProgress(), None
        threading.Thread(target=self._follow, args=(task,), daemon=True).start()

    def _follow(self, task: JobTask) -> None:
        try:
            self._pipe.send(task)
            while isinstance(message := self._pipe.recv(), JobProgress):
                self.progress = message
        except (EOFError, OSError):
            message = JobFailure("The job ended without a result. It may have run out of memory.")
        self.outcome = message

    def kill(self) -> None:
        self._process.kill()
        threading.Thread(target=self._process.join, daemon=True).start()


def _serve(pipe: Connection, scratch: str) -> None:
    # Ctrl-C is the server's to handle, and the server removes the scratch folder with all that a killed job left.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    tempfile.tempdir = scratch
    threading.Thread(target=_end_with_server, daemon=True).start()
    sending, reported = threading.Lock(), 0.0

    def report(progress: JobProgress) -> None:
        nonlocal reported
        with sending:
            if time.monotonic() > reported + _REPORT_SECONDS:
                reported = time.monotonic()
                pipe.send(progress)

    with suppress(EOFError, OSError):
        while True:
            outcome = outcome_of(pipe.recv(), report)
            with sending:
                pipe.send(outcome)


def outcome_of(task: JobTask, report: Reporter) -> Any:
    try:
        return task(report)
    except VnnkitError as fault:
        return JobFailure(explain(fault))
    except MemoryError:
        return JobFailure("There is not enough memory for this.")
    except Exception:  # The page must say something, whatever has failed.
        traceback.print_exc()
        return JobFailure("This failed through a fault in vnnkit. The terminal that runs the studio has the details.")


def _end_with_server() -> None:
    server = multiprocessing.parent_process()
    assert server is not None
    server.join()
    os._exit(0)
