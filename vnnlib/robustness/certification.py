"""What `certify` returns, and its tables."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

from vnnkit import markup
from vnnkit.conformance.benchmarks.balls import NORM_NAMES
from vnnkit.diagnostics import Finding
from vnnkit.robustness.curve import draw_curve, round_radii
from vnnkit.robustness.results import RESULTS, Result, SampleResult
from vnnkit.tables import format_rows

SUMMARY_HEADINGS = ("Radius", *(result.capitalize() for result in RESULTS), "Certified accuracy")


class RadiusResult(NamedTuple):
    """`sample` is a row of the data set, from 0."""

    sample: int
    epsilon: float
    result: Result


@dataclass(frozen=True)
class Certification:
    """A result for each sample, in the data set's order. `resumed` of them were in the folder already.

    `searched` says whether each sample's largest radius was looked for.
    """

    samples: Sequence[SampleResult] = field(repr=False)
    epsilons: tuple[float, ...]
    norm: float
    searched: bool
    resumed: int = 0
    page: Path | None = None
    findings: tuple[Finding, ...] = ()

    @property
    def rows(self) -> list[RadiusResult]:
        """For each sample, at the radii that were asked for or, without any, at those that the search ended on."""
        return [
            RadiusResult(sample.sample, epsilon, sample.at(epsilon))
            for sample in self.samples
            for epsilon in self.epsilons or sample.bracket or [0.0]
        ]

    def counts(self, epsilon: float) -> dict[Result, int]:
        """At any radius, asked or not."""
        counted = Counter(sample.at(epsilon) for sample in self.samples)
        return {result: counted[result] for result in RESULTS}

    def certified_accuracy(self, epsilon: float) -> float:
        """The share of all samples that are right, and proved to stay so."""
        return self.counts(epsilon)["proved"] / len(self.samples)

    @property
    def median_radius(self) -> float:
        """Of the proved radii. A sample without one counts as 0."""
        return median(sample.proved or 0.0 for sample in self.samples)

    @property
    def shown_radii(self) -> Sequence[float]:
        """Those that were asked for or, without any, round ones that span the results."""
        return self.epsilons or round_radii(self.samples, (), self.searched)[1:]

    @property
    def ok(self) -> bool:
        """Whether the verifier ran without an error. Any verdict counts."""
        return not any(sample.errors for sample in self.samples)

    def summary(self) -> Iterator[list[object]]:
        """Rows for `SUMMARY_HEADINGS`."""
        for epsilon in self.shown_radii:
            yield [f"{epsilon:.15g}", *self.counts(epsilon).values(), percentage(self.certified_accuracy(epsilon))]

    def curve(self) -> markup.Html:
        return draw_curve(self.samples, self.epsilons, self.searched, NORM_NAMES[self.norm])

    def results_table(self) -> str:
        """A row for each sample and radius. The evidence may be of another radius, which implies this one."""
        rows: list[Sequence[object]] = [["sample", "epsilon", "result", "label", "predicted", "evidence"]]
        for row in self.rows:
            sample = self.samples[row.sample]
            evidence = sample.evidence_at(row.epsilon)
            rows.append([*row, sample.label, sample.predicted, evidence and evidence.answer])
        return format_rows(rows)

    def radii_table(self) -> str:
        """A row for each sample."""
        entries = [sample.to_json() for sample in self.samples]
        return format_rows([list(entries[0]), *(list(entry.values()) for entry in entries)])

    def to_json(self) -> dict[str, Any]:
        summary = [
            {"epsilon": epsilon, **self.counts(epsilon), "certified_accuracy": self.certified_accuracy(epsilon)}
            for epsilon in self.shown_radii
        ]
        return {
            "ok": self.ok,
            "norm": f"{self.norm:g}",
            "summary": summary,
            "rows": [row._asdict() for row in self.rows],
            "radii": [sample.to_json() for sample in self.samples],
            "resumed": self.resumed,
            "page": self.page and str(self.page),
            "findings": [finding.to_json() for finding in self.findings],
        }

    def _repr_html_(self) -> str:
        return markup.table(SUMMARY_HEADINGS, self.summary()) + self.curve()


def percentage(share: float) -> markup.Numeral:
    """Rounded down, so that a claim is never larger than what was proved."""
    return markup.Numeral(f"{int(1000 * share + 1e-9) / 10:.1f}%")
