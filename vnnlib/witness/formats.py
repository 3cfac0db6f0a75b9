"""Results and witnesses as text and as `.pb` files."""

import math
import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
import onnx
from google.protobuf.message import DecodeError

from vnnkit.diagnostics import Finding, SourceText, error
from vnnkit.files import PathLike, locate, read_bytes, write_bytes
from vnnkit.instance import Instance
from vnnkit.query.printer import element_names, format_shape
from vnnkit.query.query import Query
from vnnkit.query.tree import Array, Role, Tensor
from vnnkit.witness.answers import answer_of, split_answer

_PAIR = re.compile(rb"\s*\(\s*(\|[^|]*\||[^\s()]+)\s+(?:\(\s*-\s+([^\s()]+)\s*\)|([^\s()]+))\s*\)")
_HEADER = re.compile(rb"(\w+)\s+(\w+)\s*\[([\d,\s]*)\]")
# The scorer splits a pair at its spaces, and a header at its spaces and commas.
_PAIRS_FOR_SCORER = re.compile(rb"(?>\s*+\([^\s()]++[\t\r]*+[ \n]++[\t\r]*+[^\s()]++\s*+\))*+\s*+")
_HEADER_FOR_SCORER = re.compile(rb"\w+\s+\w+\s+\[\s*(?:\d+\s*(?:,\s*\d+\s*)*)?\]\s*")
_LINE = re.compile(rb"\S[^\r\n]*")


@dataclass
class Assignment:
    """Flat values by tensor. Outputs may be missing, or NaN in places. `warnings` say what the scorer would reject."""

    values: dict[str, Array] = field(default_factory=dict)
    warnings: list[Finding] = field(default_factory=list)


def read_assignment(source: SourceText, instance: Instance) -> Assignment:
    word, start = split_answer(source.text)
    if word is not None and answer_of(word) != "sat":
        raise source.error("malformed-witness", 0, f"this result says `{word}`, so it has no witness")
    body = source.text[start:].strip()
    if not body:
        raise source.error("malformed-witness", None, "there is no witness in this file")
    assignment = (_read_pairs if body.startswith(b"(") else _read_blocks)(source, start, instance)
    if body.startswith(b"(") != (instance.query.generation == 1):
        message = f"the scorer rejects this format for a {instance.query.version} query"
        assignment.warnings.append(source.finding("witness-form", None, message))
    return _complete(assignment, instance.query, source.name)


def _complete(assignment: Assignment, query: Query, name: str) -> Assignment:
    for tensor in query.tensors:
        values = assignment.values.get(tensor.name)
        if tensor.role is Role.INPUT and (values is None or not np.isfinite(values).all()):
            index = 0 if values is None else int(np.isfinite(values).argmin())
            element = element_names(tensor, query.generation)[index]
            raise error("malformed-witness", f"the input {element} has no finite value", name)
        if values is None and query.generation == 2:
            assignment.warnings.append(Finding("witness-form", f"the scorer wants values for {tensor.name}", name))
    return assignment


def _spellings(instance: Instance) -> dict[bytes, int]:
    """The variable for each name that a 1.0 witness may use: the query's own, and unrolled `X` and `Y`."""
    query = instance.query
    names: dict[bytes, int] = {}
    for role, letter in ((Role.INPUT, "X"), (Role.OUTPUT, "Y")):
        if len(tensors := [tensor for tensor in query.tensors if tensor.role is role]) == 1:
            names |= {f"{letter}_{i}".encode(): tensors[0].start + i for i in range(tensors[0].size)}
    for tensor in query.tensors:
        if tensor.name not in ("X", "Y") or len(tensor.shape) != 1:
            names |= {n.strip("|").encode(): tensor.start + i for i, n in enumerate(element_names(tensor, 1))}
    return names


def _read_pairs(source: SourceText, start: int, instance: Instance) -> Assignment:
    query, text, names = instance.query, source.text, _spellings(instance)
    assignment, flat = Assignment(), np.full(query.variable_count, np.nan)
    enclosed = _PAIR.match(text, start) is None
    position = text.index(b"(", start) + enclosed
    first_pair, order = position, dict[int, None]()
    while found := _PAIR.match(text, position):
        variable, position = names.get(found[1].strip(b"|")), found.end()
        if variable is None or variable in order:
            fault = "is not a variable of the query" if variable is None else "is given twice"
            raise source.error("malformed-witness", found.start(1), f"{found[1].decode(errors='replace')} {fault}")
        order[variable] = None
        value = _number(source, found, 2 if found[2] else 3)
        flat[variable] = -value if found[2] else value
    if text[position:].strip() != b")" * enclosed:
        at = len(text) - len(text[position:].lstrip())
        raise source.error("malformed-witness", at, "expected a pair such as (X_0 0.5), or the last `)`")
    given = np.array(list(order), int)
    for tensor in query.tensors:
        ours = given[(given >= tensor.span.start) & (given < tensor.span.stop)]
        if len(ours):
            assignment.values[tensor.name] = flat[tensor.span]
        if (ours != tensor.start + np.arange(len(ours))).any():
            message = f"the scorer rejects this witness: the elements of {tensor.name} are not in index order"
            assignment.warnings.append(source.finding("witness-form", None, message))
    if (plain := _PAIRS_FOR_SCORER.match(text, first_pair)) and plain.end() < position:
        message = "the scorer rejects this witness: a pair is a name, a space and a plain number, as in (X_0 -0.5)"
        assignment.warnings.append(source.finding("witness-form", plain.end(), message))
    if not enclosed:
        message = "the scorer rejects this witness: one more pair of parentheses must enclose it"
        assignment.warnings.append(source.finding("witness-form", None, message))
    return assignment


def _number(source: SourceText, found: re.Match[bytes], group: int) -> float:
    word = found[group].strip()
    try:
        return float({b"true": b"1", b"false": b"0"}.get(word.lower(), word))
    except ValueError:
        message = f"expected a number, found `{word[:40].decode(errors='replace')}`"
        raise source.error("malformed-witness", found.start(group), message) from None


def _read_blocks(source: SourceText, start: int, instance: Instance) -> Assignment:
    assignment, tensors = Assignment(), {tensor.name: tensor for tensor in instance.query.tensors}
    lines = list(_LINE.finditer(source.text, start))
    position = 0
    while position < len(lines):
        line = lines[position]
        if (header := _HEADER.fullmatch(line[0].rstrip())) is None:
            raise source.error("malformed-witness", line.start(), "expected a line such as `X float32 [1,2]`")
        if not _HEADER_FOR_SCORER.fullmatch(line[0]):
            message = "the scorer rejects this witness: it wants the spaces and commas of `X float32 [1,2]`"
            assignment.warnings.append(source.finding("witness-form", line.start(), message))
        name, shape = header[1].decode(), tuple(int(size[:18]) for size in header[3].replace(b",", b" ").split())
        if name not in tensors or name in assignment.values:
            fault = "is given twice" if name in tensors else "is not a tensor of the query"
            raise source.error("malformed-witness", line.start(), f"{name} {fault}")
        if misfit := _misfit(tensors[name], header[2].decode().lower(), shape):
            raise source.error("malformed-witness", line.start(), misfit)
        values = lines[position + 1 : position + 1 + math.prod(shape)]
        if len(values) < math.prod(shape):
            raise source.error("malformed-witness", line.start(), f"{name} has only {len(values)} of its values")
        assignment.values[name] = np.array([_number(source, value, 0) for value in values])
        position += 1 + len(values)
    if list(assignment.values) != [name for name in tensors if name in assignment.values]:
        message = "the scorer rejects this witness: its tensors are not in the order of declaration"
        assignment.warnings.append(source.finding("witness-form", None, message))
    return assignment


def _misfit(tensor: Tensor, element_type: str, shape: tuple[int, ...]) -> str | None:
    if shape != tensor.shape:
        return f"{tensor.name} is declared with the shape {list(tensor.shape)}, not {list(shape)}"
    if element_type != tensor.element_type and not (element_type == "real" and "float" in tensor.element_type):
        return f"{tensor.name} is declared {tensor.element_type}, not {element_type}"
    return None


def read_serialised(folder: PathLike, query: Query) -> Assignment:
    assignment = Assignment()
    for tensor in query.tensors:
        if not (path := locate(Path(folder, f"{tensor.name}.pb"))).exists():
            continue
        try:
            stored = onnx.TensorProto.FromString(read_bytes(path))
            if stored.external_data:
                raise ValueError
            values = onnx.numpy_helper.to_array(stored)
            assignment.values[tensor.name] = values.astype(np.float64).ravel()
        except (DecodeError, ValueError, TypeError, KeyError):
            raise error("malformed-witness", "this is not a serialised ONNX tensor", path) from None
        if fault := _misfit(tensor, "real" if tensor.element_type == "real" else values.dtype.name, values.shape):
            raise error("malformed-witness", fault, path)
    return _complete(assignment, query, str(folder))


def serialised_paths(folder: PathLike, names: Collection[str]) -> list[Path]:
    for name in names:
        if Path(name).name != name:
            raise error("unwritable", f"the tensor `{name}` cannot give its name to a file", folder)
    return [Path(folder, f"{name}.pb") for name in names]


def write_serialised(folder: PathLike, values: Mapping[str, Array]) -> None:
    for path, (name, array) in zip(serialised_paths(folder, values), values.items(), strict=True):
        write_bytes(path, onnx.numpy_helper.from_array(array, name).SerializeToString())


def format_assignment(query: Query, values: Mapping[str, Array]) -> str:
    """The witness as its version wants it. Each number reads back as exactly the value that was replayed."""
    lines = []
    for tensor in query.tensors:
        array = values[tensor.name]
        numbers = map(repr, (array.astype(np.uint8) if array.dtype == bool else array).ravel().tolist())
        if query.generation == 1:
            lines += [f"({name} {number})" for name, number in zip(element_names(tensor, 1), numbers, strict=True)]
        else:
            lines += [f"{tensor.name} {tensor.element_type} {format_shape(tensor.shape)}", *numbers]
    return "(" + "\n ".join(lines) + ")\n" if query.generation == 1 else "\n".join(lines) + "\n"
