"""The same Lagrangian in fractions, for a leaf whose bound is zero or too near it (Farkas's lemma)."""

from collections import defaultdict
from collections.abc import Mapping
from fractions import Fraction

from vnnkit.certificate.network import Linear, Neurons
from vnnkit.certificate.statement import Assertions
from vnnkit.query.tree import Array

Weights = Mapping[int, int]


def exact_line(
    statement: Assertions, weights: Weights, prices: Weights, lower: Array, upper: Array
) -> tuple[dict[int, Fraction], Fraction]:
    """Coefficients of the inputs, and a constant, that stay below the weighted sum of the atoms within the bounds.

    A neuron's multiplier is its price, plus its coefficient if it is active.
    Raises ArithmeticError where that takes an infinite bound, or a number that is no fraction.
    """
    coefficients, constant = defaultdict[int, Fraction](Fraction), Fraction(0)
    for atom, weight in weights.items():
        constant += weight * statement.atoms[atom].constant
        for element, factor in statement.atoms[atom].terms.items():
            coefficients[element] += weight * factor
    for step in reversed(statement.network.steps):
        for place in range(step.span.stop - step.span.start):
            own = coefficients.pop(step.span.start + place, Fraction(0))
            if isinstance(step, Neurons):
                neuron = step.neurons.start + place
                low, high = lower[neuron], upper[neuron]
                active = own if step.function == "Relu" and low >= 0 and high > 0 else 0
                multiplier = active + prices.get(neuron, 0)
                coefficients[int(step.index[place])] += multiplier
                if step.function != "Relu":
                    constant += least_product(own, -1 if step.function == "Tanh" else 0, 1)
                    constant += least_product(-multiplier, low, high)
                elif own or multiplier:
                    pieces = [(-multiplier, low, min(high, 0)), (own - multiplier, max(low, 0), high)]
                    constant += min(least_product(*piece) for piece in pieces if piece[1] <= piece[2])
            elif isinstance(step, Linear) and own:
                if not step.exact:
                    raise ArithmeticError
                constant += own * Fraction(step.bias[place, 0])
                own /= Fraction(step.divisor[place, 0])
                for element, factor in zip(*(part.tolist() for part in step.terms(place)), strict=True):
                    coefficients[element] += own * Fraction(factor)
    return {element: own for element, own in coefficients.items() if own}, constant


def refutes(statement: Assertions, weights: Weights, prices: Weights, lower: Array, upper: Array) -> bool:
    """No solution makes the weighted sum of its atoms positive, nor zero if a strict one has any weight."""
    try:
        coefficients, bound = exact_line(statement, weights, prices, lower, upper)
        bound += sum(least_product(own, lower[element], upper[element]) for element, own in coefficients.items())
    except ArithmeticError:
        return False
    return bound > 0 or (bound == 0 and any(weights[atom] > 0 and statement.atoms[atom].strict for atom in weights))


def least_product(factor: Fraction | int, low: float, high: float) -> Fraction:
    """Of `factor * z` on `[low, high]`. An infinite result raises OverflowError."""
    return factor * Fraction(low if factor > 0 else high) if factor else Fraction(0)
