"""Asking z3 (de Moura and Bjørner, 2008) about a part of the search that neither floats nor Farkas's lemma settle.

The network is written out in fractions. Most neurons have a known sign on such a part, so each of those is one linear
constraint, and z3 has few choices to make.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from fractions import Fraction
from functools import cache
from itertools import chain
from typing import Any

import numpy as np
import z3

from vnnkit.query.analysis.smt import Smt
from vnnkit.query.tree import (
    And,
    Arithmetic,
    Array,
    Compare,
    Formula,
    Number,
    Or,
    Table,
    Variable,
    all_of,
    any_of,
    connectives,
    fold,
    walk,
)
from vnnkit.stopping import checkpoint
from vnnkit.verifier.control import Control
from vnnkit.verifier.linear_leaf import overlapping_cases
from vnnkit.verifier.lowering.encoding import Cases
from vnnkit.verifier.lowering.variables import Variables
from vnnkit.verifier.network.activations import CEIL, FLOOR, RELU, ROUND, SQUARE, STEP, TRUNCATE, Activation
from vnnkit.verifier.network.graph import Affine, Node, Product, Unary, ancestors
from vnnkit.verifier.problem import Subdomain
from vnnkit.verifier.threads import pieces

_MOST_PRODUCTS, _PRODUCTS_AT_ONCE = 20_000_000, 50_000
_LARGEST = Fraction(10**300)
_MARGINS = (1e-2, 1e-4, 1e-6)
_fractions = np.frompyfunc(Fraction, 1, 1)


def _floor(z: Any) -> Any:
    return z3.ToReal(z3.ToInt(z))


def _round_to_even(z: Any) -> Any:
    nearest = z3.ToInt(z + z3.Q(1, 2, z.ctx))
    is_odd_tie = z3.And(z3.IsInt(z + z3.Q(1, 2, z.ctx)), nearest % 2 == 1)
    return z3.ToReal(z3.If(is_odd_tie, nearest - 1, nearest))


# From the term that enters an activation to its value.
_EXACT_FORMS: dict[Activation, Callable[[Any], Any]] = {
    RELU: lambda z: z3.If(z > 0, z, 0),
    STEP: lambda z: z3.If(z > 0, z3.RealVal(1, z.ctx), 0),
    SQUARE: lambda z: z * z,
    FLOOR: _floor,
    CEIL: lambda z: -_floor(-z),
    TRUNCATE: lambda z: z3.If(z >= 0, _floor(z), -_floor(-z)),
    ROUND: _round_to_even,
}


class _InexactError(Exception):
    """Stops the translation of a subdomain that cannot be stated exactly."""


def solutions(
    subdomain: Subdomain, cases: Cases, deferred: Sequence[Formula], lowered: Variables, control: Control
) -> Iterator[Array] | None:
    """Inputs in the subdomain that solve the cases and the deferred formulas: one, then some with room to spare.

    They are none at all only if z3 proves that. The answer is None if the question cannot be stated exactly, or if z3
    cannot decide it.
    """

    def solve(margin: float) -> tuple[bool | None, Any]:
        facts = [network.smt.formula(formula, network.variable, margin) for formula in formulas]
        return network.smt.solve([*facts, *network.facts], control.seconds_left())

    def point_of(model: Any) -> Array:
        values = [Smt.value(model, unknown) for unknown in network.inputs]
        return np.array([float(min(max(value, -_LARGEST), _LARGEST)) for value in values])

    try:
        network = _ExactNetwork(subdomain, lowered)
        formulas = [_overlapping(cases, subdomain, lowered), *deferred]
        if lowered.build.typed:
            formulas = [_in_types(formula, lowered) for formula in formulas]
        is_solvable, model = solve(0)
    except _InexactError:
        return None
    if is_solvable is None:
        return None
    if not is_solvable:
        return iter(())
    roomy = (point_of(model) for is_solvable, model in map(solve, _MARGINS) if is_solvable)
    return chain([point_of(model)], roomy)


def _overlapping(cases: Cases, subdomain: Subdomain, lowered: Variables) -> Formula:
    form, overlapping = cases.form, overlapping_cases(cases, subdomain, lowered)
    alternatives = (all_of(map(form.inequalities.exact, form.alternatives[case])) for case in overlapping)
    return all_of([*map(form.inequalities.exact, form.common), any_of(alternatives)])


def _in_types(formula: Formula, lowered: Variables) -> Formula:
    """Comparing floats is exact once the literals are rounded. Arithmetic on them is not."""

    def combine(node: Formula, parts: list[Formula]) -> Formula:
        if isinstance(node, Table):
            return _in_types(node.expanded(), lowered)
        if isinstance(node, And | Or):
            return replace(node, operands=tuple(parts))
        assert isinstance(node, Compare)
        types = [lowered.instance.type_of(leaf.index) for leaf in walk([node]) if isinstance(leaf, Variable)]
        if isinstance(node.left, Arithmetic) or isinstance(node.right, Arithmetic) or not types:
            raise _InexactError
        sides = []
        for side in (node.left, node.right):
            if isinstance(side, Number) and types[0].kind == "f":
                if not np.isfinite(rounded := types[0].type(float(side.value))):
                    raise _InexactError
                side = Number(Fraction(float(rounded)))
            sides.append(side)
        return replace(node, left=sides[0], right=sides[1])

    return fold(formula, combine, connectives)


class _ExactNetwork:
    """Each node as a matrix of fractions over a constant, the inputs, and the neurons that are not linear here."""

    def __init__(self, subdomain: Subdomain, lowered: Variables) -> None:
        self.smt, self._subdomain, self._lowered = Smt(), subdomain, lowered
        self.facts: list[Any] = []
        self._generators: list[Any] = [self.smt.number(1)]
        self._matrices: dict[Node, Array] = {}
        self.inputs = []
        for place, variable in enumerate(lowered.inputs.tolist()):
            whole = lowered.build.typed and lowered.instance.type_of(variable).kind != "f"
            self.inputs.append(unknown := self.smt.unknown(f"x{place}", whole))
            self._bound(unknown, subdomain.lower[place, 0], subdomain.upper[place, 0])
        count = len(self.inputs)
        self._afford(count * count)
        self._generators += self.inputs
        self._matrices[lowered.build.input] = np.eye(count, count + 1, 1, dtype=int).astype(object)
        self._ranges = lowered.graph.ranges(subdomain.lower, subdomain.upper)
        self.variable = cache(self._variable)

    @staticmethod
    def _afford(products: int) -> None:
        if products > _MOST_PRODUCTS:
            raise _InexactError

    def _bound(self, term: Any, lower: float, upper: float) -> None:
        if np.isfinite(lower):
            self.facts.append(term >= self.smt.number(lower))
        if np.isfinite(upper):
            self.facts.append(term <= self.smt.number(upper))

    def _variable(self, index: int) -> Any:
        [(_, view)] = self._lowered.elements(np.array([index]))
        for node in ancestors([view.node]):
            if node not in self._matrices:
                if node.noise.relative or node.noise.absolute:
                    raise _InexactError
                if np.isfinite(node.noise.ceiling) and not np.isfinite(self._ranges[node].slack).all():
                    raise _InexactError
                self._matrices[node] = self._matrix(node)
        return self._term(self._matrices[view.node][view.index[0]])

    def _matrix(self, node: Node) -> Array:
        if isinstance(node, Product):
            return self._product(node)
        return self._affine(node) if isinstance(node, Affine) else self._unary(node)  # type: ignore[arg-type]

    def _product(self, node: Product) -> Array:
        self._afford(node.size * (len(self._generators) + node.size))
        matrix = np.eye(node.size, len(self._generators) + node.size, len(self._generators), dtype=int).astype(object)
        factors = zip(self._matrices[node.left], self._matrices[node.right], strict=True)
        self._generators += [self._term(left) * self._term(right) for left, right in factors]
        return matrix

    def _term(self, row: Array) -> Any:
        checkpoint()
        terms = [self.smt.number(factor) * each for factor, each in zip(row, self._generators, strict=False) if factor]
        return z3.Sum(terms) if terms else self.smt.number(0)

    def _affine(self, node: Affine) -> Array:
        self._afford(node.size * node.fan_in * len(self._generators))
        matrix = np.zeros((node.size, len(self._generators)), object)
        try:
            matrix[:, :1] = _fractions(node.bias)
            for source, operator in node.terms:
                known, exact = self._matrices[source], operator.converted(_fractions)
                for columns in pieces(known.shape[1], _PRODUCTS_AT_ONCE // (node.size * node.fan_in + 1)):
                    checkpoint()
                    matrix[:, columns] += exact.forward(known[:, columns])
        except (OverflowError, ValueError):
            raise _InexactError from None
        return matrix

    def _unary(self, node: Unary) -> Array:
        source, activation = self._matrices[node.source], node.activation
        if activation not in _EXACT_FORMS:
            raise _InexactError
        lower, upper = self._subdomain.entering.get(node, self._ranges[node.source][:2])
        matrix = np.zeros((node.size, len(self._generators) + node.size), object)
        for element, row in enumerate(source):
            entering = self._term(row)
            if activation is RELU and upper[element, 0] <= 0:
                self.facts.append(entering <= 0)
            elif activation is RELU and lower[element, 0] >= 0:
                self.facts.append(entering >= 0)
                matrix[element, : len(row)] = row
            else:
                matrix[element, len(self._generators)] = 1
                self._generators.append(_EXACT_FORMS[activation](entering))
        return matrix[:, : len(self._generators)]
