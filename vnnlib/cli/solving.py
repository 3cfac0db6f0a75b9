"""The standard's `verify` and `supports`, and `validate` and `compile`."""

import sys
import time
from itertools import chain
from typing import Any

from vnnkit.cli import options, output
from vnnkit.cli.options import Arguments
from vnnkit.files import check_targets
from vnnkit.verifier.supports import CAPABILITIES


def add_commands(commands: Any) -> None:
    parser = options.command(commands, "verify", verify)
    parser.add_argument("query", metavar="QUERY")
    options.add_networks(parser, required=True)
    parser.add_argument("--timeout", type=options.seconds, metavar="S", help="seconds (default: no limit)")
    options.add_search(parser)
    parser.add_argument(
        "--refine", type=int, default=1, metavar="N", help="neurons a layer that `mixed` splits (default: 1)"
    )
    options.add_memory(parser)
    parser.add_argument("--serialise-assignments", metavar="DIR", help="write the witness as .pb files instead")
    parser.add_argument("--proof", metavar="FILE", help="with unsat, write a certificate that `validate` confirms")
    _add_plot(parser)
    parser = options.command(commands, "validate", validate)
    parser.add_argument(
        "result", metavar="RESULT", help="a result, witness or certificate file, or a folder of .pb files"
    )
    parser.add_argument("query", metavar="QUERY")
    options.add_networks(parser, required=True)
    options.add_safe_region(parser)
    options.add_jobs(parser)
    _add_plot(parser)
    asked = options.command(commands, "supports", supports).add_mutually_exclusive_group()
    for name in CAPABILITIES:
        asked.add_argument(f"--{name}", dest="capability", action="store_const", const=name)
    options.command(commands, "compile", compile_search)


def _add_plot(parser: options.Parser) -> None:
    parser.add_argument("--plot", metavar="FILE", help="draw the witness and its outputs, as .png, .svg or .pdf")


def _check_outputs(arguments: Arguments, *targets: Any, inputs: list[Any]) -> None:
    from vnnkit.model.load import model_files

    if arguments.plot:
        from vnnkit.plots import check_plot

        check_plot(arguments.plot)
    read = chain([arguments.query, *inputs], model_files(options.networks(arguments)))
    check_targets(arguments.plot, *targets, inputs=read)


def _show(replay: Any, plot: str | None) -> None:
    """Say which class won, and draw the witness. This goes to stderr, since tools read stdout."""
    for ranking in replay.rankings if replay else ():
        output.tell(str(ranking))
    if plot and replay:
        from vnnkit.plots import plot_counterexample

        plot_counterexample(replay, plot)
    if plot:
        output.tell(f"wrote {plot}" if replay else f"there is no witness to draw, so {plot} was not written")


def verify(arguments: Arguments) -> int:
    """Decide whether a query has a solution.

    Prints sat and a witness, unsat, unknown or timed-out.
    """
    from vnnkit.query.reading.read import read_query
    from vnnkit.verifier.verdict import Sat, Unsat
    from vnnkit.verifier.verify import verify
    from vnnkit.witness.formats import serialised_paths, write_serialised

    query, networks = arguments.query, options.networks(arguments) or {}
    targets = [arguments.proof]
    if arguments.serialise_assignments:
        query = read_query(query)
        targets += serialised_paths(arguments.serialise_assignments, [tensor.name for tensor in query.tensors])
    _check_outputs(arguments, *targets, inputs=[])
    timeout = arguments.timeout and max(arguments.timeout - (time.monotonic() - arguments.started), 0.0)
    settings = {
        name: getattr(arguments, name)
        for name in ("method", "refine", "memory", "attack", "safe_region", "jobs", "proof")
    }
    verdict = verify(query, networks, timeout=timeout, progress=output.tell, **settings)
    witness = verdict.witness if isinstance(verdict, Sat) else None
    if witness and arguments.serialise_assignments:
        write_serialised(arguments.serialise_assignments, witness.values)
    output.warn(verdict.warnings)
    if arguments.json:
        output.print_json(verdict.to_json())
    else:
        sys.stdout.write(f"{verdict.answer}\n{witness if witness and not arguments.serialise_assignments else ''}")
    sys.stdout.flush()
    output.tell(f"{verdict.meaning} ({verdict.seconds:.2f} s)")
    if isinstance(verdict, Unsat) and arguments.proof is not None:
        output.tell(f"no certificate: {verdict.uncertified}" if verdict.uncertified else f"wrote {verdict.certificate}")
    _show(witness, arguments.plot)
    return 0


def validate(arguments: Arguments) -> int:
    """Judge a witness as the VNN-COMP 2026 scorer does, or check a certificate of unsat."""
    from vnnkit.witness.judge import validate

    _check_outputs(arguments, inputs=[arguments.result])
    networks = options.networks(arguments) or {}
    settings = {name: getattr(arguments, name) for name in ("safe_region", "jobs")}
    validation = validate(arguments.result, arguments.query, networks, progress=output.tell, **settings)
    if arguments.json:
        output.print_json(validation.to_json())
    else:
        output.say(validation.verdict)
        output.print_findings((f for f in validation.findings if f.severity == "error"), sys.stdout)
        sys.stdout.flush()
        output.warn(f for f in validation.findings if f.severity != "error")
    _show(validation.replay, arguments.plot)
    return int(not validation.ok)


def supports(arguments: Arguments) -> int:
    """Print what the verifier supports."""
    from vnnkit.verifier.supports import supports

    answers = {name: lines for name, lines in supports().items() if arguments.capability in (None, name)}
    if arguments.json:
        output.print_json(answers)
    elif arguments.capability:
        output.say("\n".join(answers[arguments.capability]))
    else:
        output.say("\n".join(f"--{name}: {' '.join(lines)}" for name, lines in answers.items()))
    return 0


def compile_search(arguments: Arguments) -> int:
    """Fill the cache of compiled code, so that no later run waits for it."""
    from vnnkit.verifier.verify import compile_search

    compile_search(output.tell)
    if arguments.json:
        output.print_json({"ok": True})
    return 0
