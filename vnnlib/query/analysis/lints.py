"""Warnings about queries that are valid, but probably not what their author meant."""

from collections.abc import Iterator, Sequence
from fractions import Fraction

import numpy as np

from vnnkit.diagnostics import Finding, VnnkitError
from vnnkit.query.analysis.equalities import stages
from vnnkit.query.analysis.region import contradictory, implied_box, linear_rows, plain_hull
from vnnkit.query.forms.normal import count_alternatives
from vnnkit.query.printer import element_names
from vnnkit.query.query import Query
from vnnkit.query.transform import split_conditions
from vnnkit.query.tree import Array, Compare, Formula, Table

_MOST_ROWS = 2000
# A controller with a handful of actions is often asked never to choose one of them.
_FEW_CLASSES = 5


def lints(query: Query, suspect_safe_region: bool = True) -> Iterator[Finding]:
    try:
        hull = plain_hull(query)
    except VnnkitError:
        return
    if hull is None or (query.is_real and contradictory(query)):
        yield query.source.finding("empty-region", None, "no input meets the conditions, so the answer is `unsat`")
    else:
        yield from _unbounded_input(query, *implied_box(query, *hull))
    _, on_outputs = split_conditions(query)
    if not on_outputs:
        yield query.source.finding("no-output-condition", None, "no assertion mentions an output")
    elif suspect_safe_region:
        yield from _safe_region(query, _conjunction(on_outputs))


def _unbounded_input(query: Query, lower: Array, upper: Array) -> Iterator[Finding]:
    unbounded = np.flatnonzero(~np.isfinite(upper - lower))
    if len(unbounded):
        # An input that is carried from another network needs no bounds of its own.
        unbounded = np.setdiff1d(unbounded, [variable for stage in stages(query) for variable in stage.carried])
    if not len(unbounded):
        return
    first = int(unbounded[0])
    tensor = query.tensor_of(first)
    name = element_names(tensor, query.generation)[first - tensor.start]
    side = "lower" if np.isinf(lower[first]) else "upper"
    others = f", like {len(unbounded) - 1} other inputs" if len(unbounded) > 1 else ""
    yield query.source.finding("unbounded-input", tensor.at, f"{name} has no {side} bound{others}")


def _safe_region(query: Query, comparisons: list[Compare]) -> Iterator[Finding]:
    if comparisons and (sign := _sign_of_safety(query, comparisons)):
        message = f"this seems to state the safe region: {sign}"
        hint = "a query states what must not happen; if this one states what must hold, use --safe-region"
        yield query.source.finding("safe-region", comparisons[0].at or None, message, hint)


def _conjunction(formulas: Sequence[Formula]) -> list[Compare]:
    """The comparisons, if there are few and no alternatives."""
    rows: list[Compare] = []
    for formula in formulas:
        if isinstance(formula, Compare):
            rows.append(formula)
        elif isinstance(formula, Table) and count_alternatives(formula) == 1 and len(formula.left) <= _MOST_ROWS:
            rows += map(formula.comparison, range(len(formula.left)))
        else:
            return []
    return rows if len(rows) <= _MOST_ROWS else []


def _sign_of_safety(query: Query, comparisons: list[Compare]) -> str | None:
    """What makes these conditions on outputs look like a goal. Each is read as `terms <= limit`, scaled alike."""
    limits: dict[frozenset[tuple[int, Fraction]], Fraction] = {}
    for comparison in comparisons:
        if len(rows := linear_rows(comparison)) != 1 or not rows[0].coefficients:
            return None
        row = rows[0].scaled(1 / max(map(abs, rows[0].coefficients.values())))
        limits[frozenset(row.coefficients.items())] = -row.constant
    opposites = {terms: frozenset((index, -factor) for index, factor in terms) for terms in limits}
    if all(opposites[terms] in limits and limits[terms] + limits[opposites[terms]] > 0 for terms in limits):
        return "it keeps outputs within a band"
    greater_sides = {index for terms in limits for index, factor in terms if factor < 0}
    are_pairs = all(len(terms) == 2 and not limit for terms, limit in limits.items())
    if are_pairs and len(greater_sides) == 1:
        class_count = query.tensor_of(greater_sides.pop()).size
        if class_count > _FEW_CLASSES and len(limits) == class_count - 1:
            return "it keeps one class above all others"
    return None
