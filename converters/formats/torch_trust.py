"""Whether a TorchScript or `.pt2` file holds anything but operators on tensors.

Both formats can call any of ATen's operators, and a few of those read, write or print. Such an operator needs text,
for a file's name or a message, so an operator that takes text runs only if it is known here.
"""

import io
import json
import re
import zipfile
from typing import Any

import torch

from vnnkit.converters.source import untrusted

# Their text chooses a mode, is compared with other text, or goes into the message of an error.
_HARMLESS_WITH_TEXT = {
    *("__contains__", "__getitem__", "__interpolate", "__is__", "__isnot__", "_assert_async", "_assert_scalar"),
    *("_convolution_mode", "_set_item", "add", "conv1d", "conv2d", "conv3d", "div", "div_", "divide", "einsum", "eq"),
    *("format", "gelu", "gelu_", "index_reduce", "items", "keys", "len", "linalg_norm", "meshgrid", "ne", "pad"),
    *("scatter", "scatter_", "scatter_reduce", "str", "values", "warn"),
}
_CONTROL = {
    *("Constant", "ConstantChunk", "DictConstruct", "GetAttr", "If", "ListConstruct", "ListUnpack", "Loop"),
    *("NumToTensor", "RaiseException", "SetAttr", "TupleConstruct", "TupleIndex", "TupleSlice", "TupleUnpack"),
    *("Uninitialized", "abs", "data", "device", "dtype", "is_cpu", "is_cuda", "is_nested", "isinstance", "layout"),
    *("max", "min", "requires_grad", "shape", "type", "unchecked_cast"),
}
_ATEN_TARGET = re.compile(r"torch\.ops\.aten\.(\w+)\.(\w+)")
_ARITHMETIC_TARGET = re.compile(r"_operator\.(getitem|add|sub|mul|floordiv)")
_PLAIN_EXPRESSION = re.compile(r"(Symbol\('\w+'(, \w+=(True|False))*\)|Integer|Add|Mul|FloorDiv|[-\d(), ])*")
_PLAIN_NAME = re.compile(r"[\w.]*")


def inspect_script_archive(archive: zipfile.ZipFile, name: str) -> None:
    """Before loading, which itself runs each class's `__setstate__` and builds objects of C++ classes."""
    for member in archive.namelist():
        if member.endswith(".pkl") or "/code/" in member:
            content = archive.read(member)
            if b"__setstate__" in content and not member.endswith(".debug_pkl"):
                raise untrusted("its `__setstate__` method", name)
            if b"torch.classes" in content:
                raise untrusted("a C++ class", name)


def inspect_script(module: Any, name: str) -> None:
    """After loading, and before any method or hook is called."""
    for part in module.modules():
        graphs = [part._c._get_method(method).inlined_graph for method in part._c._method_names()]
        graphs += [hook.inlined_graph for hook in (*part._c._get_forward_pre_hooks(), *part._c._get_forward_hooks())]
        for graph in graphs:
            _inspect_block(graph, name)


def _inspect_block(block: Any, name: str) -> None:
    for node in block.nodes():
        space, _, operator = node.kind().partition("::")
        if space == "prim":
            is_plain = operator in _CONTROL
        else:
            is_plain = space == "aten" and _is_plain(operator, [value.type() for value in node.inputs()])
        if not is_plain:
            raise untrusted(f"the operator {node.kind()}", name)
        for inner in node.blocks():
            _inspect_block(inner, name)


def _is_plain(operator: str, operand_types: list[Any]) -> bool:
    takes_text = any(re.search(r"\bstr\b", str(each)) for each in operand_types)
    return not takes_text or operator in _HARMLESS_WITH_TEXT


def inspect_program(archive: zipfile.ZipFile, name: str) -> None:
    """`torch.export.load` unpickles freely, loads libraries, and evaluates the text of expressions and names."""
    for member in archive.namelist():
        if "/aotinductor/" in member or "/custom_obj" in member or "/opaque_obj" in member:
            raise untrusted(f"what `{member}` holds", name)
        if member.endswith(".pt") and (data := archive.read(member)):
            try:
                torch.load(io.BytesIO(data), map_location="cpu", weights_only=True)
            except Exception:
                raise untrusted(f"the pickle `{member}`", name) from None
        if member.endswith(".json"):
            json.loads(archive.read(member), object_hook=lambda fields: _inspect_fields(fields, name))


def _inspect_fields(fields: dict[str, Any], name: str) -> dict[str, Any]:
    for key, value in fields.items():
        if not isinstance(value, str):
            continue
        if key in ("target", "as_operator"):
            is_plain = _is_plain_target(value)
        elif key == "expr_str":
            is_plain = bool(_PLAIN_EXPRESSION.fullmatch(value))
        else:
            is_plain = not key.endswith("name") or key == "path_name" or bool(_PLAIN_NAME.fullmatch(value))
        if not is_plain:
            raise untrusted(f"`{value[:80]}`", name)
    if fields.get("use_pickle") or not all(map(_PLAIN_NAME.fullmatch, fields.get("forward_arg_names") or ())):
        raise untrusted("a pickled weight, or an argument's name", name)
    return fields


def _is_plain_target(target: str) -> bool:
    if (parts := _ATEN_TARGET.fullmatch(target)) is None:
        return bool(_ARITHMETIC_TARGET.fullmatch(target))
    overload = getattr(getattr(torch.ops.aten, parts[1], None), parts[2], None)
    schema = getattr(overload, "_schema", None)
    return schema is not None and _is_plain(parts[1], [argument.type for argument in schema.arguments])
