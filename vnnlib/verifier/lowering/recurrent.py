"""RNN, GRU and LSTM, unrolled over their sequence."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vnnkit.model.nodes import UnsupportedError
from vnnkit.verifier.lowering.builder import Value, View
from vnnkit.verifier.lowering.call import Call, Lower
from vnnkit.verifier.lowering.composite import Steps, steps_of

_USUAL_ACTIVATIONS = {"RNN": ["Tanh"], "GRU": ["Sigmoid", "Tanh"], "LSTM": ["Sigmoid", "Tanh", "Tanh"]}
_KNOWN_ACTIVATIONS = ("Relu", "Sigmoid", "Tanh")
# The places of the optional operands.
_BIAS, _LENGTHS, _FIRST_STATE, _PEEPHOLES = 3, 4, 5, 7


@dataclass(frozen=True)
class _Direction:
    """The weights of one direction. Each has a block for each gate, and the states are (batch, hidden)."""

    do: Steps
    number: int
    activations: list[str]

    def block(self, place: int, block: int) -> Value:
        size = self.do.call[2].shape[-1]
        return self.do.call[place][self.number, block * size : (block + 1) * size]

    def input_terms(self, gate: int, step: View) -> list[Value]:
        """`X W^T` and `Wb`."""
        product = self.do("MatMul", step, self.block(1, gate).transpose([1, 0]))
        return [product, self.block(_BIAS, gate)] if self.do.call.given(_BIAS) else [product]

    def hidden_terms(self, gate: int, hidden: Value) -> list[Value]:
        """`H R^T` and `Rb`."""
        _, rows, size = self.do.call[2].shape
        product = self.do("MatMul", hidden, self.block(2, gate).transpose([1, 0]))
        return [product, self.block(_BIAS, rows // size + gate)] if self.do.call.given(_BIAS) else [product]

    def activate(self, which: int, terms: list[Value]) -> View:
        total = self.do("Sum", *terms)
        if (limit := self.do.call.attribute("clip")) is not None:
            total = self.do("Clip", total, np.array(-limit), np.array(limit))
        return self.do(self.activations[which], total)

    def gate(self, gate: int, which: int, step: View, hidden: Value, *further: Value) -> View:
        return self.activate(which, [*self.input_terms(gate, step), *self.hidden_terms(gate, hidden), *further])


Cell = Callable[[_Direction, View, list[Value]], list[View]]


def _rnn(weights: _Direction, step: View, states: list[Value]) -> list[View]:
    return [weights.gate(0, 0, step, states[0])]


def _gru(weights: _Direction, step: View, states: list[Value]) -> list[View]:
    do, [hidden] = weights.do, states
    update, reset = weights.gate(0, 0, step, hidden), weights.gate(1, 0, step, hidden)
    if do.call.attribute("linear_before_reset"):
        recurrent: list[Value] = [do("Mul", reset, do("Sum", *weights.hidden_terms(2, hidden)))]
    else:
        recurrent = weights.hidden_terms(2, do("Mul", reset, hidden))
    candidate = weights.activate(1, [*weights.input_terms(2, step), *recurrent])
    renewed = do("Mul", do("Sub", np.ones(()), update), candidate)
    return [do("Add", renewed, do("Mul", update, hidden))]


def _lstm(weights: _Direction, step: View, states: list[Value]) -> list[View]:
    do, (hidden, cell) = weights.do, states

    def gate(number: int, seen: Value) -> View:
        peephole = [do("Mul", seen, weights.block(_PEEPHOLES, number))] if do.call.given(_PEEPHOLES) else []
        return weights.gate(number, 0, step, hidden, *peephole)

    # ONNX stores the gates in the order input, output, forget, cell.
    admit = gate(0, cell)
    keep = do("Sub", np.ones(()), admit) if do.call.attribute("input_forget") else gate(2, cell)
    renewed = do("Add", do("Mul", keep, cell), do("Mul", admit, weights.gate(3, 1, step, hidden)))
    return [do("Mul", gate(1, renewed), do(weights.activations[2], renewed)), renewed]


def _unrolled(cell: Cell, state_count: int) -> Lower:
    def lower(call: Call) -> list[Value]:
        do, sequence = steps_of(call), call.view()
        if call.attribute("layout"):
            raise UnsupportedError("the batch as its first axis")
        if call.given(_LENGTHS) and (call.constant(_LENGTHS) != sequence.shape[0]).any():
            raise UnsupportedError("sequences of several lengths")
        zero = np.zeros((sequence.shape[1], call[2].shape[-1]))
        histories, finals = [], []
        for weights in _directions(do):
            places = range(_FIRST_STATE, _FIRST_STATE + state_count)
            states = [call[place][weights.number] if call.given(place) else zero for place in places]
            backwards = weights.number == 1 or call.attribute("direction") == "reverse"
            order = slice(None, None, -1 if backwards else 1)
            history = []
            for time in range(sequence.shape[0])[order]:
                latest = cell(weights, sequence[time], states)
                history.append(latest[0])
                states = list(latest)
            histories.append(do.stack(history[order]))
            finals.append(latest)
        return [do.stack(histories, axis=1), *(do.stack(list(state)) for state in zip(*finals, strict=True))]

    return lower


def _directions(do: Steps) -> list[_Direction]:
    usual, count = _USUAL_ACTIVATIONS[do.call.node.op_type], do.call[1].shape[0]
    names = [name.decode(errors="replace").title() for name in do.call.attribute("activations", ())]
    if unknown := [name for name in names if name not in _KNOWN_ACTIVATIONS]:
        raise UnsupportedError(f"the activation {unknown[0]}")
    return [_Direction(do, number, names[number * len(usual) :] or usual) for number in range(count)]


OPERATORS: dict[str, Lower] = {"GRU": _unrolled(_gru, 1), "LSTM": _unrolled(_lstm, 2), "RNN": _unrolled(_rnn, 1)}
