"""Writing properties in Python. A float stands for its shortest decimal, so 0.1 is one tenth."""

from __future__ import annotations

import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fractions import Fraction
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vnnkit.diagnostics import error
from vnnkit.query import tree
from vnnkit.query.query import Query
from vnnkit.query.transform import negation
from vnnkit.query.tree import RELATIONS, Arithmetic, Array, Compare, Network, Number, Role, Table, Tensor


@dataclass(frozen=True)
class Condition:
    """Combine with `&`, `|` and `~`."""

    formula: tree.Formula

    def __and__(self, other: Condition) -> Condition:
        return all_of(self, other)

    def __or__(self, other: Condition) -> Condition:
        return any_of(self, other)

    def __invert__(self) -> Condition:
        return Condition(negation(self.formula))

    def __bool__(self) -> bool:
        raise TypeError("a condition has no truth value: use &, | and ~, and `between` for a chained comparison")


def all_of(*conditions: Condition) -> Condition:
    return Condition(tree.all_of(condition.formula for condition in conditions))


def any_of(*conditions: Condition) -> Condition:
    return Condition(tree.any_of(condition.formula for condition in conditions))


def _finite(values: ArrayLike) -> Array:
    array = np.asarray(values, np.float64)
    if not np.isfinite(array).all():
        raise error("bad-argument", "a property's numbers must be finite")
    return array


def _binary(method: str, symbol: str, swapped: bool = False) -> Callable[[Elements, Any], Any]:
    return lambda self, other: getattr(self, method)(symbol, other, swapped)


class Elements:
    """An array of terms. Index it and calculate with it as with NumPy; a comparison must hold for every element."""

    __array_ufunc__ = None

    def __init__(self, items: Array) -> None:
        """`items` holds the numbers of variables or, once calculated with, terms."""
        self._items = np.asarray(items)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._items.shape)

    def __getitem__(self, index: Any) -> Elements:
        return Elements(self._items[index])

    def ravel(self) -> Elements:
        """In row-major order."""
        return Elements(self._items.ravel())

    def _terms(self) -> Array:
        return self._items if self._items.dtype == object else _each(tree.Variable, self._items)

    def _pairs(self, other: Any, swapped: bool) -> list[Array]:
        numbers = None if isinstance(other, Elements) else _finite(other)
        theirs = other._terms() if numbers is None else _each(lambda v: Number(Fraction(repr(v))), numbers)
        return [theirs, self._terms()] if swapped else [self._terms(), theirs]

    def _calculate(self, symbol: str, other: Any, swapped: bool) -> Elements:
        return Elements(_each(lambda a, b: Arithmetic(symbol, (a, b)), *self._pairs(other, swapped)))

    def _compare(self, relation: str, other: Any, swapped: bool) -> Condition:
        if self._items.dtype == object or isinstance(other, Elements) or relation == "!=":
            comparisons = _each(lambda a, b: Compare(relation, a, b), *self._pairs(other, swapped))
            return Condition(tree.all_of(comparisons.ravel()))
        return _bounds([relation], self._items, [other])

    __add__, __radd__ = _binary("_calculate", "+"), _binary("_calculate", "+", True)
    __sub__, __rsub__ = _binary("_calculate", "-"), _binary("_calculate", "-", True)
    __mul__, __rmul__ = _binary("_calculate", "*"), _binary("_calculate", "*", True)
    __le__, __ge__, __lt__, __gt__ = (_binary("_compare", relation) for relation in RELATIONS[:4])
    __eq__, __ne__ = _binary("_compare", "=="), _binary("_compare", "!=")

    def __neg__(self) -> Elements:
        return Elements(_each(lambda term: Arithmetic("-", (term,)), self._terms()))

    def __abs__(self) -> Elements:
        return Elements(_each(tree.absolute, self._terms()))

    def sum(self) -> Elements:
        terms = tuple(self._terms().ravel())
        return Elements(np.array(terms[0] if len(terms) == 1 else Arithmetic("+", terms), object))

    def between(self, lower: ArrayLike, upper: ArrayLike) -> Condition:
        if self._items.dtype == object:
            return all_of(self >= lower, self <= upper)
        return _bounds([">=", "<="], self._items, [lower, upper])

    def on_top(self, label: int) -> Condition:
        """The element `label`, counted row-major, is greater than every other."""
        flat = self.ravel()
        if not 0 <= operator.index(label) < self._items.size:
            raise error("bad-argument", f"the class {label} is not among 0 to {self._items.size - 1}")
        return flat[np.arange(self._items.size) != label] < flat[label]


def _each(function: Callable[..., Any], *arrays: Array) -> Array:
    return np.asarray(np.frompyfunc(function, len(arrays), 1)(*arrays), object)


def _bounds(relations: list[str], variables: Array, limits: list[Any]) -> Condition:
    variables, *sides = np.broadcast_arrays(variables, *map(_finite, limits))
    values = np.stack(sides, axis=-1).ravel()
    if not len(values):
        return all_of()
    literals = list(map(repr, values.tolist()))
    starts = np.cumsum([0, *(len(literal) + 1 for literal in literals[:-1])])
    codes = np.tile(np.array([RELATIONS.index(relation) for relation in relations], np.uint8), variables.size)
    left, right = np.repeat(variables.ravel(), len(sides)), np.full(len(values), -1)
    rows, text = np.arange(len(values) + 1), " ".join(literals).encode()
    return Condition(Table(False, rows, codes, left, right, values, starts, np.zeros(len(values), int), text))


Shape = int | Sequence[int]


@dataclass(frozen=True)
class Ports:
    """The input `x` and the output `y` of one network."""

    x: Elements
    y: Elements


class _Declarations:
    def __init__(self, networks: Sequence[Network]) -> None:
        self._networks = tree.numbered(networks)

    def _ports(self, place: int) -> Ports:
        tensors = self._networks[place].tensors
        return Ports(*(Elements(np.arange(t.start, t.start + t.size).reshape(t.shape)) for t in tensors))

    def query(self, *, assume: Condition, ensure: Condition) -> Query:
        """The query that is `sat` exactly where `assume` holds and `ensure` fails."""
        return self.find(assume, ~ensure)

    def find(self, *conditions: Condition) -> Query:
        """The query that is `sat` exactly where all the conditions hold."""
        return Query("2.0", self._networks, tuple(tree.conjuncts(c.formula for c in conditions)))


def _tensors(suffix: str, input_shape: Shape, output_shape: Shape) -> tuple[Tensor, Tensor]:
    first, last = (tuple(np.atleast_1d(shape).astype(int).tolist()) for shape in (input_shape, output_shape))
    return Tensor(f"X{suffix}", Role.INPUT, first), Tensor(f"Y{suffix}", Role.OUTPUT, last)


class Property(_Declarations):
    """The input `x` and output `y` of one network, from which to build a query."""

    def __init__(self, input_shape: Shape, output_shape: Shape) -> None:
        super().__init__([Network("N", _tensors("", input_shape, output_shape))])
        ports = self._ports(0)
        self.x, self.y = ports.x, ports.y


class PairProperty(_Declarations):
    """Two networks `f` and `g`, each with its `x` and `y`, from which to build a query.

    With `same_model` they are one model at two inputs, so only `f` is given a model. Otherwise `second` has the shapes
    of `g`'s input and output, where those are not `f`'s.
    """

    def __init__(
        self,
        input_shape: Shape,
        output_shape: Shape,
        *,
        same_model: bool = False,
        second: tuple[Shape, Shape] | None = None,
    ) -> None:
        if same_model and second is not None:
            raise error("bad-argument", "one model has one input shape and one output shape")
        f = Network("f", _tensors("f", input_shape, output_shape))
        g = Network("g", _tensors("g", *(second or (input_shape, output_shape))), "f" if same_model else None)
        super().__init__([f, g])
        self.f, self.g = self._ports(0), self._ports(1)
