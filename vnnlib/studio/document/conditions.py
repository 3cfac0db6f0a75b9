"""Linear inequalities with exact numbers, and reading them as people type them."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from fractions import Fraction
from functools import cache
from typing import Any, NamedTuple

from lark import Lark, Token, UnexpectedInput
from lark.visitors import Transformer_NonRecursive, VisitError, v_args

from vnnkit.diagnostics import error
from vnnkit.query.forms.affine import affine, difference
from vnnkit.query.numbers import decimal, parse_number
from vnnkit.query.tree import Arithmetic, Compare, Number, Term, Variable

_ASCII = str.maketrans({"≤": "<=", "≥": ">=", "−": "-", "–": "-", "×": "*", "·": "*"})
_DECIMAL_COMMA = re.compile(r"\d,\d(?![\d, ]*\])")


class Element(NamedTuple):
    """An input `X` or an output `Y`, by its place in row-major order."""

    letter: str
    place: int

    def __str__(self) -> str:
        return f"{self.letter}_{self.place}"


@dataclass(frozen=True)
class Inequality:
    """`sum(factor * element) <= limit`, or `<`. `at` is where it stands in the property's text, in bytes."""

    terms: tuple[tuple[Element, Fraction], ...]
    limit: Fraction
    strict: bool = False
    at: int | None = field(default=None, compare=False)

    @staticmethod
    def all_in(comparison: Compare, inputs: int) -> list[Inequality]:
        """One, or two for an equation. Raises ValueError unless the comparison is linear and has a variable."""
        linear = difference(comparison)
        if linear is None or comparison.relation == "!=":
            raise ValueError("it is not a linear inequality")
        if not linear.coefficients:
            raise ValueError("it has no variable")
        found = []
        for sign in {"<": [1], "<=": [1], "==": [-1, 1], ">=": [-1], ">": [-1]}[comparison.relation]:
            terms = tuple(
                (Element("X", index) if index < inputs else Element("Y", index - inputs), sign * factor)
                for index, factor in sorted(linear.coefficients.items())
            )
            row = Inequality(terms, -sign * linear.constant, comparison.relation in ("<", ">"), comparison.at)
            found.append(row.normalised() if len(terms) == 1 else row)
        return found

    def normalised(self) -> Inequality:
        """With a first factor of 1 or -1, so that equal conditions are equal values."""
        scale = abs(self.terms[0][1])
        if scale == 1:
            return self
        terms = tuple((element, factor / scale) for element, factor in self.terms)
        return Inequality(terms, self.limit / scale, self.strict, self.at)

    def negated(self) -> Inequality:
        terms = tuple((element, -factor) for element, factor in self.terms)
        return Inequality(terms, -self.limit, not self.strict, self.at)

    @property
    def has_output(self) -> bool:
        return any(element.letter == "Y" for element, _ in self.terms)

    def _as_read(self) -> tuple[list[tuple[Element, Fraction]], str, Fraction]:
        """The terms, relation and limit, turned so that the first factor is positive."""
        sign = -1 if all(factor < 0 for _, factor in self.terms) else 1
        terms = sorted(((element, sign * factor) for element, factor in self.terms), key=lambda term: term[1] < 0)
        relation = "<" if sign > 0 else ">"
        return terms, relation if self.strict else f"{relation}=", sign * self.limit

    def __str__(self) -> str:
        terms, relation, limit = self._as_read()
        words = []
        for element, factor in terms:
            words.append("-" if factor < 0 else "+")
            words.append(str(element) if abs(factor) == 1 else f"{format_number(abs(factor))}*{element}")
        return " ".join([*words[1:], relation, format_number(limit)])

    def comparison(self, inputs: int) -> Compare:
        terms, relation, limit = self._as_read()
        variables = [Variable(each.place if each.letter == "X" else inputs + each.place) for each, _ in terms]
        factors = [factor for _, factor in terms]
        if factors == [1, -1] and not limit:
            return Compare(relation, variables[0], variables[1])
        products: list[Term] = [
            variable if factor == 1 else Arithmetic("*", (Number(factor), variable))
            for variable, factor in zip(variables, factors, strict=True)
        ]
        total = products[0] if len(products) == 1 else Arithmetic("+", tuple(products))
        return Compare(relation, total, Number(limit))


def format_number(value: Fraction) -> str:
    """Short, and exact: a number whose decimals never end stays a fraction."""
    if Fraction(short := repr(float(value))) == value:
        return short.removesuffix(".0")
    return (decimal(value) or str(value)).removesuffix(".0")


def parse_conditions(text: str, inputs: int, outputs: int) -> list[Inequality]:
    """A chain such as `-3 <= Y_0 <= 1` gives an inequality for each of its links."""
    try:
        comparisons = _parse(text, "chain", inputs, outputs)
        return [row for comparison in comparisons for row in Inequality.all_in(comparison, inputs)]
    except ValueError as fault:
        raise error("syntax", f"`{text[:80]}` is not a condition: {fault}") from None


def parse_constant(text: str) -> Fraction:
    """A number, or arithmetic on numbers such as `2/255`."""
    try:
        return _constant(_parse(text, "sum", 0, 0))
    except ValueError as fault:
        raise error("number", f"`{text[:80]}` is not a number: {fault}") from None


@cache
def _parser() -> Lark:
    return Lark.open("conditions.lark", rel_to=__file__, parser="lalr", start=["chain", "sum"])


def _parse(text: str, start: str, inputs: int, outputs: int) -> Any:
    text = text.translate(_ASCII)
    if _DECIMAL_COMMA.search(text):
        raise ValueError("write decimals with a point, as in 0.5")
    try:
        return _Terms(inputs, outputs).transform(_parser().parse(text, start))
    except UnexpectedInput as fault:
        ended = getattr(getattr(fault, "token", None), "type", "") == "$END"
        rest = text[fault.pos_in_stream or 0 :]
        raise ValueError("it ends too soon" if ended else f"`{rest[:12]}` cannot stand there") from None
    except VisitError as fault:
        raise fault.orig_exc from None


def _constant(term: Term) -> Fraction:
    linear = affine(term)
    if linear is None or linear.coefficients:
        raise ValueError("it divides by a variable")
    return linear.constant


@v_args(inline=True)
class _Terms(Transformer_NonRecursive):
    """From the grammar's tree to the query's terms. A method is named after its rule."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self._inputs, self._outputs = inputs, outputs

    def number(self, token: Token) -> Term:
        return Number(parse_number(token))

    def variable(self, token: Token) -> Term:
        letter, place = token[0].upper(), int(re.findall(r"\d+", token)[-1])
        first, count = (0, self._inputs) if letter == "X" else (self._inputs, self._outputs)
        if not count:
            raise ValueError("it has a variable")
        if place >= count:
            raise ValueError(f"there is no {letter}_{place}; the last is {letter}_{count - 1}")
        return Variable(first + place)

    def add(self, left: Term, right: Term) -> Term:
        return Arithmetic("+", (left, right))

    def subtract(self, left: Term, right: Term) -> Term:
        return Arithmetic("-", (left, right))

    def negate(self, term: Term) -> Term:
        return Arithmetic("-", (term,))

    def multiply(self, left: Term, right: Term) -> Term:
        return Arithmetic("*", (left, right))

    def divide(self, left: Term, right: Term) -> Term:
        if not (divisor := _constant(right)):
            raise ValueError("it divides by zero")
        return Arithmetic("*", (left, Number(1 / divisor)))

    def chain(self, *parts: Any) -> list[Compare]:
        links = zip(parts[::2], parts[1::2], parts[2::2], strict=False)
        return [Compare("==" if relation == "=" else str(relation), left, right) for left, relation, right in links]
