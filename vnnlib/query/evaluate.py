"""Evaluating a query's own tree at a point, by the rules of the VNN-COMP 2026 scorer.

1.0: a plain bound on an input is compared in that input's type, and other plain comparisons in float64.
The scorer reads nothing else, so the rest is exact. Any comparison of inputs alone gets the tolerance.
2.x: everything is evaluated in the type of its tensors. Only assertions on inputs alone get the tolerance.
"""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from fractions import Fraction
from functools import partial
from typing import Any

import numpy as np

from vnnkit.query.query import Query
from vnnkit.query.tree import (
    MIRRORED,
    RELATIONS,
    And,
    Arithmetic,
    Array,
    Compare,
    Formula,
    Node,
    Number,
    Table,
    Term,
    Variable,
    connectives,
    fold,
    highest_variable,
)

_WITH_SLACK: dict[str, Callable[[Any, Any, Any], Any]] = {
    "<=": lambda a, b, slack: a <= b + slack,
    ">=": lambda a, b, slack: a >= b - slack,
    "<": lambda a, b, slack: a < b + slack,
    ">": lambda a, b, slack: a > b - slack,
    "==": lambda a, b, slack: (a == b) | (abs(a - b) <= slack),
    "!=": lambda a, b, slack: abs(a - b) > slack,
}
_LARGEST_EXACT_BITS = 1 << 20


@dataclass(frozen=True)
class Failure:
    """The comparison that makes an assertion fail, and by how much. Of alternatives, the one that comes closest."""

    comparison: Compare | None
    margin: float
    at: int | None


class Evaluation:
    """`values` has an array for each tensor, in the type that the model gives it."""

    def __init__(self, query: Query, values: Mapping[str, Array], tolerance: float = 0.0) -> None:
        self._query, self._tolerance = query, tolerance
        self._arrays = {name: np.ravel(array) for name, array in values.items()}
        with np.errstate(all="ignore"):
            self._flat = np.concatenate([self._arrays[t.name].astype(np.float64) for t in query.numbered_tensors])
        self._highest: dict[Node, int] = {}
        self._terms: dict[Node, Any] = {}
        self._done: dict[bool, dict[Node, Failure | None]] = {False: {}, True: {}}

    def failures(self) -> Iterator[Failure]:
        """One for each failing assertion; of a run of plain assertions, for its first."""
        for formula in self._query.assertions:
            if (failure := self.failure(formula, is_assertion=True)) is not None:
                yield failure

    def holds(self) -> bool:
        return next(self.failures(), None) is None

    def failure(self, formula: Formula, is_assertion: bool = False) -> Failure | None:
        with np.errstate(all="ignore"):
            if is_assertion and isinstance(formula, Table) and not formula.disjunctive:
                on_inputs = np.maximum.reduceat(formula.highest_variables(), formula.starts[:-1])
                return self._table(formula, np.repeat(on_inputs < self._query.input_count, np.diff(formula.starts)))
            lenient = bool(self._tolerance) and self._on_inputs(formula)
            return fold(formula, partial(self._combine, lenient=lenient), connectives, self._done[lenient])

    def value(self, term: Term) -> float:
        """Of a term of a 2.x query."""
        with np.errstate(all="ignore"):
            return float(fold(term, self._typed, done=self._terms))

    def _on_inputs(self, node: Node) -> bool:
        return 0 <= highest_variable(node, self._highest) < self._query.input_count

    def _combine(self, node: Formula, parts: list[Failure | None], lenient: bool) -> Failure | None:
        if isinstance(node, Table):
            return self._table(node, np.full(len(node.left), lenient))
        if isinstance(node, Compare):
            return self._comparison(node, lenient)
        failed = [part for part in parts if part is not None]
        if isinstance(node, And):
            return max(failed, key=operator.attrgetter("margin"), default=None)
        if len(failed) < len(parts):
            return None
        return min(failed, key=operator.attrgetter("margin"), default=Failure(None, math.inf, node.at))

    def _scalar(self, variable: int) -> Any:
        tensor = self._query.tensor_of(variable)
        return self._arrays[tensor.name][variable - tensor.start]

    def _comparison(self, node: Compare, lenient: bool) -> Failure | None:
        relation, sides = node.relation, (node.left, node.right)
        slack: Any = self._tolerance if lenient else 0
        if self._query.generation == 2:
            left, right = (fold(side, self._typed, done=self._terms) for side in sides)
        else:
            on_inputs = self._on_inputs(node)
            slack = self._tolerance if on_inputs else 0
            if isinstance(sides[0], Number):
                relation, sides = MIRRORED[relation], sides[::-1]
            if isinstance(sides[0], Variable) and not isinstance(sides[1], Arithmetic):
                left, right = (self._typed(side, []) for side in sides)
                if not on_inputs or isinstance(sides[1], Variable) or not isinstance(left, np.floating):
                    left, right = float(left), float(right)
            else:
                try:
                    left, right = (fold(side, self._exact, done=self._terms) for side in sides)
                except (ValueError, OverflowError):
                    return Failure(node, math.inf, node.at)
                slack = Fraction(slack)
        if _WITH_SLACK[relation](left, right, slack):
            return None
        margin = abs(left - right) if isinstance(left, Fraction) else abs(float(left) - float(right))
        return Failure(node, float(margin) if margin < 1e308 else math.inf, node.at)

    def _typed(self, node: Term, operands: list[Any]) -> Any:
        """A Python float takes the type of the NumPy scalar that it meets."""
        if isinstance(node, Variable):
            value = self._scalar(node.index)
            return value if isinstance(value, np.floating) else int(value)
        if isinstance(node, Number):
            return float(node.value)
        return calculate(node.operator, operands)

    def _exact(self, node: Term, operands: list[Fraction]) -> Fraction:
        if isinstance(node, Variable):
            return Fraction(self._flat[node.index])
        value = node.value if isinstance(node, Number) else calculate(node.operator, operands)
        if max(value.numerator.bit_length(), value.denominator.bit_length()) > _LARGEST_EXACT_BITS:
            raise OverflowError
        return value

    def _table(self, table: Table, lenient: Array) -> Failure | None:
        query, paired = self._query, table.right >= 0
        if query.generation == 1:
            lenient = table.highest_variables() < query.input_count
        left, right = self._flat[table.left], np.where(paired, self._flat[table.right], table.value)
        holds = np.zeros(len(left), bool)
        for tensor in query.tensors:
            dtype = self._arrays[tensor.name].dtype
            ours = (table.left >= tensor.span.start) & (table.left < tensor.span.stop)
            typed = dtype.kind == "f" and (query.generation == 2 or tensor.start < query.input_count)
            for code in np.unique(table.relation[ours]):
                rows = np.flatnonzero(ours & (table.relation == code))
                a, b, slack = left[rows], right[rows], self._tolerance * lenient[rows]
                # The tolerance moves a literal before it is rounded, as it does in the scorer.
                direction = {"<": 1, ">": -1}.get(RELATIONS[code][0], 0)
                b, slack = b + direction * slack, slack * (not direction)
                if typed:
                    b = np.where(paired[rows], b, b.astype(dtype))
                holds[rows] = _WITH_SLACK[RELATIONS[code]](a, b, slack)
        margins = np.where(holds, -1.0, np.nan_to_num(np.abs(left - right), nan=np.inf, posinf=np.inf))
        worst = np.maximum.reduceat(margins, table.starts[:-1])
        group = int(worst.argmin() if table.disjunctive else (worst >= 0).argmax())
        if worst[group] < 0:
            return None
        row = table.starts[group] + margins[table.starts[group] : table.starts[group + 1]].argmax()
        return Failure(table.comparison(row), float(margins[row]), int(table.row_at[row]))


def constant_holds(comparison: Compare) -> bool:
    """For a 2.x comparison of numbers alone. With no variable to give it a type, it is computed in float64."""

    def combine(node: Term, operands: list[float]) -> float:
        return calculate(node.operator, operands) if isinstance(node, Arithmetic) else float(node.value)  # type: ignore[union-attr]

    return bool(_WITH_SLACK[comparison.relation](fold(comparison.left, combine), fold(comparison.right, combine), 0))


def calculate(symbol: str, operands: list[Any]) -> Any:
    """From left to right, in whatever types the operands have."""
    if symbol == "abs":
        return abs(operands[0])
    if symbol == "-":
        return -operands[0] if len(operands) == 1 else operands[0] - sum(operands[1:])
    return sum(operands) if symbol == "+" else math.prod(operands)
