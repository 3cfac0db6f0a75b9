"""Removing helper variables: those of a 1.0 query that stand for no element of the network.

A helper may take any value that makes the assertions hold. Where an equation defines it, that is its value. Where
assertions bound it from below, and all others only gain if it is smaller, the largest of those bounds is as good as
any value; and likewise from above. Putting that value in keeps exactly the same inputs and outputs as solutions.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import partial, reduce

import numpy as np

from vnnkit.query.forms.affine import LinearTerm, difference
from vnnkit.query.query import Query
from vnnkit.query.transform import replaced, substituted
from vnnkit.query.tree import (
    Compare,
    Formula,
    Table,
    Term,
    Variable,
    conjuncts,
    connectives,
    extreme_of,
    numbered,
    variables,
    walk,
)

# Each round removes the helpers that are defined without others.
_MOST_ROUNDS = 32
_MOST_BOUNDS = 8


def without_helpers(query: Query, names: Collection[str]) -> Query | None:
    """The query without these tensors, or None unless each of their elements can be given its value."""
    is_helper = np.zeros(query.variable_count + 1, bool)
    for tensor in query.tensors:
        is_helper[tensor.span] = tensor.name in names
    helpers = set(np.flatnonzero(is_helper).tolist())
    formulas = [part for formula in conjuncts(query.assertions) for part in _opened(formula, is_helper)]
    for _ in range(_MOST_ROUNDS):
        try:
            values, spent = _by_equations(formulas, helpers) or _by_bounds(formulas, helpers)
        except ValueError:
            return None
        formulas = replaced([formula for formula in formulas if formula not in spent], values)
        helpers -= set(values)
        if not values or not helpers:
            break
    if helpers:
        return None
    [network] = query.networks
    kept = replace(network, tensors=tuple(tensor for tensor in network.tensors if tensor.name not in names))
    smaller = replace(query, networks=numbered([kept]), assertions=tuple(formulas))
    return substituted(smaller, np.cumsum(~is_helper) - 1)


def _opened(formula: Formula, is_helper: np.ndarray) -> Iterator[Formula]:
    """With the comparisons that speak of helpers taken out of their tables."""
    if isinstance(formula, Table) and not formula.disjunctive:
        has_helper = is_helper[formula.left] | is_helper[formula.right]
        yield from map(formula.comparison, np.flatnonzero(has_helper).tolist())
        if not has_helper.all():
            yield formula.take(np.flatnonzero(~has_helper))
    else:
        yield from replaced([formula], {}, lambda table: bool((is_helper[table.left] | is_helper[table.right]).any()))


def _solved_for(helper: int, linear: LinearTerm) -> Term:
    """Its value where the linear term is zero."""
    rest = {variable: factor for variable, factor in linear.coefficients.items() if variable != helper}
    return LinearTerm(rest, linear.constant).scaled(Fraction(-1) / linear.coefficients[helper]).term()


def _by_equations(formulas: Sequence[Formula], helpers: set[int]) -> tuple[dict[int, Term], set[Formula]] | None:
    """Values, none of which uses a helper that gets one, and the equations that they come from."""
    values: dict[int, Term] = {}
    spent: set[Formula] = set()
    used: set[int] = set()
    for formula in formulas:
        if isinstance(formula, Compare) and formula.relation == "==":
            for helper, value in _solutions(formula, helpers):
                own = set(variables(value))
                if own and helper not in own and helper not in used and helper not in values and own.isdisjoint(values):
                    values[helper] = value
                    spent.add(formula)
                    used |= own
                    break
    return (values, spent) if values else None


def _solutions(equation: Compare, helpers: set[int]) -> Iterator[tuple[int, Term]]:
    for side, other in ((equation.left, equation.right), (equation.right, equation.left)):
        if isinstance(side, Variable) and side.index in helpers:
            yield side.index, other
    if (linear := difference(equation)) is not None:
        yield from ((helper, _solved_for(helper, linear)) for helper in linear.coefficients if helper in helpers)


def _by_bounds(formulas: Sequence[Formula], helpers: set[int]) -> tuple[dict[int, Term], set[Formula]]:
    """The sign -1 stands for a comparison that gains if the helper grows, and 1 for one that gains if it shrinks."""
    asserted = set(formulas)
    bounds: dict[tuple[int, int], dict[Formula, Term]] = defaultdict(dict)
    uses: dict[int, set[int]] = defaultdict(set)
    for node in walk(formulas, connectives):
        if not isinstance(node, Compare) or not (own := helpers.intersection(variables(node))):
            continue
        linear = difference(node) if node.relation[0] in "<>" else None
        for helper in own:
            if linear is None or helper not in linear.coefficients:
                uses[helper] |= {-1, 1}
                continue
            sign = 1 if (linear.coefficients[helper] > 0) == (node.relation[0] == "<") else -1
            if node in asserted and len(own) == 1 and node.relation in ("<=", ">="):
                bounds[helper, sign][node] = _solved_for(helper, linear)
            else:
                uses[helper].add(sign)
    values: dict[int, Term] = {}
    spent: set[Formula] = set()
    for (helper, sign), terms in bounds.items():
        # A variable that nothing ties to the network, or that nothing uses, is more likely a misspelt tensor.
        is_tied = any(variables(term) for term in terms.values())
        is_used = uses[helper] or (helper, -sign) in bounds
        if is_tied and is_used and sign not in uses[helper] and helper not in values and len(terms) <= _MOST_BOUNDS:
            values[helper] = reduce(partial(extreme_of, larger=sign < 0), terms.values())
            spent |= set(terms)
    return values, spent
