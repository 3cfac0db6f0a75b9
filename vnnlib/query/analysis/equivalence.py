"""Whether two queries allow the same values, whatever their names, shapes and element types."""

from functools import cache

import numpy as np

from vnnkit.diagnostics import VnnkitError
from vnnkit.query.query import Query
from vnnkit.query.transform import negation
from vnnkit.query.tree import And, Or

_SECONDS_FOR_Z3 = 10.0
_MOST_FOR_Z3 = 5000


def same_meaning(first: Query, second: Query) -> bool | None:
    """Numbers with the same nearest float64 count as equal. None if it cannot be decided quickly."""
    if (first.input_count, first.variable_count) != (second.input_count, second.variable_count):
        return False
    ours, theirs = _alternatives(first), _alternatives(second)
    if ours is not None and theirs is not None:
        if ours == theirs:
            return True
        if first.variable_count > _MOST_FOR_Z3:
            # Each alternative limits inputs and outputs apart, so another box is another set.
            return False if {box for box, _ in ours} != {box for box, _ in theirs} else None
    from vnnkit.query.analysis.smt import Smt

    smt = Smt()
    left, right = And(first.assertions), And(second.assertions)
    differ = Or((And((left, negation(right))), And((negation(left), right))))
    variable = cache(lambda index: smt.unknown(f"v{index}"))
    solvable, _ = smt.solve([smt.formula(differ, variable)], _SECONDS_FOR_Z3)
    return None if solvable is None else not solvable


def _alternatives(query: Query) -> set[tuple[int, frozenset[object]]] | None:
    """Each as the hash of its box and the set of its rows, so that no order matters."""
    try:
        form = query.linear_form()
    except VnnkitError:
        return None
    boxes = form.boxes
    sides = np.hstack([boxes.lower + 0.0, boxes.upper + 0.0, boxes.lower_strict, boxes.upper_strict])
    keys, empty = [hash(side.tobytes()) for side in sides], boxes.empty()
    entries = list(zip(form.variables.tolist(), form.coefficients.tolist(), strict=True))
    ends = zip(form.entry_starts[:-1], form.entry_starts[1:], form.rhs.tolist(), form.strict.tolist(), strict=True)
    rows = [(frozenset(entries[start:end]), limit, strict) for start, end, limit, strict in ends]
    spans = zip(form.box_of, form.row_starts[:-1], form.row_starts[1:], strict=True)
    return {(keys[box], frozenset(rows[start:end])) for box, start, end in spans if not empty[box]}
