"""Findings: located data about a file. Only the command line prints them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from importlib import import_module
from typing import Any

from vnnkit import spec

_EXCERPT_REACH = 60


@dataclass(frozen=True)
class Finding:
    """A broken rule. `excerpt` is the source line, and `caret` the position in it."""

    code: str
    message: str
    file: str | None = None
    line: int | None = None
    column: int | None = None
    node: str | None = None
    hint: str | None = None
    excerpt: str | None = None
    caret: int = 0
    severity: str = ""

    def __post_init__(self) -> None:
        if not self.severity:
            object.__setattr__(self, "severity", spec.rules()[self.code].severity)

    @property
    def place(self) -> str:
        return ":".join(str(part) for part in (self.file, self.line, self.column) if part is not None)

    def to_json(self) -> dict[str, Any]:
        names = ("code", "severity", "message", "file", "line", "column", "node", "hint")
        return {name: getattr(self, name) for name in names}

    def __str__(self) -> str:
        return f"{self.place}: {self.message}" if self.place else self.message


class VnnkitError(Exception):
    """The job could not be done; `findings` says why."""

    def __init__(self, *findings: Finding) -> None:
        super().__init__(*findings)
        self.findings = findings

    def __str__(self) -> str:
        return "\n".join(map(str, self.findings))


def error(code: str, message: str, file: object = None, **details: Any) -> VnnkitError:
    return VnnkitError(Finding(code, message, None if file is None else str(file), **details))


def plural(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


def past_limit(name: str, file: object = None) -> VnnkitError:
    return error("limit", spec.limit_message(name), file)


def need(module: str, extra: str) -> Any:
    """Import what an extra provides, or say how to install it."""
    try:
        return import_module(module)
    except ModuleNotFoundError:
        message = f"this needs {module}: in vnnkit's source folder, run `pip install '.[{extra}]'`"
        raise error("missing-extra", message) from None


def errors(findings: Iterable[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.severity == "error"]


def tolerate(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    """Turn departures into warnings, and raise if any other error remains."""
    softened = tuple(replace(f, severity="warning") if spec.rules()[f.code].departure else f for f in findings)
    if fatal := errors(softened):
        raise VnnkitError(*fatal)
    return softened


@dataclass(frozen=True)
class SourceText:
    """A text that findings can point into by byte offset."""

    name: str
    text: bytes = field(repr=False)

    def finding(self, code: str, offset: int | None, message: str, hint: str | None = None) -> Finding:
        if offset is None:
            return Finding(code, message, self.name, hint=hint)
        text = self.text
        start = max(text.rfind(b"\n", 0, offset), text.rfind(b"\r", 0, offset)) + 1
        line = 1 + text.count(b"\n", 0, start) + text.count(b"\r", 0, start) - text.count(b"\r\n", 0, start)
        before = text[start:offset].decode(errors="replace")
        after = re.split(rb"[\r\n]", text[offset : offset + _EXCERPT_REACH])[0].decode(errors="replace")
        shown = before[-_EXCERPT_REACH:]
        return Finding(code, message, self.name, line, len(before) + 1, None, hint, shown + after, len(shown))

    def error(self, code: str, offset: int | None, message: str, hint: str | None = None) -> VnnkitError:
        return VnnkitError(self.finding(code, offset, message, hint))
