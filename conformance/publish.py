"""A benchmark in its published form: compliant models, and properties in 1.0 and 2.0."""

import itertools
from dataclasses import dataclass, replace
from pathlib import PurePosixPath
from typing import Any

from vnnkit.conformance.benchmarks.benchmark import INDEX, VERSIONS, Benchmark, Row, format_index, open_benchmark
from vnnkit.conformance.benchmarks.loader import Loader, without_equal
from vnnkit.conformance.models.convert import convert_model
from vnnkit.conformance.translate import convert_query
from vnnkit.diagnostics import Finding, VnnkitError, error, plural
from vnnkit.files import PathLike, check_new_folder, new_folder, write_bytes, write_text
from vnnkit.instance import assign_models, open_instance
from vnnkit.model.model import Model
from vnnkit.query.query import Query
from vnnkit.query.tree import Role


@dataclass(frozen=True)
class Publication:
    versions: tuple[str, ...]
    instances: int
    findings: tuple[Finding, ...]

    def summary(self) -> str:
        return f"{plural(self.instances, 'instance')}, in {' and '.join(self.versions)}"

    def to_json(self) -> dict[str, Any]:
        findings = [finding.to_json() for finding in self.findings]
        return {"ok": True, "versions": self.versions, "instances": self.instances, "findings": findings}


def convert_benchmark(
    source: PathLike, target: PathLike | None, *, element_type: str | None = None, safe_region: bool = False
) -> Publication:
    """Write `1.0/` and `2.0/`, gzipped. If 1.0 cannot say a property, there is only `2.0/`, and a warning."""
    if target is None:
        raise error("bad-argument", "converting a benchmark needs a folder to write: give -o")
    check_new_folder(target)
    benchmark = open_benchmark(source)
    publisher = _Publisher(benchmark, element_type, safe_region)
    rows = [publisher.add(row) for row in benchmark.rows]
    with new_folder(target) as folder:
        for version, queries in publisher.queries.items():
            write_text(folder / version / INDEX, format_index(rows))
            for path, data in (queries | publisher.models).items():
                write_bytes(folder / version / f"{path}.gz", data)
    return Publication(tuple(publisher.queries), len(rows), tuple(dict.fromkeys(publisher.findings)))


class _Publisher:
    def __init__(self, benchmark: Benchmark, element_type: str | None, safe_region: bool) -> None:
        self._benchmark, self._element_type, self._safe_region = benchmark, element_type, safe_region
        self._loader = Loader()
        self._names: dict[object, str] = {}
        self._taken: set[str] = set()
        self.findings = list(benchmark.findings)
        self.models: dict[str, bytes] = {}
        self.queries: dict[str, dict[str, bytes]] = {version: {} for version in VERSIONS}

    def _name(self, key: object, kind: str, path: str) -> str:
        """A path of its own for each key, under the file's old name if that is free."""
        if key not in self._names:
            stem = PurePosixPath(path).stem
            names = (f"{kind}/{stem}{f'_{count}' * (count > 1)}.{kind}" for count in itertools.count(1))
            self._names[key] = next(name for name in names if name not in self._taken)
            self._taken.add(self._names[key])
        return self._names[key]

    def add(self, row: Row) -> Row:
        *paths, query_path = row.paths
        query, models = self._loader.parts(self._benchmark.file(query_path), self._benchmark.models(row))
        instance = open_instance(query, models)
        # Hidden tensors, defaults and isomorphisms are tied to the graph as it is.
        tied = any(t.role is Role.HIDDEN or t.initialized for t in instance.query.tensors)
        tied |= any(network.isomorphic_to for network in query.networks) or not query.is_real
        named = {name: self._model(path, tied) for (name, _), path in zip(row.networks, paths, strict=True)}
        shapes = tuple((link.shape, link.dtype) for link in instance.links.values())
        name = self._name((query_path, shapes), "vnnlib", query_path)
        if name not in self.queries[VERSIONS[-1]]:
            self._translate(name, instance.query, assign_models(query, without_equal(query, models)))
        return replace(row, networks=tuple(named.items()), query=name)

    def _model(self, path: str, tied: bool) -> str:
        if (name := self._name((path, tied), "onnx", path)) not in self.models:
            model: Model = self._loader.model(self._benchmark.file(path))
            proto = model.proto
            try:
                proto = proto if tied else convert_model(model).proto
            except VnnkitError as fault:
                if any(finding.code != "unconvertible" for finding in fault.findings):
                    raise
                message = f"this model is copied as it is: {fault.findings[0].message}"
                self.findings.append(Finding("operator", message, model.name, severity="warning"))
            self.models[name] = proto.SerializeToString()
        return name

    def _translate(self, name: str, query: Query, models: dict[str, Model]) -> None:
        for version in list(self.queries):
            element_type = None if version == VERSIONS[0] else self._element_type
            try:
                translation = convert_query(
                    query, to=version, element_type=element_type, safe_region=self._safe_region, networks=models
                )
            except VnnkitError as fault:
                if version != VERSIONS[0] or fault.findings[0].code != "untranslatable":
                    raise
                self.findings += [replace(finding, severity="warning") for finding in fault.findings]
                del self.queries[version]
                continue
            self.findings += translation.findings
            self.queries[version][name] = translation.text.encode()
