"""How views follow the document, and the small pieces that several of them use."""

import tempfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nicegui import ui

from vnnkit import spec
from vnnkit.studio.document.fields import DocumentField
from vnnkit.studio.session import JobKind
from vnnkit.studio.tab import Tab
from vnnkit.studio.tasks import ShownTable


@dataclass
class _Watcher:
    holder: Any
    key: Callable[[], object]
    update: Callable[[], object]
    seen: object


class TabView:
    """All that one tab draws. Each part is brought up to date when its key changes, and only then."""

    def __init__(self, tab: Tab) -> None:
        self.tab = tab
        self._watchers: list[_Watcher] = []

    def watch(self, key: Callable[[], object], update: Callable[[], object]) -> None:
        """Updates now, and whenever the key changes, for as long as the enclosing part is on the page."""
        self._watchers.append(_Watcher(ui.context.slot.parent, key, update, key()))
        update()

    def follow(self, key: Callable[[], object], draw: Callable[[], object]) -> None:
        """Draws a part anew whenever the key changes. That takes the focus away, so fields use `watch`."""
        holder = ui.element().classes("contents")

        def redraw() -> None:
            with holder.clear(), ui.element().classes("contents"):
                draw()

        self.watch(key, redraw)

    def refresh(self) -> None:
        """Outer parts come first, so that no part is updated after what it showed is gone."""
        self.tab.session.collect()
        for watcher in list(self._watchers):
            if not watcher.holder.is_deleted and (key := watcher.key()) != watcher.seen:
                watcher.seen = key
                watcher.update()
        self._watchers = [watcher for watcher in self._watchers if not watcher.holder.is_deleted]

    def act(self, action: Callable[[], object]) -> None:
        self.tab.attempt(action)
        self.refresh()

    def button(self, text: str, action: Callable[[], object], icon: str | None = None, quiet: bool = False) -> Any:
        made = ui.button(text, icon=icon, on_click=lambda: self.act(action))
        return made.props("no-caps outline" if quiet else "no-caps unelevated")

    def field(self, field: DocumentField, **options: Any) -> Any:
        """Its text is entered by Enter, or by leaving it. Escape discards what it has refused."""
        tab, made = self.tab, ui.input(**options).props("dense outlined hide-bottom-space no-error-icon")
        made.props["aria-label"] = field.key.label
        shown: list[str] = []

        def show() -> None:
            if [text := field.shown(tab.document)] != shown:
                made.value, shown[:] = text, [text]
            reason = field.reason(tab.document)
            made.props.update({"error": reason is not None, "error-message": reason})

        def enter(text: str) -> None:
            shown.clear()
            self.act(lambda: tab.enter(field, text))
            if not made.is_deleted:
                show()

        def discard() -> None:
            shown.clear()
            self.act(lambda: tab.edit(lambda document: document.with_refusal(field.key, None)))
            show()

        made.on("change", lambda event: enter(event.args))
        made.on("keydown.escape", discard, [])
        self.watch(lambda: tab.document, show)
        return made

    def choice(
        self, label: str, options: Sequence[Any] | Mapping[Any, str], read: Callable[[], Any], write: Callable[..., Any]
    ) -> Any:
        def chosen(event: Any) -> None:
            if event.value != read():
                self.act(lambda: write(event.value))
                made.value = event.value if made.is_deleted else read()

        listed = dict(options) if isinstance(options, Mapping) else list(options)
        made = ui.select(listed, label=label, value=read(), on_change=chosen).props("dense outlined options-dense")
        self.watch(read, lambda: made.set_value(read()))
        return made

    def switch(self, label: str, read: Callable[[], bool], write: Callable[[bool], object]) -> Any:
        def changed(event: Any) -> None:
            if event.value != read():
                self.act(lambda: write(event.value))
                made.value = event.value if made.is_deleted else read()

        made = ui.checkbox(label, value=read(), on_change=changed).props("dense")
        self.watch(read, lambda: made.set_value(read()))
        return made

    def setting(self, label: str, options: Sequence[str] | Mapping[str, str] = (), hint: str = "") -> Any:
        """A field of a job's form, which all tabs share."""
        session = self.tab.session

        def read() -> str:
            return session.settings[label]

        if options:
            return self.choice(label, options, read, lambda text: session.set(label, text)).classes("setting")
        made = ui.input(label, value=read(), placeholder=hint, on_change=lambda event: session.set(label, event.value))

        def update() -> None:
            made.value = read()
            made.props["error"] = not self.tab.form.accepts(label)

        self.watch(read, update)
        return made.props("dense outlined stack-label hide-bottom-space no-error-icon").classes("setting")

    def file_setting(self, label: str, hint: str = "") -> None:
        def chosen_name() -> str:
            """The path of a chosen file is that of its copy, and hides the name."""
            text = session.settings[label]
            return Path(text).name if text.startswith(session.scratch.name) else ""

        session = self.tab.session
        with row():
            field = self.setting(label, hint=hint)
            self.watch(chosen_name, lambda: field.props.update(suffix=chosen_name()))
            self.chooser("Choose", lambda path: session.set(label, str(path)))

    def chooser(self, label: str, receive: Callable[[Path], object]) -> Any:
        """The browser's own dialog. The file is copied to a scratch folder under its name."""

        async def uploaded(event: Any) -> None:
            path = Path(tempfile.mkdtemp(dir=self.tab.session.scratch.name), Path(event.file.name).name or "file")
            await event.file.save(path)
            upload.reset()
            self.act(lambda: receive(path))

        upload = ui.upload(auto_upload=True, on_upload=uploaded, max_file_size=spec.limit("file-bytes"))
        upload.on_rejected(lambda: ui.notify(f"This file is {spec.limit_message('file-bytes')}.", type="negative"))
        upload.classes("hidden")
        opener = ui.button(label, icon="folder_open").props("outline no-caps no-wrap")
        return opener.on("click", js_handler=f"() => getHtmlElement({upload.id}).querySelector('input').click()")

    def result(self, kind: JobKind, draw: Callable[[Any], None]) -> None:
        """What this kind of job gave on the revision that is shown."""
        session = self.tab.session

        def draw_any() -> None:
            if (result := session.result(kind)) is not None:
                draw(result)

        self.follow(lambda: session.result(kind), draw_any)


def row() -> Any:
    return ui.row().classes("w-full no-wrap items-center gap-2")


def heading(text: str) -> None:
    ui.label(text).classes("heading")


def note(text: str) -> Any:
    return ui.label(text).classes("note")


def banner(text: str, look: str) -> Any:
    return ui.label(text).classes(f"finding {look}")


def picture(source: str, name: str) -> Any:
    made = ui.element("img").classes("w-full")
    made.props.update(src=source, alt=name)
    return made


def draw_listing(listing: ShownTable) -> None:
    heading(listing.title)
    if listing.picture is not None:
        picture(listing.picture, "Witness")
        return
    columns = [
        {"name": each, "label": each, "field": each, "align": "right" if place else "left"}
        for place, each in enumerate(listing.headings)
    ]
    rows = [dict(zip(listing.headings, cells, strict=True)) for cells in listing.rows]
    ui.table(columns=columns, rows=rows, row_key=listing.headings[0]).props("dense flat bordered").classes("w-full")
    if listing.count > len(rows):
        note(f"The first {len(rows)} of {listing.count:,}.")
