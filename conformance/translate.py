"""A query in another version or notation."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from vnnkit import spec
from vnnkit.diagnostics import Finding, error
from vnnkit.files import PathLike, check_targets, write_text
from vnnkit.markup import Displayed
from vnnkit.query.printer import format_query
from vnnkit.query.query import Query
from vnnkit.query.reading.read import as_query
from vnnkit.query.transform import unsafe_region
from vnnkit.query.translate import to_first_generation, to_second_generation

if TYPE_CHECKING:
    from vnnkit.instance import Networks

NOTATIONS = ("unrolled", "matrix")


@dataclass(frozen=True)
class Translation(Displayed):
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
