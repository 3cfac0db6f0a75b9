"""Verifying, the reachable set, and what came of them."""

from functools import partial

from nicegui import ui

from vnnkit.studio import settings
from vnnkit.studio.saving import SaveKind
from vnnkit.studio.session import JobKind
from vnnkit.studio.tasks import ShownSet, ShownVerdict
from vnnkit.studio.views.dialogs import show_save_dialog
from vnnkit.studio.views.widgets import TabView, banner, draw_listing, heading, note, picture, row
from vnnkit.verifier.control import METHODS

_VERDICTS = {
    "unsat": ("good", "The property holds", "Proved for every input that it allows."),
    "sat": ("bad", "The property is violated", "This input breaks it, as onnxruntime confirms."),
    "unknown": ("open", "Not decided", "Neither a proof nor a violation was found."),
    "timed-out": ("open", "Time ran out", "Neither a proof nor a violation was found."),
}
_EVIDENCE = {"unsat": ("Save a certificate", SaveKind.CERTIFICATE), "sat": ("Save the witness", SaveKind.WITNESS)}


def build_verify_panel(view: TabView) -> None:
    with row():
        view.setting(settings.METHOD, METHODS)
        view.setting(settings.SECONDS)
    with row():
        view.button("Verify the property", view.tab.verify, "verified_user")
        view.button("Reachable set", view.tab.reach, "area_chart", quiet=True)
    view.result(JobKind.VERIFY, partial(_draw_verdict, view))
    view.result(JobKind.REACH, partial(_draw_set, view))


def _draw_verdict(view: TabView, verdict: ShownVerdict) -> None:
    look, title, words = _VERDICTS[verdict.answer]
    with ui.column().classes(f"verdict {look} gap-0"):
        with row().classes("justify-between"):
            ui.label(title).classes("title")
            if verdict.answer in _EVIDENCE:
                text, kind = _EVIDENCE[verdict.answer]
                view.button(text, partial(show_save_dialog, view, kind)).props("flat dense", remove="unelevated")
        ui.label(words)
        for ranking in verdict.witness.rankings if verdict.witness else ():
            ui.label(ranking)
        note(f"{verdict.answer}, after {verdict.seconds:.2f} s" + ("" if verdict.witness else f": {verdict.meaning}"))
    for warning in verdict.warnings:
        banner(warning, "warning")
    if view.tab.document.design.untrained:
        banner("This is about a network with untrained layers.", "warning")
    for listing in verdict.witness.listings if verdict.witness else ():
        draw_listing(listing)


def _draw_set(view: TabView, found: ShownSet) -> None:
    def project(place: int, name: str) -> None:
        """Choosing the variable of the other axis swaps the two."""
        axes = [found.axes[place] if each == name else each for each in found.axes]
        axes[place] = name
        view.tab.reach(axes)

    heading("Reachable set")
    with row():
        for place, label in enumerate(("Horizontal axis", "Vertical axis")):
            view.choice(label, found.names, partial(found.axes.__getitem__, place), partial(project, place)).classes(
                "setting"
            )
    plot = picture(found.picture, "Reachable").style("scroll-margin-bottom: 64px")
    plot.on("load", js_handler="(event) => event.target.scrollIntoView({ block: 'nearest' })")
    kind = "exact set" if found.is_exact else "over-approximated set"
    note(
        f"This is a projection of the {kind}, which has {found.dimensions:,} dimensions. "
        "So it may seem to meet the unsafe region where it does not. Only Verify decides."
    )
    draw_listing(found.ranges)
