"""What Save writes. The network and the property each save alone, and the property as it is written."""

import math
import tempfile
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from enum import StrEnum
from fractions import Fraction
from pathlib import Path

from vnnkit.certificate.format import SUFFIX as CERTIFICATE_SUFFIX
from vnnkit.conformance.benchmarks.benchmark import Row, format_index
from vnnkit.conformance.checks.check import check
from vnnkit.conformance.models.convert import convert_model
from vnnkit.conformance.translate import convert_query
from vnnkit.diagnostics import error, errors, plural
from vnnkit.files import check_new_folder, check_targets, new_file, new_folder, write_bytes
from vnnkit.kinds import INDEX, MODEL_SUFFIXES, QUERY_SUFFIXES, suffix_of
from vnnkit.query.numbers import decimal
from vnnkit.query.printer import format_query
from vnnkit.query.query import Query
from vnnkit.query.tree import And, Compare, Formula, Number, Or, Table, connectives, fold
from vnnkit.studio.document.document import Document
from vnnkit.studio.settings import typed_path

AS_WRITTEN = "As written"
# Nearer to zero than any float32, so no output lies between the two.
_SMALLEST_STEP = 1e-45


class SaveKind(StrEnum):
    NETWORK = "The network, as ONNX"
    PROPERTY = "The property"
    BOTH = "ONNX, with the property"
    PYTORCH = "PyTorch"
    BENCHMARK = "A benchmark folder"
    WITNESS = "The witness"
    CERTIFICATE = "A certificate of the proof"


# The first is added to a name that has none of them.
_SUFFIXES = {
    SaveKind.NETWORK: MODEL_SUFFIXES["onnx"],
    SaveKind.PROPERTY: QUERY_SUFFIXES,
    SaveKind.PYTORCH: MODEL_SUFFIXES["pytorch"],
    SaveKind.WITNESS: (".counterexample", ".txt"),
    SaveKind.CERTIFICATE: (CERTIFICATE_SUFFIX,),
}


def kind_by_suffix(name: str) -> SaveKind | None:
    return next((kind for kind, suffixes in _SUFFIXES.items() if suffix_of(name) in suffixes), None)


@dataclass(frozen=True)
class SaveRequest:
    kind: SaveKind
    name: str
    version: str = AS_WRITTEN
    replace_files: bool = False

    def paths(self, document: Document) -> list[Path]:
        usual = document.property_name if self.kind is SaveKind.PROPERTY else document.network_name
        path = typed_path(self.name) if self.name.strip() else Path(usual)
        if self.kind is SaveKind.BENCHMARK:
            return [path]
        if path.is_dir() and (self.name.endswith(("/", ".")) or not path.name):
            path /= usual
        if self.kind is SaveKind.BOTH:
            stem = str(path).removesuffix(".onnx").removesuffix(".vnnlib")
            return [Path(f"{stem}.onnx"), Path(f"{stem}.vnnlib")]
        suffixes = _SUFFIXES[self.kind]
        return [path if suffix_of(path) in suffixes else Path(f"{path}{suffixes[0]}")]

    def check(self, document: Document) -> None:
        """Raises unless what the page shows can be written there."""
        document.check_fields(
            of_network=self.kind is not SaveKind.PROPERTY,
            of_property=self.kind not in (SaveKind.NETWORK, SaveKind.PYTORCH),
        )
        paths = self.paths(document)
        if self.kind is SaveKind.BENCHMARK:
            check_new_folder(paths[0])
            return
        check_targets(*paths)
        for path in paths:
            if path.exists() and not self.replace_files:
                raise error("unwritable", f"{path} exists. Choose another name, or tick “Replace files that exist”")


@dataclass(frozen=True)
class Contents:
    """The data of each file, or of each file within a folder, and what the user should know about it."""

    files: tuple[bytes, ...] = ()
    folder: Mapping[str, bytes] | None = None
    remarks: tuple[str, ...] = ()

    def write(self, paths: list[Path]) -> None:
        if self.folder is not None:
            with new_folder(paths[0]) as partial:
                for name, data in self.folder.items():
                    write_bytes(partial / name, data)
            return
        with ExitStack() as files:
            for path, data in zip(paths, self.files, strict=True):
                files.enter_context(new_file(path)).write_bytes(data)


def contents_of(document: Document, request: SaveRequest) -> Contents:
    """Of the network, the property or both."""
    if request.kind is SaveKind.PROPERTY:
        text = _property_text(document, request.version)
        return Contents((text.encode(),), remarks=("Its text has errors.",) if document.has_errors else ())
    model, remarks = document.design.model, _network_remarks(document)
    if request.kind is SaveKind.NETWORK:
        return Contents((model.proto.SerializeToString(),), remarks=remarks)
    if request.kind is SaveKind.PYTORCH:
        with tempfile.TemporaryDirectory() as scratch:
            convert_model(model, path := Path(scratch, request.paths(document)[0].name.removesuffix(".gz")))
            return Contents((path.read_bytes(),), remarks=remarks)
    document.check_region()
    if request.kind is SaveKind.BOTH:
        files = model.proto.SerializeToString(), _property_text(document, request.version).encode()
        return Contents(files, remarks=remarks)
    benchmark = _benchmark(document, request.version)
    return replace(benchmark, remarks=remarks + benchmark.remarks)


def _network_remarks(document: Document) -> tuple[str, ...]:
    untrained = document.design.untrained
    return (f"It has {plural(len(untrained), 'untrained layer')}.",) if untrained else ()


def _property_text(document: Document, version: str) -> str:
    """Even a text with errors can be saved as it is."""
    text = document.text
    is_as_written = document.has_property and (version == AS_WRITTEN or version == document.query.version)
    if not is_as_written:
        text = convert_query(document.query, to=version, networks=document.design.model if document.fits else None).text
    return text.replace("\n", document.newline)


def _benchmark(document: Document, version: str) -> Contents:
    """With the property as it is written if that passes `check`, and else in the plainest form of its version."""
    document.check_question()
    model, query = document.design.model, document.query
    version = query.version if version == AS_WRITTEN else version
    row = Row((("", "onnx/network.onnx"),), "vnnlib/property.vnnlib")
    plain = convert_query(query, to=version, networks=model).query
    attempts = {_property_text(document, version): tuple[str, ...]()}
    attempts.setdefault(format_query(plain), ())
    if version == "1.0":
        remark = "The competition reads only ≤ and ≥ with decimals in 1.0, so each other bound is the nearest float."
        attempts.setdefault(format_query(_with_scorable_bounds(plain)), (remark,))
    for text, remarks in attempts.items():
        files = {row.paths[0]: model.proto.SerializeToString(), row.query: text.encode()}
        contents = Contents(folder=files | {INDEX: format_index([row]).encode()}, remarks=remarks)
        with tempfile.TemporaryDirectory() as scratch:
            contents.write([folder := Path(scratch, "benchmark")])
            if not (faults := errors(check(folder).findings)):
                return contents
    if faults[0].code == "scorer-form":
        raise error("scorer-form", "the competition cannot read this benchmark in 1.0. Choose the VNN-LIB version 2.0")
    raise error(faults[0].code, f"this would not be a valid benchmark: {faults[0].message}")


def _with_scorable_bounds(query: Query) -> Query:
    """`x > c` becomes `x >= d` for the next float64 `d`, which is the same for any value that a network computes."""

    def closed(node: Formula, operands: list[Formula]) -> Formula:
        if isinstance(node, And | Or):
            return replace(node, operands=tuple(operands))
        if isinstance(node, Table):
            return fold(node.expanded(), closed, connectives)
        if not isinstance(node.right, Number) or (node.relation[-1] == "=" and decimal(node.right.value)):
            return node
        limit, side = node.right.value, 1 if node.relation[0] == ">" else -1
        value = float(limit)
        if node.relation[-1] != "=":
            value = math.nextafter(value, side * math.inf) if value else side * _SMALLEST_STEP
        return Compare(f"{node.relation[0]}=", node.left, Number(Fraction(repr(value))))

    assertions = tuple(fold(formula, closed, connectives) for formula in query.assertions)
    return convert_query(replace(query, assertions=assertions)).query
