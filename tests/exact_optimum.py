"""The largest output of a small random ReLU network, by z3 or by a mixed-integer program, and not by us."""

from fractions import Fraction
from functools import cache

import numpy as np
import z3
from scipy import optimize

from support import random_layers


@cache
def exact_maximum(sizes, seed):
    """On [-1, 1], as a fraction."""
    optimiser = z3.Optimize()
    values = z3.Reals(" ".join(f"x{i}" for i in range(sizes[0])))
    optimiser.add(*(z3.And(x >= -1, x <= 1) for x in values))
    for depth, (weights, bias) in enumerate(random_layers(sizes, seed)):
        values = [z3.If(v > 0, v, 0) for v in values] if depth else values
        values = [
            z3.Sum([z3.RealVal(Fraction(float(w))) * v for w, v in zip(row, values, strict=True)])
            + z3.RealVal(Fraction(float(b)))
            for row, b in zip(weights, bias, strict=True)
        ]
    goal = optimiser.maximize(values[0])
    assert optimiser.check() == z3.sat
    return Fraction(goal.value().as_string())


def zonotope_bounds(layers, lower, upper):
    """On each layer's results."""
    centre, spans, bounds = (lower + upper) / 2, np.diag(upper - lower) / 2, []
    for weights, bias in layers:
        centre, spans = weights @ centre + bias, weights @ spans
        low, high = centre - np.abs(spans).sum(axis=1), centre + np.abs(spans).sum(axis=1)
        slope = np.clip(high / (high - low + 1e-300), 0, 1)
        lift = np.maximum(-low, 0) * slope / 2
        centre, spans = slope * centre + lift, np.hstack([slope[:, None] * spans, np.diag(lift)])
        bounds.append((low, high))
    return bounds


def milp_least(layers, box, bounds, sign):
    """By the usual big-M encoding. The variables are a constant 1, the inputs, and two for each open neuron."""
    size, at = len(box[0]), 1 + len(box[0])
    count = at + 2 * sum(int((low * high < 0).sum()) for low, high in bounds[:-1])
    unit, limits, whole = np.eye(count), np.zeros((2, count)), np.zeros(count)
    values, limits[:, 0], limits[:, 1:at], rows = unit[1 : 1 + size], 1, box, [-unit[0]]
    for (weights, bias), (low, high) in zip(layers[:-1], bounds, strict=False):
        entering = weights @ values + np.outer(bias, unit[0])
        values = entering * (low >= 0)[:, None]
        for j in np.flatnonzero(low * high < 0):
            values[j], switch = unit[at], unit[at + 1]
            rows += [entering[j] - values[j], values[j] - entering[j] + low[j] * (unit[0] - switch)]
            rows += [values[j] - high[j] * switch]
            limits[1, at : at + 2], whole[at + 1], at = (high[j], 1), 1, at + 2
    goal = sign * (layers[-1][0][0] @ values + layers[-1][1][0] * unit[0])
    problem = {"constraints": optimize.LinearConstraint(np.array(rows), ub=0), "bounds": optimize.Bounds(*limits)}
    return optimize.milp(goal, integrality=whole, options={"mip_rel_gap": 1e-9}, **problem).fun
