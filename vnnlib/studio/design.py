"""A network under edit. Each edit gives a new design, which shares the weights that it leaves alone."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import onnx
from onnx import helper

from vnnkit.conformance.checks.models import outside_table
from vnnkit.conformance.models.convert import convert_model
from vnnkit.converters.rewrite.rules import RULES
from vnnkit.converters.source import port_for, with_weights
from vnnkit.diagnostics import VnnkitError, error
from vnnkit.model.load import node_label
from vnnkit.model.model import Array, Model
from vnnkit.model.walk import varying
from vnnkit.studio import layers

Shape = tuple[int, ...]


@dataclass(frozen=True, eq=False)
class Design:
    """A layer goes by the name of its first result."""

    inputs: Mapping[str, Array]
    outputs: tuple[str, ...]
    nodes: tuple[onnx.NodeProto, ...]
    weights: dict[str, Array]
    opset: int = 13

    @staticmethod
    def blank() -> Design:
        return Design({"X": np.zeros((1, 3), np.float32)}, ("X",), (), {})

    @staticmethod
    def of(model: Model) -> Design:
        weights = {name: onnx.numpy_helper.to_array(tensor) for name, tensor in model.initializers.items()} | dict(
            model.fed
        )
        inputs = {port.name: np.zeros(port.least_shape, port.dtype) for port in model.inputs}
        return Design(
            inputs, tuple(port.name for port in model.outputs), tuple(model.proto.graph.node), weights, model.opset
        )

    def _model(self, outputs: Sequence[onnx.ValueInfoProto]) -> Model:
        used = {name: self.weights[name] for node in self.nodes for name in node.input if name in self.weights}
        graph = helper.make_graph(self.nodes, "network", [port_for(*each) for each in self.inputs.items()], outputs)
        proto = helper.make_model_gen_version(
            graph, opset_imports=[helper.make_opsetid("", self.opset)], producer_name="vnnkit"
        )
        return with_weights(proto, "the network", used)

    @cached_property
    def examples(self) -> dict[str, Array]:
        """A value of each tensor, if the network runs."""
        with suppress(VnnkitError):
            return (
                self._model([onnx.ValueInfoProto(name=name) for name in self.outputs]).trace(self.inputs)
                if self.nodes
                else {}
            )
        return {}

    @cached_property
    def model(self) -> Model:
        if not self.nodes:
            raise error("bad-model", "the network has no layer yet")
        if not self.examples:
            self._model([onnx.ValueInfoProto(name=name) for name in self.outputs]).trace(self.inputs)
        return self._model([port_for(name, self.examples[name]) for name in self.outputs])

    @cached_property
    def shapes(self) -> dict[str, Shape]:
        known = {name: tuple(value.shape) for name, value in self.examples.items()}
        return known or self._inferred(dict(self.weights), False)[0]

    @cached_property
    def faults(self) -> dict[str, str]:
        """By layer: why it does not fit, or that it is outside the table."""
        names = {node_label(node): node.output[0] for node in self.nodes}
        outside = {names.get(f.node or "", ""): f.message for f in outside_table(self._model([]), "table")}
        return outside | ({} if self.examples else self._inferred(dict(self.weights), False)[1])

    def _inferred(self, weights: dict[str, Array], refit: bool) -> tuple[dict[str, Shape], dict[str, str]]:
        """Shapes as far as they follow, and faults. With `refit`, weights that no longer fit are drawn afresh."""
        types = {name: port_for(name, value).type for name, value in (weights | dict(self.inputs)).items()}
        shapes, faults = {name: tuple(value.shape) for name, value in self.inputs.items()}, {}
        for node in self.nodes:
            if not all(name in types for name in node.input if name):
                continue
            try:
                if refit and node.input and node.input[0] in shapes:
                    fresh = layers.refitted(
                        node, shapes[node.input[0]], weights, next(iter(self.inputs.values())).dtype
                    )
                    weights |= fresh
                    types |= {name: port_for(name, value).type for name, value in fresh.items()}
                small = {
                    n: onnx.numpy_helper.from_array(weights[n], n)
                    for n in node.input
                    if n in weights and weights[n].dtype.kind == "i"
                }
                schema = onnx.defs.get_schema(node.op_type, self.opset, node.domain)
                found = onnx.shape_inference.infer_node_outputs(
                    schema, node, types, small, opset_imports=[helper.make_opsetid("", self.opset)]
                )
            except (
                onnx.shape_inference.InferenceError,
                onnx.checker.ValidationError,
                onnx.defs.SchemaError,
                ValueError,
            ) as fault:
                faults[node.output[0]] = str(fault).rpartition("] ")[2].strip()[:200]
                continue
            types |= found
            for name, kind in found.items():
                if kind.tensor_type.HasField("shape") and all(
                    axis.dim_value > 0 for axis in kind.tensor_type.shape.dim
                ):
                    shapes[name] = tuple(axis.dim_value for axis in kind.tensor_type.shape.dim)
                elif any(axis.HasField("dim_value") and axis.dim_value <= 0 for axis in kind.tensor_type.shape.dim):
                    faults[node.output[0]] = "nothing is left of its input"
        return shapes, faults

    def _changed(self, **fields: Any) -> Design:
        changed = replace(self, **fields)
        changed._inferred(weights := dict(changed.weights), True)
        return replace(changed, weights=weights)

    def node(self, name: str) -> onnx.NodeProto | None:
        return next((node for node in self.nodes if node.output[0] == name), None)

    def before(self, name: str) -> list[str]:
        """The tensors that a layer can take."""
        earlier = itertools.takewhile(lambda node: node.output[0] != name, self.nodes)
        return [*self.inputs, *(node.output[0] for node in earlier)]

    def _unused(self, stem: str) -> str:
        taken = {
            name.partition(".")[0]
            for name in (*self.inputs, *self.weights, *(n for node in self.nodes for n in (node.name, *node.output)))
        }
        return next(name for number in itertools.count(1) if (name := f"{stem}{number}") not in taken)

    def _rewired(self, old: str, new: str) -> Iterator[onnx.NodeProto]:
        for node in self.nodes:
            copy = onnx.NodeProto()
            copy.CopyFrom(node)
            copy.input[:] = [new if name == old else name for name in node.input]
            yield copy

    def with_input_shape(self, name: str, shape: Shape) -> Design:
        layers.check_size(shape)
        return self._changed(inputs={**self.inputs, name: np.zeros(shape, self.inputs[name].dtype)})

    def added(self, kind: str, after: str) -> tuple[Design, str]:
        """The new layer takes over all that used the tensor `after`."""
        if after not in self.shapes:
            raise error("bad-argument", "mend the layers before this place first")
        name = self._unused(kind.lower())
        node, weights = layers.new_layer(
            kind, name, after, self.shapes[after], next(iter(self.inputs.values())).dtype, self.opset
        )
        nodes = list(self._rewired(after, name))
        nodes.insert(0 if after in self.inputs else len(self.before(after)) - len(self.inputs) + 1, node)
        outputs = tuple(name if each == after else each for each in self.outputs)
        return self._changed(nodes=tuple(nodes), outputs=outputs, weights=self.weights | weights), name

    def edited(self, name: str, settings: Mapping[str, str]) -> Design:
        old = self.node(name)
        assert old is not None
        node, weights = layers.edited_layer(
            old, settings, self.weights, self.shapes.get(old.input[0], ()), self._unused("weights"), self.before(name)
        )
        return self._changed(
            nodes=tuple(node if each is old else each for each in self.nodes), weights=self.weights | weights
        )

    def without(self, name: str) -> Design:
        """Whatever used the layer takes its input instead."""
        node = self.node(name)
        assert node is not None
        if (source := next((each for each in node.input if each in self.before(name)), None)) is None:
            raise error("bad-argument", "this layer has no input to put in its place")
        nodes = tuple(each for each in self._rewired(name, source) if each.output[0] != name)
        return self._changed(nodes=nodes, outputs=tuple(source if each == name else each for each in self.outputs))

    def can_rewrite(self, name: str) -> bool:
        node = self.node(name)
        return bool(
            node
            and self.examples
            and name in self.faults
            and (node.op_type in RULES or name not in varying(self.model))
        )

    def rewritten(self, name: str) -> Design:
        """One layer, as table operators or as a weight, checked as any conversion is."""
        node, moving, prefix = self.node(name), varying(self.model), self._unused("table")
        assert node is not None
        nodes, weights = [], {each: self.examples[each] for each in node.output}
        if name in moving:
            sources = [each for each in dict.fromkeys(node.input) if each in moving]
            constants = {each: self.examples[each] for each in node.input if each and each not in moving}
            alone = Design(
                {each: self.examples[each] for each in sources}, tuple(node.output), (node,), constants, self.opset
            )
            part = Design.of(convert_model(alone.model, opset=min(max(self.opset, 9), 21)).model)
            names = dict(zip([*part.inputs, *part.outputs], [*sources, *node.output], strict=True))
            for each in part.nodes:
                each.name = f"{prefix}.{each.name}"
                for listed in (each.input, each.output):
                    listed[:] = [names.get(tensor, f"{prefix}.{tensor}") for tensor in listed]
            nodes, weights = list(part.nodes), {f"{prefix}.{key}": value for key, value in part.weights.items()}
        spliced = tuple(new for each in self.nodes for new in (nodes if each is node else [each]))
        return replace(self, nodes=spliced, weights=self.weights | weights)

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of inputs and outputs."""
        return sum(x.size for x in self.inputs.values()), sum(
            math.prod(self.shapes.get(name, (0,))) for name in self.outputs
        )
