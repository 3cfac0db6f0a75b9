"""The network as a graph, with the property attached to its ends. This lays it out, and canvas.js draws it."""

import itertools
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from typing import Any

from nicegui import ui

from vnnkit import spec
from vnnkit.studio.document.design import NetworkDesign
from vnnkit.studio.document.document import Document
from vnnkit.studio.document.shapes import format_shape
from vnnkit.studio.views.widgets import TabView

_ROW, _COLUMN, _WIDTH, _HEIGHT, _LINE = 70, 200, 168, 46, 16
_PROPERTY_WIDTH, _MOST_LINES = 210, 6
_GREY = "#64748b"
COLOURS = dict(
    zip(spec.operator_groups(), ["#2563eb", "#0d9488", "#7c3aed", "#c2410c", "#a16207", _GREY, _GREY], strict=True)
)
# The key of an input or a layer is its name after this, so that no name can be taken for a part of the property.
_LAYER = "layer:"


@dataclass(frozen=True)
class Box:
    key: str
    label: str
    title: str
    lines: list[str]
    colour: str
    x: int
    y: int
    width: int = _WIDTH
    height: int = _HEIGHT
    after: str = ""
    badge: str = ""
    tip: str = ""
    looks: str = ""


class Canvas(ui.element, component="canvas.js"):
    def show(self, scene: dict[str, Any]) -> None:
        self.props["scene"] = scene

    def highlight(self, name: str | None) -> None:
        self.props["chosen"] = "" if name is None else _LAYER + name


def build_canvas(view: TabView) -> None:
    tab = view.tab

    def choose(key: str | None) -> None:
        if key is None or key.startswith(_LAYER):
            tab.select(key and key.removeprefix(_LAYER))
        else:
            tab.panel = "Property"

    canvas = Canvas().classes("canvas").on("choose", lambda event: view.act(lambda: choose(event.args["key"])))
    view.watch(lambda: tab.document, lambda: canvas.show(_scene(tab.document)))
    view.watch(lambda: tab.selected, lambda: canvas.highlight(tab.selected))


def _sources(design: NetworkDesign) -> dict[str, list[str]]:
    """For each input and layer, those that it uses."""
    owners = {name: name for name in design.inputs}
    owners |= {name: node.output[0] for node in design.nodes for name in node.output if name}
    used = {node.output[0]: [owners[name] for name in node.input if name in owners] for node in design.nodes}
    return {name: [] for name in design.inputs} | used


def _places(sources: dict[str, list[str]]) -> dict[str, tuple[int, int]]:
    """The lane and depth of each: below all that it uses, in the first lane that no connection still runs down."""
    depths, last_use = dict[str, int](), dict[str, int]()
    for name, used in sources.items():
        depths[name] = 1 + max((depths.get(source, -1) for source in used), default=-1)
        last_use |= {source: max(last_use.get(source, 0), depths[name]) for source in used}
    places, busy_until = {}, dict[int, int]()
    for name in sorted(depths, key=lambda name: (depths[name], -last_use.get(name, 0))):
        lane = next(lane for lane in itertools.count() if busy_until.get(lane, 0) <= depths[name])
        places[name], busy_until[lane] = (lane, depths[name]), last_use.get(name, depths[name] + 1)
    return places


def _layer_boxes(design: NetworkDesign, places: dict[str, tuple[int, int]]) -> Iterator[tuple[str, Box]]:
    colours = {kind: COLOURS[group] for group, kinds in spec.operator_groups().items() for kind in kinds}
    kinds = {node.output[0]: node.op_type for node in design.nodes}
    foreign, untrained = set(design.foreign), set(design.untrained)
    for name, label in design.labels.items():
        lane, depth = places[name]
        title = kinds.get(name, label)
        shape = format_shape(design.axes(name) if name in design.inputs else design.shapes.get(name))
        if name in design.faults:
            badge, looks = "⚠ does not fit", "faulty"
        elif name in foreign:
            badge, looks = "⚠ not in the table", "foreign"
        elif name in untrained:
            badge, looks = "untrained", "untrained"
        else:
            badge, looks = "", "input" if name in design.inputs else ""
        after = label.removeprefix(title) + (" → output" if name in design.outputs and design.nodes else "")
        colour = "#0f172a" if name in design.inputs else colours.get(title, _GREY)
        details = {"after": after, "badge": badge, "tip": name, "looks": looks}
        yield name, Box(_LAYER + name, label, title, [shape], colour, lane * _COLUMN, depth * _ROW, **details)  # type: ignore[arg-type]


def _property_boxes(document: Document, first: Box, last: Box) -> Iterator[Box]:
    """Beside the first input and the first output, unless they would then overlap."""
    claim, top = document.claim, 0
    summaries = claim.summaries() if claim else (["what the text says"], ["what the text says"])
    if document.is_leftover:
        badge, looks = "⚠ for another network", "property faulty"
    elif document.has_errors:
        badge, looks = "⚠ has errors", "property faulty"
    else:
        badge, looks = "", "property"
    for title, lines, end in zip(("For inputs with", "It must hold that"), summaries, (first, last), strict=True):
        if len(lines) > _MOST_LINES:
            lines = [*lines[: _MOST_LINES - 1], f"and {len(lines) - _MOST_LINES + 1:,} more"]
        lines = lines or ["(nothing yet)"]
        top, height = max(top, end.y), _HEIGHT + _LINE * (len(lines) - 1)
        left = -_PROPERTY_WIDTH - 44
        yield Box(title, title, title, lines, "#047857", left, top, _PROPERTY_WIDTH, height, badge=badge, looks=looks)
        top += height + _LINE


def _link(source: Box, target: Box) -> dict[str, str]:
    """Down the source's lane, and across just above the target."""
    start, end = source.x + source.width // 2, target.x + target.width // 2
    top, turn = source.y + source.height, target.y - (_ROW - _HEIGHT)
    middle = (turn + target.y) // 2
    return {"path": f"M{start} {top}V{turn}C{start} {middle} {end} {middle} {end} {target.y}", "look": ""}


def _scene(document: Document) -> dict[str, Any]:
    design, sources = document.design, _sources(document.design)
    layers = dict(_layer_boxes(design, _places(sources)))
    boxes = list(layers.values())
    links = [_link(layers[source], layers[name]) for name, used in sources.items() for source in dict.fromkeys(used)]
    if document.has_property:
        ends = boxes[0], layers.get(design.outputs[0], boxes[-1])
        for box, end in zip(_property_boxes(document, *ends), ends, strict=True):
            boxes.append(box)
            path = f"M{box.x + box.width} {box.y + _HEIGHT // 2}L{end.x} {end.y + _HEIGHT // 2}"
            links.append({"path": path, "look": "property"})
    bounds = {
        "left": min(box.x for box in boxes),
        "top": 0,
        "right": max(box.x + box.width for box in boxes),
        "bottom": max(box.y + box.height for box in boxes),
    }
    # `network` stays the same through all edits of one opened or new network.
    scene = {"network": str(id(design.frame)), "extent": str(bounds), "bounds": bounds}
    return scene | {"boxes": list(map(asdict, boxes)), "links": links}
