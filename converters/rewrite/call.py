"""A node as a rule of the rewrite sees it."""

from dataclasses import dataclass
from typing import Any

from vnnkit.converters.rewrite.writer import LazyTensor, Value, Writer
from vnnkit.model.nodes import NodeCall, UnsupportedError


@dataclass(frozen=True)
class RewriteCall(NodeCall[LazyTensor]):
    write: Writer

    def tensor(self, place: int = 0) -> LazyTensor:
        if not isinstance(operand := self[place], LazyTensor):
            raise UnsupportedError("a constant where the data should be")
        return operand

    def values(self) -> list[Value]:
        return [operand for operand in self.operands if operand is not None]

    def plain(self) -> list[Value]:
        return [self.write.plain(each) if isinstance(each, LazyTensor) else each for each in self.values()]

    def kept(self, *names: str) -> dict[str, Any]:
        return {name: self.attributes[name] for name in names if name in self.attributes}
