"""`ite` between numbers. One that takes the larger or the smaller of two terms becomes an absolute value."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from vnnkit.query.forms.affine import affine, difference
from vnnkit.query.tree import And, Arithmetic, Compare, Formula, Term, absolute, extreme_of


@dataclass(frozen=True, eq=False)
class Piecewise:
    """A number that is the term of whichever piece's condition holds. The comparison that uses it opens it up."""

    pieces: tuple[tuple[Formula, Term], ...]


def pieces_of(number: Term | Piecewise) -> tuple[tuple[Formula, Term], ...]:
    return number.pieces if isinstance(number, Piecewise) else ((And(()), number),)


def chosen(condition: Formula, opposite: Formula, then: Term | Piecewise, otherwise: Term | Piecewise) -> Piecewise:
    sides = ((condition, then), (opposite, otherwise))
    return Piecewise(tuple((And((test, guard)), term) for test, side in sides for guard, term in pieces_of(side)))


def ways(numbers: Sequence[Term | Piecewise]) -> list[tuple[Formula, list[Term]]]:
    """Each way of taking one piece of every number, with the condition under which it applies."""
    every = itertools.product(*map(pieces_of, numbers))
    return [(And(tuple(guard for guard, _ in way)), [term for _, term in way]) for way in every]


def as_extreme(condition: Formula, then: Term | Piecewise, otherwise: Term | Piecewise) -> Term | None:
    """The `ite` without a condition, if it switches exactly where its two linear terms meet."""
    if not isinstance(condition, Compare) or condition.relation[0] not in "<>":
        return None
    if isinstance(then, Piecewise) or isinstance(otherwise, Piecewise):
        return None
    try:
        test, gap = difference(condition), affine(Arithmetic("-", (then, otherwise)))
        total = affine(Arithmetic("+", (then, otherwise)))
        if test is None or gap is None or total is None or not test.coefficients:
            return None
        variable, coefficient = next(iter(test.coefficients.items()))
        ratio = gap.coefficients.get(variable, Fraction(0)) / coefficient
        if not ratio or test.scaled(ratio) != gap:
            return None
    except ValueError:
        return None
    takes_larger = (ratio > 0) == (condition.relation[0] == ">")
    if takes_larger and not total.coefficients and not total.constant:
        return absolute(then)
    return extreme_of(then, otherwise, takes_larger)
