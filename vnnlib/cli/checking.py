"""`check` and `explain`."""

import sys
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
        "paths", nargs="+", metavar="PATH", help="a model, a query, a benchmark, or a folder of benchmarks"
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
    """Hold models, queries and benchmarks to the standard."""
    from vnnkit.conformance.checks.check import check

    settings = options.given(arguments, "profile", "generate", "probe")
    paths = [options.model_file(path, arguments) for path in arguments.paths]
    report = check(*paths, networks=options.networks(arguments), **settings)
    if arguments.json:
        output.print_json(report.to_json())
    else:
        output.print_findings(report.findings, sys.stdout)
        for name, description in report.subjects.items():
            output.say(f"{name}: {description}")
        counts = {kind: sum(f.severity == kind for f in report.findings) for kind in ("error", "warning", "note")}
        output.say(", ".join(["ok"] * report.ok + [plural(count, kind) for kind, count in counts.items() if count]))
    return int(not report.ok)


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
