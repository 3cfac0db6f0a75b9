"""What reading means in both generations: operators, numbers and runs, from parse trees to typed nodes."""

import math
from abc import ABC, abstractmethod
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from fractions import Fraction
from functools import reduce
from itertools import combinations, pairwise
from typing import Any

import numpy as np
from lark import Token

from vnnkit import spec
from vnnkit.diagnostics import Finding, SourceText
from vnnkit.query.forms.affine import affine
from vnnkit.query.numbers import parse_number, within_limits
from vnnkit.query.query import Query
from vnnkit.query.reading.conditionals import Piecewise, as_extreme, chosen, pieces_of, ways
from vnnkit.query.reading.names import NamedElements, NotPlain, read_elements
from vnnkit.query.reading.scan import Run, Words
from vnnkit.query.reading.syntax import Parser, Syntax
from vnnkit.query.transform import negation
from vnnkit.query.tree import (
    And,
    Arithmetic,
    Array,
    Compare,
    Formula,
    Node,
    Number,
    Or,
    Table,
    Term,
    absolute,
    all_of,
    any_of,
)

# A step asks for the node of a parse tree by yielding it with its scope. None stands for a part already reported.
Scope = Mapping[str, Node | None]
Steps = Generator[tuple[Syntax, Scope], Node | None, Node | None]

_CONNECTIVES = {"and", "or", "not", "=>", "xor", "ite"}
_CALCULATIONS = {"+", "-", "*", "/", "abs"}
_ARITIES = {"not": (1, 1), "abs": (1, 1), "ite": (3, 3)} | dict.fromkeys(["and", "or", "+", "-", "*"], (1, None))


class TooManyErrors(Exception):
    pass


@dataclass
class Reader(ABC):
    source: SourceText
    fast: bool = True
    generation = 0

    def __post_init__(self) -> None:
        self.findings: list[Finding] = []
        self._negations: dict[Node, Formula] = {}
        self._reported: set[tuple[str, object]] = set()
        self._slow = Parser(self.source, self.generation, self.findings, fast=False)
        self._expansion = 0

    def read(self) -> Query | None:
        """The query, or None where the findings leave no meaning to give."""
        try:
            return self.build(list(Parser(self.source, self.generation, self.findings, self.fast).commands()))
        except TooManyErrors:
            del self.findings[spec.limit("errors") :]
            self.findings.append(self.source.finding("limit", None, spec.limit_message("errors")))
            return None

    @abstractmethod
    def build(self, commands: list[Syntax]) -> Query | None: ...

    @abstractmethod
    def steps(self, tree: Syntax, scope: Scope) -> Steps:
        """Build the node of any parse tree that is not a number or an operation."""

    @abstractmethod
    def look_up(self, elements: NamedElements, used_at: Array) -> Array:
        """The variables of a run's names. Raises NotPlain where the grammar's path would report something."""

    def admit(self, run: Run, table: Table) -> None:  # noqa: B027
        """Hold a table to the rules of this generation, or raise NotPlain."""

    def report(self, code: str, at: int | None, message: str, hint: str | None = None, once: object = None) -> None:
        """With `once`, only the first finding of this code and key is kept."""
        key = (code, at if once is None else once)
        if key not in self._reported:
            self._reported.add(key)
            self.findings.append(self.source.finding(code, at, message, hint))
        if len(self.findings) > spec.limit("errors"):
            raise TooManyErrors

    def charge(self, terms: int, at: int | None) -> None:
        """Count terms that the text does not spell out."""
        self._expansion += terms
        if self._expansion > spec.limit("expansion"):
            raise self.source.error("limit", at, spec.limit_message("expansion"))

    def assertions(self, command: Syntax) -> Iterator[Formula]:
        """The formulas of an assertion, or of a run of them."""
        if command.data == "run":
            run = command.children[0].value
            try:
                if len(run.relation):
                    yield self._table(run, disjunctive=False)
            except NotPlain:
                for each in self.word_by_word(run):
                    yield from self.assertions(each)
        elif command.data == "assertion":
            node, at = self.node(command.children[2], {}), offset_of(command)
            if isinstance(node, Table) and not node.disjunctive:
                yield And((node,), at)
            elif isinstance(node, Formula):
                yield node
            elif node is not None:
                self.report("sort", offset_of(command.children[2]), "an assertion needs a formula, not a number")

    def word_by_word(self, run: Run) -> Iterator[Syntax]:
        return self._slow.commands(run.start, run.end)

    def node(self, tree: Syntax, scope: Scope) -> Node | None:
        """Run the steps on an explicit stack, as nesting may be deep."""
        stack, result = [self._start(tree, scope)], None
        while stack:
            try:
                stack.append(self._start(*stack[-1].send(result)))
                result = None
            except StopIteration as stop:
                stack.pop()
                result = stop.value
        return result

    def _start(self, tree: Syntax, scope: Scope) -> Steps:
        if tree.data == "number":
            return self.number(tree.children[0])
        if tree.data in ("operation", "foreign_operation"):
            return (yield from self.operation(tree, scope))
        return (yield from self.steps(tree, scope))

    def number(self, token: Token) -> Number | None:
        try:
            return Number(parse_number(token))
        except ValueError as fault:
            self.report("number", token.start_pos, str(fault))
            return None

    def operation(self, tree: Syntax, scope: Scope) -> Steps:
        operands: list[Node | None] = []
        for child in tree.children[2:-1]:
            if not isinstance(child, Token):
                operands.append((yield child, scope))
                continue
            try:
                operands.append(self._table(child.value, disjunctive=tree.children[1] == "or"))
            except NotPlain:
                for each in self._slow.formulas(child.value.start, child.value.end):
                    operands.append(None if each is None else (yield each, scope))
        known = [operand for operand in operands if operand is not None]
        return self.apply(tree, known) if len(known) == len(operands) else None

    def apply(self, tree: Syntax, operands: Sequence[Any]) -> Node | None:
        operator, at = str(tree.children[1]), offset_of(tree)
        fewest, most = _ARITIES.get(operator, (2, None))
        if not fewest <= len(operands) <= (most or len(operands)):
            wanted = f"{'exactly' if most else 'at least'} {fewest} operand{'s' * (fewest > 1)}"
            self.report("arity", at, f"`{operator}` takes {wanted}, not {len(operands)}")
            return None
        formulas = [isinstance(operand, Formula) for operand in operands]
        if operator == "distinct":
            self.charge(len(operands) ** 2 // 2 - len(operands), at)
        if all(formulas) and operator in _CONNECTIVES | {"=", "distinct"}:
            return self._connect(operator, operands, at)
        if not any(formulas) and operator not in _CONNECTIVES:
            return self._on_numbers(operator, operands, at)
        if operator == "ite" and formulas == [True, False, False]:
            return self._conditional(operands[0], operands[1], operands[2], at)
        self.report("sort", at, f"`{operator}` takes {'formulas' if operator in _CONNECTIVES else 'numbers'}")
        return None

    def _conditional(self, condition: Formula, then: Term | Piecewise, otherwise: Term | Piecewise, at: int) -> Any:
        if (extreme := as_extreme(condition, then, otherwise)) is not None:
            return extreme
        self.charge(len(pieces_of(then)) + len(pieces_of(otherwise)), at)
        return chosen(condition, negation(condition, self._negations), then, otherwise)

    def _on_numbers(self, operator: str, operands: Sequence[Any], at: int) -> Any:
        """A calculation or a comparison. With an `ite` among the operands, it is made for each piece."""
        operate = self._calculate if operator in _CALCULATIONS else _compare
        if not any(isinstance(operand, Piecewise) for operand in operands):
            return operate(operator, operands, at)
        self.charge(math.prod(len(pieces_of(operand)) for operand in operands) * len(operands), at)
        pieces: list[tuple[Formula, Any]] = [(guard, operate(operator, terms, at)) for guard, terms in ways(operands)]
        if any(result is None for _, result in pieces):
            return None
        if operator in _CALCULATIONS:
            return Piecewise(tuple(pieces))
        return Or(tuple(And(piece, at) for piece in pieces), at)

    def _connect(self, operator: str, operands: Sequence[Formula], at: int) -> Formula:
        def no(formula: Formula) -> Formula:
            return negation(formula, self._negations)

        def choice(condition: Formula, then: Formula, otherwise: Formula) -> Formula:
            return Or((And((condition, then), at), And((no(condition), otherwise), at)), at)

        match operator:
            case "and":
                return all_of(operands, at)
            case "or":
                return any_of(operands, at)
            case "not":
                return no(operands[0])
            case "=>":
                return Or((*map(no, operands[:-1]), operands[-1]), at)
            case "ite":
                return choice(*operands)
            case "xor":
                return reduce(lambda a, b: choice(a, no(b), b), operands)
            case "=":
                return all_of((choice(a, b, no(b)) for a, b in pairwise(operands)), at)
        return all_of((choice(a, no(b), b) for a, b in combinations(operands, 2)), at)

    def _calculate(self, operator: str, operands: Sequence[Term], at: int) -> Term | None:
        first = operands[0]
        if operator == "abs":
            return absolute(first)
        if operator == "/":
            try:
                return _divide(first, operands[1:])
            except ValueError as fault:
                self.report("division", at, str(fault))
                return None
        if operator == "-" and len(operands) == 1 and isinstance(first, Number):
            return Number(-first.value)
        return first if len(operands) == 1 and operator != "-" else Arithmetic(operator, tuple(operands))

    def _table(self, run: Run, disjunctive: bool) -> Table:
        left, right = self._variables(run.left, run.row_at), np.full(len(run.paired), -1, np.int32)
        right[run.paired] = self._variables(run.right, run.row_at[run.paired])
        places = (run.literal_at, run.row_at, self.source.text)
        table = Table(disjunctive, run.group_starts, run.relation, left, right, run.value, *places)
        self.admit(run, table)
        return table

    def _variables(self, words: Words, used_at: Array) -> Array:
        found = np.empty(len(used_at), np.int32)
        for elements in read_elements(words, self.generation):
            found[elements.rows] = self.look_up(elements, used_at[elements.rows])
        return found


def _compare(operator: str, terms: Sequence[Term], at: int) -> Formula:
    relation = {"=": "==", "distinct": "!="}.get(operator, operator)
    pairs = combinations(terms, 2) if relation == "!=" else pairwise(terms)
    return all_of((Compare(relation, left, right, at) for left, right in pairs), at)


def _divide(dividend: Term, divisors: Sequence[Term]) -> Term:
    factor = Fraction(1)
    for term in divisors:
        divisor = affine(term)
        if divisor is None or divisor.coefficients:
            raise ValueError("only division by a constant is allowed")
        if not divisor.constant:
            raise ValueError("this divides by zero")
        factor = within_limits(factor / divisor.constant)
    if isinstance(dividend, Number):
        return Number(within_limits(dividend.value * factor))
    return Arithmetic("*", (Number(factor), dividend))


def offset_of(tree: Syntax) -> int:
    return int(tree.children[0].start_pos)


def flat_indices(indices: Sequence[Array], shape: tuple[int, ...]) -> Array:
    """Row-major positions of elements. Raises NotPlain unless all lie in the shape."""
    if len(indices) != len(shape) or any(index.max() >= size for index, size in zip(indices, shape, strict=True)):
        raise NotPlain
    flat = np.zeros(1, np.int32)
    for index, size in zip(indices, shape, strict=True):
        flat = flat * size + index
    return flat
