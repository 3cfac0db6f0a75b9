"""Lower bounds by back-substitution (CROWN; Zhang et al., 2018), as a Lagrangian that holds for any multipliers.

A sum of `n` products is off by at most `n` roundings of the sum of their sizes, in any order. Every coefficient and
every term of a bound is such a sum, so each bound gives up `gamma` times the sizes of all the products behind it.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from vnnkit.certificate.format import Hint
from vnnkit.certificate.network import FUNCTIONS, Circuit, Linear, Neurons
from vnnkit.query.tree import Array

EPSILON = 2.0**-52
# No size counts as less than the first, which covers underflow. One past the second counts as infinite.
SMALLEST_SIZE, LARGEST_SIZE = 1e-130, 1e100
_SPARSE = 32
_SAMPLES = np.array([0.001, *np.arange(1, 12) / 12, 0.999, 1])[:, None, None]


class Entries(NamedTuple):
    """A sparse matrix with a column for each bound. Repeated entries of an objective add up."""

    rows: Array
    columns: Array
    values: Array

    def within(self, span: slice) -> "Entries":
        """The entries of those rows, which are numbered from 0 again."""
        inside = (self.rows >= span.start) & (self.rows < span.stop)
        return Entries(self.rows[inside] - span.start, self.columns[inside], self.values[inside])


class Bounder:
    """For regions, one a column: bounds on the variables, each neuron's default slopes, and each element's size."""

    def __init__(self, network: Circuit, lower: Array, upper: Array, terms: int) -> None:
        """`terms` is the most that an objective has. The bounds are narrowed in place."""
        self.network, self.lower, self.upper = network, lower, upper
        self.gamma = 2 * EPSILON * (sum(step.index.size for step in network.steps) + network.elements + terms + 64)
        self.under, self.over = np.zeros((2, *lower.shape))
        self.sizes = np.zeros((network.elements, 1))
        self.update(None)

    def update(self, narrowed: Neurons | None) -> None:
        """After the bounds of a layer, or of all variables, have changed."""
        sizes = np.maximum(np.abs(self.lower), np.abs(self.upper))
        # Sizes are shared by the regions. One that has no bound on a variable can use only the variables before it.
        is_bounded = sizes <= LARGEST_SIZE
        self.bounded = np.logical_and.accumulate(is_bounded).sum(axis=0)
        self.reach = sizes.max(axis=1, keepdims=True, where=is_bounded, initial=0) + SMALLEST_SIZE
        self.sizes[: self.network.inputs + 1] = self.reach[: self.network.inputs + 1]
        for step in self.network.steps:
            if isinstance(step, Neurons) and narrowed in (None, step):
                low, high = self.lower[step.neurons], self.upper[step.neurons]
                self.under[step.neurons], self.over[step.neurons] = default_slopes(step.function, low, high)
                largest = high.max(axis=1, keepdims=True, where=is_bounded[step.neurons], initial=SMALLEST_SIZE)
                self.sizes[step.span] = largest if step.function == "Relu" else 1
            elif isinstance(step, Linear) and (narrowed is None or step.span.start > narrowed.span.start):
                size = step.forward(self.sizes, absolute=True) + np.abs(step.bias) + SMALLEST_SIZE
                self.sizes[step.span] = np.where(size <= LARGEST_SIZE, size, np.inf)

    def layers(self, by_intervals: Array) -> Iterator[Neurons]:
        """Each layer in turn, for the caller to narrow. In the marked regions, interval arithmetic does so first."""
        low, high = np.zeros((2, self.network.elements, by_intervals.sum()))
        box = slice(self.network.inputs + 1)
        low[box], high[box] = self.lower[box, by_intervals], self.upper[box, by_intervals]
        for step in self.network.steps:
            if isinstance(step, Linear) and by_intervals.any():
                least, most = low[: step.span.start], high[: step.span.start]
                reach = (most - least) / 2 + self.gamma * np.maximum(-least, most) + SMALLEST_SIZE
                centre = step.forward((least + most) / 2) + step.bias
                radius = step.forward(reach, absolute=True) * (1 + self.gamma) + self.gamma * np.abs(step.bias)
                low[step.span], high[step.span] = centre - radius - SMALLEST_SIZE, centre + radius + SMALLEST_SIZE
            elif isinstance(step, Neurons):
                marked = step.neurons, by_intervals
                self.lower[marked] = np.fmax(self.lower[marked], low[step.index])
                self.upper[marked] = np.fmin(self.upper[marked], high[step.index])
                yield step
                self.update(step)
                function, error = FUNCTIONS[step.function], 0 if step.function == "Relu" else self.gamma
                low[step.span] = function(self.lower[marked]) - error
                high[step.span] = function(self.upper[marked]) + error

    def substitute(self, regions: Array, objective: Entries, hints: dict[Hint, Entries]) -> Array:
        """For each bound, a linear function of the inputs that stays below its objective, within its region.

        The objective's rows are elements, and those of the hints are variables. The result's last row is the constant,
        which is not finite where nothing could be shown.
        """
        network, count = self.network, len(regions)
        hinted = max((int(each.rows.max(initial=0)) for each in hints.values()), default=0)
        last = [layer.span.start for layer in network.layers if layer.neurons.start <= hinted]
        steps = [step for step in network.steps if step.span.start <= objective.rows.max(initial=max(last, default=0))]
        coefficients = np.zeros((steps[-1].span.stop if steps else network.inputs + 1, count))
        np.add.at(coefficients, objective[:2], objective.values)
        constant, size = np.zeros(count), np.full(count, SMALLEST_SIZE)
        np.add.at(size, objective.columns, np.abs(objective.values) * self.sizes[objective.rows, 0])
        for step in reversed(steps):
            # After a convolution or a pooling, a neuron depends on few of a wide step's elements.
            places = np.flatnonzero(coefficients[step.span].any(axis=1))
            is_sparse = not hints and _SPARSE * len(places) < step.span.stop - step.span.start
            used = places if is_sparse else slice(None)
            own = coefficients[step.span][used]
            size += self.sizes[step.span][used, 0] @ np.abs(own)
            if isinstance(step, Linear):
                constant += step.bias[used, 0] @ own
                if is_sparse:
                    elements, weights = step.terms(places)
                    scaled, terms = own / step.divisor[places], np.nonzero(weights)
                    np.add.at(coefficients, elements[terms], weights[terms][:, None] * scaled[terms[0]])
                else:
                    step.scatter(step.backward(own), coefficients)
            elif isinstance(step, Neurons):
                known = (self.lower, self.upper, self.under, self.over)
                low, high, under, over = (part[step.neurons][used].take(regions, axis=1) for part in known)
                multipliers = _multipliers(own, under, over, hints, step.neurons)
                constant += least_difference(step.function, own, multipliers, low, high).sum(axis=0)
                size += self.reach[step.neurons][used, 0] @ np.abs(multipliers)
                size[self.bounded[regions] < step.neurons.stop] = np.inf
                if is_sparse:
                    np.add.at(coefficients, step.index[places], multipliers)
                else:
                    step.scatter(multipliers, coefficients)
        size[self.bounded[regions] < network.inputs] = np.inf
        line = coefficients[: network.inputs + 1].copy()
        line[-1] = constant - self.gamma * size
        return line

    def least(self, line: Array, regions: Array) -> Array:
        """A lower bound on each linear function within the box of its region."""
        lower, upper = (side[: self.network.inputs].take(regions, axis=1) for side in (self.lower, self.upper))
        size = self.reach[: self.network.inputs, 0] @ np.abs(line[:-1]) + np.abs(line[-1]) + SMALLEST_SIZE
        bound = np.minimum(line[:-1] * lower, line[:-1] * upper).sum(axis=0) + line[-1] - self.gamma * size
        return np.where(np.isfinite(bound), bound, -np.inf)

    def default_bounds(self, elements: Array, regions: Array, signs: Array) -> Array:
        """A lower bound on each element times its sign, with the default slopes."""
        return self.least(self.substitute(regions, Entries(elements, np.arange(len(signs)), signs), {}), regions)

    def clip(self, line: Array, least: Array, regions: Array) -> None:
        """Shrink each region's box to where its linear function, whose bound is `least`, can be at most zero."""
        inputs = slice(self.network.inputs)
        lower, upper = self.lower[inputs, regions], self.upper[inputs, regions]
        reach = np.maximum(-least, 0) / np.abs(line[:-1])
        reach += 4 * EPSILON * (reach + np.maximum(-lower, upper)) + SMALLEST_SIZE
        self.upper[inputs, regions] = np.where(line[:-1] > 0, np.fmin(upper, lower + reach), upper)
        self.lower[inputs, regions] = np.where(line[:-1] < 0, np.fmax(lower, upper - reach), lower)


def _multipliers(weights: Array, under: Array, over: Array, hints: dict[Hint, Entries], layer: slice) -> Array:
    """Each neuron's weight times the slope of the line that replaces it, unless hints say otherwise."""
    if hints := {kind: entries.within(layer) for kind, entries in hints.items()}:
        under[hints[Hint.SLOPE][:2]] = hints[Hint.SLOPE].values
    multipliers = weights * np.where(weights > 0, under, over)
    if hints:
        multipliers[hints[Hint.MULTIPLIER][:2]] = hints[Hint.MULTIPLIER].values
        np.add.at(multipliers, hints[Hint.PRICE][:2], hints[Hint.PRICE].values)
    return multipliers


def least_difference(function: str, weight: Array, multiplier: Array, low: Array, high: Array) -> Array:
    """The least of `weight * f(z) - multiplier * z` on `[low, high]`: at an end, a kink, or where its slope is zero."""
    value = FUNCTIONS[function]
    least = np.minimum(weight * value(low) - multiplier * low, weight * value(high) - multiplier * high)
    if function == "Relu":
        return np.minimum(least, 0, out=least, where=(low < 0) & (high > 0))
    # The derivative of tanh is 1 / cosh(z)^2, and that of the sigmoid is 1 / (2 cosh(z / 2))^2.
    stretch = 1 if function == "Tanh" else 2
    turn = stretch * np.arccosh(np.fmax(np.sqrt(weight / multiplier) / stretch, 1))
    for point in (np.clip(turn, low, high), np.clip(-turn, low, high)):
        least = np.minimum(least, weight * value(point) - multiplier * point)
    return least


def default_slopes(function: str, low: Array, high: Array) -> tuple[Array, Array]:
    """Of a line under the activation, and of one over it. Any slopes are sound: these only make good bounds."""
    if function == "Relu":
        is_open, active = (low < 0) & (high > 0), np.where(high > 0, 1.0, 0.0)
        under = np.clip(1000 * (high + low) / (high - low) - 1, 0, 1)
        return np.where(is_open, under, active), np.where(is_open, high / (high - low), active)
    value, offsets = FUNCTIONS[function], _SAMPLES * (high - low)
    left = np.nan_to_num((value(low + offsets) - value(low)) / offsets)
    right = np.nan_to_num((value(high) - value(high - offsets)) / offsets)
    return (left.min(axis=0) + right.max(axis=0)) / 2, (left.max(axis=0) + right.min(axis=0)) / 2
