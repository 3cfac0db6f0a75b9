"""A model as our own verifier reads it."""

import math
from collections.abc import Sequence

import numpy as np

from vnnkit.converters.source import Runner
from vnnkit.model.model import Array, Model
from vnnkit.verifier.lowering.builder import Builder, View
from vnnkit.verifier.lowering.network import lower_network
from vnnkit.verifier.network.graph import Graph


def lowered_graph(model: Model) -> Graph:
    """From all inputs to all outputs, each flattened and joined."""
    feeds = {port.name: np.zeros(port.least_shape, port.dtype) for port in model.inputs}
    ends = np.cumsum([0, *(value.size for value in feeds.values())])
    build = Builder(-np.ones((ends[-1], 1)), np.ones((ends[-1], 1)), typed=False)
    inputs = {
        name: View(build.input, np.arange(ends[at], ends[at + 1]).reshape(feeds[name].shape))
        for at, name in enumerate(feeds)
    }
    with np.errstate(all="ignore"):
        outputs = lower_network(model, build, inputs, feeds, [port.name for port in model.outputs])
    return Graph(build.input, build.variable(build.join(outputs)).node)


def verifier_runner(model: Model) -> Runner:
    graph, ends = lowered_graph(model), np.cumsum([math.prod(port.least_shape) for port in model.outputs])

    def run(inputs: Sequence[Array]) -> list[Array]:
        point = np.concatenate([value.ravel() for value in inputs], dtype=np.float64)
        with np.errstate(all="ignore"):
            return np.split(graph.evaluate(point[:, None])[graph.output][:, 0], ends[:-1])

    return run
