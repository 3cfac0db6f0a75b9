"""A compliant model as layers of `torch.nn`: a `Sequential` if it is a chain, and otherwise a graph of them."""

import operator
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch
from torch import nn

from vnnkit.diagnostics import error
from vnnkit.model.load import node_label
from vnnkit.model.model import Array, Model
from vnnkit.model.nodes import NodeCall, UnsupportedError

TorchCall = NodeCall[Any]


def _loaded(layer: Any, **weights: Array) -> Any:
    for name, array in weights.items():
        tensor = torch.tensor(np.ascontiguousarray(array))
        setattr(layer, name, tensor if name.startswith("running") else nn.Parameter(tensor))
    return layer


def _linear(call: TorchCall) -> list[Any] | None:
    weights, bias = call[1], call[2] if call.given(2) else None
    # MatMul has none of these.
    settings = (call.attribute("alpha", 1), call.attribute("beta", 1), call.attribute("transA", 0))
    if not isinstance(weights, np.ndarray) or weights.ndim != 2 or settings != (1, 1, 0):
        return None
    weights = weights if call.attribute("transB") else weights.T
    if bias is not None and (
        not isinstance(bias, np.ndarray) or bias.shape not in ((len(weights),), (1, len(weights)))
    ):
        return None
    layer = _loaded(nn.Linear(*weights.shape[::-1], bias=False, device="meta"), weight=weights)
    return [layer if bias is None else _loaded(layer, bias=bias.ravel())]


def _windowed(call: TorchCall) -> list[Any]:
    kind, kernel = call.node.op_type, tuple(call.attribute("kernel_shape"))
    (strides, dilations, pads), rank = call.sliding(kernel), len(kernel)
    ceil, counts_pads = bool(call.attribute("ceil_mode")), bool(call.attribute("count_include_pad"))
    # PyTorch's layers pad both sides alike, and its pools by at most half their window.
    pads_itself = pads[:rank] == pads[rank:]
    if kind != "Conv":
        pads_itself &= all(2 * pad <= size for pad, size in zip(pads[:rank], kernel, strict=True))
    if rank > 3 or (kind == "AveragePool" and (max(dilations) > 1 or not (pads_itself or counts_pads))):
        raise UnsupportedError
    layers, padding = [], tuple(pads[:rank])
    if not pads_itself:
        last_axis_first = [pads[axis + side] for axis in reversed(range(rank)) for side in (0, rank)]
        layers.append(getattr(nn, f"ConstantPad{rank}d")(last_axis_first, -np.inf if kind == "MaxPool" else 0.0))
        padding = (0,) * rank
    if kind == "MaxPool":
        return [*layers, getattr(nn, f"MaxPool{rank}d")(kernel, strides, padding, dilations, ceil_mode=ceil)]
    if kind == "AveragePool":
        return [*layers, getattr(nn, f"AvgPool{rank}d")(kernel, strides, padding, ceil, counts_pads)]
    sizes, groups = (call.shape_of(0)[1], call.shape[1]), call.attribute("group")
    layer = getattr(nn, f"Conv{rank}d")(*sizes, kernel, strides, padding, dilations, groups, bias=False, device="meta")
    return [*layers, _loaded(layer, weight=call.constant(1), **({"bias": call.constant(2)} if call.given(2) else {}))]


def _batch_normalisation(call: TorchCall) -> list[Any]:
    # PyTorch refuses an epsilon of zero in training, and this one vanishes in the sum.
    epsilon, rank = call.attribute("epsilon") or 1e-30, max(len(call.shape) - 2, 1)
    layer = getattr(nn, f"BatchNorm{rank}d")(call.shape[1], epsilon)
    names = ("weight", "bias", "running_mean", "running_var")
    return [_loaded(layer, **{name: call.constant(place) for place, name in enumerate(names, 1)})]


def _reshape(call: TorchCall) -> list[Any] | None:
    if call.shape[:1] != call.shape_of(0)[:1] or min(len(call.shape), len(call.shape_of(0))) < 2:
        return None
    return [nn.Flatten()] if len(call.shape) == 2 else [nn.Flatten(), nn.Unflatten(1, call.shape[1:])]


LAYERS: dict[str, Callable[[TorchCall], list[Any] | None]] = {
    **dict.fromkeys(["Gemm", "MatMul"], _linear),
    **dict.fromkeys(["AveragePool", "Conv", "MaxPool"], _windowed),
    **dict.fromkeys(["Flatten", "Reshape"], _reshape),
    "BatchNormalization": _batch_normalisation,
    "Celu": lambda call: [nn.CELU(call.attribute("alpha"))],
    "Elu": lambda call: [nn.ELU(call.attribute("alpha"))],
    "LRN": lambda call: [nn.LocalResponseNorm(*map(call.attribute, ("size", "alpha", "beta", "bias")))],
    "LeakyRelu": lambda call: [nn.LeakyReLU(call.attribute("alpha"))],
    "Relu": lambda _: [nn.ReLU()],
    "Sigmoid": lambda _: [nn.Sigmoid()],
    "Softmax": lambda call: [nn.Softmax(call.softmax_axes()[0])],
    "Tanh": lambda _: [nn.Tanh()],
}


def _function(call: TorchCall, graph: Any, operands: Sequence[Any]) -> Any:
    kind = call.node.op_type
    if kind in ("Flatten", "Reshape"):
        return graph.call_function(torch.reshape, (operands[0], (-1, *call.shape[1:]) if call.shape else ()))
    if kind == "Concat":
        return graph.call_function(torch.cat, (list(operands), call.attribute("axis")))
    if kind == "Gemm":
        left, right = (
            graph.call_method("t", (x,)) if call.attribute(f) else x
            for x, f in zip(operands, ("transA", "transB"), strict=False)
        )
        factors = {name: call.attribute(name, 1.0) for name in ("alpha", "beta")}
        return graph.call_function(torch.addmm, (operands[2], left, right), factors)
    return graph.call_function(
        {"Add": operator.add, "Sub": operator.sub, "MatMul": torch.matmul}[kind], tuple(operands)
    )


def to_module(model: Model) -> Any:
    """Of a model that the rewrite has made. What is subtracted is a buffer, which training leaves alone."""
    examples = model.trace({port.name: np.zeros(port.least_shape, port.dtype) for port in model.inputs})
    graph, root = torch.fx.Graph(), nn.Module()
    values = {port.name: graph.placeholder(port.name) for port in model.inputs}
    for node in model.proto.graph.node:
        operands = [values.get(name, examples[name]) for name in node.input]
        call = TorchCall(node, model, operands, [examples[name] for name in node.input], examples[node.output[0]])
        try:
            values[node.output[0]] = _add(call, graph, root)
        except UnsupportedError:
            raise error(
                "unconvertible", f"torch.nn has no layer for this {node.op_type}", model.name, node=node_label(node)
            ) from None
    results = [values[port.name] for port in model.outputs]
    graph.output(results[0] if len(results) == 1 else tuple(results))
    steps = list(graph.nodes)
    if all(step.op == "call_module" and step.args == (step.prev,) for step in steps[1:-1]) and len(results) == 1:
        return nn.Sequential(*(getattr(root, step.target) for step in steps[1:-1])).eval()
    return torch.fx.GraphModule(root, graph).eval()


def _add(call: TorchCall, graph: Any, root: Any) -> Any:
    node = call.node
    value: Any = call[0]
    if node.op_type == "Add" and _takes_bias(call, root):
        _loaded(getattr(root, value.target), bias=call.constant(1))
        return value
    if (
        not isinstance(value, np.ndarray)
        and node.op_type in LAYERS
        and (layers := LAYERS[node.op_type](call)) is not None
    ):
        for number, layer in enumerate(layers):
            root.add_module(name := f"{node.name}_{number}", layer)
            value = graph.call_module(name, (value,))
        return value
    operands = []
    for place, operand in enumerate(call.operands[: 1 if node.op_type == "Reshape" else None]):
        if isinstance(operand, np.ndarray):
            name, tensor = f"{node.name}_operand{place}", torch.tensor(operand)
            if node.op_type in ("Sub", "Concat"):
                root.register_buffer(name, tensor)
            else:
                root.register_parameter(name, nn.Parameter(tensor))
            operand = graph.get_attr(name)
        operands.append(operand)
    return _function(call, graph, operands)


def _takes_bias(call: TorchCall, root: Any) -> bool:
    """Whether this Add is the bias of the product before it, which nothing else uses."""
    graph: onnx.GraphProto = call.model.proto.graph
    layer = getattr(root, getattr(call[0], "target", ""), None)
    uses = [name for node in graph.node for name in node.input] + [value.name for value in graph.output]
    is_vector = isinstance(call[1], np.ndarray) and call.shape_of(1) == call.shape_of(0)[-1:]
    return isinstance(layer, nn.Linear) and layer.bias is None and is_vector and uses.count(call.node.input[0]) == 1


def write(model: Model, path: Path, suffix: str) -> None:
    """A pickle that needs only `torch.nn` if the model is a chain, or else TorchScript. `.pt2` and `.ts` choose."""
    module = to_module(model)
    inputs = tuple(torch.from_numpy(np.zeros(port.least_shape, port.dtype)) for port in model.inputs)
    with path.open("wb") as stream, warnings.catch_warnings(action="ignore"):
        if suffix == ".pt2":
            torch.export.save(torch.export.export(module, inputs), stream)
        elif suffix == ".ts" or not isinstance(module, nn.Sequential):
            torch.jit.save(torch.jit.trace(module, inputs, check_trace=False), stream)
        else:
            torch.save(module, stream)
