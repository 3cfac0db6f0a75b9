"""The property's text, in CodeMirror."""

from typing import Any

# Importing it makes NiceGUI serve its copy of CodeMirror.
import nicegui.elements.codemirror  # noqa: F401
from nicegui import ui

from vnnkit.studio.mirror import Mirror, Splice
from vnnkit.studio.views.widgets import TabView


class TextEditor(ui.element, component="editor.js"):
    def __init__(self, view: TabView) -> None:
        super().__init__()
        self._tab, self._mirror, self._pieces = view.tab, Mirror(), list[str]()
        self._is_ready = False
        self.classes("editor")
        self.on("ready", self._start)
        self.on("piece", lambda event: self._pieces.append(event.args["piece"]))
        self.on("edit", self._edit)
        self.on("corrected", self._corrected)
        view.watch(lambda: self._tab.document, self._correct)

    def _start(self) -> None:
        """A browser that mounts the editor again starts it empty."""
        self._mirror, self._is_ready = Mirror(), True
        self._correct()

    def _edit(self, event: Any) -> None:
        inserted, self._pieces = "".join([*self._pieces, event.args["piece"]]), []
        self._tab.type(self._mirror, Splice(event.args["start"], event.args["end"], inserted))
        self._correct()

    def _corrected(self) -> None:
        self._mirror.corrected()
        self._correct()

    def _correct(self) -> None:
        if self._is_ready and (correction := self._mirror.correction(self._tab.document.text)) is not None:
            self.run_method("correct", correction.after, *correction.splice)
