"""Changes to a graph before its nodes are rewritten one by one. Each checks all that it assumes."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
import onnx
from onnx.helper import make_node

from vnnkit import spec
from vnnkit.converters.repair.editing import with_nodes, with_outputs
from vnnkit.converters.rewrite.lrn import with_lrn
from vnnkit.diagnostics import past_limit
from vnnkit.model.attributes import attributes_of
from vnnkit.model.load import all_nodes
from vnnkit.model.model import Array, Model
from vnnkit.model.walk import is_pure, needed_nodes

SHAPE_READERS = ("Shape", "Size")
# For each operator whose result's shape may follow the values of its operands, the first place of such an operand.
_SHAPED_BY_VALUES = {
    **dict.fromkeys(["BlackmanWindow", "ConstantOfShape", "HammingWindow", "HannWindow", "MelWeightMatrix"], 0),
    **dict.fromkeys(["ImageDecoder", "NonMaxSuppression", "NonZero", "Range", "StringSplit", "Unique"], 0),
    **dict.fromkeys(["AffineGrid", "CenterCropPad", "Col2Im", "Compress", "DFT", "Expand", "MaxUnpool"], 1),
    **dict.fromkeys(["OneHot", "Pad", "Reshape", "Resize", "STFT", "SequenceAt", "Slice", "Split"], 1),
    **dict.fromkeys(["SequenceErase", "SequenceInsert", "SplitToSequence", "Squeeze", "Tile", "TopK"], 1),
    **dict.fromkeys(["Unsqueeze", "Upsample", "ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceLogSumExp"], 1),
    **dict.fromkeys(["ReduceMax", "ReduceMean", "ReduceMin", "ReduceProd", "ReduceSum", "ReduceSumSquare"], 1),
}


def prepared(model: Model, shapes: Sequence[tuple[int, ...]]) -> tuple[Model, dict[str, Array]]:
    """The model after all these changes, and the value of each of its tensors on zeros of these shapes."""
    if max(math.prod(shape) for shape in shapes) > spec.limit("elements"):
        raise past_limit("elements", model.name)
    feeds = {port.name: np.zeros(shape, port.dtype) for port, shape in zip(model.inputs, shapes, strict=True)}
    outputs = [port.name for port in model.outputs]
    while True:
        model = with_outputs(model, outputs)
        examples = model.trace(feeds)
        model = with_outputs(_with_shapes_fixed(model, examples), outputs)
        if (taken := _with_branch_taken(model, examples)) is None:
            return with_lrn(model, examples), examples
        model = taken


def _with_shapes_fixed(model: Model, examples: Mapping[str, Array]) -> Model:
    """Shapes and types that are the same on all inputs become constants, so what was measured may not be needed."""
    moving, unsteady = {port.name for port in model.inputs}, set[str]()
    nodes = []
    for node in model.proto.graph.node:
        if node.op_type in SHAPE_READERS and is_pure(node) and node.input[0] not in unsteady:
            value = onnx.numpy_helper.from_array(examples[node.output[0]])
            nodes.append(make_node("Constant", [], node.output, node.name, value=value))
            continue
        if node.op_type == "CastLike":
            element_type = onnx.helper.np_dtype_to_tensor_dtype(examples[node.output[0]].dtype)
            node = make_node("Cast", node.input[:1], node.output, node.name, to=element_type)
        nodes.append(node)
        shaping = node.input[_SHAPED_BY_VALUES[node.op_type] :] if node.op_type in _SHAPED_BY_VALUES else ()
        is_opaque = not is_pure(node) and not node.op_type.startswith("Random")
        if is_opaque or unsteady.intersection(node.input) or moving.intersection(shaping):
            unsteady.update(filter(None, node.output))
        if not is_pure(node) or moving.intersection(node.input):
            moving.update(filter(None, node.output))
    return with_nodes(model, nodes)


def _with_branch_taken(model: Model, examples: Mapping[str, Array]) -> Model | None:
    """With the first `If` whose condition is constant replaced by its branch, or None if there is none."""
    nodes = list(model.proto.graph.node)
    at = next(
        (at for at, node in enumerate(nodes) if node.op_type == "If" and _is_constant(node.input[0], model)), None
    )
    if at is None:
        return None
    node, branch = nodes[at], onnx.GraphProto()
    branch.CopyFrom(attributes_of(node)["then_branch" if examples[node.input[0]].all() else "else_branch"])
    # The branches of two nodes may use the same names.
    own = [name for inner in branch.node for name in inner.output if name] + [t.name for t in branch.initializer]
    renamed = {name: f"{node.output[0]}/{name}" for name in own}
    for inner in all_nodes(branch):
        for listed in (inner.input, inner.output):
            listed[:] = [renamed.get(name, name) for name in listed]
    for inner in branch.node:
        inner.name = inner.name and f"{node.output[0]}/{inner.name}"
    for tensor in branch.initializer:
        tensor.name = renamed[tensor.name]
    results = zip((renamed.get(port.name, port.name) for port in branch.output), node.output, strict=True)
    nodes[at : at + 1] = [*branch.node, *(make_node("Identity", [inner], [outer]) for inner, outer in results)]
    return with_nodes(model, nodes, branch.initializer)


def _is_constant(name: str, model: Model) -> bool:
    nodes = needed_nodes(model, [name])
    read = {name, *(operand for node in nodes for operand in node.input)}
    return all(map(is_pure, nodes)) and read.isdisjoint(port.name for port in model.inputs)
