"""An audit as one HTML page, which needs no script and no other file."""

import math
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

from vnnkit.conformance.auditing.audit import Audit, Judgement

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#777777")
_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _TOP, _LEGEND = 940, 380, 64, 44, 14, 200
_FASTEST = 0.01


def format_report(audit: Audit) -> str:
    wrong, tools = [row for row in audit.rows if row.wrong], audit.tools()
    doubtful = [row for row in audit.rows if row.status == "not-confirmed" or row.witness == "within-tolerance"]
    headings = ["Tool", *(name.replace("-", " ").capitalize() for name in next(iter(tools.values())))]
    style = Path(__file__).with_name("report.css").read_text(encoding="utf-8")
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Audit of {escape(audit.benchmark)}</title><style>{style}</style></head><body>
<h1>Audit of {escape(audit.benchmark)}</h1>
<p class="lead">{len(audit.rows):,} results of {len(tools)} tools on {audit.instances:,} instances.
<strong class="{"bad" if wrong else "good"}">{len(wrong) or "None"} of them wrong.</strong></p>
<h2>Disagreements</h2>
{_judgements(sorted(wrong, key=lambda row: (row.status != "refuted", row.tool)))}
<h2>Scores</h2>
{_table(headings, ([tool, *totals.values()] for tool, totals in tools.items()))}
<h2>Instances decided within each time</h2>
<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Cactus plot">{"".join(_cactus(audit))}</svg>
<h2>Open to doubt</h2>
<p>A witness just outside the input region, or an answer that was neither confirmed nor refuted.</p>
{_judgements(doubtful)}
<details><summary>All {len(audit.rows):,} results</summary>{_judgements(audit.rows)}</details>
{"".join(f"<p class='bad'>{escape(str(finding))}</p>" for finding in audit.findings)}
</body></html>
"""


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    listed = list(rows)
    if not listed:
        return "<p>None.</p>"
    classes = [' class="number"' * isinstance(cell, int | float) for cell in listed[0]]

    def line(tag: str, cells: Sequence[object]) -> str:
        pairs = zip(classes, cells, strict=True)
        return "<tr>" + "".join(f"<{tag}{kind}>{escape(str(cell))}</{tag}>" for kind, cell in pairs) + "</tr>\n"

    return f"<table>{line('th', headings)}{''.join(line('td', cells) for cells in listed)}</table>"


def _judgements(rows: Iterable[Judgement]) -> str:
    cells = (
        [
            row.tool,
            row.network.removeprefix("onnx/"),
            row.property.removeprefix("vnnlib/"),
            row.claim,
            row.status,
            row.reason,
        ]
        for row in rows
    )
    return _table(["Tool", "Network", "Property", "Claim", "Status", "Why"], cells)


def _cactus(audit: Audit) -> Iterator[str]:
    times = {
        tool: sorted(max(row.seconds, _FASTEST) for row in audit.rows if row.tool == tool and row.points > 0)
        for tool in audit.tools()
    }
    powers = [math.log10(seconds) for each in times.values() for seconds in each] or [0.0]
    low, high = math.floor(min(powers)), math.floor(max(powers)) + 1
    right, bottom = _WIDTH - _LEGEND, _HEIGHT - _BOTTOM

    def x(count: float) -> float:
        return round(_LEFT + (right - _LEFT) * count / audit.instances, 1)

    def y(power: float) -> float:
        return round(bottom - (bottom - _TOP) * (power - low) / (high - low), 1)

    for power in range(low, high + 1):
        yield f'<path class="grid" d="M{_LEFT} {y(power)}H{right}"/>'
        yield f'<text x="{_LEFT - 8}" y="{y(power) + 4}" text-anchor="end">{10.0**power:g} s</text>'
    for count in sorted({round(audit.instances * step / 6) for step in range(7)}):
        yield f'<text x="{x(count)}" y="{bottom + 18}" text-anchor="middle">{count}</text>'
    yield f'<text x="{(_LEFT + right) / 2}" y="{_HEIGHT - 4}" text-anchor="middle">instances decided rightly</text>'
    for rank, (tool, seconds) in enumerate(times.items()):
        dashes = ' stroke-dasharray="6 4"' * (rank // len(_COLOURS) % 2)
        pen, level = f'class="line" stroke="{_COLOURS[rank % len(_COLOURS)]}"{dashes}', _TOP + 8 + 20 * rank
        points = [f"{x(count)},{y(math.log10(each))}" for count, each in enumerate(seconds, 1)]
        yield f'<polyline {pen} points="{" ".join(points[:1] + points)}"/><path {pen} d="M{right + 20} {level}h22"/>'
        yield f'<text x="{right + 50}" y="{level + 4}">{escape(tool)}</text>'
