"""Operators that only move elements. onnxruntime itself says where each one goes."""

from vnnkit.model.nodes import MOVES, RESHAPES
from vnnkit.verifier.lowering.builder import Value
from vnnkit.verifier.lowering.call import Call, Lower


def _reshape(call: Call) -> Value:
    for place in range(1, len(call.operands)):
        call.constant(place)
    return call[0].reshape(call.shape)


def _dropout(call: Call) -> list[Value]:
    call.refuse_training()
    return [call[0]]


def _moved(call: Call) -> list[Value]:
    data = range(len(call.operands)) if call.node.op_type == "Concat" else range(1)
    pool = [call.fill(), *(call[place] for place in data)]
    return [call.build.pick(pool, positions) for positions in call.positions()]


OPERATORS: dict[str, Lower] = {
    **dict.fromkeys(RESHAPES, _reshape),
    **dict.fromkeys([*MOVES, "Concat", "Transpose"], _moved),
    "Dropout": _dropout,
    "Shape": lambda call: call.example,
    "Size": lambda call: call.example,
}
