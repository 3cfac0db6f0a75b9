"""Queries made from queries: negation, the unsafe twin of a safe region, and new numberings of variables."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from vnnkit.query.query import Query
from vnnkit.query.tree import (
    NEGATED,
    And,
    Arithmetic,
    Array,
    Compare,
    Formula,
    Network,
    Node,
    Or,
    Table,
    Term,
    Variable,
    all_of,
    conjuncts,
    connectives,
    fold,
    highest_variable,
    numbered,
)


def negation(formula: Formula, known: dict[Node, Formula] | None = None) -> Formula:
    """`known` keeps negations both ways between calls, so that nested `not` costs linear time."""
    pairs = {} if known is None else known

    def combine(node: Formula, operands: list[Formula]) -> Formula:
        if isinstance(node, Table):
            return negation(node.expanded())
        if isinstance(node, Compare):
            opposite: Formula = replace(node, relation=NEGATED[node.relation])
        else:
            opposite = (Or if isinstance(node, And) else And)(tuple(operands), node.at)
        pairs[opposite] = node
        return opposite

    return fold(formula, combine, connectives, pairs)


def split_conditions(query: Query) -> tuple[list[Formula], list[Formula]]:
    """The conditions on inputs alone, and the rest."""
    on_inputs: list[Formula] = []
    rest: list[Formula] = []
    highest: dict[Node, int] = {}
    for formula in conjuncts(query.assertions):
        if highest_variable(formula, highest) < query.input_count:
            on_inputs.append(formula)
        elif isinstance(formula, Table) and not (formula.disjunctive and len(formula.starts) > 2):
            inputs = formula.highest_variables() < query.input_count
            on_inputs += [formula.take(inputs)] if inputs.any() else []
            rest.append(formula.take(~inputs))
        else:
            rest.append(formula)
    return on_inputs, rest


def on_inputs_alone(query: Query) -> Formula:
    """The query with each comparison that involves more than inputs taken as true. Every solution's inputs meet it."""

    def combine(node: Formula, operands: list[Formula]) -> Formula:
        if isinstance(node, And | Or):
            return replace(node, operands=tuple(operands))
        if highest_variable(node) < query.input_count:
            return node
        return fold(node.expanded(), combine, connectives) if isinstance(node, Table) else all_of([])

    on_inputs, rest = split_conditions(query)
    mixed = [formula for formula in rest if _lowest_variable(formula) < query.input_count]
    return all_of([*on_inputs, *(fold(formula, combine, connectives) for formula in mixed)])


def _lowest_variable(formula: Formula) -> float:
    def combine(node: Node, parts: list[float]) -> float:
        if isinstance(node, Table):
            return min(node.left.tolist(), default=math.inf)
        return node.index if isinstance(node, Variable) else min(parts, default=math.inf)

    return fold(formula, combine)


def unsafe_region(query: Query) -> Query:
    """From a query that states the safe region: keep the conditions on inputs, and negate the rest."""
    on_inputs, rest = split_conditions(query)
    return replace(query, assertions=(*on_inputs, negation(all_of(rest))))


def redeclared(query: Query, networks: Sequence[Network]) -> Query:
    """The same assertions over tensors of the same names and sizes, in other roles, shapes or order."""
    result = replace(query, networks=numbered(networks))
    starts = {tensor.name: tensor.start for tensor in result.tensors}
    if all(starts[tensor.name] == tensor.start for tensor in query.tensors):
        return result
    return substituted(result, np.concatenate([starts[t.name] + np.arange(t.size) for t in query.numbered_tensors]))


def substituted(query: Query, mapping: Array) -> Query:
    """The query with variable `mapping[v]` wherever it had `v`."""

    def combine(node: Node, parts: list[Any]) -> Node:
        if isinstance(node, Variable):
            return Variable(int(mapping[node.index]))
        if isinstance(node, Table):
            return replace(node, left=mapping[node.left], right=np.where(node.right < 0, -1, mapping[node.right]))
        return _rebuilt(node, parts)

    done: dict[Node, Any] = {}
    return replace(query, assertions=tuple(fold(formula, combine, done=done) for formula in query.assertions))


def replaced(
    formulas: Sequence[Formula], values: Mapping[int, Term], opens: Callable[[Table], bool] = lambda _: False
) -> list[Formula]:
    """The formulas with terms for some variables. Tables stay as they are, unless `opens` has them written out."""

    def combine(node: Node, parts: list[Any]) -> Node:
        if isinstance(node, Variable):
            return values.get(node.index, node)
        if isinstance(node, Table):
            return node.expanded() if opens(node) else node
        return _rebuilt(node, parts)

    done: dict[Node, Any] = {}
    return [fold(formula, combine, done=done) for formula in formulas]


def _rebuilt(node: Node, parts: list[Any]) -> Node:
    if isinstance(node, Compare):
        return replace(node, left=parts[0], right=parts[1])
    if isinstance(node, Arithmetic):
        return Arithmetic(node.operator, tuple(parts))
    return replace(node, operands=tuple(parts)) if isinstance(node, And | Or) else node
