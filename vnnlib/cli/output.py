"""Findings, tables and progress on a terminal."""

import os
import re
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TextIO

from vnnkit.diagnostics import Finding

_CONTROL = re.compile("[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_COLOURS = {"error": "31", "warning": "33", "note": "36"}
_QUIET_SECONDS = 10.0


def harmless(text: str) -> str:
    """Names from files must not steer the terminal."""
    return _CONTROL.sub(" ", text)


def tell(message: str) -> None:
    print(harmless(message), file=sys.stderr, flush=True)


def say(message: str) -> None:
    print(harmless(message))


def print_json(data: Any) -> None:
    import orjson

    # orjson writes NaN and infinity as null, which any JSON reader takes.
    print(orjson.dumps(_valid(data), option=orjson.OPT_INDENT_2 | orjson.OPT_SERIALIZE_NUMPY).decode())


def _valid(data: Any) -> Any:
    """A file's name may hold bytes that are not UTF-8."""
    if isinstance(data, dict):
        return {_valid(key): _valid(value) for key, value in data.items()}
    if isinstance(data, list | tuple):
        return list(map(_valid, data))
    return data.encode(errors="backslashreplace").decode() if isinstance(data, str) else data


def warn(findings: Iterable[Finding]) -> None:
    print_findings(findings, sys.stderr)


def print_findings(findings: Iterable[Finding], stream: TextIO) -> None:
    """Findings that differ only in their node are printed as one."""
    groups: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in findings:
        groups.setdefault((finding.code, finding.place, finding.message), []).append(finding)
    coloured = stream.isatty() and not os.environ.get("NO_COLOR")
    for group in groups.values():
        first, nodes = group[0], [finding.node for finding in group if finding.node]
        label = f"{first.severity}[{first.code}]"
        label = f"\x1b[1;{_COLOURS[first.severity]}m{label}\x1b[0m" if coloured else label
        lines = [first.message]
        lines += [f"    at {', '.join(f'`{node}`' for node in nodes)}"] if nodes else []
        lines += [f"    {first.excerpt}", f"    {' ' * first.caret}^"] if first.excerpt else []
        lines += [f"    hint: {first.hint}"] if first.hint else []
        place = harmless(f"{first.place}: ") if first.place else ""
        print(f"{place}{label}: " + harmless("\n".join(lines)), file=stream)


def print_table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    listed = [list(row) for row in rows]
    numeric = [all(isinstance(row[at], int | float) for row in listed) for at in range(len(headings))]
    cells = [list(headings), *([f"{c:.2f}" if isinstance(c, float) else str(c) for c in row] for row in listed)]
    widths = [max(len(row[at]) for row in cells) for at in range(len(headings))]
    for row in cells:
        padded = (
            cell.rjust(width) if right else cell.ljust(width)
            for cell, width, right in zip(row, widths, numeric, strict=True)
        )
        say("  ".join(padded).rstrip())


@contextmanager
def progress_bar(title: str) -> Iterator[Callable[..., None]]:
    """Gives a function of the steps done, their total and a remark. Off a terminal, it prints now and then."""
    if not sys.stderr.isatty():
        last = time.monotonic()

        def line(done: int, total: int, remark: object = None) -> None:
            nonlocal last
            if time.monotonic() - last > _QUIET_SECONDS:
                last = time.monotonic()
                tell(f"{title}: {done} of {total}" + f", {remark}" * isinstance(remark, str))

        yield line
        return
    from rich import console, progress

    columns = (title, progress.BarColumn(), progress.MofNCompleteColumn(), progress.TimeElapsedColumn())
    remarks = progress.TextColumn("{task.description}", markup=False)
    # What is printed meanwhile goes above the bar, unless it is meant for a file.
    screen, above = console.Console(stderr=True), sys.stdout.isatty()
    with progress.Progress(*columns, remarks, console=screen, transient=True, redirect_stdout=above) as bar:
        task = bar.add_task("", total=None)
        yield lambda done, total, remark=None: bar.update(
            task, completed=done, total=total, description=harmless(remark) if isinstance(remark, str) else ""
        )
