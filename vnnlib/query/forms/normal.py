"""The disjunctive normal form of formulas, as arrays of inequalities. Nothing is expanded until it is asked for."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass, replace
from fractions import Fraction

import numpy as np

from vnnkit import spec
from vnnkit.diagnostics import past_limit
from vnnkit.query.forms.affine import difference
from vnnkit.query.tree import (
    RELATIONS,
    And,
    Array,
    Compare,
    Formula,
    Node,
    Number,
    Or,
    Statement,
    Table,
    Variable,
    connectives,
    fold,
)

_NONE = np.zeros(0, np.int32)
_FEW = 64
_AT_MOST, _AT_LEAST, _BELOW, _ABOVE, _EQUAL = range(5)
assert RELATIONS[:5] == ("<=", ">=", "<", ">", "==")


@dataclass(frozen=True)
class Ragged:
    """Lists of numbers: list `i` is `items[starts[i]:starts[i + 1]]`."""

    starts: Array
    items: Array

    def __len__(self) -> int:
        return len(self.starts) - 1

    def __getitem__(self, index: int) -> Array:
        return self.items[self.starts[index] : self.starts[index + 1]]

    @staticmethod
    def of_lengths(lengths: Array, items: Array) -> "Ragged":
        return Ragged(np.concatenate([[0], np.cumsum(lengths)]), items)

    def lengths(self) -> Array:
        return np.diff(self.starts)

    def owners(self) -> Array:
        """The list that each item is in."""
        return np.repeat(np.arange(len(self), dtype=np.int32), self.lengths())

    def keep(self, kept: Array) -> "Ragged":
        """The same lists, with only the items marked."""
        positions = np.flatnonzero(kept)
        return Ragged(np.searchsorted(positions, self.starts), self.items[positions])

    def take(self, lists: Array) -> "Ragged":
        lengths = self.lengths()[lists]
        if lengths.sum() > spec.limit("cells"):
            raise past_limit("cells")
        taken = Ragged.of_lengths(lengths, _NONE)
        shifts = np.repeat(self.starts[lists] - taken.starts[:-1], lengths)
        return replace(taken, items=self.items[shifts + np.arange(len(shifts))])

    def crossed(self, other: "Ragged") -> "Ragged":
        """Each list of this followed by each list of the other."""
        count = len(self) * len(other)
        if count > spec.limit("alternatives"):
            raise past_limit("alternatives")
        ours, theirs = np.divmod(np.arange(count), max(len(other), 1))
        # Take our list and theirs in turn, and then join each two neighbours.
        halves = _stacked([self, other]).take(np.column_stack([ours, len(self) + theirs]).ravel())
        return Ragged(halves.starts[::2], halves.items)

    def after(self, common: Array) -> "Ragged":
        """Each list, with these items in front."""
        return _one_list(common).crossed(self) if len(common) else self


def _one_list(items: Array) -> Ragged:
    return Ragged(np.array([0, len(items)]), items)


_ONE_EMPTY_LIST = Ragged(np.zeros(2, np.int64), _NONE)


def _stacked(parts: Sequence[Ragged]) -> Ragged:
    lengths = np.concatenate([_NONE, *(part.lengths() for part in parts)])
    return Ragged.of_lengths(lengths, np.concatenate([_NONE, *(part.items for part in parts)]))


class Inequalities:
    """Numbered inequalities `plus - minus <= bound`, or `<` where `strict`; -1 stands for no variable.

    `bound` is the nearest float. Those of another form are in `general`, and have neither variable.
    """

    def __init__(self, rearrange: bool) -> None:
        self._rearrange = rearrange
        self.count = 0
        self._single: dict[int, Compare] = {}
        self._tables: list[tuple[int, Table, Array | None]] = []
        self.general: dict[int, Compare] = {}

    def add(self, comparison: Compare) -> Array:
        """The inequalities of a comparison: two for `==` and `!=`."""
        relation, left, right = comparison.relation, comparison.left, comparison.right
        sides = []
        if relation not in (">", ">="):
            sides.append((left, right))
        if relation not in ("<", "<="):
            sides.append((right, left))
        below = "<" if relation in ("<", ">", "!=") else "<="
        first = self.count
        for smaller, larger in sides:
            self._single[self.count] = Compare(below, smaller, larger, comparison.at)
            self.count += 1
        return np.arange(first, self.count, dtype=np.int32)

    def add_table(self, table: Table) -> Ragged:
        """The inequalities of each of its conjunctions. `rows` repeats each equality, and is None without any."""
        starts, rows = table.starts, None
        if (table.relation == _EQUAL).any():
            rows = np.repeat(np.arange(len(table.left)), 1 + (table.relation == _EQUAL))
            starts = np.searchsorted(rows, starts)
        self._tables.append((self.count, table, rows))
        self.count += int(starts[-1])
        return Ragged(starts, np.arange(self.count - starts[-1], self.count, dtype=np.int32))

    def finish(self) -> None:
        """Fill the arrays, once all inequalities are added."""
        self.plus, self.minus = np.full((2, self.count), -1, np.int32)
        self.bound, self.strict = np.zeros(self.count), np.zeros(self.count, bool)
        for first, table, rows in self._tables:
            picked = slice(None) if rows is None else rows
            relation, left, right, value = (c[picked] for c in (table.relation, table.left, table.right, table.value))
            is_mirrored = (relation == _AT_LEAST) | (relation == _ABOVE)
            if rows is not None:
                is_mirrored[1:] |= rows[1:] == rows[:-1]  # The second half of an equality.
            span = slice(first, first + len(relation))
            self.plus[span] = np.where(is_mirrored, right, left)
            self.minus[span] = np.where(is_mirrored, left, right)
            self.bound[span] = np.where(is_mirrored, -value, value) + 0.0  # Adding zero turns -0.0 into 0.0.
            self.strict[span] = (relation == _BELOW) | (relation == _ABOVE)
        for number, comparison in self._single.items():
            self.strict[number] = comparison.relation == "<"
            if (simple := self._simplify(comparison)) is None:
                self.general[number] = comparison
            else:
                self.plus[number], self.minus[number], self.bound[number] = simple

    def _simplify(self, comparison: Compare) -> tuple[int, int, float] | None:
        """Its `plus`, `minus` and `bound`, if it has that form."""
        match comparison.left, comparison.right:
            case Variable(plus), Number(value):
                return plus, -1, float(value)
            case Number(value), Variable(minus):
                return -1, minus, float(-value)
            case Variable(plus), Variable(minus):
                return plus, minus, 0.0
        try:
            linear = difference(comparison) if self._rearrange else None
            if linear is None or len(linear.coefficients) != 1:
                return None
            [(variable, coefficient)] = linear.coefficients.items()
            bound = float(-linear.constant / abs(coefficient))
        except (ValueError, OverflowError):
            return None
        return (variable, -1, bound) if coefficient > 0 else (-1, variable, bound)

    def exact_bound(self, number: int) -> Fraction:
        """Of an inequality that is not general."""
        if min(self.plus[number], self.minus[number]) >= 0:
            return Fraction(0)
        linear = difference(self.exact(number))
        assert linear is not None
        variable = max(self.plus[number], self.minus[number])
        value = -linear.constant / linear.coefficients[variable]
        return value if self.plus[number] >= 0 else -value

    def ceilings(self) -> tuple[Array, Array]:
        """Floats that are at least the exact bounds, and which of them are known to equal those."""
        known = self.bound == 0
        # Roundings and equalities jump at these values, so that one float more would change the answer.
        for first, table, rows in self._tables:
            halves = table.holds_exact_halves()[slice(None) if rows is None else rows]
            known[first : first + len(halves)] |= halves
        for number in range(self.count) if self.count <= _FEW else self._single:
            if number not in self.general:
                known[number] = self.exact_bound(number) == self.bound[number].item()
        return np.where(known, self.bound, np.nextafter(self.bound, np.inf)), known

    def exact(self, number: int) -> Compare:
        """The comparison that an inequality comes from. Half of an equality gives the whole."""
        if number in self._single:
            return self._single[number]
        first, table, rows = self._tables[bisect_right(self._tables, number, key=lambda entry: entry[0]) - 1]
        return table.comparison(number - first if rows is None else rows[number - first])


@dataclass(frozen=True)
class NormalForm:
    """Holds where all of `common` do, and all of one list of `alternatives`."""

    inequalities: Inequalities
    common: Array
    alternatives: Ragged


def count_alternatives(formula: Formula, done: dict[Node, int] | None = None) -> int:
    """The size of the normal form, or just past the limit if it is larger."""
    ceiling = spec.limit("alternatives") + 1

    def combine(node: Formula, parts: list[int]) -> int:
        if isinstance(node, Compare):
            return 2 if node.relation == "!=" else 1
        if isinstance(node, Table):
            return len(node.starts) - 1 if node.disjunctive else 1
        if isinstance(node, Or):
            return min(ceiling, sum(parts))
        count = 1
        for part in parts:
            count = min(ceiling, count * part)
        return count

    return fold(formula, combine, connectives, done)


def normal_form(query: Statement, formulas: Sequence[Formula], rearrange: bool = True) -> NormalForm:
    """`rearrange` solves a comparison of one variable for it, which keeps its meaning only over the reals."""
    root = And(tuple(formulas))
    if count_alternatives(root) > spec.limit("alternatives"):
        raise past_limit("alternatives", query.source.name)
    inequalities = Inequalities(rearrange)

    def combine(node: Formula, parts: list[tuple[Array, Ragged]]) -> tuple[Array, Ragged]:
        """The node's common inequalities, and its alternatives."""
        if isinstance(node, Compare):
            numbers = inequalities.add(node)
            return (_NONE, Ragged(np.arange(3), numbers)) if node.relation == "!=" else (numbers, _ONE_EMPTY_LIST)
        if isinstance(node, Table):
            groups = inequalities.add_table(node)
            return (_NONE, groups) if node.disjunctive else (groups.items, _ONE_EMPTY_LIST)
        if isinstance(node, Or):
            lists = [_one_list(common) if own is _ONE_EMPTY_LIST else own.after(common) for common, own in parts]
            return _NONE, _stacked(lists)
        product = _ONE_EMPTY_LIST
        for _, factor in parts:
            if factor is not _ONE_EMPTY_LIST:
                product = factor if product is _ONE_EMPTY_LIST else product.crossed(factor)
        common = np.concatenate([_NONE, *(common for common, _ in parts)])
        # Shared formulas repeat their inequalities, and would double the list at every level.
        return np.unique(common) if len(common) > inequalities.count else common, product

    common, alternatives = fold(root, combine, connectives)
    inequalities.finish()
    return NormalForm(inequalities, common, alternatives)
