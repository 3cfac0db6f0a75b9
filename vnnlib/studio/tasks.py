"""What the jobs do, in a worker. Each takes a document, and gives plain values that the page can draw."""

import base64
import io
import math
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

from vnnkit.diagnostics import error
from vnnkit.plots import plot_counterexample, plot_losses, plot_reach
from vnnkit.query.tree import Role
from vnnkit.studio.document.design import NetworkDesign
from vnnkit.studio.document.document import Document
from vnnkit.studio.messages import describe, sentence
from vnnkit.studio.saving import Contents
from vnnkit.studio.workers import JobProgress, Reporter
from vnnkit.training.recipe import Recipe, Score
from vnnkit.training.train import train
from vnnkit.verifier.stars.reach import ReachableSet, reach
from vnnkit.verifier.verdict import Sat, Unsat
from vnnkit.verifier.verify import verify
from vnnkit.witness.judge import CheckedWitness

MOST_ROWS = 40
_MOST_AXES = 2000


@dataclass(frozen=True)
class ShownTable:
    """A table, or its first rows of `count`, or else a picture."""

    title: str
    headings: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    count: int = 0
    picture: str | None = None


def _listing(title: str, headings: Sequence[str], names: Sequence[str], *columns: Any) -> ShownTable:
    rows = zip(names[:MOST_ROWS], *columns, strict=False)
    return ShownTable(title, headings, [[name, *(f"{each:.7g}" for each in row)] for name, *row in rows], len(names))


def _picture(draw: Callable[[Any], None]) -> str:
    draw(stream := io.BytesIO())
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"


def quietly(function: Callable[[], object], report: Reporter) -> object:
    """A task from a function that reports no progress."""
    return function()


@dataclass(frozen=True, eq=False)
class ShownWitness:
    """`rankings` say which class won."""

    checked: CheckedWitness
    listings: Sequence[ShownTable]
    rankings: Sequence[str]

    @property
    def text(self) -> str:
        """As a file that `validate` reads."""
        return f"sat\n{self.checked}"


@dataclass(frozen=True, eq=False)
class ShownVerdict:
    answer: str
    meaning: str
    seconds: float
    warnings: Sequence[str]
    witness: ShownWitness | None


def verify_document(document: Document, method: str, seconds: float, report: Reporter) -> ShownVerdict:
    model = document.design.model
    verdict = verify(document.query, model, method=method, timeout=seconds, progress=lambda t: report(JobProgress(t)))
    witness = _shown_witness(verdict.witness) if isinstance(verdict, Sat) else None
    warnings = list(map(describe, verdict.warnings))
    return ShownVerdict(verdict.answer, verdict.meaning, verdict.seconds, warnings, witness)


def _shown_witness(witness: CheckedWitness) -> ShownWitness:
    listings = []
    for placed in witness.inputs():
        title, names = f"Input {placed.tensor.name}", witness.names(placed.tensor)
        if placed.images():
            listings = [ShownTable("Witness", picture=_picture(partial(plot_counterexample, witness)))]
            break
        columns = (each.ravel() for each in (placed.lower, placed.values, placed.upper))
        listings.append(_listing(title, ["Variable", "Lowest", "Value", "Highest"], names, *columns))
    for tensor in witness.query.tensors:
        if tensor.role is not Role.INPUT:
            title, values = f"{tensor.role} {tensor.name}", witness.values[tensor.name].ravel()
            listings.append(_listing(title, ["Variable", "Value"], witness.names(tensor), values))
    return ShownWitness(witness, listings, [sentence(str(ranking)) for ranking in witness.rankings])


def certify_document(document: Document, seconds: float, report: Reporter) -> Contents:
    """The proof is made again, and this time written down."""
    with tempfile.TemporaryDirectory() as scratch:
        path, model = Path(scratch, "proof.vnncert"), document.design.model
        verdict = verify(document.query, model, timeout=seconds, proof=path, progress=lambda t: report(JobProgress(t)))
        if not isinstance(verdict, Unsat):
            raise error("unsupported", "the proof was not found again within “Seconds at most”")
        if verdict.certificate is None:
            raise error("unsupported", f"there is no certificate for this proof: {verdict.uncertified}")
        return Contents((path.read_bytes(),))


@dataclass(frozen=True, eq=False)
class ShownSet:
    """`names` are the variables that can be an axis, and `dimensions` counts all of them."""

    ranges: ShownTable
    picture: str
    axes: tuple[str, ...]
    names: Sequence[str]
    dimensions: int
    is_exact: bool


# The worker's latest set, by revision and method, so that other axes need only another picture.
_reached: dict[tuple[int, str], ReachableSet] = {}


def reach_document(
    document: Document,
    method: str,
    seconds: float,
    axes: Sequence[str] | None,
    witness: CheckedWitness | None,
    report: Reporter,
) -> ShownSet:
    if (key := (document.revision, method)) not in _reached:
        _reached.clear()
        _reached[key] = reach(document.query, document.design.model, method=method, timeout=seconds)
    found = _reached[key]
    chosen = tuple(found.names[index] for index in found.axes(axes))
    ends = zip(*((each.name, each.lower, each.upper) for each in found.ranges), strict=True)
    picture = _picture(lambda stream: plot_reach(found, stream, chosen, witness))
    names = list(dict.fromkeys([*found.names[: _MOST_AXES // 2], *found.names[-_MOST_AXES // 2 :], *chosen]))
    ranges = _listing("Range of each output", ["Output", "Lowest", "Highest"], *ends)
    return ShownSet(ranges, picture, chosen, names, len(found.names), found.exact)


@dataclass(frozen=True)
class TrainingRequest:
    data: Path
    labels: Path | None
    targets: Sequence[str]
    recipe: Recipe
    # None for training without the property.
    budget: float | None


@dataclass(frozen=True, eq=False)
class ShownTraining:
    """`verdict` is on the property as it was when training began, and `plain` the score before that came in."""

    design: NetworkDesign
    score: Score
    before: Score
    is_unchanged: bool
    remarks: Sequence[str]
    picture: str
    verdict: str | None
    plain: Score | None

    def without_verdict(self) -> "ShownTraining":
        return replace(self, verdict=None, plain=None)


def train_document(document: Document, request: TrainingRequest, report: Reporter) -> ShownTraining:
    design = document.design
    done = train(
        request.data,
        design.model,
        recipe=request.recipe,
        labels=request.labels,
        targets=request.targets,
        properties=[] if request.budget is None else [document.query],
        budget=request.budget or math.inf,
        progress=lambda step, steps, remark: report(JobProgress(remark, step / steps)),
    )
    remarks = []
    if done.target_columns:
        remarks.append(
            f"It learnt the column{'s' if done.target_columns[1:] else ''} {', '.join(done.target_columns)}."
        )
    if done.classes:
        remarks.append(f"Its outputs stand for {', '.join(done.classes)}.")
    if design.foreign:
        remarks.append("The network was rewritten into the VNN-LIB table to be trained.")
    assert done.before is not None
    return ShownTraining(
        design if done.is_unchanged else NetworkDesign.of(done.proto),
        done.score,
        done.before,
        done.is_unchanged,
        remarks,
        _picture(lambda stream: plot_losses(done.losses, stream)),
        next(iter(done.verdicts.values()), None),
        None if done.plain is None else done.plain.score,
    )
