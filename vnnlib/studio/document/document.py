"""The document: a network, the text of a property, and what was typed into their fields but refused."""

from __future__ import annotations

import itertools
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import NamedTuple

from vnnkit.conformance.checks.models import check_fit
from vnnkit.diagnostics import Finding, SourceText, VnnkitError, error, errors
from vnnkit.query.analysis.lints import lints
from vnnkit.query.query import Query
from vnnkit.query.reading.read import inspect_source
from vnnkit.studio.document import editing
from vnnkit.studio.document.claim import Claim
from vnnkit.studio.document.design import NetworkDesign

_REVISIONS = itertools.count(1)


class FieldKey(NamedTuple):
    """`layer` is the input or layer that the field belongs to, or None for the property."""

    layer: str | None
    label: str


class RefusedText(NamedTuple):
    typed: str
    reason: str


@dataclass(frozen=True, eq=False)
class Document:
    """`text` is the one query that every editor of the property reads and writes.

    Its lines end in a line feed; `newline` is how they ended in its file, and will when it is saved.
    """

    design: NetworkDesign = field(default_factory=NetworkDesign.blank)
    text: str = ""
    newline: str = "\n"
    network_name: str = "network"
    property_name: str = "property"
    refusals: Mapping[FieldKey, RefusedText] = field(default_factory=dict)
    revision: int = field(default_factory=lambda: next(_REVISIONS), init=False)

    @property
    def has_property(self) -> bool:
        return bool(self.text) and not self.text.isspace()

    @property
    def findings(self) -> list[Finding]:
        """On the text, and on its fit with the network."""
        return _bind(self.text, self.design).findings if self.has_property else []

    @property
    def fits(self) -> bool:
        """Whether the property can be asked of this network."""
        return self.has_property and _bind(self.text, self.design).fits

    @property
    def has_errors(self) -> bool:
        """Whether the property's text cannot be read."""
        return self.has_property and _read(self.text)[0] is None

    @property
    def is_leftover(self) -> bool:
        """Whether the property is sound in itself, but made for another network."""
        runs = bool(self.design.nodes) and not self.design.faults
        return runs and self.has_property and not self.has_errors and not self.fits

    @property
    def query(self) -> Query:
        if not self.has_property:
            raise error("empty", "there is no property yet. State one under Property")
        if (query := _bind(self.text, self.design).query) is None:
            raise VnnkitError(*errors(self.findings))
        return query

    @property
    def claim(self) -> Claim | None:
        """None where the text has errors, or says more than a claim can."""
        if self.has_property:
            query = _bind(self.text, self.design).query
            return None if query is None else _claim(query)
        design = self.design
        has_one_of_each = len(design.inputs) == len(design.outputs) == 1
        return Claim(*design.sizes) if has_one_of_each and design.sizes[1] else None

    def describe(self, key: FieldKey) -> str:
        return f"“{key.label}”" if key.layer is None else f"“{key.label}” of {self.design.labels[key.layer]}"

    def check_fields(self, *, of_network: bool, of_property: bool) -> None:
        """While a field shows what was refused, the page shows something else than would be saved or proved."""
        for key, refusal in self.refusals.items():
            if of_property if key.layer is None else of_network:
                raise error("bad-argument", f"mend {self.describe(key)} first. {refusal.reason}")

    def check_question(self) -> None:
        """Raises unless a verdict on this document would say something about its network."""
        self.check_region()
        if any(finding.code == "no-output-condition" for finding in self.findings):
            raise error("empty", "the property says nothing about the outputs. Under Property, say what must hold")

    def check_region(self) -> None:
        """Raises unless the network runs, and the property gives it some input."""
        self.check_fields(of_network=True, of_property=True)
        _ = self.design.model, self.query
        if not self.fits:
            raise error("count-mismatch", f"the property does not fit this network: {errors(self.findings)[0].message}")
        if any(finding.code == "empty-region" for finding in self.findings):
            raise error("empty", "no input meets the property's conditions. Mend them under Property")

    def with_design(self, design: NetworkDesign) -> Document:
        """After an edit of its layers. A property from the page's fields follows until it speaks of outputs."""
        if design is self.design:
            return self
        labels = design.labels
        refusals = {key: each for key, each in self.refusals.items() if key.layer is None or key.layer in labels}
        changed, claim = replace(self, design=design, refusals=refusals), self.claim
        inputs, outputs = design.sizes
        if not self.has_property or claim is None or claim.ensured or claim.inputs != inputs or not outputs:
            return changed
        if self.text != editing.new_text(claim):
            return changed
        return replace(changed, text=editing.new_text(claim.resized(inputs, outputs)))

    def with_network(self, design: NetworkDesign, name: str) -> Document:
        refusals = {key: each for key, each in self.refusals.items() if key.layer is None}
        return replace(self, design=design, network_name=name, refusals=refusals)

    def with_property(self, text: str, name: str = "property") -> Document:
        refusals = {key: each for key, each in self.refusals.items() if key.layer is not None}
        newline = "\r\n" if "\r\n" in text else "\n"
        text = text.replace("\r\n", "\n").replace("\r", "\n")
        return replace(self, text=text, newline=newline, property_name=name, refusals=refusals)

    def editable_claim(self) -> Claim:
        if (claim := self.claim) is None:
            raise error("bad-argument", "this property can only be edited as text")
        return claim

    def with_claim(self, claim: Claim) -> Document:
        old = self.editable_claim()
        if claim.means(old):
            return self
        if not self.has_property or self.text == editing.new_text(old):
            return replace(self, text=editing.new_text(claim.in_order()))
        return replace(self, text=editing.with_claim(self.query, old, claim))

    def with_property_resized(self) -> Document:
        return self.with_property(editing.new_text(self.editable_claim().resized(*self.design.sizes)))

    def with_outputs_negated(self) -> Document:
        if any(finding.code == "no-output-condition" for finding in self.findings):
            raise error("empty", "the property says nothing about the outputs")
        return replace(self, text=editing.with_outputs_negated(self.query))

    def with_refusal(self, key: FieldKey, refusal: RefusedText | None) -> Document:
        if self.refusals.get(key) == refusal:
            return self
        others = {each: value for each, value in self.refusals.items() if each != key}
        return replace(self, refusals=others if refusal is None else {**others, key: refusal})


class _Binding(NamedTuple):
    query: Query | None
    findings: list[Finding]
    fits: bool


@lru_cache(maxsize=2)
def _read(text: str) -> tuple[Query | None, list[Finding]]:
    query, findings, _ = inspect_source(SourceText("the property", text.encode()))
    return query, findings


@lru_cache(maxsize=2)
def _bind(text: str, design: NetworkDesign) -> _Binding:
    query, findings = _read(text)
    if query is None:
        return _Binding(None, findings, False)
    if design.faults or not design.nodes:
        return _Binding(query, [*findings, *lints(query)], False)
    bound, more = check_fit(query, {"": design.model}, None)
    # A query that cannot be bound comes back as it is.
    return _Binding(bound, [*findings, *more], bound is not query)


_claim = lru_cache(maxsize=2)(Claim.of)
