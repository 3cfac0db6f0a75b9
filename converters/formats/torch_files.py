"""PyTorch's files, opened without running code from them unless they are trusted."""

import importlib.util
import io
import re
import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from vnnkit.converters.formats.torch_trust import inspect_program, inspect_script, inspect_script_archive
from vnnkit.converters.source import Reading, blaming, untrusted
from vnnkit.diagnostics import error
from vnnkit.files import open_archive, read_bytes

_CHECKPOINT_KEYS = ("state_dict", "model_state_dict", "model", "net")


@dataclass(frozen=True)
class Loaded:
    """`shapes` are those of the inputs, where the file records them."""

    module: Any
    description: str
    shapes: Sequence[tuple[int, ...]] = ()


def load_file(path: Path, reading: Reading) -> Loaded:
    # A PyTorch that was there before vnnkit's extra may be older than the extra asks for.
    if torch.__version__ < "2.10" and not reading.trust:
        message = f"PyTorch {torch.__version__} cannot keep a file from running code"
        raise error("untrusted", message, path, hint="run `pip install -U torch`, or pass --trust")

    def opened() -> Any:
        return io.BytesIO(read_bytes(path)) if path.suffix == ".gz" else path.open("rb")

    with opened() as stream:
        archive = open_archive(stream, path) if zipfile.is_zipfile(stream) else None
        members = {name.partition("/")[2] for name in archive.namelist()} if archive else set()
        if archive is not None and "archive_format" in members:
            if not reading.trust:
                inspect_program(archive, str(path))
            stream.seek(0)
            return from_program(torch.export.load(stream))
        stream.seek(0)
        if "constants.pkl" not in members:
            return _unpickled(stream, reading, str(path))
        if archive is not None and not reading.trust:
            inspect_script_archive(archive, str(path))
        stream.seek(0)
        module = torch.jit.load(stream, map_location="cpu", _restore_shapes=True)
    if not reading.trust:
        inspect_script(module, str(path))
    sizes = [
        each.type().sizes() for each in list(module.graph.inputs())[1:] if isinstance(each.type(), torch.TensorType)
    ]
    return Loaded(module, "a TorchScript module", [tuple(each) for each in sizes] if all(sizes) else ())


def _unpickled(stream: Any, reading: Reading, name: str) -> Loaded:
    with _user_classes(reading.model, name) as (wanted, classes):
        allowed = [*_module_classes(torch.nn), *classes, *((each, f"__main__.{each.__name__}") for each in classes)]
        try:
            with torch.serialization.safe_globals(allowed):
                content = torch.load(stream, map_location="cpu", weights_only=not reading.trust)
        except Exception as fault:
            if foreign := re.search(r"GLOBAL (\S+)", str(fault)):
                raise untrusted(f"`{foreign[1]}`, which is not a layer of torch.nn", name) from None
            if "weights_only" in str(fault):
                raise error(
                    "bad-model", "this is not a file that `torch.save` wrote, or it is cut short", name
                ) from None
            raise
        content = _unwrapped(content)
        if isinstance(content, torch.nn.Module):
            return Loaded(content, "a pickled PyTorch module")
        if wanted is None or not isinstance(content, Mapping):
            raise error(
                "bad-model", "this file holds weights, but not their module", name, hint="give --model file.py:Class"
            )
        with blaming(f"the weights do not fit {reading.model}", name):
            module, state = wanted(), dict(content)
            # DataParallel puts this before every name.
            if state.keys().isdisjoint(module.state_dict()):
                state = {key.removeprefix("module."): value for key, value in state.items()}
            module.load_state_dict(state, assign=True)
        return Loaded(module, "a PyTorch state dict")


def _module_classes(source: Any) -> list[type]:
    return [each for each in vars(source).values() if isinstance(each, type) and issubclass(each, torch.nn.Module)]


def _unwrapped(content: Any) -> Any:
    """A checkpoint keeps its model under one of a few usual keys, beside the optimiser and the epoch."""
    for key in _CHECKPOINT_KEYS if isinstance(content, Mapping) else ():
        if isinstance(content.get(key), Mapping | torch.nn.Module):
            return _unwrapped(content[key])
    return content


@contextmanager
def _user_classes(reference: str | None, name: str) -> Iterator[tuple[Any, list[type]]]:
    """The class that `file.py:Class` names, and all of that file's modules. A pickle may know them as `__main__`'s."""
    if reference is None:
        yield None, []
        return
    file, _, attribute = reference.rpartition(":")
    path = Path(file).absolute()
    specification = importlib.util.spec_from_file_location(path.stem, path) if path.is_file() else None
    if specification is None or specification.loader is None:
        raise error("bad-argument", f"--model is file.py:Class, and `{reference}` names no such file")
    module, earlier = importlib.util.module_from_spec(specification), sys.modules.get(path.stem)
    main = vars(sys.modules["__main__"])
    added: dict[str, type] = {}
    sys.path.insert(0, str(path.parent))
    sys.modules[path.stem] = module
    try:
        with blaming(f"cannot load {reference}", name), redirect_stdout(sys.stderr):
            specification.loader.exec_module(module)
            wanted = getattr(module, attribute)
        classes = _module_classes(module)
        added = {each.__name__: each for each in classes if each.__name__ not in main}
        main |= added
        yield wanted, classes
    finally:
        sys.path.remove(str(path.parent))
        sys.modules.pop(path.stem)
        if earlier is not None:
            sys.modules[path.stem] = earlier
        for key in added:
            del main[key]


def from_program(program: Any) -> Loaded:
    """An exported program keeps the mode that it was exported in, so its operators are switched one by one."""
    module = program.module(check_guards=False)
    for node in list(module.graph.nodes):
        schema = getattr(node.target, "_schema", None)
        for place, argument in enumerate(schema.arguments[: len(node.args)] if schema else ()):
            if argument.name in ("train", "training") and None not in node.args[3:5]:
                node.update_arg(place, False)
        counts_batches = node.target is torch.ops.aten.add_.Tensor and "num_batches_tracked" in node.args[0].name
        if not node.users and (counts_batches or node.target is torch.ops.aten._assert_tensor_metadata.default):
            module.graph.erase_node(node)
    plain = torch.fx.GraphModule(module, module.graph)
    examples = [node.meta["val"] for node in plain.graph.nodes if node.op == "placeholder"]
    shapes = [tuple(size if isinstance(size, int) else size.node.hint or 1 for size in each.shape) for each in examples]
    return Loaded(plain, "an exported PyTorch program", shapes)
