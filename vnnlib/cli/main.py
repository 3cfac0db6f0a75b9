"""The `vnnkit` command: its parser, its exit codes, and how it ends."""

import argparse
import gc
import os
import re
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NoReturn

import vnnkit
from vnnkit.cli import output
from vnnkit.diagnostics import VnnkitError, error

_CANNOT_DO, _INTERRUPTED, _CLOSED_PIPE = 2, 130, 141


class _Parser(argparse.ArgumentParser):
    def __init__(self, **options: Any) -> None:
        super().__init__(allow_abbrev=False, **options)
        # Otherwise `-1e-3` and `-1,-2` are taken for options.
        self._negative_number_matcher = re.compile(r"-\.?\d")

    def error(self, message: str) -> NoReturn:
        raise error("bad-argument", message, hint=f"see `{self.prog} --help`")


def build_parser() -> argparse.ArgumentParser:
    from vnnkit.cli import benchmarks, certifying, checking, converting, learning, solving

    parser = _Parser(prog="vnnkit", description="The reference toolkit for VNN-LIB.")
    parser.add_argument("--name", action="version", version="vnnkit", help="print the solver's name")
    parser.add_argument("--version", action="version", version=vnnkit.__version__, help="print the version")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for module in (checking, solving, certifying, converting, benchmarks, learning):
        module.add_commands(commands)
    completion = commands.add_parser("completion", help="print a script that completes commands in a shell")
    completion.add_argument("shell", choices=("bash", "zsh", "tcsh"))
    completion.set_defaults(handle=lambda arguments: _completion(parser, arguments.shell))
    return parser


def _completion(parser: argparse.ArgumentParser, shell: str) -> int:
    import shtab

    print(shtab.complete(parser, shell))
    return 0


def main(words: Sequence[str], started: float | None = None) -> int:
    """0: nothing is wrong. 1: something was found wrong. 2: the job could not be done."""
    try:
        try:
            arguments = build_parser().parse_args(words or ["--help"])
            arguments.started = started or time.monotonic()
            code = int(arguments.handle(arguments))
        except SystemExit as helped:
            code = int(helped.code or 0)
        sys.stdout.flush()
        return code
    except VnnkitError as fault:
        failure = fault
    except KeyboardInterrupt:
        output.tell("interrupted")
        return _INTERRUPTED
    except BrokenPipeError:
        return _CLOSED_PIPE
    except MemoryError:
        failure = error("limit", "this job needs more memory than there is")
    except OSError as fault:
        failure = error("unwritable", fault.strerror or str(fault), fault.filename)
    except Exception as fault:
        failure = _internal(fault)
    output.warn(failure.findings)
    if "--json" in words:
        with suppress(OSError):
            output.print_json({"ok": False, "findings": [finding.to_json() for finding in failure.findings]})
    return _CANNOT_DO


def _internal(fault: Exception) -> VnnkitError:
    """One line, which says enough to find the place."""
    place = traceback.extract_tb(fault.__traceback__)[-1]
    what = " ".join(f"{type(fault).__name__}: {fault}".split())
    return error("internal", f"vnnkit failed at {Path(place.filename).name}:{place.lineno}, with {what}")


def entry_point() -> NoReturn:
    started = time.monotonic()
    gc.set_threshold(100_000)
    for ending in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(ending) is not signal.SIG_IGN:  # `nohup` ignores SIGHUP.
            signal.signal(ending, signal.default_int_handler)
    # JSON, queries and witnesses go there, and are UTF-8 in any locale.
    sys.stdout.reconfigure(encoding="utf-8", errors="backslashreplace")  # type: ignore[union-attr]
    # We share out the cores ourselves. The setting is taken back, so that other tools do not inherit it.
    unset = "OPENBLAS_NUM_THREADS" not in os.environ
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    import numpy  # noqa: F401

    if unset:
        del os.environ["OPENBLAS_NUM_THREADS"]
    code = main(sys.argv[1:], started)
    with suppress(OSError):
        sys.stdout.flush()
        sys.stderr.flush()
    # A search that timed out may still be in compiled code, and tearing down the libraries takes long.
    os._exit(code)
