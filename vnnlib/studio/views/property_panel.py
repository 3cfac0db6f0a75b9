"""The editors of the property. All of them read and write the document's one text."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

from nicegui import ui

from vnnkit.diagnostics import plural
from vnnkit.studio import settings
from vnnkit.studio.document.claim import LOWER, UPPER, Claim
from vnnkit.studio.document.conditions import Element, Inequality
from vnnkit.studio.document.document import Document
from vnnkit.studio.document.fields import ASSUMED, ENSURED, bound_field, condition_field, name_of
from vnnkit.studio.messages import describe
from vnnkit.studio.samples import ShownRadius
from vnnkit.studio.session import JobKind
from vnnkit.studio.views.editor import TextEditor
from vnnkit.studio.views.widgets import TabView, banner, heading, note, row

_MOST_FIELDS, _MOST_CONDITIONS, _MOST_FINDINGS = 24, 100, 8
_LONGEST_TEXT = 10_000_000


def build_property_panel(view: TabView) -> None:
    tab, editors = (
        view.tab,
        {"Box": _draw_box, "Polyhedral": _draw_polyhedral, "Class": _draw_class, "Text": _draw_text},
    )
    toggle = ui.toggle(list(editors), value=tab.editor, on_change=lambda event: setattr(tab, "editor", event.value))
    toggle.props("no-caps unelevated spread").classes("w-full switch")
    view.follow(lambda: tab.document.is_leftover and tab.document, lambda: _draw_leftover(view))
    view.follow(lambda: tab.editor, lambda: editors[tab.editor](view))
    with row() as actions:
        view.button("The text states the safe region", partial(tab.edit, Document.with_outputs_negated), quiet=True)
        view.button("Clear the property", partial(tab.edit, lambda each: each.with_property("")), quiet=True)
    view.watch(lambda: tab.document.has_property, lambda: actions.set_visibility(tab.document.has_property))
    view.follow(lambda: tab.document.findings, lambda: _draw_findings(tab.document))


def _draw_leftover(view: TabView) -> None:
    document = view.tab.document
    if document.is_leftover:
        with row().classes("finding warning"):
            ui.label("This property is for another network.").classes("grow")
            if document.claim is not None and len(document.design.inputs) == len(document.design.outputs) == 1:
                fit = partial(view.tab.edit, Document.with_property_resized)
                view.button("Fit it to this one", fit, quiet=True).props("dense no-wrap")


def _draw_findings(document: Document) -> None:
    for finding in document.findings[:_MOST_FINDINGS]:
        banner(describe(finding), finding.severity)


def _with_claim(view: TabView, draw: Callable[[Claim], None]) -> None:
    """For an editor of claims. It is drawn anew only when its fields change."""
    tab = view.tab

    def fields() -> object:
        claim = tab.document.claim
        return (claim.inputs, claim.outputs) if claim else tab.document.has_property

    def draw_any() -> None:
        if (claim := tab.document.claim) is not None:
            draw(claim)
        elif tab.document.has_property:
            note("This property can only be edited as text: it has errors, or says more than these fields can show.")
        else:
            note("These fields need a network that runs, with one input and one output.")

    view.follow(fields, draw_any)


def _edit_claim(view: TabView, change: Callable[[Claim], Claim]) -> None:
    view.tab.edit(lambda document: document.with_claim(change(document.editable_claim())))


def _draw_box(view: TabView) -> None:
    def claim() -> Claim:
        return view.tab.document.editable_claim()

    def draw_outputs() -> None:
        if claim().either:
            note("One of several conditions on the outputs is enough here. They are under Polyhedral.")
        else:
            _draw_bounds(view, "Y", claim().outputs)

    def draw_others() -> None:
        rows = claim().assumed if claim().either else (*claim().assumed, *claim().ensured)
        if count := sum(len(each.terms) > 1 for each in rows):
            note(f"See Polyhedral for {plural(count, 'more condition')}.")

    def draw(first: Claim) -> None:
        heading("For inputs within")
        _draw_bounds(view, "X", first.inputs)
        heading("The outputs must stay within")
        view.follow(lambda: claim().either, draw_outputs)
        view.follow(lambda: view.tab.document, draw_others)

    _with_claim(view, draw)


def _draw_bounds(view: TabView, letter: str, count: int) -> None:
    elements = [Element(letter, place) for place in range(count)]
    with ui.grid(columns="1fr auto 1fr").classes("w-full items-start gap-2"):
        for group in [[each] for each in elements] if count <= _MOST_FIELDS else [elements]:
            _draw_range(view, group)


def _draw_range(view: TabView, elements: list[Element]) -> None:
    def update() -> None:
        claim = view.tab.document.editable_claim()
        label.text = f"{claim.relation(elements[0], LOWER)} {name_of(elements)} {claim.relation(elements[0], UPPER)}"
        for side, field in ((LOWER, lower), (UPPER, upper)):
            field.props["placeholder"] = "various" if any(claim.bound(each, side) for each in elements) else "no limit"

    lower = view.field(bound_field(elements, LOWER))
    label = ui.label().classes("mono range")
    upper = view.field(bound_field(elements, UPPER))
    view.watch(lambda: view.tab.document, update)


def _draw_polyhedral(view: TabView) -> None:
    def claim() -> Claim:
        return view.tab.document.editable_claim()

    def assumed() -> list[Inequality]:
        """The box comes last, since it may be long."""
        return sorted(claim().assumed, key=lambda each: len(each.terms) == 1)

    def draw_side(title: str, example: str, rows: Callable[[], list[Inequality]]) -> None:
        heading(title)
        view.field(condition_field(title), placeholder=f"such as {example}").classes("w-full mono")
        view.follow(rows, lambda: _draw_conditions(view, rows()))

    def draw(_: Claim) -> None:
        draw_side(ENSURED, "-3 <= Y_0 <= 1", lambda: list(claim().ensured))
        either = view.switch(
            "One of these is enough", lambda: claim().either, lambda on: _edit_claim(view, partial(replace, either=on))
        )
        view.watch(lambda: len(claim().ensured), lambda: either.set_visibility(len(claim().ensured) > 1))
        draw_side(ASSUMED, "X_2 <= 1.5*X_1 + 5", assumed)

    _with_claim(view, draw)


def _draw_conditions(view: TabView, rows: list[Inequality]) -> None:
    for each in rows[:_MOST_CONDITIONS]:
        remove = partial(view.act, partial(_edit_claim, view, partial(Claim.without, row=each)))
        with ui.row().classes("condition"):
            ui.label(str(each)).classes("mono")
            made = ui.button(icon="close", color=None, on_click=lambda remove=remove: remove())
            made.props("flat dense round size=sm aria-label=Remove")
    if len(rows) > _MOST_CONDITIONS:
        note(f"The first {_MOST_CONDITIONS} of {len(rows):,}.")


def _draw_class(view: TabView) -> None:
    tab = view.tab

    def draw_label(claim: Claim) -> None:
        if claim.outputs < 2:
            note("A network with one output has no classes.")
            return
        view.choice(
            "The class that must stay on top",
            range(claim.outputs),
            lambda: tab.document.editable_claim().label,
            lambda label: _edit_claim(view, partial(Claim.with_label, label=label)),
        ).classes("w-full")

    heading("Classification")
    _with_claim(view, draw_label)
    heading("Robustness around a sample")
    view.file_setting(settings.SAMPLE)
    with row():
        view.setting(settings.ROW)
        view.setting(settings.CLASS, hint="the sample's")
        view.setting(settings.DEVIATION, hint="of each output")
    with row():
        view.setting(settings.RADIUS)
        view.setting(settings.NORM, settings.NORMS)
        view.setting(settings.CLIP_BELOW)
        view.setting(settings.CLIP_ABOVE)
    note("The sample's class must stay on top. With a largest change, the outputs must stay that close instead.")
    with row():
        view.button("Use this ball", tab.use_ball)
        view.button("Largest safe radius", tab.search_radius, quiet=True)
        view.setting(settings.RADIUS_SECONDS)
    view.result(JobKind.RADIUS, _draw_radius)


def _draw_radius(found: ShownRadius) -> None:
    with ui.column().classes(f"verdict {found.look} gap-0"):
        ui.label(found.title).classes("font-medium")
        note(found.details)


def _draw_text(view: TabView) -> None:
    def is_too_long() -> bool:
        return len(view.tab.document.text) > _LONGEST_TEXT

    def draw() -> None:
        if is_too_long():
            note(f"This property has more than {_LONGEST_TEXT:,} characters, which is too many to edit here.")
        else:
            TextEditor(view)

    note("The text states what must not happen, as VNN-LIB does: a solution is a violation.")
    view.follow(is_too_long, draw)
