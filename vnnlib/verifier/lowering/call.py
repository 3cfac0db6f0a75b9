"""One ONNX node, with what its lowering needs to know."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import onnx

from vnnkit.model.model import Model
from vnnkit.verifier.engine.rounding import Array
from vnnkit.verifier.lowering.builder import Builder, UnsupportedError, Value, View


@dataclass(frozen=True)
class Call:
    """`operands` has None for one that is left out. `examples` and `example` are onnxruntime's operands and first
    result on some input, which give their shapes and types.
    """

    node: onnx.NodeProto
    model: Model
    build: Builder
    operands: list[Value | None]
    examples: list[Array | None]
    example: Array

    @cached_property
    def _attributes(self) -> dict[str, Any]:
        return {each.name: onnx.helper.get_attribute_value(each) for each in self.node.attribute}

    def attribute(self, name: str, default: Any = None) -> Any:
        """ONNX holds a float attribute as a float32, and so its default too."""
        value = self._attributes.get(name, float(np.float32(default)) if isinstance(default, float) else default)
        return value.decode() if isinstance(value, bytes) else value

    def given(self, place: int) -> bool:
        return place < len(self.operands) and self.operands[place] is not None

    def __getitem__(self, place: int) -> Value:
        operand = self.operands[place]
        assert operand is not None
        return operand

    def view(self, place: int = 0) -> View:
        operand = self[place]
        return operand if isinstance(operand, View) else self.build.variable(operand)

    def constant(self, place: int) -> Array:
        if isinstance(operand := self[place], View):
            raise UnsupportedError(f"an operand `{self.node.input[place]}` that depends on the inputs")
        return operand

    @property
    def dtype(self) -> np.dtype[Any]:
        return self.example.dtype

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.example.shape)

    def rounded(self, value: View, steps: float = 1) -> View:
        return self.build.rounded(value, self.dtype, steps)

    def disturbed(self, value: View, steps: float, absolute: float = 0.0) -> View:
        return self.build.disturbed(value, self.dtype, steps, absolute)


Lower = Callable[[Call], Value | list[Value]]
