"""Operators that act on each element alone."""

import math
from functools import reduce

import numpy as np

from vnnkit.model.nodes import UnsupportedError
from vnnkit.verifier.lowering.builder import Value, View, exactly
from vnnkit.verifier.lowering.call import Call, Lower
from vnnkit.verifier.network import activations
from vnnkit.verifier.network.activations import EXP, LOG, RELU, SQUARE, STEP, TRUNCATE, Activation

# A transcendental kernel may be off by this many roundings of its result, plus as many roundings of 1.
ALLOWANCE = 16
_ONE = np.ones(())


def _sum(call: Call) -> View:
    count = len(call.operands)
    return call.rounded(call.build.combine(*((1, call[place]) for place in range(count))), count - 1)


def _multiply(call: Call) -> View:
    product = call.build.product(call[0], call[1])
    both_vary = isinstance(call[0], View) and isinstance(call[1], View)
    return call.disturbed(product, 1) if both_vary else call.rounded(product)


def _divide(call: Call) -> View:
    build, divisor = call.build, call[1]
    if isinstance(divisor, View):
        quotient = build.product(call[0], build.activate(activations.power(-1), divisor))
    elif (divisor == 0).any():
        raise UnsupportedError("division by zero")
    else:
        quotient = build.combine((1, call[0]), divisor=exactly(divisor))
    if call.dtype.kind != "f":
        return call.disturbed(build.activate(TRUNCATE, quotient), 0)
    # A runtime may multiply by the rounded reciprocal instead.
    return call.disturbed(quotient, 2) if isinstance(divisor, View) else call.rounded(quotient, 2)


def _power(call: Call) -> Value:
    build, base, exponent = call.build, call[0], call[1]
    if call.dtype.kind != "f":
        raise UnsupportedError("powers of integers")
    if isinstance(exponent, View):
        if isinstance(base, View):
            logarithm = build.product(exponent, build.activate(LOG, base))
        elif (base > 0).all():
            logarithm = build.inexact(build.combine((np.log(exactly(base)), exponent)))
        else:
            raise UnsupportedError("a base that is not positive")
        return call.disturbed(build.activate(EXP, logarithm), ALLOWANCE)
    terms = []
    for each in np.unique(exactly(exponent)).tolist():
        chosen = np.broadcast_to(exponent == each, call.shape)
        own = build.combine((chosen, base), (1, ~chosen))
        if each not in (0, 1):
            own = build.activate(SQUARE if each == 2 else activations.power(each), own)
        terms.append((chosen, own if each else _ONE))
    return call.disturbed(build.combine(*terms), ALLOWANCE)


def _kernel(activation: Activation, monotone: bool = False, absolute: float = ALLOWANCE) -> Lower:
    def lower(call: Call) -> View:
        result = call.disturbed(call.build.activate(activation, call[0]), ALLOWANCE, absolute)
        if monotone:
            call.build.orders[result.node] = (call.view().reshape([-1]), np.zeros(result.node.size))
        return result

    return lower


def _elu(call: Call) -> View:
    alpha = call.attribute("alpha")
    return call.disturbed(call.build.activate(activations.elu(alpha), call[0]), ALLOWANCE, ALLOWANCE * abs(alpha))


def _celu(call: Call) -> View:
    """`max(0, x) + min(0, alpha * (exp(x / alpha) - 1))`."""
    build, alpha = call.build, call.attribute("alpha")
    if alpha <= 0:
        raise UnsupportedError("an alpha that is not positive")
    unit = build.activate(activations.elu(1.0), build.combine((1, call[0]), divisor=alpha))
    return call.disturbed(build.combine((alpha, unit)), ALLOWANCE, ALLOWANCE * alpha)


def _leaky(call: Call, slope: Value) -> View:
    build = call.build
    positive = build.activate(RELU, call[0])
    negative = build.product(slope, build.combine((1, call[0]), (-1, positive)))
    return call.disturbed(build.combine((1, positive), (1, negative)), 1)


def _clip(call: Call) -> Value:
    result, (low, high) = call[0], call.clip_limits()
    result = result if low is None else call.build.maximum(low, result)
    return result if high is None else _capped(call, result, high)


def _capped(call: Call, value: Value, limit: Value) -> View:
    build = call.build
    return build.combine((1, value), (-1, build.activate(RELU, build.combine((1, value), (-1, limit)))))


def _hard_sigmoid(call: Call) -> View:
    line = call.build.combine((call.attribute("alpha"), call[0]), (1, np.array(call.attribute("beta"))))
    return _capped(call, call.build.activate(RELU, call.rounded(line, 2)), _ONE)


def _exceeds(call: Call, left: Value, right: Value) -> View:
    return call.build.activate(STEP, call.build.combine((1, left), (-1, right)))


def _not(call: Call, *cases: Value) -> View:
    """None of the cases, which exclude each other."""
    return call.build.combine((1, _ONE), *((-1, case) for case in cases))


def _where(call: Call) -> View:
    build, condition = call.build, call[0]
    if isinstance(condition, View):
        return build.combine((1, call[2]), (1, build.product(condition, build.combine((1, call[1]), (-1, call[2])))))
    sizes = [math.prod(call[place].shape) for place in (1, 2)]
    positions = np.where(
        condition, np.arange(sizes[0]).reshape(call[1].shape), sizes[0] + np.arange(sizes[1]).reshape(call[2].shape)
    )
    return build.pick([call[1], call[2]], positions)


def _cast(call: Call) -> Value:
    assert call.examples[0] is not None
    source, target, zero = call.examples[0].dtype, call.dtype, np.zeros(())
    if source.kind not in "fiub" or target.kind not in "fiub":
        raise UnsupportedError(f"a cast from {source} to {target}")
    if source == target or (np.can_cast(source, target) and source.itemsize < 8):
        return call[0]
    if target.kind == "b":
        return call.build.combine((1, _exceeds(call, call[0], zero)), (1, _exceeds(call, zero, call[0])))
    return call.disturbed(
        call.build.activate(TRUNCATE, call[0]) if source.kind == "f" != target.kind else call.view(), 1
    )


OPERATORS: dict[str, Lower] = {
    "Abs": lambda call: call.build.combine((2, call.build.activate(RELU, call[0])), (-1, call[0])),
    "Add": _sum,
    "And": lambda call: call.build.minimum(call[0], call[1]),
    "Cast": _cast,
    "CastLike": _cast,
    "Celu": _celu,
    "Clip": _clip,
    "Div": _divide,
    "Elu": _elu,
    "Equal": lambda call: _not(call, _exceeds(call, call[0], call[1]), _exceeds(call, call[1], call[0])),
    "Exp": _kernel(EXP, monotone=True),
    "Greater": lambda call: _exceeds(call, call[0], call[1]),
    "GreaterOrEqual": lambda call: _not(call, _exceeds(call, call[1], call[0])),
    "HardSigmoid": _hard_sigmoid,
    "LeakyRelu": lambda call: _leaky(call, np.array(call.attribute("alpha"))),
    "Less": lambda call: _exceeds(call, call[1], call[0]),
    "LessOrEqual": lambda call: _not(call, _exceeds(call, call[0], call[1])),
    "Log": _kernel(LOG),
    "Max": lambda call: reduce(call.build.maximum, map(call.__getitem__, range(len(call.operands)))),
    "Min": lambda call: reduce(call.build.minimum, map(call.__getitem__, range(len(call.operands)))),
    "Mul": _multiply,
    "Neg": lambda call: call.build.combine((-1, call[0])),
    "Not": lambda call: _not(call, call[0]),
    "Or": lambda call: call.build.maximum(call[0], call[1]),
    "PRelu": lambda call: _leaky(call, call[1]),
    "Pow": _power,
    "Reciprocal": _kernel(activations.power(-1), absolute=0),
    "Relu": lambda call: call.build.activate(RELU, call[0]),
    "Sigmoid": _kernel(activations.SIGMOID, monotone=True),
    "Softplus": _kernel(activations.SOFTPLUS, monotone=True),
    "Sqrt": _kernel(activations.power(0.5), absolute=0),
    "Sub": lambda call: call.rounded(call.build.combine((1, call[0]), (-1, call[1]))),
    "Sum": _sum,
    "Tanh": _kernel(activations.TANH, monotone=True),
    "Where": _where,
}
