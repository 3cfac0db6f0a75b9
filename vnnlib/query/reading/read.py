"""Reading a query of any version."""

from dataclasses import replace
from typing import NamedTuple

from vnnkit.diagnostics import Finding, SourceText, VnnkitError, tolerate
from vnnkit.files import PathLike, read_source
from vnnkit.kinds import neighbour_finding
from vnnkit.query.query import Query
from vnnkit.query.reading.syntax import generation_of
from vnnkit.query.reading.v1 import FirstGeneration
from vnnkit.query.reading.v2 import SecondGeneration


def read_query(path: PathLike) -> Query:
    """Read a `.vnnlib` file, gzipped or not. Departures with only one meaning become `query.warnings`."""
    return from_source(read_source(path))


def parse_query(text: str, name: str = "<query>") -> Query:
    """As `read_query`, from a string."""
    return from_source(SourceText(name, text.removeprefix("\ufeff").encode()))


def as_query(query: PathLike | Query) -> Query:
    return query if isinstance(query, Query) else read_query(query)


def from_source(source: SourceText, fast: bool = True) -> Query:
    query, findings, _ = inspect_source(source, fast)
    if query is None:
        raise VnnkitError(*findings)
    return query


class Inspection(NamedTuple):
    """`query` is there if the text has one meaning, and `declared` has its networks if their text has no fault."""

    query: Query | None
    findings: list[Finding]
    declared: Query | None = None


def inspect_source(source: SourceText, fast: bool = True) -> Inspection:
    """With everything in the text that is outside its version's rules."""
    if foreign := neighbour_finding(source.name, source.text):
        return Inspection(None, [foreign])
    reader = (FirstGeneration if generation_of(source) == 1 else SecondGeneration)(source, fast)
    try:
        query = reader.read()
    except VnnkitError as refusal:
        return Inspection(None, [*reader.findings, *refusal.findings])
    findings = sorted(reader.findings, key=lambda f: (f.line is None, f.line or 0, f.column or 0))
    try:
        query = query and replace(query, warnings=tolerate(findings))
        return Inspection(query, findings, query)
    except VnnkitError as fault:
        last = max(source.text.rfind(b"declare-"), 0)
        intact = (fault.findings[0].line or 0) > (source.finding("syntax", last, "").line or 0)
        return Inspection(None, findings, replace(query, assertions=()) if query and intact else None)
