"""A PyTorch module as ONNX, by either of PyTorch's exporters.

The one that traces through TorchScript comes first, since it starts in a fraction of the time. It is deprecated and
lacks some operators, so wherever it fails, the one built on `torch.export` takes over.
"""

import io
import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout
from typing import Any
from unittest.mock import patch

import numpy as np
import onnx
import torch

from vnnkit.converters.source import blaming, with_weights
from vnnkit.diagnostics import error, need
from vnnkit.model.model import Model

_OPSET = 20
# Through these, Python gets to see a tensor's values.
_LEAKS = (
    "__bool__",
    "__int__",
    "__float__",
    "__index__",
    "__array__",
    "item",
    "tolist",
    "numpy",
    "equal",
    "allclose",
    "is_nonzero",
)


def tensors_in(value: Any) -> list[Any]:
    """Those of nested lists, tuples and dictionaries, in order."""
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list | tuple):
        return [each for part in value for each in tensors_in(part)]
    return [value] if torch.is_tensor(value) else []


def export(module: Any, inputs: Sequence[Any], name: str) -> Model:
    names = [f"vnnkit input {place}" for place in range(len(inputs))]
    with _exporting(), blaming("PyTorch cannot export this model", name, code="unconvertible"):
        with _Watch(inputs, name):
            module(*inputs)
        try:
            model = _by_tracing(module, inputs, names, name)
        except Exception:  # The exporter raises anything, and may be gone altogether.
            if isinstance(module, torch.jit.ScriptModule):
                raise
            model = _by_torch_export(module, inputs, names, name)
    if len(model.inputs) != len(inputs):
        raise error("unconvertible", "the outputs do not depend on every input", name)
    return model


def _by_tracing(module: Any, inputs: Sequence[Any], names: list[str], name: str) -> Model:
    """The weights stay outside the exported graph, where they are not copied."""
    stream, state = io.BytesIO(), module.state_dict()
    options = {"export_params": False, "do_constant_folding": False, "opset_version": _OPSET}
    # On a failure it prints the whole graph to stdout, from C++, and no setting stops that.
    with patch.object(torch._C, "_jit_onnx_log", create=True):
        torch.onnx.export(module, _copies(inputs), stream, input_names=names, dynamo=False, **options)
    proto = onnx.ModelProto.FromString(stream.getvalue())
    weights = [port.name for port in proto.graph.input if port.name not in names]
    return with_weights(proto, name, {key: np.asarray(state[key].numpy(), order="C") for key in weights})


def _by_torch_export(module: Any, inputs: Sequence[Any], names: list[str], name: str) -> Model:
    need("onnxscript", "torch")
    # Its optimiser would merge layers by rules that nobody here has checked.
    options = {"optimize": False, "verbose": False, "opset_version": _OPSET}
    try:
        with redirect_stdout(io.StringIO()), redirect_stderr(io.StringIO()):
            program = torch.onnx.export(module, _copies(inputs), input_names=names, dynamo=True, **options)
    except torch.onnx.OnnxExporterError as fault:
        # The exporter's own message is a page on how to report it.
        cause: BaseException = fault
        while cause.__cause__ is not None:
            cause = cause.__cause__
        raise RuntimeError(str(cause)) from None
    # A buffer may be named as a node is, such as `mean`.
    need("onnx_ir.passes.common", "torch").NameFixPass()(program.model)
    return with_weights(program.model_proto, name)


def _copies(inputs: Sequence[Any]) -> tuple[Any, ...]:
    """A module may change its inputs in place."""
    return tuple(each.clone() for each in inputs)


@contextmanager
def _exporting() -> Iterator[None]:
    """Quietly, and without the fused kernel for attention, which has no ONNX form."""
    was_fused, silenced = torch.backends.mha.get_fastpath_enabled(), logging.root.manager.disable
    torch.backends.mha.set_fastpath_enabled(False)
    logging.disable(logging.ERROR)
    try:
        with torch.no_grad(), warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(silenced)
        torch.backends.mha.set_fastpath_enabled(was_fused)


class _Watch(torch.overrides.TorchFunctionMode):
    """A trace follows one path, so Python must never see a value that depends on the input."""

    def __init__(self, inputs: Sequence[Any], name: str) -> None:
        super().__init__()
        self._varying, self._name = {id(each): each for each in inputs}, name

    def __torch_function__(self, function: Callable[..., Any], _: Any, arguments: Any = (), options: Any = None) -> Any:
        varies = any(id(each) in self._varying for each in tensors_in([arguments, options or {}]))
        called = getattr(function, "__name__", "")
        if varies and called in _LEAKS:
            message = f"the model's Python code looks at the values of its input, through `{called}`"
            raise error("unconvertible", message, self._name)
        result = function(*arguments, **(options or {}))
        if varies:
            written = arguments[0] if called == "__setitem__" else result
            self._varying |= {id(each): each for each in tensors_in(written)}
        return result
