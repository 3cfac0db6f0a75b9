"""PyTorch spells LRN out as `x / (bias + alpha * average(pad(x * x))) ** beta`. This puts it together again."""

import math
from collections.abc import Mapping

import numpy as np
import onnx

from vnnkit.converters.repair.editing import with_nodes
from vnnkit.model.attributes import attributes_of
from vnnkit.model.model import Array, Model
from vnnkit.model.nodes import RESHAPES
from vnnkit.model.walk import varying


def with_lrn(model: Model, examples: Mapping[str, Array]) -> Model:
    matcher = _Matcher(model, examples)
    return with_nodes(model, [matcher.joined(node) or node for node in model.proto.graph.node])


class _Matcher:
    def __init__(self, model: Model, examples: Mapping[str, Array]) -> None:
        self._model, self._examples, self._moving = model, examples, varying(model)
        self._writers = {name: node for node in model.proto.graph.node for name in node.output}

    def joined(self, division: onnx.NodeProto) -> onnx.NodeProto | None:
        """The LRN node that computes what this node does, if there is one."""
        if division.op_type != "Div":
            return None
        data, tensor = division.input
        example, numbers = self._examples[data], []
        if example.ndim != 4 or example.dtype not in (np.float16, np.float32):
            return None
        for kind in ("Pow", "Add", "Mul"):
            node = self._writers.get(tensor, onnx.NodeProto())
            if node.op_type != kind or not self._has_constant_settings(node):
                return None
            if self._examples[node.input[1]].size != 1 or self._examples[tensor].shape != example.shape:
                return None
            numbers.append(float(self._examples[node.input[1]].item()))
            tensor = node.input[0]
        beta, bias, alpha = numbers
        if not (alpha > 0 and beta > 0) or (size := self._window(tensor, data)) is None:
            return None
        settings = {"alpha": alpha, "beta": beta, "bias": bias, "size": size}
        return onnx.helper.make_node("LRN", [data], division.output, division.name, **settings)  # type: ignore[arg-type]

    def _has_constant_settings(self, node: onnx.NodeProto) -> bool:
        return self._moving.isdisjoint(node.input[1:])

    def _window(self, mean: str, data: str) -> int | None:
        """The size of the window, if `mean` is the mean of the squares of `data` over neighbouring channels."""
        chain: list[onnx.NodeProto] = []
        node = self._writers.get(mean, onnx.NodeProto())
        while node.op_type in (*RESHAPES, "Pad", "AveragePool") and self._has_constant_settings(node):
            chain.insert(0, node)
            node = self._writers.get(node.input[0], onnx.NodeProto())
        pools = [each for each in chain if each.op_type == "AveragePool"]
        if node.op_type != "Mul" or set(node.input) != {data} or len(pools) != 1:
            return None
        size = math.prod(attributes_of(pools[0])["kernel_shape"])
        # With an even size, PyTorch and ONNX put the longer side of the window at opposite ends.
        return size if size % 2 and self._averages_channels(chain, self._examples[data], size) else None

    def _averages_channels(self, chain: list[onnx.NodeProto], like: Array, size: int) -> bool:
        """The chain is affine, so it is that mean if it is so at zero and at a random point."""
        random = np.random.default_rng(0).uniform(1, 2, like.shape).astype(like.dtype)
        for point in (np.zeros_like(like), random):
            found = point
            for node in chain:
                settings = [self._examples[name] if name else None for name in node.input[1:]]
                found = self._model.run_node(node, [found, *settings])[0]
            padded = np.pad(point.astype(float), [(0, 0), (size // 2, size // 2), (0, 0), (0, 0)])
            mean = np.lib.stride_tricks.sliding_window_view(padded, size, axis=1).mean(axis=-1)
            if found.shape != mean.shape or not np.allclose(found, mean, rtol=size * np.finfo(like.dtype).eps, atol=0):
                return False
        return True
