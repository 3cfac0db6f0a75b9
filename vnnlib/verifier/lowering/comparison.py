"""Comparing the lowered graph with onnxruntime, and estimating how much the model rounds."""

import numpy as np

from vnnkit.diagnostics import error
from vnnkit.query.tree import Array
from vnnkit.verifier.lowering.variables import Variables
from vnnkit.verifier.network.graph import SILENT, Graph, Node
from vnnkit.verifier.network.rounding import EPSILON
from vnnkit.verifier.problem import Problem

_POINTS, _REPEATS = 4, 3
_TOLERANCE = 64
_FAR = 10.0


def sample_points(problem: Problem) -> Array:
    """Columns: a centre, a corner and random points, from several boxes."""
    random = np.random.default_rng(0)
    boxes = problem.box_of[random.integers(len(problem), size=_POINTS)]
    lower, upper = problem.lower[:, boxes], problem.upper[:, boxes]
    lower = np.where(np.isfinite(lower), lower, np.minimum(upper, 0) - _FAR)
    upper = np.where(np.isfinite(upper), upper, np.maximum(lower, 0) + _FAR)
    share = random.random(lower.shape)
    share[:, 0], share[:, 1] = 0.5, share[:, 1].round()
    return np.asarray(lower * (1 - share) + upper * share)


def typical_rounding(graph: Graph, points: Array, input_unit: float = 0.0) -> tuple[Array, Array]:
    """The outputs, and how far they move when every node is disturbed by about as much as the model rounds it."""
    random, count = np.random.default_rng(0), points.shape[1]

    def disturb(node: Node, values: dict[Node, Array]) -> Array:
        value = values[node]
        if node.jitter == SILENT:
            return value
        magnitude = node.magnitude({source: np.abs(values[source]) for source in node.sources}, value)
        # Errors of many roundings mostly cancel.
        size = node.jitter.relative * magnitude / np.sqrt(1 + getattr(node, "fan_in", 0)) + node.jitter.absolute
        size[:, :count] = 0
        return np.asarray(value + size * random.uniform(-1, 1, value.shape))

    repeated = np.tile(points, 1 + _REPEATS)
    repeated[:, count:] *= 1 + input_unit * random.uniform(-1, 1, (len(points), count * _REPEATS))
    outputs = graph.evaluate(repeated, disturb)[graph.output].reshape(graph.output.size, 1 + _REPEATS, count)
    return outputs[:, 0], np.abs(outputs[:, 1:] - outputs[:, :1]).max(axis=1)


def compare_with_runtime(lowered: Variables, points: Array) -> None:
    """Raises unless the graph gives what onnxruntime does, within the model's rounding."""
    instance, tensors = lowered.instance, lowered.instance.query.numbered_tensors
    replays = [instance.replay(lowered.named(point)) for point in points.T]
    theirs = np.array([np.concatenate([values[t.name].ravel() for t in tensors], dtype=float) for values in replays]).T
    ours, spread = (part[lowered.view.index] for part in typical_rounding(lowered.graph, theirs[lowered.inputs]))
    for tensor in tensors:
        expected, found = theirs[tensor.span], ours[tensor.span]
        finite = np.isfinite(expected) & np.isfinite(spread[tensor.span])
        moved = np.where(finite, spread[tensor.span], 0)
        # A ReLU that is off in our run may be barely on in theirs, so quiet elements borrow from the others.
        allowed = (
            moved.max(axis=1, keepdims=True) + moved.max(initial=0) / 4 + _unit(replays[0][tensor.name]) * np.abs(found)
        )
        wrong = finite & ~(np.abs(found - expected) <= _TOLERANCE * allowed + 1e-30)
        if wrong.any():
            at = np.unravel_index(wrong.argmax(), wrong.shape)
            message = (
                f"element {at[0]} of {tensor.name} is {expected[at]:.9g} on onnxruntime, but {found[at]:.9g} as lowered"
            )
            raise error("lowering-mismatch", message, instance.query.source.name)


def _unit(values: Array) -> float:
    return float(np.finfo(values.dtype).eps) if values.dtype.kind == "f" else EPSILON
