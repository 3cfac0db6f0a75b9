"""The checker's own reading of ONNX, over the reals."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import onnx
from onnx import numpy_helper

from vnnkit.certificate.format import require
from vnnkit.certificate.network import FUNCTIONS, Circuit, UncoveredError
from vnnkit.query.tree import Array

# Each element of their results is an element of an operand.
_MOVES = {"Concat", "DepthToSpace", "Expand", "Gather", "GatherElements", "GatherND", "Reshape", "Resize"}
_MOVES |= {"Slice", "SpaceToDepth", "Split", "Squeeze", "Tile", "Transpose", "Unsqueeze"}
_REDUCTIONS = ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")


@dataclass
class OnnxReader:
    """Adds a model to the network. Each ONNX tensor is among the `constants`, or among the network's `tensors`."""

    network: Circuit
    name: str
    model: onnx.ModelProto
    constants: dict[str, Array]
    tensors: dict[str, Array]

    def read(self, wanted: list[str]) -> list[Array]:
        graph, needed, nodes = self.model.graph, set(wanted), []
        self.opset = max(entry.version for entry in self.model.opset_import if entry.domain in ("", "ai.onnx"))
        self.constants |= {t.name: numpy_helper.to_array(t) for t in graph.initializer if t.name not in self.tensors}
        for node in reversed(graph.node):
            if needed.intersection(node.output):
                needed.update(filter(None, node.input))
                nodes.append(node)
        for self.node in reversed(nodes):
            known = len(self.network.layers)
            self._read_node()
            for stage, layer in enumerate(self.network.layers[known:]):
                self.network.named[self.name, self.node.output[0], stage] = layer
        return list(map(self._lifted, wanted))

    def _read_node(self) -> None:
        node, kind = self.node, self.node.op_type
        self.options = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        has_graph = any(isinstance(value, onnx.GraphProto) for value in self.options.values())
        is_random = kind.startswith(("Random", "Bernoulli", "Multinomial"))
        self.require(node.domain in ("", "ai.onnx") and self.opset >= 7, "this domain or opset")
        self.require(not (has_graph or is_random), "results that its operands do not determine")
        if kind == "Constant" and "value" in self.options:
            self.constants[node.output[0]] = numpy_helper.to_array(self.options["value"])
        elif kind in ("Shape", "Size") or (kind != "Dropout" and not self.tensors.keys() & set(node.input)):
            self.constants.update(zip(node.output, self._reference(self.constants | self.tensors), strict=False))
        elif kind in _MOVES:
            self.require(self.option("mode") not in (b"linear", b"cubic"), "interpolation")
            self.require(b"tf_crop_and_resize" not in self.options.values(), "cropping")
            data = node.input if kind == "Concat" else node.input[:1]
            moved = self._reference(self.constants | {name: self._lifted(name).astype(float) for name in data})
            self.tensors.update(zip(node.output, (result.astype(np.int64) for result in moved), strict=True))
        elif kind in _OPERATORS:
            self.tensors[node.output[0]] = np.asarray(_OPERATORS[kind](self, self.network))
        else:
            raise UncoveredError(kind)

    def _reference(self, operands: Mapping[str, Array]) -> list[Array]:
        """What ONNX's reference implementation makes of the node."""
        from onnx.reference import ReferenceEvaluator

        feeds = {name: operands[name] for name in self.node.input if name}
        outputs = [onnx.ValueInfoProto(name=name) for name in self.node.output if name]
        graph = onnx.GraphProto(node=[self.node], output=outputs)
        return list(map(np.asarray, ReferenceEvaluator(graph, opsets={"": self.opset}).run(None, feeds)))

    def _lifted(self, name: str) -> Array:
        return self.tensors[name] if name in self.tensors else self.network.constant(self.constants[name].astype(float))

    def varies(self, place: int) -> bool:
        return any(name in self.tensors for name in self.node.input[place : place + 1])

    def tensor(self, place: int = 0) -> Array:
        return self._lifted(self.node.input[place])

    def constant(self, place: int, default: Any = None) -> Array:
        if place >= len(self.node.input) or not self.node.input[place]:
            return np.asarray(default, float)
        self.require(not self.varies(place), f"an operand `{self.node.input[place]}` that varies")
        return self.constants[self.node.input[place]].astype(float)

    def option(self, name: str, default: Any = None) -> Any:
        """ONNX holds a float attribute as a float32, and so its default too."""
        return self.options.get(name, float(np.float32(default)) if isinstance(default, float) else default)

    def require(self, condition: Any, otherwise: str) -> None:
        require(condition, f"{self.node.op_type} with {otherwise}", UncoveredError)


def _matrix_product(net: Circuit, weights: Array, tensor: Array) -> Array:
    """`weights @ tensor`, where both have at least two axes."""
    stack = np.broadcast_shapes(weights.shape[:-2], tensor.shape[:-2])
    if weights.ndim > 2:
        weights = np.broadcast_to(weights, (*stack, *weights.shape[-2:]))
    index = np.broadcast_to(tensor, (*stack, *tensor.shape[-2:])).reshape(-1, *tensor.shape[-2:])
    result = net.product(weights.reshape(-1, *weights.shape[-2:]), index)
    return result.reshape(*stack, *result.shape[1:])


def _matmul(op: OnnxReader, net: Circuit) -> Array:
    """Also the product in a Gemm."""
    left, right = (op.tensor(0), op.constant(1)) if op.varies(0) else (op.constant(0), op.tensor(1))
    left, right = left.T if op.option("transA") else left, right.T if op.option("transB") else right
    added = (-2,) * (left.ndim == 1) + (-1,) * (right.ndim == 1)
    left, right = np.atleast_2d(left), right[:, None] if right.ndim == 1 else right
    result = _matrix_product(net, right.mT, left.mT).mT if op.varies(0) else _matrix_product(net, left, right)
    return result.squeeze(added)


def _gemm(op: OnnxReader, net: Circuit) -> Array:
    product, alpha, beta = _matmul(op, net), op.option("alpha", 1.0), op.option("beta", 1.0)
    if alpha == beta == 1 and not op.varies(2):
        return net.with_bias(product, op.constant(2, 0))
    return net.combine((alpha, product), *((beta, op.tensor(2)) for name in op.node.input[2:] if name))


def _sum(op: OnnxReader, net: Circuit) -> Array:
    if len(op.node.input) == 2 and not op.varies(1):
        tensor, bias = np.broadcast_arrays(op.tensor(), op.constant(1))
        return net.with_bias(net.combine((1, tensor)), bias)
    return net.combine(*((1, op.tensor(place)) for place in range(len(op.node.input))))


def _windows(op: OnnxReader, tensor: Array, kernel: Any) -> tuple[Array, Array]:
    """The operand with the axes (image, channel, *output, cell of the kernel), and which cells count as padded.

    Cells outside the image hold the zero. With `ceil_mode`, some lie even outside the padding.
    """
    rank, mode = len(kernel), op.option("auto_pad", b"NOTSET")
    pads = op.option("pads", [0] * 2 * rank) if mode == b"NOTSET" else [0] * 2 * rank
    strides, dilations = op.option("strides", [1] * rank), op.option("dilations", [1] * rank)
    grids, inside, padded = [], np.array(True), np.array(True)
    for axis, (size, stride) in enumerate(zip(tensor.shape[2:], strides, strict=True)):
        reach, before, after = (kernel[axis] - 1) * dilations[axis] + 1, pads[axis], pads[rank + axis]
        if mode.startswith(b"SAME"):
            needed = (math.ceil(size / stride) - 1) * stride + reach - size
            op.require(needed >= -1 and (dilations[axis] == 1 or op.node.op_type == "Conv"), "ambiguous padding")
            before = max(needed + (mode == b"SAME_LOWER"), 0) // 2
            after = max(needed - before, 0)
        count = (size + before + after - reach + (stride - 1) * op.option("ceil_mode", 0)) // stride + 1
        if op.option("ceil_mode") and (count - 1) * stride >= size + before:
            count -= 1
        at = np.arange(count)[:, None] * stride + np.arange(kernel[axis]) * dilations[axis] - before
        at = np.expand_dims(at, [other for other in range(2 * rank) if other % rank != axis])
        inside, padded = inside & (at >= 0) & (at < size), padded & (at < size + after)
        grids.append(np.clip(at, 0, size - 1))
    cells = np.where(inside, tensor[:, :, *grids], op.network.inputs)
    counted = padded if op.option("count_include_pad") else inside
    return cells.reshape(*cells.shape[:-rank], -1), counted.reshape(*counted.shape[:-rank], -1)


def _as_convolution(op: OnnxReader, tensor: Array, kernels: Array) -> tuple[Array, Array]:
    """A transposed convolution is a plain one with mirrored kernels, on the image with zeros between its cells."""
    op.require(op.option("auto_pad", b"NOTSET") == b"NOTSET" and not op.option("output_shape"), "automatic padding")
    ones = np.ones(tensor.ndim - 2, int)
    strides, reach = op.option("strides", ones), (kernels.shape[3:] - ones) * op.option("dilations", ones)
    spread = np.full((*tensor.shape[:2], *((tensor.shape[2:] - ones) * strides + 1)), op.network.inputs)
    spread[:, :, *(slice(None, None, stride) for stride in strides)] = tensor
    pads = np.append(reach, reach + op.option("output_padding", 0)) - op.option("pads", 0)
    op.options |= {"strides": ones, "pads": pads}
    return spread, np.flip(np.concatenate(kernels.swapaxes(1, 2)), tuple(range(2, tensor.ndim)))


def _conv(op: OnnxReader, net: Circuit) -> Array:
    tensor, kernels, groups = op.tensor(), op.constant(1), op.option("group", 1)
    if op.node.op_type == "ConvTranspose":
        tensor, kernels = _as_convolution(op, tensor, kernels.reshape(groups, -1, *kernels.shape[1:]))
    cells, _ = _windows(op, tensor, kernels.shape[2:])
    index = np.moveaxis(cells, -1, 2).reshape(len(cells), groups, kernels[0].size, -1)
    result = _matrix_product(net, kernels.reshape(groups, -1, kernels[0].size), index)
    bias = op.constant(2, 0).reshape(-1, *[1] * (kernels.ndim - 2))
    return net.with_bias(result.reshape(len(cells), len(kernels), *cells.shape[2:-1]), bias)


def _average_pool(op: OnnxReader, net: Circuit) -> Array:
    cells, counted = _windows(op, op.tensor(), op.option("kernel_shape"))
    return net.total(cells, divisor=counted.sum(axis=-1))


def _max_pool(op: OnnxReader, net: Circuit) -> Array:
    """A cell outside the image repeats the last one inside."""
    cells, inside = _windows(op, op.tensor(), op.option("kernel_shape"))
    op.require(inside.any(axis=-1).all(), "a window that lies wholly in the padding")
    last = np.where(inside, np.arange(inside.shape[-1]), 0).max(axis=-1, keepdims=True)
    return net.tournament(1, np.where(inside, cells, np.take_along_axis(cells, last[None, None], axis=-1)))


def _reduce(op: OnnxReader, net: Circuit) -> Array:
    tensor, kind = op.tensor(), op.node.op_type
    axes = op.constant(1, op.option("axes", [])).astype(int).tolist()
    if not axes and not op.option("noop_with_empty_axes"):
        axes = list(range(2 if kind.startswith("Global") else 0, tensor.ndim))
    axes = sorted({axis % tensor.ndim for axis in axes})
    kept = [axis for axis in range(tensor.ndim) if axis not in axes]
    tensor = tensor.transpose([*kept, *axes]).reshape(*(tensor.shape[axis] for axis in kept), -1)
    if kind in ("ReduceMax", "GlobalMaxPool", "ReduceMin"):
        result = net.tournament(-1 if kind == "ReduceMin" else 1, tensor)
    else:
        result = net.total(tensor, divisor=1 if kind == "ReduceSum" else tensor.shape[-1])
    return np.expand_dims(result, axes) if op.option("keepdims", 1) else result


def _batch_normalisation(op: OnnxReader, net: Circuit) -> Array:
    op.require(not op.option("training_mode") and not any(op.node.output[1:]), "training mode")
    tensor, stored = op.tensor(), map(op.constant, range(1, 5))
    scale, shift, mean, variance = (each.reshape(*each.shape, *[1] * (tensor.ndim - 1 - each.ndim)) for each in stored)
    deviation = np.sqrt(variance + op.option("epsilon", 1e-5))
    scaled = net.combine((scale, tensor), (-scale, net.constant(mean)), divisor=deviation)
    net.steps[-1].exact = False  # type: ignore[attr-defined]
    return net.with_bias(scaled, shift)


def _leaky(net: Circuit, tensor: Array, slope: Array | float) -> Array:
    positive = net.activate("Relu", tensor)
    return net.combine((1, positive), (slope, tensor), (-slope, positive))


def _clip(op: OnnxReader, net: Circuit) -> Array:
    """Before opset 11 an absent limit is the largest float32, which the model's values never pass."""
    tensor = op.tensor()
    for place, name, sign in ((1, "min", 1), (2, "max", -1)):
        if op.varies(place):
            tensor = net.extreme(sign, tensor, op.tensor(place))
        elif (limit := op.constant(place, op.option(name, -sign * math.inf))) != -sign * math.inf:
            tensor = net.extreme(sign, tensor, net.constant(limit))
    return tensor


def _hard_sigmoid(op: OnnxReader, net: Circuit) -> Array:
    line = net.with_bias(net.combine((op.option("alpha", 0.2), op.tensor())), op.option("beta", 0.5))
    return net.extreme(-1, net.activate("Relu", line), net.constant(np.ones(())))


def _pad(op: OnnxReader, net: Circuit) -> Array:
    tensor, mode = op.tensor(), op.option("mode", b"constant").decode()
    pads = np.zeros((tensor.ndim, 2), int)
    pads[op.constant(3, range(tensor.ndim)).astype(int)] = op.constant(1, op.option("pads", 0)).reshape(2, -1).T
    crops = np.maximum(-pads, 0)
    tensor = tensor[*(slice(first, size - last) for (first, last), size in zip(crops, tensor.shape, strict=True))]
    if mode != "constant":
        return np.pad(tensor, pads + crops, mode)
    fill = op.constant(2, op.option("value", 0.0))
    return np.pad(tensor, pads + crops, constant_values=net.constant(fill).item() if fill else net.inputs)


def _unchanged(op: OnnxReader, _: Circuit) -> Array:
    op.require(not op.constant(2, 0), "training mode")
    op.require(onnx.helper.tensor_dtype_to_np_dtype(op.option("to", 1)).kind == "f", "a type that is no float")
    return op.tensor()


def _extreme(op: OnnxReader, net: Circuit) -> Array:
    sign = 1 if op.node.op_type == "Max" else -1
    return reduce(lambda first, second: net.extreme(sign, first, second), map(op.tensor, range(len(op.node.input))))


_OPERATORS: dict[str, Callable[[OnnxReader, Circuit], Array]] = {
    **dict.fromkeys(FUNCTIONS, lambda op, net: net.activate(op.node.op_type, op.tensor())),
    **dict.fromkeys(["GlobalAveragePool", "GlobalMaxPool", *_REDUCTIONS], _reduce),
    **dict.fromkeys(["Cast", "Dropout", "Identity"], _unchanged),
    **dict.fromkeys(["Add", "Sum"], _sum),
    **dict.fromkeys(["Conv", "ConvTranspose"], _conv),
    **dict.fromkeys(["Max", "Min"], _extreme),
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_normalisation,
    "Clip": _clip,
    "Gemm": _gemm,
    "HardSigmoid": _hard_sigmoid,
    "MatMul": _matmul,
    "MaxPool": _max_pool,
    "Pad": _pad,
    "Flatten": lambda op, _: op.tensor().reshape(math.prod(op.tensor().shape[: op.option("axis", 1)]), -1),
    "Abs": lambda op, net: _leaky(net, op.tensor(), -1.0),
    "LeakyRelu": lambda op, net: _leaky(net, op.tensor(), op.option("alpha", 0.01)),
    "PRelu": lambda op, net: _leaky(net, op.tensor(), op.constant(1)),
    "Neg": lambda op, net: net.combine((-1, op.tensor())),
    "Sub": lambda op, net: net.combine((1, op.tensor(0)), (-1, op.tensor(1))),
    "Mul": lambda op, net: net.combine((op.constant(int(op.varies(0))), op.tensor(int(not op.varies(0))))),
    "Div": lambda op, net: net.combine((1, op.tensor()), divisor=op.constant(1)),
}
