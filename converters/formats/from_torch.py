"""PyTorch modules, from files or live, as sources."""

import copy
import inspect
import warnings
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch

from vnnkit.converters.formats.torch_export import export, tensors_in
from vnnkit.converters.formats.torch_files import Loaded, from_program, load_file
from vnnkit.converters.source import SHAPE_HINT, Reading, Source, blaming
from vnnkit.diagnostics import error
from vnnkit.model.model import Array, Model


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


def _zeros(module: Any, shapes: Sequence[tuple[int, ...]]) -> list[Any]:
    return [torch.zeros(shape, dtype=_dtype(module)) for shape in shapes]


def _shapes(loaded: Loaded, reading: Reading, name: str) -> list[tuple[int, ...]]:
    """The first guess on which the module runs."""
    faults = []
    for shapes in _guesses(loaded, reading):
        try:
            with torch.no_grad():
                loaded.module.forward(*_zeros(loaded.module, shapes))
            return shapes
        except Exception as fault:  # A module's own code may raise anything.
            faults.append(fault)
    if reading.input_shape is not None:
        with blaming(f"the model does not run on an input of the shape {list(reading.input_shape)}", name):
            raise faults[0]
    raise error("bad-model", "the shape of the input cannot be inferred", name, hint=SHAPE_HINT)


def _guesses(loaded: Loaded, reading: Reading) -> Iterator[list[tuple[int, ...]]]:
    """The given shape. Otherwise what the file records, what the query says, and what a first dense layer implies."""
    first = next((each for each in loaded.module.parameters() if each.ndim > 1), None)
    if reading.input_shape is None and loaded.shapes:
        yield _least_batch(loaded)
    if stated := reading.input_shape or reading.shape_hint:
        # A convolution also runs without a batch axis, so 1,28,28 is one image of one channel.
        is_image = len(stated) == 3 and first is not None and first.ndim == 4
        has_batch = stated[0] == 1 and not is_image
        for shape in (stated, (1, *stated)) if has_batch else ((1, *stated), stated):
            yield [shape] * _input_count(loaded)
    if reading.input_shape is None and first is not None and first.ndim == 2:
        yield [(1, first.shape[1])]


def _input_count(loaded: Loaded) -> int:
    """A module that needs several tensors, as attention does, gets the one shape for each."""
    if loaded.shapes or isinstance(loaded.module, torch.jit.ScriptModule):
        return len(loaded.shapes) or 1
    parameters = inspect.signature(loaded.module.forward).parameters.values()
    return sum(each.default is each.empty and each.kind is each.POSITIONAL_OR_KEYWORD for each in parameters) or 1


def _least_batch(loaded: Loaded) -> list[tuple[int, ...]]:
    """A trace may have its batch size built in, so one sample alone must give what it gives in a batch."""
    generator, module = torch.Generator().manual_seed(0), loaded.module
    batch = [torch.randn(shape, dtype=_dtype(module), generator=generator) for shape in loaded.shapes]
    with torch.no_grad(), suppress(RuntimeError, IndexError, ValueError):
        alone = [each[:1] if each.ndim > 1 else each for each in batch]
        pairs = zip(tensors_in(module.forward(*alone)), tensors_in(module.forward(*batch)), strict=True)
        if all(one.shape == all_[:1].shape and torch.allclose(one, all_[:1], 1e-3, 1e-5) for one, all_ in pairs):
            return [tuple(each.shape) for each in alone]
    return list(loaded.shapes)


def torch_source(module: Any, description: str, shapes: Sequence[tuple[int, ...]], name: str) -> Source:
    dtype = torch.zeros((), dtype=_dtype(module)).numpy().dtype

    def run(inputs: Sequence[Array]) -> list[Array]:
        with torch.no_grad(), torch.jit.optimized_execution(False), blaming("PyTorch cannot run this model", name):
            return [each.numpy().copy() for each in tensors_in(module(*map(torch.tensor, inputs)))]

    def exported() -> Model:
        return export(module, _zeros(module, shapes), name)

    return Source(description, shapes, [dtype] * len(shapes), run, exported)
