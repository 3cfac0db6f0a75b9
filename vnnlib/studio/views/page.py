"""The page: a bar, the palette, the canvas and the panels."""

from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from nicegui import ui

from vnnkit.studio.document.document import Document
from vnnkit.studio.session import Job, JobKind, LateResult
from vnnkit.studio.tab import Tab
from vnnkit.studio.views.canvas import build_canvas
from vnnkit.studio.views.dialogs import show_open_dialog, show_save_dialog
from vnnkit.studio.views.layer_panel import build_layer_panel, build_palette
from vnnkit.studio.views.property_panel import build_property_panel
from vnnkit.studio.views.train_panel import build_train_panel
from vnnkit.studio.views.verify_panel import build_verify_panel
from vnnkit.studio.views.widgets import TabView, note, row

_PANELS = {
    "Layer": build_layer_panel,
    "Property": build_property_panel,
    "Train": build_train_panel,
    "Verify": build_verify_panel,
}
_REFRESH_SECONDS = 0.1


def build_page(tab: Tab) -> None:
    view = TabView(tab)
    commands: dict[str, Callable[[], object]] = {
        "new": tab.new,
        "open": partial(show_open_dialog, view),
        "undo": partial(tab.session.step, -1),
        "redo": partial(tab.session.step, 1),
        "save": partial(show_save_dialog, view),
        "delete": tab.delete_layer,
        "deselect": partial(tab.select, None),
    }
    ui.colors(primary="#2563eb")
    ui.add_css(Path(__file__).with_name("page.css").read_text(encoding="utf-8"))
    ui.add_body_html(f"<script>{Path(__file__).with_name('page.js').read_text(encoding='utf-8')}</script>")
    with ui.element().classes("studio") as studio:
        view.watch(lambda: tab.document, lambda: studio.props.update({"data-revision": tab.document.revision}))
        with ui.row().classes("bar"):
            _build_bar(view, commands)
        with ui.column().classes("palette"):
            build_palette(view)
        build_canvas(view)
        with ui.column().classes("panel"):
            _build_panels(view)

    def refresh() -> None:
        view.refresh()
        while tab.notices:
            ui.notify(tab.notices.pop(0), type="positive", multi_line=True, timeout=5000)

    ui.timer(_REFRESH_SECONDS, refresh)
    ui.on("command", lambda event: view.act(commands[event.args]))


def _build_bar(view: TabView, commands: dict[str, Callable[[], object]]) -> None:
    def tool(text: str, icon: str) -> Any:
        action = partial(view.act, commands[text.lower()])
        return ui.button(text, icon=icon, color=None, on_click=lambda: action()).props("flat no-caps")

    def update() -> None:
        name.text = view.tab.document.network_name
        undo.enabled, redo.enabled = session.can_step(-1), session.can_step(1)

    session = view.tab.session
    ui.label("vnnkit studio").classes("brand")
    name = ui.label().classes("name")
    ui.space()
    tool("New", "note_add")
    tool("Open", "folder_open")
    undo, redo = tool("Undo", "undo"), tool("Redo", "redo")
    view.button("Save", commands["save"], "save")
    view.watch(lambda: session.document, update)


def _build_panels(view: TabView) -> None:
    def draw_late() -> None:
        for late in session.late:
            _draw_late(view, late)

    def draw_jobs() -> None:
        for job in session.jobs.values():
            _draw_job(view, job)

    tab, session = view.tab, view.tab.session
    with ui.tabs().props("no-caps dense active-color=primary align=justify").classes("w-full") as tabs:
        for name in _PANELS:
            ui.tab(name)
    tabs.on_value_change(lambda event: setattr(tab, "panel", event.value))
    view.watch(lambda: tab.panel, lambda: tabs.set_value(tab.panel))
    with ui.column().classes("page"):
        view.follow(lambda: tab.panel, lambda: _PANELS[tab.panel](view))
    # These lie below the panel, so that nothing moves under the pointer when one appears.
    with ui.column().classes("status"):
        view.follow(lambda: tab.document.refusals, lambda: _draw_refusals(view))
        view.follow(lambda: session.failures, lambda: _draw_failures(view))
        view.follow(lambda: list(session.late), draw_late)
        view.follow(lambda: list(session.jobs.values()), draw_jobs)
        view.follow(lambda: tab.problem, lambda: tab.problem and _notice(tab.problem, "error"))


def _notice(text: str, look: str) -> Any:
    with row().classes(f"finding {look}").props("role=alert") as notice:
        ui.label(text).classes("grow")
    return notice


def _draw_refusals(view: TabView) -> None:
    document = view.tab.document
    for key, refusal in document.refusals.items():
        with _notice(f"In {document.describe(key)}: {refusal.reason}", "error"):
            discard = partial(Document.with_refusal, key=key, refusal=None)
            view.button("Discard", partial(view.tab.edit, discard), quiet=True).props("dense no-wrap")


def _draw_failures(view: TabView) -> None:
    session = view.tab.session
    for kind, reason in session.failures.items():
        with _notice(f"{kind} failed. {reason}", "error"):
            view.button("Dismiss", partial(session.dismiss, kind), quiet=True).props("dense no-wrap")


def _draw_late(view: TabView, late: LateResult) -> None:
    def settle(action: Callable[[], None] | None) -> None:
        if late in view.tab.session.late:
            view.tab.session.late.remove(late)
            if action is not None:
                action()

    with _notice(late.text, "warning"):
        if late.accept is not None:
            view.button("Use the result", partial(settle, late.accept), quiet=True).props("dense no-wrap")
        view.button("Dismiss", partial(settle, None), quiet=True).props("dense no-wrap")


def _draw_job(view: TabView, job: Job) -> None:
    def cancel(kind: JobKind) -> None:
        view.tab.session.cancel(kind)
        view.tab.notices.append("Cancelled.")

    def update() -> None:
        progress = job.worker.progress
        bar.visible, bar.value = progress.share is not None, progress.share or 0
        remark.visible, remark.text = bool(progress.remark), progress.remark

    with ui.column().classes("job"):
        with row():
            ui.spinner()
            ui.label(job.kind).classes("grow")
            view.button("Cancel", partial(cancel, job.kind), quiet=True).props("dense")
        bar, remark = ui.linear_progress(show_value=False), note("")
        view.watch(lambda: job.worker.progress, update)
