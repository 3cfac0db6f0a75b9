"""Comparing the lowered graph with onnxruntime, and estimating how much the model rounds.

The estimate is by stochastic arithmetic (Vignes, 1993): the graph is evaluated a few times with a random error at each
node that rounds. Worst-case bounds would be so wide in a deep network that any wrong lowering passed. No proof uses
the estimate.
"""

from collections.abc import Mapping

import numpy as np

from vnnkit.diagnostics import VnnkitError, error
from vnnkit.query.tree import Array
from vnnkit.verifier.lowering.variables import Variables
from vnnkit.verifier.network.activations import RELU
from vnnkit.verifier.network.graph import SILENT, Affine, Graph, Node, Unary
from vnnkit.verifier.network.rounding import EPSILON
from vnnkit.verifier.problem import Problem

_POINTS, _REPEATS, _THOROUGH_REPEATS = 4, 3, 24
_TOLERANCE = 64
_FAR = 10.0


def sample_points(problem: Problem) -> Array:
    """Columns: a centre, a corner and random points, from several of the boxes that are not empty."""
    random = np.random.default_rng(0)
    is_inhabited = np.asarray((problem.lower <= problem.upper).all(axis=0))[problem.box_of]
    boxes = random.choice(problem.box_of[is_inhabited] if is_inhabited.any() else problem.box_of, _POINTS)
    lower, upper = problem.lower[:, boxes], problem.upper[:, boxes]
    lower = np.where(np.isfinite(lower), lower, np.minimum(upper, 0) - _FAR)
    upper = np.where(np.isfinite(upper), upper, np.maximum(lower, 0) + _FAR)
    share = random.random(lower.shape)
    share[:, 0], share[:, 1] = 0.5, share[:, 1].round()
    return np.asarray(np.clip(lower * (1 - share) + upper * share, lower, upper))


def typical_rounding(graph: Graph, points: Array, input_unit: Array | float = 0.0) -> tuple[Array, Array]:
    """The outputs, and how far they move when every node is disturbed by about as much as the model rounds it.

    All are (elements, points). `input_unit` is the relative rounding of the inputs.
    """
    random, count = np.random.default_rng(0), points.shape[1]

    def disturb(node: Node, values: dict[Node, Array]) -> Array:
        if node.jitter == SILENT:
            return values[node]
        # Errors of many roundings mostly cancel.
        share = node.jitter.relative / np.sqrt(1 + getattr(node, "fan_in", 0))
        size = share * _magnitude(node, values) + node.jitter.absolute
        size[:, :count] = 0
        return np.asarray(values[node] + size * random.uniform(-1, 1, size.shape))

    repeated = np.tile(points, 1 + _REPEATS)
    repeated[:, count:] *= 1 + input_unit * random.uniform(-1, 1, (len(points), count * _REPEATS))
    return _first_and_spread(graph.evaluate(repeated, disturb)[graph.output], count)


def _thorough_rounding(graph: Graph, points: Array) -> tuple[Array, Array]:
    """As `typical_rounding`, but with our own rounding too, and with no estimate where small errors do not stay small.

    That is so at a point where a value overflows, is undefined, or is next to a jump.
    """
    random, count = np.random.default_rng(1), points.shape[1]
    is_wild = np.zeros(count, bool)

    def disturb(node: Node, values: dict[Node, Array]) -> Array:
        value = values[node]
        size = node.jitter.at(magnitude := _magnitude(node, values))
        if isinstance(node, Affine):
            size += np.where(node.copies, 0, EPSILON * magnitude)
        is_wild[:] |= ~np.isfinite(value + size).reshape(-1, count).all(axis=0)
        if isinstance(node, Unary) and not node.activation.rounds and node.activation is not RELU:
            is_wild[:] |= _first_and_spread(value, count)[1].any(axis=0)
        size[:, :count] = 0
        return np.asarray(value + size / np.sqrt(1 + getattr(node, "fan_in", 0)) * random.uniform(-1, 1, size.shape))

    outputs = graph.evaluate(np.tile(points, 1 + _THOROUGH_REPEATS), disturb)[graph.output]
    first, spread = _first_and_spread(outputs, count)
    return first, np.where(is_wild, np.inf, spread)


def _magnitude(node: Node, values: Mapping[Node, Array]) -> Array:
    own = np.abs(values[node])
    return np.broadcast_to(node.magnitude({source: np.abs(values[source]) for source in node.sources}, own), own.shape)


def _first_and_spread(values: Array, count: int) -> tuple[Array, Array]:
    """The first `count` columns, and how far their repeats in the later columns lie from them."""
    runs = values.reshape(len(values), values.shape[1] // count, count)
    return runs[:, 0], np.abs(runs[:, 1:] - runs[:, :1]).max(axis=1)


def compare_with_runtime(lowered: Variables, points: Array) -> None:
    """Raises unless the graph gives what onnxruntime does, within the model's rounding."""
    theirs = _replayed(lowered, points)
    if not theirs.size:
        return
    points = theirs[lowered.inputs]
    if _mismatch(lowered, theirs, *typical_rounding(lowered.graph, points)) is None:
        return
    if (mismatch := _mismatch(lowered, theirs, *_thorough_rounding(lowered.graph, points))) is not None:
        raise error("lowering-mismatch", mismatch, lowered.instance.query.source.name)


def _replayed(lowered: Variables, points: Array) -> Array:
    """All variables on onnxruntime, as (variables, points), at the points where there is something to compare.

    onnxruntime may stop with an error, and an input past the range of its type may wrap around and leave the box.
    """
    instance, columns = lowered.instance, []
    for point in points.T:
        try:
            values = instance.replay(lowered.named(point))
        except VnnkitError:
            continue
        column = np.concatenate([values[t.name].ravel() for t in instance.query.numbered_tensors], dtype=float)
        if (np.abs(column[lowered.inputs] - point) <= 1 + np.abs(point) / 2).all():
            columns.append(column)
    return np.array(columns).T


def _mismatch(lowered: Variables, theirs: Array, ours: Array, spread: Array) -> str | None:
    """The first difference that rounding does not explain. `ours` and `spread` are of the graph's output."""
    ours, spread = ours[lowered.view.index], spread[lowered.view.index]
    for tensor in lowered.instance.query.numbered_tensors:
        expected, found, dtype = theirs[tensor.span], ours[tensor.span], lowered.instance.links[tensor.name].dtype
        is_known = np.isfinite(expected) & np.isfinite(spread[tensor.span])
        moved = np.where(is_known, spread[tensor.span], 0)
        unit = float(np.finfo(dtype).eps) if dtype.kind == "f" else EPSILON
        # A ReLU that is off in our run may be barely on in theirs, so quiet elements borrow from the others.
        allowed = moved.max(axis=1, keepdims=True) + moved.max(initial=0) / 4 + unit * np.abs(found)
        is_wrong = is_known & ~(np.abs(found - expected) <= _TOLERANCE * allowed + 1e-30)
        if is_wrong.any():
            at = np.unravel_index(is_wrong.argmax(), is_wrong.shape)
            values = f"{expected[at]:.9g} on onnxruntime, but {found[at]:.9g} as lowered"
            return f"element {at[0]} of {tensor.name} is {values}"
    return None
