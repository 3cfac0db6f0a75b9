"""`convert` for a model: the converters' steps, then a check of how the verifier reads the result."""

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

from vnnkit.conformance.models.lowered import verifier_runner
from vnnkit.converters.convert import Rewritten, in_memory, read_source, rewritten, target_format
from vnnkit.converters.equivalence import Comparison
from vnnkit.converters.source import reading_of
from vnnkit.diagnostics import Finding, VnnkitError, error, plural
from vnnkit.files import PathLike, check_targets, new_file, plain_name
from vnnkit.markup import Displayed
from vnnkit.model.load import model_files
from vnnkit.model.model import Model
from vnnkit.query.printer import format_query
from vnnkit.query.query import Query
from vnnkit.query.reading.read import as_query
from vnnkit.query.transform import substituted
from vnnkit.query.tree import Role

_WORTH_FREEING = 50_000_000  # Bytes of weights.


@dataclass(frozen=True)
class Conversion(Displayed):
    """`comparison` is of the written model, and `reading` of our verifier's reading of it, both with the source.

    There is no `reading` if the profile `vnncomp` has kept an operator that the verifier does not support.
    `properties` are the given queries for the new input order, under `channels_first`.
    """

    source: str
    comparison: Comparison
    reading: Comparison | None
    findings: tuple[Finding, ...]
    properties: dict[str, Query]
    model: Model = field(repr=False)

    @cached_property
    def proto(self) -> onnx.ModelProto:
        """The converted model."""
        return in_memory(self.model)

    def summary(self) -> str:
        [first, *_], [last, *_] = self.model.inputs, self.model.outputs
        count = plural(len(self.model.proto.graph.node), "node")
        nodes = f"{count} from {list(first.least_shape)} to {list(last.least_shape)}"
        lines = [f"{self.source}, as {nodes}", self.comparison.summary()]
        if self.reading is not None:
            lines.append(f"as our verifier reads it, the largest error is {self.reading.error:.3g}")
        return "\n".join(lines + [f"wrote {name}" for name in self.properties])

    def to_json(self) -> dict[str, Any]:
        return {
            "ok": True,
            "source": self.source,
            "comparison": self.comparison.to_json(),
            "reading": self.reading and self.reading.to_json(),
            "properties": list(self.properties),
            "findings": [finding.to_json() for finding in self.findings],
        }


def convert_model(
    source: Any,
    target: PathLike | None = None,
    *,
    format: str | None = None,
    profile: str = "table",
    opset: int | None = None,
    channels_first: bool = False,
    properties: Sequence[PathLike | Query] = (),
    input_shape: Sequence[int] | None = None,
    output_tensor: str | int | None = None,
    model: str | None = None,
    trust: bool = False,
    bare: bool = False,
) -> Conversion:
    """From a file or a live model to compliant ONNX and, by the target's suffix, on to PyTorch or `.nnet`.

    The profile `vnncomp` keeps operators outside the table. Either the result agrees with the source, or this raises
    and writes nothing.
    """
    if target_format(target).name != "onnx" and profile == "vnncomp":
        raise error("bad-argument", "the profile `vnncomp` is for writing ONNX", target)
    queries = [as_query(each) for each in properties]
    beside = [_reindexed_path(query, target) for query in queries] if channels_first and target else []
    class_file = model and model.rpartition(":")[0]
    check_targets(target, *beside, inputs=chain(model_files(source), properties, [class_file]))
    reading = reading_of(
        source, input_shape=input_shape, model=model, trust=trust, bare=bare, output_tensor=output_tensor, format=format
    )
    result = rewritten(read_source(source, reading), queries, profile, opset, channels_first)
    _free_source(result.model)
    reindexed = {} if result.axes is None else _reindexed(queries, result.shape, result.axes, target)
    with ExitStack() as files:
        partial = files.enter_context(new_file(target)) if target else None
        comparison = result.compare(result.written(partial, target), "the converted model")
        as_verified, warnings = _verifier_reading(result, profile)
        for path, query in reindexed.items() if target else ():
            files.enter_context(new_file(path)).write_bytes(format_query(query).encode())
    findings = (*result.findings, *warnings)
    return Conversion(result.description, comparison, as_verified, findings, reindexed, result.model)


def _free_source(converted: Model) -> None:
    """Frameworks hold their models in cycles. Once one is imported, finding those takes up to a second."""
    size = converted.initializer_bytes + sum(weight.nbytes for weight in converted.fed.values())
    if size > _WORTH_FREEING:
        gc.collect()


def _verifier_reading(result: Rewritten, profile: str) -> tuple[Comparison | None, list[Finding]]:
    """A model outside the table may be meant for another verifier, so that ours cannot read it is only a warning."""
    try:
        run = verifier_runner(result.model)
        return result.compare(run, "our verifier's reading of the converted model"), []
    except VnnkitError as fault:
        if profile == "table":
            raise
        return None, [replace(finding, severity="warning") for finding in fault.findings]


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
