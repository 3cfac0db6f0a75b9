"""`verify`: deciding a query within a time limit."""

import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, wait
from dataclasses import replace
from functools import cache
from typing import Any

from threadpoolctl import ThreadpoolController

from vnnkit.diagnostics import Finding, error
from vnnkit.files import PathLike
from vnnkit.instance import Networks, open_instance
from vnnkit.query.analysis.lints import lints
from vnnkit.query.query import Query
from vnnkit.verifier.control import Control, StoppedError, neurons_to_split, usable_cores
from vnnkit.verifier.solve import solve
from vnnkit.verifier.verdict import TimedOut, Verdict

_REPORT_SECONDS = 5.0
_GRACE_SECONDS = 0.2


@cache
def _libraries() -> Any:
    return ThreadpoolController()


def compile_search(progress: Callable[[str], None] = lambda _: None) -> None:
    """Fill the cache of compiled code now, so that no later run spends its time on that."""
    from vnnkit.verifier.search.kernels.driver import load

    load(progress)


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
    progress: Callable[[str], None] = lambda _: None,
    stop: Callable[[], bool] = bool,
) -> Verdict:
    """Decide whether the query has a solution. `networks` is a model, or a model for each network's name.

    `refine` is the number of neurons a layer that the method `mixed` splits. `progress` gets a line now and then.
    Once `stop` returns true, the answer is as if time had run out.
    """
    started = time.monotonic()
    refined = neurons_to_split(method, refine)
    if (jobs is not None and jobs < 1) or (timeout is not None and not timeout >= 0):
        raise error("bad-argument", "`jobs` must be positive, and `timeout` not negative")
    deadline = math.inf if timeout is None else started + timeout
    control = Control(deadline, jobs or usable_cores(), attack, refined, progress, stop)
    outcome: Future[Verdict] = Future()
    warnings: list[Finding] = []

    def work() -> None:
        try:
            instance = open_instance(query, networks, safe_region)
            warnings.extend([*instance.warnings, *lints(instance.query, suspect_safe_region=not safe_region)])
            outcome.set_result(solve(instance, control))
        except StoppedError:
            outcome.set_result(_timed_out(control))
        except BaseException as fault:
            outcome.set_exception(fault)

    # The work has its own thread, so that no single long step can overrun the limit or hold up Ctrl-C.
    with _libraries().limit(limits=1, user_api="blas"):
        try:
            threading.Thread(target=work, daemon=True).start()
            verdict = _await(outcome, control, started)
        finally:
            control.deadline = -math.inf
    return replace(verdict, warnings=tuple(warnings), seconds=time.monotonic() - started)


def _await(outcome: Future[Verdict], control: Control, started: float) -> Verdict:
    reports = 1
    while not wait([outcome], _GRACE_SECONDS).done and control.seconds_left() >= 0:
        if (elapsed := time.monotonic() - started) > reports * _REPORT_SECONDS:
            reports += 1
            control.notify(f"{elapsed:.0f} s: {control.state()}")
    return outcome.result() if outcome.done() else _timed_out(control)


def _timed_out(control: Control) -> Verdict:
    return TimedOut(f"time ran out: {control.state()}")
