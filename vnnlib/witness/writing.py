"""Writing a witness for another tool's solution."""

from collections.abc import Mapping

import numpy as np
from numpy.typing import ArrayLike

from vnnkit.diagnostics import VnnkitError, errors
from vnnkit.files import PathLike
from vnnkit.instance import Networks, open_instance
from vnnkit.query.query import Query
from vnnkit.witness.formats import format_assignment
from vnnkit.witness.judge import judge


def format_witness(inputs: Mapping[str, ArrayLike], query: PathLike | Query, networks: Networks) -> str:
    """The text that follows `sat`, in the query's version, with the inputs rounded and the outputs replayed.

    Raises VnnkitError unless the competition's scorer would accept it.
    """
    instance = open_instance(query, networks)
    validation = judge(instance, {name: np.asarray(values) for name, values in inputs.items()})
    if not validation.ok:
        raise VnnkitError(*errors(validation.findings))
    return format_assignment(instance.query, validation.values)
