"""Checking many large queries: on several cores, and keeping only what their fit with a model depends on."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from pathlib import Path

from vnnkit.conformance.checks.queries import check_query
from vnnkit.conformance.running.child import Child, parent_connection, requests
from vnnkit.conformance.running.pool import side_by_side
from vnnkit.cores import usable_cores
from vnnkit.diagnostics import error
from vnnkit.files import locate
from vnnkit.query.reading.read import Inspection

# Below this many bytes on disk, starting processes takes longer than they save.
_WORTH_SPREADING = 8_000_000
# Each may need a gigabyte, for a query of 100 MB.
_MOST_PROCESSES = 3


def outline(found: Inspection) -> Inspection:
    """The findings, and the declarations without the assertions and their text."""
    if (query := found.declared) is None:
        return Inspection(None, found.findings)
    text = query.source.text
    end = text.find(b"(assert", text.rfind(b"declare-"))
    source = replace(query.source, text=text[:end]) if end > 0 else query.source
    return Inspection(None, found.findings, replace(query, assertions=(), source=source))


def is_worth_spreading(paths: Sequence[Path]) -> bool:
    return (
        usable_cores() > 1 and len(paths) > 1 and sum(locate(path).stat().st_size for path in paths) > _WORTH_SPREADING
    )


def outlines(paths: Sequence[Path], profile: str) -> Iterator[tuple[Path, Inspection]]:
    """Each query's outline, as other processes finish it."""

    def ask(child: Child, path: Path) -> tuple[Path, Inspection]:
        try:
            connection = child.connect()
            connection.send((path, profile))
            return path, connection.recv()
        except (EOFError, OSError):
            raise error("limit", "the process that checked this file ended, perhaps for lack of memory", path) from None

    with ExitStack() as stack:
        count = min(usable_cores(), _MOST_PROCESSES)
        children = [stack.enter_context(closing(Child("vnnkit.conformance.checks.outlines"))) for _ in range(count)]
        yield from side_by_side(paths, children, ask)


def _serve() -> None:
    connection = parent_connection()
    for path, profile in requests(connection):
        connection.send(outline(check_query(path, profile)))


if __name__ == "__main__":
    _serve()
