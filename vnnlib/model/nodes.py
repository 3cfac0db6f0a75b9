"""What ONNX says a node means, for whoever turns it into something else."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, TypeVar

import numpy as np
import onnx

from vnnkit.model.attributes import attribute_defaults, attributes_of
from vnnkit.model.model import Array, Model

V = TypeVar("V")

RESHAPES = ("Identity", "Reshape", "Flatten", "Squeeze", "Unsqueeze")
# Each element of their results is an element of their first operand, or a fill.
MOVES = (
    *("DepthToSpace", "Expand", "Gather", "GatherElements", "GatherND", "Pad", "Resize"),
    *("Slice", "SpaceToDepth", "Split", "Tile", "Upsample"),
)
_PADS_DIFFER = "which onnxruntime pads otherwise than ONNX specifies"


class UnsupportedError(Exception):
    """Says what about a valid node cannot be handled."""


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

    def parts(self) -> tuple[onnx.NodeProto, Model, list[V | Array | None], list[Array | None], Array]:
        """The fields above, from which to make a subclass that has more."""
        return self.node, self.model, self.operands, self.examples, self.example

    @cached_property
    def attributes(self) -> dict[str, Any]:
        """Those that the node states."""
        return attributes_of(self.node)

    def attribute(self, name: str, absent: Any = None) -> Any:
        """Its value, else ONNX's default for it, else `absent`."""
        if name in self.attributes:
            return self.attributes[name]
        opset = self.model.opset_of(self.node.domain)
        return attribute_defaults(self.node.op_type, opset, self.node.domain).get(name, absent)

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
        mode, pads = self.attribute("auto_pad", "NOTSET"), [0] * 2 * rank
        if mode == "NOTSET":
            pads = self.attribute("pads") or pads
        elif mode.startswith("SAME"):
            if self.node.op_type != "Conv" and max(dilations) > 1:
                raise UnsupportedError(f"{mode} and dilations, {_PADS_DIFFER}")
            for axis in range(rank):
                covered = (output[axis] - 1) * strides[axis] + (kernel[axis] - 1) * dilations[axis] + 1
                pads[axis], pads[rank + axis] = _same_padding(mode, covered - image[axis])
        return strides, dilations, list(pads)

    def transposed_padding(self) -> tuple[int, ...]:
        """For ConvTranspose: how many positions are cut from the start of each axis of the full result."""
        kernel, mode = self.shape_of(1)[2:], self.attribute("auto_pad")
        rank = len(kernel)
        strides, dilations = (self.attribute(name) or [1] * rank for name in ("strides", "dilations"))
        if not self.attribute("output_shape") and not mode.startswith("SAME"):
            before = self.attribute("pads", [0] * rank)[:rank] if mode == "NOTSET" else [0] * rank
        else:
            before = []
            extra = self.attribute("output_padding") or [0] * rank
            for axis, cells in enumerate(kernel):
                full = (self.shape_of(0)[2 + axis] - 1) * strides[axis] + (cells - 1) * dilations[axis] + 1
                cut = max(full + extra[axis] - self.shape[2 + axis], 0)
                before.append(cut // 2 if mode == "SAME_UPPER" else cut - cut // 2)
        if min(before) < 0:
            raise UnsupportedError("negative padding")
        return tuple(before)

    def reduced_axes(self) -> list[int]:
        rank = len(self.shape_of(0))
        if self.node.op_type.startswith("Global"):
            return list(range(2, rank))
        axes = self.constant(1).ravel().tolist() if self.given(1) else self.attribute("axes")
        if not axes or not rank:
            return [] if self.attribute("noop_with_empty_axes") else list(range(rank))
        return sorted({axis % rank for axis in axes})

    def softmax_axes(self) -> list[int]:
        """Before opset 13, a softmax runs over its axis and all later ones together."""
        rank = len(self.shape)
        axis = self.attribute("axis") % rank
        return [axis] if self.model.opset >= 13 else list(range(axis, rank))

    def clip_limits(self) -> list[V | Array | None]:
        """The lower and the upper limit. The end of the type's range, which exporters write for no limit, is None."""
        ends = np.finfo(self.dtype) if self.dtype.kind == "f" else np.iinfo(self.dtype)
        low, high = (
            self[place] if self.given(place) else np.array(self.attribute(name, end))
            for place, name, end in ((1, "min", ends.min), (2, "max", ends.max))
        )
        return [
            None if isinstance(low, np.ndarray) and not (low > ends.min).all() else low,
            None if isinstance(high, np.ndarray) and not (high < ends.max).all() else high,
        ]

    def refuse_training(self) -> None:
        if self.node.op_type == "Dropout":
            training = self.given(2) and bool(self.constant(2).any())
        else:
            training = self.attribute("training_mode") or len([name for name in self.node.output if name]) > 1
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
            self.attribute("mode") != "nearest" or self.attribute("extrapolation_value")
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


def _same_padding(mode: str, needed: int) -> tuple[int, int]:
    """The pads before and after an axis. `needed` is negative where a wide stride leaves the last cells unread."""
    before = math.trunc((needed + 1) / 2 if mode == "SAME_LOWER" else needed / 2)
    if before < 0:
        # onnxruntime then skips the first cells, and ONNX does not.
        raise UnsupportedError(f"{mode} and a stride past the kernel, {_PADS_DIFFER}")
    return before, max(needed - before, 0)
