"""Recognising a comparison that states a ball in the L1 or L2 norm, however it is spelt."""

from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from vnnkit.query.forms.affine import signs_of
from vnnkit.query.numbers import within_limits
from vnnkit.query.tree import Arithmetic, Compare, Node, Number, Term, Variable, fold

# A sum of features, each with its coefficient. A feature is (power, variable, centre): `|x - centre|` for the power
# -1, and otherwise `x^power`, which is the constant 1 for the power 0.
Feature = tuple[int, int, Fraction | int]
Sum = dict[Feature, Fraction]

_ABSOLUTE, _ZERO = -1, Fraction(0)
# An integer centre is hashed many times faster than a fraction.
_ONE: Feature = (0, -1, 0)


@dataclass(frozen=True)
class NormBound:
    """`sum(weights[i] * |variables[i] - centres[i]|^power) <= limit`, with positive weights and distinct variables."""

    power: int
    variables: list[int]
    centres: list[Fraction]
    weights: list[Fraction]
    limit: Fraction


def norm_bound(comparison: Compare) -> NormBound | None:
    """The comparison in that form, over the reals and but for strictness, if it has one."""
    if comparison.relation[0] not in "<>":
        return None
    if comparison.relation[0] == "<":
        return _norm_bound(comparison.left, comparison.right)
    return _norm_bound(comparison.right, comparison.left)


@lru_cache(maxsize=8)
def _norm_bound(smaller: Term, larger: Term) -> NormBound | None:
    try:
        total = fold(Arithmetic("-", (smaller, larger)), _expanded)
    except ValueError:
        return None
    if total is None:
        return None
    limit = -total.pop(_ONE, _ZERO)
    powers = {power for power, _, _ in total}
    if powers == {_ABSOLUTE}:
        terms = [(variable, Fraction(centre), weight) for (_, variable, centre), weight in total.items()]
    elif 2 in powers and powers <= {1, 2} and all((2, variable, 0) in total for _, variable, _ in total):
        # w x^2 + b x = w (x - c)^2 - w c^2, where c = -b / 2w.
        squares = [(variable, weight) for (power, variable, _), weight in total.items() if power == 2]
        terms = [(v, -total.get((1, v, 0), _ZERO) / (2 * weight), weight) for v, weight in squares]
        limit += sum(weight * centre**2 for _, centre, weight in terms)
    else:
        return None
    variables, centres, weights = map(list, zip(*terms, strict=True))
    if min(weights) < 0 or len(set(variables)) < len(variables) or limit < 0:
        return None
    if max(limit, *weights, *map(abs, centres), *(1 / weight for weight in weights)) > 10**50:
        return None
    return NormBound(2 if 2 in powers else 1, variables, centres, weights, limit)


def _expanded(node: Node, operands: list[Sum | None]) -> Sum | None:
    """The term multiplied out, or None unless each part of it has one variable and a degree of at most two."""
    if isinstance(node, Number):
        return {_ONE: node.value} if node.value else {}
    if isinstance(node, Variable):
        return {(1, node.index, 0): Fraction(1)}
    assert isinstance(node, Arithmetic)
    parts = [operand for operand in operands if operand is not None]
    if len(parts) < len(operands):
        return None
    if node.operator == "abs":
        return _absolute(parts[0])
    if node.operator == "*":
        product: Sum | None = parts[0]
        for part in parts[1:]:
            product = None if product is None else _product(product, part)
        return product
    total: Sum = {}
    for sign, part in zip(signs_of(node), parts, strict=True):
        for feature, factor in part.items():
            _add(total, feature, factor if sign > 0 else -factor)
    return {feature: factor for feature, factor in total.items() if factor}


def _add(total: Sum, feature: Feature, factor: Fraction) -> None:
    total[feature] = within_limits(total[feature] + factor) if feature in total else factor


def _absolute(operand: Sum) -> Sum | None:
    constant = operand.get(_ONE, _ZERO)
    match [(feature, factor) for feature, factor in operand.items() if feature != _ONE]:
        case []:
            return {_ONE: abs(constant)} if constant else {}
        case [((1, variable, _), factor)]:
            return {(_ABSOLUTE, variable, -constant / factor): abs(factor)}
    return None


def _product(left: Sum, right: Sum) -> Sum | None:
    total: Sum = {}
    for first, a in left.items():
        for second, b in right.items():
            if _ONE in (first, second):
                feature = second if first == _ONE else first
            elif first == second and first[0] == 1:
                feature = (2, first[1], 0)
            else:
                return None
            _add(total, feature, within_limits(a * b))
    return {feature: factor for feature, factor in total.items() if factor}
