"""The largest output of a small random ReLU network on [-1, 1], by z3 alone."""

from fractions import Fraction
from functools import cache

import z3

from support import random_layers


@cache
def exact_maximum(sizes, seed):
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
