"""The steps of a conversion: read a source, rewrite it, write it, and compare the result with the source."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from vnnkit.converters.equivalence import Comparison, Reference, generated_points
from vnnkit.converters.formats import onnx_file
from vnnkit.converters.formats.registry import Format, format_of
from vnnkit.converters.rewrite.clean import cleaned
from vnnkit.converters.rewrite.table import USUAL_OPSET, rewrite
from vnnkit.converters.source import Box, Reading, Runner, Source, blaming, runner
from vnnkit.diagnostics import Finding, error, tolerate
from vnnkit.files import PathLike, locate
from vnnkit.kinds import is_path, suffix_of
from vnnkit.model.model import Array, Model, open_session
from vnnkit.query.analysis.region import plain_hull
from vnnkit.query.query import Query

PROFILES = ("table", "vnncomp")


@dataclass(frozen=True)
class Rewritten:
    """A model that has yet to be compared with its source, of which only the outputs in `reference` are kept.

    `shape` is that of the source's first input. `axes` is their new order, if the channels were moved first.
    """

    description: str
    model: Model
    findings: tuple[Finding, ...]
    reference: Reference
    shape: tuple[int, ...]
    axes: tuple[int, ...] | None

    def compare(self, run: Runner, what: str) -> Comparison:
        """Raises unless `run` agrees with the source."""
        axes = self.axes
        comparison = self.reference.compare(run if axes is None else lambda inputs: run([inputs[0].transpose(axes)]))
        if not comparison.ok:
            raise error("not-equivalent", f"{what} differs from the source: {comparison.summary()}", self.model.name)
        return comparison

    def written(self, path: Path | None = None, target: PathLike | None = None) -> Runner:
        """Write the model to `path` in the format that `target` names, or as ONNX in memory, and open it again."""
        model, format = self.model, target_format(target)
        if path is not None and target is not None and format.write is not None:
            format.write(model, path, suffix_of(target))
            if format.name != "onnx":
                return flat_runner(format.read(path, Reading(model.inputs[0].least_shape)))
        session = open_session(str(path) if path else b"".join(onnx_file.serialised(model)), model.name, prepack=False)

        def run(inputs: Sequence[Array]) -> Sequence[Array]:
            feeds = {port.name: x.astype(port.dtype) for port, x in zip(model.inputs, inputs, strict=True)}
            with blaming("onnxruntime cannot run the converted model", model.name, code="unconvertible"):
                return list(session.run(None, feeds))

        return run


def read_source(subject: Any, reading: Reading) -> Source:
    """From a path or a live model of any format."""
    if is_path(subject) and not (subject := locate(subject)).exists():
        raise error("unreadable", "there is no such file", subject)
    format = format_of(subject, reading.format)
    source = format.read(subject, reading)
    if reading.output_tensor is None or format.name == "onnx":
        return source
    # Only the export has tensors to cut at. The framework vouches for all of it, and it then vouches for the part.
    whole = source.export()
    if not (comparison := _reference(source, (), whole.name).compare(runner(whole))).ok:
        raise error("not-equivalent", f"the export differs from the source: {comparison.summary()}", whole.name)
    part = onnx_file.source_of(whole, source.shapes, reading.output_tensor)
    return replace(part, description=source.description, region=source.region)


def rewritten(
    source: Source,
    queries: Sequence[Query] = (),
    profile: str = "table",
    opset: int | None = None,
    channels_first: bool = False,
) -> Rewritten:
    """The source inside the table or, under the profile `vnncomp`, with its own operators."""
    if profile not in PROFILES:
        raise error("bad-argument", f"the profile must be one of {', '.join(PROFILES)}, not {profile}")
    if channels_first and profile != "table":
        raise error("bad-argument", "--channels-first goes with the profile `table`")
    exported, shape = source.export(), source.shapes[0]
    findings = list(tolerate(exported.findings))
    if profile == "table":
        model, more = rewrite(exported, source.shapes, USUAL_OPSET if opset is None else opset, channels_first)
        findings += more
    else:
        model = cleaned(exported, source.shapes, opset)
    reference = _reference(source, queries, exported.name)
    axes = (0, len(shape) - 1, *range(1, len(shape) - 1)) if channels_first else None
    return Rewritten(source.description, model, tuple(findings), reference, shape, axes)


def _reference(source: Source, queries: Sequence[Query], name: str) -> Reference:
    size = sum(map(math.prod, source.shapes))
    return Reference(source, generated_points(size, regions_of(source, queries)), name)


def target_format(target: PathLike | None) -> Format:
    """The format that a model's name asks for. Raises if vnnkit does not write it."""
    written = format_of(target or "model.onnx")
    if written.write is None:
        raise error("bad-argument", f"vnnkit does not write the format {written.name}", target)
    return written


def in_memory(model: Model) -> onnx.ModelProto:
    """With its fed weights as initializers, as the written file has them."""
    return onnx.ModelProto.FromString(b"".join(onnx_file.serialised(model)))


def flat_runner(source: Source) -> Runner:
    """Takes inputs of any shape and type that have the right numbers of elements."""

    def run(inputs: Sequence[Array]) -> Sequence[Array]:
        ports = zip(inputs, source.shapes, source.dtypes, strict=True)
        return source.run([x.reshape(shape).astype(dtype) for x, shape, dtype in ports])

    return run


def regions_of(source: Source, queries: Sequence[Query] = ()) -> dict[str, Box]:
    """The boxes in which the model is meant to be used, by name. An open side is closed one unit from the other."""
    regions = {} if source.region is None else {"the file's own limits": source.region}
    for query in queries:
        if query.input_count != (size := sum(map(math.prod, source.shapes))):
            message = f"the query has {query.input_count} inputs, but the model has {size}"
            raise query.source.error("count-mismatch", None, message)
        if (hull := plain_hull(query)) is not None:
            lower = np.where(np.isfinite(hull[0]), hull[0], np.minimum(hull[1], 0) - 1)
            upper = np.where(np.isfinite(hull[1]), hull[1], np.maximum(lower, 0) + 1)
            regions[query.source.name] = lower, upper
    return regions
