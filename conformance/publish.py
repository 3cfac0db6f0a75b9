"""A benchmark in its published form: compliant models, and properties in 1.0 and 2.0."""

import itertools
import shutil
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path, PurePosixPath
from typing import Any

from vnnkit import spec
from vnnkit.conformance.benchmarks.benchmark import Benchmark, Row, format_index, open_benchmarks
from vnnkit.conformance.benchmarks.loader import Loader, without_equal
from vnnkit.conformance.checks.benchmarks import check_benchmark
from vnnkit.conformance.checks.models import unscorable_model
from vnnkit.conformance.checks.queries import unscorable
from vnnkit.conformance.findings import grouped, moved
from vnnkit.conformance.models.convert import convert_model
from vnnkit.conformance.translate import convert_query
from vnnkit.diagnostics import Finding, VnnkitError, error, errors, plural
from vnnkit.files import PathLike, check_new_folder, new_folder, plain_name, write_bytes, write_text
from vnnkit.instance import assign_models, open_instance
from vnnkit.kinds import INDEX, VERSIONS, Kind, kind_of
from vnnkit.markup import Displayed
from vnnkit.model.model import Model
from vnnkit.query.query import Query
from vnnkit.query.reading.read import parse_query
from vnnkit.query.tree import Role


@dataclass(frozen=True)
class Publication(Displayed):
    """`versions` are those that every benchmark has."""

    versions: tuple[str, ...]
    instances: int
    findings: tuple[Finding, ...]
    benchmarks: int = 1

    @property
    def ok(self) -> bool:
        return not errors(self.findings)

    def summary(self) -> str:
        several = f" of {self.benchmarks} benchmarks" if self.benchmarks > 1 else ""
        return f"{plural(self.instances, 'instance')}{several}, in {' and '.join(self.versions)}"

    def to_json(self) -> dict[str, Any]:
        findings = [finding.to_json() for finding in self.findings]
        counts = {"benchmarks": self.benchmarks, "instances": self.instances}
        return {"ok": self.ok, "versions": self.versions, **counts, "findings": findings}


def convert_benchmark(
    source: PathLike,
    target: PathLike | None,
    *,
    element_type: str | None = None,
    safe_region: bool = False,
    progress: Callable[[int, int], None] = lambda *_: None,
    notify: Callable[[str], None] = lambda _: None,
) -> Publication:
    """Write `1.0/` and `2.0/`, gzipped. If the scorer could not read 1.0, there is only `2.0/`, and a warning.

    Of a folder of benchmarks, each gets a folder in `target`, and `notify` gets a line as it ends. One that cannot be
    converted is left out, with an error among the findings.
    """
    if target is None:
        raise error("bad-argument", "converting a benchmark needs a folder to write: give -o")
    check_new_folder(target)
    is_field = kind_of(source) is Kind.BENCHMARKS
    benchmarks, findings = open_benchmarks(source)
    done, total, parts = 0, sum(len(each.rows) for each in benchmarks), []

    def show_progress(rows: int) -> None:
        progress(done + rows, total)

    with new_folder(target) as scratch:
        for benchmark in benchmarks:
            # Under its own name, on which the names of its witnesses may depend.
            folder, shown_as = scratch / benchmark.name, Path(target, benchmark.name if is_field else "")
            publisher = _Publisher(benchmark, folder, element_type, safe_region)
            try:
                part = publisher.write(shown_as, show_progress)
            except VnnkitError as fault:
                if not is_field:
                    raise
                findings += fault.findings
                shutil.rmtree(folder, ignore_errors=True)
                notify(f"{benchmark.name} is left out: {fault.findings[0]}")
                continue
            finally:
                done += len(benchmark.rows)
            parts.append(part)
            findings += part.findings
            if is_field:
                notify(f"{benchmark.name}: {part.summary()}")
        if not parts:
            raise VnnkitError(*errors(findings))
        if not is_field:
            for version in parts[0].versions:
                (folder / version).rename(scratch / version)
            folder.rmdir()
    versions = tuple(version for version in VERSIONS if all(version in part.versions for part in parts))
    return Publication(versions, sum(part.instances for part in parts), tuple(grouped(findings)), len(parts))


class _Publisher:
    def __init__(self, benchmark: Benchmark, folder: Path, element_type: str | None, safe_region: bool) -> None:
        self._benchmark, self._folder = benchmark, folder
        self._element_type, self._safe_region = element_type, safe_region
        self._loader = Loader()
        self._names: dict[object, str] = {}
        self._taken: set[str] = set()
        self._findings: list[Finding] = []
        self._versions = list(VERSIONS)

    def write(self, shown_as: Path, progress: Callable[[int], None]) -> Publication:
        """Whatever our check still finds wrong in the result becomes a warning.

        `progress` gets the number of rows done. Writing a row is half of its work, and checking its copies the rest.
        """
        benchmark, rows, checked = self._benchmark, dict[Row, Row](), itertools.count(1)
        # In the order of the models, so that few are loaded.
        ordered = sorted(benchmark.rows, key=lambda row: row.paths)
        # A missing file must not show only after minutes of work on the others.
        for row in ordered:
            self._loader.require(benchmark.file(row.query), benchmark.models(row))
        for row in ordered:
            rows[row] = self._add(row)
            progress(len(rows) // 2)
        for version in self._versions:
            write_text(self._folder / version / INDEX, format_index(rows[row] for row in benchmark.rows))

        def advance() -> None:
            progress((len(ordered) + next(checked) // len(self._versions)) // 2)

        for fault in errors(check_benchmark(self._folder, "vnncomp", advance=advance)[0]):
            hint = "`vnnkit check` will fail on this; mend it in the source benchmark, and convert again"
            self._findings.append(replace(moved(fault, self._folder, shown_as), hint=hint, severity="warning"))
        return Publication(tuple(self._versions), len(rows), tuple(self._findings))

    def _name(self, key: object, kind: str, path: str) -> tuple[str, bool]:
        """A path of its own for each key, under the file's old name if that is free, and whether the key is new."""
        if key in self._names:
            return self._names[key], False
        # The scorer names some benchmarks' witnesses after such a folder.
        kept = [part for part in PurePosixPath(path).parts if part in spec.witness_prefixes(self._benchmark.name)]
        stem = "/".join([kind, *kept, plain_name(path).stem])
        names = itertools.chain([f"{stem}.{kind}"], (f"{stem}_{count}.{kind}" for count in itertools.count(2)))
        self._names[key] = name = next(name for name in names if name not in self._taken)
        self._taken.add(name)
        return name, True

    def _add(self, row: Row) -> Row:
        *paths, query_path = row.paths
        query, models = self._loader.parts(self._benchmark.file(query_path), self._benchmark.models(row))
        instance = open_instance(query, models)
        # Hidden tensors, defaults and isomorphisms are tied to the graph as it is.
        tied = any(t.role is Role.HIDDEN or t.initialized for t in instance.query.tensors)
        tied |= any(network.isomorphic_to for network in query.networks) or not query.is_real
        named = {name: self._model(path, tied) for name, path in zip(row.names, paths, strict=True)}
        if len(query.networks) == 1:
            named = {"": named.popitem()[1]}  # The 1.0 scorer takes no list.
        shapes = tuple((link.shape, link.dtype) for link in instance.links.values())
        # Only its query tells apart the witness of listed networks, so each such instance needs its own.
        listed = () if "" in named else tuple(named.items())
        name, is_new = self._name((query_path, shapes, listed), "vnnlib", query_path)
        if is_new:
            self._translate(name, instance.query, assign_models(query, without_equal(query, models)))
        return replace(row, networks=tuple(named.items()), query=name)

    def _model(self, path: str, tied: bool) -> str:
        name, is_new = self._name((path, tied), "onnx", path)
        if is_new:
            [model] = self._loader.models({"": self._benchmark.file(path)}).values()
            proto = model.proto
            try:
                proto = proto if tied else convert_model(model).proto
            except VnnkitError as fault:
                if any(finding.code != "unconvertible" for finding in fault.findings):
                    raise
                message = f"this model is copied as it is: {fault.findings[0].message}"
                self._findings.append(Finding("operator", message, model.name, severity="warning"))
            # Compressing takes longest, so it is done once.
            written, *copies = (self._folder / version / f"{name}.gz" for version in self._versions)
            write_bytes(written, proto.SerializeToString())
            for copy in copies:
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(written, copy)
        return name

    def _translate(self, name: str, query: Query, models: dict[str, Model]) -> None:
        for version in list(self._versions):
            is_first = version == VERSIONS[0]
            element_type = None if is_first else self._element_type
            try:
                translation = convert_query(
                    query, to=version, element_type=element_type, safe_region=self._safe_region, networks=models
                )
            except VnnkitError as fault:
                if not is_first or fault.findings[0].code != "untranslatable":
                    raise
                self._drop_first_version(fault.findings[0])
                continue
            if is_first and (cause := _scorer_fault(translation.text, query, models)):
                self._drop_first_version(cause)
                continue
            self._findings += translation.findings
            write_text(self._folder / version / f"{name}.gz", translation.text)

    def _drop_first_version(self, cause: Finding) -> None:
        self._findings.append(replace(cause, message=f"there is no 1.0 copy: {cause.message}", severity="warning"))
        shutil.rmtree(self._folder / self._versions.pop(0), ignore_errors=True)


def _scorer_fault(text: str, source: Query, models: dict[str, Model]) -> Finding | None:
    """Why the scorer could not judge this 1.0 translation, placed in its source."""
    faults = itertools.chain(unscorable(parse_query(text)), *map(unscorable_model, models.values()))
    if (fault := next(faults, None)) is None:
        return None
    message = f"{fault.message}: {fault.excerpt}" if fault.excerpt else fault.message
    hint = "for a 1.0 copy, bound each input, and compare outputs with outputs or numbers by <= and >="
    return Finding("scorer-form", message, source.source.name, hint=hint)
