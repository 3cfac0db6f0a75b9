"""Formulas for z3, which decides in exact arithmetic."""

import operator
from collections.abc import Callable
from fractions import Fraction
from functools import reduce
from typing import Any

import z3

from vnnkit.query.tree import And, Arithmetic, Compare, Formula, Node, Number, Table, Variable, fold, is_absolute
from vnnkit.stopping import checkpoint, interrupted_by

_RELATIONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "<": operator.lt,
    ">": operator.gt,
    "==": operator.eq,
    "!=": operator.ne,
}
_OPERATORS = {"+": operator.add, "-": operator.sub, "*": operator.mul}


class Smt:
    """Each has its own z3 context, because threads must not share one."""

    def __init__(self) -> None:
        self.context = z3.Context()

    def number(self, value: Fraction | float) -> Any:
        ratio = Fraction(value)
        return z3.RealVal(f"{ratio.numerator}/{ratio.denominator}", self.context)

    def unknown(self, name: str, whole: bool = False) -> Any:
        return z3.ToReal(z3.Int(name, self.context)) if whole else z3.Real(name, self.context)

    def formula(self, root: Formula, variable: Callable[[int], Any], margin: float = 0.0) -> Any:
        """With a margin, each inequality of more than a plain bound must hold by that much."""

        def combine(node: Node, parts: list[Any]) -> Any:
            if isinstance(node, Number):
                return self.number(node.value)
            if isinstance(node, Variable):
                return variable(node.index)
            if isinstance(node, Table):
                return self.formula(node.expanded(), variable, margin)
            if is_absolute(node):
                return z3.If(parts[0] >= 0, parts[0], -parts[0])
            if isinstance(node, Arithmetic):
                negates = node.operator == "-" and len(parts) == 1
                return -parts[0] if negates else reduce(_OPERATORS[node.operator], parts)
            if isinstance(node, Compare):
                shift = {"<": margin, ">": -margin}.get(node.relation[0], 0)
                return _RELATIONS[node.relation](parts[0] + self.number(shift) if shift else parts[0], parts[1])
            return (z3.And if isinstance(node, And) else z3.Or)(*parts, self.context)

        return fold(root, combine)

    def solve(self, facts: list[Any], seconds: float) -> tuple[bool | None, Any]:
        """Whether the facts can all hold, or None if time ran out, and a model if they can."""
        solver = z3.Solver(ctx=self.context)
        solver.set(timeout=int(min(max(seconds * 1000, 1), 2**31 - 1)), ctrl_c=False)
        solver.add(facts)
        with interrupted_by(self.context.interrupt):
            answer = solver.check()
        if answer == z3.unknown:
            return None, None
        return (True, solver.model()) if answer == z3.sat else (False, None)

    def highest(self, facts: list[Any], term: Any, seconds: float) -> Fraction | None:
        """A proved upper bound on the term, if one is found."""
        checkpoint()
        optimiser = z3.Optimize(ctx=self.context)
        optimiser.set(timeout=int(seconds * 1000), ctrl_c=False)
        optimiser.add(facts)
        goal = optimiser.maximize(term)
        if optimiser.check() != z3.sat:
            return None
        infinite, finite, _ = (Fraction(part.as_string()) for part in goal.upper_values())
        if infinite:
            return None
        # z3 may stop at a local optimum, so the bound is checked by itself.
        can_exceed, _ = self.solve([*facts, term > self.number(finite)], seconds)
        return finite if can_exceed is False else None

    @staticmethod
    def value(model: Any, term: Any) -> Fraction:
        value = model.eval(term, model_completion=True)
        return Fraction((value.approx(30) if z3.is_algebraic_value(value) else value).as_string())
