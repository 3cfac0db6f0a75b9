"""A query's alternatives as arrays, for the authors of tools."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from vnnkit import spec
from vnnkit.diagnostics import past_limit
from vnnkit.query.forms.affine import LinearTerm, difference
from vnnkit.query.forms.normal import NormalForm, Ragged, normal_form
from vnnkit.query.tree import Array, Compare, Statement


@dataclass(frozen=True)
class Boxes:
    """Input boxes, one a row, which alternatives may share. A missing bound is infinite."""

    lower: Array
    upper: Array
    lower_strict: Array
    upper_strict: Array

    def empty(self) -> Array:
        """Which boxes hold no point, to the precision of a float."""
        touching = (self.lower == self.upper) & (self.lower_strict | self.upper_strict)
        return np.asarray(((self.lower > self.upper) | touching).any(axis=1))


def split_boxes(form: NormalForm, input_count: int, is_free: Array | None = None) -> tuple[Boxes, Array, Ragged]:
    """The boxes, the box of each alternative, and each alternative's other inequalities.

    With `is_free`, the boxes bound only those inputs.
    """
    inequalities = form.inequalities
    variable = np.maximum(inequalities.plus, inequalities.minus)
    is_bound = (np.minimum(inequalities.plus, inequalities.minus) < 0) & (variable >= 0) & (variable < input_count)
    if is_free is not None and not is_free.all():
        is_bound[is_bound] = is_free[variable[is_bound]]
    common = is_bound[form.common]
    own = is_bound[form.alternatives.items]
    bounds = form.alternatives.keep(own)
    boxed = bounds.lengths() > 0
    # Alternatives without bounds of their own share box 0.
    first_own_box = 0 if boxed.all() else 1
    box_of = np.where(boxed, first_own_box + np.cumsum(boxed) - 1, 0)
    count = first_own_box + int(boxed.sum())
    if count * input_count > spec.limit("cells"):
        raise past_limit("cells")

    def tighten(limits: Array, strict: Array, boxes: Array | int, numbers: Array) -> None:
        """Each box holds its negated lower bounds, then its upper bounds."""
        is_upper = inequalities.plus[numbers] >= 0
        cells = (2 * boxes + is_upper) * input_count + variable[numbers]
        bound, limits, strict = inequalities.bound[numbers], limits.reshape(-1), strict.reshape(-1)
        # A limit is strict if one of the tightest bounds on it is.
        strict[cells[bound < limits[cells]]] = False
        np.minimum.at(limits, cells, bound)
        if (picked := inequalities.strict[numbers]).any():
            strict[cells[picked & (bound == limits[cells])]] = True

    limits, strict = np.full((1, 2, input_count), np.inf), np.zeros((1, 2, input_count), bool)
    tighten(limits, strict, 0, form.common[common])
    limits, strict = np.repeat(limits, count, axis=0), np.repeat(strict, count, axis=0)
    tighten(limits, strict, np.repeat(box_of.astype(np.int32), bounds.lengths()), bounds.items)
    boxes = Boxes(0.0 - limits[:, 0], limits[:, 1], strict[:, 0], strict[:, 1])
    return boxes, box_of, form.alternatives.keep(~own).after(form.common[~common])


@dataclass(frozen=True)
class Alternative:
    """`lower <= x <= upper` and `input_matrix @ x + output_matrix @ y <= rhs`, with `<` where marked strict.

    `x` is all inputs and `y` all other tensors, flattened in the order of declaration.
    """

    lower: Array
    upper: Array
    lower_strict: Array
    upper_strict: Array
    input_matrix: Array
    output_matrix: Array
    rhs: Array
    strict: Array


@dataclass(frozen=True)
class LinearForm:
    """The query holds where some alternative does. Index or iterate for dense arrays.

    In bulk: alternative `a` has box `box_of[a]` and rows `row_starts[a]` to `row_starts[a + 1]`. Row `r` has the
    entries `entry_starts[r]` to `entry_starts[r + 1]` of `variables` and `coefficients`. Numbers are rounded to floats.
    """

    input_count: int
    output_count: int
    boxes: Boxes
    box_of: Array
    row_starts: Array
    entry_starts: Array
    variables: Array
    coefficients: Array
    rhs: Array
    strict: Array

    def __len__(self) -> int:
        return len(self.box_of)

    def __iter__(self) -> Iterator[Alternative]:
        return map(self.__getitem__, range(len(self)))

    def __getitem__(self, index: int) -> Alternative:
        index = range(len(self))[index]
        first, last = self.row_starts[index : index + 2]
        starts = self.entry_starts[first : last + 1]
        entries = slice(starts[0], starts[-1])
        matrix = np.zeros((last - first, self.input_count + self.output_count))
        rows = np.repeat(np.arange(last - first), np.diff(starts))
        np.add.at(matrix, (rows, self.variables[entries]), self.coefficients[entries])
        box, boxes = self.box_of[index], self.boxes
        return Alternative(
            **{name: side[box] for name, side in vars(boxes).items()},
            input_matrix=matrix[:, : self.input_count],
            output_matrix=matrix[:, self.input_count :],
            rhs=self.rhs[first:last],
            strict=self.strict[first:last],
        )


def linear_form(query: Statement) -> LinearForm:
    form = normal_form(query, query.assertions)
    boxes, box_of, rows = split_boxes(form, query.input_count)
    inequalities = form.inequalities
    # A plain row has up to two entries, and a general one none yet.
    pairs = np.column_stack([inequalities.plus[rows.items], inequalities.minus[rows.items]])
    is_entry = pairs >= 0
    variables = [pairs[is_entry]]
    coefficients = [np.broadcast_to([1.0, -1.0], pairs.shape)[is_entry]]
    lengths, rhs = is_entry.sum(axis=1), inequalities.bound[rows.items]
    entries = Ragged.of_lengths(lengths, np.arange(len(variables[0])))
    if inequalities.general:
        # Each general inequality's entries are stored once, after the plain ones, and its rows point to them.
        terms = [_linear_term(query, comparison) for comparison in inequalities.general.values()]
        variables += [np.array(list(term.coefficients), np.int32) for term in terms]
        coefficients += [np.array([float(c) for c in term.coefficients.values()]) for term in terms]
        is_general = lengths == 0
        position = np.searchsorted(list(inequalities.general), rows.items)
        rhs[is_general] = np.array([float(-term.constant) for term in terms])[position[is_general]]
        lengths = np.concatenate([lengths, [len(term.coefficients) for term in terms]])
        stored = Ragged.of_lengths(lengths, np.arange(lengths.sum()))
        entries = stored.take(np.where(is_general, len(pairs) + position, np.arange(len(pairs))))
    return LinearForm(
        input_count=query.input_count,
        output_count=query.variable_count - query.input_count,
        boxes=boxes,
        box_of=box_of,
        row_starts=rows.starts,
        entry_starts=entries.starts,
        variables=np.concatenate(variables)[entries.items],
        coefficients=np.concatenate(coefficients)[entries.items],
        rhs=rhs,
        strict=inequalities.strict[rows.items],
    )


def _linear_term(query: Statement, comparison: Compare) -> LinearTerm:
    try:
        term = difference(comparison)
    except ValueError as fault:
        raise query.source.error("unsupported", comparison.at, str(fault)) from None
    if term is None:
        raise query.source.error("unsupported", comparison.at, "a product of variables has no linear form")
    return term
