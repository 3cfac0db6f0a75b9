"""PyTorch modules, traced by PyTorch's own exporter."""

import copy
import io
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import torch

from vnnkit.converters.formats.torch_files import Loaded, from_program, load_file
from vnnkit.converters.source import Reading, Source, blaming, with_weights
from vnnkit.diagnostics import error
from vnnkit.model.model import Array, Model

_OPSET = 20
_LEAKS = {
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
}


def read(subject: Any, reading: Reading) -> Source:
    name = str(subject) if isinstance(subject, Path) else f"<{type(subject).__name__}>"
    with warnings.catch_warnings(action="ignore"), blaming("PyTorch cannot load this model", name):
        loaded = load_file(subject, reading) if isinstance(subject, Path) else _live(subject, reading, name)
        return torch_source(loaded.module.cpu().eval(), loaded.description, _shapes(loaded, reading, name), name)


def _live(subject: Any, reading: Reading, name: str) -> Loaded:
    if isinstance(subject, torch.export.ExportedProgram):
        return from_program(subject)
    if not isinstance(subject, torch.nn.Module):
        raise error("bad-argument", "this is not a module", name)
    # The copy shares the parameters, which evaluating never changes.
    shared = {id(each): each for each in subject.parameters() if each.device.type == "cpu"}
    shared |= {
        id(each): each.detach()
        for module in subject.modules()
        for each in vars(module).values()
        if torch.is_tensor(each)
    }
    return Loaded(copy.deepcopy(subject, shared), "a PyTorch module")


def _dtype(module: Any) -> Any:
    return next((each.dtype for each in module.parameters() if each.is_floating_point()), torch.float32)


def _shapes(loaded: Loaded, reading: Reading, name: str) -> list[tuple[int, ...]]:
    """The given shape, or else one that the file records or a first dense layer implies."""
    first = next((each for each in loaded.module.parameters() if each.ndim > 1), None)
    guesses = [_least_batch(loaded)] if loaded.shapes else []
    guesses += [[(1, first.shape[1])]] if first is not None and first.ndim == 2 else []
    if (given := reading.input_shape) is not None:
        guesses = [[(1, *given)], [given]][
            :: -1 if given[0] == 1 and (len(given) != 3 or first is None or first.ndim != 4) else 1
        ]
    faults = []
    for shapes in guesses:
        try:
            with torch.no_grad():
                loaded.module.forward(*(torch.zeros(shape, dtype=_dtype(loaded.module)) for shape in shapes))
            return shapes
        except Exception as fault:  # A module's own code may raise anything.
            faults.append(fault)
    if given is not None:
        with blaming(f"the model does not run on an input of the shape {list(given)}", name):
            raise faults[0]
    raise error(
        "bad-model", "the shape of the input cannot be inferred", name, hint="give --input-shape, such as 1,3,32,32"
    )


def _least_batch(loaded: Loaded) -> list[tuple[int, ...]]:
    """A trace may have its batch size built in, so one sample alone must give what it gives in a batch."""
    generator, module = torch.Generator().manual_seed(0), loaded.module
    batch = [torch.randn(shape, dtype=_dtype(module), generator=generator) for shape in loaded.shapes]
    with torch.no_grad(), suppress(RuntimeError, IndexError, ValueError):
        alone = [each[:1] if each.ndim > 1 else each for each in batch]
        pairs = zip(_tensors(module.forward(*alone)), _tensors(module.forward(*batch)), strict=True)
        if all(one.shape == all_[:1].shape and torch.allclose(one, all_[:1], 1e-3, 1e-5) for one, all_ in pairs):
            return [tuple(each.shape) for each in alone]
    return list(loaded.shapes)


def _tensors(value: Any) -> list[Any]:
    if isinstance(value, dict):
        value = list(value.values())
    return (
        [each for part in value for each in _tensors(part)]
        if isinstance(value, list | tuple)
        else [value] * torch.is_tensor(value)
    )


def torch_source(module: Any, description: str, shapes: Sequence[tuple[int, ...]], name: str) -> Source:
    dtype = torch.zeros((), dtype=_dtype(module)).numpy().dtype

    def run(inputs: Sequence[Array]) -> list[Array]:
        with torch.no_grad(), torch.jit.optimized_execution(False), blaming("PyTorch cannot run this model", name):
            return [each.numpy().copy() for each in _tensors(module(*map(torch.tensor, inputs)))]

    return Source(description, shapes, [dtype] * len(shapes), run, lambda: _export(module, shapes, name))


class _Watch(torch.overrides.TorchFunctionMode):
    """A trace follows one path, so Python must never see a value that depends on the input."""

    def __init__(self, inputs: Sequence[Any], name: str) -> None:
        super().__init__()
        self._varying, self._name = {id(each): each for each in inputs}, name

    def __torch_function__(self, function: Callable[..., Any], _: Any, arguments: Any = (), options: Any = None) -> Any:
        varies = any(id(each) in self._varying for each in _tensors([arguments, options or {}]))
        called = getattr(function, "__name__", "")
        if varies and called in _LEAKS:
            raise error(
                "unconvertible",
                f"the model's Python code looks at the values of its input, through `{called}`",
                self._name,
            )
        result = function(*arguments, **(options or {}))
        if varies:
            self._varying |= {
                id(each): each for each in _tensors([result, arguments[:1] if called == "__setitem__" else []])
            }
        return result


def _export(module: Any, shapes: Sequence[tuple[int, ...]], name: str) -> Model:
    """The weights stay outside the exported graph, where they are not copied."""
    inputs, stream = tuple(torch.zeros(shape, dtype=_dtype(module)) for shape in shapes), io.BytesIO()
    names = [f"vnnkit input {place}" for place in range(len(shapes))]
    with (
        torch.no_grad(),
        warnings.catch_warnings(action="ignore"),
        blaming("PyTorch cannot export this model", name, code="unconvertible"),
    ):
        with _Watch(inputs, name):
            module(*inputs)
        options = {"dynamo": False, "export_params": False, "do_constant_folding": False, "opset_version": _OPSET}
        torch.onnx.export(module, tuple(each.clone() for each in inputs), stream, input_names=names, **options)
        proto, state = onnx.ModelProto.FromString(stream.getvalue()), module.state_dict()
        listed = [value.name for value in proto.graph.input]
        if not set(names) <= set(listed):
            raise error("unconvertible", "the outputs do not depend on every input", name)
        return with_weights(
            proto, name, {key: np.asarray(state[key].numpy(), order="C") for key in listed if key not in names}
        )
