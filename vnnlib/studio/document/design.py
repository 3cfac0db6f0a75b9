"""A network under edit. Each edit gives a new design, which shares the weights that it leaves alone."""

from __future__ import annotations

import itertools
import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from vnnkit import spec
from vnnkit.diagnostics import error
from vnnkit.model.constants import with_constants_stored
from vnnkit.model.model import Array, Model, Port
from vnnkit.studio.document import layers
from vnnkit.studio.document.assembly import Axes, Parts, axes_of, model_of, port_with, try_running
from vnnkit.studio.document.shapes import inferred_results, static_shape
from vnnkit.studio.document.weights import Shape, check_size, data_operand, needs

OWN_WEIGHTS = ""


class TrainedLayer(NamedTuple):
    """A layer as it was when its weights were opened or trained."""

    node: onnx.NodeProto
    entering: Shape | None


@dataclass(frozen=True, eq=False)
class NetworkDesign(Parts):
    """A layer goes by the name of its first result. Its trained weights return whenever they fit again."""

    trained_layers: Mapping[str, TrainedLayer] = field(default_factory=dict)

    @staticmethod
    def blank() -> NetworkDesign:
        port = helper.make_tensor_value_info("X", TensorProto.FLOAT, (1, 3))
        graph = helper.make_graph([], "network", [port], [port])
        opsets = [helper.make_opsetid("", 13)]
        frame = helper.make_model_gen_version(graph, opset_imports=opsets, producer_name="vnnkit")
        return NetworkDesign(frame, {"X": port}, ("X",))

    @staticmethod
    def of(proto: onnx.ModelProto) -> NetworkDesign:
        """Constants become weights of the layers that use them."""
        proto = with_constants_stored(proto)
        graph = proto.graph
        weights = {tensor.name: tensor for tensor in graph.initializer}
        inputs = {value.name: value for value in graph.input if value.name not in weights}
        if not inputs or not all(Port.of(value).element_type for value in inputs.values()):
            raise error("bad-model", "this model has no input, or one that is not a tensor")
        if not all(node.output and node.output[0] for node in graph.node):
            raise error("bad-model", "this model has a node without a result")
        frame = onnx.ModelProto()
        frame.CopyFrom(proto)
        del frame.graph.node[:], frame.graph.initializer[:]
        design = NetworkDesign(
            frame, inputs, tuple(value.name for value in graph.output), tuple(graph.node), weights, weights
        )
        known, trained_layers = design._input_types(), {}
        for node in design.nodes:
            source = known.get(data_operand(node, weights))
            trained_layers[node.output[0]] = TrainedLayer(node, source and static_shape(source))
            known |= inferred_results(node, known, weights, design.opset)
        return replace(design, trained_layers=trained_layers)

    @property
    def opset(self) -> int:
        return Model(self.frame, "").opset

    @property
    def element_type(self) -> int:
        """Of new weights."""
        types = [Port.of(value).element_type for value in self.inputs.values()]
        types += [tensor.data_type for tensor in self.weights.values()]
        return next((each for each in types if _is_float(each)), TensorProto.FLOAT)

    def axes(self, name: str) -> Axes:
        """Of an input. An axis of any size has a name."""
        return axes_of(self.inputs[name])

    @property
    def shapes(self) -> dict[str, Shape]:
        """Of each tensor up to the first faults, with 1 for an axis of any size."""
        return try_running(self).shapes

    @property
    def examples(self) -> dict[str, Array]:
        return try_running(self).examples

    @property
    def faults(self) -> dict[str, str]:
        """By layer: why it does not run."""
        return try_running(self).faults

    @property
    def sizes(self) -> tuple[int, int]:
        """The numbers of inputs and outputs. An output behind a fault counts for none."""
        inputs, outputs = (
            sum(math.prod(self.shapes.get(name, (0,))) for name in names) for names in (self.inputs, self.outputs)
        )
        return inputs, outputs

    @property
    def foreign(self) -> list[str]:
        """The layers that are outside the VNN-LIB table."""
        table = spec.table_operators()
        return [n.output[0] for n in self.nodes if n.op_type not in table or n.domain not in ("", "ai.onnx")]

    @property
    def untrained(self) -> list[str]:
        """The layers with weights that were neither opened nor trained."""
        new = {n for n, t in self.weights.items() if t is not self.trained.get(n) and _is_float(t.data_type)}
        return [n.output[0] for n in self.nodes if n.op_type not in layers.OPERAND and new.intersection(n.input)]

    @property
    def labels(self) -> dict[str, str]:
        """What the page calls each input and layer, such as `Gemm 2`."""
        labels, counts = {name: f"Input {name}" for name in self.inputs}, Counter[str]()
        for node in self.nodes:
            counts[node.op_type] += 1
            labels[node.output[0]] = f"{node.op_type} {counts[node.op_type]}"
        return labels

    @property
    def model(self) -> Model:
        """The network as it is saved. Raises, with the layer to mend, unless it runs."""
        if not self.nodes:
            raise error("bad-model", "the network has no layer yet")
        for name, fault in self.faults.items():
            raise error("bad-model", f"mend {self.labels[name]} first. {fault}")
        return model_of(self)

    def node(self, name: str) -> onnx.NodeProto:
        if (found := next((node for node in self.nodes if node.output[0] == name), None)) is None:
            raise error("bad-argument", "this layer is gone")
        return found

    def before(self, name: str) -> list[str]:
        """The tensors that a layer can take."""
        earlier = itertools.takewhile(lambda node: node.output[0] != name, self.nodes)
        return [*self.inputs, *(node.output[0] for node in earlier)]

    def source_of(self, name: str) -> str:
        """The input or layer that this layer follows."""
        operand = data_operand(self.node(name), self.weights)
        return next((node.output[0] for node in self.nodes if operand in node.output), operand)

    def settings(self, name: str) -> dict[str, Any]:
        return layers.settings_of(self.node(name), self.weights, self.opset)

    def partner(self, name: str) -> str | None:
        """What a layer joins its input with: a tensor, or its own weights. None if it joins nothing."""
        node = self.node(name)
        if node.op_type not in layers.JOINS or len(node.input) != 2 or node.input[0] in self.weights:
            return None
        return OWN_WEIGHTS if node.input[1] in self.weights else node.input[1]

    def unused_name(self, stem: str) -> str:
        names = [*self.inputs, *self.weights, *self.trained, *self.trained_layers]
        names += [name for node in self.nodes for name in (node.name, *node.output)]
        taken = {name.partition(".")[0] for name in names}
        return next(name for number in itertools.count(1) if (name := f"{stem}{number}") not in taken)

    def with_input_axes(self, name: str, axes: Axes) -> NetworkDesign:
        check_size([size for size in axes if isinstance(size, int)])
        [opened] = [value for value in self.frame.graph.input if value.name == name]
        port = opened if axes_of(opened) == axes else port_with(name, Port.of(opened).element_type, axes)
        return replace(self, inputs={**self.inputs, name: port})._fitted()

    def added(self, kind: str, after: str) -> tuple[NetworkDesign, str]:
        """The design and the new layer, which takes over all that used the tensor `after`."""
        if after not in self.shapes:
            raise error("bad-argument", "mend the marked layer before adding another after it")
        name = self.unused_name(kind.lower())
        new = layers.new_layer(kind, name, after, self.shapes[after], self.element_type, self.opset)
        rewired = self._rewired(after, name)
        place = 0 if after in self.inputs else len(self.before(after)) - len(self.inputs) + 1
        nodes = (*rewired.nodes[:place], new.node, *rewired.nodes[place:])
        return replace(rewired, nodes=nodes, weights={**self.weights, **new.weights})._fitted(), name

    def without(self, name: str) -> NetworkDesign:
        """Whatever used the layer takes its input instead."""
        node, uses = self.node(name), self.uses()
        source = data_operand(node, self.weights)
        if not source or any(uses[result] for result in node.output[1:]):
            raise error("bad-argument", "nothing could take this layer's place")
        nodes = tuple(each for each in self.nodes if each is not node)
        return replace(self, nodes=nodes)._rewired(name, source)._fitted()

    def with_setting(self, name: str, key: str, text: str) -> NetworkDesign:
        node, settings = self.node(name), self.settings(name)
        if key not in settings:
            raise error("bad-argument", "this layer has no such setting any more")
        value = layers.parse_setting(key, text, settings[key])
        if value == settings[key]:
            return self
        if key == layers.WIDTH:
            if data_operand(node, self.weights) not in self.shapes:
                raise error("bad-argument", "mend the marked layer before this one first")
            return self._fitted({name: value})
        if key == layers.OPERAND.get(node.op_type) and len(node.input) > 1:
            operand = self._name_for_new(node.input[1])
            values = np.array(value, helper.tensor_dtype_to_np_dtype(self.weights[node.input[1]].data_type))
            return self._with_weight(name, 1, operand, numpy_helper.from_array(values, operand))._fitted()
        return self._with_node(layers.with_attribute(node, key, value))._fitted()

    def with_partner(self, name: str, partner: str) -> NetworkDesign:
        node, weights = self.node(name), dict(self.weights)
        if partner == self.partner(name):
            return self
        if partner == OWN_WEIGHTS:
            opened = self.trained_layers[name].node.input if name in self.trained_layers else ()
            partner = next((each for each in opened if each in self.trained), f"{name}.1")
            shape = self.shapes.get(node.input[0], ()) if node.op_type == "Concat" else (0,)
            zeros = np.zeros(shape, helper.tensor_dtype_to_np_dtype(self.element_type))
            weights[partner] = self.trained.get(partner, numpy_helper.from_array(zeros, partner))
        elif partner not in self.before(name):
            raise error("bad-argument", "a layer can only be joined with one before it")
        joined = layers.with_operands(node, [node.input[0], partner])
        return replace(self._with_node(joined), weights=weights)._fitted()

    def _with_node(self, node: onnx.NodeProto) -> NetworkDesign:
        return replace(self, nodes=tuple(node if each.output == node.output else each for each in self.nodes))

    def _rewired(self, old: str, new: str) -> NetworkDesign:
        def renamed(names: Sequence[str]) -> list[str]:
            return [new if name == old else name for name in names]

        nodes = (layers.with_operands(node, renamed(node.input)) if old in node.input else node for node in self.nodes)
        return replace(self, nodes=tuple(nodes), outputs=tuple(dict.fromkeys(renamed(self.outputs))))

    def _with_weight(self, name: str, place: int, operand: str, value: TensorProto) -> NetworkDesign:
        operands = list(self.node(name).input)
        operands[place] = operand
        node = layers.with_operands(self.node(name), operands)
        return replace(self._with_node(node), weights={**self.weights, operand: value})

    def _name_for_new(self, operand: str) -> str:
        """For another value of a layer's operand. A weight that layers share, or did, is never replaced."""
        opened = sum(list(layer.node.input).count(operand) for layer in self.trained_layers.values())
        return self.unused_name("weights") if max(opened, self.uses()[operand]) > 1 else operand

    def _trained_operand(self, node: onnx.NodeProto, place: int) -> TensorProto | None:
        opened = self.trained_layers.get(node.output[0])
        operands = opened.node.input if opened is not None else node.input
        return self.trained.get(operands[place]) if place < len(operands) else None

    def _input_types(self) -> dict[str, onnx.ValueInfoProto]:
        ports = map(Port.of, self.inputs.values())
        return {port.name: port_with(port.name, port.element_type, port.least_shape) for port in ports}

    def _fitted(self, widths: Mapping[str, int] | None = None) -> NetworkDesign:
        """With weights that fit each layer's input: the trained ones, else the present ones, else new ones."""
        design, known = self, self._input_types()
        for node in self.nodes:
            name, source = node.output[0], known.get(data_operand(node, self.weights))
            if source is not None and (entering := static_shape(source)) is not None:
                design = design._layer_fitted(node, entering, (widths or {}).get(name))
            known |= inferred_results(design.node(name), known, design.weights, self.opset)
        return design

    def _layer_fitted(self, node: onnx.NodeProto, entering: Shape, width: int | None) -> NetworkDesign:
        design, name = self, node.output[0]
        wanted = needs(node, entering, self.weights, width)
        trained = {place: found for place in wanted if (found := self._trained_operand(node, place)) is not None}
        # A layer that is as it was trained takes all those weights, whatever broadcasting its bias relies on.
        if not any(need.fan_in for need in wanted.values()):
            is_as_trained = name in self.trained_layers and self.trained_layers[name].entering == entering
        else:
            is_as_trained = any(wanted[place].fan_in and wanted[place].is_met_by(trained[place]) for place in trained)
        for place, need in wanted.items():
            present = self.weights[node.input[place]]
            if place in trained and (is_as_trained or need.is_met_by(trained[place])):
                if present is not trained[place]:
                    design = design._with_weight(name, place, trained[place].name, trained[place])
            elif not need.is_met_by(present):
                operand = design._name_for_new(node.input[place])
                design = design._with_weight(name, place, operand, need.fresh(operand, present.data_type))
        return design


def _is_float(element_type: int) -> bool:
    return element_type in (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
