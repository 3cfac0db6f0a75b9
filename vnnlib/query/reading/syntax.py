"""From text to one parse tree for each command, by the grammars in `spec`."""

import io
import re
from collections.abc import Iterator
from contextlib import suppress
from difflib import get_close_matches
from functools import cache
from pickle import UnpicklingError
from typing import Any, Protocol

import lark
from lark import Lark, Token
from lark.exceptions import UnexpectedToken
from lark.lexer import Lexer

from vnnkit import __version__, spec
from vnnkit.diagnostics import Finding, SourceText, VnnkitError
from vnnkit.files import cache_folder, write_bytes
from vnnkit.query.reading.scan import Scanner
from vnnkit.stopping import checkpoint


class Syntax(Protocol):
    """A parse tree. The grammar says which of its children are tokens, and which are trees."""

    data: str
    children: list[Any]

    def iter_subtrees_topdown(self) -> Iterator[Any]: ...


_GAP = rb"(?>[ \t\r\n]++|;[^\r\n]*+)*+"
_WORD = {
    1: re.compile(_GAP + rb'([()]|"(?>[^"]|"")*+"|\|[^|]*+\||[^ \t\r\n();"|]++|["|])'),
    2: re.compile(_GAP + rb'([][(),]|"(?>[^"\\]|\\.)*+"|[^][ \t\r\n(),;"]++|")'),
}
_SECOND_GENERATION = re.compile(_GAP + rb"\(" + _GAP + rb"(?:vnnlib-version|declare-network)", re.IGNORECASE)
_COMMAND_WORDS = {"assert", "declare-const", "declare-fun", "define-fun", "declare-network", "check-sat"}
_INFIX = {"<", "<=", ">", ">=", "=", "==", "!=", "+", "-", "*", "/", "and", "or"}
_DESCRIPTIONS = {
    "NUMBER": "a number",
    "SYMBOL": "a name",
    "STRING": "a quoted string",
    "KEYWORD": "a :keyword",
    "VERSION": "a version such as <2.0>",
}


def generation_of(source: SourceText) -> int:
    return 2 if _SECOND_GENERATION.match(source.text) else 1


class _GivenTokens(Lexer):
    def __init__(self, _configuration: object) -> None:
        pass

    def lex(self, tokens: list[Token]) -> Iterator[Token]:  # type: ignore[override]
        return iter(tokens)


def _lalr_parser(grammar: str) -> Lark:
    """Building its tables takes longer than reading most queries. Lark's own cache is not written atomically."""
    # The tables are a pickle that names this module.
    folder = cache_folder(f"{lark.__version__} {__version__} {__name__} {grammar}".encode())
    if folder is not None:
        with suppress(OSError, EOFError, UnpicklingError):
            return Lark.load(io.BytesIO((folder / "parser").read_bytes()))
    parser = Lark(grammar, start="command", parser="lalr", lexer=_GivenTokens, keep_all_tokens=True)
    if folder is not None:
        parser.save(saved := io.BytesIO())
        with suppress(VnnkitError):
            write_bytes(folder / "parser", saved.getvalue())
    return parser


class _Language:
    """A grammar's parser, and its terminals for our lexer."""

    def __init__(self, generation: int) -> None:
        self.parser = _lalr_parser(spec.grammar(generation))
        terminals = self.parser.terminals
        self.keywords = {t.pattern.value: t.name for t in terminals if t.pattern.type == "str"}
        patterns = {t.name: t.pattern.to_regexp() for t in terminals if t.pattern.type == "re"}
        # Sorted, so that NUMBER is tried before SYMBOL.
        self._others = re.compile("|".join(f"(?P<{name}>{patterns[name]})" for name in sorted(patterns)))

    def terminal(self, word: str) -> str:
        if word in self.keywords:
            return self.keywords[word]
        found = self._others.fullmatch(word)
        return found.lastgroup if found and found.lastgroup else "UNKNOWN"


_language = cache(_Language)


class Parser:
    """Parses a source command by command. A fault goes to `findings` and costs only its own command."""

    def __init__(self, source: SourceText, generation: int, findings: list[Finding], fast: bool = True) -> None:
        self._source, self._generation, self._findings = source, generation, findings
        self._language = _language(generation)
        self._scanner = Scanner(source.text, generation) if fast else None

    def commands(self, start: int = 0, end: int | None = None) -> Iterator[Syntax]:
        for tokens in self._token_lists(start, end):
            if (tree := self._parse(tokens)) is not None:
                yield tree

    def formulas(self, start: int, end: int) -> Iterator[Syntax | None]:
        """Parse a run of formulas word by word, each as the body of an assertion. None stands for one with a fault."""
        keywords = self._language.keywords
        opening, head, closing = (Token(keywords[word], word, start) for word in ("(", "assert", ")"))
        for tokens in self._token_lists(start, end):
            tree = self._parse([opening, head, *tokens, closing])
            yield None if tree is None else tree.children[2]

    def _report(self, code: str, offset: int | None, message: str, hint: str | None = None) -> None:
        self._findings.append(self._source.finding(code, offset, message, hint))

    def _token_lists(self, position: int, end: int | None) -> Iterator[list[Token]]:
        text, next_word = self._source.text, _WORD[self._generation].match
        end = len(text) if end is None else end
        tokens: list[Token] = []
        # For each open parenthesis: whether its operands are formulas that a run may stand for.
        plain: list[bool] = []
        while len(self._findings) <= spec.limit("errors") and (found := next_word(text, position, end)):
            word, offset, position = found[1].decode(errors="replace"), found.start(1), found.end()
            if word == "(":
                checkpoint()
            if word == "(" and (run := self._run_at(offset, plain)) is not None:
                position = run.value.end
                tokens.append(run)
            elif not plain and word != "(":
                position = self._skip_stray(word, offset, end)
                continue
            else:
                if word in _COMMAND_WORDS and len(plain) > 1 and tokens[-1] == "(":
                    self._report("unclosed", tokens[0].start_pos, "this parenthesis is never closed")
                    tokens, plain = tokens[-1:], [False]
                self._track(word, offset, tokens, plain)
                tokens.append(Token(self._language.terminal(word), word, offset))
            if not plain:
                yield tokens
                tokens = []
        if plain and len(self._findings) <= spec.limit("errors"):
            self._report("unclosed", tokens[0].start_pos, "this parenthesis is never closed")

    def _track(self, word: str, offset: int, tokens: list[Token], plain: list[bool]) -> None:
        if word == "(":
            plain.append(False)
            if len(plain) > spec.limit("nesting"):
                raise self._source.error("limit", offset, spec.limit_message("nesting"))
        elif word == ")":
            plain.pop()
        elif word in ("and", "or") and tokens[-1] == "(" and len(plain) > 1:
            plain[-1] = plain[-2] or (len(plain) == 2 and tokens[1] == "assert")

    def _run_at(self, offset: int, plain: list[bool]) -> Token | None:
        if self._scanner is None or (plain and not plain[-1]):
            return None
        kind = "FORMULAS" if plain else "STATEMENTS"
        if (run := self._scanner.run_at(offset, kind)) is None:
            return None
        token = Token(kind, "...", offset)
        token.value = run
        return token

    def _skip_stray(self, word: str, offset: int, end: int) -> int:
        if word == ")":
            self._report("unopened", offset, "this parenthesis closes nothing")
            return offset + 1
        hint = "a comment starts with `;`" if word.startswith(("#", "//", "%")) else None
        self._report("syntax", offset, f"expected `(`, found {_shown(word)}", hint)
        line_end = re.compile(rb"[\r\n]").search(self._source.text, offset, end)
        return line_end.end() if line_end else end

    def _parse(self, tokens: list[Token]) -> Syntax | None:
        try:
            return self._language.parser.parse(tokens)
        except UnexpectedToken as fault:
            place = next((i for i, token in enumerate(tokens) if token is fault.token), len(tokens) - 1)
            self._explain(tokens, place, fault.accepts)
            return None

    def _explain(self, tokens: list[Token], place: int, accepted: set[str]) -> None:
        token = tokens[place]
        if (infix := self._as_prefix(tokens, place)) is not None:
            self._report("infix", token.start_pos, "an operator comes before its operands", f"write {infix}")
            return
        words = [word for word, terminal in self._language.keywords.items() if terminal in accepted]
        expected = [f"`{word}`" for word in sorted(words)]
        expected += [description for terminal, description in _DESCRIPTIONS.items() if terminal in accepted]
        listed = " or ".join(filter(None, [", ".join(expected[:-1]), expected[-1]]))
        near = get_close_matches(token[:40].lower(), words, 1)
        hint = f"did you mean `{near[0]}`?" if near else None
        if token in ("(", "[") and tokens[place - 1] == token:
            hint = "this bracket is doubled"
        if token.startswith("declare-") and not hint:
            hint = "1.0 declares variables; 2.x starts with (vnnlib-version <2.0>) and declares networks"
        self._report("syntax", token.start_pos, f"expected {listed}, found {_shown(token)}", hint)

    def _as_prefix(self, tokens: list[Token], place: int) -> str | None:
        """If the fault is inside `(a op b)`, the text `(op a b)`."""
        opening, depth = place, 0
        while opening > 0 and depth >= 0:
            opening -= 1
            depth += (tokens[opening] == ")") - (tokens[opening] == "(")
        items, depth = [], 0
        for index in range(opening + 1, len(tokens)):
            token = tokens[index]
            if depth == 0 and token != "[":
                items.append(token)
            depth += (token in ("(", "[")) - (token in (")", "]"))
            if depth < 0:
                break
        if items and items[0] == "assert":
            items = items[1:]
        if len(items) != 4 or items[1] not in _INFIX or items[0] in _INFIX:
            return None
        left, operator, right, closing = (item.start_pos for item in items)
        parts = (self._source.text[a:b].decode(errors="replace") for a, b in ((left, operator), (right, closing)))
        return f"({items[1]} {' '.join(' '.join(part.split())[:60] for part in parts)})"


def _shown(word: str) -> str:
    return f"`{word[:40]}`" if word.isascii() and word.isprintable() else ascii(word[:40])
