"""The text of a random query. A 1.0 query keeps to the forms that the competition's tools and scorer read."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vnnkit.conformance.suite.networks import DeclaredTensor
from vnnkit.conformance.suite.systems import FIRST, System
from vnnkit.query.tree import Array, Role


@dataclass(frozen=True)
class LowerLimit:
    """`direction @ row >= limit`, or `>` if strict, for a row of the system."""

    direction: Array
    limit: float
    strict: bool = False


# An `or` of `and`s.
Clause = list[list[LowerLimit]]


def format_random_query(system: System, boxes: Array, clauses: list[Clause], element_type: str) -> str:
    design = system.design
    names = [name for tensor in (*system.free, *system.observed) for name in _elements(tensor, design.version)]
    if design.version == "1.0":
        lines = [f"(declare-const {name} Real)" for name in names]
    else:
        lines = ["(vnnlib-version <2.0>)"]
        lines += [line for network in system.models for line in _declarations(system, network, element_type)]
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
    equalities = [
        f"(== {one} {other})"
        for free, copy in system.equal_inputs()
        for one, other in zip(_elements(free, design.version), _elements(copy, design.version), strict=True)
    ]
    for clause in (bounds, [equalities], *conditions):
        lines += _assertions(clause, design.version)
    return "\n".join(lines) + "\n"


def _elements(tensor: DeclaredTensor, version: str) -> list[str]:
    if version == "1.0":
        return [f"{tensor.variable}_{index}" for index in range(tensor.size)]
    return [f"{tensor.variable}{_bracketed(index)}" for index in np.ndindex(1, *tensor.shape)]


def _declarations(system: System, network: str, element_type: str) -> Iterator[str]:
    yield f"(declare-network {network}"
    if network != FIRST and system.design.partner != "unrelated":
        yield f"    ({system.design.partner}-to {FIRST})"
    for tensor in system.tensors[network]:
        node = f' "{tensor.name}"' if tensor.role is Role.HIDDEN else ""
        shape = _bracketed((1, *tensor.shape))
        yield f"    (declare-{tensor.role.value} {tensor.variable} {element_type} {shape}{node})"
    yield ")"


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
