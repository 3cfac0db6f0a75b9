"""The forms of the jobs. A setting goes by its label, so that a message can name the field to mend."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from vnnkit.conformance.benchmarks.balls import NORM_NAMES
from vnnkit.datasets import data_files
from vnnkit.diagnostics import VnnkitError, error
from vnnkit.files import locate
from vnnkit.studio.document.conditions import parse_constant
from vnnkit.training.recipe import Recipe

DATA, LABELS, TARGET = "Data (CSV, .npz or IDX)", "Labels, for IDX images", "Target columns"
EPOCHS, BATCH, RATE, OPTIMISER, SCHEDULE = "Epochs", "Batch", "Rate", "Optimiser", "Schedule"
PROVE, BUDGET = "Train on until the property is proved", "Seconds for proving"
METHOD, SECONDS = "Method", "Seconds at most"
SAMPLE, ROW, CLASS, DEVIATION = "Sample (.npy or CSV)", "Row", "Class", "Largest change"
RADIUS, NORM, CLIP_BELOW, CLIP_ABOVE = "Radius", "Norm", "Clip below", "Clip above"
RADIUS_SECONDS = "Seconds"

NORMS = {str(norm): name for norm, name in NORM_NAMES.items()}
_USUAL = Recipe()
DEFAULTS = {
    **dict.fromkeys([DATA, LABELS, TARGET, PROVE, SAMPLE, CLASS, DEVIATION, CLIP_BELOW, CLIP_ABOVE], ""),
    EPOCHS: str(_USUAL.epochs),
    BATCH: str(_USUAL.batch),
    RATE: str(_USUAL.rate),
    OPTIMISER: _USUAL.optimiser,
    SCHEDULE: _USUAL.schedule,
    BUDGET: "120",
    METHOD: "auto",
    SECONDS: "60",
    ROW: "0",
    RADIUS: "0.01",
    NORM: "inf",
    RADIUS_SECONDS: "10",
}

# What each numeric setting must be, in words and as a test.
_NUMBERS: dict[str, tuple[str, Callable[[Fraction], bool]]] = {
    **dict.fromkeys([EPOCHS, BATCH], ("a whole number from 1 on", lambda n: n.denominator == 1 and 1 <= n < 2**31)),
    **dict.fromkeys([ROW, CLASS], ("a whole number from 0 on", lambda n: n.denominator == 1 and 0 <= n < 2**31)),
    **dict.fromkeys([RATE, BUDGET, SECONDS, RADIUS_SECONDS], ("above 0", lambda n: float(n) > 0)),
    **dict.fromkeys([RADIUS, DEVIATION], ("at least 0", lambda n: n >= 0)),
    **dict.fromkeys([CLIP_BELOW, CLIP_ABOVE], ("a number", lambda _: True)),
}


def typed_path(text: str) -> Path:
    """File managers put quotes around a path that is copied."""
    try:
        return Path(text.strip().strip("\"'")).expanduser()
    except RuntimeError:
        raise error("unreadable", "there is no such home folder", text) from None


@dataclass(frozen=True)
class Form:
    """Each reader raises, with the field's label, where its text will not do."""

    texts: Mapping[str, str]

    def is_given(self, label: str) -> bool:
        return bool(self.texts[label].strip())

    def number(self, label: str) -> float:
        if not self.is_given(label):
            raise error("bad-argument", f"“{label}” needs a number")
        try:
            value = parse_constant(self.texts[label])
        except VnnkitError as fault:
            raise error("bad-argument", f"in “{label}”, {fault}") from None
        wanted, accepts = _NUMBERS[label]
        if not accepts(value):
            raise error("bad-argument", f"“{label}” must be {wanted}")
        return float(value)

    def optional(self, label: str) -> float | None:
        return self.number(label) if self.is_given(label) else None

    def accepts(self, label: str) -> bool:
        try:
            if label in _NUMBERS:
                self.optional(label)
        except VnnkitError:
            return False
        return True

    def path(self, label: str) -> Path:
        if not self.is_given(label):
            raise error("bad-argument", f"“{label}” needs a file")
        return typed_path(self.texts[label])

    def data_and_labels(self) -> tuple[Path, Path | None]:
        data = self.path(DATA)
        if self.is_given(LABELS):
            return data, self.path(LABELS)
        if data.is_file() and not all(locate(each).exists() for each in data_files(data, "train")):
            raise error("bad-argument", f"these images need their labels. Choose that file under “{LABELS}”")
        return data, None

    def recipe(self) -> Recipe:
        return Recipe(
            epochs=int(self.number(EPOCHS)),
            batch=int(self.number(BATCH)),
            rate=self.number(RATE),
            optimiser=self.texts[OPTIMISER],
            schedule=self.texts[SCHEDULE],
        )
