"""Our verifier in a process of its own, so that no instance can take a whole run down with it."""

import tempfile
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from vnnkit.conformance.running.child import Child, parent_connection, requests
from vnnkit.conformance.running.results import Outcome
from vnnkit.conformance.running.task import Settings, Task
from vnnkit.diagnostics import Finding, VnnkitError

_GRACE_SECONDS = 0.9
_PREPARING_SECONDS = 600.0
_UNCOMPILED_SECONDS = 1.0


class Worker:
    """The process starts when first needed, and again after a failure. It ends when its connection does.

    It sends a line while it prepares, the seconds that it may take when its clock starts, and last the outcome.
    """

    def __init__(self, settings: Settings, notify: Callable[[str], None]) -> None:
        self._settings, self._notify = settings, notify
        self._child = Child("vnnkit.conformance.running.worker")

    def decide(self, task: Task) -> Outcome:
        connection = self._child.connect()
        try:
            connection.send((replace(task, benchmark=replace(task.benchmark, rows=(), findings=())), self._settings))
            patience = _PREPARING_SECONDS
            while connection.poll(min(patience, 1e6)):
                if isinstance(message := connection.recv(), Outcome):
                    return message
                if isinstance(message, str):
                    patience = _PREPARING_SECONDS
                    self._notify(message)
                else:
                    patience = message + _GRACE_SECONDS
        except (EOFError, OSError):
            raise self._child.lost() from None
        self._child.kill()
        return Outcome("timeout", patience)

    def close(self) -> None:
        self._child.close()


def _serve(connection: Connection) -> None:
    received = requests(connection)
    from vnnkit.conformance.benchmarks.loader import Loader

    loader, lock = Loader(), threading.Lock()

    def send(message: object) -> None:
        with lock:
            connection.send(message)

    for task, settings in received:
        try:
            with tempfile.TemporaryDirectory() as scratch:
                outcome = _decide(task, settings, loader, send, Path(scratch, "proof") if settings.proofs else None)
            send(outcome)
        except VnnkitError as fault:
            send(Outcome("error", findings=fault.findings))
        except Exception as fault:  # A fault of ours costs one row, like any tool's.
            send(Outcome("error", findings=(Finding("tool-failure", f"the verifier failed: {fault!r}"),)))


def _decide(task: Task, settings: Settings, loader: Any, send: Callable[[object], None], proof: Path | None) -> Outcome:
    """Compiling counts as preparation, so a task that is slow for lack of compiled code starts again afterwards."""
    from vnnkit.verifier.lowering.reuse import keep_lowering
    from vnnkit.verifier.search.kernels.loading import is_compiling
    from vnnkit.verifier.verdict import Sat, TimedOut, Unknown, Unsat
    from vnnkit.verifier.verify import compile_search, verify

    held_up = threading.Event()

    def is_held_up() -> bool:
        if is_compiling() and time.monotonic() - started > min(_UNCOMPILED_SECONDS, task.seconds / 2):
            held_up.set()
        return held_up.is_set()

    options: dict[str, Any] = {
        "method": settings.method,
        "attack": settings.attack,
        "safe_region": settings.safe_region,
        "memory": settings.memory,
    }
    first = time.monotonic()
    while True:
        send(task.seconds)
        started = time.monotonic()
        query, models = loader.parts(task.benchmark.file(task.row.query), task.benchmark.models(task.row))
        for model in models.values():
            keep_lowering(model)
        left = max(task.seconds - (time.monotonic() - started), 0)
        verdict = verify(query, models, timeout=left, jobs=task.jobs, proof=proof, stop=is_held_up, **options)
        is_cut_short = isinstance(verdict, TimedOut) or (isinstance(verdict, Unsat) and verdict.uncertified)
        if not (held_up.is_set() and is_cut_short):
            break
        compile_search(send)
        held_up.clear()
    witness = str(verdict.witness).encode() if isinstance(verdict, Sat) else None
    answer = "timeout" if verdict.answer == "timed-out" else verdict.answer
    outcome = Outcome(answer, time.monotonic() - started, started - first, witness, verdict.warnings)
    path = str(task.benchmark.file(task.row.query))
    if isinstance(verdict, Unknown):
        return replace(outcome, findings=(*outcome.findings, Finding("undecided", verdict.meaning, path)))
    if isinstance(verdict, Unsat) and verdict.certificate:
        return replace(outcome, certificate=verdict.certificate.read_bytes())
    if isinstance(verdict, Unsat) and verdict.uncertified:
        reason = Finding("no-certificate", f"this unsat has no certificate: {verdict.uncertified}", path)
        # The verdict came in time, even if the attempt at its certificate then used up the rest.
        return replace(outcome, seconds=min(outcome.seconds, task.seconds), findings=(*outcome.findings, reason))
    return outcome


if __name__ == "__main__":
    _serve(parent_connection())
