"""The network of a design, as ONNX."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from vnnkit.conformance.suite.designs import InstanceDesign, LayerDesign
from vnnkit.query.tree import Array, Role

# The needle's base, as a share of the box's radius, and its height, where other neurons are near 1.
_NEEDLE_WIDTH, _NEEDLE_HEIGHT = 0.02, 30.0
_ATTRIBUTES: dict[str, dict[str, tuple[float, ...]]] = {
    "LeakyRelu": {"alpha": (0.01, 0.2, 0.5, 0.1)},
    "Elu": {"alpha": (1.0, 0.5)},
    "HardSigmoid": {"alpha": (0.2, 0.5)},
}


@dataclass(frozen=True)
class DeclaredTensor:
    """The query's `variable` for the model's tensor `name`. `shape` has no batch, and values are of about `unit`."""

    role: Role
    variable: str
    name: str
    shape: tuple[int, ...]
    unit: float

    @property
    def size(self) -> int:
        return math.prod(self.shape)


def build_network(
    design: InstanceDesign, needle: Array, shift: Array | float = 0.0, batch: int | str = 1
) -> tuple[onnx.ModelProto, list[DeclaredTensor]]:
    """A `needle` layer is zero except very near that point. `shift` is added to the outputs' biases.

    The tensors come in the order of their declarations.
    """
    builder = _Builder(design, needle)
    tensors = builder.inputs()
    for layer in design.layers:
        builder.add(layer)
    builder.flatten()
    if design.exposed and design.layers:
        tensors.append(builder.declare(Role.HIDDEN if design.exposed == "hidden" else Role.OUTPUT, "H"))
    builder.dense(design.outputs, design.output_scale, shift=shift)
    tensors.append(builder.declare(Role.OUTPUT, "Y"))

    def ports(role: Role) -> list[onnx.ValueInfoProto]:
        return [
            helper.make_tensor_value_info(tensor.name, onnx.TensorProto.FLOAT, [batch, *tensor.shape])
            for tensor in tensors
            if tensor.role is role
        ]

    graph = helper.make_graph(builder.nodes, "random", ports(Role.INPUT), ports(Role.OUTPUT), builder.weights)
    opsets = [helper.make_opsetid("", design.opset)]
    ir_version = max(helper.find_min_ir_version_for(opsets), 4)
    return helper.make_model(graph, opset_imports=opsets, ir_version=ir_version), tensors


class _Builder:
    """`_tensor` is the newest tensor. It has `_shape` without the batch, and values of about 10 ** `_scale`."""

    def __init__(self, design: InstanceDesign, needle: Array) -> None:
        self._design, self._needle, self._random = design, needle, np.random.default_rng([design.seed, 1])
        self._tensor, self._shape, self._scale = "X", design.input_shape, design.input_scale
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []

    def inputs(self) -> list[DeclaredTensor]:
        """One tensor, or two that are joined along their first axis."""
        (length, *rest), unit = self._shape, 10.0**self._scale
        if not (self._design.splits_input and length > 1):
            return [DeclaredTensor(Role.INPUT, "X", "X", self._shape, unit)]
        self._emit("Concat", "X", "U", axis=1)
        lengths = {"X": length // 2, "U": length - length // 2}
        return [DeclaredTensor(Role.INPUT, name, name, (each, *rest), unit) for name, each in lengths.items()]

    def declare(self, role: Role, name: str) -> DeclaredTensor:
        """Gives the newest tensor that name."""
        self._tensor = self.nodes[-1].output[0] = name
        return DeclaredTensor(role, name, name, self._shape, 10.0**self._scale)

    def _draw(self, *shape: int, spread: float = 1.0, scale: int = 0) -> Array:
        """Normal numbers with few digits, none of them zero."""
        digits = self._design.digits
        values = np.round(spread * self._random.normal(size=shape), digits)
        return np.where(values == 0, 10.0**-digits, values) * 10.0**scale

    def _emit(self, operator: str, *operands: str | Array, **attributes: Any) -> None:
        names = []
        for operand in operands:
            if not isinstance(operand, str):
                self.weights.append(numpy_helper.from_array(operand.astype(np.float32), f"W{len(self.weights)}"))
            names.append(operand if isinstance(operand, str) else self.weights[-1].name)
        self._tensor = f"T{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [self._tensor], f"N{len(self.nodes)}", **attributes))

    def add(self, layer: LayerDesign) -> None:
        on_images: dict[str, Callable[[LayerDesign], None]] = {
            "Conv": self._convolution,
            "MaxPool": self._pooling,
            "AveragePool": self._pooling,
            "BatchNormalization": self._normalisation,
        }
        if len(self._shape) == 3 and layer.kind in on_images:
            on_images[layer.kind](layer)
        else:
            self.flatten()
            self._flat_layer(layer)
        self._activate(layer)

    def _flat_layer(self, layer: LayerDesign) -> None:
        before, [size] = self._tensor, self._shape
        match layer.kind:
            case "needle":
                self._needle_layers(layer.width)
            case "Gemm" | "MatMul":
                self.dense(layer.width, layer.scale, layer.kind, layer.variant)
            case "residual" | "Concat" | "Max":
                self.dense(layer.width, self._scale)
                self._activate(layer)
                if layer.kind == "Concat":
                    self._emit("Concat", *[before, self._tensor][:: -1 if layer.variant % 2 else 1], axis=1)
                    self._shape = (size + layer.width,)
                else:
                    self.dense(size, self._scale)
                    self._emit("Max" if layer.kind == "Max" else "Add", before, self._tensor)
            case _:
                self.dense(layer.width, layer.scale)
                self._elementwise(layer)

    def _elementwise(self, layer: LayerDesign) -> None:
        if layer.kind == "Sub":
            operands: list[str | Array] = [self._tensor, self._draw(layer.width, scale=self._scale)]
            self._emit("Sub", *(reversed(operands) if layer.variant % 2 else operands))
        elif layer.kind in ("Mul", "Div"):
            self._emit(layer.kind, self._tensor, self._random.choice([-2, -0.5, 0.5, 1.5], layer.width))
        elif layer.kind == "BatchNormalization":
            self._normalisation(layer)

    def _activate(self, layer: LayerDesign) -> None:
        if layer.activation == "Clip":
            self._emit("Clip", self._tensor, *(np.array(limit * 10.0**self._scale) for limit in (-0.5, 0.8)))
        elif layer.activation:
            options = _ATTRIBUTES.get(layer.activation, {}) if layer.variant else {}
            attributes = {name: values[layer.variant % len(values)] for name, values in options.items()}
            self._emit(layer.activation, self._tensor, **attributes)

    def flatten(self) -> None:
        if len(self._shape) > 1:
            self._emit("Flatten", self._tensor)
            self._shape = (int(np.prod(self._shape)),)

    def dense(self, width: int, scale: int, operator: str = "", variant: int = 0, shift: Array | float = 0.0) -> None:
        [size] = self._shape
        matrix = self._draw(size, width, spread=(2 / size) ** 0.5, scale=scale - self._scale)
        self._affine(matrix, self._draw(width, spread=0.5, scale=scale) + shift, operator, variant)
        self._scale = scale

    def _affine(self, matrix: Array, bias: Array, operator: str = "", variant: int = 0) -> None:
        if (operator or self._design.dense) == "MatMul":
            self._emit("MatMul", self._tensor, matrix)
            operands: list[str | Array] = [self._tensor, bias]
            self._emit("Add", *(reversed(operands) if variant == 7 else operands))
        elif variant == 5:
            self._emit("Gemm", self._tensor, matrix, bias)
        else:
            factors = {6: {"alpha": 0.5}, 7: {"beta": 2.0}}.get(variant, {})
            self._emit("Gemm", self._tensor, matrix.T, bias, transB=1, **factors)
        self._shape = bias.shape

    def _needle_layers(self, width: int) -> None:
        """Two ordinary layers, whose first neuron is height * relu(1 - |x - needle|_1 / base)."""
        [size], unit = self._shape, 10.0**self._scale
        identity, point = np.eye(size) / unit, self._needle / unit
        first = np.hstack([identity, -identity, self._draw(size, width, spread=size**-0.5) / unit])
        self._affine(first, np.concatenate([-point, point, self._draw(width, spread=0.5)]))
        self._emit("Relu", self._tensor)
        second, bias = self._draw(2 * size + width, 1 + width, spread=0.3), self._draw(1 + width, spread=0.5)
        second[:, 0], bias[0] = 0, _NEEDLE_HEIGHT
        second[: 2 * size, 0] = -_NEEDLE_HEIGHT / (_NEEDLE_WIDTH * self._design.radius)
        self._affine(second, bias)
        self._emit("Relu", self._tensor)
        self._scale = 0

    def _normalisation(self, layer: LayerDesign) -> None:
        channels, scale = self._shape[0], self._scale
        variance = (0.5 + np.abs(self._draw(channels))) * 100.0**scale
        factor, bias, mean = (self._draw(channels, scale=scale) for _ in range(3))
        attributes = {"epsilon": 0.25 * 100.0**scale} if layer.variant % 2 else {}
        self._emit("BatchNormalization", self._tensor, factor, bias, mean, variance, **attributes)

    def _window(self, variant: int, kernel: int) -> dict[str, list[int]]:
        """Attributes that fit the image, whose shape is then updated."""
        channels, *sides = self._shape
        kernel, stride = min(kernel, *sides), 2 if variant in (1, 5) else 1
        pads = {2: [1, 1, 1, 1], 3: [0, 1, 1, 0], 5: [1, 1, 1, 1]}.get(variant if kernel > 1 else 0, [0, 0, 0, 0])
        padded = [side + pads[axis] + pads[axis + 2] for axis, side in enumerate(sides)]
        self._shape = (channels, *((side - kernel) // stride + 1 for side in padded))
        return {"kernel_shape": [kernel, kernel], "strides": [stride, stride], "pads": pads}

    def _pooling(self, layer: LayerDesign) -> None:
        counted = {"count_include_pad": 1} if layer.kind == "AveragePool" and layer.variant == 5 else {}
        self._emit(layer.kind, self._tensor, **self._window(layer.variant, 2), **counted)

    def _convolution(self, layer: LayerDesign) -> None:
        channels = self._shape[0]
        attributes: dict[str, Any] = self._window(layer.variant, 3 if layer.variant in (2, 4, 5) else 2)
        groups = channels if layer.variant == 6 else 1
        if layer.variant == 7 and min(self._shape[1:]) > 1:
            attributes["dilations"] = [2, 2]
            self._shape = (channels, *(side - 1 for side in self._shape[1:]))
        shape = (layer.width * groups, channels // groups, *attributes["kernel_shape"])
        kernels = self._draw(*shape, spread=(2 / np.prod(shape[1:])) ** 0.5, scale=layer.scale - self._scale)
        bias = self._draw(shape[0], spread=0.5, scale=layer.scale)
        self._emit("Conv", self._tensor, kernels, bias, group=groups, **attributes)
        self._shape, self._scale = (shape[0], *self._shape[1:]), layer.scale
