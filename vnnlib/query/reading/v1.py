"""VNN-LIB 1.0: SMT-LIB commands, whose variables are gathered into tensors by their names."""

import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
from lark import Token

from vnnkit import spec
from vnnkit.query.query import Query
from vnnkit.query.reading.names import NamedElements, NotPlain, read_elements
from vnnkit.query.reading.reader import Reader, Scope, Steps, flat_indices, offset_of
from vnnkit.query.reading.scan import Run
from vnnkit.query.reading.syntax import Syntax
from vnnkit.query.tree import And, Array, Formula, Network, Node, Or, Role, Tensor, Variable, numbered

_ELEMENT = re.compile(r"(.+)_([0-9]{1,18}(?:-[0-9]{1,18})*)", re.DOTALL)
_NEVER = np.iinfo(np.int32).max
_SECOND_GENERATION_WORDS = {"==": "=", "!=": "distinct"}


def split_name(name: str) -> tuple[str, tuple[int, ...]]:
    """The tensor and indices that a variable's name stands for. A name without indices is a scalar."""
    found = _ELEMENT.fullmatch(name)
    return (found[1], tuple(map(int, found[2].split("-")))) if found else (name, ())


def _symbol(token: Token) -> str:
    return token[1:-1] if token.startswith("|") else str(token)


@dataclass
class _Declarations:
    """The elements of one tensor that have been declared, and where: singly, or a run at a time."""

    rank: int
    at: int
    single: list[tuple[int, ...]] = field(default_factory=list)
    bulk: list[Array] = field(default_factory=list)

    def columns(self) -> Array:
        """A row for each axis, then one of offsets."""
        return np.concatenate([np.array(self.single, np.int64).reshape(-1, self.rank + 1).T, *self.bulk], axis=1)


@dataclass(frozen=True)
class _Function:
    parameters: list[tuple[str, str]]
    body: Syntax
    size: int


class FirstGeneration(Reader):
    generation = 1

    def build(self, commands: list[Syntax]) -> Query | None:
        self._declarations: dict[str, _Declarations] = {}
        self._constants: dict[str, Node | None] = {"true": And(()), "false": Or(())}
        self._functions: dict[str, _Function] = {}
        self._declared_at: dict[str, Array] = {}
        for command in commands:
            self._declare(command)
        shapes = {name: self._settle(name, declarations) for name, declarations in self._declarations.items()}
        roles = guess_roles(list(shapes))
        tensors = [Tensor(name, roles[name], shape, at=self._declarations[name].at) for name, shape in shapes.items()]
        networks = numbered([Network("N", tuple(sorted(tensors, key=lambda t: t.role is not Role.INPUT)))])
        self._tensors = {tensor.name: tensor for tensor in networks[0].tensors}
        assertions = tuple(self._script(commands))
        if not tensors and not self.findings:
            self.report("empty", 0, "this file declares no variable")
        return Query("1.0", networks, assertions, self.source)

    def _script(self, commands: list[Syntax]) -> Iterator[Formula]:
        asked = False
        for command in commands:
            if command.data == "define":
                self._define(command)
            asked |= command.data == "request"
            for formula in self.assertions(command):
                if asked:
                    message = "an assertion after `check-sat` or `exit` would start a second query"
                    self.report("order", offset_of(command), message, once=True)
                yield formula

    def _declare(self, command: Syntax) -> None:
        if command.data == "run":
            self._declare_run(command.children[0].value)
        elif command.data == "declare":
            token, sort = command.children[2], command.children[-2]
            self._check_sort(sort, ["Real"])
            name, indices = split_name(_symbol(token))
            if (known := self._of_rank(name, len(indices), token.start_pos)) is not None:
                known.single.append((*indices, token.start_pos))

    def _declare_run(self, run: Run) -> None:
        try:
            groups = list(read_elements(run.declared, self.generation))
        except NotPlain:
            for command in self.word_by_word(run):
                self._declare(command)
            return
        for group in groups:
            offsets = run.declared_at[group.rows]
            if (known := self._of_rank(group.tensor, len(group.indices), int(offsets[0]))) is not None:
                known.bulk.append(np.stack([*group.indices, offsets]))

    def _of_rank(self, name: str, rank: int, at: int) -> _Declarations | None:
        known = self._declarations.setdefault(name, _Declarations(rank, at))
        if known.rank == rank:
            return known
        message = f"the elements of {name} have {known.rank} indices elsewhere and {rank} here"
        self.report("mixed-notation", at, message, "keep to unrolled names or to matrix names", once=name)
        return None

    def _check_sort(self, sort: Token, allowed: list[str]) -> None:
        if sort == "real":
            self.report("type-spelling", sort.start_pos, "1.0 spells this sort `Real`", once=True)
        elif sort not in allowed:
            self.report("sort", sort.start_pos, f"expected the sort {' or '.join(allowed)}, found `{sort}`", once=sort)

    def _settle(self, name: str, declarations: _Declarations) -> tuple[int, ...]:
        """The tensor's shape. Records where each element is declared, and reports those declared twice or never."""
        *indices, offsets = declarations.columns()
        shape = tuple(int(index.max()) + 1 for index in indices)
        if math.prod(shape) + sum(map(len, self._declared_at.values())) > spec.limit("elements"):
            raise self.source.error("limit", declarations.at, spec.limit_message("elements"))
        flat = np.broadcast_to(flat_indices(indices, shape), offsets.shape)
        first = self._declared_at[name] = np.full(math.prod(shape), _NEVER, np.int32)
        np.minimum.at(first, flat, offsets.astype(np.int32))
        for at in np.sort(offsets[first[flat] != offsets]):
            self.report("duplicate", int(at), f"this element of {name} is already declared")
        if len(missing := np.flatnonzero(first == _NEVER)):
            example = "-".join(map(str, np.unravel_index(missing[0], shape)))
            message = f"{name} has {len(missing)} undeclared elements, from {name}_{example}"
            self.report("undeclared-element", declarations.at, message, "indices start at 0")
        return shape

    def _define(self, command: Syntax) -> None:
        token, sort, body = command.children[2], command.children[-3], command.children[-2]
        name, listed = _symbol(token), [child.children[1:3] for child in command.children[4:-4]]
        if name in self._constants or name in self._functions or self._variable(name, _NEVER) is not None:
            self.report("duplicate", token.start_pos, f"`{name}` is already declared")
        for each in (sort, *(parameter_sort for _, parameter_sort in listed)):
            self._check_sort(each, ["Real", "Bool"])
        parameters = [(_symbol(parameter), str(parameter_sort)) for parameter, parameter_sort in listed]
        self._check_unique([parameter for parameter, _ in listed])
        # Reading the body here finds its faults once, and keeps a function from calling itself.
        value = self.node(body, {p: And(()) if s == "Bool" else Variable(0) for p, s in parameters})
        if value is not None and isinstance(value, Formula) != (sort == "Bool"):
            self.report("sort", sort.start_pos, f"the body of `{name}` is not of sort {sort}")
        if parameters and value is not None:
            self._functions[name] = _Function(parameters, body, sum(1 for _ in body.iter_subtrees_topdown()))
        else:
            self._constants[name] = value

    def _check_unique(self, tokens: Sequence[Token]) -> None:
        seen = set()
        for token in tokens:
            if _symbol(token) in seen:
                self.report("duplicate", token.start_pos, f"`{token}` is bound twice")
            seen.add(_symbol(token))

    def _variable(self, symbol: str, used_at: int) -> Variable | None:
        name, indices = split_name(symbol)
        tensor = self._tensors.get(name)
        if tensor is None or len(indices) != len(tensor.shape):
            return None
        flat = 0
        for index, size in zip(indices, tensor.shape, strict=True):
            if index >= size:
                return None
            flat = flat * size + index
        return Variable(tensor.start + flat) if self._declared_at[name][flat] < used_at else None

    def look_up(self, elements: NamedElements, used_at: Array) -> Array:
        if (tensor := self._tensors.get(elements.tensor)) is None:
            raise NotPlain
        flat = flat_indices(elements.indices, tensor.shape)
        if (self._declared_at[tensor.name][flat] > used_at).any():
            raise NotPlain
        return flat + tensor.start

    def steps(self, tree: Syntax, scope: Scope) -> Steps:
        if tree.data == "name":
            return self._name(tree.children[0], scope)
        if tree.data == "annotated":
            return (yield tree.children[2], scope)
        if tree.data == "call":
            return (yield from self._call(tree, scope))
        bindings = [binding.children[1:3] for binding in tree.children[3:-3]]
        self._check_unique([token for token, _ in bindings])
        inner = dict(scope)
        self.charge(len(scope) // 100, offset_of(tree))
        for token, term in bindings:
            inner[_symbol(token)] = yield term, scope
        return (yield tree.children[-2], inner)

    def _name(self, token: Token, scope: Scope) -> Node | None:
        name = _symbol(token)
        for table in (scope, self._constants):
            if name in table:
                return table[name]
        if (variable := self._variable(name, token.start_pos or 0)) is None:
            finite = name.lower().lstrip("+-") not in ("nan", "inf", "infinity")
            hint = f"add (declare-const {token} Real) before this" if finite else "numbers are finite"
            self.report("undeclared", token.start_pos, f"`{name}` is not declared", hint, once=name)
        return variable

    def _call(self, tree: Syntax, scope: Scope) -> Steps:
        token, at = tree.children[1], offset_of(tree)
        function = self._functions.get(_symbol(token))
        if function is None and token == "abs":
            # It is no keyword, since files define it for themselves where their solver has it only for integers.
            return (yield from self.operation(tree, scope))
        if function is None:
            if token not in self._constants or self._constants[token] is not None:
                spelling = _SECOND_GENERATION_WORDS.get(token, token.lower() if token.isupper() else None)
                hint = f"did you mean `{spelling}`?" if spelling else None
                self.report("undeclared", token.start_pos, f"`{token}` is not an operator or a function", hint, token)
            return None
        arguments = []
        for child in tree.children[2:-1]:
            arguments.append((yield child, scope))
        if None in arguments:
            return None
        if [isinstance(a, Formula) for a in arguments] != [sort == "Bool" for _, sort in function.parameters]:
            self.report("arity", at, f"`{token}` takes ({' '.join(sort for _, sort in function.parameters)})")
            return None
        self.charge(function.size, at)
        return (yield function.body, {name: a for (name, _), a in zip(function.parameters, arguments, strict=True)})


def guess_roles(names: list[str]) -> dict[str, Role]:
    """Without a model: X is the input; failing that, all but Y are; failing that, the first tensor is."""
    for input_name, output_name in ("XY", "xy"):
        if input_name in names:
            return {name: Role.INPUT if name == input_name else Role.OUTPUT for name in names}
        if output_name in names:
            return {name: Role.OUTPUT if name == output_name else Role.INPUT for name in names}
    return {name: Role.OUTPUT if position else Role.INPUT for position, name in enumerate(names)}
