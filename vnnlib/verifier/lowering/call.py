"""One ONNX node, with what its lowering needs to know."""

from collections.abc import Callable
from dataclasses import dataclass

from vnnkit.model.nodes import NodeCall
from vnnkit.verifier.lowering.builder import Builder, Value, View
from vnnkit.verifier.lowering.folding import NO_FOLDING, Folding


@dataclass(frozen=True)
class Call(NodeCall[View]):
    """`folding` is what onnxruntime's folding of constants adds to the node's rounding."""

    build: Builder
    folding: Folding = NO_FOLDING

    def view(self, place: int = 0) -> View:
        operand = self[place]
        return operand if isinstance(operand, View) else self.build.variable(operand)

    def rounded(self, value: View, steps: float = 1) -> View:
        """A sum that was just made, with that many roundings on the way to each element."""
        more_steps, growth, magnification = self.folding
        return self.build.rounded(value, self.dtype, steps + more_steps, growth, magnification)

    def disturbed(self, value: View, steps: float, absolute: float = 0.0) -> View:
        return self.build.disturbed(value, self.dtype, steps, absolute)


Lower = Callable[[Call], Value | list[Value]]
