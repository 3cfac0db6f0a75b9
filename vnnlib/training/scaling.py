"""Training a given model as if its data were standardised, though it takes and gives the data's own units.

The first and the last affine layer are reparametrised. For inputs in the units (mean, scale) and outputs in the units
(shift, stretch), the optimiser moves P and p, and the layer's weights and bias are

    W = stretch * P / scale        b = stretch * p + shift - W @ mean.

So the function that is trained is the one that is written, and nothing has to be folded in afterwards.
"""

from collections import Counter
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn

from vnnkit.model.model import Model
from vnnkit.training.graph import GraphModule, GraphStep
from vnnkit.training.units import AS_GIVEN, Units

# A layer whose results have a root mean square in this range suits the scale of its inputs.
_HEALTHY_SIZES = (0.25, 4.0)
_TRANSPARENT = ("Dropout", "Flatten", "Reshape", "Unsqueeze")


class AffineLayer(nn.Module):
    """A product or convolution with its bias, if it has one. `axes` of its weights count its inputs and outputs."""

    def __init__(self, source: str, result: str, weight: str, bias: str | None, axes: tuple[int, int]) -> None:
        super().__init__()
        self.source, self.result, self.weight, self.bias, self.axes = source, result, weight, bias, axes
        self.inputs = self.outputs = AS_GIVEN
        for name in ("factor", "mean", "stretch", "shift"):
            self.register_buffer(name, None)

    def use_units(self, inputs: Units, outputs: Units, like: Any) -> None:
        """`like` is the weights."""

        def along(values: Any, axis: int) -> Any:
            return like.new_tensor(values).reshape([-1 if each == axis else 1 for each in range(like.ndim)])

        self.inputs, self.outputs = inputs, outputs
        self.factor = along(outputs.scale, self.axes[1]) / along(inputs.scale, self.axes[0])
        self.mean = along(inputs.mean, self.axes[0])
        self.stretch, self.shift = like.new_tensor(outputs.scale), like.new_tensor(outputs.mean)

    def _offset(self, weight: Any) -> Any:
        others = [axis for axis in range(weight.ndim) if axis != self.axes[1]]
        return self.shift - (weight * self.mean).sum(others)

    def weights(self, parameters: dict[str, Any]) -> dict[str, Any]:
        weight = parameters[self.weight] * self.factor
        if self.bias is None:
            return {self.weight: weight}
        bias = parameters[self.bias]
        return {self.weight: weight, self.bias: (bias.ravel() * self.stretch + self._offset(weight)).view_as(bias)}

    def parameters_for(self, weights: dict[str, Any]) -> dict[str, Any]:
        """The inverse of `weights`."""
        weight = weights[self.weight]
        found = {self.weight: weight / self.factor}
        if self.bias is not None:
            bias = weights[self.bias]
            found[self.bias] = ((bias.ravel() - self._offset(weight)) / self.stretch).view_as(bias)
        return found


class ScaledGraph(GraphModule):
    def __init__(self, model: Model) -> None:
        super().__init__(model)
        self.scaled = nn.ModuleList()
        self._fitting: set[str] = set()

    def weights(self) -> dict[str, Any]:
        parameters = super().weights()
        return parameters | {name: value for layer in self.scaled for name, value in layer.weights(parameters).items()}

    def standardise(self, sample: Callable[[str], Any], outputs: Units) -> None:
        """The function stays as it is. `sample` gives a tensor's values on some of the data, a sample a row."""
        layers, given = self._affine_layers(), {name: value.clone() for name, value in self.weights().items()}
        last = self._last(layers)
        scaled = []
        for layer in layers:
            inputs, is_last = AS_GIVEN, layer is last
            if self._is_first(layer):
                inputs = self._input_units(layer, sample(layer.source))
                size = float(sample(layer.result).square().mean().sqrt())
                if _HEALTHY_SIZES[0] <= size <= _HEALTHY_SIZES[1]:
                    self._fitting.add(layer.weight)
            if inputs is not AS_GIVEN or is_last:
                layer.use_units(inputs, outputs if is_last else AS_GIVEN, given[layer.weight])
                scaled.append(layer)
        for layer in scaled:
            self._set(layer.parameters_for(given))
        self.scaled.extend(scaled)

    def start_afresh(self) -> None:
        """For weights that know nothing of the data: take them as drawn for standardised data, as is usual.

        A first layer that suits its inputs as it is may have been trained for them, and stays.
        """
        given = {name: value.clone() for name, value in self.weights().items()}
        for layer in self.scaled:
            inputs, outputs = layer.inputs, layer.outputs
            layer.use_units(inputs if layer.weight in self._fitting else AS_GIVEN, AS_GIVEN, given[layer.weight])
            self._set(layer.parameters_for(given))
            layer.use_units(inputs, outputs, given[layer.weight])

    def _set(self, values: dict[str, Any]) -> None:
        parameters = super().weights()
        for name, value in values.items():
            parameters[name].data.copy_(value)

    def _affine_layers(self) -> list[AffineLayer]:
        uses = Counter(name for step in self.steps for name in step.operands)
        own = {name for name in self.names if uses[name] == 1}
        followers = {name: step for step in self.steps for name in step.operands if uses[name] == 1}
        layers = []
        for step in self.steps:
            if (found := _weights_and_axes(step)) is None or step.operands[found[0]] not in own:
                continue
            place, axes = found
            weight, result, biases = step.operands[place], step.call.node.output[0], step.operands[2:]
            follower = followers.get(result)
            if not biases and follower is not None and follower.call.node.op_type == "Add":
                width = self.examples[weight].shape[axes[1]]
                if step.call.example.size == width == follower.call.example.size:
                    biases = [name for name in follower.operands if name in own]
                    result = follower.call.node.output[0] if biases else result
            bias = next(
                (b for b in biases if b in own and self.examples[b].size == self.examples[weight].shape[axes[1]]), None
            )
            layers.append(AffineLayer(step.operands[1 - place], result, weight, bias, axes))
        return layers

    def _is_first(self, layer: AffineLayer) -> bool:
        """Whether nothing that is learnt comes before it."""
        learnt = set(self.names)
        for step in self.steps:
            if learnt.intersection(step.operands):
                learnt.add(step.call.node.output[0])
        return layer.source not in learnt

    def _last(self, layers: list[AffineLayer]) -> AffineLayer | None:
        """The one whose results are the outputs, one for each row of its weights."""
        writers, name = {step.call.node.output[0]: step for step in self.steps}, self.output.name
        while name in writers and writers[name].call.node.op_type in _TRANSPARENT:
            name = writers[name].operands[0]
        for layer in layers:
            if layer.result == name and self.examples[name].size == self.examples[layer.weight].shape[layer.axes[1]]:
                return layer
        return None

    def _input_units(self, layer: AffineLayer, values: Any) -> Units:
        """Of each feature or channel. `values` are the layer's inputs, a sample a row."""
        weight, shape = self.examples[layer.weight], self.examples[layer.source].shape
        count = weight.shape[layer.axes[0]]
        axis = 1 if weight.ndim > 2 else len(shape) - 1 - shape[::-1].index(count)
        features = np.moveaxis(values.cpu().numpy().reshape(-1, *shape), 1 + axis, -1)
        return Units.of(features.reshape(-1, count))


def _weights_and_axes(step: GraphStep) -> tuple[int, tuple[int, int]] | None:
    """Of a plain product or convolution: the place of its weights, and their axes for inputs and outputs."""
    call, kind = step.call, step.call.node.op_type
    if kind == "Conv" and call.attribute("group") == 1:
        return 1, (1, 0)
    if kind == "Gemm" and (call.attribute("alpha"), call.attribute("beta"), call.attribute("transA")) == (1, 1, 0):
        return 1, (1, 0) if call.attribute("transB") else (0, 1)
    if kind == "MatMul":
        place = 0 if isinstance(call.operands[0], np.ndarray) else 1
        return (place, (0, 1) if place else (1, 0)) if len(call.shape_of(place)) == 2 else None
    return None
