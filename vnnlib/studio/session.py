"""The document with its history, and the jobs on it. It lives in the server, so a reload loses nothing.

Only the page's thread changes a session. A job gets a revision of the document, and its result is filed under that
revision, so no result can be shown beside another network or property than its own.
"""

import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from functools import partial
from typing import Any

from vnnkit.diagnostics import error
from vnnkit.studio.document.design import NetworkDesign
from vnnkit.studio.document.document import Document
from vnnkit.studio.messages import with_labels
from vnnkit.studio.settings import CLASS, DEFAULTS, ROW, SAMPLE
from vnnkit.studio.workers import JobFailure, JobTask, JobWorker

_MOST_UNDONE = 200
_MOST_KEPT_CHARACTERS = 200_000_000
_PAUSE_SECONDS = 1.0


class JobKind(StrEnum):
    OPEN = "Opening"
    SAVE = "Saving"
    REWRITE = "Rewriting"
    TRAIN = "Training"
    VERIFY = "Verifying"
    REACH = "Computing the reachable set"
    RADIUS = "Searching for the largest safe radius"


@dataclass(frozen=True)
class Job:
    """Unless it is cancelled, either `finish` is called with the job and its result, or `fail` with a reason."""

    kind: JobKind
    document: Document
    worker: JobWorker
    finish: Callable[["Job", Any], None]
    fail: Callable[[str], None]


@dataclass(frozen=True, eq=False)
class LateResult:
    """A job ended after the document had changed. `accept` takes its network after all, if it made one."""

    text: str
    accept: Callable[[], None] | None = None


class Session:
    """`settings` has what is typed into the forms of the jobs, by label."""

    def __init__(self, document: Document) -> None:
        self._history, self._at = [document], 0
        self._last_edit: tuple[object, float] = (None, 0.0)
        self._results: dict[tuple[JobKind, int], object] = {}
        self._idle: JobWorker | None = None
        self.scratch = tempfile.TemporaryDirectory(prefix="vnnkit-studio-", ignore_cleanup_errors=True)
        self.settings = dict(DEFAULTS)
        self.jobs: dict[JobKind, Job] = {}
        self._failures: dict[JobKind, tuple[NetworkDesign, str]] = {}
        self.late: list[LateResult] = []

    @property
    def document(self) -> Document:
        return self._history[self._at]

    def commit(self, document: Document, typist: object = None) -> None:
        """Keystrokes of one `typist` without a pause are undone together."""
        if document is self.document:
            return
        (last, then), now = self._last_edit, time.monotonic()
        goes_on = typist is not None and typist is last and now < then + _PAUSE_SECONDS
        history = [*self._history[: self._at if goes_on else self._at + 1][-_MOST_UNDONE:], document]
        while len(history) > 2 and sum(map(len, {each.text for each in history})) > _MOST_KEPT_CHARACTERS:
            del history[0]
        self._history, self._at, self._last_edit = history, len(history) - 1, (typist, now)
        revisions = {each.revision for each in history}
        self._results = {key: result for key, result in self._results.items() if key[1] in revisions}

    def can_step(self, step: int) -> bool:
        return 0 <= self._at + step < len(self._history)

    def step(self, step: int) -> None:
        """Undo for -1, and redo for 1."""
        if self.can_step(step):
            self._at += step
            self._last_edit = (None, 0.0)

    def set(self, label: str, text: str) -> None:
        """A class that was typed for one sample does not pass to the next."""
        if label in (SAMPLE, ROW) and text != self.settings[label]:
            self.settings[CLASS] = ""
        self.settings[label] = text

    def result(self, kind: JobKind) -> Any:
        """What this kind of job gave on the present revision, or None."""
        return self._results.get((kind, self.document.revision))

    def keep(self, kind: JobKind, document: Document, result: object) -> None:
        self._results[kind, document.revision] = result

    @property
    def failures(self) -> dict[JobKind, str]:
        """Each stays until its job starts again, it is dismissed, or another network is opened."""
        frame = self.document.design.frame
        return {kind: reason for kind, (design, reason) in self._failures.items() if design.frame is frame}

    def dismiss(self, kind: JobKind) -> None:
        self._failures.pop(kind, None)

    def _keep_failure(self, kind: JobKind, design: NetworkDesign, reason: str) -> None:
        self._failures[kind] = design, with_labels(reason, design)

    def _keep_result(self, job: Job, result: object) -> None:
        self.keep(job.kind, job.document, result)
        if job.document is not self.document:
            self.late.append(LateResult(f"{job.kind} ended, but its result is about your work before the last change."))

    def start(
        self,
        kind: JobKind,
        task: JobTask,
        finish: Callable[[Job, Any], None] | None = None,
        fail: Callable[[str], None] | None = None,
    ) -> None:
        """One job of each kind runs at a time. By default its result goes to `result`, and a failure to `failures`."""
        if kind in self.jobs:
            raise error("bad-argument", f"{kind} is still running. Wait for it, or cancel it")
        worker = self._idle if self._idle is not None and self._idle.is_alive else JobWorker(self.scratch.name)
        self._idle = None
        worker.start(task)
        self.dismiss(kind)
        fail = fail or partial(self._keep_failure, kind, self.document.design)
        self.jobs[kind] = Job(kind, self.document, worker, finish or self._keep_result, fail)

    def cancel(self, kind: JobKind) -> None:
        if (job := self.jobs.pop(kind, None)) is not None:
            job.worker.kill()

    def collect(self) -> None:
        """Take in the outcomes of the jobs that have ended. One worker is kept, with its libraries loaded."""
        for job in [job for job in self.jobs.values() if job.worker.outcome is not None]:
            del self.jobs[job.kind]
            if self._idle is not None:
                self._idle.kill()
            self._idle = job.worker
            if isinstance(outcome := job.worker.outcome, JobFailure):
                job.fail(outcome.reason)
            else:
                job.finish(job, outcome)

    def close(self) -> None:
        for kind in list(self.jobs):
            self.cancel(kind)
        if self._idle is not None:
            self._idle.kill()
        self.scratch.cleanup()
