"""Open and Save. Each dialog is built when it is shown, so nothing carries over from the last time."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from nicegui import ui

from vnnkit.diagnostics import VnnkitError, error
from vnnkit.studio.document.fields import parse_axes
from vnnkit.studio.messages import explain
from vnnkit.studio.saving import AS_WRITTEN, SaveKind, SaveRequest, kind_by_suffix
from vnnkit.studio.session import JobKind
from vnnkit.studio.settings import typed_path
from vnnkit.studio.views.widgets import TabView, banner, note, row

_WITH_PROPERTY = (SaveKind.PROPERTY, SaveKind.BOTH, SaveKind.BENCHMARK)


class _Dialog:
    """It stays open until its work has succeeded, and shows why that failed. Closing it cancels the work."""

    def __init__(self, view: TabView, title: str, kind: JobKind) -> None:
        self._view, self._kind, self._is_working = view, kind, False
        with ui.context.client.content, ui.dialog(value=True) as self._dialog:
            self.card = ui.card().classes("dialog")
        self._dialog.props("transition-duration=0").on("hide", self._closed)
        with self.card:
            ui.label(title).classes("title")

    def entry(self, label: str, submit: Callable[[], object], **options: Any) -> Any:
        made = ui.input(label, **options).props("dense outlined stack-label").classes("w-full")
        return made.on("keydown.enter", lambda: self.attempt(submit), [])

    def finish(self, text: str, submit: Callable[[], object]) -> Any:
        """Adds the line for a failure, and the row of buttons, which it returns."""
        self._failure = banner("", "error").props("role=alert")
        with row() as buttons:
            ui.button(text, on_click=lambda: self.attempt(submit)).props("no-caps unelevated")
            ui.button("Cancel", on_click=self._dialog.close).props("no-caps flat").classes("order-last ml-auto")
            self._spinner = ui.spinner(size="sm").classes("order-1")
        self._failure.visible = self._spinner.visible = False
        return buttons

    def attempt(self, work: Callable[[], object]) -> None:
        if self._is_working or not self._dialog.value:
            return
        self._is_working = self._spinner.visible = True
        self._failure.visible = False
        try:
            work()
        except VnnkitError as fault:
            self.ended(explain(fault))
        self._view.refresh()

    def ended(self, failure: str | None) -> None:
        self._is_working = False
        if failure is None:
            self._dialog.close()
        else:
            self._failure.text, self._failure.visible, self._spinner.visible = failure, True, False

    def _closed(self) -> None:
        if self._is_working:
            self._view.tab.session.cancel(self._kind)
        self._dialog.delete()


def show_open_dialog(view: TabView) -> None:
    def open_file(path: Path) -> None:
        axes = parse_axes(shape.value) if shape.value.strip() else ()
        sizes = [size if isinstance(size, int) else 1 for size in axes]
        view.tab.open(path, sizes or None, output.value.strip() or None, dialog.ended)

    def submit() -> None:
        if not path.value.strip():
            raise error("bad-argument", "type a path, or choose a file")
        open_file(typed_path(path.value))

    dialog = _Dialog(view, "Open a network or a property", JobKind.OPEN)
    with dialog.card:
        note("ONNX, PyTorch, Keras, TensorFlow, .nnet or VNN-LIB. No code from a file is run.")
        path = dialog.entry("Path", submit).props("autofocus")
        shape = dialog.entry("Input shape, if the file does not tell", submit, placeholder="such as 1, 3, 32, 32")
        output = dialog.entry("Output, if you want only one", submit, placeholder="its name or number")
        with dialog.finish("Open this path", submit):
            view.chooser("Choose a file", lambda chosen: dialog.attempt(lambda: open_file(chosen)))


def show_save_dialog(view: TabView, first: SaveKind | None = None) -> None:
    tab = view.tab

    def request() -> SaveRequest:
        return SaveRequest(SaveKind(kind.value), name.value, version.value, replacing.value)

    def submit() -> None:
        tab.save(request(), dialog.ended)

    def named() -> None:
        """A suffix says what is meant, so that a property is never written over a model, nor the reverse."""
        meant = kind_by_suffix(name.value)
        if meant in kinds and kind.value not in (SaveKind.BOTH, SaveKind.BENCHMARK):
            kind.value = meant
        update()

    def update() -> None:
        version.visible, replacing.visible = kind.value in _WITH_PROPERTY, kind.value != SaveKind.BENCHMARK
        try:
            targets.text = f"This writes {' and '.join(str(path.absolute()) for path in request().paths(tab.document))}"
        except VnnkitError:
            targets.text = ""

    kinds = tab.savable()
    usual = SaveKind.PROPERTY if tab.panel == "Property" and tab.document.has_property else SaveKind.NETWORK
    dialog = _Dialog(view, "Save", JobKind.SAVE)
    with dialog.card:
        with row():
            kind = ui.select(list(kinds), label="As", value=first or usual, on_change=update)
            version = ui.select([AS_WRITTEN, "1.0", "2.0"], label="VNN-LIB version", value=AS_WRITTEN)
            kind.props("dense outlined").classes("grow")
            version.props("dense outlined").classes("w-40")
        name = dialog.entry("Name or path", submit, on_change=named).props("autofocus")
        targets = note("")
        replacing = ui.checkbox("Replace files that exist").props("dense")
        dialog.finish("Write", submit)
    update()
