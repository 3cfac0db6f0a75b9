"""The networks of a design, and the tensors that its query declares."""

import math
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import onnx

from vnnkit.conformance.suite.designs import InstanceDesign
from vnnkit.conformance.suite.networks import DeclaredTensor, build_network
from vnnkit.query.tree import Array, Role

FIRST, SECOND = "N", "M"


@dataclass(frozen=True)
class System:
    """`models` and `tensors` go by network. An `equal` partner has the first network's model.

    A *point* has an entry for each element of the `free` inputs. A *row* has a point, and then the `observed` values.
    """

    design: InstanceDesign
    models: dict[str, onnx.ModelProto]
    tensors: dict[str, list[DeclaredTensor]]

    @property
    def given_models(self) -> dict[str, onnx.ModelProto]:
        """What a solver gets. The standard forbids a model for an `equal-to` network."""
        return {FIRST: self.models[FIRST]} if self.design.partner == "equal" else self.models

    def inputs(self, network: str) -> list[DeclaredTensor]:
        return [tensor for tensor in self.tensors[network] if tensor.role is Role.INPUT]

    def computed(self, network: str) -> list[DeclaredTensor]:
        return [tensor for tensor in self.tensors[network] if tensor.role is not Role.INPUT]

    @property
    def free(self) -> list[DeclaredTensor]:
        networks = [FIRST] if self.design.has_equal_inputs else self.models
        return [tensor for network in networks for tensor in self.inputs(network)]

    @property
    def observed(self) -> list[DeclaredTensor]:
        return [tensor for network in self.models for tensor in self.computed(network)]

    @cached_property
    def columns(self) -> dict[str, Array]:
        """Where each tensor is in a row. An input that equals another has the columns of that one."""
        columns, start = {}, 0
        for tensor in (*self.free, *self.observed):
            columns[tensor.variable] = np.arange(start, start + tensor.size)
            start += tensor.size
        return columns | {copy.variable: columns[free.variable] for free, copy in self.equal_inputs()}

    def equal_inputs(self) -> list[tuple[DeclaredTensor, DeclaredTensor]]:
        if not self.design.has_equal_inputs:
            return []
        return list(zip(self.inputs(FIRST), self.inputs(SECOND), strict=True))


def point_size(design: InstanceDesign) -> int:
    copies = 2 if design.partner and not design.has_equal_inputs else 1
    return copies * math.prod(design.input_shape)


def build_system(design: InstanceDesign, needle: Array, shift: Array | float = 0.0, batch: int | str = 1) -> System:
    """`needle` is a point. The arguments are those of `build_network`."""
    needle = needle[: math.prod(design.input_shape)]
    model, tensors = build_network(design, needle, shift, batch)
    if not design.partner:
        return System(design, {FIRST: model}, {FIRST: tensors})
    partner, its_tensors = model, tensors
    if design.partner != "equal":
        layers = design.layers if design.partner == "isomorphic" else design.layers[:-1]
        partner, its_tensors = build_network(replace(design, seed=design.seed + 1, layers=layers), needle, batch=batch)
    renamed = [replace(tensor, variable=f"{tensor.variable}{SECOND}") for tensor in its_tensors]
    return System(design, {FIRST: model, SECOND: partner}, {FIRST: tensors, SECOND: renamed})
