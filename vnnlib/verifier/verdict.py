"""What `verify` answers. `Sat` needs a witness from the judge, and `Unsat` a proof that covers every case."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar

from vnnkit import markup
from vnnkit.diagnostics import Finding
from vnnkit.verifier.results import Refutation
from vnnkit.witness.judge import CheckedWitness


@dataclass(frozen=True)
class _Answer:
    """`answer` is the standard's word, and `meaning` one line for a person."""

    answer: ClassVar[str]
    meaning: str
    warnings: tuple[Finding, ...] = field(default=(), kw_only=True)
    seconds: float = field(default=0.0, kw_only=True)

    def to_json(self) -> dict[str, Any]:
        findings = [finding.to_json() for finding in self.warnings]
        return {"verdict": self.answer, "meaning": self.meaning, "seconds": self.seconds, "findings": findings}

    def _repr_html_(self) -> str:
        return markup.headline(self.answer, f"{self.meaning} ({self.seconds:.2f} s)") + markup.findings(self.warnings)


@dataclass(frozen=True)
class Sat(_Answer):
    answer = "sat"
    witness: CheckedWitness

    def to_json(self) -> dict[str, Any]:
        values = {name: array.tolist() for name, array in self.witness.values.items()}
        return super().to_json() | {"class": self.witness.winner, "witness": values}

    def _repr_html_(self) -> str:
        return super()._repr_html_() + self.witness._repr_html_()


@dataclass(frozen=True)
class Unsat(_Answer):
    """If a certificate was asked for, either `certificate` is its file, or `uncertified` says why there is none."""

    answer = "unsat"
    refutation: Refutation = field(repr=False, compare=False)
    certificate: Path | None = None
    uncertified: str | None = None

    def to_json(self) -> dict[str, Any]:
        certificate = None if self.certificate is None else str(self.certificate)
        return super().to_json() | {"certificate": certificate, "uncertified": self.uncertified}


@dataclass(frozen=True)
class Unknown(_Answer):
    answer = "unknown"


@dataclass(frozen=True)
class TimedOut(_Answer):
    answer = "timed-out"


Verdict = Sat | Unsat | Unknown | TimedOut
