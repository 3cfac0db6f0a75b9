"""A model inside the VNN-LIB table, run in PyTorch node by node.

Its parameters are the model's own initializers. So the trained model is the given one with other numbers: its nodes,
names and shapes stay.
"""

import math
import operator
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from onnx import numpy_helper
from torch import nn
from torch.nn import functional

from vnnkit import spec
from vnnkit.converters.formats.to_torch import LAYERS
from vnnkit.diagnostics import error
from vnnkit.model.model import Model
from vnnkit.model.nodes import NodeCall, UnsupportedError
from vnnkit.model.walk import walk

# An operand that depends on the input is its name.
GraphCall = NodeCall[str]

# The places of the operands that are learnt. What is subtracted, such as a mean, is left alone.
_LEARNT = {"Add": (0, 1), "BatchNormalization": (1, 2), "Conv": (1, 2), "Gemm": (0, 1, 2), "MatMul": (0, 1)}
_RESHAPES = ("Flatten", "Reshape", "Unsqueeze")


class GraphStep(NamedTuple):
    call: GraphCall
    operands: list[str]
    function: Callable[..., Any]


class GraphModule(nn.Module):
    """`names` are the learnt initializers, in the order of `learnt`. Dropout acts only in training mode."""

    def __init__(self, model: Model) -> None:
        super().__init__()
        self.model = model
        self.input, self.output = model.only_ports()
        if any(node.op_type not in spec.table_operators() for node in model.proto.graph.node):
            raise error("unconvertible", "this network has a layer outside the VNN-LIB table", model.name)
        self.examples = model.trace({self.input.name: np.zeros(self.input.least_shape, self.input.dtype)})
        self.steps: list[GraphStep] = []
        inputs = {self.input.name: self.input.name}
        walked = walk(model, self.examples, inputs, [self.output.name], self._add, lambda name, _: name)
        if walked.refusals or not self.steps or self.input.dtype.kind != "f":
            raise error("unconvertible", "this network has a layer that cannot be trained", model.name)
        self.dtype = torch.float64 if self.input.dtype == np.float64 else torch.float32
        self.names = self._learnt_names()
        self.learnt = nn.ParameterList(torch.tensor(self.examples[name], dtype=self.dtype) for name in self.names)
        computed = {self.input.name, *self.names, *(step.call.node.output[0] for step in self.steps)}
        self._fixed = list(dict.fromkeys(n for step in self.steps for n in step.operands if n not in computed))
        for place, name in enumerate(self._fixed):
            self.register_buffer(f"fixed{place}", torch.tensor(self.examples[name], dtype=self.dtype))
        self.eval()

    def _add(self, call: GraphCall) -> list[Any]:
        node = call.node
        takes_one = node.op_type in (*_RESHAPES, "Dropout")
        operands = [name for name in node.input[: 1 if takes_one else None] if name]
        function = self._dropout(call) if node.op_type == "Dropout" else _function(call)
        self.steps.append(GraphStep(call, operands, function))
        return list(node.output)

    def _dropout(self, call: GraphCall) -> Callable[..., Any]:
        ratio = float(call.constant(1).item()) if call.given(1) else call.attribute("ratio", 0.5)
        return lambda x: functional.dropout(x, ratio, self.training)

    def _learnt_names(self) -> list[str]:
        """Initializers that are only used where a weight is learnt, in the order of their use."""
        run = {step.call.node.output[0] for step in self.steps}
        uses = [
            (name, place in _LEARNT.get(node.op_type, ()) and node.output[0] in run)
            for node in self.model.proto.graph.node
            for place, name in enumerate(node.input)
            if name in self.model.initializers
        ]
        fixed = {name for name, is_learnt in uses if not is_learnt}
        return [name for name in dict(uses) if name not in fixed and self.examples[name].dtype.kind == "f"]

    @property
    def multiplications(self) -> int:
        """For one sample, roughly."""
        sizes = {name: self.examples[name].size for name in self.names}
        for call, *_ in self.steps:
            if call.node.op_type == "Conv":
                sizes[call.node.output[0]] = call.example.size * math.prod(call.shape_of(1)[1:])
        return sum(sizes.values())

    def weights(self) -> dict[str, Any]:
        """The value of each learnt initializer."""
        return dict(zip(self.names, self.learnt, strict=True))

    def tensors(self, inputs: Any) -> dict[str, Any]:
        values = {name: self.get_buffer(f"fixed{place}") for place, name in enumerate(self._fixed)}
        values |= {**self.weights(), self.input.name: inputs}
        for call, operands, function in self.steps:
            values[call.node.output[0]] = function(*(values[name] for name in operands))
        return values

    def forward(self, inputs: Any) -> Any:
        return self.tensors(inputs)[self.output.name]

    def proto(self) -> onnx.ModelProto:
        """The model, with the present weights."""
        return _with_weights(self.model.proto, {n: w.detach().cpu().numpy() for n, w in self.weights().items()})


def _with_weights(proto: onnx.ModelProto, weights: Mapping[str, Any]) -> onnx.ModelProto:
    result = onnx.ModelProto()
    result.CopyFrom(proto)
    for tensor in result.graph.initializer:
        if tensor.name in weights:
            dtype = onnx.helper.tensor_dtype_to_np_dtype(tensor.data_type)
            tensor.CopyFrom(numpy_helper.from_array(weights[tensor.name].astype(dtype), tensor.name))
    return result


def _function(call: GraphCall) -> Callable[..., Any]:
    kind = call.node.op_type
    if kind in _RESHAPES:
        shape = (-1, *call.shape[1:]) if call.shape else ()
        return lambda x: x.reshape(shape)
    if kind == "Concat":
        return lambda *parts: torch.cat(parts, call.attribute("axis"))
    if kind == "Softmax":
        axes = call.softmax_axes()
        return lambda x: x.flatten(axes[0], axes[-1]).softmax(axes[0]).reshape(x.shape)
    if kind == "BatchNormalization":
        call.refuse_training()
        epsilon = call.attribute("epsilon") or 1e-30
        return lambda x, scale, bias, mean, var: functional.batch_norm(x, mean, var, scale, bias, eps=epsilon)
    if kind == "Gemm":
        return _gemm(call)
    if kind == "Conv":
        return _convolution(call)
    if kind in ("Add", "Sub", "MatMul"):
        return {"Add": operator.add, "Sub": operator.sub, "MatMul": torch.matmul}[kind]
    return nn.Sequential(*LAYERS[kind](call) or ())


def _gemm(call: GraphCall) -> Callable[..., Any]:
    alpha, beta, turns_left, turns_right = map(call.attribute, ("alpha", "beta", "transA", "transB"))

    def gemm(left: Any, right: Any, bias: Any = None) -> Any:
        left, right = left.T if turns_left else left, right.T if turns_right else right
        return alpha * (left @ right) if bias is None else torch.addmm(bias, left, right, beta=beta, alpha=alpha)

    return gemm


def _convolution(call: GraphCall) -> Callable[..., Any]:
    kernel, group = call.shape_of(1)[2:], call.attribute("group")
    (strides, dilations, pads), rank = call.sliding(kernel), len(kernel)
    if rank > 3:
        raise UnsupportedError
    convolve = getattr(functional, f"conv{rank}d")
    if pads[:rank] == pads[rank:]:
        return lambda x, weights, bias=None: convolve(x, weights, bias, strides, pads[:rank], dilations, group)
    widths = [pads[axis + side] for axis in reversed(range(rank)) for side in (0, rank)]
    return lambda x, weights, bias=None: convolve(
        functional.pad(x, widths), weights, bias, strides, 0, dilations, group
    )
