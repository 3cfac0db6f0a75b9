"""Linear terms in normal form, with exact coefficients."""

from dataclasses import dataclass
from fractions import Fraction
from functools import lru_cache

from vnnkit.query.numbers import within_limits
from vnnkit.query.tree import Arithmetic, Compare, Node, Number, Term, Variable, fold


@dataclass(frozen=True)
class LinearTerm:
    """`constant + sum(coefficient * variable)`. No coefficient is zero."""

    coefficients: dict[int, Fraction]
    constant: Fraction

    def scaled(self, factor: Fraction) -> "LinearTerm":
        if not factor:
            return LinearTerm({}, Fraction(0))
        coefficients = {variable: within_limits(c * factor) for variable, c in self.coefficients.items()}
        return LinearTerm(coefficients, within_limits(self.constant * factor))

    def term(self) -> Term:
        products = [Arithmetic("*", (Number(c), Variable(variable))) for variable, c in self.coefficients.items()]
        return Arithmetic("+", (*products, Number(self.constant))) if products else Number(self.constant)


def affine(term: Term) -> LinearTerm | None:
    """None where the term is not linear. Raises ValueError where a coefficient is past the limits."""
    return fold(term, _combine)


def difference(comparison: Compare) -> LinearTerm | None:
    """The left side minus the right, as `affine` gives it."""
    return _difference(comparison.left, comparison.right)


# Several passes over a query ask about the same few long comparisons.
@lru_cache(maxsize=8)
def _difference(left: Term, right: Term) -> LinearTerm | None:
    return affine(Arithmetic("-", (left, right)))


def _combine(node: Node, operands: list[LinearTerm | None]) -> LinearTerm | None:
    if isinstance(node, Number):
        return LinearTerm({}, node.value)
    if isinstance(node, Variable):
        return LinearTerm({node.index: Fraction(1)}, Fraction(0))
    assert isinstance(node, Arithmetic)
    parts = [operand for operand in operands if operand is not None]
    if len(parts) < len(operands):
        return None
    if node.operator == "abs":
        return None if parts[0].coefficients else LinearTerm({}, abs(parts[0].constant))
    if node.operator == "*":
        return _product(parts)
    return _sum(parts, signs_of(node))


def signs_of(node: Arithmetic) -> list[int]:
    """With which each operand of a `+` or `-` is added."""
    count = len(node.operands)
    if node.operator == "+":
        return [1] * count
    return [-1] if count == 1 else [1] + [-1] * (count - 1)


def _product(parts: list[LinearTerm]) -> LinearTerm | None:
    """Linear only if at most one factor has variables. That one is sorted to the front."""
    product, *factors = sorted(parts, key=lambda part: not part.coefficients)
    for factor in factors:
        if factor.coefficients:
            return None
        product = product.scaled(factor.constant)
    return product


def _sum(parts: list[LinearTerm], signs: list[int]) -> LinearTerm:
    coefficients: dict[int, Fraction] = {}
    constant = Fraction(0)
    for sign, part in zip(signs, parts, strict=True):
        if part.constant:
            constant = within_limits(constant + sign * part.constant)
        for variable, coefficient in part.coefficients.items():
            signed = coefficient if sign > 0 else -coefficient
            coefficients[variable] = (
                within_limits(coefficients[variable] + signed) if variable in coefficients else signed
            )
    return LinearTerm({variable: c for variable, c in coefficients.items() if c}, constant)
