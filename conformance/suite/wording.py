"""The text of a random query. A 1.0 query keeps to the forms that the competition's tools and scorer read."""

from dataclasses import dataclass

import numpy as np

from vnnkit.conformance.suite.designs import InstanceDesign
from vnnkit.conformance.suite.networks import input_shape
from vnnkit.query.tree import Array


@dataclass(frozen=True)
class LowerLimit:
    """`direction @ (inputs, outputs) >= limit`, or `>` if strict."""

    direction: Array
    limit: float
    strict: bool = False


# An `or` of `and`s.
Clause = list[list[LowerLimit]]


def format_random_query(design: InstanceDesign, boxes: Array, clauses: list[Clause]) -> str:
    shapes = {"X": (1, *input_shape(design)), "Y": (1, design.outputs)}
    if design.version == "1.0":
        names = [f"{name}_{index}" for name, shape in shapes.items() for index in range(np.prod(shape))]
        lines = [f"(declare-const {name} Real)" for name in names]
    else:
        names = [f"{name}{_bracketed(index)}" for name, shape in shapes.items() for index in np.ndindex(shape)]
        lines = [
            "(vnnlib-version <2.0>)",
            "(declare-network N",
            f"    (declare-input X {design.element_type} {_bracketed(shapes['X'])})",
            f"    (declare-output Y {design.element_type} {_bracketed(shapes['Y'])})",
            ")",
        ]
    bounds = [
        [
            f"({relation} {name} {_number(limit)})"
            for name, limits in zip(names, box.T, strict=False)
            for relation, limit in zip((">=", "<="), limits, strict=True)
        ]
        for box in boxes
    ]
    conditions = [
        [[_comparison(each, names, design.number_first) for each in alternative] for alternative in clause]
        for clause in clauses
    ]
    for clause in (bounds, *conditions):
        lines += _assertions(clause, design.version)
    return "\n".join(lines) + "\n"


def _assertions(clause: list[list[str]], version: str) -> list[str]:
    if len(clause) == 1:
        return [f"(assert {comparison})" for comparison in clause[0]]
    # The scorer wants `and` around a lone comparison in 1.0, and the grammar of 2.0 forbids it.
    alternatives = (each[0] if len(each) == 1 and version != "1.0" else f"(and {' '.join(each)})" for each in clause)
    return ["(assert (or", *(f"    {alternative}" for alternative in alternatives), "))"]


def _comparison(comparison: LowerLimit, names: list[str], number_first: bool) -> str:
    terms = {names[index]: float(comparison.direction[index]) for index in np.flatnonzero(comparison.direction)}
    factors = sorted(terms.values())
    if factors == [1]:
        greater, smaller = *terms, _number(comparison.limit)
    elif factors == [-1]:
        greater, smaller = _number(-comparison.limit), *terms
    elif factors == [-1, 1] and comparison.limit == 0:
        smaller, greater = sorted(terms, key=terms.__getitem__)
    else:
        products = [f"(* {_number(factor)} {name})" for name, factor in terms.items()]
        greater = f"(+ {' '.join(products)})" if len(products) > 1 else products[0]
        smaller = _number(comparison.limit)
    equal = "" if comparison.strict else "="
    if (factors == [-1]) != number_first:
        return f"(<{equal} {smaller} {greater})"
    return f"(>{equal} {greater} {smaller})"


def _number(value: float) -> str:
    """Twelve digits leave out the noise of binary arithmetic."""
    return np.format_float_positional(float(f"{value:.12g}") + 0.0, trim="0")


def _bracketed(numbers: tuple[int, ...]) -> str:
    return f"[{','.join(map(str, numbers))}]"
