"""VNN-LIB 2.x: networks with typed tensors, and the scoping and typing rules of assertions."""

import json
import math
import re
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import numpy as np
from lark import Token

from vnnkit import spec
from vnnkit.query.numbers import decimal
from vnnkit.query.query import Query
from vnnkit.query.reading.names import NamedElements, NotPlain
from vnnkit.query.reading.reader import Reader, Scope, Steps, flat_indices, offset_of
from vnnkit.query.reading.scan import Run
from vnnkit.query.reading.syntax import Syntax
from vnnkit.query.tree import (
    Array,
    Compare,
    Network,
    Node,
    Number,
    Role,
    Table,
    Tensor,
    Variable,
    conjuncts,
    numbered,
    walk,
)

_STANDARD_NUMBER = re.compile(r"-?[0-9]+(\.[0-9]+)?")
_PHASES = {"version": 0, "foreign_version": 0, "network": 1, "assertion": 2, "run": 2}
_INSTEAD = {
    "not": "turn the comparisons round, and swap `and` with `or`",
    "=>": "write (or ...) with the premise negated",
    "/": "write the quotient as a decimal, or multiply both sides",
    "=": "write `==`",
    "distinct": "write `!=`",
}


def integer_range(element_type: str) -> tuple[int, int] | None:
    found = re.fullmatch(r"(u?)int(\d+)", "uint1" if element_type == "bool" else element_type)
    if found is None:
        return None
    count = 2 ** int(found[2])
    return (0, count - 1) if found[1] else (-count // 2, count // 2 - 1)


class SecondGeneration(Reader):
    generation = 2

    def build(self, commands: list[Syntax]) -> Query | None:
        unparsed = bool(self.findings)
        self._names: set[str] = set()
        self._check_order(commands)
        self._version = self._read_version(commands)
        networks: dict[str, Network] = {}
        for command in commands:
            if command.data == "network":
                network = self._network(command, networks)
                networks.setdefault(network.name, network)
        if not networks:
            if not unparsed:
                self.report("empty", 0, "this file declares no network")
            return None
        self._query = query = Query(self._version, numbered(list(networks.values())), ())
        if query.variable_count > spec.limit("elements"):
            raise self.source.error("limit", query.networks[0].at, spec.limit_message("elements"))
        self._tensors = {tensor.name: tensor for tensor in reversed(query.tensors)}
        self._check_real(query.tensors)
        assertions = tuple(formula for command in commands for formula in self.assertions(command))
        if not assertions and not self.findings:
            self.report("no-assertion", query.networks[-1].at, "a query needs at least one assertion")
        return Query(self._version, query.networks, assertions, self.source)

    def _check_order(self, commands: list[Syntax]) -> None:
        reached = -1
        for command in commands:
            phase = _PHASES[command.data]
            if phase < reached or phase == reached == 0:
                self.report("order", offset_of(command), "a query is one version, then networks, then assertions")
            reached = max(reached, phase)

    def _read_version(self, commands: list[Syntax]) -> str:
        if not commands or _PHASES[commands[0].data]:
            self.report("version-form", 0, "a 2.x query starts with its version", "write (vnnlib-version <2.0>)")
            return spec.versions()[-1]
        token = commands[0].children[2]
        version, known = token.strip("<>"), spec.versions()[1:]
        if version not in known:
            self.report("version", token.start_pos, f"version {version} is not one of {', '.join(known)}")
            return known[-1]
        if commands[0].data == "foreign_version":
            self.report("version-form", token.start_pos, "a version stands in angle brackets", f"write <{version}>")
        return str(version)

    def _claim(self, token: Token) -> str:
        if token in self._names:
            self.report("duplicate", token.start_pos, f"`{token}` is already declared")
        self._names.add(token)
        return str(token)

    def _network(self, command: Syntax, earlier: dict[str, Network]) -> Network:
        name, parts = self._claim(command.children[2]), command.children[3:-1]
        tensors = tuple(self._tensor(part) for part in parts if part.data != "equivalence")
        links = [part.children[1:3] for part in parts if part.data == "equivalence"]
        if len(links) > 1:
            self.report("equivalence", links[1][0].start_pos, "a network has at most one `equal-to` or `isomorphic-to`")
        targets = {kind.replace("-", "_"): str(target) for kind, target in links[:1]}
        network = Network(name, tensors, at=command.children[2].start_pos, **targets)
        if links:
            self._check_equivalence(network, links[0][1], earlier.get(links[0][1]))
        return network

    def _check_equivalence(self, network: Network, token: Token, target: Network | None) -> None:
        at = token.start_pos
        if target is None:
            self.report("undeclared", at, f"no network `{token}` is declared before this one")
            return
        if target.equal_to or target.isomorphic_to:
            hint = f"refer to {target.equal_to or target.isomorphic_to}"
            self.report("equivalence", at, f"{token} itself refers to another network", hint)

        def signature(tensor: Tensor) -> object:
            return tensor.role, tensor.shape, network.equal_to and tensor.element_type

        ours, theirs = ([signature(t) for t in n.tensors if t.role is not Role.HIDDEN] for n in (network, target))
        compared = "shapes and types" if network.equal_to else "shapes"
        if ours != theirs:
            self.report("equivalence", at, f"the inputs and outputs must have the {compared} of those of {token}")
        shared = {t.onnx_name: t for t in target.with_role(Role.HIDDEN) if network.equal_to}
        for tensor in network.with_role(Role.HIDDEN):
            if (twin := shared.get(tensor.onnx_name)) and signature(twin) != signature(tensor):
                self.report("equivalence", tensor.at, f"{twin.name} gives this hidden tensor another shape or type")

    def _tensor(self, part: Syntax) -> Tensor:
        _, _, name, element_type, indices, last, *_ = part.children
        shape = self._integers(indices)
        if shape is not None and 0 in shape:
            self.report("shape", offset_of(indices), "every axis has at least one entry")
        if math.prod(shape or ()) > spec.limit("elements"):
            raise self.source.error("limit", offset_of(indices), spec.limit_message("elements"))
        if last == "initialized" and self._version == "2.0":
            self.report("foreign-operator", last.start_pos, "`initialized` needs version 2.1", "write <2.1>", last)
        onnx_name = json.loads(last, strict=False) if part.data == "hidden" else None
        details = {"onnx_name": onnx_name, "initialized": last == "initialized", "at": name.start_pos}
        return Tensor(self._claim(name), Role(part.data), shape or (), self._element_type(element_type), **details)

    def _integers(self, indices: Syntax) -> tuple[int, ...] | None:
        tokens = indices.children[1:-1:2]
        for token in tokens:
            if not token.isdigit() or len(token) > 18:
                self.report("index", token.start_pos, f"expected a whole number from zero up, found `{token[:40]}`")
                return None
        return tuple(map(int, tokens))

    def _element_type(self, token: Token) -> str:
        name = token.lower()
        if name not in spec.element_types():
            near = get_close_matches({"double": "float64", "float": "float32"}.get(name, name), spec.element_types(), 1)
            hint = f"did you mean `{near[0]}`?" if near else None
            self.report("element-type", token.start_pos, f"`{token}` is not an element type", hint, once=token)
        elif name != token:
            self.report("type-spelling", token.start_pos, f"2.x spells this type `{name}`", once=token)
        return name

    def _check_real(self, tensors: list[Tensor]) -> None:
        for tensor in tensors:
            if (tensor.element_type == "real") != (tensors[0].element_type == "real"):
                self.report("mixed-types", tensor.at, "a query that uses `real` uses no other type", once="real")

    def number(self, token: Token) -> Number | None:
        number = super().number(token)
        if number is not None and not _STANDARD_NUMBER.fullmatch(token):
            self._report_number(number, token.start_pos)
        return number

    def _report_number(self, number: Number, at: int | None) -> None:
        plain = decimal(number.value)
        hint = f"write {plain}" if plain and len(plain) < 60 else None
        self.report("number-form", at, "2.x numbers are plain decimals, without an exponent", hint, once=True)

    def apply(self, tree: Syntax, operands: Sequence[Any]) -> Node | None:
        operator, at = tree.children[1], tree.children[1].start_pos
        if operator == "/" and not self._query.is_real and not isinstance(operands[0], Number):
            self.report("division", at, "2.x has no division, and its rounding would be anyone's guess")
            return None
        if tree.data == "foreign_operation":
            message = f"2.x has no `{operator}`" if operator in _INSTEAD else "a 2.x comparison has two operands"
            self.report("foreign-operator", at, message, _INSTEAD.get(operator), once=operator)
        node = super().apply(tree, operands)
        if node is not None and operator not in ("and", "or", "not", "=>", "+", "-", "*", "/"):
            for comparison in conjuncts([node]):  # type: ignore[list-item]
                assert isinstance(comparison, Compare)
                self._check_types(comparison)
        return node

    def _check_types(self, comparison: Compare) -> None:
        leaves = list(walk([comparison]))
        types = sorted({self._query.tensor_of(n.index).element_type for n in leaves if isinstance(n, Variable)})
        if not types:
            self.report("untyped", comparison.at, "a comparison without a variable has no type")
        elif len(types) > 1:
            self.report("mixed-types", comparison.at, f"this compares {' with '.join(types)}")
        elif (limits := integer_range(types[0])) is not None:
            for value in (leaf.value for leaf in leaves if isinstance(leaf, Number)):
                if value.denominator != 1 or not limits[0] <= value <= limits[1]:
                    self.report("mixed-types", comparison.at, f"{float(value):g} is not of type {types[0]}")

    def steps(self, tree: Syntax, scope: Scope) -> Steps:
        yield from ()
        token = tree.children[0]
        if (tensor := self._tensors.get(token)) is None:
            self.report("undeclared", token.start_pos, f"no tensor `{token}` is declared", once=token)
            return None
        indices = self._integers(tree.children[1]) if len(tree.children) > 1 else ()
        if indices is None:
            return None
        if len(indices) != len(tensor.shape) or (len(tree.children) > 1 and not indices):
            wanted = f"{len(tensor.shape)} indices" if tensor.shape else "no index"
            self.report("index", token.start_pos, f"{token} has the shape {list(tensor.shape)}, so it takes {wanted}")
            return None
        flat = 0
        for axis, (index, size) in enumerate(zip(indices, tensor.shape, strict=True)):
            if index >= size:
                at = tree.children[1].children[1 + 2 * axis].start_pos
                self.report("index-range", at, f"this axis of {token} has {size} entries, from 0 to {size - 1}")
                return None
            flat = flat * size + index
        return Variable(tensor.start + flat)

    def look_up(self, elements: NamedElements, used_at: Array) -> Array:
        tensor = self._tensors.get(elements.tensor)
        if tensor is None or integer_range(tensor.element_type):
            raise NotPlain
        return flat_indices(elements.indices, tensor.shape) + tensor.start

    def admit(self, run: Run, table: Table) -> None:
        tensors = self._query.numbered_tensors
        types, starts = np.array([t.element_type for t in tensors]), [t.start for t in tensors]
        left, right = (types[np.searchsorted(starts, v[run.paired], "right") - 1] for v in (table.left, table.right))
        if (left != right).any():
            raise NotPlain
        for row in np.flatnonzero(run.has_exponent)[:1]:
            number = table.comparison(row).right
            assert isinstance(number, Number)
            self._report_number(number, int(table.literal_at[row]))
