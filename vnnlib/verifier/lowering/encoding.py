"""From formulas over the variables to the engine's problems: boxes, outputs and limits."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np

from vnnkit.instance import Instance
from vnnkit.query.forms.affine import difference
from vnnkit.query.forms.balls import norm_bound
from vnnkit.query.forms.linear import split_boxes
from vnnkit.query.forms.normal import NormalForm, Ragged, normal_form
from vnnkit.query.query import Query
from vnnkit.query.tree import Array, Compare, Formula, Node, Number, Variable, fold, variables
from vnnkit.verifier.lowering.balls import excess_over_limit
from vnnkit.verifier.lowering.builder import Value, View
from vnnkit.verifier.lowering.variables import Variables, type_of
from vnnkit.verifier.network.graph import Graph
from vnnkit.verifier.problem import Problem
from vnnkit.verifier.threads import pieces

_MOST_LIMITS = 20_000_000


@dataclass(frozen=True)
class Cases:
    """The alternatives of some formulas. `bounds` has a float for each inequality that all its solutions keep to.

    `limits` is the same, but one float lower where that is strict.
    """

    form: NormalForm
    lower: Array
    upper: Array
    box_of: Array
    rows: Ragged
    limits: Array


def cases_of(instance: Instance, query: Query, formulas: Sequence[Formula]) -> Cases:
    form = normal_form(query, formulas, rearrange=query.is_real)
    every = form.inequalities
    bounds, known = every.ceilings() if query.is_real else (every.bound, np.ones(every.count, bool))
    strict, variable = every.strict, np.maximum(every.plus, every.minus)
    for tensor in query.tensors if not query.is_real else ():
        own = (
            (variable >= tensor.span.start) & (variable < tensor.span.stop) & (np.minimum(every.plus, every.minus) < 0)
        )
        bounds[own], strict[own] = _in_type(bounds[own], strict[own], instance.links[tensor.name].dtype), False
    every.bound = bounds
    boxes, box_of, rows = split_boxes(form, query.input_count)
    limits = np.where(strict & known, np.nextafter(bounds, -np.inf), bounds)
    return Cases(form, boxes.lower, boxes.upper, box_of, rows, limits)


def _in_type(bounds: Array, strict: Array, dtype: np.dtype[Any]) -> Array:
    """The largest value of the type that is at most, or below, each literal."""
    if dtype.kind != "f":
        inside = np.where(strict, np.ceil(bounds) - 1, np.floor(bounds))
        return np.where(np.abs(bounds) < 2.0**53, inside, np.nextafter(bounds, np.inf))
    rounded = bounds.astype(dtype)
    return np.where(strict, np.nextafter(rounded, dtype.type(-np.inf)), rounded)


def _compares_itself(cases: Cases, lowered: Variables) -> Array:
    """Which inequalities have the same element of the graph on both sides."""
    every, places = cases.form.inequalities, np.append(lowered.view.index, -1)
    return np.asarray((places[every.plus] == places[every.minus]) & (every.plus >= 0))


def impossible_cases(cases: Cases, lowered: Variables) -> Array:
    """The cases that ask a value to be below itself. They are in none of the `problems`."""
    is_false = _compares_itself(cases, lowered) & cases.form.inequalities.strict
    return np.unique(cases.rows.owners()[is_false[cases.rows.items]])


def problems(cases: Cases, lowered: Variables, box: tuple[Array, Array], reorder: bool) -> Iterator[Problem]:
    """`box` bounds all inputs. With `reorder`, outputs of a monotone last layer are compared by its inputs."""
    every, rows = cases.form.inequalities, cases.rows
    lower, upper = (
        side[:, lowered.inputs].T for side in (np.maximum(cases.lower, box[0]), np.minimum(cases.upper, box[1]))
    )
    places = np.append(lowered.view.index, -1)
    keys = (places[every.plus] + 1) * (len(places) + lowered.view.node.size) + places[every.minus] + 1
    keys[list(every.general)] = -1 - np.arange(len(every.general))
    rows = rows.keep(~_compares_itself(cases, lowered)[rows.items])
    chosen = np.delete(np.arange(len(rows)), impossible_cases(cases, lowered))
    directions, longest = len(np.unique(keys[rows.items])) + 1, int(rows.lengths().max(initial=0)) + 1
    for piece in pieces(len(chosen), max(_MOST_LIMITS // directions, int((_MOST_LIMITS / longest) ** 0.5))):
        own = rows.take(chosen[piece])
        _, examples, direction_of = np.unique(keys[own.items], return_index=True, return_inverse=True)
        output, shifts = _outputs(cases, lowered, own.items[examples], reorder)
        limits = np.full((len(examples), len(own)), np.inf)
        np.minimum.at(
            limits,
            (direction_of, own.owners()),
            np.where(np.isnan(shifts[direction_of]), cases.limits[own.items], shifts[direction_of]),
        )
        graph, numbers = Graph(lowered.build.input, output.node), chosen[piece]
        yield Problem(graph, lower, upper, cases.box_of[numbers], limits, numbers)


def _outputs(cases: Cases, lowered: Variables, numbers: Array, reorder: bool) -> tuple[View, Array]:
    """The left sides of inequalities, general ones first, and the limits of those that have their own."""
    every, build = cases.form.inequalities, lowered.build
    general = [_general(every.general[number], lowered) for number in numbers.tolist() if number in every.general]
    plain = numbers[len(general) :]
    sides = [list(lowered.elements(side[plain])) for side in (every.plus, every.minus)]
    terms: list[tuple[Any, Value]] = [(1, np.zeros(len(plain)))]
    for node, (before, groups) in build.orders.items() if reorder else ():
        for inside, left in sides[0]:
            for other, right in sides[1]:
                if left.node is right.node is node:
                    both = inside & other & (groups[left.index] == groups[right.index])
                    terms += [(both, before[left.index]), (-1.0 * both, before[right.index])] if both.any() else []
                    inside[both] = other[both] = False
    terms += [
        (sign * inside, view)
        for sign, side in zip((1.0, -1.0), sides, strict=True)
        for inside, view in side
        if inside.any()
    ]
    output = build.variable(build.join([*(view for view, _ in general), build.combine(*terms)]))
    return output, np.array([*(limit for _, limit in general), *[np.nan] * len(plain)])


def _general(comparison: Compare, lowered: Variables) -> tuple[Value, float]:
    """A value, and the limit that the inequality puts on it."""
    build, used = lowered.build, variables(comparison)
    dtype = type_of(lowered.instance, used[0]) if used and build.typed else None
    try:
        linear = difference(comparison) if dtype is None else None
    except ValueError as fault:
        raise lowered.instance.query.source.error("unsupported", comparison.at, str(fault)) from None
    limit = -np.nextafter(0.0, 1.0) if comparison.relation == "<" else 0.0
    if linear is not None and not linear.coefficients:
        holds = linear.constant < 0 or (linear.constant == 0 and comparison.relation == "<=")
        return np.array([-1.0 if holds else 1.0]), 0.0
    if linear is not None:
        factors = [*linear.coefficients.values(), linear.constant]
        total = build.total(lowered.view[np.array([list(linear.coefficients)])], np.array(factors[:-1], float))
        total = build.combine((1, total), (1, np.array(float(linear.constant))))
        return total if all(float(factor) == factor for factor in factors) else build.inexact(total), limit

    if dtype is None and (bound := norm_bound(comparison)) is not None:
        return excess_over_limit(bound, lowered.view, build), limit

    def combine(node: Node, parts: list[Value]) -> Value:
        if isinstance(node, Variable):
            return lowered.view[[node.index]]
        if isinstance(node, Number):
            return _literal(node.value, dtype, lowered)
        return _arithmetic(node.operator, parts, dtype, lowered)  # type: ignore[union-attr]

    left, right = fold(comparison.left, combine), fold(comparison.right, combine)
    return build.combine((1, left), (-1, right)), limit


def _literal(value: Fraction, dtype: np.dtype[Any] | None, lowered: Variables) -> Value:
    nearest = np.array([float(value)])
    if dtype is not None and dtype.kind == "f":
        return nearest.astype(dtype)
    return nearest if float(value) == value else lowered.build.inexact(lowered.build.variable(nearest))


def _arithmetic(symbol: str, parts: list[Value], dtype: np.dtype[Any] | None, lowered: Variables) -> Value:
    """In a float type, the operands may be added or multiplied in any order."""
    build = lowered.build
    if symbol == "abs":
        return build.absolute(parts[0])
    if symbol == "*":
        result = parts[0]
        for part in parts[1:]:
            result = build.product(result, part)
        return result if dtype is None else build.disturbed(build.variable(result), dtype, 2 * len(parts))
    signs = [1] * len(parts) if symbol == "+" else [-1] if len(parts) == 1 else [1] + [-1] * (len(parts) - 1)
    total = build.combine(*zip(signs, parts, strict=True))
    return total if dtype is None else build.rounded(total, dtype, 2 * len(parts))
