"""What a query's conditions on inputs imply: a box around its inputs, or that there are none."""

import math
from collections.abc import Sequence
from fractions import Fraction
from functools import cache
from typing import Any

import numpy as np

from vnnkit.query.forms.affine import LinearTerm, difference
from vnnkit.query.forms.balls import norm_bound
from vnnkit.query.forms.linear import split_boxes
from vnnkit.query.forms.normal import count_alternatives, normal_form
from vnnkit.query.query import Query
from vnnkit.query.transform import split_conditions
from vnnkit.query.tree import Array, Compare, Formula, Node, Table, conjuncts, connectives, variables, walk

_MOST_ALTERNATIVES = 200_000
_MOST_FOR_Z3 = 500
# z3 is slow on a larger ball, whose centre nearly always shows that it is not empty.
_MOST_IN_A_BALL = 4
_SECONDS_FOR_Z3 = 2.0


def affordable(formulas: Sequence[Formula], most: int) -> tuple[list[Formula], list[Formula]]:
    """Conjuncts whose normal form together has at most that many alternatives, and the others.

    One long list of conjunctions is always affordable: its normal form is no larger than its text.
    """
    taken: list[Formula] = []
    left: list[Formula] = []
    product, counts = 1, dict[Node, int]()
    for formula in sorted(conjuncts(formulas), key=lambda formula: not isinstance(formula, Table)):
        count = count_alternatives(formula, counts)
        is_flat = product == 1 and (isinstance(formula, Table) or count <= len(getattr(formula, "operands", ())))
        if count <= 1 or product * count <= most or is_flat:
            taken.append(formula)
            product *= count
        else:
            left.append(formula)
    return taken, left


def plain_hull(query: Query) -> tuple[Array, Array] | None:
    """The box around the plain bounds on inputs, as the nearest floats, or None if they leave no input."""
    taken, left = affordable(query.assertions, min(_MOST_ALTERNATIVES, 10_000_000 // max(query.input_count, 1)))
    lower, upper = np.full(query.input_count, -np.inf), np.full(query.input_count, np.inf)
    # Each formula that was left out can still narrow the box by itself.
    alone = [affordable([formula], _MOST_ALTERNATIVES)[0] for formula in left[:_MOST_FOR_Z3]]
    for formulas in [taken, *alone]:
        boxes, box_of, _ = split_boxes(normal_form(query, formulas, query.is_real), query.input_count)
        used = np.zeros(len(boxes.lower), bool)
        used[box_of] = True
        used &= ~boxes.empty()
        lower = np.maximum(lower, boxes.lower[used].min(axis=0, initial=np.inf))
        upper = np.minimum(upper, boxes.upper[used].max(axis=0, initial=-np.inf))
    return None if (lower > upper).any() else (lower, upper)


def implied_box(query: Query, lower: Array, upper: Array) -> tuple[Array, Array]:
    """Proved bounds for the inputs that these proved ones leave unbounded, reading arithmetic as exact."""
    lower, upper = lower.copy(), upper.copy()
    if np.isfinite(upper - lower).all():
        return lower, upper
    conditions = split_conditions(query)[0]
    rows = [row for formula in conditions for row in linear_rows(formula)]
    while any([_propagate(row, lower, upper) for row in rows]):  # noqa: C419 (every row, in each round)
        pass
    if not np.isfinite(upper - lower).all() and _suits_z3(conditions):
        smt, facts, variable = _for_z3(conditions)
        for index in np.flatnonzero(~np.isfinite(upper - lower)).tolist():
            most = smt.highest(facts, variable(index), _SECONDS_FOR_Z3)
            most_of_negative = smt.highest(facts, -variable(index), _SECONDS_FOR_Z3)
            if most is None or most_of_negative is None:
                break
            lower[index] = max(lower[index], -_float_above(most_of_negative))
            upper[index] = min(upper[index], _float_above(most))
    return lower, upper


def contradictory(query: Query) -> bool:
    """Whether conditions on inputs that are more than plain bounds are proved, in exact arithmetic, to leave none."""
    conditions = split_conditions(query)[0]
    if not _suits_z3(conditions):
        return False
    smt, facts, _ = _for_z3(conditions)
    return smt.solve(facts, _SECONDS_FOR_Z3)[0] is False


def _suits_z3(conditions: Sequence[Formula]) -> bool:
    """Whether the conditions are few, and relate inputs to each other."""
    nodes = list(walk(conditions, connectives))
    tables = [node for node in nodes if isinstance(node, Table)]
    comparisons = [node for node in nodes if isinstance(node, Compare)]
    if any(len(bound.variables) > _MOST_IN_A_BALL for bound in map(norm_bound, comparisons) if bound):
        return False
    if len(comparisons) + sum(len(table.left) for table in tables) > _MOST_FOR_Z3:
        return False
    in_tables = any((table.right >= 0).any() for table in tables)
    return in_tables or any(len(variables(comparison)) > 1 for comparison in comparisons)


def _for_z3(conditions: Sequence[Formula]) -> tuple[Any, list[Any], Any]:
    from vnnkit.query.analysis.smt import Smt

    smt = Smt()
    variable = cache(lambda index: smt.unknown(f"x{index}"))
    return smt, [smt.formula(formula, variable) for formula in conditions], variable


def linear_rows(formula: Formula) -> list[LinearTerm]:
    """Terms that the formula keeps at or below zero."""
    if isinstance(formula, Table) and not formula.disjunctive:
        between_variables = map(formula.comparison, np.flatnonzero(formula.right >= 0).tolist())
        return [row for comparison in between_variables for row in linear_rows(comparison)]
    if not isinstance(formula, Compare):
        return []
    try:
        linear = difference(formula)
    except ValueError:
        return []
    if linear is None:
        return []
    signs = {"<": [1], ">": [-1], "=": [1, -1], "!": []}[formula.relation[0]]
    return [linear.scaled(Fraction(sign)) for sign in signs]


def _propagate(row: LinearTerm, lower: Array, upper: Array) -> bool:
    """Fill in missing bounds from `row <= 0`, and return whether any was.

    `factor * x <= -rest`, where `rest` is the least value of the row's other terms. `ends` has the bound at which each
    term is least, so at most one of those may be missing.
    """
    ends = {index: (lower if factor > 0 else upper)[index] for index, factor in row.coefficients.items()}
    unbounded = [index for index, end in ends.items() if math.isinf(end)]
    if len(unbounded) > 1:
        return False
    least = row.constant + sum(row.coefficients[i] * Fraction(end) for i, end in ends.items() if i not in unbounded)
    changed = False
    for index in unbounded or ends:
        factor = row.coefficients[index]
        side = upper if factor > 0 else lower
        if math.isinf(side[index]):
            rest = least if unbounded else least - factor * Fraction(ends[index])
            limit = _float_above(-rest / abs(factor))
            side[index] = limit if factor > 0 else -limit
            changed |= math.isfinite(side[index])
    return changed


def _float_above(value: Fraction) -> float:
    if abs(value) > 1e300:
        return math.inf if value > 0 else -1e300
    return float(value) if float(value) >= value else math.nextafter(float(value), math.inf)
