"""`run`, `audit`, `new` and `suite`."""

import shlex
import sys
from collections import Counter
from pathlib import Path
from typing import Any

from vnnkit import spec
from vnnkit.cli import options, output
from vnnkit.cli.options import Arguments
from vnnkit.diagnostics import error, errors, plural

_TOOL = "a folder with the competition's scripts, or a program with the standard's command line"
_MOST_WRONG_SHOWN = 30
_MOST_ALIKE = 3
_FAILURES = "vnnkit-failures"


def add_commands(commands: Any) -> None:
    parser = options.command(commands, "run", run)
    parser.add_argument("benchmark", metavar="BENCHMARK", help="a benchmark, or a folder of benchmarks")
    parser.add_argument("-o", "--output", metavar="DIR", required=True, help="for results.csv and the witnesses")
    _add_spreading(parser)
    options.add_search(parser)
    parser.add_argument("--tool", metavar="PATH", help=f"{_TOOL} (default: our verifier)")
    parser.add_argument("--proofs", action="store_true", help="write a certificate for each unsat")
    parser.add_argument("--overwrite", action="store_true", help="discard the folder's results instead of resuming")
    parser = options.command(commands, "audit", audit)
    parser.add_argument(
        "results", metavar="RESULTS", help="one tool's results, or a folder with a folder for each tool"
    )
    parser.add_argument("benchmark", metavar="BENCHMARK", help="a benchmark, or a folder of benchmarks")
    parser.add_argument(
        "-o", "--output", metavar="DIR", default="vnnkit-audit", help="for the report (default: vnnkit-audit)"
    )
    _add_spreading(parser)
    years = spec.scoring_years()
    parser.add_argument("--rules", type=int, choices=years, help=f"the year's scoring (default: {years[-1]})")
    parser.add_argument("--no-reference", dest="reference", action="store_false", help="only check the tools' evidence")
    options.add_safe_region(parser)
    options.add_jobs(parser)
    _add_new(commands.add_parser("new", help="Start a VNN-COMP benchmark or tool.").add_subparsers(required=True))
    parser = options.command(commands, "suite", suite)
    chosen = parser.add_mutually_exclusive_group(required=True)
    chosen.add_argument("--tool", metavar="PATH", help=_TOOL)
    chosen.add_argument("--export", metavar="DIR", help="write the cases as ordinary files instead")
    parser.add_argument("--vnnlib", dest="version", choices=("1.0", "2.0"), help="only the cases of this version")
    parser.add_argument("--only", metavar="TEXT", help="only the cases with this in their names")
    parser.add_argument("--timeout", type=options.seconds, metavar="S", help="for each case (default: 20)")
    parser.add_argument("--random", type=options.count, metavar="N", help="run N generated instances instead")
    parser.add_argument("--seed", type=int, metavar="S", help="of the generated instances (default: 0)")
    parser.add_argument("--operators", nargs="+", metavar="NAME", help="to generate (default: what the tool supports)")
    parser.add_argument("--strict", action="store_true", help="refusing a generated instance is a failure too")
    parser.add_argument("-o", "--output", metavar="DIR", help=f"for the shrunken failures (default: {_FAILURES})")


def _add_spreading(parser: options.Parser) -> None:
    parser.add_argument("--timeout", type=options.seconds, metavar="S", help="a cap on each row's own timeout")
    options.add_memory(parser)
    parser.add_argument("--scheduler", metavar="ADDRESS", help="of a Dask cluster to spread the instances over")


def _add_new(kinds: Any) -> None:
    parser = options.command(kinds, "benchmark", new_benchmark)
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("--network", metavar="MODEL", required=True)
    options.add_reading(parser)
    options.add_samples(parser)
    options.add_ball(parser)
    options.add_goal(parser)
    parser.add_argument("--count", type=options.count, metavar="N", help="instances (default: up to 50)")
    parser.add_argument("--timeout", type=options.seconds, metavar="S", help="of each instance (default: 60)")
    parser = options.command(kinds, "tool", new_tool)
    parser.add_argument("folder", metavar="DIR")
    parser.add_argument("--solver", default="vnnkit", metavar="COMMAND", help="it has the standard's `verify`")
    parser.add_argument("--install", metavar="COMMAND", help="a shell command that installs it, run in DIR")


class _RowReporter:
    """Prints each warning once, and each cause of an error for its first few rows. `unshown` counts the others."""

    def __init__(self) -> None:
        self._times: Counter[tuple[str, str]] = Counter()
        self.unshown = 0

    def report(self, result: Any) -> None:
        findings = result.outcome.findings
        fresh = [
            finding
            for finding in findings
            if self._times[finding.code, finding.message] < (_MOST_ALIKE if finding.severity == "error" else 1)
        ]
        self._times.update({(finding.code, finding.message) for finding in findings})
        if errors(fresh):
            output.tell(f"{result.benchmark}, line {result.row.line}, {result.row.label}:")
        elif errors(findings):
            self.unshown += 1
        output.warn(fresh)


def run(arguments: Arguments) -> int:
    """Decide a benchmark or a folder of them, and write the competition's result files."""
    from vnnkit.conformance.running.run import REMARKS_ON_ROWS, run

    names = ("timeout", "memory", "jobs", "method", "attack", "safe_region", "proofs", "tool", "scheduler", "overwrite")
    reporter = _RowReporter()
    with output.progress_bar("instances") as advance:

        def progress(done: int, total: int, result: Any) -> None:
            if result is not None:
                reporter.report(result)
            advance(done, total, result and f"{result.row.label} is {result.outcome.answer}")

        settings = {name: getattr(arguments, name) for name in names}
        done = run(arguments.benchmark, arguments.output, progress=progress, notify=output.tell, **settings)
    if reporter.unshown:
        output.tell(f"{plural(reporter.unshown, 'more row')} failed for the same reasons; --json lists them")
    output.warn(finding for finding in done.findings if finding.code not in REMARKS_ON_ROWS)
    if done.resumed:
        output.tell(f"{done.resumed} of the results were in {arguments.output} already; --overwrite does them again")
    if arguments.json:
        output.print_json(done.to_json())
    else:
        times = {
            answer: [r.outcome.seconds for r in done.results if r.outcome.answer == answer]
            for answer in sorted(done.counts)
        }
        times["all"] = [result.outcome.seconds for result in done.results]
        output.print_table(
            ["Result", "Instances", "Seconds", "Longest"], ((k, len(v), sum(v), max(v)) for k, v in times.items())
        )
    return int(not done.ok)


def audit(arguments: Arguments) -> int:
    """Replay tools' witnesses, test their proofs, and score them."""
    from vnnkit.conformance.auditing.audit import audit

    names = ("rules", "timeout", "memory", "reference", "safe_region", "jobs", "scheduler")
    settings = {name: getattr(arguments, name) for name in names}
    with output.progress_bar("instances") as progress:
        report = audit(
            arguments.results, arguments.benchmark, arguments.output, progress=progress, notify=output.tell, **settings
        )
    output.warn(report.findings)
    if arguments.json:
        output.print_json(report.to_json())
    else:
        _print_audit(report)
    output.tell(f"the report is {Path(arguments.output, 'report.html')}")
    return int(not report.ok)


def _print_audit(report: Any) -> None:
    wrong = sorted((row for row in report.rows if row.wrong), key=lambda row: (row.status != "refuted", row.tool))
    for row in wrong[:_MOST_WRONG_SHOWN]:
        place = f"{row.benchmark}, " if len(report.sizes) > 1 else ""
        output.say(f"{row.tool}: {row.claim} on {place}{row.network}, {row.property} is wrong: {row.reason}")
    if len(wrong) > _MOST_WRONG_SHOWN:
        output.say(f"the report has {plural(len(wrong) - _MOST_WRONG_SHOWN, 'more wrong answer')}")
    tools, ranking = report.tools(), report.ranking()
    has_tracks = any(each.regular for each in ranking) and any(each.extended for each in ranking)
    scores = ["score", "regular", "extended"] if has_tracks else ["score"]
    # A count that is 0 for every tool is left out.
    counts = [name for name in tools[ranking[0].tool] if name == "points" or any(each[name] for each in tools.values())]
    rows = (
        [each.rank, each.tool, *(getattr(each, name) for name in scores), *(tools[each.tool][name] for name in counts)]
        for each in ranking
    )
    output.print_table(["rank", "tool", *scores, *counts], rows)
    if not report.complete:
        partial = dict.fromkeys(score.benchmark for score in report.scores if not score.complete)
        output.say(f"incomplete: {', '.join(partial) or 'some results or benchmarks cannot be read'}")


def new_benchmark(arguments: Arguments) -> int:
    """Make a benchmark submission from a model and samples."""
    from vnnkit.conformance.benchmarks.scaffold import new_benchmark

    network = options.model_file(arguments.network, arguments)
    settings = options.given(arguments, "labels", "label_column", "count", "timeout") | options.goal_options(arguments)
    count = new_benchmark(arguments.folder, network, arguments.samples, options.ball(arguments), **settings)
    return _wrote(arguments, arguments.folder, f"a benchmark of {plural(count, 'instance')}")


def new_tool(arguments: Arguments) -> int:
    """Write the competition's three scripts around a solver."""
    from vnnkit.conformance.entry import new_tool

    try:
        solver = shlex.split(arguments.solver)
    except ValueError as fault:
        raise error("bad-argument", f"--solver is not a command: {fault}") from None
    findings = new_tool(arguments.folder, solver, arguments.install)
    output.warn(findings)
    return _wrote(arguments, arguments.folder, "the competition's scripts")


def _wrote(arguments: Arguments, folder: str, what: str) -> int:
    if arguments.json:
        output.print_json({"ok": True, "folder": folder})
    else:
        output.say(f"wrote {folder}: {what}")
    return 0


def suite(arguments: Arguments) -> int:
    """Hold a solver to the conformance suite."""
    from vnnkit.conformance.suite.cases import export_suite
    from vnnkit.conformance.suite.suite import suite

    if arguments.export:
        export_suite(arguments.export)
        return _wrote(arguments, arguments.export, "the conformance suite")
    settings = options.given(arguments, "version", "only", "timeout", "random", "seed", "operators", "strict", "output")
    if arguments.random:
        settings.setdefault("output", _FAILURES)
    with output.progress_bar("cases") as advance:

        def progress(done: int, total: int, trial: Any) -> None:
            is_news = trial.status == "failed" or (trial.status != "passed" and not arguments.random)
            if is_news and not arguments.json:
                output.say(_trial_line(trial))
                sys.stdout.flush()
            advance(done, total)

        done = suite(arguments.tool, progress=progress, notify=output.tell, **settings)
    if arguments.json:
        output.print_json(done.to_json())
    else:
        if arguments.random:
            _print_honest_endings(done.trials)
        output.say(", ".join(f"{count} {status}" for status, count in done.counts.items()))
    return int(not done.ok)


def _print_honest_endings(trials: list[Any]) -> None:
    """One line for all the trials that are refused or undecided for one cause."""
    groups: dict[tuple[str, str, str], list[Any]] = {}
    for trial in trials:
        if trial.status in ("refused", "undecided"):
            groups.setdefault((trial.status, trial.answer, trial.cause), []).append(trial)
    for group in sorted(groups.values(), key=len, reverse=True):
        first = group[0]
        output.say(f"{len(group)} {first.status}, such as {first.case}: {first.reason or first.answer}")
    if any(trial.status == "refused" for trial in trials):
        output.tell("with --strict, each refusal is shrunk and saved as a failure")


def _trial_line(trial: Any) -> str:
    line = f"{trial.status} {trial.folder or trial.case}: {trial.answer}"
    if trial.answer != trial.expected:
        line += f" instead of {trial.expected}"
    return f"{line}: {trial.reason}" if trial.reason else line
