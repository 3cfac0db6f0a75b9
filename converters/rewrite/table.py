"""The profile `table`: a model inside the VNN-LIB table, or a refusal that names every node that prevents it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx

from vnnkit.converters.repair.outputs import quoted
from vnnkit.converters.rewrite.assembly import assembled, port_names
from vnnkit.converters.rewrite.call import RewriteCall
from vnnkit.converters.rewrite.patterns import prepared
from vnnkit.converters.rewrite.rules import RULES
from vnnkit.converters.rewrite.writer import LazyTensor, Value, Writer
from vnnkit.converters.source import port_for
from vnnkit.diagnostics import Finding, VnnkitError, error
from vnnkit.model.load import node_label
from vnnkit.model.model import Array, Model
from vnnkit.model.nodes import MOVES, RESHAPES, NodeCall, UnsupportedError
from vnnkit.model.walk import needed_nodes, varying, walk

USUAL_OPSET, OPSETS = 13, range(9, 22)
# Integers wrap around and round, and the table's floats do not. These operators only move or choose elements.
_EXACT_ON_INTEGERS = (
    *RESHAPES,
    *MOVES,
    "Cast",
    "CastLike",
    "Clip",
    "Concat",
    "Max",
    "Min",
    "Relu",
    "Transpose",
    "MaxPool",
    "ReduceMax",
    "ReduceMin",
)
_LAYERS = ("Gemm", "MatMul", "Conv", "ConvTranspose")
_KEEP_HINT = "--profile vnncomp keeps the operators that are outside the table"


def rewrite(
    model: Model, shapes: Sequence[tuple[int, ...]], opset: int, channels_first: bool
) -> tuple[Model, list[Finding]]:
    """The compliant model, with inputs of these shapes, and warnings."""
    if opset not in OPSETS:
        raise error("bad-argument", f"the opset must be from {OPSETS[0]} to {OPSETS[-1]}")
    if channels_first and (len(shapes) != 1 or len(shapes[0]) < 3):
        raise error("bad-argument", "--channels-first is for a model with one input that has channels", model.name)
    model, examples = prepared(model, shapes)
    feeds = {port.name: examples[port.name] for port in model.inputs}
    write = Writer(_working_type(model, examples), opset)
    inputs = [LazyTensor.of(name, shape) for name, shape in zip(port_names("X", len(shapes)), shapes, strict=True)]
    if channels_first:
        shape = shapes[0]
        inputs = [LazyTensor.of("X", (shape[0], shape[-1], *shape[1:-1]), (0, *range(2, len(shape)), 1))]
    outputs = _walk(model, examples, write, dict(zip(feeds, inputs, strict=True)))
    if channels_first and "X" in write.moved:
        raise error("bad-argument", "this model does not take its channels last", model.name)
    findings = []
    for dtype in {example.dtype for example in feeds.values()} - {write.dtype}:
        message = f"the input is {dtype}, but the model calculates in {write.dtype}, and so takes that"
        findings.append(Finding("input-type", message, model.name))
    return _assembled(write, inputs, outputs, model.name), findings


def _working_type(model: Model, examples: Mapping[str, Array]) -> np.dtype[Any]:
    """The widest type that any weight meets, so that none is rounded."""
    moving = varying(model)
    nodes = [node for node in model.proto.graph.node if node.output[0] in moving and not moving.issuperset(node.input)]
    weighted = [examples[node.output[0]].dtype for node in nodes if node.op_type not in ("Reshape", "Cast")]
    types = [dtype for dtype in weighted if dtype.kind == "f"] or [examples[port.name].dtype for port in model.outputs]
    if any(dtype.kind != "f" for dtype in types):
        return np.dtype(np.float32)
    return max(types, key=lambda dtype: dtype.itemsize)


def _walk(
    model: Model, examples: Mapping[str, Array], write: Writer, inputs: Mapping[str, LazyTensor]
) -> list[LazyTensor]:
    def rewritten(call: NodeCall[LazyTensor]) -> Value | list[Value]:
        if call.node.op_type not in RULES:
            raise UnsupportedError
        if call.dtype.kind != "f" and call.node.op_type not in _EXACT_ON_INTEGERS:
            raise UnsupportedError("integers")
        return RULES[call.node.op_type](RewriteCall(*call.parts(), write=write))

    wanted = [port.name for port in model.outputs]
    walked = walk(model, examples, inputs, wanted, rewritten, LazyTensor.of)
    values = walked.values
    findings = [
        Finding("unconvertible", f"the VNN-LIB table cannot express {what}", model.name, node=node)
        for node, what in walked.refusals
    ]
    for name in wanted:
        if not isinstance(values.get(name), LazyTensor):
            message = "this output is constant, or the table has none like it"
            findings.append(Finding("unconvertible", message, model.name, node=name))
    if findings:
        hint = _choices(model, {finding.node for finding in findings})
        raise VnnkitError(*(replace(f, hint=hint) if f.message == findings[-1].message else f for f in findings))
    return [write.plain(value) for name in wanted if isinstance(value := values[name], LazyTensor)]


def _choices(model: Model, refused: set[str | None]) -> str:
    """What would convert: the other outputs or, if no layer follows the refused nodes, the tensors before those."""
    outputs, moving = [port.name for port in model.outputs], varying(model)
    blocked, before, is_at_end = refused.intersection(outputs), list[str](), True
    for node in needed_nodes(model, outputs):
        if blocked.intersection(node.input):
            blocked.update(node.output)
            is_at_end &= node.op_type not in _LAYERS
        elif node_label(node) in refused:
            blocked.update(node.output)
            before += [name for name in node.input if name in moving and name in model.node_outputs]
    if others := [name for name in outputs if name not in blocked]:
        return f"of the outputs {quoted(outputs)}, --output-tensor can choose {quoted(others)}; {_KEEP_HINT}"
    if before and is_at_end:
        return f"--output-tensor can cut the graph at {quoted(dict.fromkeys(before))}; {_KEEP_HINT}"
    return _KEEP_HINT


def _assembled(write: Writer, inputs: list[LazyTensor], outputs: list[LazyTensor], name: str) -> Model:
    def port(port_name: str, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
        return port_for(port_name, np.broadcast_to(np.zeros((), write.dtype), shape))

    first = [port(x.name, x.stored) for x in inputs]
    last = [(y.name, port(new, y.stored)) for y, new in zip(outputs, port_names("Y", len(outputs)), strict=True)]
    model = assembled(write.nodes, write.weights, first, last, {"": write.opset}, name)
    weights = (*model.fed.values(), *map(onnx.numpy_helper.to_array, model.initializers.values()))
    if not all(np.isfinite(array).all() for array in weights):
        raise error("unconvertible", "the model would need a weight that is not finite", name, hint=_KEEP_HINT)
    return model
