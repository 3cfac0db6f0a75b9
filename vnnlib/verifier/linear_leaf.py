"""Refuting a tie on a part of the search where the network is linear, with exact Farkas multipliers.

Only the few inequalities that are tight there are worked out in fractions, so the work grows as the network does.
"""

from collections.abc import Callable, Iterator
from fractions import Fraction
from functools import cache
from typing import NamedTuple

import numpy as np

from vnnkit.query.forms.affine import difference
from vnnkit.query.tree import Compare
from vnnkit.verifier.control import Control
from vnnkit.verifier.farkas import NEARLY_TIGHT, UNCLEAR, ExactInequality, combination, farkas_multipliers, least_excess
from vnnkit.verifier.lowering.encoding import Cases
from vnnkit.verifier.lowering.variables import Variables
from vnnkit.verifier.network.activations import RELU
from vnnkit.verifier.network.graph import Affine, Node, Unary, add_to
from vnnkit.verifier.network.operators import Operator
from vnnkit.verifier.network.rounding import Array
from vnnkit.verifier.problem import Subdomain

_MOST_CELLS = 20_000_000
_fractions = np.frompyfunc(Fraction, 1, 1)


class _NotLinearError(Exception):
    """An inequality has no exact linear form on this subdomain."""


class _Condition(NamedTuple):
    """`sum(factor * element) + constant <= 0`, or `< 0` if strict, on the elements of one node."""

    node: Node
    factors: dict[int, Fraction]
    constant: Fraction
    strict: bool


def overlapping_cases(cases: Cases, subdomain: Subdomain, lowered: Variables) -> list[int]:
    lower, upper = cases.lower[:, lowered.inputs], cases.upper[:, lowered.inputs]
    overlaps = np.asarray(((lower <= subdomain.upper.T) & (upper >= subdomain.lower.T)).all(axis=1))[cases.box_of]
    return list(np.flatnonzero(overlaps).tolist())


def is_refuted_by_farkas(subdomain: Subdomain, cases: Cases, lowered: Variables, control: Control) -> bool:
    """Whether no case has a solution in the subdomain, over the reals. False says nothing."""
    if lowered.build.typed or not np.isfinite(subdomain.upper - subdomain.lower).all():
        return False
    form = cases.form
    try:
        leaf = _LinearLeaf(subdomain, lowered, control)
        return all(
            leaf.refutes([form.inequalities.exact(number) for number in (*form.common, *form.alternatives[case])])
            for case in overlapping_cases(cases, subdomain, lowered)
        )
    except (_NotLinearError, OverflowError, ValueError):
        return False


class _LinearLeaf:
    def __init__(self, subdomain: Subdomain, lowered: Variables, control: Control) -> None:
        self._lowered, self._control, self._nodes = lowered, control, lowered.graph.nodes
        self._box = subdomain.lower[:, 0], subdomain.upper[:, 0]
        self._column_of = {variable: column for column, variable in enumerate(lowered.inputs.tolist())}
        self._in_fractions: Callable[[Operator], Operator] = cache(lambda operator: operator.converted(_fractions))
        self._active: dict[Node, Array] = {}
        self._open: dict[Node, Array] = {}
        self._signs: list[_Condition] = []
        ranges = lowered.graph.ranges(subdomain.lower, subdomain.upper)
        for node in self._nodes:
            if node.noise.relative or node.noise.absolute or np.isfinite(node.noise.ceiling):
                raise _NotLinearError
            if isinstance(node, Unary) and node.activation is RELU:
                lower, upper = (side[:, 0] for side in subdomain.entering.get(node, ranges[node.source][:2]))
                self._active[node], self._open[node] = (lower >= 0) & (upper > 0), ~((lower >= 0) | (upper <= 0))
                # Only a sign that a split has fixed is a condition. The others follow from the box.
                for sign, is_fixed in ((1, upper == 0), (-1, lower == 0)):
                    elements = np.flatnonzero(is_fixed).tolist()
                    self._signs += [_Condition(node.source, {k: Fraction(sign)}, Fraction(0), False) for k in elements]

    def refutes(self, comparisons: list[Compare]) -> bool:
        self._control.check()
        inequalities, rows = list[ExactInequality](), list(self._signs)
        for terms, constant, strict in (each for comparison in comparisons for each in _inequalities(comparison)):
            if terms.keys() <= self._column_of.keys() and len(terms) <= 1:
                inequalities.append(ExactInequality({self._column_of[k]: terms[k] for k in terms}, constant, strict))
            else:
                factors: dict[int, Fraction] = {}
                for variable, factor in terms.items():
                    element = int(self._lowered.view.index[variable])
                    factors[element] = factors.get(element, 0) + factor
                rows.append(_Condition(self._lowered.view.node, factors, constant, strict))
        if len(rows) * self._lowered.graph.width > _MOST_CELLS:
            return False
        matrix, constants = self._on_inputs(rows, exactly=False)
        if (guess := least_excess(matrix.T, constants, *self._box)) is not None and guess.excess > -UNCLEAR:
            for position in np.flatnonzero(guess.slacks < NEARLY_TIGHT).tolist():
                self._control.check()
                matrix, [constant] = self._on_inputs([rows[position]], exactly=True)
                coefficients = {column: Fraction(value) for column, value in enumerate(matrix[:, 0]) if value}
                inequalities.append(ExactInequality(coefficients, constant, rows[position].strict))
        multipliers = farkas_multipliers(inequalities, *self._box, self._control.seconds_left)
        return multipliers is not None and _holds_nowhere(combination(inequalities, multipliers), *self._box)

    def _on_inputs(self, rows: list[_Condition], exactly: bool) -> tuple[Array, Array]:
        """The rows as coefficients of the inputs, (inputs, rows), and constants: in fractions, or roughly."""
        dtype, graph = object if exactly else float, self._lowered.graph
        constants = np.array([row.constant for row in rows], dtype)
        pulled = {node: np.zeros((node.size, len(rows)), dtype) for node in {graph.input, *(row.node for row in rows)}}
        for column, row in enumerate(rows):
            pulled[row.node][list(row.factors), column] = list(row.factors.values())
        for node in reversed(self._nodes):
            if node is graph.input or (weights := pulled.pop(node, None)) is None or not weights.any():
                continue
            if isinstance(node, Affine):
                constants += np.asarray(_fractions(node.bias) if exactly else node.bias)[:, 0] @ weights
                for source, operator in node.terms:
                    add_to(pulled, source, (self._in_fractions(operator) if exactly else operator).backward(weights))
            elif isinstance(node, Unary) and node in self._active and not (weights[self._open[node]] < 0).any():
                # With a positive weight, an open ReLU only adds to the row, so the row holds without it too.
                add_to(pulled, node.source, np.where(self._active[node][:, None], weights, 0))
            else:
                raise _NotLinearError
        return pulled[graph.input], constants


def _inequalities(comparison: Compare) -> Iterator[tuple[dict[int, Fraction], Fraction, bool]]:
    """Terms, constant and strictness. A comparison that is not linear gives none, which is sound."""
    if (linear := difference(comparison)) is not None:
        for sign in {"<": [1], ">": [-1], "=": [1, -1], "!": []}[comparison.relation[0]]:
            terms = {variable: sign * factor for variable, factor in linear.coefficients.items()}
            yield terms, sign * linear.constant, comparison.relation in ("<", ">")


def _holds_nowhere(inequality: ExactInequality, lower: Array, upper: Array) -> bool:
    ends = (factor * Fraction((lower if factor > 0 else upper)[k]) for k, factor in inequality.coefficients.items())
    least = sum(ends, inequality.constant)
    return least > 0 or (least == 0 and inequality.strict)
