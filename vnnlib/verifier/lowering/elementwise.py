"""Operators that act on each element alone.

Each is written exactly with sums, products and activations, and then given the error that the model's kernel may have.
Where a constant leaves no error bound, such as a divisor of zero, the result is unbounded and the verdict `unknown`.
"""

import math
from functools import reduce

import numpy as np

from vnnkit.model.nodes import UnsupportedError
from vnnkit.verifier.lowering.builder import Builder, Value, View, exactly
from vnnkit.verifier.lowering.call import Call, Lower
from vnnkit.verifier.network import activations
from vnnkit.verifier.network.activations import EXP, LOG, RELU, SQUARE, STEP, TRUNCATE, Activation

# A transcendental kernel may be off by this many roundings of its result, plus as many roundings of 1.
ALLOWANCE = 16
_ONE = np.ones(())
# Where one branch of a Where is this much larger than the other, it is a mask.
_MASK_RATIO = 2.0**20


def _sum(call: Call) -> View:
    count = len(call.operands)
    return call.rounded(call.build.combine(*((1, call[place]) for place in range(count))), count - 1)


def _multiply(call: Call) -> View:
    product = call.build.product(call[0], call[1])
    both_vary = isinstance(call[0], View) and isinstance(call[1], View)
    return call.disturbed(product, 1) if both_vary else call.rounded(product)


def _negate(call: Call) -> View:
    return call.rounded(call.build.combine((-1, call[0])), 0)


def _absolute(call: Call) -> View:
    """The size of the least integer overflows."""
    result = call.build.absolute(call[0])
    return call.disturbed(result, 0) if call.dtype.kind == "i" else result


def _divide(call: Call) -> View:
    if call.dtype.kind != "f":
        return whole_quotient(call, call[0], call[1])
    quotient = _quotient(call.build, call[0], call[1])
    # A runtime may multiply by the rounded reciprocal instead.
    return call.disturbed(quotient, 2) if isinstance(call[1], View) else call.rounded(quotient, 2)


def _quotient(build: Builder, dividend: Value, divisor: Value) -> View:
    if isinstance(divisor, View):
        return build.product(dividend, build.activate(activations.power(-1), divisor))
    if not divisor.all():
        return build.unbounded(build.combine((1 / exactly(divisor), dividend)))
    return build.combine((1, dividend), divisor=exactly(divisor))


def whole_quotient(call: Call, dividend: Value, divisor: Value) -> View:
    """For integers, `trunc(a / b) = trunc(a * (1 + d) / b)` whenever `0 <= d * |a| < 1`.

    The factor moves an exact quotient off the jump of `trunc`, where our own rounding would leave it in doubt.
    """
    build = call.build
    _, bits = math.frexp(min(build.largest(dividend), np.iinfo(call.dtype).max))
    stretched = build.combine((1 + 2.0 ** -max(bits, 20), dividend))
    return call.disturbed(build.activate(TRUNCATE, _quotient(build, stretched, divisor)), 0)


def _power(call: Call) -> View:
    base, exponent = call[0], call[1]
    if isinstance(exponent, View):
        return _variable_power(call, base, exponent)
    build, exponents = call.build, np.unique(exactly(exponent))
    is_whole = (exponents >= 0) & (exponents == exponents.round())
    if not np.isfinite(exponents).all() or (call.dtype.kind != "f" and not is_whole.all()):
        return build.unbounded(np.zeros(call.shape))
    terms = []
    for each in exponents.tolist():
        chosen = np.broadcast_to(exponent == each, call.shape)
        # The elements with other exponents are raised as ones, and then dropped.
        raised = build.select(chosen, base, _ONE) if each else _ONE
        if each not in (0, 1):
            raised = build.activate(SQUARE if each == 2 else activations.power(each), raised)
        terms.append((chosen, raised))
    return call.disturbed(build.combine(*terms), ALLOWANCE)


def _variable_power(call: Call, base: Value, exponent: View) -> View:
    """`exp(exponent * log(base))`, which holds for a positive base only."""
    build = call.build
    if isinstance(base, View):
        logarithm = build.product(exponent, build.activate(LOG, base))
    else:
        logarithm = build.inexact(build.combine((np.log(exactly(base)), exponent)))
    result = build.activate(EXP, logarithm)
    if call.dtype.kind != "f" or not (isinstance(base, View) or (np.isfinite(base) & (base > 0)).all()):
        return build.unbounded(result)
    return call.disturbed(result, ALLOWANCE)


def _kernel(activation: Activation, monotone: bool = False, absolute: float = ALLOWANCE) -> Lower:
    def lower(call: Call) -> View:
        result = call.disturbed(call.build.activate(activation, call[0]), ALLOWANCE, absolute)
        return _ordered_as_operand(call, result) if monotone else result

    return lower


def _softplus(call: Call) -> View:
    """Without a kernel for the type, onnxruntime may compute `log(exp(x) + 1)` as it stands, and so overflow."""
    result = call.build.activate(activations.SOFTPLUS, call[0])
    ceiling = math.inf if call.dtype == np.float32 else math.log(np.finfo(call.dtype).max)
    return _ordered_as_operand(call, call.build.disturbed(result, call.dtype, ALLOWANCE, ALLOWANCE, ceiling))


def _ordered_as_operand(call: Call, result: View) -> View:
    call.build.orders[result.node] = (call.view().reshape([-1]), np.zeros(result.node.size))
    return result


def _elu(call: Call) -> View:
    alpha = call.attribute("alpha")
    return call.disturbed(call.build.activate(activations.elu(alpha), call[0]), ALLOWANCE, ALLOWANCE * abs(alpha))


def _celu(call: Call) -> View:
    """`max(0, x) + min(0, alpha * (exp(x / alpha) - 1))`."""
    build, alpha = call.build, call.attribute("alpha")
    if alpha <= 0:
        return build.unbounded(call[0])
    unit = build.activate(activations.elu(1.0), build.combine((1, call[0]), divisor=alpha))
    return call.disturbed(build.combine((alpha, unit)), ALLOWANCE, ALLOWANCE * alpha)


def _leaky(call: Call, slope: Value) -> View:
    build = call.build
    positive = build.activate(RELU, call[0])
    negative = build.product(slope, build.combine((1, call[0]), (-1, positive)))
    return call.disturbed(build.combine((1, positive), (1, negative)), 1)


def _clip(call: Call) -> Value:
    result, (low, high) = call[0], call.clip_limits()
    if low is not None:
        result = call.build.maximum(result, low)
    if high is not None:
        result = call.build.minimum(result, high)
    # A limit that is left out is the type's largest number, which would cut an infinite one.
    if any(isinstance(limit, np.ndarray) and np.isinf(limit).any() for limit in (low, high)):
        return call.build.unbounded(result)
    # Before opset 11 the limits are float32, whatever the type.
    if call.attributes and call.dtype == np.float16 and isinstance(result, View):
        return call.disturbed(result, 1)
    return result


def _hard_sigmoid(call: Call) -> View:
    build = call.build
    line = build.combine((call.attribute("alpha"), call[0]), (1, np.array(call.attribute("beta"))))
    return build.minimum(build.activate(RELU, call.rounded(line, 2)), _ONE)


def _exceeds(call: Call, left: Value, right: Value) -> View:
    """Both have the type of the first operand.

    For integers, `a > b` is `a - b - 1/2 > 0`. That moves a tie off the step, where rounding leaves it in doubt.
    """
    assert call.examples[0] is not None
    margin = [] if call.examples[0].dtype.kind == "f" else [(-0.5, _ONE)]
    return call.build.activate(STEP, call.build.combine((1, left), (-1, right), *margin))


def _not(call: Call, *cases: Value) -> View:
    """None of the cases, which exclude each other."""
    return call.build.combine((1, _ONE), *((-1, case) for case in cases))


def _where(call: Call) -> Value:
    """`other + condition * (chosen - other)`, which would cancel if `other` were a mask. Then the two swap roles."""
    build, condition, chosen, other = call.build, call[0], call[1], call[2]
    if not isinstance(condition, View):
        return build.select(condition, chosen, other)
    if build.largest(other) > _MASK_RATIO * max(build.largest(chosen), 1):
        # Unlike `1 - condition`, a step has no rounding for the mask to magnify.
        condition, chosen, other = _exceeds(call, _ONE, condition), other, chosen
    result = build.combine((1, other), (1, build.product(condition, build.combine((1, chosen), (-1, other)))))
    least, most = build.bounds(condition)
    can_hold, can_fail = most > 0.5, least < 0.5
    (chosen_lower, chosen_upper), (other_lower, other_upper) = build.bounds(chosen), build.bounds(other)
    lower = np.minimum(np.where(can_hold, chosen_lower, np.inf), np.where(can_fail, other_lower, np.inf))
    upper = np.maximum(np.where(can_hold, chosen_upper, -np.inf), np.where(can_fail, other_upper, -np.inf))
    return build.enclosed(result, lower, upper)


def _cast(call: Call) -> Value:
    assert call.examples[0] is not None
    source, target, zero = call.examples[0].dtype, call.dtype, np.zeros(())
    if source.kind not in "fiub" or target.kind not in "fiub":
        raise UnsupportedError(f"a cast from {source} to {target}")
    if source == target or (np.can_cast(source, target) and source.itemsize < 8):
        return call[0]
    if target.kind == "b":
        return call.build.combine((1, _exceeds(call, call[0], zero)), (1, _exceeds(call, zero, call[0])))
    if source.kind == "f" and target.kind != "f":
        return call.disturbed(call.build.activate(TRUNCATE, call[0]), 0)
    if source.kind != "f" and target.kind == "f" and call.build.largest(call[0]) <= 2 ** np.finfo(target).nmant:
        return call[0]
    # The way to float16 may lead through float32.
    return call.disturbed(call.view(), 2 if target == np.float16 else 1)


OPERATORS: dict[str, Lower] = {
    "Abs": _absolute,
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
    "Neg": _negate,
    "Not": lambda call: _not(call, call[0]),
    "Or": lambda call: call.build.maximum(call[0], call[1]),
    "PRelu": lambda call: _leaky(call, call[1]),
    "Pow": _power,
    "Reciprocal": _kernel(activations.power(-1), absolute=0),
    "Relu": lambda call: call.build.activate(RELU, call[0]),
    "Sigmoid": _kernel(activations.SIGMOID, monotone=True),
    "Softplus": _softplus,
    "Sqrt": _kernel(activations.power(0.5), absolute=0),
    "Sub": lambda call: call.rounded(call.build.combine((1, call[0]), (-1, call[1]))),
    "Sum": _sum,
    "Tanh": _kernel(activations.TANH, monotone=True),
    "Where": _where,
}
