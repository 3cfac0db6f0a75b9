"""Converting a model: read, rewrite into the table, write, and compare with the source."""

import gc
import math
from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from vnnkit.converters.equivalence import Comparison, Reference, transposed_runner
from vnnkit.converters.formats.onnx_file import serialised
from vnnkit.converters.formats.registry import Format, format_of
from vnnkit.converters.reading import verifier_runner
from vnnkit.converters.rewrite.walk import USUAL_OPSET, rewrite
from vnnkit.converters.source import Box, Reading, Run, Source, blaming
from vnnkit.diagnostics import Finding, error, plural, tolerate
from vnnkit.files import PathLike, check_targets, locate, new_file, plain_name
from vnnkit.model.load import model_files
from vnnkit.model.model import Array, Model, open_session
from vnnkit.query.analysis.region import plain_hull
from vnnkit.query.printer import format_query
from vnnkit.query.query import Query
from vnnkit.query.reading.read import as_query
from vnnkit.query.transform import substituted
from vnnkit.query.tree import Role


@dataclass(frozen=True)
class Conversion:
    """`comparison` is of the written model, and `reading` of our verifier's reading of it, both with the source.

    `properties` are the given queries for the new input order, under `channels_first`.
    """

    source: str
    comparison: Comparison
    reading: Comparison
    findings: tuple[Finding, ...]
    properties: dict[str, Query]
    model: Model = field(repr=False)

    @cached_property
    def proto(self) -> onnx.ModelProto:
        """The compliant model."""
        return onnx.ModelProto.FromString(b"".join(serialised(self.model)))

    def summary(self) -> str:
        [first, *_], [last, *_] = self.model.inputs, self.model.outputs
        count = plural(len(self.model.proto.graph.node), "node")
        nodes = f"{count} from {list(first.least_shape)} to {list(last.least_shape)}"
        lines = [f"{self.source}, as {nodes}", self.comparison.summary()]
        lines += [f"as our verifier reads it, the largest error is {self.reading.error:.3g}"]
        return "\n".join(lines + [f"wrote {name}" for name in self.properties])

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": True,
            "source": self.source,
            "comparison": self.comparison.to_json(),
            "reading": self.reading.to_json(),
            "properties": list(self.properties),
            "findings": [finding.to_json() for finding in self.findings],
        }


def convert_model(
    source: Any,
    target: PathLike | None = None,
    *,
    format: str | None = None,
    opset: int = USUAL_OPSET,
    channels_first: bool = False,
    properties: Sequence[PathLike | Query] = (),
    input_shape: Sequence[int] | None = None,
    model: str | None = None,
    trust: bool = False,
    bare: bool = False,
) -> Conversion:
    """From a file or a live model to compliant ONNX and, by the target's suffix, on to PyTorch or `.nnet`.

    Either the result agrees with the source, or this raises and writes nothing.
    """
    written, name = target_format(target), _name_of(source)
    queries = [as_query(each) for each in properties]
    beside = [_reindexed_path(query, target) for query in queries] if channels_first and target else []
    class_file = model and model.rpartition(":")[0]
    check_targets(target, *beside, inputs=chain(model_files(source), properties, [class_file]))
    opened = _read(source, Reading(input_shape and tuple(input_shape), model, trust, bare), format)  # type: ignore[arg-type]
    exported = opened.export()
    compliant, findings = rewrite(exported, opened.shapes, opset, channels_first)
    reference, description, shape = (
        Reference(opened, _regions(opened, queries), name),
        opened.description,
        opened.shapes[0],
    )
    findings += tolerate(exported.findings)
    del opened, exported
    gc.collect()
    axes = (0, len(shape) - 1, *range(1, len(shape) - 1))

    def compared(run: Run, what: str) -> Comparison:
        if not (comparison := reference.compare(transposed_runner(run, axes) if channels_first else run)).ok:
            raise error("not-equivalent", f"{what} differs from the source: {comparison.summary()}", name)
        return comparison

    reindexed = _reindexed(queries, shape, axes, target) if channels_first else {}
    with ExitStack() as files:
        partial = files.enter_context(new_file(target)) if target else None
        comparison = compared(_write(compliant, written, partial, target), "the converted model")
        reading = compared(verifier_runner(compliant), "our verifier's reading of the converted model")
        for path, query in reindexed.items() if target else ():
            files.enter_context(new_file(path)).write_bytes(format_query(query).encode())
    return Conversion(description, comparison, reading, tuple(findings), reindexed, compliant)


def compare_models(
    first: Any,
    second: Any,
    *,
    properties: Sequence[PathLike | Query] = (),
    input_shape: Sequence[int] | None = None,
    **reading: Any,
) -> Comparison:
    """Inputs and outputs are matched in row-major order. `reading` has the other options of `convert_model`."""
    how = Reading(input_shape and tuple(input_shape), **reading)  # type: ignore[arg-type]
    ours, theirs = (_read(each, how, None) for each in (first, second))
    sizes = [[math.prod(shape) for shape in each.shapes] for each in (ours, theirs)]
    if sizes[0] != sizes[1]:
        return Comparison(False, math.inf, math.inf, 0, f"inputs of the sizes {sizes[0]} against {sizes[1]}")
    regions = _regions(ours, [as_query(each) for each in properties]) | _regions(theirs, [])
    return Reference(ours, regions, _name_of(first)).compare(_adapted(theirs))


def target_format(target: PathLike | None) -> Format:
    """The format that a model's name asks for. Raises if vnnkit does not write it."""
    written = format_of(target or "model.onnx")
    if written.write is None:
        raise error("bad-argument", f"vnnkit does not write the format {written.name}", target)
    return written


def _name_of(source: Any) -> str:
    return str(source) if isinstance(source, str | Path) else getattr(source, "name", "<model>")


def _read(source: Any, reading: Reading, format: str | None) -> Source:
    if isinstance(source, str | Path) and not (source := locate(source)).exists():
        raise error("unreadable", "there is no such file", source)
    return format_of(source, format).read(source, reading)


def _adapted(source: Source) -> Run:
    def run(inputs: Sequence[Array]) -> Sequence[Array]:
        return source.run(
            [x.reshape(shape).astype(t) for x, shape, t in zip(inputs, source.shapes, source.dtypes, strict=True)]
        )

    return run


def _write(model: Model, format: Format, path: Path | None, target: PathLike | None) -> Run:
    """Write the file, and open it again."""
    if path is not None and target is not None and format.write is not None:
        format.write(model, path, plain_name(target).suffix.lower())
        if format.name != "onnx":
            return _adapted(format.read(path, Reading(model.inputs[0].least_shape)))
    session = open_session(str(path) if path else b"".join(serialised(model)), model.name, prepack=False)

    def run(inputs: Sequence[Array]) -> Sequence[Array]:
        with blaming("onnxruntime cannot run the converted model", model.name, code="unconvertible"):
            return list(
                session.run(None, {p.name: x.astype(p.dtype) for p, x in zip(model.inputs, inputs, strict=True)})
            )

    return run


def _regions(source: Source, queries: Sequence[Query]) -> dict[str, Box]:
    regions = {} if source.region is None else {"the file's own limits": source.region}
    for query in queries:
        if query.input_count != (size := sum(map(math.prod, source.shapes))):
            raise query.source.error(
                "count-mismatch", None, f"the query has {query.input_count} inputs, but the model has {size}"
            )
        if (hull := plain_hull(query)) is not None:
            lower = np.where(np.isfinite(hull[0]), hull[0], np.minimum(hull[1], 0) - 1)
            regions[query.source.name] = lower, np.where(np.isfinite(hull[1]), hull[1], np.maximum(lower, 0) + 1)
    return regions


def _reindexed(
    queries: Sequence[Query], shape: tuple[int, ...], axes: Sequence[int], target: PathLike | None
) -> dict[str, Query]:
    """By the path beside the target that each is written to."""
    moved, results = np.arange(math.prod(shape)).reshape(shape).transpose(axes), {}
    for query in queries:
        [network, *others] = query.networks
        if others or len(network.tensors) != 2:
            raise query.source.error("unsupported", None, "only a query on one input and one output can be re-indexed")
        mapping = np.concatenate([np.argsort(moved.ravel()), np.arange(moved.size, query.variable_count)])
        tensors = tuple(
            replace(t, name="X", shape=moved.shape if len(t.shape) > 1 or query.generation == 2 else t.shape)
            if t.role is Role.INPUT
            else replace(t, name="Y")
            for t in network.tensors
        )
        path = _reindexed_path(query, target)
        if path in results:
            raise error("bad-argument", "two of the properties have the same name", path)
        results[path] = replace(substituted(query, mapping), networks=(replace(network, tensors=tensors),))
    return results


def _reindexed_path(query: Query, target: PathLike | None) -> str:
    return str(Path(target or "").parent / f"{plain_name(query.source.name).stem}.channels-first.vnnlib")
