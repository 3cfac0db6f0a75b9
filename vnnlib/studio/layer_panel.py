"""The palette of operators, and the settings of the chosen layer."""

from functools import partial
from typing import Any

from nicegui import ui

from vnnkit import spec
from vnnkit.diagnostics import error
from vnnkit.studio import layers
from vnnkit.studio.canvas import COLOURS, shape_text
from vnnkit.studio.session import Session
from vnnkit.studio.widgets import button, follow, heading, note


def build_palette(session: Session) -> None:
    def add(kind: str) -> None:
        design = session.state.design
        after = session.selected if session.selected in design.shapes else None
        design, session.selected = design.added(kind, after or design.outputs[0])
        session.change(design=design)
        session.forms["tab"] = "Layer"

    for group, operators in spec.operator_groups().items():
        heading(group)
        for kind in operators:
            made = ui.button(kind, color=None, on_click=lambda kind=kind: session.attempt(partial(add, kind)))
            made.props("flat dense no-caps align=left").classes("operator").style(
                f"border-left: 3px solid {COLOURS[group]}"
            )


def build_layer_panel(session: Session) -> None:
    follow(lambda: (session.state.design, session.selected), lambda: _draw(session))


def _draw(session: Session) -> None:
    design = session.state.design
    if session.selected and (node := design.node(session.selected)) is not None:
        _draw_layer(session, session.selected, node.op_type)
        return
    name = next((each for each in design.inputs if each == session.selected), next(iter(design.inputs)))

    def reshape() -> None:
        sizes = layers.read_numbers("shape", field.value, [1])
        if min(sizes) < 1:
            raise error("bad-argument", "every axis has at least one entry")
        if tuple(sizes) != design.shapes[name]:
            session.change(design=design.with_input_shape(name, tuple(sizes)))

    ui.label(f"Input {name}").classes("title")
    field = (
        ui.input("Shape, with the batch axis", value=", ".join(map(str, design.shapes[name])))
        .props("dense outlined")
        .classes("w-full")
    )
    field.on("change", lambda: session.attempt(reshape))
    note("An operator on the left is added after the chosen layer, or at the end. Drag to pan, scroll to zoom.")
    if design.faults:
        ui.label(f"{len(design.faults)} of the {len(design.nodes)} layers are marked.").classes("finding error")
        button(
            "Rewrite all into the table",
            session,
            lambda: session.start("Rewriting", lambda _: session.rewrite_all()),
            "auto_fix_high",
        )


def _draw_layer(session: Session, name: str, kind: str) -> None:
    design = session.state.design
    node = design.node(name)
    assert node is not None
    entering = design.shapes.get(node.input[0]) if node.input else None
    ui.label(kind).classes("title")
    note(f"{name}:  {shape_text(entering)}  →  {shape_text(design.shapes.get(name))}")
    if name in design.faults:
        ui.label(design.faults[name]).classes("finding error")
    if design.can_rewrite(name):
        button("Rewrite this layer", session, lambda: session.change(design=design.rewritten(name)), "auto_fix_high")

    def edit(key: str, text: str) -> None:
        session.attempt(lambda: session.change(design=session.state.design.edited(name, {key: text})))

    for key, text in layers.settings_of(node, design.weights, len(entering or ())).items():
        if key == layers.OTHER:
            choices = list(dict.fromkeys([layers.OWN_WEIGHTS, *design.before(name), text]))
            field: Any = ui.select(
                choices, label="with", value=text, on_change=lambda event, key=key: edit(key, event.value)
            )
        else:
            field = ui.input(key, value=text)
            field.on("change", lambda key=key, field=field: edit(key, field.value))
        field.props("dense outlined").classes("w-full")
    if weights := [shape_text(design.weights[each].shape) for each in node.input if each in design.weights]:
        note(f"Weights: {', '.join(weights)}. They are drawn afresh only when their shape must change.")
    button("Delete", session, lambda: session.change(design=design.without(name)), "delete", quiet=True)
