"""Examining samples in this process, or in a process of its own."""

import gc
import pickle
import threading
from dataclasses import replace

from vnnkit.conformance.benchmarks.question import Question
from vnnkit.conformance.running.child import Child, parent_connection, requests
from vnnkit.diagnostics import VnnkitError
from vnnkit.model.model import Model
from vnnkit.robustness.work import Finished, Plan, SampleTask, examine, failed
from vnnkit.verifier.lowering.reuse import keep_lowering


def pack(question: Question, plan: Plan) -> bytes:
    """What a worker needs once, without the model's sessions."""
    return pickle.dumps((replace(question, model=Model(question.model.proto, question.model.name)), plan))


class LocalWorker:
    def __init__(self, question: Question, plan: Plan) -> None:
        self._question, self._plan = question, plan
        self._closed = threading.Event()
        keep_lowering(question.model)

    def examine(self, task: SampleTask) -> Finished | VnnkitError:
        """An error is one that every sample would meet."""
        try:
            return examine(self._question, self._plan, task, self._closed.is_set)
        except VnnkitError as fault:
            return fault
        except Exception as fault:  # A fault of ours, or a lack of memory, costs one sample.
            return failed(task, f"the verifier failed: {fault!r}")

    def close(self) -> None:
        self._closed.set()


class ChildWorker:
    """`packed` comes from `pack`."""

    def __init__(self, packed: bytes) -> None:
        self._packed, self._child = packed, Child("vnnkit.robustness.worker")

    def examine(self, task: SampleTask) -> Finished | VnnkitError:
        is_new = not self._child.is_running
        connection = self._child.connect()
        try:
            if is_new:
                connection.send(self._packed)
            connection.send(task)
            answer: Finished | VnnkitError = connection.recv()
        except (EOFError, OSError):
            return failed(task, str(self._child.lost()))
        return answer

    def close(self) -> None:
        self._child.close()


def _serve() -> None:
    gc.set_threshold(100_000)
    connection = parent_connection()
    received = requests(connection)
    worker = LocalWorker(*pickle.loads(next(received)))
    for task in received:
        connection.send(worker.examine(task))


if __name__ == "__main__":
    _serve()
