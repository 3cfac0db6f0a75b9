"""Choosing a model's output, or cutting its graph at a tensor."""

from collections.abc import Iterable
from difflib import get_close_matches

from vnnkit.converters.repair.editing import with_outputs
from vnnkit.diagnostics import error
from vnnkit.model.model import Model

_LAST_TENSORS = 6


def cut_at(model: Model, wanted: str) -> Model:
    """`wanted` is the name of a tensor or else of a node, or else the place of an output, from 0."""
    by_place = {str(place): port.name for place, port in enumerate(model.outputs)}
    by_node = {node.name: node.output[0] for node in model.proto.graph.node if node.name and node.output}
    by_name = {name: name for name in model.node_outputs}
    if (name := (by_place | by_node | by_name).get(wanted)) is not None:
        return with_outputs(model, [name])
    outputs = [port.name for port in model.outputs]
    inner = [node.output[0] for node in model.proto.graph.node if node.input and node.output[0] not in outputs]
    hint = f"its outputs are {quoted(outputs)}"
    if close := get_close_matches(wanted, inner):
        hint += f"; did you mean {quoted(close)}?"
    elif inner:
        hint += f", and the tensors before those are {quoted(inner[-_LAST_TENSORS:])}"
    raise error("unknown-tensor", f"no node of this model writes `{wanted}`", model.name, hint=hint)


def quoted(names: Iterable[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)
