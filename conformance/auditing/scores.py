"""What an audit finds: a judgement of each answer, a score for each tool and benchmark, and the ranking."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import asdict, dataclass, field
from typing import Any

from vnnkit.diagnostics import Finding, errors
from vnnkit.markup import Displayed
from vnnkit.spec import ScoringRules

TOTALS = (
    "points",
    "sat",
    "unsat",
    "certified",
    "within-tolerance",
    "not-confirmed",
    "bad-witness",
    "refuted",
    "no-answer",
    "late",
    "unjudged",
)


@dataclass(frozen=True)
class Judgement:
    """One tool's answer on one instance.

    `status` is `certified`, `confirmed`, `refuted`, `not-confirmed`, `bad-witness` or `no-answer`. `witness` and
    `certificate` are as in `validate`, where there is one. `reference` is what evidence shows, or else our own answer,
    or `not-run`. An answer is `unjudged` if its instance cannot be opened. `evidence` names a refuting witness.
    """

    benchmark: str
    tool: str
    network: str
    property: str
    claim: str
    seconds: float
    reference: str
    status: str
    points: int = 0
    reason: str = ""
    wrong: bool = False
    late: bool = False
    unjudged: bool = False
    witness: str | None = None
    certificate: str | None = None
    evidence: str | None = None


@dataclass(frozen=True)
class BenchmarkScore:
    """One tool on one benchmark. `normalised` is its share of the best tool's points, in percent, and at least 0.

    `missing` instances have no row. The score is `complete` without those, and if no tool has an unjudged answer.
    """

    benchmark: str
    tool: str
    points: int
    normalised: float
    sat: int
    unsat: int
    wrong: int
    late: int
    unjudged: int
    missing: int
    complete: bool


@dataclass(frozen=True)
class Rank:
    """`score` is the sum of the tool's normalised scores, and of its `regular` and `extended` tracks."""

    rank: int
    tool: str
    score: float
    regular: float
    extended: float
    complete: bool


def totals_by_tool(rows: Iterable[Judgement]) -> dict[str, dict[str, int]]:
    """The best first."""
    totals: dict[str, Counter[str]] = defaultdict(Counter)
    for row in rows:
        total = totals[row.tool]
        total.update([row.status, row.witness or ""])
        total.update({"points": row.points, "late": int(row.late), "unjudged": int(row.unjudged)})
        if row.points > 0:
            total[row.claim] += 1
    ranked = sorted(totals, key=lambda tool: (-totals[tool]["points"], tool))
    return {tool: {name: totals[tool][name] for name in TOTALS} for tool in ranked}


def benchmark_scores(benchmark: str, instances: int, rows: list[Judgement]) -> list[BenchmarkScore]:
    totals, answered = totals_by_tool(rows), Counter(row.tool for row in rows)
    best = max(total["points"] for total in totals.values())
    all_judged = not any(row.unjudged for row in rows)
    return [
        BenchmarkScore(
            benchmark,
            tool,
            points=total["points"],
            normalised=100 * total["points"] / best if total["points"] > 0 else 0.0,
            sat=total["sat"],
            unsat=total["unsat"],
            wrong=total["bad-witness"] + total["refuted"],
            late=total["late"],
            unjudged=total["unjudged"],
            missing=max(instances - answered[tool], 0),
            complete=all_judged and answered[tool] >= instances,
        )
        for tool, total in totals.items()
    ]


@dataclass
class Audit(Displayed):
    """`sizes` has each audited benchmark's number of instances, and `fates` counts what became of the rows read.

    `witnesses` has, by file name, a witness for each instance on which an `unsat` is refuted.
    """

    benchmark: str
    rules: ScoringRules
    fates: dict[str, int]
    findings: list[Finding]
    sizes: dict[str, int] = field(default_factory=dict)
    rows: list[Judgement] = field(default_factory=list)
    scores: list[BenchmarkScore] = field(default_factory=list)
    witnesses: dict[str, bytes] = field(default_factory=dict, repr=False)

    @property
    def instances(self) -> int:
        return sum(self.sizes.values())

    @property
    def ok(self) -> bool:
        return not any(row.wrong for row in self.rows) and not errors(self.findings)

    @property
    def complete(self) -> bool:
        return all(score.complete for score in self.scores) and not errors(self.findings)

    def tools(self) -> dict[str, dict[str, int]]:
        """Each tool's totals over all benchmarks, the most points first."""
        return totals_by_tool(self.rows)

    def ranking(self) -> list[Rank]:
        """Tools with equal scores share a rank."""
        by_tool: dict[str, list[BenchmarkScore]] = defaultdict(list)
        for score in self.scores:
            by_tool[score.tool].append(score)
        sums = {tool: sum(score.normalised for score in scores) for tool, scores in by_tool.items()}
        ranks = []
        for tool, scores in by_tool.items():
            regular = sum((each.normalised for each in scores if each.benchmark not in self.rules.extended), 0.0)
            extended = sum((each.normalised for each in scores if each.benchmark in self.rules.extended), 0.0)
            rank = 1 + sum(other > sums[tool] for other in sums.values())
            ranks.append(Rank(rank, tool, sums[tool], regular, extended, all(each.complete for each in scores)))
        return sorted(ranks, key=lambda each: (each.rank, each.tool))

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": self.ok,
            "complete": self.complete,
            "benchmark": self.benchmark,
            "rules": self.rules.year,
            "ranking": [asdict(rank) for rank in self.ranking()],
            "scores": [asdict(score) for score in self.scores],
            "tools": self.tools(),
            "fates": self.fates,
            "rows": [dict(vars(row)) for row in self.rows],
            "findings": [finding.to_json() for finding in self.findings],
        }
