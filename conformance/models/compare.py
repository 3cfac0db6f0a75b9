"""`compare`: whether a copy of a network behaves like the original."""

import math
from collections.abc import Sequence
from typing import Any

from vnnkit.converters.convert import flat_runner, read_source, regions_of
from vnnkit.converters.equivalence import Comparison, Reference
from vnnkit.converters.source import reading_of
from vnnkit.files import PathLike
from vnnkit.query.query import Query
from vnnkit.query.reading.read import as_query


def compare_models(
    first: Any, second: Any, *, properties: Sequence[PathLike | Query] = (), **reading: Any
) -> Comparison:
    """Inputs and outputs are matched in row-major order. `reading` has the other options of `convert_model`."""
    ours, theirs = (read_source(each, reading_of(each, **reading)) for each in (first, second))
    sizes = [[math.prod(shape) for shape in each.shapes] for each in (ours, theirs)]
    if sizes[0] != sizes[1]:
        return Comparison(False, math.inf, math.inf, 0, f"inputs of the sizes {sizes[0]} against {sizes[1]}")
    regions = regions_of(ours, [as_query(each) for each in properties]) | regions_of(theirs)
    return Reference(ours, regions, str(first)).compare(flat_runner(theirs))
