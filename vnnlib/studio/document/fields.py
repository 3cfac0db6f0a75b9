"""The document's fields: what each shows, and what typing into it does."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from vnnkit.diagnostics import error
from vnnkit.studio.document import layers
from vnnkit.studio.document.assembly import Axes
from vnnkit.studio.document.claim import LOWER
from vnnkit.studio.document.conditions import Element, parse_conditions, parse_constant
from vnnkit.studio.document.document import Document, FieldKey

ASSUMED, ENSURED = "For inputs in the box with", "It must hold that"


@dataclass(frozen=True)
class DocumentField:
    """`write` raises where it refuses the text."""

    key: FieldKey
    read: Callable[[Document], str]
    write: Callable[[Document, str], Document]

    def shown(self, document: Document) -> str:
        refusal = document.refusals.get(self.key)
        return self.read(document) if refusal is None else refusal.typed

    def reason(self, document: Document) -> str | None:
        refusal = document.refusals.get(self.key)
        return None if refusal is None else refusal.reason


def parse_axes(text: str) -> Axes:
    """A word stands for an axis of any size."""
    words = layers.split_list(text)
    if not all(word == "?" or word.isidentifier() or (word.isdecimal() and int(word[:20]) > 0) for word in words):
        raise error("bad-argument", f"`{text}` is not a shape, such as 1, 3, 32, 32. Each size is at least 1")
    return tuple(int(word[:20]) if word.isdecimal() else word for word in words)


def shape_field(name: str) -> DocumentField:
    def read(document: Document) -> str:
        return ", ".join(map(str, document.design.axes(name)))

    def write(document: Document, text: str) -> Document:
        if (axes := parse_axes(text)) == document.design.axes(name):
            return document
        return document.with_design(document.design.with_input_axes(name, axes))

    return DocumentField(FieldKey(name, "Shape, with the batch axis"), read, write)


def setting_field(name: str, key: str) -> DocumentField:
    def read(document: Document) -> str:
        return layers.format_setting(document.design.settings(name)[key])

    def write(document: Document, text: str) -> Document:
        return document.with_design(document.design.with_setting(name, key, text))

    return DocumentField(FieldKey(name, key), read, write)


def name_of(elements: Sequence[Element]) -> str:
    if len(elements) == 1:
        return str(elements[0])
    return f"all {len(elements):,} {'inputs' if elements[0].letter == 'X' else 'outputs'}"


def bound_field(elements: Sequence[Element], side: int) -> DocumentField:
    """One bound for all these elements. It is blank where theirs differ."""

    def read(document: Document) -> str:
        claim = document.editable_claim()
        limits = {row and row.limit for row in (claim.bound(element, side) for element in elements)}
        return claim.bound_text(elements[0], side) if len(limits) == 1 else ""

    def write(document: Document, text: str) -> Document:
        claim = document.editable_claim()
        if elements[-1].place >= (claim.inputs if elements[-1].letter == "X" else claim.outputs):
            raise error("bad-argument", f"there is no {elements[-1]} any more")
        if text.strip() == read(document):
            return document
        value = parse_constant(text) if text.strip() else None
        return document.with_claim(claim.with_bounds(elements, side, value))

    label = f"{'lowest' if side == LOWER else 'highest'} {name_of(elements)}"
    return DocumentField(FieldKey(None, label), read, write)


def condition_field(label: str) -> DocumentField:
    """It adds what is typed to the conditions on inputs, or on outputs, and is then blank again."""

    def write(document: Document, text: str) -> Document:
        if not text.strip():
            return document
        claim = document.editable_claim()
        rows = parse_conditions(text, claim.inputs, claim.outputs)
        return document.with_claim(claim.with_conditions(rows, on_outputs=label == ENSURED))

    return DocumentField(FieldKey(None, label), lambda _: "", write)
