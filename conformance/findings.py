"""Making the findings of a long job readable."""

from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path

from vnnkit.diagnostics import Finding

SEVERITIES = ("error", "warning", "note")
_MOST_NAMED = 4


def errors_first(findings: Iterable[Finding]) -> list[Finding]:
    return sorted(findings, key=lambda finding: SEVERITIES.index(finding.severity))


def grouped(findings: Iterable[Finding]) -> list[Finding]:
    """One finding for each message, at its first place, with errors first."""
    groups: dict[tuple[str, str, str], list[Finding]] = {}
    for finding in dict.fromkeys(findings):
        groups.setdefault((finding.code, finding.severity, finding.message), []).append(finding)
    return errors_first(_merged(*group) for group in groups.values())


def moved(finding: Finding, scratch: Path, shown_as: Path) -> Finding:
    """A finding on a scratch folder, with the paths that the user knows."""
    file = finding.file and finding.file.replace(str(scratch), str(shown_as))
    return replace(finding, file=file, message=finding.message.replace(str(scratch), str(shown_as)))


def some_of(names: Iterable[str]) -> str:
    """The first few, and how many more there are."""
    distinct = list(dict.fromkeys(names))
    text = ", ".join(distinct[:_MOST_NAMED])
    return f"{text} and {len(distinct) - _MOST_NAMED} more" if len(distinct) > _MOST_NAMED else text


def _merged(first: Finding, *others: Finding) -> Finding:
    if not others:
        return first
    remark = f"{len(others) + 1:,} times"
    if files := [_told_apart(each.file or "", first.file or "") for each in others if each.file != first.file]:
        remark += f"; also in {some_of(files)}"
    return replace(first, message=f"{first.message} ({remark})")


def _told_apart(file: str, first: str) -> str:
    """The file's name, or its whole path if the first file has the same name."""
    return file if Path(file).name == Path(first).name else Path(file).name
