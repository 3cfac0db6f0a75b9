"""Queries as text, in the version and names that they declare. Numbers stay exact."""

import re
from collections.abc import Iterator
from fractions import Fraction
from functools import cache, cached_property
from itertools import pairwise, product

from vnnkit import spec
from vnnkit.diagnostics import past_limit
from vnnkit.query.numbers import decimal
from vnnkit.query.query import Query
from vnnkit.query.tree import (
    RELATIONS,
    And,
    Arithmetic,
    Compare,
    Formula,
    Network,
    Node,
    Number,
    Or,
    Table,
    Tensor,
    Variable,
    children,
    fold,
    is_absolute,
    walk,
)

_BARE_SYMBOL = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII)
_PLAIN_DECIMAL = re.compile(r"-?(0|[1-9]\d*)\.\d+")
_FIRST_GENERATION_RELATIONS = {"==": "=", "!=": "distinct"}
_ESCAPES = str.maketrans({"\\": r"\\", '"': r"\"", "\n": r"\n", "\t": r"\t"})


def format_query(query: Query) -> str:
    return "\n".join(Printer(query).lines()) + "\n"


def format_shape(shape: tuple[int, ...]) -> str:
    return f"[{','.join(map(str, shape))}]"


def element_names(tensor: Tensor, generation: int) -> list[str]:
    if not tensor.shape:
        names = [tensor.name]
    else:
        opening, separator, closing = ("_", "-", "") if generation == 1 else ("[", ",", "]")
        indices = product(*(map(str, range(size)) for size in tensor.shape))
        names = [f"{tensor.name}{opening}{separator.join(index)}{closing}" for index in indices]
    return names if _BARE_SYMBOL.fullmatch(tensor.name) else [f"|{name}|" for name in names]


class Printer:
    def __init__(self, query: Query) -> None:
        self._query = query
        self._relations = _FIRST_GENERATION_RELATIONS if query.generation == 1 else {}

    @cached_property
    def _names(self) -> list[str]:
        query = self._query
        return [name for tensor in query.numbered_tensors for name in element_names(tensor, query.generation)]

    def lines(self) -> Iterator[str]:
        query = self._query
        self._check_size()
        if query.generation == 1:
            yield from (f"(declare-const {name} Real)" for name in self._names)
        else:
            yield f"(vnnlib-version <{query.version}>)"
            for network in query.networks:
                yield from _declaration(network)
        yield ""
        for formula in query.assertions:
            if isinstance(formula, Table) and not formula.disjunctive:
                yield from (f"(assert {text})" for text in self._groups(formula, False))
            elif isinstance(formula, Or | Table) and len(lines := list(self._alternatives(formula))) > 1:
                yield from ("(assert (or", *(f"    {line}" for line in lines), "))")
            else:
                yield f"(assert {self.text(formula)})"

    def _check_size(self) -> None:
        """Shared nodes are written out in full, which can take exponential room."""
        root = And(self._query.assertions)
        ceiling = sum(len(children(node)) for node in walk([root])) + spec.limit("expansion")
        sizes: dict[Node, int] = {}

        def size(node: Node, parts: list[int]) -> int:
            if is_absolute(node) and self._query.generation == 2:
                raise self._query.source.error("untranslatable", None, "2.x cannot say an absolute value", "write 1.0")
            copies = 3 if is_absolute(node) else 1
            return min(1 + copies * sum(parts), ceiling + 1)

        if fold(root, size, done=sizes) > ceiling:
            raise past_limit("expansion", self._query.source.name)

    def _alternatives(self, formula: Or | Table) -> Iterator[str]:
        """Competition tools want each alternative of 1.0 inside an `and`, even a lone comparison."""
        wrap = self._query.generation == 1
        for node in walk([formula], lambda node: node.operands if isinstance(node, Or) else ()):
            if isinstance(node, Table) and node.disjunctive:
                yield from self._groups(node, wrap)
            elif not isinstance(node, Or):
                yield f"(and {self.text(node)})" if wrap and isinstance(node, Compare) else self.text(node)

    def text(self, root: Node) -> str:
        pieces: list[str] = []
        stack: list[Node | str] = [root]
        while stack:
            node = stack.pop()
            if isinstance(node, str):
                pieces.append(node)
            elif is_absolute(node):
                # SMT-LIB has `abs` only for integers.
                [term] = children(node)
                stack += ("))", term, " (- ", term, " 0.0) ", term, "(ite (>= ")
            elif isinstance(node, Arithmetic | Compare | And | Or) and children(node):
                pieces.append(f"({self._head(node)}")
                stack.append(")")
                for child in reversed(children(node)):
                    stack += (self._spliced(child, node) or child, " ")
            else:
                pieces.append(self._leaf(node))
        return "".join(pieces)

    def _head(self, node: Arithmetic | Compare | And | Or) -> str:
        if isinstance(node, Compare):
            return self._relations.get(node.relation, node.relation)
        return node.operator if isinstance(node, Arithmetic) else "and" if isinstance(node, And) else "or"

    def _spliced(self, child: Node, parent: Node) -> str | None:
        if isinstance(child, Table) and child.disjunctive == isinstance(parent, Or):
            return " ".join(self._groups(child, False))
        return None

    def _leaf(self, node: Node) -> str:
        if isinstance(node, Number):
            return decimal(node.value) or f"(/ {node.value.numerator}.0 {node.value.denominator}.0)"
        if isinstance(node, Variable):
            return self._names[node.index]
        if isinstance(node, Table):
            return f"({'or' if node.disjunctive else 'and'} {' '.join(self._groups(node, False))})"
        # 2.x has no constants for truth, but has finite variables.
        if self._query.generation == 1:
            return "true" if isinstance(node, And) else "false"
        return f"({'<=' if isinstance(node, And) else '<'} {self._names[0]} {self._names[0]})"

    def _groups(self, table: Table, wrap: bool) -> Iterator[str]:
        names, relations = self._names, [self._relations.get(relation, relation) for relation in RELATIONS]
        # Thousands of boxes repeat the same few numbers.
        numbers = map(cache(_plain), table.literals(table.right < 0))
        columns = zip(table.relation.tolist(), table.left.tolist(), table.right.tolist(), strict=True)
        rows = [
            f"({relations[code]} {names[left]} {names[right] if right >= 0 else next(numbers)})"
            for code, left, right in columns
        ]
        for first, last in pairwise(table.starts.tolist()):
            yield f"(and {' '.join(rows[first:last])})" if wrap or last > first + 1 else rows[first]


def _plain(literal: str) -> str | None:
    return literal if _PLAIN_DECIMAL.fullmatch(literal) else decimal(Fraction(literal))


def _declaration(network: Network) -> Iterator[str]:
    yield f"\n(declare-network {network.name}"
    if target := network.equal_to or network.isomorphic_to:
        yield f"    ({'equal' if network.equal_to else 'isomorphic'}-to {target})"
    for tensor in network.tensors:
        extra = " initialized" * tensor.initialized
        if tensor.onnx_name is not None:
            extra = f' "{tensor.onnx_name.translate(_ESCAPES)}"'
        yield f"    (declare-{tensor.role} {tensor.name} {tensor.element_type} {format_shape(tensor.shape)}{extra})"
    yield ")"


def describe(query: Query, formula: Formula) -> str:
    """A formula for a message."""
    text = Printer(query).text(formula) if sum(1 for _ in walk([formula])) < 20 else "a long comparison"
    return text if len(text) < 200 else f"{text[:200]}..."
