"""Checking a query by itself."""

import re
from collections.abc import Iterator

from vnnkit.diagnostics import Finding, SourceText, VnnkitError
from vnnkit.files import PathLike, read_source
from vnnkit.query.analysis.lints import lints
from vnnkit.query.query import Query
from vnnkit.query.reading.read import Inspection, inspect_source

_COMMENT = rb";[^\r\n]*+"
_PARTS = {
    b"gap": rb"(?:\s++|%s)*+" % _COMMENT,
    b"space": rb"(?:\s++|%s)++" % _COMMENT,
    b"end": rb"[ \t]*+(?:%s)?(?:[\r\n]|\Z)" % _COMMENT,
    b"number": rb"[-+]?[0-9.]++(?:[eE][-+]?[0-9]++)?",
}
_PARTS[b"sides"] = rb"(?:[XY]_\d++%(space)s%(number)s|(?:Y_\d++|%(number)s)%(space)sY_\d++)" % _PARTS
_PARTS[b"atom"] = rb"\(%(gap)s[<>]=%(space)s%(sides)s\)%(gap)s" % _PARTS
_PARTS[b"choice"] = rb"\(%(gap)sor%(space)s(?:\(%(gap)sand%(gap)s(?:%(atom)s)++\)%(gap)s)++\)%(gap)s" % _PARTS
_PARTS[b"body"] = rb"declare-const%(space)s[XY]_\d++%(space)sReal|assert%(space)s(?:%(atom)s|%(choice)s)" % _PARTS
# The statements that the VNN-COMP 2026 scorer reads in a 1.0 file. Its spacing matters.
_SCORABLE = rb"%(gap)s(?:\(%(gap)s(?:%(body)s)\)%(end)s%(gap)s)*+" % _PARTS


def check_query(subject: PathLike | Query, profile: str | None, lint: bool = True) -> Inspection:
    try:
        found = (
            Inspection(subject, list(subject.warnings), subject)
            if isinstance(subject, Query)
            else inspect_source(read_source(subject))
        )
    except VnnkitError as fault:
        return Inspection(None, list(fault.findings))
    if found.query is not None and lint:
        found.findings.extend(lints(found.query))
    if found.query is not None and found.query.generation == 1 and profile == "vnncomp":
        found.findings.extend(_unscorable(found.query.source))
    return found


def _unscorable(source: SourceText) -> Iterator[Finding]:
    found = re.match(_SCORABLE, source.text)
    assert found is not None
    if found.end() < len(source.text):
        hint = "`vnnkit convert --to 1.0` writes the plain forms where the meaning allows; otherwise use 2.0"
        yield source.finding(
            "scorer-form", found.end(), "the competition's 1.0 scorer cannot read this statement", hint
        )
