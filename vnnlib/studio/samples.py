"""Robustness around the sample that the form names: its property, and its largest safe radius."""

import math
from dataclasses import dataclass

from vnnkit.conformance.benchmarks.balls import NORM_NAMES, Ball
from vnnkit.conformance.benchmarks.properties import make_property
from vnnkit.conformance.benchmarks.samples import SampleSource
from vnnkit.conformance.translate import convert_query
from vnnkit.diagnostics import error, plural
from vnnkit.model.model import Array, Model
from vnnkit.robustness.results import SampleResult
from vnnkit.robustness.search import largest_radius
from vnnkit.studio import settings
from vnnkit.studio.document.design import NetworkDesign
from vnnkit.studio.workers import JobProgress, Reporter


@dataclass(frozen=True)
class ChosenSample:
    """`label` is the class that was typed, or else the sample's row of labels if its file has any."""

    name: str
    values: Array
    label: Array | int | None
    deviation: float | None
    clip: tuple[float, float]
    norm: float

    @staticmethod
    def of(model: Model, form: settings.Form) -> "ChosenSample":
        path, row = form.path(settings.SAMPLE), int(form.number(settings.ROW))
        samples = SampleSource(path).samples(model.only_ports()[0].least_shape)
        if row >= len(samples):
            raise error(
                "bad-argument", f"“{settings.ROW}” counts from 0, and there are {plural(len(samples), 'sample')}"
            )
        deviation = form.optional(settings.DEVIATION)
        label: Array | int | None = None
        if deviation is None and math.prod(model.only_ports()[1].least_shape) < 2:
            raise error("bad-argument", f"a network with one output has no classes. Fill in “{settings.DEVIATION}”")
        if form.is_given(settings.CLASS) and deviation is not None:
            raise error("bad-argument", f"fill in either “{settings.CLASS}” or “{settings.DEVIATION}”")
        if form.is_given(settings.CLASS):
            label = int(form.number(settings.CLASS))
        elif samples.labels is not None and deviation is None:
            label = samples.labels[row]
        below, above = form.optional(settings.CLIP_BELOW), form.optional(settings.CLIP_ABOVE)
        clip = -math.inf if below is None else below, math.inf if above is None else above
        if clip[0] > clip[1]:
            raise error("bad-argument", f"“{settings.CLIP_BELOW}” is above “{settings.CLIP_ABOVE}”")
        norm = float(form.texts[settings.NORM])
        return ChosenSample(f"row {row} of {path.name}", samples.values[row], label, deviation, clip, norm)


def ball_property(model: Model, form: settings.Form) -> str:
    """In 1.0, which can state a ball of each norm."""
    sample = ChosenSample.of(model, form)
    ball = Ball(form.number(settings.RADIUS), sample.clip, norm=sample.norm)
    query = make_property(ball, sample.values, network=model, expected=sample.label, deviation=sample.deviation)
    return convert_query(query, to="1.0").text


@dataclass(frozen=True, eq=False)
class ShownRadius:
    look: str
    title: str
    details: str


def search_radius(design: NetworkDesign, sample: ChosenSample, seconds: float, report: Reporter) -> ShownRadius:
    found = largest_radius(
        design.model,
        sample.values,
        label=sample.label,
        deviation=sample.deviation,
        norm=sample.norm,
        clip=sample.clip,
        timeout=seconds,
        progress=lambda result: report(JobProgress(_radii(result))),
    )
    goal = f"class {found.label}" if sample.deviation is None else f"a change of at most {sample.deviation:g}"
    details = f"For {goal}, around {sample.name}, in the {NORM_NAMES[sample.norm]} norm"
    if any(map(math.isfinite, sample.clip)):
        details += f", clipped to {sample.clip[0]:g} and {sample.clip[1]:g}"
    if found.misclassified:
        return ShownRadius("bad", f"No radius is safe: the network gives it class {found.predicted}.", f"{details}.")
    return ShownRadius("good" if found.proved else "open", _radii(found), f"{details}.")


def _radii(result: SampleResult) -> str:
    """In full, since a rounded radius could be past what was proved."""
    proved = f"Proved safe up to the radius {result.proved!r}." if result.proved else "No radius is proved safe."
    return proved if result.violated is None else f"{proved} Violated at {result.violated:.4g}."
