"""From formulas over the variables to the engine's problems: boxes, outputs and limits.

Each alternative of the formulas' normal form is a case. Its bounds on free inputs make its box. Each other inequality
becomes `output <= limit`, where the output is the difference of its two sides, and inequalities that differ only in
their numbers share an output. Every solution of the formulas solves some case.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from fractions import Fraction
from itertools import product
from typing import Any

import numpy as np

from vnnkit.instance import Instance
from vnnkit.query.evaluate import constant_holds
from vnnkit.query.forms.affine import LinearTerm, difference
from vnnkit.query.forms.balls import norm_bound
from vnnkit.query.forms.linear import split_boxes
from vnnkit.query.forms.normal import Inequalities, NormalForm, Ragged, normal_form
from vnnkit.query.tree import Array, Compare, Formula, variables
from vnnkit.verifier.lowering.balls import excess_over_limit
from vnnkit.verifier.lowering.builder import Value, View
from vnnkit.verifier.lowering.ties import Ties
from vnnkit.verifier.lowering.variables import Variables
from vnnkit.verifier.network.graph import Graph
from vnnkit.verifier.problem import Problem
from vnnkit.verifier.threads import pieces

_MOST_LIMITS = 20_000_000


@dataclass(frozen=True)
class Cases:
    """The alternatives of some formulas.

    Case `c` has the box `box_of[c]`, a row of `lower` and `upper`, and the inequalities `rows[c]`. `limits` has a float
    for each inequality that all its solutions keep to.
    """

    form: NormalForm
    lower: Array
    upper: Array
    box_of: Array
    rows: Ragged
    limits: Array


def cases_of(ties: Ties, formulas: Sequence[Formula]) -> Cases:
    query = ties.query
    form = normal_form(query, formulas, rearrange=query.is_real)
    every = form.inequalities
    if query.is_real:
        every.bound, is_exact = every.ceilings()
    else:
        _round_literals(every, ties.instance)
        is_exact = np.ones(every.count, bool)
    boxes, box_of, rows = split_boxes(form, query.input_count, ties.is_free)
    limits = np.where(every.strict & is_exact, np.nextafter(every.bound, -np.inf), every.bound)
    return Cases(form, boxes.lower, boxes.upper, box_of, rows, limits)


def _round_literals(every: Inequalities, instance: Instance) -> None:
    """Make each bound on one variable a value of that variable's type, which it may reach."""
    variable, is_bound = np.maximum(every.plus, every.minus), np.minimum(every.plus, every.minus) < 0
    for tensor in instance.query.tensors:
        own = is_bound & (variable >= tensor.span.start) & (variable < tensor.span.stop)
        every.bound[own] = _in_type(every.bound[own], every.strict[own], instance.links[tensor.name].dtype)
        every.strict[own] = False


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
    """The cases that ask a value to be below itself, or below one that is never larger. They are in no problem."""
    every = cases.form.inequalities
    is_false = _compares_itself(cases, lowered)
    if lowered.ordered:
        is_false |= [pair in lowered.ordered for pair in zip(every.minus.tolist(), every.plus.tolist(), strict=True)]
    is_false &= every.strict
    return np.unique(cases.rows.owners()[is_false[cases.rows.items]])


def problems(cases: Cases, lowered: Variables, box: tuple[Array, Array], reorder: bool) -> Iterator[Problem]:
    """`box` bounds all inputs. With `reorder`, outputs of a monotone last layer are compared by its inputs."""
    lower = np.maximum(cases.lower, box[0])[:, lowered.inputs].T
    upper = np.minimum(cases.upper, box[1])[:, lowered.inputs].T
    rows = cases.rows.keep(~_compares_itself(cases, lowered)[cases.rows.items])
    possible = np.delete(np.arange(len(rows)), impossible_cases(cases, lowered))
    keys = _output_keys(cases, lowered)
    for piece in pieces(len(possible), _most_cases(rows, keys)):
        numbers = possible[piece]
        output, limits = _outputs_and_limits(cases, lowered, rows.take(numbers), keys, reorder)
        yield Problem(Graph(lowered.build.input, output.node), lower, upper, cases.box_of[numbers], limits, numbers)


def _output_keys(cases: Cases, lowered: Variables) -> Array:
    """A number for each inequality, equal where they bound the same difference. General ones have negative numbers."""
    every = cases.form.inequalities
    # Place 0 stands for no variable, which is the variable -1.
    places = np.append(lowered.view.index + 1, 0)
    keys = places[every.plus] * (lowered.view.node.size + 1) + places[every.minus]
    keys[list(every.general)] = -1 - np.arange(len(every.general))
    return np.asarray(keys)


def _most_cases(rows: Ragged, keys: Array) -> int:
    """For one problem, whose limits are (outputs, cases). Few cases have few outputs, however many there are in all."""
    outputs, longest = len(np.unique(keys[rows.items])) + 1, int(rows.lengths().max(initial=0)) + 1
    return max(_MOST_LIMITS // outputs, math.isqrt(_MOST_LIMITS // longest))


def _outputs_and_limits(
    cases: Cases, lowered: Variables, rows: Ragged, keys: Array, reorder: bool
) -> tuple[View, Array]:
    """The outputs that these cases need, general ones first, and their limits as (outputs, cases)."""
    general = cases.form.inequalities.general
    _, firsts, output_of = np.unique(keys[rows.items], return_index=True, return_inverse=True)
    numbers = rows.items[firsts]
    comparisons = [general[number] for number in numbers.tolist() if number in general]
    plain = _differences(cases.form.inequalities, lowered, numbers[len(comparisons) :], reorder)
    output = lowered.build.join([*(_general(comparison, lowered) for comparison in comparisons), plain])
    limits = np.full((len(numbers), len(rows)), np.inf)
    np.minimum.at(limits, (output_of, rows.owners()), cases.limits[rows.items])
    return lowered.build.variable(output), limits


def _differences(every: Inequalities, lowered: Variables, numbers: Array, reorder: bool) -> View:
    """`plus - minus` for each of these inequalities."""
    build = lowered.build
    lefts, rights = list(lowered.elements(every.plus[numbers])), list(lowered.elements(every.minus[numbers]))
    terms: list[tuple[Array | float, Value]] = [(1, np.zeros(len(numbers)))]
    is_reordered = np.zeros(len(numbers), bool)
    for (on_left, left), (on_right, right) in product(lefts, rights) if reorder else ():
        if left.node is right.node and left.node in build.orders:
            before, groups = build.orders[left.node]
            chosen = on_left & on_right & (groups[left.index] == groups[right.index])
            if chosen.any():
                terms.append((np.where(chosen, 1, 0), before[left.index]))
                terms.append((np.where(chosen, -1, 0), before[right.index]))
                is_reordered |= chosen
    for sign, side in ((1, lefts), (-1, rights)):
        for inside, view in side:
            if (chosen := inside & ~is_reordered).any():
                terms.append((np.where(chosen, sign, 0), view))
    return build.combine(*terms)


def _general(comparison: Compare, lowered: Variables) -> Value:
    """One element, which is at most zero where the comparison holds, and below zero if that is strict."""
    build, query = lowered.build, lowered.instance.query
    if build.typed and not variables(comparison):
        return _truth(constant_holds(comparison))
    try:
        linear = None if build.typed else difference(comparison)
    except ValueError as fault:
        raise query.source.error("unsupported", comparison.at, str(fault)) from None
    if linear is not None:
        return _linear(linear, comparison.relation == "<", lowered)
    if not build.typed and (bound := norm_bound(comparison)) is not None:
        return excess_over_limit(bound, lowered.view, build)
    left, right = lowered.term(comparison.left, comparison.right), lowered.term(comparison.right, comparison.left)
    return build.combine((1, left), (-1, right))


def _linear(linear: LinearTerm, is_strict: bool, lowered: Variables) -> Value:
    """Variables that are one element of the graph, as in two networks that share it, cancel here exactly."""
    build, summed = lowered.build, defaultdict[int, Fraction](Fraction)
    for variable, coefficient in linear.coefficients.items():
        summed[int(lowered.view.index[variable])] += coefficient
    coefficients = {place: coefficient for place, coefficient in summed.items() if coefficient}
    if not coefficients:
        return _truth(linear.constant < 0 if is_strict else linear.constant <= 0)
    elements = View(lowered.view.node, np.array([list(coefficients)]))
    total = build.total(elements, np.array(list(coefficients.values()), float))
    total = build.combine((1, total), (1, np.array(float(linear.constant))))
    is_exact = all(float(number) == number for number in (*coefficients.values(), linear.constant))
    return total if is_exact else build.inexact(total)


def _truth(holds: bool) -> Array:
    return np.array([-1.0 if holds else 1.0])
