"""The form that VNN-COMP tools share: boxes, each with its alternatives on the outputs."""

import numpy as np

from vnnkit.files import PathLike
from vnnkit.query.forms.linear import linear_form
from vnnkit.query.reading.read import as_query
from vnnkit.query.tree import Array


def read_vnnlib_simple(
    vnnlib_filename: PathLike, num_inputs: int, num_outputs: int
) -> list[tuple[list[list[float]], list[tuple[Array, Array]]]]:
    """Pairs of a box, as `[lower, upper]` for each input, and its alternatives `(mat, rhs)`: `mat @ y <= rhs`.

    This is the form that VNN-COMP tools share. Empty boxes are left out; what it cannot hold is refused.
    """
    query = as_query(vnnlib_filename)
    form = linear_form(query)
    boxes, empty = form.boxes, form.boxes.empty()
    refusals = {
        "several networks, or hidden tensors": len(query.networks) > 1 or any(t.onnx_name for t in query.tensors),
        "a strict comparison": form.strict.any() or boxes.lower_strict.any() or boxes.upper_strict.any(),
        "a condition on inputs that is not a bound": (form.variables < form.input_count).any(),
        "an unbounded input": not np.isfinite(boxes.upper - boxes.lower)[~empty].all(),
    }
    for what, present in refusals.items():
        if present:
            raise query.source.error("unsupported", None, f"the simple form cannot hold {what}", "use linear_form()")
    if (form.input_count, form.output_count) != (num_inputs, num_outputs):
        counts = f"{form.input_count} inputs and {form.output_count} outputs, not {num_inputs} and {num_outputs}"
        raise query.source.error("count-mismatch", None, f"the query declares {counts}")
    merged: dict[bytes, tuple[list[list[float]], list[tuple[Array, Array]]]] = {}
    for index in np.flatnonzero(~empty[form.box_of]).tolist():
        each = form[index]
        box = np.column_stack([each.lower, each.upper])
        if (key := box.tobytes()) not in merged:
            merged[key] = (box.tolist(), [])
        merged[key][1].append((each.output_matrix.copy(), each.rhs))
    return list(merged.values())
