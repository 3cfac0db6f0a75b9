"""What a witness's outputs say, for a person: which class won."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from vnnkit.query.query import Query
from vnnkit.query.tree import RELATIONS, Array, Compare, Or, Role, Table, Tensor, Variable, walk


class Ranking(NamedTuple):
    """The scores of one output tensor. `label` is the class that the query wants on top, if it is of that kind."""

    tensor: str
    scores: Array
    label: int | None

    @property
    def winner(self) -> int:
        """In a tie with the label it is the other class, since a tie is what the query looks for."""
        best = int(self.scores.argmax())
        rival = best if self.label is None else rival_class(self.scores, self.label)
        return rival if self.scores[rival] == self.scores[best] else best

    def __str__(self) -> str:
        winner, scores = self.winner, self.scores
        if self.label is None:
            lowest = int(scores.argmin())
            return (
                f"class {winner} has the highest output of {self.tensor}, {scores[winner]:.6g}, "
                f"and class {lowest} the lowest, {scores[lowest]:.6g}"
            )
        beaten = rival_class(scores, winner) if winner == self.label else self.label
        if scores[winner] == scores[beaten]:
            return f"class {winner} ties with class {beaten}, at {scores[winner]:.6g}"
        return f"class {winner} wins with {scores[winner]:.6g}, against {scores[beaten]:.6g} for class {beaten}"


def rival_class(scores: Array, label: int) -> int:
    """The best of the other classes."""
    others = np.delete(np.arange(scores.size), label)
    return int(others[scores[others].argmax()])


def rankings(query: Query, values: Mapping[str, Array]) -> list[Ranking]:
    """For each output that is a vector, and whose elements the query compares with each other."""
    found = []
    for tensor in query.tensors:
        is_vector = tensor.size > 1 and tensor.size in tensor.shape
        if tensor.role is Role.OUTPUT and is_vector and tensor.name in values:
            pairs, has_alternatives = _compared_pairs(query, tensor)
            if len(pairs):
                # "Some class reaches the label" has the label on the lower side of every comparison.
                lower_sides = set(pairs[:, 0].tolist())
                is_robustness = len(lower_sides) == 1 and (has_alternatives or len(pairs) == 1)
                label = lower_sides.pop() if is_robustness else None
                found.append(Ranking(tensor.name, values[tensor.name].ravel(), label))
    return found


def _compared_pairs(query: Query, tensor: Tensor) -> tuple[Array, bool]:
    """Rows of (lower, higher) elements, and whether the query has alternatives at all."""
    rows = [np.zeros((0, 3), int)]
    has_alternatives = False
    for node in walk(query.assertions):
        if isinstance(node, Table):
            rows.append(np.column_stack([node.relation, node.left, node.right])[node.right >= 0])
            has_alternatives |= node.disjunctive
        elif isinstance(node, Or):
            has_alternatives = True
        elif isinstance(node, Compare) and len(sides := _two_sides(node)) == 2:
            rows.append(np.array([[RELATIONS.index(node.relation), *sides]]))
    relations, pairs = np.split(np.concatenate(rows), [1], axis=1)
    is_mirrored = np.isin(relations, [RELATIONS.index(">="), RELATIONS.index(">")])
    pairs = np.where(is_mirrored, pairs[:, ::-1], pairs) - tensor.start
    return pairs[((pairs >= 0) & (pairs < tensor.size)).all(axis=1)], has_alternatives


def _two_sides(comparison: Compare) -> list[int]:
    return [side.index for side in (comparison.left, comparison.right) if isinstance(side, Variable)]
