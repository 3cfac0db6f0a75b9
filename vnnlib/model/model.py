"""A model's interface, and running it on onnxruntime's CPU provider."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, numpy_helper

from vnnkit import spec
from vnnkit.diagnostics import Finding, VnnkitError, error, past_limit, tolerate
from vnnkit.files import PathLike
from vnnkit.memory import reserve
from vnnkit.model.load import load_proto, stored_tensors
from vnnkit.stopping import checkpoint

Array = NDArray[Any]

_FLOAT_TYPES = (TensorProto.FLOAT16, TensorProto.FLOAT, TensorProto.DOUBLE)
# Operators whose float operands must all have one type.
_SAME_TYPE = {"Add", "Sub", "Mul", "Div", "MatMul", "Gemm", "Conv", "Concat", "BatchNormalization", "PRelu"}
# A tensor with more elements than this is not a shape, nor a list of pads or axes.
_LONGEST_SHAPE = 32
# While a session opens, the weights exist serialised, parsed, and packed for the kernels.
_SESSION_COPIES = 3
_RUNTIME_PREAMBLE = re.compile(
    r"\[ONNXRuntimeError\] : \d+ : \w+ : |\S*/\S+\.(?:cc|h):\d+ (?:[^(]*\(.*?\)(?: const)? )?"
)


@dataclass(frozen=True)
class Port:
    """An input or output. A dynamic axis has the size None, and an unknown rank the shape None."""

    name: str
    element_type: int
    shape: tuple[int | None, ...] | None

    @staticmethod
    def of(value: onnx.ValueInfoProto) -> Port:
        tensor = value.type.tensor_type
        shape = tuple(axis.dim_value if axis.dim_value > 0 else None for axis in tensor.shape.dim)
        return Port(value.name, tensor.elem_type, shape if tensor.HasField("shape") else None)

    @property
    def dtype(self) -> np.dtype[Any]:
        return onnx.helper.tensor_dtype_to_np_dtype(self.element_type)

    @property
    def least_shape(self) -> tuple[int, ...]:
        """With 1 for each dynamic axis."""
        shape = tuple(size or 1 for size in self.shape or ())
        if math.prod(shape) > spec.limit("elements"):
            raise error("limit", f"`{self.name}` is {spec.limit_message('elements')}")
        return shape


@dataclass(eq=False)
class Model:
    """`findings` are the faults that loading has mended in memory.

    `fed` has weights that the graph lists as inputs, and that are passed at each run, so that nothing copies them.
    """

    proto: onnx.ModelProto = field(repr=False)
    name: str
    findings: tuple[Finding, ...] = ()
    fed: Mapping[str, Array] = field(default_factory=dict, repr=False)
    _sessions: dict[tuple[str, ...], Any] = field(default_factory=dict, repr=False)

    @cached_property
    def initializers(self) -> dict[str, TensorProto]:
        return {tensor.name: tensor for tensor in self.proto.graph.initializer}

    @cached_property
    def listed_inputs(self) -> list[Port]:
        return [Port.of(value) for value in self.proto.graph.input]

    @cached_property
    def inputs(self) -> list[Port]:
        """Without the weights that old exporters list as inputs."""
        return [port for port in self.listed_inputs if port.name not in self.initializers and port.name not in self.fed]

    @cached_property
    def outputs(self) -> list[Port]:
        return [Port.of(value) for value in self.proto.graph.output]

    @cached_property
    def node_outputs(self) -> set[str]:
        return {name for node in self.proto.graph.node for name in node.output if name}

    @cached_property
    def opset(self) -> int:
        return max((entry.version for entry in self.proto.opset_import if entry.domain in ("", "ai.onnx")), default=1)

    def opset_of(self, domain: str) -> int:
        if domain in ("", "ai.onnx"):
            return self.opset
        return max((entry.version for entry in self.proto.opset_import if entry.domain == domain), default=1)

    @cached_property
    def weight_faults(self) -> list[Finding]:
        return list(_weight_faults(self))

    @cached_property
    def initializer_bytes(self) -> int:
        """Roughly: four for each weight."""
        return 4 * sum(math.prod(tensor.dims) for tensor in self.initializers.values())

    def session(self, hidden: tuple[str, ...] = ()) -> Any:
        """`hidden` names tensors to expose as further outputs."""
        if hidden not in self._sessions:
            if not self._sessions:
                self._refuse_huge_tensors()
            reserve(_SESSION_COPIES * self.initializer_bytes)
            exposed = onnx.ModelProto()
            exposed.graph.output.extend(onnx.ValueInfoProto(name=name) for name in hidden)
            # Protobuf merges messages that follow one another, which saves a copy of the weights.
            data = self.proto.SerializeToString() + exposed.SerializeToString()
            self._sessions[hidden] = open_session(data, self.name)
        return self._sessions[hidden]

    def _refuse_huge_tensors(self) -> None:
        """onnxruntime would try to allocate them. Shapes are inferred without the weights, which would be copied."""
        graph, make_value = self.proto.graph, onnx.helper.make_tensor_value_info
        small = [tensor for tensor in graph.initializer if math.prod(tensor.dims) <= _LONGEST_SHAPE]
        listed = [
            make_value(t.name, t.data_type, t.dims) for t in graph.initializer if math.prod(t.dims) > _LONGEST_SHAPE
        ]
        listed += [
            make_value(port.name, port.element_type, None if port.shape is None else port.least_shape)
            for port in self.inputs
        ]
        listed += [value for value in graph.input if value.name in self.fed]
        outline = onnx.GraphProto(node=graph.node, input=listed, initializer=small)
        proto = onnx.ModelProto(graph=outline, ir_version=onnx.IR_VERSION, opset_import=self.proto.opset_import)
        # Whatever else is wrong with the model, onnxruntime names it.
        with suppress(onnx.shape_inference.InferenceError, onnx.checker.ValidationError, ValueError):
            for port in map(Port.of, onnx.shape_inference.infer_shapes(proto, data_prop=True).graph.value_info):
                if math.prod(size or 1 for size in port.shape or ()) > spec.limit("weights"):
                    raise error("limit", f"`{port.name}` is {spec.limit_message('weights')}", self.name)

    def run(self, feeds: Mapping[str, Array], names: Sequence[str]) -> list[Array]:
        session = self.session(tuple(sorted(set(names) - {port.name for port in self.outputs})))
        try:
            return [np.asarray(value) for value in session.run(list(names), {**self.fed, **feeds})]
        except Exception as fault:
            raise _refusal("cannot run", fault, self.name) from None

    def only_ports(self) -> tuple[Port, Port]:
        """The input and the output, for jobs that need one of each."""
        if len(self.inputs) != 1 or len(self.outputs) != 1 or not self.inputs[0].element_type:
            message = "this job needs a model with one input tensor and one output"
            raise error("unsupported", message, self.name, hint=self.output_choices())
        return self.inputs[0], self.outputs[0]

    def output_choices(self) -> str | None:
        """A hint, if there are several outputs."""
        listed = ", ".join(f"`{port.name}`" for port in self.outputs)
        return f"--output-tensor chooses among the outputs {listed}" if len(self.outputs) > 1 else None

    def predict(self, sample: Array) -> Array:
        """The only output, at the only input."""
        port, output = self.only_ports()
        return self.run({port.name: sample.astype(port.dtype).reshape(port.least_shape)}, [output.name])[0]

    def trace(self, feeds: Mapping[str, Array]) -> dict[str, Array]:
        """The value of every tensor on these inputs."""
        names = sorted(self.node_outputs)
        stored = {name: numpy_helper.to_array(tensor) for name, tensor in self.initializers.items()}
        return stored | dict(self.fed) | dict(feeds) | dict(zip(names, self.run(feeds, names), strict=False))

    def run_node(self, node: onnx.NodeProto, operands: Sequence[Array | None]) -> list[Array]:
        """What one node of this model makes of other operands."""
        alone = onnx.NodeProto()
        alone.CopyFrom(node)
        alone.input[:] = ["" if operand is None else f"in{place}" for place, operand in enumerate(operands)]
        alone.output[:] = [f"out{place}" for place in range(len(node.output))]
        feeds = {name: np.asarray(o) for name, o in zip(alone.input, operands, strict=True) if o is not None}
        types = {name: onnx.helper.np_dtype_to_tensor_dtype(value.dtype) for name, value in feeds.items()}
        inputs = [onnx.helper.make_tensor_value_info(name, types[name], None) for name in feeds]
        graph = onnx.helper.make_graph([alone], "node", inputs, [onnx.ValueInfoProto(name=n) for n in alone.output])
        proto = onnx.ModelProto(graph=graph, ir_version=self.proto.ir_version, opset_import=self.proto.opset_import)
        return Model(proto, self.name).run(feeds, alone.output)


def open_session(source: bytes | str, name: str, prepack: bool = True) -> Any:
    """On a serialised model, or on a path. Prepacked weights are faster, but take as much memory again."""
    checkpoint()
    options = onnxruntime.SessionOptions()
    options.log_severity_level = 4
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.add_session_config_entry("session.disable_prepacking", str(int(not prepack)))
    try:
        return onnxruntime.InferenceSession(source, options, ["CPUExecutionProvider"], enable_fallback=0)
    except Exception as fault:  # onnxruntime's errors share no narrower base.
        raise _refusal("refuses", fault, name) from None


def _refusal(verb: str, fault: Exception, name: str) -> VnnkitError:
    reason = " ".join(_RUNTIME_PREAMBLE.sub("", str(fault)).split())
    return error("runtime-refusal", f"onnxruntime {verb} this model: {reason}", name)


ModelLike = PathLike | onnx.ModelProto | Model


def open_model(source: ModelLike) -> Model:
    """The model, however faulty, as long as it can be read at all. The caller's object is never changed."""
    if isinstance(source, Model):
        return source
    proto, name = (source, "<model>") if isinstance(source, onnx.ModelProto) else (load_proto(source), str(source))
    return _widened(Model(_densified(proto, name), name))


def load_model(source: ModelLike) -> Model:
    """A model that can be run. `tolerate(model.findings)` gives the warnings."""
    model = open_model(source)
    tolerate(model.weight_faults)
    return model


def _weight_faults(model: Model) -> Iterator[Finding]:
    for name, tensor in stored_tensors(model.proto.graph):
        if tensor.data_type in _FLOAT_TYPES:
            try:
                values = numpy_helper.to_array(tensor)
            except ValueError:
                yield Finding("invalid-onnx", "this tensor's data does not fit its shape", model.name, node=name)
                continue
            if count := int(np.isnan(values).sum()):
                yield Finding("nan-weight", f"this tensor holds NaN, in {count} of its entries", model.name, node=name)


def _densified(proto: onnx.ModelProto, name: str) -> onnx.ModelProto:
    """With sparse initializers as ordinary ones, which is how onnxruntime reads them too."""
    if not proto.graph.sparse_initializer:
        return proto
    dense = onnx.ModelProto()
    dense.CopyFrom(proto)
    del dense.graph.sparse_initializer[:]
    for sparse in proto.graph.sparse_initializer:
        if math.prod(sparse.dims) > spec.limit("weights"):
            raise past_limit("weights", name)
        try:
            onnx.checker.check_sparse_tensor(sparse)
            values, indices = numpy_helper.to_array(sparse.values), numpy_helper.to_array(sparse.indices)
        except (ValueError, TypeError, onnx.checker.ValidationError) as fault:
            raise error("invalid-onnx", f"the sparse tensor `{sparse.values.name}` is faulty: {fault}", name) from None
        array = np.zeros(tuple(sparse.dims), values.dtype)
        # Each index is a flat position, or a row of coordinates.
        array.flat[indices if indices.ndim == 1 else np.ravel_multi_index(tuple(indices.T), array.shape)] = values
        dense.graph.initializer.append(numpy_helper.from_array(array, sparse.values.name))
    return dense


def _widened(model: Model) -> Model:
    """Where inputs of a wide type meet weights of a narrower one, widen the weights, which is exact."""
    graph, types = model.proto.graph, {port.element_type for port in model.inputs}
    if len(types) != 1 or not types <= set(_FLOAT_TYPES) or any(node.op_type == "Cast" for node in graph.node):
        return model
    [wide] = types
    operands = {name for node in graph.node if node.op_type in _SAME_TYPE for name in node.input}
    narrower = _FLOAT_TYPES[: _FLOAT_TYPES.index(wide)]
    narrow = {name for name, t in model.initializers.items() if name in operands and t.data_type in narrower}
    if not narrow or model.weight_faults:
        return model
    proto = onnx.ModelProto()
    proto.CopyFrom(model.proto)
    dtype, before = model.inputs[0].dtype, numpy_helper.to_array(model.initializers[min(narrow)]).dtype
    for tensor in proto.graph.initializer:
        if tensor.name in narrow:
            tensor.CopyFrom(numpy_helper.from_array(numpy_helper.to_array(tensor).astype(dtype), tensor.name))
    for value in (*proto.graph.input, *proto.graph.value_info, *proto.graph.output):
        if value.type.tensor_type.elem_type in narrower:
            value.type.tensor_type.elem_type = wide
    message = f"{dtype} inputs meet {before} weights, which onnxruntime refuses unless the weights are widened"
    return Model(proto, model.name, (Finding("type-clash", message, model.name),))
