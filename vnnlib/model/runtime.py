"""What the installed onnxruntime can run. Every verdict needs it, to replay a witness or to check a lowering."""

from collections.abc import Iterable

import onnx
from onnx import helper
from onnxruntime.capi.onnxruntime_pybind11_state import get_all_opkernel_def

from vnnkit.diagnostics import VnnkitError
from vnnkit.model.model import open_session

_IR_VERSION = 8


def newest_opset(most: int) -> int:
    """The newest that it accepts, up to `most`."""
    return next(filter(_accepts, range(most, 0, -1)))


def _accepts(opset: int) -> bool:
    source, result = (helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, [1]) for name in ("X", "Y"))
    graph = helper.make_graph([helper.make_node("Relu", ["X"], ["Y"])], "probe", [source], [result])
    proto = helper.make_model(graph, ir_version=_IR_VERSION, opset_imports=[helper.make_opsetid("", opset)])
    try:
        open_session(proto.SerializeToString(), "<probe>")
    except VnnkitError:
        return False
    return True


def runnable(operators: Iterable[str]) -> list[str]:
    """Those that have a kernel for the CPU, or that ONNX defines by other operators. A Constant needs neither."""
    known = {kernel.op_name for kernel in get_all_opkernel_def() if kernel.provider == "CPUExecutionProvider"}
    for schema in onnx.defs.get_all_schemas():
        if schema.has_function or schema.has_context_dependent_function:  # type: ignore[attr-defined]
            known.add(schema.name)
    return [name for name in operators if name in known or name == "Constant"]
