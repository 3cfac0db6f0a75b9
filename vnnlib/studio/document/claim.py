"""A query seen as what must hold: linear conditions on the inputs, and linear conditions on the outputs."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cached_property

from vnnkit.diagnostics import error
from vnnkit.query.query import Query
from vnnkit.query.tree import And, Compare, Formula, Or, Role, Table, walk
from vnnkit.studio.document.conditions import Element, Inequality, format_number

LOWER, UPPER = -1, 1
_MOST_ROWS = 30_000
_MOST_LISTED = 5


@dataclass(frozen=True)
class Claim:
    """For all inputs that meet `assumed`, all of `ensured` hold or, with `either`, at least one does."""

    inputs: int
    outputs: int
    assumed: tuple[Inequality, ...] = ()
    ensured: tuple[Inequality, ...] = ()
    either: bool = False

    @staticmethod
    def of(query: Query) -> Claim | None:
        """None where the query says more than a claim can."""
        if [tensor.role for tensor in query.numbered_tensors] != [Role.INPUT, Role.OUTPUT]:
            return None
        if sum(len(node.left) if isinstance(node, Table) else 0 for node in walk(query.assertions)) > _MOST_ROWS:
            return None
        try:
            return _read(query)
        except ValueError:
            return None

    def means(self, other: Claim) -> bool:
        """Whether both have the same conditions, in any order and scale."""
        return self._normal_form() == other._normal_form()

    def _normal_form(self) -> object:
        assumed, ensured = ({row.normalised() for row in side} for side in (self.assumed, self.ensured))
        return assumed, ensured, self.either and len(ensured) > 1

    @cached_property
    def _bounds(self) -> dict[tuple[Element, Fraction], Inequality]:
        """The tightest condition on each side of each element."""
        rows = (row for row in (*self.assumed, *self.ensured) if len(row.terms) == 1)
        return {row.terms[0]: row for row in sorted(rows, key=lambda row: (-row.limit, row.strict))}

    def bound(self, element: Element, side: int) -> Inequality | None:
        return self._bounds.get((element, Fraction(side)))

    def bound_text(self, element: Element, side: int) -> str:
        row = self.bound(element, side)
        return "" if row is None else format_number(side * row.limit)

    def with_bounds(self, elements: Sequence[Element], side: int, value: Fraction | None) -> Claim:
        """None lifts these bounds. A strict bound stays strict."""
        changed = {((element, Fraction(side)),) for element in elements}
        rows = [row for row in (*self.assumed, *self.ensured) if row.terms not in changed]
        if value is not None:
            for element in elements:
                is_strict = self.relation(element, side) == "<"
                rows.append(Inequality(((element, Fraction(side)),), side * value, is_strict))
        assumed, ensured = (row for row in rows if not row.has_output), (row for row in rows if row.has_output)
        return replace(self, assumed=tuple(assumed), ensured=tuple(ensured))

    def with_conditions(self, rows: Sequence[Inequality], on_outputs: bool) -> Claim:
        if any(row.has_output != on_outputs for row in rows):
            raise error("bad-argument", "a condition on inputs has only X, and what must hold has a Y")
        if not on_outputs:
            return replace(self, assumed=tuple(dict.fromkeys([*self.assumed, *rows])))
        if self.either and len(rows) > 1:
            raise error("bad-argument", "while one condition is enough, each has only one comparison")
        return replace(self, ensured=tuple(dict.fromkeys([*self.ensured, *rows])))

    def without(self, row: Inequality) -> Claim:
        assumed, ensured = (tuple(each for each in side if each != row) for side in (self.assumed, self.ensured))
        return replace(self, assumed=assumed, ensured=ensured)

    def in_order(self) -> Claim:
        """With the bounds first, element by element."""

        def place(row: Inequality) -> tuple[object, ...]:
            return (0, row.terms) if len(row.terms) == 1 else (1,)

        assumed, ensured = (tuple(sorted(side, key=place)) for side in (self.assumed, self.ensured))
        return replace(self, assumed=assumed, ensured=ensured)

    def resized(self, inputs: int, outputs: int) -> Claim:
        """Without the conditions on elements that are gone."""
        counts = {"X": inputs, "Y": outputs}
        assumed, ensured = (
            tuple(row for row in side if all(each.place < counts[each.letter] for each, _ in row.terms))
            for side in (self.assumed, self.ensured)
        )
        return Claim(inputs, outputs, assumed, ensured, self.either)

    def with_label(self, label: int) -> Claim:
        if self.outputs < 2:
            raise error("bad-argument", "a network with one output has no classes")
        top = (Element("Y", label), Fraction(-1))
        others = ((Element("Y", other), Fraction(1)) for other in range(self.outputs) if other != label)
        rows = tuple(Inequality(tuple(sorted([other, top])), Fraction(0), strict=True) for other in others)
        return replace(self, ensured=rows, either=False)

    @cached_property
    def label(self) -> int | None:
        """The class that must stay on top, if that is the whole claim."""
        if self.either or not 0 < len(self.ensured) == self.outputs - 1:
            return None
        label = next((each.place for each, factor in self.ensured[0].terms if factor < 0), 0)
        return label if set(self.ensured) == set(self.with_label(label).ensured) else None

    def summaries(self) -> tuple[list[str], list[str]]:
        """Lines on the inputs, and on the outputs."""
        bounded = sorted({element for element, _ in self._bounds if element.letter == "X"})
        box = [f"a box on {len(bounded):,} inputs"] if len(bounded) > _MOST_LISTED else list(map(self._range, bounded))
        assumed = box + [str(row) for row in self.assumed if len(row.terms) > 1]
        if self.label is not None:
            return assumed, [f"class {self.label} stays on top"]
        return assumed, [f"or {row}" if self.either and at else str(row) for at, row in enumerate(self.ensured)]

    def relation(self, element: Element, side: int) -> str:
        row = self.bound(element, side)
        return "<" if row is not None and row.strict else "≤"

    def _range(self, element: Element) -> str:
        lower, upper = self.bound(element, LOWER), self.bound(element, UPPER)
        before = "" if lower is None else f"{float(-lower.limit):g} {self.relation(element, LOWER)} "
        after = "" if upper is None else f" {self.relation(element, UPPER)} {float(upper.limit):g}"
        return f"{before}{element}{after}"


def _operands(formulas: Iterable[Formula], connective: type[And] | type[Or]) -> list[Formula]:
    """The formulas, with every table and every outer `connective` opened."""
    found: list[Formula] = []
    stack, seen = list(formulas)[::-1], set()
    while stack:
        if (formula := stack.pop()) in seen:
            continue
        seen.add(formula)
        if isinstance(formula, Table):
            stack.append(formula.expanded())
        elif isinstance(formula, And | Or) and (isinstance(formula, connective) or len(formula.operands) == 1):
            stack += formula.operands[::-1]
        else:
            found.append(formula)
    return found


def _rows(formulas: Iterable[Formula], inputs: int) -> tuple[list[Inequality], list[Inequality]]:
    """Those on inputs alone, and the others. Raises ValueError unless each formula is a linear comparison."""
    rows = []
    for formula in formulas:
        if not isinstance(formula, Compare):
            raise ValueError("alternatives within alternatives")
        rows += Inequality.all_in(formula, inputs)
    return [row for row in rows if not row.has_output], [row for row in rows if row.has_output]


def _read(query: Query) -> Claim | None:
    """The unsafe region is a conjunction, or alternatives of one row each that agree on the inputs."""
    inputs, outputs = query.input_count, query.variable_count - query.input_count
    conjuncts = _operands(query.assertions, And)
    choices = [formula for formula in conjuncts if isinstance(formula, Or)]
    assumed, unsafe = _rows((formula for formula in conjuncts if not isinstance(formula, Or)), inputs)
    either = len(unsafe) > 1
    if choices:
        alternatives = [_rows(_operands([each], And), inputs) for each in _operands(choices[:1], Or)]
        regions = {frozenset(region) for region, _ in alternatives}
        if unsafe or len(choices) > 1 or len(regions) != 1 or any(len(rows) != 1 for _, rows in alternatives):
            return None
        assumed += alternatives[0][0]
        unsafe = [rows[0] for _, rows in alternatives]
    return Claim(inputs, outputs, tuple(assumed), tuple(row.negated() for row in unsafe), either)
