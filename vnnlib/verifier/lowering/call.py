"""One ONNX node, with what its lowering needs to know."""

from collections.abc import Callable
from dataclasses import dataclass

from vnnkit.model.nodes import NodeCall
from vnnkit.verifier.lowering.builder import Builder, Value, View


@dataclass(frozen=True)
class Call(NodeCall[View]):
    build: Builder

    def view(self, place: int = 0) -> View:
        operand = self[place]
        return operand if isinstance(operand, View) else self.build.variable(operand)

    def rounded(self, value: View, steps: float = 1) -> View:
        return self.build.rounded(value, self.dtype, steps)

    def disturbed(self, value: View, steps: float, absolute: float = 0.0) -> View:
        return self.build.disturbed(value, self.dtype, steps, absolute)


Lower = Callable[[Call], Value | list[Value]]
