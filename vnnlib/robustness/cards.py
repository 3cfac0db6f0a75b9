"""A counterexample beside its sample, for the page."""

import numpy as np

from vnnkit.conformance.benchmarks.question import SampleQuestion
from vnnkit.conformance.benchmarks.samples import Samples
from vnnkit.markup import change_pixels, image_shape, picture, pixels, table, text
from vnnkit.query.tree import Array
from vnnkit.robustness.results import Counterexample, SampleResult
from vnnkit.witness.ranking import rival_class

_MOST_INPUTS_LISTED = 12


def counterexample_card(result: SampleResult, asked: SampleQuestion, data: Samples) -> str:
    found, files = result.counterexample, result.violation_files
    assert found is not None
    assert files is not None
    # A flat network may be given its samples as images.
    shape = image_shape(data.values.shape[1:]) or image_shape(asked.values.shape)
    sample, moved = (each.reshape(shape or -1) for each in (asked.values, found.inputs))
    shown = _pictures(sample, moved, asked) if shape else _changed_inputs(sample, moved, data)
    links = f'<a href="{files.answer}">witness</a>, <a href="{files.query}">query</a>'
    return f"""<section class="card"><h3>Sample {result.sample}: violated at {result.violated:.15g}</h3>
<p>{what_goes_wrong(found, asked, data)}</p>{shown}
<p class="soft">Distance {found.distance:.3g}. Files: {links}.</p></section>
"""


def class_name(label: int, data: Samples) -> str:
    return f"{label} ({data.classes[label]})" if data.classes else str(label)


def what_goes_wrong(found: Counterexample, asked: SampleQuestion, data: Samples) -> str:
    goal, outputs = asked.goal, found.outputs.ravel()
    if goal.label is not None and outputs.size > 1:
        rival = rival_class(outputs, goal.label)
        own, other = (text(class_name(label, data)) for label in (goal.label, rival))
        if outputs[rival] > outputs[goal.label]:
            return f"The class changes from <b>{own}</b> to <b>{other}</b>."
        if outputs[rival] == outputs[goal.label]:
            return f"The class <b>{other}</b> ties with the class <b>{own}</b>."
    return strayed_output(outputs, asked, "moves from {before} to {after}")


def strayed_output(outputs: Array, asked: SampleQuestion, verb: str) -> str:
    """A sentence on the output that is farthest outside its limits."""
    if np.isnan(outputs).any():
        return "An output is not a number."
    lower = np.full(outputs.size, -np.inf) if asked.goal.lower is None else asked.goal.lower.ravel()
    upper = np.full(outputs.size, np.inf) if asked.goal.upper is None else asked.goal.upper.ravel()
    at = int(np.maximum(lower - outputs, outputs - upper).argmax())
    limit = f"below its limit of {lower[at]:.6g}" if outputs[at] < lower[at] else f"above its limit of {upper[at]:.6g}"
    change = verb.format(before=f"{asked.outputs.ravel()[at]:.6g}", after=f"<b>{outputs[at]:.6g}</b>")
    return f"{'The output' if outputs.size == 1 else f'Output {at}'} {change}, {limit}."


def _pictures(sample: Array, moved: Array, asked: SampleQuestion) -> str:
    least, most = asked.shared.ball.limits
    if not np.isfinite(most - least):
        least, most = min(sample.min(), moved.min()), max(sample.max(), moved.max())
    images = {
        "Sample": pixels(sample, least, most),
        "Counterexample": pixels(moved, least, most),
        f"Change, ±{np.abs(moved - sample).max():.2g}": change_pixels(moved - sample),
    }
    figures = (
        f"<figure>{picture(image, name)}<figcaption>{name}</figcaption></figure>" for name, image in images.items()
    )
    return f'<div class="pictures">{"".join(figures)}</div>'


def _changed_inputs(sample: Array, moved: Array, data: Samples) -> str:
    listed = np.sort(np.argsort(-np.abs(moved - sample), kind="stable")[:_MOST_INPUTS_LISTED]).tolist()
    rows = (
        [
            data.features[at] if data.features else f"X_{at}",
            sample[at],
            moved[at],
            float(f"{moved[at] - sample[at]:.3g}"),
        ]
        for at in listed
    )
    heading = "Input" if len(listed) == sample.size else f"The {len(listed)} of {sample.size} inputs that change most"
    return table([heading, "Sample", "Counterexample", "Change"], rows)
