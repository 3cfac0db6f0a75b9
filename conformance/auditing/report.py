"""An audit as one HTML page, which needs no script and no other file."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from html import escape
from pathlib import Path

from vnnkit.conformance.auditing.scores import Audit, BenchmarkScore, Judgement
from vnnkit.diagnostics import plural
from vnnkit.markup import Numeral, table

_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#6a3d9a", "#777777")
_WIDTH, _HEIGHT, _LEFT, _BOTTOM, _TOP, _LEGEND = 940, 380, 64, 44, 14, 200
_FASTEST = 0.01
_FEW = 30


def format_report(audit: Audit) -> str:
    wrong, tools = [row for row in audit.rows if row.wrong], audit.tools()
    headings = ["Tool", *(name.replace("-", " ").capitalize() for name in next(iter(tools.values())))]
    style = Path(__file__).with_name("report.css").read_text(encoding="utf-8")
    fates = ", ".join(f"{count:,} {fate}" for fate, count in audit.fates.items() if count)
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Audit of {escape(audit.benchmark)}</title><style>{style}</style></head><body>
<h1>Audit of {escape(audit.benchmark)}</h1>
<p class="lead">{plural(len(audit.rows), "result")} of {plural(len(tools), "tool")} on
{plural(audit.instances, "instance")}, by the rules of {audit.rules.year}.
<strong class="{"bad" if wrong else "good"}">{len(wrong) or "None"} of them wrong.</strong>
{"" if audit.complete else '<strong class="bad">The scores are incomplete.</strong>'}</p>
<h2>Ranking</h2>
<p>On each benchmark, a tool scores its share of the best tool's points, in percent.
{"" if audit.complete else "A * marks a score for which rows are missing, or answers could not be judged."}</p>
{_ranking(audit)}
<h2>Disagreements</h2>
{"".join(_disagreements(wrong)) or "<p>None.</p>"}
<h2>Totals</h2>
{_table(headings, ([tool, *totals.values()] for tool, totals in tools.items()))}
<h2>Instances decided within each time</h2>
<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" role="img" aria-label="Cactus plot">{"".join(_cactus(audit))}</svg>
<h2>Benchmarks</h2>
{"".join(_benchmark(audit, name) for name in audit.sizes)}
<h2>Rows read</h2>
<p>{sum(audit.fates.values()):,} in all: {fates}.</p>
{"".join(f"<p class='{each.severity}'>{escape(str(each))}</p>" for each in audit.findings)}
</body></html>
"""


def _percent(value: float, complete: bool) -> Numeral:
    return Numeral(f"{value:.1f}" if complete else f"* {value:.1f}")


def _ranking(audit: Audit) -> str:
    """A column for each tool, since a field has more benchmarks than tools."""
    ranking = audit.ranking()
    rows: list[list[object]] = [["All benchmarks", *(_percent(each.score, each.complete) for each in ranking)]]
    if any(each.regular for each in ranking) and any(each.extended for each in ranking):
        rows.append(["Regular track", *(_percent(each.regular, each.complete) for each in ranking)])
        rows.append(["Extended track", *(_percent(each.extended, each.complete) for each in ranking)])
    shown = {(each.benchmark, each.tool): _percent(each.normalised, each.complete) for each in audit.scores}
    if len(audit.sizes) > 1:
        rows += [[name, *(shown.get((name, each.tool), "") for each in ranking)] for name in audit.sizes]
    return _table(["", *(f"{each.rank}. {each.tool}" for each in ranking)], rows)


def _disagreements(wrong: list[Judgement]) -> Iterator[str]:
    if refuted := [row for row in wrong if row.status == "refuted"]:
        yield _folded(f"{len(refuted):,} with a refuted unsat", _judgements(refuted), is_open=True)
    bad = [row for row in wrong if row.status != "refuted"]
    for tool, count in sorted(Counter(row.tool for row in bad).items()):
        table = _judgements(row for row in bad if row.tool == tool)
        yield _folded(f"{tool}: {count:,} with a bad witness", table, is_open=len(bad) <= _FEW)


def _benchmark(audit: Audit, name: str) -> str:
    rows = [row for row in audit.rows if row.benchmark == name]
    scores = [score for score in audit.scores if score.benchmark == name]
    headings = ["Tool", "Points", "Score", "Sat", "Unsat", "Wrong", "Late", "Unjudged", "Missing"]
    parts = [_table(headings, map(_score_cells, scores))]
    if late := [row for row in rows if row.late]:
        parts.append(_folded(plural(len(late), "late answer"), _judgements(late)))
    if unjudged := [row for row in rows if row.unjudged]:
        parts.append(_folded(f"{plural(len(unjudged), 'answer')} that could not be judged", _judgements(unjudged)))
    parts.append(_folded(f"All {plural(len(rows), 'result')}", _judgements(rows)))
    title = name if all(score.complete for score in scores) else f"{name} (incomplete)"
    return _folded(title, "".join(parts), is_open=len(audit.sizes) == 1)


def _score_cells(score: BenchmarkScore) -> list[object]:
    counts = [score.sat, score.unsat, score.wrong, score.late, score.unjudged, score.missing]
    return [score.tool, score.points, _percent(score.normalised, score.complete), *counts]


def _folded(title: str, content: str, is_open: bool = False) -> str:
    return f"<details{' open' if is_open else ''}><summary>{escape(title)}</summary>{content}</details>\n"


def _table(headings: Sequence[str], rows: Iterable[Sequence[object]], css_class: str = "plain") -> str:
    return f'<div class="{css_class}">{table(headings, rows)}</div>'


def _judgements(rows: Iterable[Judgement]) -> str:
    def cells(row: Judgement) -> list[object]:
        network, query = (path.removeprefix("./") for path in (row.network, row.property))
        network, query = network.removeprefix("onnx/"), query.removeprefix("vnnlib/")
        return [row.tool, row.benchmark, network, query, row.claim, row.status, row.points, row.reason]

    return _table(
        ["Tool", "Benchmark", "Network", "Property", "Claim", "Status", "Points", "Why"], map(cells, rows), "answers"
    )


def _cactus(audit: Audit) -> Iterator[str]:
    right_answers = [row for row in audit.rows if row.points > 0 and not row.wrong]
    times = {
        tool: sorted(max(row.seconds, _FASTEST) for row in right_answers if row.tool == tool) for tool in audit.tools()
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
        dashes = ' stroke-dasharray="6 4"' if rank // len(_COLOURS) % 2 else ""
        pen, level = f'class="line" stroke="{_COLOURS[rank % len(_COLOURS)]}"{dashes}', _TOP + 8 + 20 * rank
        points = [f"{x(count)},{y(math.log10(each))}" for count, each in enumerate(seconds, 1)]
        yield f'<polyline {pen} points="{" ".join(points[:1] + points)}"/><path {pen} d="M{right + 20} {level}h22"/>'
        yield f'<text x="{right + 50}" y="{level + 4}">{escape(tool)}</text>'
