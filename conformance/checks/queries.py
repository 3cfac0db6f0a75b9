"""Checking a query by itself."""

import re
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from vnnkit.diagnostics import Finding, VnnkitError
from vnnkit.files import PathLike, read_source
from vnnkit.query.analysis.lints import lints
from vnnkit.query.forms.linear import linear_form
from vnnkit.query.query import Query
from vnnkit.query.reading.read import Inspection, inspect_source
from vnnkit.query.tree import Role

_COMMENT = rb";[^\r\n]*+"
_PARTS = {
    b"gap": rb"(?>\s++|%s)*+" % _COMMENT,
    b"space": rb"(?>\s++|%s)++" % _COMMENT,
    b"end": rb"[ \t]*+(?:%s)?(?:[\r\n]|\Z)" % _COMMENT,
    b"number": rb"[-+]?[0-9.]++(?:[eE][-+]?[0-9]++)?",
}
_PARTS[b"sides"] = rb"(?:[XY]_\d++%(space)s%(number)s|(?:Y_\d++|%(number)s)%(space)sY_\d++)" % _PARTS
_PARTS[b"atom"] = rb"\(%(gap)s[<>]=%(space)s%(sides)s\)%(gap)s" % _PARTS
_PARTS[b"choice"] = rb"\(%(gap)sor%(space)s(?>\(%(gap)sand%(gap)s(?>%(atom)s)++\)%(gap)s)++\)%(gap)s" % _PARTS
_PARTS[b"body"] = rb"declare-const%(space)s[XY]_\d++%(space)sReal|assert%(space)s(?:%(atom)s|%(choice)s)" % _PARTS
# The statements that the VNN-COMP 2026 scorer reads in a 1.0 file. Its spacing matters.
_SCORABLE = rb"%(gap)s(?>\(%(gap)s(?:%(body)s)\)%(end)s%(gap)s)*+" % _PARTS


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
    if found.query is not None and profile == "vnncomp":
        found.findings.extend(unscorable(found.query))
    return found


def unscorable(query: Query) -> Iterator[Finding]:
    """Why the competition's scorer could not judge a witness of this query, as its text stands."""
    source = query.source
    if query.generation == 2:
        if hidden := next((tensor for tensor in query.tensors if tensor.role is Role.HIDDEN), None):
            message = "the competition's scorer gives no points for a witness with hidden tensors"
            yield replace(source.finding("scorer-form", hidden.at, message), severity="warning")
        return
    found = re.match(_SCORABLE, source.text)
    assert found is not None
    if found.end() < len(source.text):
        hint = "`vnnkit convert --to 1.0` writes the plain forms where the meaning allows; otherwise use 2.0"
        message = "the competition's 1.0 scorer cannot read this statement"
        yield source.finding("scorer-form", found.end(), message, hint)
    elif fault := _box_fault(query):
        yield source.finding("scorer-form", None, f"the competition's 1.0 scorer stops on {fault}")


def _box_fault(query: Query) -> str | None:
    try:
        boxes = linear_form(query).boxes
    except VnnkitError:
        return None
    if np.isinf(boxes.lower).any() or np.isinf(boxes.upper).any():
        return "an unbounded input"
    return "an empty box of inputs" if boxes.empty().any() else None
