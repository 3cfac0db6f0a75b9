"""What a query's equalities say of its inputs: which equal one another, and which come from another network."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from vnnkit.query.query import Query
from vnnkit.query.tree import Array, Compare, Formula, Network, Role, Table, Term, Variable, conjuncts, variables


def ordered_pairs(query: Query) -> Iterator[tuple[int, int]]:
    """Pairs `(a, b)` of variables for which the assertions state `a <= b`, or more."""
    for comparison in _comparisons(query):
        if isinstance(comparison.left, Variable) and isinstance(comparison.right, Variable):
            pair = (comparison.left.index, comparison.right.index)
            if comparison.relation in ("<", "<=", "=="):
                yield pair
            if comparison.relation in (">", ">=", "=="):
                yield pair[::-1]


def equated_pairs(query: Query) -> list[tuple[int, int]]:
    """Pairs of variables of which each is at most the other."""
    at_most = dict.fromkeys(ordered_pairs(query))
    return [(a, b) for a, b in at_most if a < b and (b, a) in at_most]


def _comparisons(query: Query) -> Iterator[Compare]:
    """Those that must all hold, without the plain bounds of tables."""
    for formula in conjuncts(query.assertions):
        if isinstance(formula, Compare):
            yield formula
        elif isinstance(formula, Table) and not formula.disjunctive:
            yield from map(formula.comparison, np.flatnonzero(formula.right >= 0).tolist())


@dataclass(frozen=True)
class Stage:
    """A network, and for some of its inputs a term that gives their value from the networks of earlier stages."""

    network: Network
    carried: dict[int, Term]


def stages(query: Query, first: Array | None = None) -> list[Stage]:
    """An order in which to run the networks. An equality that would close a circle stays a mere condition.

    `first` has the variable that stands for each one in this query, if equal inputs were merged.
    """
    if len(query.networks) == 1:
        return [Stage(query.networks[0], {})]
    first = np.arange(query.variable_count) if first is None else first
    definitions, is_known = _definitions(query), np.zeros(query.variable_count, bool)

    def undecided_inputs(network: Network) -> list[int]:
        own = (variable for tensor in network.with_role(Role.INPUT) for variable in first[tensor.span].tolist())
        return [variable for variable in own if variable in definitions and not is_known[variable]]

    def can_carry(variable: int) -> bool:
        return bool(is_known[variables(definitions[variable])].all())

    order, waiting = [], list(query.networks)
    while waiting:
        ready = (network for network in waiting if all(map(can_carry, undecided_inputs(network))))
        network = next(ready, waiting[0])
        waiting.remove(network)
        order.append(Stage(network, {each: definitions[each] for each in undecided_inputs(network) if can_carry(each)}))
        for tensor in network.tensors:
            is_known[first[tensor.span]] = True
    return order


def _definitions(query: Query) -> dict[int, Term]:
    """For each input that is asserted equal to a term with an output in it, one such term."""
    equalities: list[tuple[Term, Term]] = [(Variable(a), Variable(b)) for a, b in equated_pairs(query)]
    equalities += [(each.left, each.right) for each in _comparisons(query) if each.relation == "=="]
    found: dict[int, Term] = {}
    for sides in equalities:
        for target, term in (sides, sides[::-1]):
            is_input = isinstance(target, Variable) and target.index < query.input_count
            if is_input and max(variables(term), default=-1) >= query.input_count:
                found.setdefault(variables(target)[0], term)
    return found


def without_definitions(query: Query, carried: dict[int, Term]) -> Query:
    """The query without the comparisons that hold once those inputs have the values of their terms."""

    def is_implied(comparison: Compare) -> bool:
        for target, term in ((comparison.left, comparison.right), (comparison.right, comparison.left)):
            if isinstance(target, Variable) and (given := carried.get(target.index)) is not None:
                are_variables = isinstance(given, Variable) and isinstance(term, Variable)
                if given is term or (are_variables and variables(given) == variables(term)):
                    return comparison.relation in ("==", "<=", ">=")
        return False

    kept: list[Formula] = []
    for formula in conjuncts(query.assertions):
        if isinstance(formula, Table) and not formula.disjunctive:
            paired = np.flatnonzero(formula.right >= 0).tolist()
            implied = [row for row in paired if is_implied(formula.comparison(row))]
            if len(rows := np.delete(np.arange(len(formula.left)), implied)):
                kept.append(formula.take(rows))
        elif not (isinstance(formula, Compare) and is_implied(formula)):
            kept.append(formula)
    return replace(query, assertions=tuple(kept))
