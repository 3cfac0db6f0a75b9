"""What every ONNX model goes through before it is used. A model that needs nothing is returned as it is."""

from dataclasses import replace

from vnnkit.converters.repair import scikit
from vnnkit.converters.repair.editing import nodes_to_run, with_outputs
from vnnkit.converters.repair.old_opsets import upgraded
from vnnkit.converters.repair.outputs import cut_at
from vnnkit.converters.source import OLDEST_OPSET
from vnnkit.diagnostics import Finding
from vnnkit.model.model import Model


def runnable(model: Model, output_tensor: str | None = None) -> Model:
    """The model as onnxruntime can run it, with tensors as its outputs, or with `output_tensor` as the only one."""
    outputs, given = [port.name for port in model.outputs], model
    if model.opset < OLDEST_OPSET and any(node.domain in ("", "ai.onnx") for node in model.proto.graph.node):
        message = f"opset {model.opset} is older than onnxruntime implements, so the model was read as opset 7"
        model = upgraded(replace(model, findings=(*model.findings, Finding("old-opset", message, model.name))))
    if any(node.op_type == "ZipMap" for node in model.proto.graph.node):
        model = scikit.without_zip_maps(model)
    if output_tensor is not None:
        return cut_at(model, output_tensor)
    if model is not given or _has_unneeded_foreign_nodes(model):
        return with_outputs(model, outputs)
    return model


def standard(model: Model) -> Model:
    """With standard operators in place of scikit-learn's."""
    if all(node.domain != scikit.DOMAIN for node in model.proto.graph.node):
        return model
    return with_outputs(scikit.in_standard_operators(model), [port.name for port in model.outputs])


def _has_unneeded_foreign_nodes(model: Model) -> bool:
    """onnxruntime refuses a whole model for one operator that it does not know, even if nothing reads its result."""
    if all(node.domain in ("", "ai.onnx") for node in model.proto.graph.node):
        return False
    return len(nodes_to_run(model, [port.name for port in model.outputs])) < len(model.proto.graph.node)
