"""`convert`: a query into another version, a model into the table, or a benchmark into its published form."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from vnnkit import spec
from vnnkit.conformance.checks.check import QUERY_SUFFIXES
from vnnkit.diagnostics import Finding, error
from vnnkit.files import PathLike, check_targets, locate, plain_name, write_text
from vnnkit.query.printer import format_query
from vnnkit.query.query import Query
from vnnkit.query.reading.read import as_query
from vnnkit.query.transform import unsafe_region
from vnnkit.query.translate import to_first_generation, to_second_generation

if TYPE_CHECKING:
    from vnnkit.instance import Networks

NOTATIONS = ("unrolled", "matrix")


@dataclass(frozen=True)
class Translation:
    query: Query
    text: str
    findings: tuple[Finding, ...]

    def to_json(self) -> dict[str, Any]:
        return {"ok": True, "version": self.query.version, "findings": [f.to_json() for f in self.findings]}


def convert_query(
    source: PathLike | Query,
    target: PathLike | None = None,
    *,
    to: str | None = None,
    notation: str | None = None,
    element_type: str | None = None,
    safe_region: bool = False,
    networks: "Networks | None" = None,
) -> Translation:
    """The query in the version `to`, by default its own. Unrolled names get their shapes from `networks`."""
    check_targets(target, inputs=[source])
    query, shapes = as_query(source), {}
    version, findings = to or query.version, list(query.warnings)
    if version not in spec.versions() or notation not in (None, *NOTATIONS):
        raise error(
            "bad-argument", f"the versions are {', '.join(spec.versions())}, and the notations {', '.join(NOTATIONS)}"
        )
    if (notation and version != "1.0") or (element_type and version == "1.0"):
        raise error("bad-argument", "a notation is for 1.0, and an element type for 2.x")
    if networks is not None:
        from vnnkit.instance import open_instance
        from vnnkit.model.load import model_files

        check_targets(target, inputs=model_files(networks))
        instance = open_instance(query, networks)
        query, findings = instance.query, list(instance.warnings)
        shapes = {name: link.shape for name, link in instance.links.items()}
    elif notation == "matrix" and all(len(tensor.shape) < 2 for tensor in query.tensors):
        raise error("bad-argument", "this query does not tell its tensors' shapes; give the model with --network")
    if version == "1.0" and not query.is_real:
        findings.append(
            query.source.finding("types-dropped", None, "1.0 has no element types; this query's become real")
        )
    query = unsafe_region(query) if safe_region else query
    if version == "1.0":
        query = to_first_generation(query, notation == "matrix", shapes)
    else:
        query = to_second_generation(query, version, element_type, shapes)
    text = format_query(query)
    if target is not None:
        write_text(target, text)
    return Translation(replace(query, warnings=()), text, tuple(findings))


def converter_for(source: object) -> Callable[..., Any]:
    path = locate(source) if isinstance(source, str | Path) else None
    if isinstance(source, Query) or (path and plain_name(path).suffix.lower() in QUERY_SUFFIXES):
        return convert_query
    if path and path.is_dir() and not (path / "saved_model.pb").exists():
        from vnnkit.conformance.benchmarks.publish import convert_benchmark

        return convert_benchmark
    from vnnkit.converters.convert import convert_model

    return convert_model


def convert(source: Any, target: PathLike | None = None, **options: Any) -> Any:
    """`convert_query`, `convert_benchmark` or `convert_model`, whichever fits the source, with its options."""
    function = (
        convert_query
        if "to" in options and isinstance(source, str | Path) and locate(source).is_file()
        else converter_for(source)
    )
    if foreign := sorted(options.keys() - inspect.signature(function).parameters.keys()):
        kind = function.__name__.removeprefix("convert_")
        raise error("bad-argument", f"converting a {kind} has no option `{foreign[0].replace('_', '-')}`")
    return function(source, target, **options)
