"""The editors of the property. All of them read and write the session's one query."""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from nicegui import ui

from vnnkit.conformance.benchmarks.balls import Ball
from vnnkit.conformance.benchmarks.properties import make_property
from vnnkit.conformance.translate import convert_query
from vnnkit.diagnostics import error
from vnnkit.studio.claim import Claim, Inequality, number
from vnnkit.studio.session import Session
from vnnkit.studio.widgets import button, chooser, entry, follow, heading, note, show_findings
from vnnkit.tables import read_numbers

_MOST_ROWS, _LONGEST_TEXT = 24, 3_000_000


def build_property_panel(session: Session) -> None:
    editors = {"Box": _box, "Polyhedral": _polyhedral, "Class": _classes, "Text": _text}
    session.forms.setdefault("editor", "Box")
    ui.toggle(list(editors)).bind_value(session.forms, "editor").props("no-caps unelevated spread").classes(
        "w-full switch"
    )

    def key() -> object:
        """An editor is not drawn again for what was typed into it, which would take the cursor away."""
        state = session.state
        if session.forms.get("typed") is not state.text:
            session.forms["drawn"] = state.text
        return (
            session.forms["editor"],
            session.forms.get("drawn"),
            state.design.sizes,
            session.forms["tab"] == "Property",
        )

    def draw() -> None:
        if session.forms["tab"] != "Property":
            return
        if session.forms["editor"] == "Text" or session.state.claim is not None:
            editors[session.forms["editor"]](session)
        else:
            note("This property can only be edited as text: it has errors, or says more than these editors can show.")
            button("Start a new property", session, lambda: session.change(text=""), quiet=True)

    def findings() -> None:
        show_findings(session.state.findings)
        if any(finding.code == "safe-region" for finding in session.state.findings):
            button("Yes, it states what must hold", session, session.negate, quiet=True)

    follow(key, draw)
    follow(lambda: session.state, findings)


def _claim(session: Session) -> Claim:
    claim = session.state.claim
    assert claim is not None
    return claim


def _typed(session: Session, claim: Claim) -> None:
    session.claim(claim)
    session.forms["typed"] = session.state.text


def _bound(text: str) -> float | None:
    try:
        value = float(text.replace("−", "-")) if text.strip() else None
    except ValueError:
        value = np.nan
    if value is not None and not np.isfinite(value):
        raise error("number", f"`{text}` is not a finite number")
    return value


def _box(session: Session) -> None:
    claim = _claim(session)

    def change(letter: str, indices: range, sign: int, field: Any) -> None:
        _typed(session, _claim(session).with_bound(letter, indices, sign, _bound(field.value)))

    for title, letter, count in (
        ("For inputs within", "X", len(claim.lower)),
        ("The outputs must stay within", "Y", claim.outputs),
    )[: 2 - claim.either]:
        heading(title)
        with ui.grid(columns="1fr auto 1fr").classes("w-full items-center gap-2"):
            for indices in [range(at, at + 1) for at in range(count)] if count <= _MOST_ROWS else [range(count)]:
                name = f"{letter}_{indices[0]}" if len(indices) == 1 else f"all {count:,}"
                for sign, side in ((-1, claim.lower), (1, claim.upper)):
                    values = {side[at] if letter == "X" else claim.output_bound(at, sign) for at in indices}
                    [value, *others] = values
                    shown = "" if others or value is None or np.isinf(value) else number(value)
                    field = ui.input(value=shown, placeholder="various" if others else "no limit")
                    field.props(f'dense outlined aria-label="{"lowest" if sign < 0 else "highest"} {name}"')
                    field.on(
                        "change",
                        partial(lambda *a: session.attempt(partial(change, *a[:4])), letter, indices, sign, field),
                    )
                    if sign < 0:
                        ui.label(f"≤ {name} ≤").classes("mono text-center")


def _polyhedral(session: Session) -> None:
    def keep(side: str, rows: Any) -> None:
        session.claim(replace(_claim(session), **{side: rows}))

    def add(side: str, field: Any) -> None:
        row = Inequality.parse(field.value)
        if (side == "ensured") != any(letter == "Y" for letter, *_ in row.terms):
            raise error("bad-argument", "a condition on inputs has only X, and what must hold has a Y")
        keep(side, (*getattr(_claim(session), side), row))

    def remove(side: str, row: Inequality) -> None:
        keep(side, tuple(each for each in getattr(_claim(session), side) if each != row))

    for side, title, example in (
        ("assumed", "For inputs in the box with", "1.5*X_1 - X_2 <= -5"),
        ("ensured", "It must hold that", "Y_0 <= 1"),
    ):
        heading(title)
        for row in getattr(_claim(session), side)[: 4 * _MOST_ROWS]:
            with ui.row().classes("condition"):
                ui.label(str(row)).classes("mono")
                ui.button(icon="close", color=None, on_click=lambda side=side, row=row: remove(side, row)).props(
                    "flat dense round size=sm aria-label=Remove"
                )
        field = (
            ui.input(placeholder=f"such as {example}, then Enter")
            .props(f'dense outlined aria-label="{title}"')
            .classes("w-full mono")
        )
        field.on("keydown.enter", lambda side=side, field=field: session.attempt(partial(add, side, field)))
    if len(_claim(session).ensured) > 1:
        ui.checkbox("One of these is enough", value=_claim(session).either, on_change=lambda e: keep("either", e.value))


def _classes(session: Session) -> None:
    claim, forms = _claim(session), session.forms
    heading("Classification")
    top = ui.select(list(range(claim.outputs)), label="The class that must stay on top", value=claim.label)
    top.props("dense outlined").classes("w-full").on_value_change(
        lambda event: session.claim(_claim(session).with_label(event.value))
    )
    heading("Robustness around a sample")
    with ui.row().classes("w-full no-wrap items-center"):
        entry(session, "Sample (.npy or CSV)", "")
        chooser("Choose", lambda path: forms.update({"Sample (.npy or CSV)": str(path)}))
    with ui.row().classes("w-full no-wrap"):
        radius, least, most = (
            entry(session, label, default)
            for label, default in (("Radius", "0.01"), ("Clip below", ""), ("Clip above", ""))
        )

    def apply() -> None:
        clip = [
            limit if (value := _bound(field.value)) is None else value
            for field, limit in ((least, -np.inf), (most, np.inf))
        ]
        sample = read_numbers(Path(forms["Sample (.npy or CSV)"]).expanduser()).values
        query = make_property(
            Ball(_bound(radius.value) or 0.0, clip), sample, network=session.state.design.model, label=top.value
        )
        session.change(text=convert_query(query, to="1.0").text)

    button("Use this ball", session, apply)
    note("Without a class above, the one that the network gives the sample must stay on top.")


def _text(session: Session) -> None:
    def typed(event: Any) -> None:
        session.change(text=event.value)
        session.forms["typed"] = session.state.text

    note("The text states what must not happen, as VNN-LIB does: a solution is a violation.")
    if len(session.state.text) > _LONGEST_TEXT:
        note(f"This property has {len(session.state.text):,} characters, which is too many to edit here.")
    else:
        ui.codemirror(session.state.text, language="Scheme", on_change=typed).classes("editor")
