"""The standard as data: grammars, the operator table, element types, limits and the catalogue of rules."""

import tomllib
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

_FOLDER = Path(__file__).parent


@dataclass(frozen=True)
class Rule:
    """One entry of the catalogue. A departure has only one meaning, so commands other than `check` read past it."""

    code: str
    severity: str
    summary: str
    explanation: str
    departure: bool = False


@dataclass(frozen=True)
class ScoringRules:
    """One year of VNN-COMP. `scoring.toml` describes the fields."""

    year: int
    right_points: int
    wrong_points: int
    tolerance: float
    written_outputs: bool
    refutations_cost: bool
    late_is_timeout: bool
    extended: list[str]
    output_error: float = 0.0


@cache
def _table(name: str) -> dict[str, Any]:
    return tomllib.loads((_FOLDER / f"{name}.toml").read_text(encoding="utf-8"))


def grammar(generation: int) -> str:
    return (_FOLDER / f"v{generation}.lark").read_text(encoding="utf-8")


@cache
def rules() -> dict[str, Rule]:
    return {code: Rule(code, **fields) for code, fields in _table("rules").items()}


def operator_groups() -> dict[str, list[str]]:
    return dict(_table("standard")["operators"])


def table_operators() -> list[str]:
    return [operator for group in operator_groups().values() for operator in group]


def element_types() -> dict[str, int]:
    """The name of each 2.x element type, with its number in ONNX."""
    return dict(_table("standard")["element-types"])


def versions() -> list[str]:
    return list(_table("standard")["versions"])


def competition(name: str) -> float:
    return float(_table("standard")["competition"][name])


def scoring_years() -> list[int]:
    return sorted(map(int, _table("scoring")))


@cache
def scoring_rules(year: int | None = None) -> ScoringRules:
    """By default, the newest."""
    year = year or scoring_years()[-1]
    return ScoringRules(year, **{name.replace("-", "_"): value for name, value in _table("scoring")[str(year)].items()})


def witness_prefixes(benchmark: str) -> list[str]:
    table = _table("standard")["witness-prefixes"]
    return [prefix for word, prefixes in table.items() if word in benchmark for prefix in prefixes]


def limit(name: str) -> int:
    return int(_table("limits")[name]["value"])


def limit_message(name: str) -> str:
    return f"past the limit of {limit(name):,} {_table('limits')[name]['counts']}"
