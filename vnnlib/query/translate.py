"""A query in another version or notation, with the same meaning."""

import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from fractions import Fraction
from functools import partial

import numpy as np

from vnnkit import spec
from vnnkit.query.forms.affine import difference
from vnnkit.query.forms.normal import count_alternatives
from vnnkit.query.numbers import decimal
from vnnkit.query.query import Query
from vnnkit.query.tree import (
    MIRRORED,
    RELATIONS,
    And,
    Arithmetic,
    Compare,
    Formula,
    Network,
    Node,
    Number,
    Or,
    Role,
    Table,
    Tensor,
    Term,
    Variable,
    all_of,
    any_of,
    conjuncts,
    connectives,
    fold,
    highest_variable,
    walk,
)

_NAME = re.compile(r"[A-Za-z][A-Za-z0-9_]*")
_MOST_FLATTENED = 10_000
# Takes every subnormal float64 into the normal range.
_LIFT = 10**16


def to_second_generation(
    query: Query, version: str, element_type: str | None, shapes: Mapping[str, tuple[int, ...]]
) -> Query:
    """`shapes` replaces the shapes of the tensors that it names. A 1.0 query becomes `real` by default."""
    if element_type is not None and element_type not in spec.element_types():
        raise query.source.error("element-type", None, f"`{element_type}` is not an element type")
    if version == "2.0" and any(tensor.initialized for tensor in query.tensors):
        raise query.source.error("untranslatable", None, "2.0 cannot say `initialized`", "translate to 2.1")
    for role in (Role.INPUT, Role.OUTPUT):
        if not all(network.with_role(role) for network in query.networks):
            raise query.source.error("untranslatable", None, f"2.x cannot declare a network without an {role}")
    names = {tensor.name for tensor in query.tensors if _NAME.fullmatch(tensor.name)} - {"and", "or", "not"}

    def unused(stem: str) -> str:
        while stem in names:
            stem += "_"
        names.add(stem)
        return stem

    def converted(tensor: Tensor) -> Tensor:
        shape = shapes.get(tensor.name, tensor.shape)
        tensor = replace(tensor, shape=shape, element_type=element_type or tensor.element_type)
        if tensor.name in names:
            return tensor
        return replace(tensor, name=unused(_usual_name(tensor)))

    networks = [replace(n, tensors=tuple(map(converted, n.tensors))) for n in query.networks]
    if query.generation == 1:
        networks = [replace(networks[0], name=unused("N"))]
    is_real = all(tensor.element_type == "real" for network in networks for tensor in network.tensors)
    assertions = _rewritten(query, partial(_with_decimals, least=sys.float_info.min * is_real)) or (And(()),)
    return Query(version, tuple(networks), assertions, query.source)


def to_first_generation(query: Query, matrix: bool, shapes: Mapping[str, tuple[int, ...]]) -> Query:
    """With the tensors X and Y, and plain bounds and alternatives wherever the meaning allows."""
    for what, present in _beyond_first_generation(query):
        if present:
            raise query.source.error("untranslatable", None, f"1.0 cannot say this: the query has {what}")
    [network] = query.networks
    tensors = []
    for tensor in network.tensors:
        shape = shapes.get(tensor.name, tensor.shape)
        name = _usual_name(tensor) if len(network.tensors) == 2 else tensor.name
        tensors.append(Tensor(name, tensor.role, shape if matrix and shape else (tensor.size,), start=tensor.start))
    assertions = tuple(part for formula in conjuncts(_rewritten(query, _plain)) for part in _flattened(formula))
    return Query("1.0", (Network("N", tuple(tensors)),), assertions, query.source)


def _usual_name(tensor: Tensor) -> str:
    return "X" if tensor.role is Role.INPUT else "Y"


def _beyond_first_generation(query: Query) -> Iterator[tuple[str, bool]]:
    yield "several networks", len(query.networks) > 1
    if query.generation == 2:
        yield "a hidden tensor", any(tensor.role is Role.HIDDEN for tensor in query.tensors)
        yield "several inputs or outputs", len(query.tensors) > 2
        yield "an `initialized` input", any(tensor.initialized for tensor in query.tensors)
        yield (
            "integer or other types that are not real or float",
            any(not tensor.element_type.startswith(("real", "float")) for tensor in query.tensors),
        )


def _rewritten(query: Query, rewrite: Callable[[Compare | Table], Formula]) -> tuple[Formula, ...]:
    def combine(node: Formula, operands: list[Formula]) -> Formula:
        return replace(node, operands=tuple(operands)) if isinstance(node, And | Or) else rewrite(node)

    done: dict[Node, Formula] = {}
    try:
        return tuple(fold(formula, combine, connectives, done) for formula in query.assertions)
    except ValueError as fault:
        raise query.source.error("untranslatable", None, str(fault)) from None


def _row_by_row(table: Table, rewrite: Callable[[Compare | Table], Formula]) -> Formula:
    return fold(table.expanded(), lambda n, parts: type(n)(tuple(parts)) if parts else rewrite(n), connectives)


def _constant_truth(comparison: Compare) -> Formula:
    linear = difference(comparison)
    assert linear is not None
    sign = (linear.constant > 0) - (linear.constant < 0)
    allowed = {"<": (-1,), "<=": (-1, 0), "==": (0,), "!=": (-1, 1), ">=": (0, 1), ">": (1,)}
    return And(()) if sign in allowed[comparison.relation] else Or(())


def _with_decimals(node: Compare | Table, least: float) -> Formula:
    """2.x has only decimals, so a comparison that holds a number such as 1/3 is multiplied out.

    So is one with a number nearer zero than `least`: the official parser refuses subnormal numbers.
    """
    if isinstance(node, Table):
        is_readable = ((np.abs(node.value) >= least) | (node.value == 0)).all()
        return node if is_readable else _row_by_row(node, partial(_with_decimals, least=least))
    if highest_variable(node) < 0:
        return _constant_truth(node)
    if all(_factor(leaf.value, least) == 1 for leaf in walk([node]) if isinstance(leaf, Number)):
        return node
    (left, right), _ = _common_scale([fold(side, partial(_scaled, least=least)) for side in (node.left, node.right)])
    return replace(node, left=left, right=right)


def _factor(value: Fraction, least: float) -> int:
    if decimal(value) is None:
        return value.denominator
    return _LIFT if 0 < abs(value) < least else 1


def _scaled(node: Term, parts: list[tuple[Term, int]], least: float) -> tuple[Term, int]:
    """A term with only decimals, and the positive whole number by which it exceeds this one."""
    if isinstance(node, Number):
        return Number(node.value * (factor := _factor(node.value, least))), factor
    if not isinstance(node, Arithmetic):
        return node, 1
    if node.operator == "*":
        terms, scale = [term for term, _ in parts], math.prod(scale for _, scale in parts)
    else:
        terms, scale = _common_scale(parts)
    if scale.bit_length() > 1000:
        raise ValueError("2.x cannot say these fractions: their common denominator is larger than any float")
    return Arithmetic(node.operator, tuple(terms)), scale


def _common_scale(parts: list[tuple[Term, int]]) -> tuple[list[Term], int]:
    common = math.lcm(*(scale for _, scale in parts))
    terms = [t if s == common else Arithmetic("*", (Number(Fraction(common // s)), t)) for t, s in parts]
    return terms, common


def _plain(node: Compare | Table) -> Formula:
    if isinstance(node, Table):
        if not np.any(node.relation == RELATIONS.index("==")):
            return node
        return _row_by_row(node, _plain)
    node = _solved(node)
    if node.relation == "==":
        return And((replace(node, relation=">="), replace(node, relation="<=")))
    return Or((replace(node, relation="<"), replace(node, relation=">"))) if node.relation == "!=" else node


def _solved(node: Compare) -> Compare:
    """`variable relation number` or `variable relation variable`, if the comparison is one of those."""
    if isinstance(node.left, Variable) and not isinstance(node.right, Arithmetic):
        return node
    linear = difference(node)
    match sorted(linear.coefficients.items()) if linear else None:
        case [(first, factor)] if linear:
            right: Term = Number(-linear.constant / factor)
        case [(first, factor), (second, other)] if linear and other == -factor and not linear.constant:
            right = Variable(second)
        case _:
            return node
    return Compare(node.relation if factor > 0 else MIRRORED[node.relation], Variable(first), right, node.at)


def _flattened(formula: Formula) -> Iterator[Formula]:
    """Assertions that are lone comparisons, or alternatives of comparisons, unless those would be too many."""
    if isinstance(formula, Table):
        lone = not formula.disjunctive or len(formula.starts) == 2
        yield formula.take(np.arange(len(formula.left))) if lone else formula
        return
    if isinstance(formula, Compare) or count_alternatives(formula) > _MOST_FLATTENED:
        yield formula
        return

    def combine(node: Formula, parts: list[list[list[Formula]]]) -> list[list[Formula]]:
        if isinstance(node, Table):
            groups = range(len(node.starts) - 1) if node.disjunctive else ()
            rows = [np.arange(*node.starts[group : group + 2]) for group in groups] or [np.arange(len(node.left))]
            return [[node.take(each)] for each in rows]
        if isinstance(node, Compare):
            return [[node]]
        if isinstance(node, Or):
            return [alternative for part in parts for alternative in part]
        product: list[list[Formula]] = [[]]
        for part in parts:
            if len(part) == 1:
                for alternative in product:
                    alternative += part[0]
            else:
                product = [first + second for first in product for second in part]
        return [list(dict.fromkeys(alternative)) for alternative in product]

    alternatives = fold(formula, combine, connectives)
    if len(alternatives) == 1:
        yield from alternatives[0]
    elif all(alternatives):
        yield any_of(map(all_of, alternatives))
