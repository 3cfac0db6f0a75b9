"""Operators that compute positions, or write at them."""

import math

import numpy as np

from vnnkit.model.nodes import UnsupportedError
from vnnkit.verifier.lowering import structure
from vnnkit.verifier.lowering.builder import Builder, Value, View, exactly
from vnnkit.verifier.lowering.call import Call, Lower
from vnnkit.verifier.lowering.composite import moved, steps_of
from vnnkit.verifier.lowering.layers import joined_last
from vnnkit.verifier.network.activations import ROUND, STEP, TRUNCATE
from vnnkit.verifier.network.operators import Dense

_MOST_COMPARISONS = 2_000_000


def _winners(call: Call, values: View, last: bool = False) -> View:
    """Along the last axis, 1 at the first (or last) of the largest elements and 0 elsewhere.

    Each pair is compared once, and the winner is the element that wins all its comparisons.
    """
    build, count = call.build, values.shape[-1]
    if last:
        return _winners(call, values[..., ::-1])[..., ::-1]
    if count == 1:
        # A lone element wins unless it is NaN, and then `x - x` has no bound.
        return build.activate(STEP, build.combine((1, values), (-1, values), (1, np.array(0.5))))
    if values.index.size * count > _MOST_COMPARISONS:
        raise UnsupportedError(f"so many elements, which take over {_MOST_COMPARISONS:,} comparisons")
    earlier, later = np.triu_indices(count, 1)
    overtakes = build.activate(STEP, build.combine((1, values[..., later]), (-1, values[..., earlier])))
    pairs, signs = np.zeros((count, count), int), np.zeros((count, count))
    pairs[earlier, later] = pairs[later, earlier] = np.arange(len(earlier))
    signs[earlier, later], signs[later, earlier] = -1, 1
    # The element at `i` wins if it overtakes the `i` elements before it, and none overtakes it.
    score = build.total(overtakes[..., pairs], signs)
    return build.activate(STEP, build.combine((1, score), (1, 0.5 - np.arange(count))))


def _position_of_extreme(call: Call) -> View:
    # onnxruntime takes a scalar for a vector of one element.
    values = moved(call.view().reshape(call.shape_of(0) or (1,)), call.attribute("axis"), -1)
    if call.node.op_type == "ArgMin":
        values = call.build.combine((-1, values))
    winners = _winners(call, values, last=bool(call.attribute("select_last_index")))
    return call.build.total(winners, np.arange(values.shape[-1])).reshape(call.shape)


def _hardmax(call: Call) -> View:
    axes, places = call.softmax_axes(), View(call.view().node, np.arange(call.example.size).reshape(call.shape))
    winners = _winners(call, joined_last(call.view(), axes))
    return winners.reshape([-1])[np.argsort(joined_last(places, axes).index.ravel())].reshape(call.shape)


def one_hot(build: Builder, indices: View, count: int, first: int = 0) -> View:
    """Along a new last axis, whether each index is `first`, `first + 1` and so on."""
    if indices.index.size * count > _MOST_COMPARISONS:
        raise UnsupportedError(f"so many positions, which take over {_MOST_COMPARISONS:,} comparisons")
    positions = np.arange(first, first + count + 1)
    reached = build.activate(STEP, build.combine((1, indices[..., None]), (1, 0.5 - positions)))
    return build.combine((1, reached[..., :-1]), (-1, reached[..., 1:]))


def as_index(build: Builder, integers: View) -> View:
    """An integer input, through a rounding that changes none of its values but lets the search try each of them."""
    return build.activate(ROUND, integers) if integers.node is build.input else integers


def _hits(call: Call, indices: View, count: int) -> View:
    """As `one_hot`, where a negative index counts from the end."""
    equal = one_hot(call.build, as_index(call.build, indices), 2 * count, -count)
    return call.build.combine((1, equal[..., :count]), (1, equal[..., count:]))


def _gather(call: Call) -> Value | list[Value]:
    """At indices that vary, as in an embedding: the sum of all entries, each times whether it is the one named."""
    if not isinstance(call[1], View):
        return structure.OPERATORS["Gather"](call)
    axis = call.attribute("axis") % len(call[0].shape)
    before, count = math.prod(call[0].shape[:axis]), call[0].shape[axis]
    hits, entries = _hits(call, call.view(1).reshape([-1]), count), call[0].reshape([before, count, -1])
    if isinstance(entries, View):
        terms = call.build.product(hits[None, :, None, :], entries.transpose([0, 2, 1])[:, None])
        return call.build.total(terms).reshape(call.shape)
    matrix = exactly(entries).transpose([0, 2, 1]).reshape(-1, count)
    rows = call.build.apply(Dense(matrix, hits.shape[0]), hits, (hits.shape[0], before, entries.shape[2]))
    return rows.transpose([1, 0, 2]).reshape(call.shape)


def _one_hot(call: Call) -> View:
    build, indices, depth = call.build, call.view(), int(call.constant(1).item())
    if steps_of(call).dtype.kind == "f":
        indices = build.activate(TRUNCATE, indices)
    hot = moved(_hits(call, indices, depth), -1, call.attribute("axis"))
    cold = build.combine((1, np.ones(())), (-1, hot))
    return build.combine((1, build.product(call[2][0:1], cold)), (1, build.product(call[2][1:2], hot)))


def _scatter(call: Call) -> View:
    if call.attribute("reduction", "none") != "none":
        raise UnsupportedError("a reduction")
    indices, size = call.constant(1), call.example.size
    places = np.arange(size).reshape(call.shape)
    if call.node.op_type == "ScatterND":
        written = places[tuple(np.moveaxis(indices, -1, 0))]
    else:
        where = list(np.indices(indices.shape))
        where[call.attribute("axis")] = indices
        written = places[tuple(where)]
    if len(np.unique(written)) < written.size:
        raise UnsupportedError("a position that is written twice, which ONNX leaves undefined")
    positions = np.arange(size)
    positions[written.ravel()] = size + np.arange(math.prod(call[2].shape))
    return call.build.pick([call[0], call[2]], positions.reshape(call.shape))


def _triangle(call: Call) -> Value:
    offset = int(call.constant(1).item()) if call.given(1) else 0
    positions = 1 + np.arange(call.example.size).reshape(call.shape)
    kept = np.triu(positions, offset) if call.attribute("upper") else np.tril(positions, offset)
    return call.build.pick([np.zeros(()), call[0]], kept)


OPERATORS: dict[str, Lower] = {
    "ArgMax": _position_of_extreme,
    "ArgMin": _position_of_extreme,
    "Gather": _gather,
    "Hardmax": _hardmax,
    "OneHot": _one_hot,
    "Trilu": _triangle,
    **dict.fromkeys(["Scatter", "ScatterElements", "ScatterND"], _scatter),
}
