"""Changing what a property's text says, and nothing else: its version, names, comments and other numbers stay."""

import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import replace

from vnnkit.query.builder import Property
from vnnkit.query.printer import Printer, format_query
from vnnkit.query.query import Query
from vnnkit.query.reading.read import parse_query
from vnnkit.query.transform import redeclared, unsafe_region
from vnnkit.query.translate import to_first_generation, to_second_generation
from vnnkit.query.tree import Formula, any_of
from vnnkit.studio.document.claim import Claim
from vnnkit.studio.document.conditions import Inequality

Span = tuple[int, int]

# Comments, strings and quoted names may hold parentheses that do not count.
_PIECE = re.compile(rb';[^\n]*|"[^"]*"|\|[^|]*\||[()]')
_ASSERTION = re.compile(rb"\((?>\s|;[^\n]*)*+assert\b")
_COMMENT = re.compile(rb";[^\n]*")


def new_text(claim: Claim) -> str:
    """In 1.0, whose names are those of the page's fields."""
    declared = to_first_generation(Property(claim.inputs, claim.outputs).find(), False, {})
    formulas = _formulas(claim, claim.assumed, claim.ensured)
    return format_query(replace(declared, assertions=tuple(formulas)))


def with_claim(query: Query, old: Claim, new: Claim) -> str:
    """The query's text, which says `old`, changed to say `new`."""
    text = _Text(query)
    edited = text.spliced(_least_changes(text, old, new))
    found = Claim.of(redeclared(parse_query(edited), query.networks))
    if found is not None and found.means(new):
        return edited
    # A comparison under `not`, in a definition or in a chain cannot be changed by itself.
    return text.spliced(text.replacing(text.assertions, _formulas(new, new.assumed, new.ensured)))


def with_outputs_negated(query: Query) -> str:
    """The text of a query that states the safe region, changed to state the unsafe one."""
    text, claim = _Text(query), Claim.of(query)
    if claim is None:
        return text.spliced(text.replacing(text.assertions, unsafe_region(query).assertions))
    ensured = tuple(row.negated() for row in claim.ensured)
    if not claim.either and len(ensured) > 1:
        return with_claim(query, claim, replace(claim, ensured=ensured, either=True))
    return with_claim(query, claim, replace(claim, ensured=ensured, either=False))


def _formulas(claim: Claim, assumed: Iterable[Inequality], ensured: Sequence[Inequality]) -> list[Formula]:
    """As assertions, which state what must not happen."""
    formulas: list[Formula] = [row.comparison(claim.inputs) for row in assumed]
    unsafe = [row.negated().comparison(claim.inputs) for row in ensured]
    return [*formulas, *unsafe] if claim.either or not unsafe else [*formulas, any_of(unsafe)]


class _Text:
    """A query's text, and where its assertions stand, in bytes."""

    def __init__(self, query: Query) -> None:
        self._query, self._data = query, query.source.text
        self._ends: dict[int, int] = {}
        self._commands: list[Span] = []
        opened = []
        for piece in _PIECE.finditer(self._data):
            if piece[0] == b"(":
                opened.append(piece.start())
            elif piece[0] == b")" and opened:
                start = opened.pop()
                self._ends[start] = piece.end()
                if not opened:
                    self._commands.append((start, piece.end()))
        self._openings = sorted(self._ends)
        self.assertions = [span for span in self._commands if _ASSERTION.match(self._data, span[0])]

    def command_of(self, row: Inequality) -> Span:
        return self._commands[bisect_right(self._commands, row.at or 0, key=lambda span: span[0]) - 1]

    def comparison_of(self, row: Inequality) -> Span:
        start = self._openings[bisect_right(self._openings, row.at or 0) - 1]
        return start, self._ends[start]

    def _in_own_version(self, formulas: Iterable[Formula]) -> Query:
        query = replace(self._query, assertions=tuple(formulas))
        return query if query.generation == 1 else to_second_generation(query, query.version, None, {})

    def printed(self, formulas: Sequence[Formula]) -> list[str]:
        if not formulas:
            return []
        query = self._in_own_version(formulas)
        return list(map(Printer(query).text, query.assertions))

    def replacing(
        self, commands: Sequence[Span], formulas: Sequence[Formula], after: Span | None = None
    ) -> dict[Span, str]:
        """The formulas take the place of the first command or, if there is none, follow `after`."""
        changes = {}
        for start, end in commands:
            comments = "".join(f"{comment.decode()}\n" for comment in _COMMENT.findall(self._data, start, end))
            changes[start, end] = comments
        if formulas:
            lines = list(Printer(self._in_own_version(formulas)).lines())
            added = "\n".join(lines[lines.index("") + 1 :])
            if commands:
                changes[commands[0]] += added
            else:
                place = self._place_after(after)
                changes[place, place] = f"\n{added}"
        return changes

    def _place_after(self, command: Span | None) -> int:
        """Past the comment that follows the command. By default that is the last one before any `check-sat`."""
        requests = (b"(check-sat", b"(get-model", b"(exit")
        _, end = command or [span for span in self._commands if not self._data.startswith(requests, span[0])][-1]
        rest = re.compile(rb"[ \t]*;[^\n]*").match(self._data, end)
        return rest.end() if rest else end

    def spliced(self, changes: dict[Span, str]) -> str:
        pieces, position = [], 0
        for (start, end), new in sorted(changes.items()):
            if start < position:
                continue
            # A command that is removed takes its line with it.
            if not new and self._data[start - 1 : start] == self._data[end : end + 1] == b"\n":
                end += 1
            pieces += [self._data[position:start], new.encode()]
            position = end
        return b"".join([*pieces, self._data[position:]]).decode()


def _least_changes(text: _Text, old: Claim, new: Claim) -> dict[Span, str]:
    before, after = dict.fromkeys([*old.assumed, *old.ensured]), dict.fromkeys([*new.assumed, *new.ensured])
    removed = [row for row in (*old.assumed, *old.ensured) if row not in after]
    added = [row for row in after if row not in before]
    if old.either == new.either and [row.terms for row in removed] == [row.terms for row in added]:
        # Only limits differ, so each comparison is changed where it stands.
        stated = [row.negated() if row.has_output else row for row in added]
        printed = text.printed([row.comparison(new.inputs) for row in stated])
        return dict(zip(map(text.comparison_of, removed), printed, strict=True))
    commands = {text.command_of(row) for row in removed}
    on_outputs = {text.command_of(row) for row in old.ensured}
    restates_outputs = old.ensured != new.ensured or old.either != new.either or bool(commands & on_outputs)
    if restates_outputs:
        commands |= on_outputs
    assumed = [row for row in old.assumed if row in after and text.command_of(row) in commands]
    assumed += [row for row in added if not row.has_output]
    formulas = _formulas(new, assumed, new.ensured if restates_outputs else ())
    last = text.command_of(old.assumed[-1]) if old.assumed and not restates_outputs else None
    return text.replacing(sorted(commands), formulas, last)
