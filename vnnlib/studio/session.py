"""All that the page shows. It lives in the server, so a reload loses nothing."""

import threading
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from vnnkit.conformance.benchmarks.benchmark import INDEX, Row, format_index
from vnnkit.conformance.checks.models import check_fit
from vnnkit.conformance.models.convert import convert_model
from vnnkit.conformance.translate import convert_query
from vnnkit.converters.formats import onnx_file
from vnnkit.converters.formats.registry import format_of
from vnnkit.diagnostics import Finding, SourceText, VnnkitError, error
from vnnkit.files import new_file, new_folder, plain_name, read_source, write_text
from vnnkit.kinds import kind_of
from vnnkit.model.model import load_model
from vnnkit.query.analysis.lints import lints
from vnnkit.query.printer import format_query
from vnnkit.query.query import Query
from vnnkit.query.reading.read import inspect_source
from vnnkit.studio.claim import Claim
from vnnkit.studio.design import Design

KINDS = {"onnx": "ONNX, with the property", "pytorch": "PyTorch", "benchmark": "A benchmark folder"}
_MOST_UNDONE = 200


class CancelledError(Exception):
    pass


@dataclass(frozen=True, eq=False)
class State:
    """`text` is the one query that every editor of the property reads and writes."""

    design: Design
    text: str = ""
    name: str = "network"

    @cached_property
    def _inspection(self) -> tuple[Query | None, list[Finding]]:
        query, findings, _ = (
            inspect_source(SourceText("the property", self.text.encode())) if self.text.strip() else (None, [], None)
        )
        if query is not None and self.design.examples:
            query, more = check_fit(query, {"": self.design.model}, None)
            return query, findings + more
        return query, findings + list(lints(query) if query else ())

    @property
    def findings(self) -> list[Finding]:
        return self._inspection[1]

    @property
    def query(self) -> Query:
        if (query := self._inspection[0]) is None:
            raise VnnkitError(*self.findings) if self.findings else error("empty", "there is no property yet")
        return query

    @cached_property
    def claim(self) -> Claim | None:
        query, (inputs, outputs) = self._inspection[0], self.design.sizes
        if not self.text.strip():
            return Claim.blank(inputs, outputs) if outputs else None
        claim = Claim.of(query) if query else None
        # A claim on inputs alone follows the network as its outputs change.
        return replace(claim, outputs=outputs) if claim and outputs and not claim.ensured else claim


@dataclass
class Job:
    title: str
    remark: str = ""
    share: float | None = None
    cancelled: threading.Event = field(default_factory=threading.Event)

    def report(self, done: int, total: int, remark: str) -> None:
        if self.cancelled.is_set():
            raise CancelledError
        self.share, self.remark = done / total, remark


class Session:
    """`results` has what each kind of job last gave, and the state that it was about. `forms` has what is typed."""

    def __init__(self) -> None:
        self._history, self._at = [State(Design.blank())], 0
        self.selected: str | None = None
        self.job: Job | None = None
        self.results: dict[str, tuple[State, Any]] = {}
        self.forms: dict[str, Any] = {}
        self.notices: list[tuple[bool, str]] = []

    @property
    def state(self) -> State:
        return self._history[self._at]

    def change(self, **fields: Any) -> None:
        self._history = [*self._history[: self._at + 1][-_MOST_UNDONE:], replace(self.state, **fields)]
        self._at = len(self._history) - 1

    def can_step(self, step: int) -> bool:
        return 0 <= self._at + step < len(self._history)

    def step(self, step: int) -> None:
        self._at += step * self.can_step(step)

    def claim(self, claim: Claim) -> None:
        self.change(text=convert_query(claim.query(), to="1.0").text)

    def negate(self) -> None:
        self.change(text=convert_query(self.state.query, safe_region=True).text)

    def attempt(self, action: Callable[[], object]) -> None:
        """A refusal becomes a notice."""
        try:
            action()
        except VnnkitError as fault:
            first = fault.findings[0]
            self.notices.append(
                (
                    False,
                    first.message + f" ({first.node})" * bool(first.node) + f". Hint: {first.hint}" * bool(first.hint),
                )
            )
        except CancelledError:
            self.notices.append((True, "Cancelled."))

    def start(self, title: str, work: Callable[[Job], object]) -> None:
        """One job at a time, off the page's thread."""
        if self.job is not None:
            self.notices.append((False, f"{self.job.title} is still running."))
            return
        self.job = job = Job(title)

        def run() -> None:
            try:
                self.attempt(lambda: work(job))
            except Exception as fault:  # The page must say something, whatever has failed.
                self.notices.append((False, f"{title} failed: {fault!r}"))
            finally:
                self.job = None

        threading.Thread(target=run, daemon=True).start()

    def open(self, path: str | Path, input_shape: Sequence[int] | None = None) -> None:
        """A property, or a model of any format. No file is trusted with code."""
        if not Path(path).is_dir() and kind_of(path) == "query":
            self.change(text=read_source(path).text.decode(errors="replace"))
            return
        as_it_is = format_of(path).name == "onnx" and not input_shape
        model = load_model(path) if as_it_is else convert_model(path, input_shape=input_shape).model
        self.change(design=Design.of(model), name=plain_name(path).stem)
        self.selected = None

    def rewrite_all(self) -> None:
        self.change(design=Design.of(convert_model(self.state.design.model).model))

    def save(self, kind: str, stem: str, version: str, replace_files: bool = False) -> list[Path]:
        """Under `stem`, with the suffix of each format."""
        state, base = self.state, Path(stem.strip() or self.state.name).expanduser()
        model, base = state.design.model, base.with_suffix("") if base.suffix in (".onnx", ".pt", ".vnnlib") else base
        wanted = kind == "benchmark" or (kind == "onnx" and bool(state.text.strip()))
        text = wanted and format_query(convert_query(state.query, to=version, networks=model).query)
        if kind == "benchmark":
            with new_folder(base) as folder:
                with new_file(folder / "onnx" / "network.onnx") as partial:
                    onnx_file.write(model, partial, ".onnx")
                write_text(folder / "vnnlib" / "property.vnnlib", text or "")
                write_text(folder / INDEX, format_index([Row((("", "onnx/network.onnx"),), "vnnlib/property.vnnlib")]))
            return [base]
        paths = [
            Path(f"{base}{suffix}") for suffix in ([".pt"] if kind == "pytorch" else [".onnx", ".vnnlib"][: 1 + wanted])
        ]
        for path in (path for path in paths if path.exists() and not replace_files):
            raise error("unwritable", f"{path} exists; choose another name, or allow replacing it")
        if kind == "pytorch":
            convert_model(model, paths[0])
            return paths
        with new_file(paths[0]) as partial:
            onnx_file.write(model, partial, ".onnx")
            if text:
                write_text(paths[1], text)
        return paths
