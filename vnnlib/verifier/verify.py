"""`verify`: deciding a query within a time limit."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import cache
from itertools import chain
from pathlib import Path
from typing import Any

from threadpoolctl import ThreadpoolController

from vnnkit.cores import usable_cores
from vnnkit.diagnostics import Finding, VnnkitError, error
from vnnkit.files import PathLike, check_targets, write_bytes
from vnnkit.instance import Instance, Networks, open_instance
from vnnkit.memory import USUAL_GIGABYTES, MemoryLimit, MemoryLimitError
from vnnkit.model.load import model_files
from vnnkit.query.analysis.lints import lints
from vnnkit.query.query import Query
from vnnkit.stopping import StoppedError, stopping_when
from vnnkit.verifier.control import Control, neurons_to_split
from vnnkit.verifier.search.kernels.loading import load_now
from vnnkit.verifier.solve import solve
from vnnkit.verifier.verdict import TimedOut, Unknown, Unsat, Verdict

_REPORT_SECONDS = 5.0
_GRACE_SECONDS = 0.1


@cache
def _libraries() -> Any:
    return ThreadpoolController()


def compile_search(progress: Callable[[str], None] = lambda _: None) -> None:
    """Fill the cache of compiled code now, so that no later run spends its time on that."""
    load_now(progress)


def verify(
    query: PathLike | Query,
    networks: Networks,
    *,
    timeout: float | None = None,
    method: str = "auto",
    refine: int = 1,
    attack: bool = True,
    safe_region: bool = False,
    jobs: int | None = None,
    memory: float = USUAL_GIGABYTES,
    proof: PathLike | None = None,
    progress: Callable[[str], None] = lambda _: None,
    stop: Callable[[], bool] = bool,
) -> Verdict:
    """Decide whether the query has a solution. `networks` is a model, or a model for each network's name.

    `refine` is the number of neurons a layer that the method `mixed` splits. `progress` gets a line now and then.
    Once `stop` returns true, the answer is as if time had run out. `memory` is a limit in GB.
    With `unsat`, a certificate is written to the file `proof`, within the same time limit.
    """
    started = time.monotonic()
    refined = neurons_to_split(method, refine)
    if (jobs is not None and jobs < 1) or not memory > 0 or (timeout is not None and not timeout >= 0):
        raise error("bad-argument", "`jobs` and `memory` must be positive, and `timeout` not negative")
    if proof is not None:
        check_targets(proof, inputs=chain([query], model_files(networks)))
    deadline = math.inf if timeout is None else started + timeout
    control = Control(deadline, jobs or usable_cores(), attack, refined, progress, stop, records=proof is not None)
    certification, memory_limit = _Certification(), MemoryLimit(memory)
    outcome: Future[Verdict] = Future()
    warnings: list[Finding] = []

    def work() -> None:
        try:
            with stopping_when(control.is_over), memory_limit.applied():
                instance = open_instance(query, networks, safe_region)
                warnings.extend([*instance.warnings, *lints(instance.query, suspect_safe_region=not safe_region)])
                verdict = solve(instance, control)
                if proof is not None and isinstance(verdict, Unsat):
                    certification.make(instance, verdict, control)
            outcome.set_result(verdict)
        except StoppedError:
            outcome.set_result(_timed_out(control))
        except BaseException as fault:
            outcome.set_exception(fault)

    # The work has its own thread, so that no single long step can overrun the limit or hold up Ctrl-C.
    with _libraries().limit(limits=1, user_api="blas"):
        try:
            threading.Thread(target=work, daemon=True).start()
            verdict = _await(outcome, control, memory_limit, started)
        except MemoryError as fault:
            verdict = Unknown(str(fault) if isinstance(fault, MemoryLimitError) else "the machine's memory ran out")
        finally:
            control.deadline = -math.inf
    if proof is not None:
        verdict = certification.save(Path(proof)) or verdict
    return replace(verdict, warnings=tuple(warnings), seconds=time.monotonic() - started)


class _Certification:
    """The work's thread makes the certificate, and the caller's saves it, so that no file appears after the return."""

    def __init__(self) -> None:
        self._started = time.process_time()
        self._verdict: Unsat | None = None
        self._outcome: bytes | str = "time ran out while it was being made"

    def make(self, instance: Instance, verdict: Unsat, control: Control) -> None:
        self._verdict, control.task = verdict, "unsat; making the certificate"
        from vnnkit.verifier.proofs.writing import NoCertificateError, certificate_for

        try:
            self._outcome = certificate_for(instance, verdict.refutation, control, time.process_time() - self._started)
        except NoCertificateError as reason:
            self._outcome = str(reason)
        except StoppedError:
            raise
        except Exception as fault:  # The verdict must not be lost for the sake of its certificate.
            self._outcome = f"making it failed ({type(fault).__name__}: {fault})"

    def save(self, path: Path) -> Unsat | None:
        """The verdict, if it is `unsat`. That stands even if time ran out afterwards."""
        if self._verdict is None:
            return None
        if isinstance(outcome := self._outcome, str):
            return replace(self._verdict, uncertified=outcome)
        try:
            write_bytes(path, outcome)
        except VnnkitError as fault:
            return replace(self._verdict, uncertified=str(fault))
        return replace(self._verdict, certificate=path)


def _await(outcome: Future[Verdict], control: Control, memory_limit: MemoryLimit, started: float) -> Verdict:
    reports = 1
    while not wait([outcome], _GRACE_SECONDS).done and control.seconds_left() >= 0:
        memory_limit.check()
        if (elapsed := time.monotonic() - started) > reports * _REPORT_SECONDS:
            reports += 1
            control.notify(f"{elapsed:.0f} s: {control.task or control.state()}")
    return outcome.result() if outcome.done() else _timed_out(control)


def _timed_out(control: Control) -> Verdict:
    return TimedOut(f"time ran out: {control.state()}")
