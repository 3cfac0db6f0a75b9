"""`check` and `explain`."""

import os
import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import asdict
from difflib import get_close_matches
from typing import Any

from vnnkit import spec
from vnnkit.cli import options, output
from vnnkit.cli.options import Arguments
from vnnkit.diagnostics import error, plural


def add_commands(commands: Any) -> None:
    parser = options.command(commands, "check", check)
    parser.add_argument(
        "paths",
        nargs="+",
        metavar="PATH",
        help="a model, a query, a benchmark, a folder of benchmarks, or a tool's folder",
    )
    options.add_networks(parser)
    parser.add_argument(
        "--profile", choices=("table", "vnncomp"), help="the standard's operators, or the competition's forms"
    )
    parser.add_argument("--generate", action="store_true", help="run generate_properties.py in a scratch copy")
    parser.add_argument("--probe", action="store_true", help="try whether all instances are violated or trivial")
    parser = options.command(commands, "explain", explain)
    parser.add_argument("code", nargs="?", help="a finding's code; without one, list them all")


def check(arguments: Arguments) -> int:
    """Hold models, queries, benchmarks and tools to the standard."""
    from vnnkit.conformance.checks.check import Report, check

    settings = options.given(arguments, "profile", "generate", "probe")
    paths = [options.model_file(path, arguments) for path in arguments.paths]
    printed = Report()

    def finished(part: Report) -> None:
        """A benchmark of many is printed as it ends."""
        if arguments.json:
            output.tell(f"{', '.join(part.subjects) or 'a benchmark'}: {_tally(part)}")
        else:
            _print_report(part)
            printed.findings += part.findings
            printed.subjects |= part.subjects

    with ExitStack() as shown:
        if any(map(os.path.isdir, paths)):  # A bar would slow the start of a small job.
            settings["progress"] = shown.enter_context(output.progress_bar("instances"))
        report = check(*paths, networks=options.networks(arguments), finished=finished, **settings)
    if arguments.json:
        output.print_json(report.to_json())
    else:
        seen = set(printed.findings)
        subjects = {name: text for name, text in report.subjects.items() if name not in printed.subjects}
        _print_report(Report([finding for finding in report.findings if finding not in seen], subjects))
        output.say(_tally(report))
    return int(not report.ok)


def _print_report(report: Any) -> None:
    output.print_findings(report.findings, sys.stdout)
    for name, description in report.subjects.items():
        output.say(f"{name}: {description}")
    sys.stdout.flush()


def _tally(report: Any) -> str:
    counts = Counter(finding.severity for finding in report.findings)
    words = [plural(counts[severity], severity) for severity in ("error", "warning", "note") if counts[severity]]
    return ", ".join(["ok", *words] if report.ok else words)


def explain(arguments: Arguments) -> int:
    """Print a rule of the catalogue."""
    rules, code = spec.rules(), (arguments.code or "").lower()
    if code and code not in rules:
        hint = next(
            (f"did you mean `{near}`?" for near in get_close_matches(code, rules, 1)), "`vnnkit explain` lists them"
        )
        raise error("bad-argument", f"no rule has the code `{code}`", hint=hint)
    if arguments.json:
        output.print_json(asdict(rules[code]) if code else {"rules": [asdict(rule) for rule in rules.values()]})
    elif code:
        rule = rules[code]
        kind = rule.severity + " for `check`; other commands read on, and warn" * rule.departure
        output.say(f"{code}: {rule.summary} ({kind})\n\n{rule.explanation}")
    else:
        output.print_table(["Code", "Severity", "Rule"], ((r.code, r.severity, r.summary) for r in rules.values()))
    return 0
