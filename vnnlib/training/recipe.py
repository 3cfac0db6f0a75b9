"""How a network is trained, and what comes of it."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field
from numbers import Integral
from typing import TYPE_CHECKING, Any

from vnnkit.diagnostics import error
from vnnkit.markup import Displayed

if TYPE_CHECKING:
    import onnx

CHOICES = {
    "task": ("auto", "regression", "classification"),
    "optimiser": ("adam", "sgd"),
    "schedule": ("plateau", "step", "none"),
}


@dataclass(frozen=True)
class Recipe:
    """`test` is a share of all the data, and `validation` of the rest.

    The rate is multiplied by `decay` after `patience` epochs without a better validation loss or, on the step
    schedule, every `patience` epochs. Training ends after `early_stop` such epochs, unless that is 0.
    `standardise` trains on centred and scaled data; the network still takes and gives the data's own units.
    """

    task: str = "auto"
    epochs: int = 50
    batch: int = 64
    optimiser: str = "adam"
    rate: float = 0.003
    momentum: float = 0.9
    weight_decay: float = 0.0
    schedule: str = "plateau"
    patience: int = 3
    decay: float = 0.3
    early_stop: int = 12
    validation: float = 0.2
    test: float = 0.2
    standardise: bool = True
    seed: int = 0

    def __post_init__(self) -> None:
        valid = {name: getattr(self, name) in choices for name, choices in CHOICES.items()}
        counts = {"epochs": 1, "batch": 1, "patience": 1, "early_stop": 0, "seed": 0}
        valid |= {name: _is_count(getattr(self, name), least) for name, least in counts.items()}
        valid |= {name: 0 <= getattr(self, name) < 1 for name in ("momentum", "validation", "test")}
        valid |= {"weight_decay": 0 <= self.weight_decay < math.inf}
        valid |= {"rate": 0 < self.rate < math.inf, "decay": 0 < self.decay < 1}
        for name in (name for name in valid if not valid[name]):
            raise error("bad-argument", f"`{name}` cannot be {getattr(self, name)}")


def _is_count(value: object, least: int) -> bool:
    return isinstance(value, Integral) and least <= int(value) < 2**63


@dataclass(frozen=True)
class Score:
    """`loss` is the mean squared error in the data's own units, or the cross-entropy."""

    loss: float
    accuracy: float | None = None

    def is_worse_than(self, other: "Score") -> bool:
        if self.accuracy is None or other.accuracy is None:
            return self.loss > other.loss
        return self.accuracy < other.accuracy

    def __str__(self) -> str:
        return f"mean squared error {self.loss:.4g}" if self.accuracy is None else f"accuracy {self.accuracy:.2%}"


@dataclass(frozen=True)
class Training(Displayed):
    """`score` is on the test split or, without one, on the data that there is.

    From a given model, `before` is that model's score, and `is_unchanged` says that no epoch did better.
    With properties, `verdicts` has the verifier's answer to each, and `plain` is the training before they came in.
    Where the targets were words, `classes` has the word for each output. Where the data was a table, `target_columns`
    names or numbers the columns that were learnt.
    """

    proto: "onnx.ModelProto" = field(repr=False)
    score: Score
    losses: dict[str, list[float]]
    error: float
    verdicts: dict[str, str] = field(default_factory=dict)
    plain: "Training | None" = None
    classes: Sequence[str] = ()
    target_columns: Sequence[str] = ()
    before: Score | None = None
    is_unchanged: bool = False

    @property
    def ok(self) -> bool:
        return all(verdict == "unsat" for verdict in self.verdicts.values())

    def to_json(self) -> dict[str, Any]:
        scores: dict[str, Any] = {"test": asdict(self.score), "unconstrained": self.plain and asdict(self.plain.score)}
        scores |= {"before": self.before and asdict(self.before), "unchanged": self.is_unchanged}
        details = {"losses": self.losses, "export_error": self.error, "classes": list(self.classes)}
        details["target_columns"] = list(self.target_columns)
        return {"ok": self.ok, **scores, **details, "verdicts": self.verdicts}
