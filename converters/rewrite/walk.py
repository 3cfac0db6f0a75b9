"""One walk over a model's nodes, which gives a model inside the table or names every node that prevents it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

from vnnkit.converters.rewrite.assembly import assembled, port_names
from vnnkit.converters.rewrite.patterns import prepared
from vnnkit.converters.rewrite.rules import RULES, Call
from vnnkit.converters.rewrite.writer import Tensor, Value, Writer
from vnnkit.converters.source import port_for
from vnnkit.diagnostics import Finding, VnnkitError, error
from vnnkit.model.model import Array, Model
from vnnkit.model.nodes import NodeCall, UnsupportedError
from vnnkit.model.walk import varying, walk

USUAL_OPSET, OPSETS = 13, range(9, 22)
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "MatMul", "Neg", "Abs", "ReduceMean", "ReduceSum")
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
    inputs = [Tensor.of(name, shape) for name, shape in zip(port_names("X", len(shapes)), shapes, strict=True)]
    if channels_first:
        shape = shapes[0]
        inputs = [Tensor.of("X", (shape[0], shape[-1], *shape[1:-1]), (0, *range(2, len(shape)), 1))]
    outputs = _walk(model, examples, write, dict(zip(feeds, inputs, strict=True)))
    if channels_first and "X" in write.moved:
        raise error("bad-argument", "this model does not take its channels last", model.name)
    message = f"the input is {{}}, but the model calculates in {write.dtype}, and so takes that"
    findings = [
        Finding("input-type", message.format(x.dtype), model.name) for x in feeds.values() if x.dtype != write.dtype
    ]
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


def _walk(model: Model, examples: Mapping[str, Array], write: Writer, inputs: Mapping[str, Tensor]) -> list[Tensor]:
    def rewritten(call: NodeCall[Tensor]) -> Value | list[Value]:
        if call.node.op_type not in RULES:
            raise UnsupportedError
        if call.dtype.kind != "f" and call.node.op_type in _ARITHMETIC:
            raise UnsupportedError("integers")
        return RULES[call.node.op_type](Call(*call.parts(), write))

    wanted = [port.name for port in model.outputs]
    walked = walk(model, examples, inputs, wanted, rewritten, Tensor.of)
    values = walked.values
    findings = [
        Finding("unconvertible", f"the VNN-LIB table cannot express {what}", model.name, node=node)
        for node, what in walked.refusals
    ]
    for name in wanted:
        if not isinstance(values.get(name), Tensor):
            findings.append(
                Finding(
                    "unconvertible", "this output is constant, or the table has none like it", model.name, node=name
                )
            )
    if findings:
        raise VnnkitError(*findings)
    return [write.plain(value) for name in wanted if isinstance(value := values[name], Tensor)]


def _assembled(write: Writer, inputs: list[Tensor], outputs: list[Tensor], name: str) -> Model:
    def port(port_name: str, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
        return port_for(port_name, np.broadcast_to(np.zeros((), write.dtype), shape))

    first = [port(x.name, x.stored) for x in inputs]
    last = [(y.name, port(new, y.stored)) for y, new in zip(outputs, port_names("Y", len(outputs)), strict=True)]
    model = assembled(write.nodes, write.weights, first, last, write.opset, name)
    weights = (*model.fed.values(), *map(onnx.numpy_helper.to_array, model.initializers.values()))
    if not all(np.isfinite(array).all() for array in weights):
        raise error("unconvertible", "the model would need a weight that is not finite", name, hint=_KEEP_HINT)
    return model
