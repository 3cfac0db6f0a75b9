"""The query's own arithmetic, as nodes of the graph.

Over the reals a term is exact. In a declared type it is what the judge computes: numbers that meet before any variable
does are combined in float64, the result is rounded to the type, and every later step rounds in that type.
"""

from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from itertools import takewhile
from typing import Any

import numpy as np

from vnnkit.query.evaluate import calculate
from vnnkit.query.tree import Number, Term, Variable, fold
from vnnkit.verifier.lowering.builder import Builder, Value, View

# A number that has not met a variable yet is a Python float.
Part = Value | float


def lower_term(term: Term, variable: Callable[[int], View], build: Builder, dtype: np.dtype[Any]) -> Value:
    """`variable` gives the element of each variable, in the shape (1,). `dtype` is their type in the model."""
    if build.typed:
        return _in_type(fold(term, lambda node, parts: _typed(node, parts, variable, build, dtype)), dtype)

    def combine(node: Term, parts: list[Value]) -> Value:
        if isinstance(node, Variable):
            return variable(node.index)
        if isinstance(node, Number):
            return _exact_number(node.value, build)
        # The judge computes with floats here too, which the search for a witness must allow for.
        return _operation(node.operator, parts, build, dtype if dtype.kind == "f" else np.dtype(float))

    return fold(term, combine)


def _exact_number(value: Fraction, build: Builder) -> Value:
    nearest = np.array([float(value)])
    return nearest if float(value) == value else build.inexact(build.variable(nearest))


def _typed(
    node: Term, parts: list[Part], variable: Callable[[int], View], build: Builder, dtype: np.dtype[Any]
) -> Part:
    if isinstance(node, Variable):
        return variable(node.index)
    if isinstance(node, Number):
        return float(node.value)
    if all(isinstance(part, float) for part in parts):
        return float(calculate(node.operator, parts))
    # A difference subtracts the sum of its other operands.
    start = 1 if node.operator == "-" else 0
    if numbers := list(takewhile(lambda part: isinstance(part, float), parts[start:])):
        joined = calculate("*" if node.operator == "*" else "+", numbers)
        parts = [*parts[:start], float(joined), *parts[start + len(numbers) :]]
    return _operation(node.operator, [_in_type(part, dtype) for part in parts], build, dtype)


def _in_type(part: Part, dtype: np.dtype[Any]) -> Value:
    if not isinstance(part, float):
        return part
    return np.array([part]).astype(dtype if dtype.kind == "f" else np.float64)


def _operation(symbol: str, operands: list[Value], build: Builder, dtype: np.dtype[Any]) -> Value:
    """A sum may be added up in any order. A product goes from left to right, and each step may overflow."""
    if symbol == "abs":
        return build.absolute(operands[0])
    if symbol == "*":
        return reduce(lambda left, right: build.disturbed(build.product(left, right), dtype, 1), operands)
    if symbol == "+":
        terms = [(1, operand) for operand in operands]
    elif len(operands) == 1:
        terms = [(-1, operands[0])]
    else:
        terms = [(1, operands[0]), *((-1, operand) for operand in operands[1:])]
    return build.rounded(build.combine(*terms), dtype, len(operands))
