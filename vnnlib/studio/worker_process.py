"""The process of a `JobWorker`. It is sent a scratch folder, and then tasks."""

import tempfile
import threading
import time
import traceback
from typing import Any

from vnnkit.conformance.running.child import parent_connection, requests
from vnnkit.diagnostics import VnnkitError
from vnnkit.studio.messages import explain
from vnnkit.studio.workers import JobFailure, JobProgress, JobTask, Reporter

_REPORT_SECONDS = 0.1


def serve() -> None:
    connection, sending, reported = parent_connection(), threading.Lock(), 0.0

    def report(progress: JobProgress) -> None:
        nonlocal reported
        with sending:
            if time.monotonic() > reported + _REPORT_SECONDS:
                reported = time.monotonic()
                connection.send(progress)

    received = requests(connection)
    # The server removes this folder, with all that a cancelled job has left.
    tempfile.tempdir = next(received)
    for task in received:
        outcome = outcome_of(task, report)
        with sending:
            connection.send(outcome)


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


if __name__ == "__main__":
    serve()
