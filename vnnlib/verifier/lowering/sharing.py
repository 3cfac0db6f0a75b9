"""Making equal parts of two networks once, by hash consing.

Two copies of one part would be relaxed apart, and their difference would keep the width of both relaxations. As one
part, they cancel exactly.
"""

from collections.abc import Callable, Hashable
from hashlib import blake2b

import numpy as np

from vnnkit.model.nodes import NodeCall
from vnnkit.verifier.lowering.builder import Builder, Value, View


class Shared:
    def __init__(self, build: Builder) -> None:
        self._build = build
        self._made: dict[Hashable, list[Value]] = {}

    def once(self, key: Hashable, lower: Callable[[], list[Value]]) -> list[Value]:
        """Inputs that compare equal may still be 0.0 and -0.0, so a part that can tell them apart is made again."""
        if key in self._made:
            return self._made[key]
        results = lower()
        if not any(isinstance(result, View) and self._build.may_meet_pole(result) for result in results):
            self._made[key] = results
        return results


def key_of(call: NodeCall[View]) -> Hashable:
    """Equal for two nodes that give the same results in exact arithmetic, whatever their names."""
    node = call.node
    attributes = frozenset(attribute.SerializeToString() for attribute in node.attribute)
    operands = tuple(None if operand is None else fingerprint(operand) for operand in call.operands)
    types = tuple(None if example is None else example.dtype for example in call.examples)
    outputs = tuple(map(bool, node.output))
    return node.op_type, node.domain, call.model.opset_of(node.domain), attributes, operands, types, outputs


def fingerprint(value: Value) -> Hashable:
    node, array = (value.node, value.index) if isinstance(value, View) else (None, value)
    data = repr(array.tolist()).encode() if array.dtype.hasobject else np.ascontiguousarray(array).view(np.uint8).data
    return node, array.shape, array.dtype, blake2b(data).digest()
