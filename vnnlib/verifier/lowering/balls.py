"""A query's ball in the L1 or L2 norm, as the engine's `NormBall` and as a row of the graph."""

import math
from fractions import Fraction

import numpy as np

from vnnkit.query.forms.balls import NormBound, norm_bound
from vnnkit.query.query import Query
from vnnkit.query.tree import Compare, conjuncts
from vnnkit.verifier.lowering.builder import Builder, View
from vnnkit.verifier.network.activations import SQUARE
from vnnkit.verifier.network.domain import NormBall
from vnnkit.verifier.network.rounding import TINY, gamma


def ball_of(query: Query) -> NormBall | None:
    """A ball around every solution's inputs: the asserted one with the most of them, widened to cover rounding."""
    comparisons = [formula for formula in conjuncts(query.assertions) if isinstance(formula, Compare)]
    bounds = [bound for bound in map(norm_bound, comparisons) if bound and max(bound.variables) < query.input_count]
    if not bounds:
        return None
    bound = max(bounds, key=lambda each: len(each.variables))
    centre, scale = np.zeros((2, query.input_count, 1))
    centre[bound.variables, 0] = np.array(bound.centres, float)
    scale[bound.variables, 0] = np.array(bound.weights, float) ** (1 / bound.power)
    radius = float(bound.limit) ** (1 / bound.power)
    rounding = gamma(0) * (radius + float(np.abs(scale * centre).sum())) + math.sqrt(TINY)
    return NormBall(bound.power, centre, scale, radius + rounding)


def excess_over_limit(bound: NormBound, variables: View, build: Builder) -> View:
    """`sum(weights * |variables - centres|^power) - limit`, with a few nodes however many variables there are."""

    def rounded_from(exact: list[Fraction], value: View) -> View:
        return value if all(float(number) == number for number in exact) else build.inexact(value)

    offsets = build.combine((1, variables[np.array([bound.variables])]), (-1, np.array(bound.centres, float)))
    offsets = rounded_from(bound.centres, offsets)
    sizes = build.activate(SQUARE, offsets) if bound.power == 2 else build.absolute(offsets)
    total = build.combine((1, build.total(sizes, np.array(bound.weights, float))), (-1, np.array(float(bound.limit))))
    return rounded_from([*bound.weights, bound.limit], total)
