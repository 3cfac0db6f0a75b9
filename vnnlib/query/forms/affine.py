"""Linear terms in normal form, with exact coefficients."""

from dataclasses import dataclass
from fractions import Fraction

from vnnkit.query.numbers import within_limits
from vnnkit.query.tree import Arithmetic, Compare, Node, Number, Term, Variable, fold


@dataclass(frozen=True)
class Affine:
    """`constant + sum(coefficient * variable)`. No coefficient is zero."""

    coefficients: dict[int, Fraction]
    constant: Fraction

    def scaled(self, factor: Fraction) -> "Affine":
        coefficients = {variable: within_limits(c * factor) for variable, c in self.coefficients.items() if factor}
        return Affine(coefficients, within_limits(self.constant * factor))

    def term(self) -> Term:
        products = [Arithmetic("*", (Number(c), Variable(variable))) for variable, c in self.coefficients.items()]
        return Arithmetic("+", (*products, Number(self.constant))) if products else Number(self.constant)


def affine(term: Term) -> Affine | None:
    """None where the term is not linear. Raises ValueError where a coefficient is past the limits."""
    return fold(term, _combine)


def difference(comparison: Compare) -> Affine | None:
    return affine(Arithmetic("-", (comparison.left, comparison.right)))


def _combine(node: Node, operands: list[Affine | None]) -> Affine | None:
    if isinstance(node, Number):
        return Affine({}, node.value)
    if isinstance(node, Variable):
        return Affine({node.index: Fraction(1)}, Fraction(0))
    assert isinstance(node, Arithmetic)
    parts = [operand for operand in operands if operand is not None]
    if len(parts) < len(operands):
        return None
    if node.operator == "abs":
        return None if parts[0].coefficients else Affine({}, abs(parts[0].constant))
    if node.operator == "*":
        product, *factors = sorted(parts, key=lambda part: not part.coefficients)
        for factor in factors:
            if factor.coefficients:
                return None
            product = product.scaled(factor.constant)
        return product
    added = len(parts) if node.operator == "+" else min(1, len(parts) - 1)
    coefficients: dict[int, Fraction] = {}
    constant = Fraction(0)
    for position, part in enumerate(parts):
        sign = 1 if position < added else -1
        constant = within_limits(constant + sign * part.constant)
        for variable, coefficient in part.coefficients.items():
            coefficients[variable] = within_limits(coefficients.get(variable, 0) + sign * coefficient)
    return Affine({variable: c for variable, c in coefficients.items() if c}, constant)
