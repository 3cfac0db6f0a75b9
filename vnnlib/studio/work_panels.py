"""Training and verifying, and what comes of them."""

import base64
import io
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nicegui import ui

from vnnkit.diagnostics import VnnkitError
from vnnkit.model.model import load_model
from vnnkit.plots import image_shape, plot_losses, plot_reach, plot_witness
from vnnkit.query.analysis.region import plain_hull
from vnnkit.query.printer import element_names
from vnnkit.query.tree import Role
from vnnkit.studio.design import Design
from vnnkit.studio.session import CancelledError, Job, Session
from vnnkit.studio.widgets import button, chooser, entry, follow, heading, note
from vnnkit.training.recipe import CHOICES, Recipe
from vnnkit.training.train import train
from vnnkit.verifier.control import METHODS
from vnnkit.verifier.stars.reach import reach
from vnnkit.verifier.verdict import Sat
from vnnkit.verifier.verify import verify
from vnnkit.witness.judge import CheckedWitness

_DATA, _MOST_ROWS = "Data (CSV, .npz or IDX)", 40
_VERDICTS = {
    "unsat": ("good", "The property holds", "Proved for every input that it allows."),
    "sat": ("bad", "The property is violated", "This input breaks it. It was run on onnxruntime to make sure."),
    "unknown": ("open", "Not decided", "Neither a proof nor a violation was found."),
    "timed-out": ("open", "Time ran out", "Neither a proof nor a violation was found."),
}


def _picture(draw: Callable[[Any], None]) -> str:
    draw(stream := io.BytesIO())
    return f"data:image/png;base64,{base64.b64encode(stream.getvalue()).decode()}"


def _show_result(session: Session, kind: str, draw: Callable[[Any], None]) -> None:
    """A result is shown only while it is about what the page shows."""

    def current() -> Any:
        state, result = session.results.get(kind, (None, None))
        is_current = (
            state and state.design is session.state.design and (kind == "training" or state.text == session.state.text)
        )
        return result if is_current else None

    follow(lambda: id(current()), lambda: draw(result) if (result := current()) else None)


def build_train_panel(session: Session) -> None:
    forms, usual = session.forms, Recipe()
    with ui.row().classes("w-full no-wrap items-center"):
        entry(session, _DATA, "")
        chooser("Choose", lambda path: forms.update({_DATA: str(path)}))
    note("In a table, the inputs come first and the targets last. Training starts from the weights on the canvas.")
    with ui.row().classes("w-full no-wrap"):
        for label, default in (("Epochs", usual.epochs), ("Batch", usual.batch), ("Rate", usual.rate)):
            entry(session, label, default, ui.number)
    with ui.row().classes("w-full no-wrap"):
        for name in ("optimiser", "schedule"):
            entry(session, name.capitalize(), getattr(usual, name), ui.select, options=list(CHOICES[name]))
    forms.setdefault("prove", False)
    ui.checkbox("Train on until the property is proved").bind_value(forms, "prove")

    def work(job: Job) -> None:
        state, counts = session.state, {name: int(forms[name.capitalize()] or 0) for name in ("epochs", "batch")}
        recipe = Recipe(rate=forms["Rate"] or 0, optimiser=forms["Optimiser"], schedule=forms["Schedule"], **counts)  # type: ignore[arg-type]
        goals = [state.query] if forms["prove"] else []
        done = train(
            Path(forms[_DATA]).expanduser(), state.design.model, None, recipe, properties=goals, progress=job.report
        )
        picture = _picture(lambda stream: plot_losses(done.losses, stream))
        session.change(design=Design.of(load_model(done.proto)))
        session.results["training"] = session.state, (done, picture)

    def draw(result: Any) -> None:
        done, picture = result
        ui.label(f"Trained: test {done.score}.").classes("verdict good")
        if done.classes:
            note(f"Its outputs stand for {', '.join(done.classes)}.")
        if done.plain:
            note(
                f"The property is {'proved' if done.ok else 'not yet proved'}. Without it, the test {done.plain.score}."
            )
        ui.image(picture).props("alt=Losses no-transition")

    button("Start training", session, lambda: session.start("Training", work), "model_training")
    _show_result(session, "training", draw)


def build_verify_panel(session: Session) -> None:
    forms = session.forms
    with ui.row().classes("w-full no-wrap"):
        entry(session, "Method", "auto", ui.select, options=list(METHODS))
        entry(session, "Seconds at most", 60, ui.number, min=1)

    def decide(job: Job) -> None:
        state, limits = session.state, {"timeout": forms["Seconds at most"], "stop": job.cancelled.is_set}
        verdict = verify(
            state.query,
            state.design.model,
            method=forms["Method"],
            progress=lambda text: setattr(job, "remark", text),
            **limits,
        )
        if job.cancelled.is_set():
            raise CancelledError
        session.results["verdict"] = state, verdict

    def outputs(job: Job) -> None:
        state, method = session.state, "complete" if forms["Method"] == "auto" else forms["Method"]
        try:
            found = reach(
                state.query,
                state.design.model,
                method=method,
                timeout=forms["Seconds at most"],
                stop=job.cancelled.is_set,
            )
        except VnnkitError:
            job.report(0, 1, "")
            raise
        decided, verdict = session.results.get("verdict", (None, None))
        witness = verdict.witness if decided is state and isinstance(verdict, Sat) else None
        session.results["reach"] = (
            state,
            (found.ranges, _picture(lambda stream: plot_reach(found, stream, None, witness))),
        )

    with ui.row():
        button("Verify the property", session, lambda: session.start("Verifying", decide), "verified_user")
        button(
            "Reachable set",
            session,
            lambda: session.start("Computing the reachable set", outputs),
            "area_chart",
            quiet=True,
        )
    _show_result(session, "verdict", _draw_verdict)
    _show_result(session, "reach", _draw_reach)


def _draw_verdict(verdict: Any) -> None:
    style, title, words = _VERDICTS[verdict.answer]
    with ui.column().classes(f"verdict {style} gap-0"):
        ui.label(title).classes("title")
        ui.label(words)
        note(
            f"{verdict.answer}, after {verdict.seconds:.2f} s" + f": {verdict.meaning}" * (not isinstance(verdict, Sat))
        )
    for warning in verdict.warnings:
        ui.label(warning.message).classes("finding warning")
    if isinstance(verdict, Sat):
        _draw_witness(verdict.witness)


def _table(headings: list[str], rows: list[list[str]]) -> None:
    columns = [
        {"name": each, "label": each, "field": each, "align": "right" if at else "left"}
        for at, each in enumerate(headings)
    ]
    ui.table(
        columns=columns, rows=[dict(zip(headings, row, strict=True)) for row in rows[:_MOST_ROWS]], row_key=headings[0]
    ).props("dense flat bordered").classes("w-full")
    if len(rows) > _MOST_ROWS:
        note(f"The first {_MOST_ROWS} of {len(rows):,}.")


def _draw_witness(witness: CheckedWitness) -> None:
    query, hull = witness.query, plain_hull(witness.query)
    for tensor in query.tensors:
        values, names = witness.values[tensor.name].ravel(), element_names(tensor, query.generation)
        heading(f"{tensor.role} {tensor.name}")
        if tensor.role is not Role.INPUT or hull is None:
            _table(["Variable", "Value"], [[name, f"{value:.7g}"] for name, value in zip(names, values, strict=True)])
            continue
        lower, upper = (side[tensor.span] for side in hull)
        if np.isfinite(upper - lower).all() and image_shape(witness.shapes[tensor.name]):
            image, centre = (each.reshape(witness.shapes[tensor.name]) for each in (values, (lower + upper) / 2))
            ui.image(_picture(partial(plot_witness, image, centre))).props("alt=Witness no-transition")
        else:
            rows = [
                [name, *(f"{each:.7g}" for each in numbers)]
                for name, *numbers in zip(names, lower, values, upper, strict=True)
            ]
            _table(["Variable", "Lowest", "Value", "Highest"], rows)


def _draw_reach(result: Any) -> None:
    ranges, picture = result
    heading("Reachable set")
    ui.image(picture).props("alt=Reachable no-transition")
    _table(["Output", "Lowest", "Highest"], [[each.name, f"{each.lower:.7g}", f"{each.upper:.7g}"] for each in ranges])
