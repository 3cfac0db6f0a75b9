"""Using a query's equalities to remove inputs: equal ones become one, and some are carried from another network.

A search over free inputs would almost never meet an equality, and no bound would follow from one. So the free inputs
are the only unknowns, and the others are computed from them.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from vnnkit.instance import Instance
from vnnkit.query.analysis.equalities import Stage, equated_pairs, stages, without_definitions
from vnnkit.query.evaluate import Evaluation
from vnnkit.query.query import Query
from vnnkit.query.transform import substituted
from vnnkit.query.tree import Array


@dataclass(frozen=True)
class Ties:
    """`first` has, for each variable, the first input that equals it, or else itself.

    `query` is the instance's query in those variables, without the equalities that the stages meet.
    """

    instance: Instance
    query: Query
    first: Array
    stages: list[Stage]

    @staticmethod
    def of(instance: Instance) -> "Ties":
        query, first = instance.query, _representatives(instance)
        if (first != np.arange(len(first))).any():
            query = substituted(query, first)
        order = stages(query, first)
        if carried := {variable: term for stage in order for variable, term in stage.carried.items()}:
            query = without_definitions(query, carried)
        return Ties(instance, query, first, order)

    @staticmethod
    def none(instance: Instance) -> "Ties":
        """Every input stays free."""
        query = instance.query
        return Ties(instance, query, np.arange(query.variable_count), [Stage(each, {}) for each in query.networks])

    @cached_property
    def is_free(self) -> Array:
        """For each input."""
        count = self.query.input_count
        is_free = self.first[:count] == np.arange(count)
        is_free[[variable for stage in self.stages for variable in stage.carried]] = False
        return np.asarray(is_free)

    def tensors_at(self, point: Array) -> dict[str, Array]:
        """The input tensors, from a vector of all inputs in which only the free ones count.

        Carried inputs get what onnxruntime gives, so that their equalities hold exactly for the judge.
        """
        point, first = point.copy(), self.first[: len(point)]
        for stage in self.stages:
            if stage.carried:
                evaluation = Evaluation(self.query, self.instance.replay(self.instance.split(point[first])))
                point[list(stage.carried)] = [evaluation.value(term) for term in stage.carried.values()]
        return self.instance.split(point[first])


def _representatives(instance: Instance) -> Array:
    """By union-find. Inputs of two types are not merged, since they round differently."""
    query = instance.query
    first = np.arange(query.variable_count)

    def find(variable: int) -> int:
        while first[variable] != variable:
            first[variable] = first[first[variable]]
            variable = first[variable]
        return variable

    joined = set()
    for pair in equated_pairs(query):
        if max(pair) < query.input_count and instance.type_of(pair[0]) == instance.type_of(pair[1]):
            kept, other = sorted(map(find, pair))
            first[other] = kept
            joined.add(other)
    for variable in sorted(joined):
        first[variable] = first[first[variable]]
    return first
