"""One walk over a model's nodes, which gives a model inside the table or names every node that prevents it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx

import vnnkit
from vnnkit import spec
from vnnkit.converters.rewrite.patterns import with_branch_taken, with_lrn
from vnnkit.converters.rewrite.rules import RULES, Call
from vnnkit.converters.rewrite.writer import Tensor, Value, Writer
from vnnkit.converters.source import port_for, with_weights
from vnnkit.diagnostics import Finding, VnnkitError, error, past_limit
from vnnkit.model.model import Array, Model
from vnnkit.model.nodes import NodeCall, UnsupportedError
from vnnkit.model.walk import needed_nodes, varying, walk

USUAL_OPSET, OPSETS = 13, range(9, 22)
_OLDEST_SOURCE = 7
_ARITHMETIC = ("Add", "Sub", "Mul", "Div", "MatMul", "Neg", "Abs", "ReduceMean", "ReduceSum")


def rewrite(
    model: Model, shapes: Sequence[tuple[int, ...]], opset: int, channels_first: bool
) -> tuple[Model, list[Finding]]:
    """The compliant model, with inputs of these shapes, and warnings."""
    if opset not in OPSETS:
        raise error("bad-argument", f"the opset must be from {OPSETS[0]} to {OPSETS[-1]}")
    if model.opset < _OLDEST_SOURCE:
        raise error("unconvertible", f"opset {model.opset} is older than onnxruntime vouches for", model.name)
    if channels_first and (len(shapes) != 1 or len(shapes[0]) < 3):
        raise error("bad-argument", "--channels-first is for a model with one input that has channels", model.name)
    if max(np.prod(shape, dtype=float) for shape in shapes) > spec.limit("elements"):
        raise past_limit("elements", model.name)
    feeds = {port.name: np.zeros(shape, port.dtype) for port, shape in zip(model.inputs, shapes, strict=True)}
    while (taken := with_branch_taken(model, examples := model.trace(feeds))) is not None:
        model = taken
    model = with_lrn(model, examples)
    write = Writer(_working_type(model, examples), opset)
    inputs = [Tensor.of(name, shape) for name, shape in zip(_names("X", len(shapes)), shapes, strict=True)]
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


def _names(letter: str, count: int) -> list[str]:
    return [letter] if count == 1 else [f"{letter}{number}" for number in range(count)]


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
    renamed: dict[str, str] = {}
    for output, new in zip(outputs, names := _names("Y", len(outputs)), strict=True):
        if output in inputs or output.name in renamed or output.name.startswith("X"):
            output = write.node("Reshape", [output, np.array(output.stored)], output.stored)
        renamed[output.name] = new
    for node in write.nodes:
        for listed in (node.input, node.output):
            listed[:] = [renamed.get(each, each) for each in listed]

    def port(port_name: str, shape: tuple[int, ...]) -> onnx.ValueInfoProto:
        return port_for(port_name, np.broadcast_to(np.zeros((), write.dtype), shape))

    graph = onnx.helper.make_graph(
        write.nodes, "network", [], [port(new, y.stored) for new, y in zip(names, outputs, strict=True)]
    )
    used = needed_nodes(Model(onnx.ModelProto(graph=graph), name), names)
    live = {node.name for node in used}
    del graph.node[:]
    graph.node.extend(node for node in write.nodes if node.name in live)
    weights = {key: write.weights[key] for node in graph.node for key in node.input if key in write.weights}
    if not all(np.isfinite(array).all() for array in weights.values()):
        raise error("unconvertible", "the model would need a weight that is not finite", name)
    graph.input.extend(port(x.name, x.stored) for x in inputs)
    opsets = [onnx.helper.make_opsetid("", write.opset)]
    proto = onnx.helper.make_model_gen_version(
        graph, opset_imports=opsets, producer_name="vnnkit", producer_version=vnnkit.__version__
    )
    model = with_weights(proto, name, weights)
    try:
        onnx.checker.check_model(model.proto, full_check=True)
    except (onnx.checker.ValidationError, onnx.shape_inference.InferenceError) as fault:
        message = f"opset {write.opset} cannot express this model: {str(fault).splitlines()[0]}"
        raise error("unconvertible", message, name, hint=f"try --opset {OPSETS[-1]}") from None
    return model
