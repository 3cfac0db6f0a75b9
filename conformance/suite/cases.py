"""The suite's fixed cases, from `cases/`."""

import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import onnx.parser

from vnnkit.files import PathLike, new_folder, write_bytes, write_text
from vnnkit.tables import format_rows

QUERY = "query.vnnlib"


@dataclass(frozen=True)
class Case:
    """`cases/README.md` describes the fields."""

    name: str
    version: str = ""
    query: str = ""
    models: Mapping[str, str | onnx.ModelProto] = field(default_factory=dict)
    verdict: str = ""
    witness: Mapping[str, list[float]] = field(default_factory=dict)
    why: str = ""
    rule: str = ""
    line: int | None = None
    column: int | None = None
    files: Mapping[str, Any] = field(default_factory=dict)
    command: str = ""
    certificate: str = ""

    def write(self, folder: Path) -> dict[str, str]:
        """Returns the model's file for each network."""
        models = {name: f"{name}.onnx" for name in self.models}
        files = {QUERY: self.query} if self.query else {}
        for path, content in (
            files | {models[name]: {"onnx": text} for name, text in self.models.items()} | dict(self.files)
        ).items():
            write_bytes(folder / path, _content(content))
        return models


def _content(content: Any) -> bytes:
    if isinstance(content, str):
        return content.encode()
    if "hex" in content:
        return bytes.fromhex(content["hex"])
    model = content["onnx"]
    return (onnx.parser.parse_model(model) if isinstance(model, str) else model).SerializeToString()


def cases() -> list[Case]:
    return [
        Case(f"{path.stem}/{name}", **fields)
        for path in sorted(Path(__file__).parent.with_name("cases").glob("*.toml"))
        for name, fields in tomllib.loads(path.read_text(encoding="utf-8")).items()
    ]


def export_suite(folder: PathLike) -> None:
    """Each case as a folder of ordinary files, and `expected.csv`."""
    with new_folder(folder) as scratch:
        rows = [("case", "verdict", "rule", "line", "column", "certificate")]
        for case in cases():
            case.write(scratch / case.name)
            place = str(case.line or ""), str(case.column or "")
            rows.append((case.name, case.verdict, case.rule, *place, case.certificate))
        write_text(scratch / "expected.csv", format_rows(rows))
