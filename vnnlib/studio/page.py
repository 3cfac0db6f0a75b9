"""The page: a bar, the palette, the canvas and the panels."""

from pathlib import Path
from typing import Any

from nicegui import ui

from vnnkit.conformance.checks.check import check
from vnnkit.diagnostics import errors
from vnnkit.studio import layers
from vnnkit.studio.canvas import build_canvas
from vnnkit.studio.design import Design
from vnnkit.studio.layer_panel import build_layer_panel, build_palette
from vnnkit.studio.property_panel import build_property_panel
from vnnkit.studio.session import KINDS, Session
from vnnkit.studio.widgets import button, chooser, entry, follow, note
from vnnkit.studio.work_panels import build_train_panel, build_verify_panel

_PANELS = {
    "Layer": build_layer_panel,
    "Property": build_property_panel,
    "Train": build_train_panel,
    "Verify": build_verify_panel,
}
_SHAPE = "Input shape, if the file does not tell"


def build_page(session: Session) -> None:
    ui.colors(primary="#2563eb")
    ui.add_css(Path(__file__).with_name("page.css").read_text(encoding="utf-8"))
    session.forms.setdefault("tab", "Layer")
    with ui.element().classes("studio"):
        with ui.row().classes("bar"):
            _build_bar(session)
        with ui.column().classes("palette"):
            build_palette(session)
        build_canvas(session)
        with ui.column().classes("panel"):
            with (
                ui.tabs()
                .props("no-caps dense active-color=primary align=justify")
                .classes("w-full")
                .bind_value(session.forms, "tab")
            ):
                for name in _PANELS:
                    ui.tab(name)
            follow(lambda: id(session.job), lambda: _draw_job(session))
            for name, build in _PANELS.items():
                with ui.column().classes("page").bind_visibility_from(session.forms, "tab", value=name):
                    build(session)

    shown = len(session.notices)

    def notices() -> None:
        """Each page keeps its own count, because one that was reloaded lingers for a while."""
        nonlocal shown
        for fine, text in session.notices[shown:]:
            shown += 1
            ui.notify(text, type="positive" if fine else "negative", multi_line=True, timeout=4000 if fine else 10000)

    def pressed(event: Any) -> None:
        if event.action.keydown and (event.modifiers.ctrl or event.modifiers.meta) and event.key.name.lower() in "zy":
            session.step(1 if event.modifiers.shift or event.key.name == "y" else -1)

    ui.timer(0.1, notices)
    ui.keyboard(pressed)


def _build_bar(session: Session) -> None:
    def tool(text: str, icon: str, action: Any) -> Any:
        return ui.button(text, icon=icon, color=None, on_click=action).props("flat no-caps")

    ui.label("vnnkit studio").classes("brand")
    ui.label().bind_text_from(session, "state", lambda state: state.name).classes("name")
    ui.space()
    tool("New", "note_add", lambda: session.change(design=Design.blank(), text="", name="network"))
    tool("Open", "folder_open", _open_dialog(session).open)
    for text, step in (("Undo", -1), ("Redo", 1)):
        made = tool(text, text.lower(), lambda step=step: session.step(step))
        made.bind_enabled_from(session, "state", lambda _, step=step: session.can_step(step))
    ui.button("Save", icon="save", on_click=_save_dialog(session).open).props("unelevated no-caps")


def _draw_job(session: Session) -> None:
    if (job := session.job) is not None:
        with ui.column().classes("job"):
            with ui.row().classes("w-full items-center no-wrap"):
                ui.spinner()
                ui.label(job.title).classes("grow")
                button("Cancel", session, job.cancelled.set, quiet=True).props("dense")
            ui.linear_progress(show_value=False).bind_value_from(
                job, "share", lambda share: share or 0
            ).bind_visibility_from(job, "share")
            ui.label().bind_text_from(job, "remark").classes("note")


def _open_dialog(session: Session) -> Any:
    def open_file(path: str | Path) -> None:
        text = session.forms[_SHAPE].strip()
        session.start(
            "Opening",
            lambda _: session.open(Path(path).expanduser(), layers.read_numbers("shape", text, [1]) if text else None),
        )
        dialog.close()

    with ui.dialog() as dialog, ui.card().classes("dialog"):
        ui.label("Open a network or a property").classes("title")
        note("ONNX, PyTorch, Keras, TensorFlow, .nnet or VNN-LIB. No code from a file is run.")
        path = entry(session, "Path", "").classes("w-full basis-auto")
        entry(session, _SHAPE, "").classes("w-full basis-auto")
        with ui.row():
            button("Open this path", session, lambda: open_file(path.value))
            chooser("Choose a file", open_file)
    return dialog


def _save_dialog(session: Session) -> Any:
    def save(_: object) -> None:
        paths = session.save(kind.value, stem.value, version.value, replacing.value)
        session.notices.append((True, f"Saved {' and '.join(map(str, paths))}."))
        for finding in errors(check(*paths).findings)[:1] if kind.value != "pytorch" else ():
            session.notices.append((False, f"It does not pass `vnnkit check`: {finding.message}"))

    with ui.dialog() as dialog, ui.card().classes("dialog"):
        ui.label("Save").classes("title")
        with ui.row().classes("w-full no-wrap"):
            kind = entry(session, "As", "onnx", ui.select, options=KINDS)
            version = entry(session, "VNN-LIB version", "2.0", ui.select, options=["1.0", "2.0"])
        stem = entry(session, "Name or path", "").classes("w-full basis-auto")
        note("A name is relative to the folder in which the studio was started.")
        replacing = ui.checkbox("Replace files that exist")
        button("Write", session, lambda: session.start("Saving", save)).on_click(dialog.close)
    return dialog
