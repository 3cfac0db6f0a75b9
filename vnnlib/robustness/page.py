"""A certification as one HTML page for an assessor. It needs no script and no other file."""

import platform
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

import vnnkit
from vnnkit.conformance.benchmarks.balls import NORM_NAMES
from vnnkit.conformance.benchmarks.question import Question, SampleQuestion
from vnnkit.conformance.benchmarks.samples import Samples
from vnnkit.diagnostics import plural
from vnnkit.markup import Html, table, text
from vnnkit.robustness.cards import class_name, counterexample_card, strayed_output
from vnnkit.robustness.certification import SUMMARY_HEADINGS, Certification, percentage
from vnnkit.robustness.folder import CHECKSUMS, NETWORK, RADII, RESULTS
from vnnkit.robustness.results import EVIDENCE, Evidence, SampleResult
from vnnkit.robustness.search import is_narrow
from vnnkit.robustness.wording import what_is_near, what_must_hold
from vnnkit.robustness.work import Plan

# Longer lists are folded.
_OPEN_CARDS, _OPEN_ROWS = 8, 15
# Past this, browsers and mail servers balk.
_MOST_CARD_BYTES = 50_000_000
_LIBRARIES = ("numpy", "onnx", "onnxruntime", "onnxruntime-gpu", "scipy", "numba", "highspy", "z3-solver")
_WRITTEN = {
    NETWORK: "The network as it was verified",
    RESULTS: "A row for each sample and radius",
    RADII: "A row for each sample",
    CHECKSUMS: "Hashes of these and of all evidence",
}


class HashedFile(NamedTuple):
    role: str
    name: str
    sha256: str


@dataclass(frozen=True)
class PageContents:
    """`inputs` are the files that were read, and `written` has the hashes of the folder's own."""

    done: Certification
    question: Question
    plan: Plan
    data: Samples
    inputs: Sequence[HashedFile]
    written: Mapping[str, str]

    def asked(self, result: SampleResult) -> SampleQuestion:
        labels = self.data.labels
        return self.question.at(self.data.values[result.sample], None if labels is None else labels[result.sample])

    @property
    def has_classes(self) -> bool:
        return self.done.samples[0].label is not None


def format_page(report: PageContents) -> str:
    sections = {
        "The claim": _claim,
        "Certified accuracy": _curve,
        "What this does not show": _scope,
        "Left undecided": _undecided,
        "Counterexamples": _counterexamples,
        "Misclassified samples": _misclassified,
        "Checking the evidence": _checking,
        "Files and versions": _provenance,
        "Every sample": _every_sample,
    }
    links = "".join(f'<a href="#part-{at}">{title}</a>' for at, title in enumerate(sections))
    body = "".join(
        f'<h2 id="part-{at}">{title}</h2>\n{"".join(section(report))}\n'
        for at, (title, section) in enumerate(sections.items())
    )
    names = {file.role: file.name for file in reversed(report.inputs)}
    title = f"Robustness of {text(names.get('Network', 'a network'))}"
    source = f" from {text(names['Samples'])}" if "Samples" in names else ""
    made = f"vnnkit {vnnkit.__version__} · {datetime.now(UTC):%Y-%m-%d %H:%M} UTC"
    style = Path(__file__).with_name("page.css").read_text(encoding="utf-8")
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'; img-src data:">
<title>{title}</title><style>{style}</style></head><body>
<h1>{title}</h1>
<p class="soft">{plural(len(report.data), "sample")}{source} · {NORM_NAMES[report.done.norm]} norm · {made}</p>
<nav>{links}</nav>
{body}</body></html>
"""


def _claim(report: PageContents) -> Iterator[str]:
    done, total = report.done, len(report.data)
    must_hold = text(what_must_hold(report.question, report.data, report.has_classes))
    yield f'<div class="claim"><p>The claim is that the network {must_hold}, '
    yield "for <b>every</b> input within a radius of the sample. It is proved</p><ul>"
    for epsilon in done.shown_radii:
        proved = f"{done.counts(epsilon)['proved']:,} of the {plural(total, 'sample')}"
        share = percentage(done.certified_accuracy(epsilon))
        yield f"<li>at the radius <b>{epsilon:.15g}</b>, for <b>{proved}</b> ({share})</li>"
    yield "</ul>"
    if done.searched:
        yield f"<p>The median of the samples' proved radii is <b>{done.median_radius:.3g}</b>.</p>"
    yield f"</div><p>{text(what_is_near(report.question))}</p>"
    bars = (_bar(done.counts(epsilon).items()) for epsilon in done.shown_radii)
    yield _wide([*SUMMARY_HEADINGS, ""], ([*row, bar] for row, bar in zip(done.summary(), bars, strict=True)))
    wrong = (
        "The network gets the sample itself wrong." if report.has_classes else "The sample itself is off its limits."
    )
    meanings = {
        "proved": "No input within the radius breaks the claim. This is a proof for all of them, not a test.",
        "violated": "An input within the radius breaks it. That input was run on the network, and is shown below.",
        "misclassified": f"{wrong} It counts against the claim at every radius.",
        "undecided": "Neither a proof nor a counterexample was found. It counts against the claim.",
    }
    yield _terms(
        (Html(f'<span class="key {name}"></span>{name.capitalize()}'), said) for name, said in meanings.items()
    )


def _bar(counts: Iterable[tuple[str, int]]) -> Html:
    parts = (f'<span class="{result}" style="flex:{count}"></span>' for result, count in counts if count)
    return Html(f'<span class="bar">{"".join(parts)}</span>')


def _curve(report: PageContents) -> Iterator[str]:
    yield "<p>Certified accuracy is the share of all samples that are proved. The true share of safe samples lies "
    yield "between the two lines. At the radius 0 it is the plain accuracy.</p>"
    yield report.done.curve()
    if not report.done.searched:
        yield '<p class="soft">Only the marked radii were decided. The lines between them are a guide.</p>'


def _scope(report: PageContents) -> Iterator[str]:
    limits = [
        "The claim is about inputs near these samples. It says nothing about inputs that are far from all of them, "
        "or about how well they represent the network's use.",
        "The claim covers changes that are small in this norm. A shift or a failed sensor can be a large change.",
        "The proofs are about the network's stored weights, in exact arithmetic. Hardware that rounds, or a quantised "
        "copy, can differ where the margin is thin.",
    ]
    if report.data.labels is None:
        limits.append(
            "No labels were given. So the proofs show that the network's answer is stable, not that it is right."
        )
    limits += [f"On reading the network: {finding.message}." for finding in report.question.model.findings]
    yield f"<ul>{''.join(f'<li>{text(limit)}</li>' for limit in limits)}</ul>"


def _undecided(report: PageContents) -> Iterator[str]:
    done, seconds = report.done, f"{report.plan.timeout:g} s"
    rows = [
        [result.sample, epsilon, _why(result, epsilon)]
        for result in done.samples
        for epsilon in done.epsilons
        if result.at(epsilon) == "undecided"
    ]
    if rows:
        yield f"<p>{plural(len(rows), 'pair')} of a sample and a radius, with {seconds} for each. "
        yield "The same command with a longer <code>--timeout</code> tries only these again.</p>"
        yield _folded(["Sample", "Radius", "Why"], rows)
    gaps = [each for each in done.samples if done.searched and not each.misclassified and not _is_closed(each)]
    if gaps:
        yield f"<p>For {plural(len(gaps), 'sample')}, {seconds} of search left more than 1% between the proved radius "
        yield "and the violated one. The true radius lies between them.</p>"
        yield _folded(
            ["Sample", "Proved", "Violated", "Why"],
            [
                [each.sample, each.proved, each.violated, _why(each, min(each.open_doubts, default=0.0))]
                for each in gaps
            ],
        )
    if not rows and not gaps:
        yield "<p>Nothing.</p>"


def _is_closed(result: SampleResult) -> bool:
    if result.proved is None or result.violated is None:
        return bool(result.bracket) and not result.open_doubts and result.failure is None
    return is_narrow(result.proved, result.violated)


def _why(result: SampleResult, epsilon: float) -> str | None:
    doubt = result.failure or result.doubts.get(epsilon)
    return doubt and doubt.reason


def _counterexamples(report: PageContents) -> Iterator[str]:
    violated = sorted(
        (each for each in report.done.samples if each.counterexample), key=lambda each: each.violated or 0
    )
    if not violated:
        yield "<p>None was found.</p>"
        return
    cards, size = [], 0
    for result in violated:
        if size > _MOST_CARD_BYTES:
            break
        cards.append(counterexample_card(result, report.asked(result), report.data))
        size += len(cards[-1])
    yield f"<p>{plural(len(violated), 'sample')}, the most fragile first. Each is shown at the least radius "
    yield "at which it was violated, and is violated at every larger one."
    yield " In a picture of the change, red values rose and blue ones fell.</p>" if "<img" in cards[0] else "</p>"
    yield f'<div class="cards">{"".join(cards[:_OPEN_CARDS])}</div>'
    if rest := cards[_OPEN_CARDS:]:
        yield f'<details><summary>{len(rest):,} more</summary><div class="cards">{"".join(rest)}</div></details>'
    if left_out := len(violated) - len(cards):
        yield f"<p>{left_out:,} more would make this page too large. They are in <code>{EVIDENCE}/</code>.</p>"


def _misclassified(report: PageContents) -> Iterator[str]:
    wrong, data = [result for result in report.done.samples if result.misclassified], report.data

    def fault(result: SampleResult) -> str:
        if result.label is None or result.predicted is None or result.label == result.predicted:
            asked = report.asked(result)
            return Html(strayed_output(asked.outputs.ravel(), asked, "is {after}"))
        label, predicted = class_name(result.label, data), class_name(result.predicted, data)
        return f"The label is {label}, and the network gives {predicted}."

    if not wrong:
        yield "<p>None.</p>"
        return
    yield f"<p>{len(wrong):,} of the {plural(len(data), 'sample')}, with no change at all.</p>"
    yield _folded(["Sample", "What is wrong"], [[result.sample, fault(result)] for result in wrong])


def _checking(report: PageContents) -> Iterator[str]:
    samples = report.done.samples
    yield "<p>Run these commands in the folder of this page. The first checks that no file has changed:</p>"
    yield f"<pre>sha256sum --check --quiet {CHECKSUMS}</pre>"
    if any(result.violation_files for result in samples):
        yield "<p>Each counterexample is a VNN-LIB query with a witness. This runs each witness on the network, and "
        yield "prints <code>valid</code> where it lies within the radius and breaks the claim:</p>"
        yield _validating_all(".counterexample.gz")
    proved = [result for result in samples if result.proved is not None]
    certified = [result for result in proved if result.certified == result.proved]
    if any(result.proof_files for result in proved):
        yield f"<p>{len(certified):,} of the {plural(len(proved), 'sample')} with a proof have a certificate at their "
        yield "largest proved radius, which covers all smaller ones. The checker derives every bound again from the "
        yield "network and the query, and does not use the verifier. This prints <code>valid</code> for each:</p>"
        yield _validating_all(".vnncert")
    elif proved:
        advice = "" if report.plan.proofs else " The same command with <code>--proofs</code> adds them."
        yield f"<p>There are no certificates, so the proofs rest on the verifier alone.{advice}</p>"
    if lacking := [
        [each.sample, each.proved, each.certified, each.uncertified.reason] for each in proved if each.uncertified
    ]:
        yield "<p>These proofs have no certificate, or only one for a smaller radius:</p>"
        yield _folded(["Sample", "Proved", "Certified", "Why"], lacking)


def _validating_all(suffix: str) -> str:
    return f"""<pre>for file in {EVIDENCE}/*{suffix}; do
    vnnkit validate "$file" "${{file%{suffix}}}.vnnlib.gz" --network {NETWORK}
done</pre>"""


def _provenance(report: PageContents) -> Iterator[str]:
    files = [*report.inputs, *(HashedFile(_WRITTEN[name], name, digest) for name, digest in report.written.items())]
    yield _wide(["File", "What it is", "SHA-256"], ([f.name, f.role, Html(f"<code>{f.sha256}</code>")] for f in files))
    data, seconds = report.data, sum(result.seconds for result in report.done.samples)
    facts = {"Samples": f"{len(data):,}, numbered by their rows from 0."}
    facts["Input"] = f"The network takes the shape {list(report.question.input_shape)}."
    if data.label_column is not None:
        facts["Labels"] = f"The column “{data.label_column}”."
    facts["Time"] = f"{seconds:,.1f} s over all samples, with a limit of {report.plan.timeout:g} s for each radius."
    facts["Verifier"] = f"vnnkit {vnnkit.__version__}"
    facts["Libraries"] = ", ".join(_library_versions())
    facts["Platform"] = f"Python {platform.python_version()} on {platform.system()} {platform.machine()}"
    yield _terms(facts.items())


def _library_versions() -> Iterator[str]:
    for name in _LIBRARIES:
        with suppress(PackageNotFoundError):
            yield f"{name} {version(name)}"


def _every_sample(report: PageContents) -> Iterator[str]:
    def link(files: Evidence | None, name: str) -> str:
        return f'<a href="{files.answer}">{name}</a> ' if files else ""

    def row(result: SampleResult) -> list[object]:
        evidence = Html(link(result.proof_files, "certificate") + link(result.violation_files, "witness"))
        classes = [result.label, result.predicted] if report.has_classes else []
        return [
            result.sample,
            *classes,
            result.proved,
            result.violated,
            "misclassified" if result.misclassified else evidence,
        ]

    headings = [
        "Sample",
        *(["Label", "Predicted"] if report.has_classes else []),
        "Proved up to",
        "Violated from",
        "Evidence",
    ]
    yield _folded(headings, list(map(row, report.done.samples)))


def _wide(headings: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    return f'<div class="wide">{table(headings, rows)}</div>'


def _folded(headings: Sequence[str], rows: Sequence[Sequence[object]]) -> str:
    if len(rows) <= _OPEN_ROWS:
        return _wide(headings, rows)
    return f"<details><summary>All {len(rows):,} rows</summary>{_wide(headings, rows)}</details>"


def _terms(pairs: Iterable[tuple[str, str]]) -> str:
    return f"<dl>{''.join(f'<dt>{text(term)}</dt><dd>{text(said)}</dd>' for term, said in pairs)}</dl>"
