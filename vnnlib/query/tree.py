"""The typed query that every version of the language is read into.

Variables are numbered: first the elements of all inputs, then those of the other tensors, each row-major.
Formulas hold no negation. `at` is a byte offset into the query's source. Nodes may be shared.
"""

from __future__ import annotations

import math
import re
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from enum import StrEnum
from fractions import Fraction
from functools import cached_property
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from vnnkit.diagnostics import Finding, SourceText
from vnnkit.stopping import checkpoint

T = TypeVar("T")
Array = NDArray[Any]

RELATIONS = ("<=", ">=", "<", ">", "==", "!=")
MIRRORED = {"<=": ">=", ">=": "<=", "<": ">", ">": "<", "==": "==", "!=": "!="}
NEGATED = {"<=": ">", ">=": "<", "<": ">=", ">": "<=", "==": "!=", "!=": "=="}

_LITERAL = re.compile(rb"[-+]?([-+.0-9eE]+)")
# No two numerals of at most this many digits have the same nearest float.
_SAFE_DIGITS = 15


@dataclass(frozen=True, slots=True, eq=False)
class Number:
    value: Fraction


@dataclass(frozen=True, slots=True, eq=False)
class Variable:
    index: int


@dataclass(frozen=True, slots=True, eq=False)
class Arithmetic:
    """`+`, `*` or `-`, from left to right, or `abs` of one operand. With one operand, `-` negates."""

    operator: str
    operands: tuple[Term, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Compare:
    relation: str
    left: Term
    right: Term
    at: int | None = None


@dataclass(frozen=True, slots=True, eq=False)
class And:
    operands: tuple[Formula, ...]
    at: int | None = None


@dataclass(frozen=True, slots=True, eq=False)
class Or:
    operands: tuple[Formula, ...]
    at: int | None = None


@dataclass(frozen=True, eq=False, repr=False)
class Table:
    """Many plain comparisons as arrays: `left relation right`, or `left relation value` where `right` is -1.

    Rows `starts[g]` to `starts[g + 1]` form the conjunction `g`. The table holds if all of those do or,
    when `disjunctive`, if any does. Among a query's assertions, each conjunction is one assertion.
    `value` is the float nearest to the exact numeral, which stands in `text` at `literal_at`.
    """

    disjunctive: bool
    starts: Array
    relation: Array
    left: Array
    right: Array
    value: Array
    literal_at: Array
    row_at: Array
    text: bytes

    def literal(self, row: int) -> str:
        return self._literal(int(self.literal_at[row]), bool(self.value[row] < 0))

    def literals(self, rows: Array) -> Iterator[str]:
        return map(self._literal, self.literal_at[rows].tolist(), (self.value[rows] < 0).tolist())

    def _literal(self, at: int, is_negative: bool) -> str:
        """The sign may stand apart, as in `(- 1.5)`."""
        digits = _LITERAL.match(self.text, at)
        assert digits is not None
        return "-" + digits[1].decode() if is_negative else digits[1].decode()

    def holds_exact_halves(self) -> Array:
        """For each row, whether a short numeral shows that its value is exactly a multiple of one half."""
        is_exact = (self.right < 0) & (self.value % 0.5 == 0) & (self.value != 0) & (np.abs(self.value) < 1e13)
        places = self.literal_at[is_exact, None] + np.arange(_SAFE_DIGITS + 1)
        following = np.frombuffer(self.text, np.uint8).take(places, mode="clip")
        is_exact[is_exact] = ((following == ord(")")) | (following == ord(" "))).any(axis=1)
        return np.asarray(is_exact)

    def comparison(self, row: int) -> Compare:
        right = Number(Fraction(self.literal(row))) if self.right[row] < 0 else Variable(int(self.right[row]))
        return Compare(RELATIONS[self.relation[row]], Variable(int(self.left[row])), right, int(self.row_at[row]))

    def conjunction(self, group: int) -> Formula:
        return all_of(map(self.comparison, range(self.starts[group], self.starts[group + 1])))

    def expanded(self) -> Formula:
        return (any_of if self.disjunctive else all_of)(map(self.conjunction, range(len(self.starts) - 1)))

    def take(self, rows: Array) -> Table:
        """The conjunction of the chosen rows."""
        columns = [column[rows] for column in (self.relation, self.left, self.right, self.value)]
        relation, left, right, value = columns
        starts = np.arange(len(left) + 1)
        return Table(False, starts, relation, left, right, value, self.literal_at[rows], self.row_at[rows], self.text)

    def highest_variables(self) -> Array:
        return np.maximum(self.left, self.right)


Term = Number | Variable | Arithmetic
Formula = Compare | And | Or | Table
Node = Term | Formula


def all_of(formulas: Iterable[Formula], at: int | None = None) -> Formula:
    operands = tuple(formulas)
    return operands[0] if len(operands) == 1 else And(operands, at)


def any_of(formulas: Iterable[Formula], at: int | None = None) -> Formula:
    operands = tuple(formulas)
    return operands[0] if len(operands) == 1 else Or(operands, at)


def absolute(term: Term) -> Term:
    return Number(abs(term.value)) if isinstance(term, Number) else Arithmetic("abs", (term,))


def extreme_of(a: Term, b: Term, larger: bool) -> Term:
    """`(a + b + |a - b|) / 2` is the larger of the two, and `(a + b - |a - b|) / 2` the smaller."""
    twice = Arithmetic("+" if larger else "-", (Arithmetic("+", (a, b)), absolute(Arithmetic("-", (a, b)))))
    return Arithmetic("*", (Number(Fraction(1, 2)), twice))


def is_absolute(node: Node) -> bool:
    return isinstance(node, Arithmetic) and node.operator == "abs"


def children(node: Node) -> Sequence[Node]:
    if isinstance(node, Compare):
        return (node.left, node.right)
    return node.operands if isinstance(node, Arithmetic | And | Or) else ()


def connectives(node: Node) -> Sequence[Node]:
    """As `children`, for a walk that stops at comparisons."""
    return node.operands if isinstance(node, And | Or) else ()


def fold(
    root: Node,
    combine: Callable[[Any, list[T]], T],
    below: Callable[[Node], Sequence[Node]] = children,
    done: dict[Node, T] | None = None,
) -> T:
    """Combine results from the leaves up, once for each node however often it is shared, without recursion."""
    done = {} if done is None else done
    stack = [(root, False)]
    while stack:
        node, ready = stack.pop()
        if ready:
            checkpoint()
            done[node] = combine(node, [done[child] for child in below(node)])
        elif node not in done:
            stack.append((node, True))
            stack.extend((child, False) for child in reversed(below(node)))
    return done[root]


def walk(roots: Iterable[Node], below: Callable[[Node], Sequence[Node]] = children) -> Iterator[Node]:
    """Each node once, in the order of the text."""
    seen: set[Node] = set()
    stack = list(roots)[::-1]
    while stack:
        node = stack.pop()
        if node not in seen:
            seen.add(node)
            yield node
            stack.extend(reversed(below(node)))


def conjuncts(formulas: Iterable[Formula]) -> list[Formula]:
    """The formulas, with every outer `and` opened."""
    opened = walk(formulas, lambda node: node.operands if isinstance(node, And) else ())
    return [node for node in opened if isinstance(node, Compare | Or | Table)]


def variables(node: Node) -> list[int]:
    """The variables of a term or comparison."""
    return [leaf.index for leaf in walk([node]) if isinstance(leaf, Variable)]


def highest_variable(root: Node, done: dict[Node, int] | None = None) -> int:
    """Below the number of inputs exactly where the node speaks of inputs alone; -1 where it is constant."""

    def combine(node: Node, parts: list[int]) -> int:
        if isinstance(node, Table):
            return int(node.highest_variables().max(initial=-1))
        return node.index if isinstance(node, Variable) else max(parts, default=-1)

    return fold(root, combine, done=done)


class Role(StrEnum):
    INPUT = "input"
    HIDDEN = "hidden"
    OUTPUT = "output"


@dataclass(frozen=True)
class Tensor:
    """A declared tensor, whose elements are the variables from `start` on. Unrolled 1.0 names give it one axis."""

    name: str
    role: Role
    shape: tuple[int, ...]
    element_type: str = "real"
    start: int = 0
    onnx_name: str | None = None
    initialized: bool = False
    at: int | None = None

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def span(self) -> slice:
        return slice(self.start, self.start + self.size)


@dataclass(frozen=True)
class Network:
    name: str
    tensors: tuple[Tensor, ...]
    equal_to: str | None = None
    isomorphic_to: str | None = None
    at: int | None = None

    def with_role(self, role: Role) -> list[Tensor]:
        return [tensor for tensor in self.tensors if tensor.role is role]


def numbered(networks: Sequence[Network]) -> tuple[Network, ...]:
    """Give each tensor its first variable, inputs first."""
    starts, count = {}, 0
    for tensor in sorted((t for n in networks for t in n.tensors), key=lambda t: t.role is not Role.INPUT):
        starts[tensor.name] = count
        count += tensor.size
    return tuple(replace(n, tensors=tuple(replace(t, start=starts[t.name]) for t in n.tensors)) for n in networks)


@dataclass(frozen=True, eq=False)
class Statement:
    """Networks, and assertions that must all hold. A 1.0 query has one network, named `N`."""

    version: str
    networks: tuple[Network, ...]
    assertions: tuple[Formula, ...] = field(repr=False)
    source: SourceText = field(default=SourceText("<query>", b""))
    warnings: tuple[Finding, ...] = ()

    @property
    def generation(self) -> int:
        return int(self.version.partition(".")[0])

    @cached_property
    def tensors(self) -> list[Tensor]:
        """In the order of declaration."""
        return [tensor for network in self.networks for tensor in network.tensors]

    @cached_property
    def input_count(self) -> int:
        return sum(tensor.size for tensor in self.tensors if tensor.role is Role.INPUT)

    @cached_property
    def variable_count(self) -> int:
        return sum(tensor.size for tensor in self.tensors)

    @property
    def is_real(self) -> bool:
        return all(tensor.element_type == "real" for tensor in self.tensors)

    @cached_property
    def numbered_tensors(self) -> list[Tensor]:
        """In the order of their variables."""
        return sorted(self.tensors, key=lambda tensor: (tensor.start, tensor.size))

    def tensor_of(self, variable: int) -> Tensor:
        return self.numbered_tensors[bisect_right(self.numbered_tensors, variable, key=lambda t: t.start) - 1]
