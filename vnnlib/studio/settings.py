"""The forms of the jobs. A setting goes by its label, so that a message can name the field to mend."""

from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

from vnnkit.conformance.benchmarks.balls import NORM_NAMES
from vnnkit.diagnostics import VnnkitError, error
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
_LARGEST_COUNT = 10**9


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

    def _exact(self, label: str) -> Fraction:
        if not self.is_given(label):
            raise error("bad-argument", f"“{label}” needs a number")
        try:
            return parse_constant(self.texts[label])
        except VnnkitError as fault:
            raise error("bad-argument", f"in “{label}”, {fault}") from None

    def number(self, label: str, default: float) -> float:
        return float(self._exact(label)) if self.is_given(label) else default

    def positive(self, label: str, or_zero: bool = False) -> float:
        value = float(self._exact(label))
        if value < 0 or (value == 0 and not or_zero):
            raise error("bad-argument", f"“{label}” must be {'at least' if or_zero else 'above'} 0")
        return value

    def count(self, label: str, least: int = 1) -> int:
        value = self._exact(label)
        if value.denominator != 1 or not least <= value <= _LARGEST_COUNT:
            raise error("bad-argument", f"“{label}” must be a whole number, from {least} to {_LARGEST_COUNT:,}")
        return int(value)

    def path(self, label: str) -> Path:
        if not self.is_given(label):
            raise error("bad-argument", f"“{label}” needs a file")
        return typed_path(self.texts[label])

    def recipe(self) -> Recipe:
        return Recipe(
            epochs=self.count(EPOCHS),
            batch=self.count(BATCH),
            rate=self.positive(RATE),
            optimiser=self.texts[OPTIMISER],
            schedule=self.texts[SCHEDULE],
        )
