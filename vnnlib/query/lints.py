"""Warnings about queries that are valid, but probably not what their author meant."""

from collections.abc import Iterator

import numpy as np

from vnnkit.diagnostics import Finding, VnnkitError
from vnnkit.query.printer import element_names
from vnnkit.query.region import contradictory, implied_box, plain_hull
from vnnkit.query.transform import split_conditions
from vnnkit.query.tree import Query


def lints(query: Query, suspect_safe_region: bool = True) -> Iterator[Finding]:
    try:
        hull = plain_hull(query)
    except VnnkitError:
        return
    if hull is None or (query.is_real and contradictory(query)):
        yield query.source.finding("empty-region", None, "no input meets the conditions, so the answer is `unsat`")
    else:
        lower, upper = implied_box(query, *hull)
        if len(unbounded := np.flatnonzero(~np.isfinite(upper - lower))):
            tensor = query.tensor_of(int(unbounded[0]))
            name = element_names(tensor, query.generation)[unbounded[0] - tensor.start]
            others = f", like {len(unbounded) - 1} other inputs" * (len(unbounded) > 1)
            side = "lower" if np.isinf(lower[unbounded[0]]) else "upper"
            yield query.source.finding("unbounded-input", tensor.at, f"{name} has no {side} bound{others}")
    if not split_conditions(query)[1]:
        yield query.source.finding("no-output-condition", None, "no assertion mentions an output")
