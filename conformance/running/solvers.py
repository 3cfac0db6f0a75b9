"""Who decides a task: another tool, or our verifier."""

from collections.abc import Callable

from vnnkit.conformance.running.results import Outcome
from vnnkit.conformance.running.task import Settings, Solver, Task
from vnnkit.conformance.running.tools import Tool
from vnnkit.conformance.running.worker import Worker
from vnnkit.diagnostics import VnnkitError


def solver_for(settings: Settings, notify: Callable[[str], None]) -> Solver:
    return Tool(settings.tool) if settings.tool else Worker(settings, notify)


def attempt(solver: Solver, task: Task) -> Outcome:
    try:
        return solver.decide(task)
    except VnnkitError as fault:
        return Outcome("error", findings=fault.findings)
