"""Small pieces that several panels use."""

import tempfile
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from nicegui import ui

from vnnkit import spec
from vnnkit.diagnostics import Finding
from vnnkit.studio.session import Session

_UPLOADS = tempfile.TemporaryDirectory(prefix="vnnkit-studio-")


def follow(key: Callable[[], object], draw: Callable[[], object]) -> None:
    """Draws now, and again whenever the key changes."""
    holder, seen = ui.column().classes("w-full gap-3"), [object()]

    def update() -> None:
        if (now := key()) != seen[0]:
            seen[0] = now
            with holder.clear():
                draw()

    update()
    ui.timer(0.1, update)


def heading(text: str) -> None:
    ui.label(text).classes("heading")


def note(text: str) -> None:
    ui.label(text).classes("note")


def button(
    text: str, session: Session, action: Callable[[], object], icon: str | None = None, quiet: bool = False
) -> Any:
    made = ui.button(text, icon=icon, on_click=lambda: session.attempt(action))
    return made.props("no-caps " + ("outline" if quiet else "unelevated"))


def entry(session: Session, label: str, default: object, kind: Any = ui.input, **options: Any) -> Any:
    """A field whose value outlives the page."""
    session.forms.setdefault(label, default)
    return (
        kind(label=label, **options)
        .bind_value(session.forms, label)
        .props("dense outlined stack-label")
        .classes("grow basis-24")
    )


def chooser(label: str, receive: Callable[[Path], object]) -> None:
    """The browser's own dialog. The file is copied to a scratch folder under its name."""

    async def uploaded(event: Any) -> None:
        path = Path(tempfile.mkdtemp(dir=_UPLOADS.name), Path(event.file.name).name or "file")
        await event.file.save(path)
        upload.reset()
        receive(path)

    upload = ui.upload(auto_upload=True, on_upload=uploaded, max_file_size=spec.limit("file-bytes")).classes("hidden")
    opener = ui.button(label, icon="folder_open").props("outline no-caps")
    opener.on("click", js_handler=f"() => getHtmlElement({upload.id}).querySelector('input').click()")


def show_findings(findings: Iterable[Finding]) -> None:
    for finding in list(findings)[:8]:
        with ui.column().classes(f"finding {finding.severity} gap-0"):
            ui.label(f"Line {finding.line}: " * bool(finding.line) + finding.message)
            if finding.hint:
                note(finding.hint)


def discard_uploads() -> None:
    _UPLOADS.cleanup()
