"""A query seen as what must hold: a box and linear conditions on the inputs, and linear conditions on the outputs."""

from __future__ import annotations

import operator
import re
from dataclasses import dataclass, replace
from functools import reduce

import numpy as np

from vnnkit.diagnostics import VnnkitError, error
from vnnkit.query.builder import Condition, Property, all_of, any_of
from vnnkit.query.query import Query
from vnnkit.query.tree import Array

_TERM = re.compile(
    r"\s*([-+]?)\s*(?:((?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)\s*\*?\s*)?(?:([xy])_?(\d{1,9}))?\s*", re.IGNORECASE
)
_MOST_CONDITIONS = 1000


@dataclass(frozen=True)
class Inequality:
    """`sum(factor * variable) <= limit`, or `<`. A variable is a letter and an index."""

    terms: tuple[tuple[str, int, float], ...]
    limit: float
    strict: bool = False

    @staticmethod
    def parse(text: str) -> Inequality:
        """Such as `1.5*X_1 - X_2 <= -5`."""
        parts = re.split(r"([<>]=?)", text.replace("≤", "<=").replace("≥", ">=").replace("−", "-"))
        factors: dict[tuple[str, int], float] = {}
        for side, sign in zip(parts[::2], (1, -1) if "<" in "".join(parts[1:2]) else (-1, 1), strict=False):
            position = 0
            while position < len(side) or not position:
                found = _TERM.match(side, position)
                if len(parts) != 3 or not found or not (found[2] or found[3]) or (position and not found[1]):
                    raise error(
                        "syntax", f"`{text}` is not a linear inequality", hint="write one such as 1.5*X_1 - X_2 <= -5"
                    )
                key, position = ((found[3] or "").upper(), int(found[4] or 0)), found.end()
                factors[key] = factors.get(key, 0) + sign * float(found[1] + (found[2] or "1"))
        limit = 0 - factors.pop(("", 0), 0)
        if not (terms := tuple((*key, factor) for key, factor in sorted(factors.items()) if factor)):
            raise error("syntax", f"`{text}` has no variable")
        return Inequality(terms, limit, "=" not in parts[1])

    def __str__(self) -> str:
        sign = -1 if all(factor < 0 for *_, factor in self.terms) else 1
        ordered = sorted(self.terms, key=lambda term: sign * term[2] < 0)
        words = (
            f"{'-' if sign * f < 0 else '+'} {'' if abs(f) == 1 else f'{number(abs(f))}*'}{letter}_{index}"
            for letter, index, f in ordered
        )
        relation = ("<" if sign > 0 else ">") + "=" * (not self.strict)
        return f"{' '.join(words).removeprefix('+ ')} {relation} {number(sign * self.limit)}"

    def condition(self, space: Property) -> Condition:
        tensors = {"X": space.x, "Y": space.y}
        for letter, index, _ in self.terms:
            if index >= tensors[letter].shape[0]:
                raise error(
                    "index-range",
                    f"the network has {letter}_0 to {letter}_{tensors[letter].shape[0] - 1}, and no {letter}_{index}",
                )
        total = reduce(
            operator.add,
            (tensors[letter][index] * f if f != 1 else tensors[letter][index] for letter, index, f in self.terms),
        )
        return total < self.limit if self.strict else total <= self.limit


def number(value: float) -> str:
    return repr(float(value) + 0.0).removesuffix(".0")


@dataclass(frozen=True, eq=False)
class Claim:
    """For all inputs within the box that meet `assumed`, all of `ensured` hold or, with `either`, at least one does."""

    lower: Array
    upper: Array
    outputs: int
    assumed: tuple[Inequality, ...] = ()
    ensured: tuple[Inequality, ...] = ()
    either: bool = False

    @staticmethod
    def blank(inputs: int, outputs: int) -> Claim:
        return Claim(np.full(inputs, -np.inf), np.full(inputs, np.inf), outputs)

    @staticmethod
    def of(query: Query) -> Claim | None:
        """None where the query says more than a claim can."""
        try:
            form = query.linear_form()
        except VnnkitError:
            return None
        boxes, shared, ensured = form.boxes, set(), []
        plain = (
            len(query.tensors) == 2
            and query.is_real
            and 0 < len(form) <= _MOST_CONDITIONS
            and len(set(form.box_of.tolist())) == 1
        )
        if not plain or boxes.lower_strict.any() or boxes.upper_strict.any():
            return None
        for each in form:
            rows = zip(each.input_matrix, each.output_matrix, each.rhs.tolist(), each.strict.tolist(), strict=True)
            listed = [Inequality((*_terms("X", x), *_terms("Y", y)), limit, strict) for x, y, limit, strict in rows]
            unsafe = [row for row in listed if any(letter == "Y" for letter, *_ in row.terms)]
            shared.add(tuple(row for row in listed if row not in unsafe))
            if len(unsafe) != 1 and len(form) > 1:
                return None
            ensured += [
                Inequality(tuple((*term[:2], -term[2]) for term in row.terms), -row.limit, not row.strict)
                for row in unsafe
            ]
        if len(shared) > 1 or not all(row.terms for row in next(iter(shared))):
            return None
        return Claim(
            form[0].lower, form[0].upper, form.output_count, shared.pop(), tuple(ensured), len(ensured) > len(form)
        )

    def query(self) -> Query:
        space = Property(len(self.lower), self.outputs)
        below, above = np.isfinite(self.lower), np.isfinite(self.upper)
        box = (
            [space.x.between(self.lower, self.upper)]
            if (below & above).all()
            else [space.x[below] >= self.lower[below], space.x[above] <= self.upper[above]]
        )
        wanted = (
            [~(any_of if self.either else all_of)(*(row.condition(space) for row in self.ensured))]
            if self.ensured
            else []
        )
        return space.find(*box, *(row.condition(space) for row in self.assumed), *wanted)

    def output_bound(self, index: int, sign: int) -> float | None:
        """The upper one for a sign of 1, and the lower one for -1."""
        return next((sign * row.limit for row in self.ensured if row.terms == (("Y", index, sign),)), None)

    def with_bound(self, letter: str, indices: range, sign: int, value: float | None) -> Claim:
        if letter == "X":
            side = (self.upper if sign > 0 else self.lower).copy()
            side[indices.start : indices.stop] = sign * np.inf if value is None else value
            return replace(self, upper=side) if sign > 0 else replace(self, lower=side)
        own = {(("Y", index, float(sign)),) for index in indices}
        added = [Inequality(terms, sign * value) for terms in sorted(own)] if value is not None else []
        return replace(self, ensured=(*(row for row in self.ensured if row.terms not in own), *added))

    def _on_top(self, label: int) -> tuple[Inequality, ...]:
        others = (other for other in range(self.outputs) if other != label)
        return tuple(Inequality(tuple(sorted([("Y", other, 1.0), ("Y", label, -1.0)])), 0.0, True) for other in others)

    def with_label(self, label: int) -> Claim:
        return replace(self, ensured=self._on_top(label), either=False)

    @property
    def label(self) -> int | None:
        """The class that must stay on top, if that is the whole claim."""
        label = next((index for row in self.ensured[:1] for _, index, factor in row.terms if factor < 0), None)
        return (
            label if label is not None and not self.either and set(self.ensured) == set(self._on_top(label)) else None
        )

    def summaries(self) -> tuple[list[str], list[str]]:
        """Lines on the inputs, and on the outputs."""
        ends = [
            (at, low, high)
            for at, (low, high) in enumerate(zip(self.lower, self.upper, strict=True))
            if np.isfinite([low, high]).any()
        ]
        box = (
            [f"{low:g} ≤ X_{at} ≤ {high:g}" for at, low, high in ends]
            if len(ends) < 6
            else [f"a box on {len(ends):,} inputs", f"at most {(self.upper - self.lower).max():.3g} wide"]
        )
        ensured = list(map(str, self.ensured)) if self.label is None else [f"class {self.label} stays on top"]
        ensured = [f"{'or ' * (self.either and at > 0)}{line}" for at, line in enumerate(ensured)]
        return [*box, *map(str, self.assumed)], ensured


def _terms(letter: str, row: Array) -> list[tuple[str, int, float]]:
    return [(letter, index, float(row[index])) for index in np.flatnonzero(row).tolist()]
