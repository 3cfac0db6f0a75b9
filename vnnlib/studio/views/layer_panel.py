"""The palette of operators, and the settings of the chosen layer."""

from functools import partial

from nicegui import ui

from vnnkit import spec
from vnnkit.diagnostics import plural
from vnnkit.studio.document.design import OWN_WEIGHTS, NetworkDesign
from vnnkit.studio.document.fields import setting_field, shape_field
from vnnkit.studio.document.layers import OPERAND
from vnnkit.studio.document.rewriting import can_rewrite, ending_at
from vnnkit.studio.document.shapes import format_shape
from vnnkit.studio.views.canvas import COLOURS
from vnnkit.studio.views.widgets import TabView, banner, heading, note, row


def build_palette(view: TabView) -> None:
    for group, operators in spec.operator_groups().items():
        heading(group)
        for kind in operators:
            add = partial(view.act, partial(view.tab.add_layer, kind))
            made = ui.button(kind, color=None, on_click=lambda add=add: add()).props("flat dense no-caps align=left")
            made.classes("operator").style(f"border-left: 3px solid {COLOURS[group]}")


def build_layer_panel(view: TabView) -> None:
    tab = view.tab

    def fields() -> object:
        """Which there are. Their values change in place."""
        design, name = tab.document.design, tab.selected
        if name is None or name in design.inputs:
            return name, list(design.inputs)
        return name, list(design.settings(name)), design.partner(name) is not None and _partners(design, name)

    def draw() -> None:
        if tab.selected is None or tab.selected in tab.document.design.inputs:
            _draw_network(view)
        else:
            _draw_layer(view, tab.selected)

    view.follow(fields, draw)


def _draw_network(view: TabView) -> None:
    tab = view.tab

    def draw_state() -> None:
        design = tab.document.design
        for name, fault in design.faults.items():
            banner(f"{design.labels[name]}: {fault}", "error")
        if design.untrained:
            banner(f"The network has {plural(len(design.untrained), 'untrained layer')}.", "warning")
        if len(design.outputs) > 1:
            note("It has several outputs. To keep one, choose it on the canvas and press “Make this the output”.")
        if design.foreign:
            banner(f"The network has {plural(len(design.foreign), 'layer')} outside the VNN-LIB table.", "warning")
            view.button("Rewrite all into the table", tab.rewrite, "auto_fix_high")

    for name in [tab.selected] if tab.selected else tab.document.design.inputs:
        ui.label(f"Input {name}").classes("title")
        field = shape_field(name)
        view.field(field, label=field.key.label).classes("w-full")
    note("An operator on the left is added after the chosen layer, or at the end. Drag to pan, scroll to zoom.")
    view.follow(lambda: tab.document.design, draw_state)


def _partners(design: NetworkDesign, name: str) -> dict[str, str]:
    """By the names that the canvas shows."""
    labels, present = design.labels, design.partner(name) or OWN_WEIGHTS
    earlier = {each: f"{labels[each]}  ({format_shape(design.shapes.get(each))})" for each in design.before(name)}
    options = {OWN_WEIGHTS: "Its own weights", **earlier}
    return options if present in options else {**options, present: present}


def _draw_layer(view: TabView, name: str) -> None:
    tab, design = view.tab, view.tab.document.design

    def update() -> None:
        design = tab.document.design
        entering, leaving = (design.shapes.get(each) for each in (design.source_of(name), name))
        title.text, shapes.text = design.labels[name], f"{name}:  {format_shape(entering)}  →  {format_shape(leaving)}"

    def join(partner: str) -> None:
        tab.edit_design(lambda design: design.with_partner(name, partner))

    title, shapes = ui.label().classes("title"), note("")
    view.watch(lambda: tab.document.design, update)
    for key in design.settings(name):
        view.field(setting_field(name, key), label=key).classes("w-full")
    if design.partner(name) is not None:
        view.choice("with", _partners(design, name), lambda: tab.document.design.partner(name), join).classes("w-full")
    with row():
        view.button("Delete", tab.delete_layer, "delete", quiet=True)
        end = view.button("Make this the output", lambda: tab.edit_design(partial(ending_at, name=name)), quiet=True)
        view.watch(lambda: tab.document.design, lambda: end.set_visibility(tab.document.design.outputs != (name,)))
    view.follow(lambda: tab.document.design, lambda: _draw_layer_state(view, name))


def _draw_layer_state(view: TabView, name: str) -> None:
    design = view.tab.document.design
    node = design.node(name)
    if name in design.faults:
        banner(design.faults[name], "error")
    if name in design.foreign:
        banner(f"{node.op_type} is outside the VNN-LIB table.", "warning")
    if can_rewrite(design, name):
        view.button("Rewrite this layer", partial(view.tab.rewrite, name), "auto_fix_high")
    if name in design.untrained:
        kept = " Its trained ones return when they fit again." if design.trained.keys() & set(node.input) else ""
        banner(f"This layer is untrained: it has new weights.{kept}", "warning")
    weights = [format_shape(design.weights[each].dims) for each in node.input if each in design.weights]
    if weights and node.op_type not in OPERAND:
        note(f"Weights: {', '.join(weights)}.")
