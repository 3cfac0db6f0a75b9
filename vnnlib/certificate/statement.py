"""What a certificate refutes: the query's assertions as linear inequalities on the elements of one network."""

from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import NamedTuple

import numpy as np
import onnx

from vnnkit import spec
from vnnkit.certificate.format import ranges, require, starts
from vnnkit.certificate.network import Circuit, UncoveredError, covered
from vnnkit.certificate.operators import OnnxReader
from vnnkit.query import tree
from vnnkit.query.tree import And, Array, Compare, Formula, Number, Or, Role, Table, Variable

_CONSTANT, _MOST_PARTS = -1, spec.limit("certificate-atoms")
Terms = dict[int, Fraction]


class BoundModel(NamedTuple):
    """A model, weights that it keeps outside, and for each declared tensor its ONNX name, shape and type."""

    proto: onnx.ModelProto
    weights: Mapping[str, Array]
    ports: Mapping[str, tuple[str, tuple[int, ...], np.dtype]]


class Atom(NamedTuple):
    """Where the option is taken, `sum(factor * element) + constant <= 0`, or `< 0` if strict."""

    terms: Terms
    constant: Fraction
    strict: bool
    option: int


class Assertions:
    """Option 0 is the whole query, and the only option of disjunction 0. Any other is an operand of an `or`.

    Disjunction `d` is asserted by the option `parent[d]`, and has the options from `first_option[d]` on.
    """

    def __init__(self, query: tree.Statement, models: Mapping[str, BoundModel]) -> None:
        require(query.is_real, "a query in a float or integer type", UncoveredError)
        self.network, self.atoms = Circuit(query.input_count), list[Atom]()
        self._read_assertions(query.assertions)
        self.element_of = self._read_networks(query, models)
        for number, atom in enumerate(self.atoms):
            terms = _added((int(self.element_of[variable]), factor) for variable, factor in atom.terms.items())
            self.atoms[number] = atom._replace(terms=terms)
        self.lengths = np.array([len(atom.terms) for atom in self.atoms], np.int64)
        self.first_term = starts(self.lengths)
        self.elements = np.array([element for atom in self.atoms for element in atom.terms], np.int64)
        self.factors = covered([factor for atom in self.atoms for factor in atom.terms.values()])
        self.constants = covered([atom.constant for atom in self.atoms])
        self.option_of = np.array([atom.option for atom in self.atoms], np.int64)
        self._read_boxes()

    def _read_assertions(self, assertions: Iterable[Formula]) -> None:
        """Breadth first over the options, and within each in the order of the text."""
        options: list[Formula] = [And(tuple(assertions))]
        parent, counts = [0], [1]
        for option, formula in enumerate(options):
            for part in _opened(formula, And):
                if isinstance(part, Compare):
                    self._read_comparison(part, option)
                else:
                    options += (operands := _opened(part, Or))
                    parent.append(option)
                    counts.append(len(operands))
            require(len(options) + len(self.atoms) <= _MOST_PARTS, "a query this large", UncoveredError)
        self.parent, self.first_option = np.array(parent), starts(np.array(counts))
        self.disjunction_of = np.repeat(np.arange(len(counts)), counts)

    def _read_comparison(self, comparison: Compare, option: int) -> None:
        left, right = (tree.fold(side, _linear) for side in (comparison.left, comparison.right))
        for sign in {"<": [1], ">": [-1], "=": [1, -1]}[comparison.relation[0]]:
            smaller, larger = (left, right)[::sign]
            terms = _added([*smaller.items(), *((key, -factor) for key, factor in larger.items())])
            constant = terms.pop(_CONSTANT, Fraction(0))
            self.atoms.append(Atom(terms, constant, comparison.relation in ("<", ">"), option))

    def _read_networks(self, query: tree.Statement, models: Mapping[str, BoundModel]) -> Array:
        """The element for each variable. An input that is asserted equal to a known element *is* that element."""
        element_of, equals, read = np.full(query.variable_count, -1), self._equal_variables(), {}
        for declared in query.networks:
            model, inputs = models[declared.name], {}
            for tensor in declared.with_role(Role.INPUT):
                for variable in range(tensor.span.start, tensor.span.stop):
                    known = [element_of[other] for other in equals.get(variable, ()) if element_of[other] >= 0]
                    element_of[variable] = min(known, default=variable)
                name, shape, dtype = model.ports[tensor.name]
                inputs[name] = element_of[tensor.span].reshape(shape).copy()
                require(dtype.kind == "f", "an input that is no float", UncoveredError)
            computed = [tensor for tensor in declared.tensors if tensor.role is not Role.INPUT]
            wanted = [model.ports[tensor.name][0] for tensor in computed]
            key = (id(model.proto), *wanted, *((name, each.shape, each.tobytes()) for name, each in inputs.items()))
            if key not in read:
                reader = OnnxReader(self.network, declared.name, model.proto, dict(model.weights), inputs)
                read[key] = reader.read(wanted)
            for tensor, elements in zip(computed, read[key], strict=True):
                element_of[tensor.span] = elements.reshape(tensor.size)
        return element_of

    def _equal_variables(self) -> dict[int, list[int]]:
        at_most, equals = set(), dict[int, list[int]]()
        for terms, constant, _, option in self.atoms:
            if len(terms) == 2 and option == 0 and constant == 0 and sum(terms.values()) == 0:
                at_most.add(tuple(sorted(terms, key=terms.__getitem__)))
        for first, second in at_most & {pair[::-1] for pair in at_most}:
            equals.setdefault(first, []).append(second)
        return equals

    def _read_boxes(self) -> None:
        """The atoms that bound one input, in the order of their options, with the bounds rounded outward."""
        single = np.flatnonzero(self.lengths == 1)
        self.box_atoms = single[self.elements[self.first_term[single]] < self.network.inputs]
        self.first_box_atom = np.searchsorted(self.option_of[self.box_atoms], np.arange(len(self.disjunction_of) + 1))
        self._limits = np.tile([-np.inf, np.inf], (len(self.box_atoms), 1))
        for limits, atom in zip(self._limits, self.box_atoms, strict=True):
            [factor] = self.atoms[atom].terms.values()
            nearest = float(exact := -self.atoms[atom].constant / factor)
            side = int(factor > 0)
            limits[side] = nearest if nearest == exact else np.nextafter(nearest, limits[side])

    def root(self) -> tuple[Array, Array]:
        """Bounds on the variables, as two columns. An input that stands for another element is unused, and so zero."""
        inputs, shape = self.network.inputs, (self.network.variables, 1)
        lower, upper = np.full(shape, -np.inf), np.full(shape, np.inf)
        zeros = [*np.flatnonzero(self.element_of[:inputs] != np.arange(inputs)), inputs]
        lower[zeros] = upper[zeros] = 0
        self.take(np.zeros(1, np.int64), lower, upper, np.zeros(1, np.int64))
        return lower, upper

    def take(self, options: Array, lower: Array, upper: Array, columns: Array) -> None:
        """Narrow those columns of the bounds, each to the box of its option."""
        owners, rows = ranges(self.first_box_atom[options], np.diff(self.first_box_atom)[options])
        inputs = self.elements[self.first_term[self.box_atoms[rows]]]
        np.maximum.at(lower, (inputs, columns[owners]), self._limits[rows, 0])
        np.minimum.at(upper, (inputs, columns[owners]), self._limits[rows, 1])


def _opened(formula: Formula, connective: type[And | Or]) -> list[Formula]:
    """The operands of the connective, however it is nested. `!=` is an `or`, and a lone operand stands for itself."""
    found, stack, steps = list[Formula](), [formula], 0
    while stack:
        require((steps := steps + 1) <= _MOST_PARTS, "a query this large", UncoveredError)
        if isinstance(part := stack.pop(), Table):
            stack.append(part.expanded())
        elif isinstance(part, Compare) and part.relation == "!=":
            stack.append(Or((Compare("<", part.left, part.right), Compare(">", part.left, part.right))))
        elif isinstance(part, And | Or) and (isinstance(part, connective) or len(part.operands) == 1):
            stack += reversed(part.operands)
        else:
            found.append(part)
    return found


def _linear(term: tree.Term, operands: list[Terms]) -> Terms:
    if isinstance(term, Number | Variable):
        return {_CONSTANT: term.value} if isinstance(term, Number) else {term.index: Fraction(1)}
    require(term.operator in ("+", "-", "*"), f"`{term.operator}` in a query", UncoveredError)
    if term.operator != "*":
        added = len(operands) if term.operator == "+" else min(1, len(operands) - 1)
        negated = ((key, -factor) for part in operands[added:] for key, factor in part.items())
        return _added([*(item for part in operands[:added] for item in part.items()), *negated])
    product, *others = sorted(operands, key=lambda part: part.keys() <= {_CONSTANT})
    for other in others:
        require(other.keys() <= {_CONSTANT}, "a product of variables", UncoveredError)
        product = _added((key, factor * other.get(_CONSTANT, 0)) for key, factor in product.items())
        bits = max(((each.numerator * each.denominator).bit_length() for each in product.values()), default=0)
        require(bits <= 8 * spec.limit("digits"), "a product with that many digits", UncoveredError)
    return product


def _added(items: Iterable[tuple[int, Fraction]]) -> Terms:
    total: Terms = {}
    for key, factor in items:
        total[key] = total[key] + factor if key in total else factor
    return {key: factor for key, factor in total.items() if factor}
