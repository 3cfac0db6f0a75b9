"""Keeping a model's lowered graph, for callers that ask many queries of one model.

A graph is only valid on the box that it was lowered on, unless the lowering never looked at that box. Only such
graphs are kept. Those of dense and convolutional layers are; one with a MaxPool or a Softmax is lowered each time.
"""

from typing import NamedTuple
from weakref import WeakKeyDictionary

from vnnkit.model.model import Model
from vnnkit.verifier.lowering.builder import Builder, View
from vnnkit.verifier.lowering.ties import Ties


class KeptGraph(NamedTuple):
    """`tensors` has a view for each of the query's, and `view` one of all its variables."""

    build: Builder
    tensors: dict[str, View]
    view: View


_KEPT: WeakKeyDictionary[Model, dict[object, KeptGraph]] = WeakKeyDictionary()


def keep_lowering(model: Model) -> None:
    """From now on, and for as long as the model lives. That takes several times the memory of its weights."""
    _KEPT.setdefault(model, {})


def recall(ties: Ties) -> KeptGraph | None:
    return _kept(ties).get(_declarations(ties))


def remember(ties: Ties, graph: KeptGraph) -> None:
    _kept(ties)[_declarations(ties)] = graph


def _kept(ties: Ties) -> dict[object, KeptGraph]:
    """A dictionary that nobody keeps, unless the query has one network, whose inputs are all free."""
    [model, *others] = ties.instance.models.values()
    return {} if others or not ties.is_free.all() else _KEPT.get(model, {})


def _declarations(ties: Ties) -> object:
    """All that the graph takes from such a query."""
    query, links = ties.instance.query, ties.instance.links
    return query.is_real, *(
        (tensor.name, tensor.start, tensor.initialized, links[tensor.name]) for tensor in query.tensors
    )
