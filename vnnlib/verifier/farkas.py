"""Showing, in exact arithmetic, that linear inequalities have no solution in a box (Farkas's lemma).

A linear program in floats says which inequalities and which inputs matter. That leaves z3 a few unknowns, however many
inputs there are.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import numpy as np

from vnnkit.verifier.bounds.lp import LinearProgram
from vnnkit.verifier.network.rounding import TINY, Array

# Depths and coefficients are relative to each inequality's range in the box. Below this, floats cannot tell their sign.
UNCLEAR = 1e-6
# An inequality with more slack than this takes no part in a tie.
NEARLY_TIGHT = 1e-4
# The solver needs a finite box. This many times the problem's largest number stands for no bound.
_FAR = 1000
Bound = Fraction | float


class ExactInequality(NamedTuple):
    """`sum(coefficient * input) + constant <= 0`, or `< 0` if strict."""

    coefficients: Mapping[int, Fraction]
    constant: Fraction
    strict: bool = False


class LeastExcess(NamedTuple):
    """The least, over the box, of the largest scaled inequality, and the multipliers which show it.

    An excess above zero means that there is no solution. `slacks` says how far each inequality lies below the excess.
    """

    excess: float
    multipliers: Array
    slacks: Array


def least_excess(matrix: Array, constants: Array, lower: Array, upper: Array) -> LeastExcess | None:
    """For `matrix @ x + constants <= 0`. None if the solver fails. It only suggests: nothing here is proved."""
    far = _FAR * (1 + max(np.abs(each[np.isfinite(each)]).max(initial=0) for each in (constants, lower, upper)))
    lower, upper = np.maximum(lower, -far), np.minimum(upper, far)
    if not (len(constants) and np.isfinite(matrix).all() and np.isfinite(constants).all()):
        return None
    _, point, multipliers = LinearProgram(lower, upper).deepest(matrix, -constants)
    if point is None:
        return LeastExcess(np.inf, multipliers, np.where(multipliers > 0, 0, np.inf))
    scales = np.maximum(np.abs(matrix) @ (upper - lower), np.abs(matrix @ (lower + upper) + 2 * constants)) / 2
    values = (matrix @ point + constants) / (scales + TINY)
    return LeastExcess(values.max(), multipliers, values.max() - values)


def combination(inequalities: Sequence[ExactInequality], multipliers: Mapping[int, Fraction]) -> ExactInequality:
    """The sum of the inequalities at those positions, each times its multiplier."""
    coefficients, constant, strict = defaultdict[int, Fraction](Fraction), Fraction(0), False
    for position, multiplier in multipliers.items():
        inequality = inequalities[position]
        constant += multiplier * inequality.constant
        strict = strict or (inequality.strict and multiplier > 0)
        for column, coefficient in inequality.coefficients.items():
            coefficients[column] += multiplier * coefficient
    return ExactInequality({column: value for column, value in coefficients.items() if value}, constant, strict)


def farkas_multipliers(
    inequalities: Sequence[ExactInequality], lower: Array, upper: Array, seconds: Callable[[], float]
) -> dict[int, Fraction] | None:
    """By position, positive multipliers whose `combination` holds nowhere in the box, if some are found.

    Inequalities on one input narrow the box while the others are solved, and get their multipliers afterwards.
    """
    least, most = ([Fraction(end) if math.isfinite(end) else end for end in side.tolist()] for side in (lower, upper))
    ends, general = dict[tuple[int, bool], int](), []
    for position in sorted(range(len(inequalities)), key=lambda position: inequalities[position].strict):
        coefficients, constant, strict = inequalities[position]
        if len(coefficients) != 1 or strict:
            general.append(position)
        if len(coefficients) == 1:
            [(column, factor)] = coefficients.items()
            if factor > 0 and -constant / factor <= most[column]:
                most[column], ends[column, True] = -constant / factor, position
            elif factor < 0 and -constant / factor >= least[column]:
                least[column], ends[column, False] = -constant / factor, position

    def unit(position: int, column: int) -> Fraction:
        return 1 / abs(inequalities[position].coefficients[column])

    for column in range(len(least)):
        if least[column] > most[column]:
            return {ends[key]: unit(ends[key], column) for key in ((column, False), (column, True)) if key in ends}
    if (found := _multipliers_in_box([inequalities[k] for k in general], least, most, seconds)) is None:
        return None
    multipliers = {general[k]: multiplier for k, multiplier in found.items()}
    for column, slope in combination(inequalities, multipliers).coefficients.items():
        end = (least if slope > 0 else most)[column]
        if end != (lower if slope > 0 else upper)[column].item():
            position = ends[column, slope < 0]
            multipliers[position] = multipliers.get(position, 0) + abs(slope) * unit(position, column)
    return multipliers


def _multipliers_in_box(
    inequalities: Sequence[ExactInequality],
    lower: Sequence[Bound],
    upper: Sequence[Bound],
    seconds: Callable[[], float],
) -> dict[int, Fraction] | None:
    """A bound is a fraction, or an infinite float. The box is not empty."""
    matrix = np.zeros((len(inequalities), len(lower)))
    for row, inequality in zip(matrix, inequalities, strict=True):
        row[list(inequality.coefficients)] = list(inequality.coefficients.values())
    box = np.array(lower, float), np.array(upper, float)
    guess = least_excess(matrix, np.array([each.constant for each in inequalities], float), *box)
    if guess is None or guess.excess < -UNCLEAR:
        return None
    slopes = guess.multipliers @ matrix
    is_clear = np.abs(slopes) > UNCLEAR * (guess.multipliers @ np.abs(matrix))
    corner = {k: lower[k] if slopes[k] > 0 else upper[k] for k in np.flatnonzero(is_clear).tolist()}
    corner |= {k: lower[k] for k in range(len(lower)) if lower[k] == upper[k]}
    corner = {k: end for k, end in corner.items() if isinstance(end, Fraction)}
    tried: list[list[int]] = []
    for matters in (guess.multipliers > 0, guess.slacks < UNCLEAR, np.ones(len(matrix), bool)):
        if (rows := np.flatnonzero(matters).tolist()) in tried:
            continue
        tried.append(rows)
        while (multipliers := _solve_dual(inequalities, rows, corner, lower, upper, seconds())) is not None:
            slope_of = combination(inequalities, multipliers).coefficients
            # Holding an input at a bound is right only if the combination is least there.
            wrong = [k for k in corner.keys() & slope_of if corner[k] != (lower[k] if slope_of[k] > 0 else upper[k])]
            if not wrong:
                return multipliers
            for column in wrong:
                del corner[column]
    return None


def _solve_dual(
    inequalities: Sequence[ExactInequality],
    rows: Sequence[int],
    corner: Mapping[int, Bound],
    lower: Sequence[Bound],
    upper: Sequence[Bound],
    seconds: float,
) -> dict[int, Fraction] | None:
    """Multipliers of these rows that refute the part of the box where some inputs are held at the `corner`."""
    import z3

    from vnnkit.query.analysis.smt import Smt

    smt = Smt()
    unknowns = {row: smt.unknown(f"y{row}", False) for row in rows}
    facts = [unknown >= 0 for unknown in unknowns.values()]
    least, slopes = [smt.number(0)], defaultdict[int, list[Any]](list)
    for row, unknown in unknowns.items():
        constant = inequalities[row].constant
        for column, coefficient in inequalities[row].coefficients.items():
            if column in corner:
                constant += coefficient * Fraction(corner[column])
            else:
                slopes[column].append(smt.number(coefficient) * unknown)
        least.append(smt.number(constant) * unknown)
    for column, parts in slopes.items():
        # The slope is what rises minus what falls, and neither may run towards an infinite bound.
        rising, falling = (smt.unknown(f"{name}{column}", False) for name in "rf")
        facts.append(z3.Sum(parts) == rising - falling)
        for part, end in ((rising, lower[column]), (falling, -upper[column])):
            facts.append(part >= 0 if isinstance(end, Fraction) else part == 0)
            least += [smt.number(end) * part] if isinstance(end, Fraction) else []
    strict = [unknown for row, unknown in unknowns.items() if inequalities[row].strict]
    is_refuted, model = smt.solve([*facts, z3.Sum(least) >= 0, z3.Sum([*least, *strict]) == 1], seconds)
    if not is_refuted:
        return None
    values = {row: Smt.value(model, unknown) for row, unknown in unknowns.items()}
    return {row: value for row, value in values.items() if value}
