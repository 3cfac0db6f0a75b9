"""The weights that a layer needs for an input of a given shape."""

import math
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from vnnkit import spec
from vnnkit.diagnostics import past_limit
from vnnkit.model.attributes import attributes_of

Shape = tuple[int, ...]
Weights = Mapping[str, TensorProto]


def check_size(shape: Sequence[int]) -> None:
    if math.prod(shape) > spec.limit("elements"):
        raise past_limit("elements")


def data_operand(node: onnx.NodeProto, weights: Weights) -> str:
    """The first operand that is no weight, or "" if there is none."""
    return next((name for name in node.input if name and name not in weights), "")


def _matrix(node: onnx.NodeProto, weights: Weights) -> tuple[int, int] | None:
    """Of a product or a convolution: the place of its weights, and their axis that counts its outputs."""
    places = [place for place, name in enumerate(node.input[:2]) if name in weights]
    attributes = attributes_of(node)
    if node.op_type == "Conv" and places == [1]:
        return 1, 0
    if node.op_type == "Gemm" and places == [1] and not attributes.get("transA"):
        return 1, 0 if attributes.get("transB") else 1
    if node.op_type == "MatMul" and len(places) == 1 and len(weights[node.input[places[0]]].dims) == 2:
        return places[0], places[0]
    return None


def width_of(node: onnx.NodeProto, weights: Weights) -> int | None:
    """The number of outputs, or of channels, of a layer whose weights decide it."""
    if (found := _matrix(node, weights)) is None:
        return None
    place, axis = found
    return weights[node.input[place]].dims[axis]


@dataclass(frozen=True)
class Need:
    """An operand of this shape. A new one is filled with `fill` or, with a `fan_in`, drawn as PyTorch draws it."""

    shape: Shape
    fill: float = 0.0
    fan_in: int = 0
    # For a bias, which may have any shape that broadcasts to this one.
    added_to: Shape | None = None

    def is_met_by(self, tensor: TensorProto) -> bool:
        shape = tuple(tensor.dims)
        if self.added_to is None or shape == self.shape:
            return shape == self.shape
        sizes = zip(shape[::-1], self.added_to[::-1], strict=False)
        return len(shape) <= len(self.added_to) and all(size in (1, wanted) for size, wanted in sizes)

    def fresh(self, name: str, element_type: int) -> TensorProto:
        """The same values each time, so that an edit and its reverse cancel for untrained weights too."""
        check_size(self.shape)
        if self.fan_in:
            random = np.random.default_rng([zlib.crc32(name.encode()), *self.shape])
            values = random.uniform(-1, 1, self.shape) / math.sqrt(self.fan_in)
        else:
            values = np.full(self.shape, self.fill)
        return numpy_helper.from_array(values.astype(helper.tensor_dtype_to_np_dtype(element_type)), name)


def needs(node: onnx.NodeProto, entering: Shape, weights: Weights, width: int | None = None) -> dict[int, Need]:
    """By the place of the operand. `width` is a new number of outputs."""
    kind, found = node.op_type, dict[int, Need]()
    if (matrix := _matrix(node, weights)) is not None and entering:
        place, axis = matrix
        old = weights[node.input[place]].dims
        width = width or old[axis]
        if kind != "Conv":
            fan_in = entering[-2] if place == 0 and len(entering) > 1 else entering[-1]
            found = {place: Need((fan_in, width) if axis else (width, fan_in), fan_in=fan_in), 2: Need((width,))}
        elif len(entering) > 2:
            attributes = attributes_of(node)
            window = (max(entering[1] // attributes.get("group", 1), 1), *attributes.get("kernel_shape", old[2:]))
            found = {1: Need((width, *window), fan_in=math.prod(window)), 2: Need((width,))}
    elif kind == "BatchNormalization" and len(entering) > 1:
        found = {place: Need(entering[1:2], fill) for place, fill in enumerate((1.0, 0.0, 0.0, 1.0), 1)}
    elif kind in ("Add", "Sub") and entering:
        for place, name in enumerate(node.input):
            if name in weights:
                rank = max(len(weights[name].dims), 1)
                found[place] = Need(entering[-rank:], added_to=entering)
    return {place: need for place, need in found.items() if place < len(node.input) and node.input[place] in weights}
