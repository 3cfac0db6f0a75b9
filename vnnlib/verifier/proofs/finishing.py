"""Closing a leaf that the checker leaves open: ties, and whatever a search settled without hints.

This enumerates the leaf's linear pieces, with a linear program for each, so it suits leaves with few open neurons.
"""

import math
from collections.abc import Callable
from fractions import Fraction
from itertools import compress

import numpy as np

from vnnkit.certificate.bounds import Bounder, Entries
from vnnkit.certificate.check import Domains
from vnnkit.certificate.exact import exact_line, refutes
from vnnkit.certificate.format import Hint, ranges
from vnnkit.verifier.farkas import NEARLY_TIGHT, UNCLEAR, ExactInequality, LeastExcess, farkas_multipliers, least_excess
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.proofs.draft import Draft, NoCertificateError, hints
from vnnkit.verifier.proofs.outline import Disjunctions

_MOST_OPEN_NEURONS = 40
# A leaf that needs more splits on neurons than this is better proved by another search.
_MOST_SPLITS = 200
_MOST_LONE_ATOMS = 8


def finish(draft: Draft, disjunctions: Disjunctions, node: int, region: Domains, seconds: Callable[[], float]) -> None:
    """`seconds` is the time that is left. It may raise."""
    stack, statement, splits = [(node, region)], draft.statement, 0
    while stack:
        node, region = stack.pop()
        leaf = _Leaf(draft, node, region, seconds)
        if leaf.close():
            continue
        pending = [d for option in leaf.options for d in disjunctions.within.get(option, ()) if region.taken[d, 0] < 0]
        neurons = leaf.open_neurons()
        if pending and (not len(neurons) or len(neurons) > _MOST_OPEN_NEURONS or len(pending) == 1):
            for option, branch in draft.split_disjunction(node, pending[0]):
                stack.append((branch, part := region.take(np.zeros(1, int))))
                part.taken[pending[0]] = option
                statement.take(np.array([option]), part.lower, part.upper, np.zeros(1, int))
        elif 0 < len(neurons) <= _MOST_OPEN_NEURONS and splits < _MOST_SPLITS:
            splits += 1
            inactive, active = (region.take(np.zeros(1, int)) for _ in range(2))
            inactive.upper[neurons[0]] = active.lower[neurons[0]] = 0
            stack += zip(draft.split(node, neurons[0], 0).tolist(), (inactive, active), strict=True)
        else:
            raise NoCertificateError("a part of the proof could not be put in terms that the checker confirms")


class _Leaf:
    """Its inequalities are the asserted atoms, and then the signs to which ReLUs were split."""

    def __init__(self, draft: Draft, node: int, region: Domains, seconds: Callable[[], float]) -> None:
        seconds()
        self._draft, self._node, self._seconds, statement = draft, node, seconds, draft.statement
        self._statement, self._inputs = statement, statement.network.inputs
        self._lower, self._upper = region.lower[:, 0], region.upper[:, 0]
        self.options = region.taken[region.taken >= 0].tolist()
        asserted = np.flatnonzero(np.isin(statement.option_of, self.options))
        self._box_atoms = np.intersect1d(asserted, statement.box_atoms)
        self._atoms = np.setdiff1d(asserted, self._box_atoms)
        self._is_relu = np.zeros(len(self._lower), bool)
        for layer in statement.network.layers:
            self._is_relu[layer.neurons] = layer.function == "Relu"
        self._fenced = np.flatnonzero(self._is_relu & ((self._lower == 0) != (self._upper == 0)))
        self._signs = np.where(self._upper[self._fenced] == 0, 1, -1)

    def open_neurons(self) -> Array:
        return np.flatnonzero(self._is_relu & (self._lower < 0) & (self._upper > 0))

    def close(self) -> bool:
        if (self._lower > self._upper).any():
            return True
        terms = len(self._statement.elements) + len(self._fenced)
        bounder = Bounder(self._statement.network, self._lower[:, None], self._upper[:, None], terms)
        count = len(self._atoms) + len(self._fenced)
        lines = self._lines(bounder, np.eye(count))
        is_usable = np.isfinite(lines).all()
        box = self._lower[: self._inputs], self._upper[: self._inputs]
        guess = least_excess(lines[:-1].T, lines[-1], *box) if is_usable else None
        if guess and guess.excess > 0 and self._close_in_floats(bounder, guess.multipliers):
            return True
        lone = ({atom: 1} for atom in self._atoms[:_MOST_LONE_ATOMS].tolist())
        return any(self._close_with(weights, {}) for weights in lone) or self._close_exactly(guess)

    def _lines(self, bounder: Bounder, multipliers: Array) -> Array:
        """For each column of multipliers, the checker's line under that sum of the inequalities."""
        statement, (weights, prices) = self._statement, np.split(multipliers, [len(self._atoms)])
        rows, columns = np.nonzero(weights)
        which, terms = ranges(statement.first_term[self._atoms[rows]], statement.lengths[self._atoms[rows]])
        factors = weights[rows, columns][which] * statement.factors[terms]
        rows, priced = np.nonzero(prices)
        given = dict.fromkeys((Hint.SLOPE, Hint.MULTIPLIER), Entries(rows[:0], rows[:0], rows[:0]))
        given[Hint.PRICE] = Entries(self._fenced[rows], priced, self._signs[rows] * prices[rows, priced])
        objective = Entries(statement.elements[terms], columns[which], factors)
        lines = bounder.substitute(np.zeros(multipliers.shape[1], int), objective, given)
        lines[-1] += statement.constants[self._atoms] @ weights
        return lines

    def _close_in_floats(self, bounder: Bounder, multipliers: Array) -> bool:
        """Only with room to spare, since the checker's rounding depends on the regions that it takes together."""
        line = self._lines(bounder, multipliers[:, None])
        size = bounder.reach[: self._inputs, 0] @ np.abs(line[:-1, 0]) + abs(line[-1, 0])
        if not bounder.least(line, np.zeros(1, int))[0] > 1e-8 * size or not multipliers.max() < 1e40:
            return False
        weights, prices = np.split(multipliers, [len(self._atoms)])
        parts = hints(Hint.WEIGHT, self._atoms, weights), hints(Hint.PRICE, self._fenced, self._signs * prices)
        self._draft.cut(self._node, *(part[part["value"] != 0] for part in parts))
        return True

    def _close_exactly(self, guess: LeastExcess | None) -> bool:
        """Only the inequalities that are about tight at the guess are worked out in fractions."""
        units = [({atom: 1}, dict[int, int]()) for atom in self._atoms.tolist()]
        for neuron, sign in zip(self._fenced.tolist(), self._signs.tolist(), strict=True):
            units.append(({}, {neuron: sign}))
        if guess:
            is_tight = (guess.slacks < NEARLY_TIGHT) & (guess.excess > -UNCLEAR)
            units = list(compress(units, is_tight))
        known = [(unit, row) for unit in units if (row := self._inequality(*unit))]
        known += [(({k: 1}, {}), ExactInequality(*self._statement.atoms[k][:3])) for k in self._box_atoms.tolist()]
        box = self._lower[: self._inputs], self._upper[: self._inputs]
        if (found := farkas_multipliers([row for _, row in known], *box, self._seconds)) is None:
            return False
        weights = {atom: found[k] for k in found for atom in known[k][0][0]}
        prices = {neuron: sign * found[k] for k in found for neuron, sign in known[k][0][1].items()}
        return self._close_with(weights, prices)

    def _inequality(self, weights: dict[int, int], prices: dict[int, int]) -> ExactInequality | None:
        try:
            coefficients, constant = exact_line(self._statement, weights, prices, self._lower, self._upper)
        except ArithmeticError:
            return None
        return ExactInequality(coefficients, constant, any(self._statement.atoms[atom].strict for atom in weights))

    def _close_with(self, weights: dict[int, Fraction] | dict[int, int], prices: dict[int, Fraction]) -> bool:
        scale = math.lcm(*(value.denominator for part in (weights, prices) for value in part.values()))
        whole_weights, whole_prices = ({k: int(v * scale) for k, v in part.items()} for part in (weights, prices))
        if not refutes(self._statement, whole_weights, whole_prices, self._lower, self._upper):
            return False
        self._draft.close_exactly(self._node, whole_weights, whole_prices)
        return True
