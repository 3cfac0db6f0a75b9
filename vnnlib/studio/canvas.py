"""The network as a graph, with the property attached to its ends."""

import itertools
from collections.abc import Iterator
from typing import Any

from nicegui import ui

from vnnkit import spec
from vnnkit.studio.session import Session, State

_ROW, _COLUMN, _NODE = 76, 196, (176, 46)
_LINES, _LETTERS = 6, 34
ASSUMED, ENSURED = "\0assumed", "\0ensured"
COLOURS = dict(
    zip(
        spec.operator_groups(),
        ["#2563eb", "#0d9488", "#7c3aed", "#c2410c", "#a16207", "#64748b", "#64748b"],
        strict=True,
    )
)
_INERT = str.maketrans("{}|", "｛｝｜")


def shape_text(shape: tuple[int, ...] | None) -> str:
    return "?" if shape is None else " × ".join(map(str, shape)) or "scalar"


def _plain(text: str) -> str:
    """The chart gives braces a meaning in labels."""
    return (text if len(text) <= _LETTERS else text[: _LETTERS - 1] + "…").translate(_INERT)


def _box(
    title: str, lines: list[str], colour: str, fill: str = "#ffffff", chosen: bool = False, dashed: bool = False
) -> dict[str, Any]:
    lines = lines if len(lines) <= _LINES else [*lines[: _LINES - 1], f"and {len(lines) - _LINES + 1} more"]
    rich = {
        "title": {"fontFamily": "Roboto", "fontWeight": 600, "fontSize": 13, "color": colour, "lineHeight": 18},
        "line": {"fontFamily": "Roboto", "fontSize": 12, "color": "#475569", "lineHeight": 16},
    }
    text = "\n".join([f"{{title|{_plain(title)}}}", *(f"{{line|{_plain(line)}}}" for line in lines)])
    style = {
        "color": fill,
        "borderColor": colour,
        "borderWidth": 3 if chosen else 1.2,
        "borderType": "dashed" if dashed else "solid",
    }
    width, height = _NODE[0], _NODE[1] + 16 * (len(lines) - 1)
    # A square symbol that is stretched would stretch its border too.
    outline = f"M8 0H{width - 8}q8 0 8 8V{height - 8}q0 8 -8 8H8q-8 0 -8 -8V8q0 -8 8 -8Z"
    return {
        "symbol": f"path://{outline}",
        "symbolKeepAspect": True,
        "symbolSize": width,
        "itemStyle": style,
        "label": {"formatter": text, "rich": rich},
    }


def _places(state: State) -> dict[str, tuple[float, int]]:
    """Each tensor below all that it uses, in the first lane that no earlier connection still runs down."""
    design = state.design
    steps = [(name, list[str]()) for name in design.inputs] + [
        (node.output[0], list(node.input)) for node in design.nodes
    ]
    firsts = {name: node.output[0] for node in design.nodes for name in node.output}
    depths, last_use = dict[str, int](), dict[str, int]()
    for name, operands in steps:
        sources = [source for each in operands if (source := firsts.get(each, each)) in depths]
        depths[name] = 1 + max((depths[source] for source in sources), default=-1)
        last_use |= {source: max(last_use.get(source, 0), depths[name]) for source in sources}
    places, busy_until = {}, dict[int, int]()
    for name in sorted(depths, key=lambda name: (depths[name], -last_use.get(name, 0))):
        lane = next(lane for lane in itertools.count() if busy_until.get(lane, 0) <= depths[name])
        places[name], busy_until[lane] = (float(lane), depths[name]), last_use.get(name, depths[name] + 1)
    return places


def _boxes(session: Session, places: dict[str, tuple[float, int]]) -> Iterator[tuple[str, dict[str, Any]]]:
    state, design = session.state, session.state.design
    groups = {operator: group for group, operators in spec.operator_groups().items() for operator in operators}
    for name in design.inputs:
        yield (
            name,
            _box(
                f"Input {name}", [shape_text(design.shapes.get(name))], "#0f172a", "#f1f5f9", name == session.selected
            ),
        )
    for node in design.nodes:
        name = node.output[0]
        colour, fill = (
            ("#dc2626", "#fef2f2")
            if name in design.faults
            else (COLOURS.get(groups.get(node.op_type, ""), "#64748b"), "#ffffff")
        )
        title = "⚠ " * (name in design.faults) + node.op_type + " → output" * (name in design.outputs)
        yield name, _box(title, [shape_text(design.shapes.get(name))], colour, fill, name == session.selected)
    if state.text.strip():
        summaries = state.claim.summaries() if state.claim else (["what the text says"], ["what the text says"])
        ends = (next(iter(design.inputs)), design.outputs[0])
        for key, title, lines, end in zip(
            (ASSUMED, ENSURED), ("For inputs with", "It must hold that"), summaries, ends, strict=True
        ):
            places[key] = (-1.1, places.get(end, (0, 0))[1] + (key == ENSURED and not design.nodes) * 2)
            yield key, _box(title, lines or ["(nothing yet)"], "#047857", "#ecfdf5", dashed=True)


def _graph(session: Session) -> tuple[list[str], dict[str, Any]]:
    design, places = session.state.design, _places(session.state)
    boxes = dict(_boxes(session, places))
    numbers = {name: str(at) for at, name in enumerate(boxes)}
    owners = numbers | {name: numbers[node.output[0]] for node in design.nodes for name in node.output}
    data = [
        {"name": numbers[name], "x": places[name][0] * _COLUMN, "y": places[name][1] * _ROW, **box}
        for name, box in boxes.items()
    ]
    links: list[dict[str, Any]] = [
        {"source": owners[name], "target": numbers[node.output[0]]}
        for node in design.nodes
        for name in dict.fromkeys(node.input)
        if name in owners
    ]
    tied = [(ASSUMED, next(iter(design.inputs))), (ENSURED, design.outputs[0])]
    links += [
        {"source": numbers[key], "target": owners[end], "lineStyle": {"type": "dashed", "color": "#047857"}}
        for key, end in tied
        if key in numbers
    ]
    # Two unseen corners fix the scale at one unit a pixel.
    width, height = (
        2 * _COLUMN * (max(x for x, _ in places.values()) + 2),
        _ROW * (max(y for _, y in places.values()) + 1),
    )
    data += [
        {"name": f"corner{at}", "x": width * (at - 0.5), "y": height * at, "symbolSize": 0, "label": {"show": False}}
        for at in (0, 1)
    ]
    series = {
        "type": "graph",
        "layout": "none",
        "roam": True,
        "roamTrigger": "global",
        "nodeScaleRatio": 1,
        "symbol": "rect",
    }
    series |= {"left": "center", "top": 80, "width": width, "height": height, "scaleLimit": {"min": 0.1, "max": 2}}
    series |= {"label": {"show": True}, "labelLayout": {"hideOverlap": True}, "emphasis": {"disabled": True}}
    series |= {"lineStyle": {"color": "#94a3b8", "width": 1.5, "opacity": 1}, "data": data, "links": links}
    return list(boxes), {"animation": False, "series": [series]}


def build_canvas(session: Session) -> None:
    names, options = _graph(session)
    seen = [(session.state, session.selected)]

    def clicked(event: Any) -> None:
        if event.args.get("dataType") == "node" and event.args["dataIndex"] < len(names):
            name = names[event.args["dataIndex"]]
            session.forms["tab"] = "Property" if name in (ASSUMED, ENSURED) else "Layer"
            session.selected = session.selected if name in (ASSUMED, ENSURED) else name

    def update() -> None:
        if seen[0] != (session.state, session.selected):
            seen[0] = (session.state, session.selected)
            names[:], fresh = _graph(session)
            chart.options.update(fresh)
            chart.update()

    chart = (
        ui.echart(options, renderer="svg").classes("canvas").on("componentClick", clicked, ["dataType", "dataIndex"])
    )
    ui.timer(0.1, update)
