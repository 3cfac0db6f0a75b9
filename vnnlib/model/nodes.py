"""What ONNX says a node means, for whoever turns it into something else."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from graphlib import TopologicalSorter
from typing import Any, Generic, TypeVar

import numpy as np
import onnx

from vnnkit.model.model import Array, Model

V = TypeVar("V")

RESHAPES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
# Each element of their results is an element of their first operand, or a fill.
MOVES = (
    *("DepthToSpace", "Expand", "Gather", "GatherElements", "GatherND", "Pad", "Resize"),
    *("Slice", "SpaceToDepth", "Split", "Tile", "Upsample"),
)
_RANDOM = ("Random", "Bernoulli", "Multinomial")


class UnsupportedError(Exception):
    """Says what about a valid node cannot be handled."""


def needed_nodes(model: Model, wanted: Sequence[str]) -> list[onnx.NodeProto]:
    """The nodes that these tensors depend on, each after its operands."""
    nodes = model.proto.graph.node
    writers = {name: place for place, node in enumerate(nodes) for name in node.output if name}
    before: dict[int, list[int]] = {}
    stack = [writers[name] for name in wanted if name in writers]
    while stack:
        if (place := stack.pop()) not in before:
            before[place] = [writers[name] for name in nodes[place].input if name in writers]
            stack += before[place]
    return [nodes[place] for place in TopologicalSorter(before).static_order()]


def is_pure(node: onnx.NodeProto) -> bool:
    """Whether it is a standard operator whose results depend on its operands alone."""
    has_graph = any(attribute.HasField("g") or attribute.graphs for attribute in node.attribute)
    return not has_graph and node.domain in ("", "ai.onnx") and not node.op_type.startswith(_RANDOM)


def attributes_of(node: onnx.NodeProto) -> dict[str, Any]:
    values = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    return {
        name: value.decode(errors="replace") if isinstance(value, bytes) else value for name, value in values.items()
    }


@dataclass(frozen=True)
class NodeCall(Generic[V]):
    """An operand is an array if it is constant, a `V` if not, and None if it is left out.

    `examples` and `example` are onnxruntime's operands and first result on some input, which give shapes and types.
    """

    node: onnx.NodeProto
    model: Model
    operands: list[V | Array | None]
    examples: list[Array | None]
    example: Array

    @cached_property
    def attributes(self) -> dict[str, Any]:
        return attributes_of(self.node)

    def attribute(self, name: str, default: Any = None) -> Any:
        """ONNX holds a float attribute as a float32, and so its default too."""
        return self.attributes.get(name, float(np.float32(default)) if isinstance(default, float) else default)

    def given(self, place: int) -> bool:
        return place < len(self.operands) and self.operands[place] is not None

    def __getitem__(self, place: int) -> V | Array:
        operand = self.operands[place]
        assert operand is not None
        return operand

    def constant(self, place: int) -> Array:
        if not isinstance(operand := self[place], np.ndarray):
            raise UnsupportedError(f"an operand `{self.node.input[place]}` that depends on the inputs")
        return operand

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.example.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.example.shape)

    def shape_of(self, place: int) -> tuple[int, ...]:
        return tuple(np.shape(self.examples[place]))  # type: ignore[arg-type]

    def sliding(self, kernel: Sequence[int]) -> tuple[tuple[int, ...], tuple[int, ...], list[int]]:
        """The strides, dilations and pads of a window, with `auto_pad` worked out."""
        image, output, rank = self.shape_of(0)[2:], self.shape[2:], len(kernel)
        strides, dilations = (tuple(self.attribute(name) or [1] * rank) for name in ("strides", "dilations"))
        mode = self.attribute("auto_pad", "NOTSET")
        pads = (mode == "NOTSET" and self.attribute("pads")) or [0] * 2 * rank
        if mode.startswith("SAME"):
            if self.node.op_type != "Conv" and max(dilations) > 1:
                raise UnsupportedError(f"{mode} and dilations, which onnxruntime pads otherwise than ONNX specifies")
            axes = zip(image, kernel, strides, dilations, output, strict=True)
            needed = [max(0, (out - 1) * s + (k - 1) * d + 1 - size) for size, k, s, d, out in axes]
            pads = [(total + (mode == "SAME_LOWER")) // 2 for total in needed]
            pads += [total - before for total, before in zip(needed, pads, strict=True)]
        return strides, dilations, list(pads)

    def reduced_axes(self) -> list[int]:
        rank, axes = len(self.shape_of(0)), self.constant(1).tolist() if self.given(1) else self.attribute("axes")
        if self.node.op_type.startswith("Global"):
            return list(range(2, rank))
        return sorted({axis % rank for axis in axes or range(0 if self.attribute("noop_with_empty_axes", 0) else rank)})

    def softmax_axes(self) -> list[int]:
        rank, is_modern = len(self.shape), self.model.opset >= 13
        axis = self.attribute("axis", -1 if is_modern else 1) % rank
        return [axis] if is_modern else list(range(axis, rank))

    def clip_limits(self) -> list[V | Array | None]:
        """Exporters write the largest float for no limit, and subtracting that would lose the other operand."""
        limits: list[V | Array | None] = []
        for place, name, sign in ((1, "min", -1), (2, "max", 1)):
            limit = self[place] if self.given(place) else np.array(self.attribute(name, math.nan))
            is_absent = (
                isinstance(limit, np.ndarray) and not (sign * limit.astype(float) < np.finfo(np.float32).max).all()
            )
            limits.append(None if is_absent else limit)
        return limits

    def refuse_training(self) -> None:
        if self.node.op_type == "Dropout":
            training = self.given(2) and bool(self.constant(2).any())
        else:
            training = self.attribute("training_mode", 0) or len([name for name in self.node.output if name]) > 1
        if training:
            raise UnsupportedError("training mode")

    def fill(self) -> V | Array:
        """What position 0 stands for."""
        if self.node.op_type != "Pad":
            return np.zeros((), self.dtype)
        return self[2] if self.given(2) else np.array(self.attribute("value", 0.0), self.dtype)

    def positions(self) -> list[Array]:
        """For a node that only moves elements: onnxruntime's results on their positions, counted from 1."""
        kind, node = self.node.op_type, onnx.NodeProto()
        if kind in ("Resize", "Upsample") and (
            self.attribute("mode", "nearest") != "nearest" or self.attribute("extrapolation_value")
        ):
            raise UnsupportedError("a mode other than nearest")
        node.CopyFrom(self.node)
        for attribute in node.attribute:
            if attribute.name == "value":
                attribute.f = 0
        shapes = [self.shape_of(place) for place in range(len(self.operands) if kind == "Concat" else 1)]
        ends = np.cumsum([1, *map(math.prod, shapes)])
        dtype = np.float32 if ends[-1] < 2**24 else np.float64
        data = [np.arange(ends[at], ends[at + 1], dtype=dtype).reshape(shape) for at, shape in enumerate(shapes)]
        others = [
            self.constant(place) if self.given(place) and (kind, place) != ("Pad", 2) else None
            for place in range(len(data), len(self.operands))
        ]
        return [result.astype(np.int64) for result in self.model.run_node(node, [*data, *others])]
