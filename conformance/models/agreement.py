"""What it means for two networks to agree, and the answer of `compare`."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any

import numpy as np

from vnnkit.converters.equivalence import Comparison
from vnnkit.diagnostics import error, plural
from vnnkit.model.model import Array

_MOST_LISTED = 5


@dataclass(frozen=True)
class Criterion:
    """No output differs by more than `tolerance`, and with `classes` the first largest output is the same."""

    tolerance: float | None = None
    classes: bool = False

    def __post_init__(self) -> None:
        if self.tolerance is not None and not 0 <= self.tolerance < math.inf:
            raise error("bad-argument", "a tolerance must be finite, and not negative")

    @property
    def is_stated(self) -> bool:
        return self.tolerance is not None or self.classes

    def check_outputs(self, count: int) -> None:
        if self.classes and count < 2:
            raise error("bad-argument", "a network with one output has no classes: give a tolerance")

    def breach(self, ours: Array, theirs: Array) -> str | None:
        """How these two vectors of outputs fail it, if they do. A NaN always fails."""
        errors = differences(ours, theirs)
        at = int(errors.argmax())
        if np.isnan([ours, theirs]).any() or (self.tolerance is not None and errors[at] > self.tolerance):
            return f"output {at} is {ours[at]:.7g} against {theirs[at]:.7g}"
        if self.classes and ours.argmax() != theirs.argmax():
            return f"the class is {ours.argmax()} against {theirs.argmax()}"
        return None

    def __str__(self) -> str:
        parts = ["the classes are the same"] if self.classes else []
        if self.tolerance is not None:
            parts.append(f"the outputs are within {self.tolerance:g}")
        return " and ".join(parts)


def differences(ours: Array, theirs: Array) -> Array:
    """Equal infinities do not differ, and a NaN differs without end."""
    with np.errstate(invalid="ignore"):
        return np.where(ours == theirs, 0, np.nan_to_num(np.abs(ours - theirs), nan=np.inf, posinf=np.inf))


@dataclass(frozen=True)
class RegionResult:
    """`result` is `proved`, `violated` or `undecided`. At `inputs`, both networks were run and found to differ."""

    region: str
    result: str
    reason: str
    inputs: Array | None = field(default=None, repr=False)

    def to_json(self) -> dict[str, Any]:
        return asdict(self) | {"inputs": None if self.inputs is None else self.inputs.tolist()}


@dataclass(frozen=True)
class Agreement:
    """`verdict` is `equivalent` (up to rounding), `agree` (on the points), `proved`, `different` or `undecided`.

    `error` is the largest difference on the points, and `relative` that as a share of the outputs' variation.
    `where` names the points that decide, and `differing` has the rows of the samples that fail the criterion.
    """

    verdict: str
    error: float
    relative: float
    points: int
    where: str
    criterion: Criterion
    remark: str
    differing: tuple[int, ...] = ()
    regions: tuple[RegionResult, ...] = ()

    @property
    def ok(self) -> bool:
        return self.verdict in ("equivalent", "agree", "proved")

    @staticmethod
    def of_other_sizes(remark: str, criterion: Criterion) -> Agreement:
        return Agreement("different", math.inf, math.inf, 0, remark, criterion, remark)

    @staticmethod
    def up_to_rounding(found: Comparison) -> Agreement:
        verdict = "equivalent" if found.ok else "different"
        return Agreement(verdict, found.error, found.relative, found.points, found.where, Criterion(), found.summary())

    @staticmethod
    def on_points(
        groups: Mapping[str, Array], outputs: Mapping[str, tuple[Array, Array]], criterion: Criterion, rows: list[int]
    ) -> Agreement:
        """Each group has its points, and both networks' outputs there. `rows` numbers them if they are samples."""
        total = sum(map(len, groups.values()))
        largest = Agreement("agree", 0.0, 0.0, total, "", criterion, "")
        for name, (ours, theirs) in outputs.items():
            if ours.shape != theirs.shape:
                return Agreement.of_other_sizes(f"{ours.shape[1]} outputs against {theirs.shape[1]}", criterion)
            criterion.check_outputs(ours.shape[1])
            worst = float(differences(ours, theirs).max())
            found = replace(largest, error=worst, relative=worst / (float(np.ptp(ours, axis=0).max()) or 1), where=name)
            breaches = [at for at in range(len(ours)) if criterion.breach(ours[at], theirs[at])]
            if breaches:
                at = breaches[0]
                text = criterion.breach(ours[at], theirs[at])
                place = f"at sample {rows[at]}" if rows else f"on {name}"
                size = np.abs(groups[name][at]).max()
                remark = f"{text} {place}, whose inputs reach {size:.3g}; {len(breaches)} of {len(ours)} there differ"
                differing = tuple(rows[at] for at in breaches) if rows else ()
                return replace(found, verdict="different", remark=remark, differing=differing)
            if worst >= largest.error:
                largest = found
        counted = plural(total, "sample" if rows else "point")
        remark = f"{criterion} on {counted}, where the largest error is {largest.error:.3g}" if total else ""
        return replace(largest, remark=remark)

    def with_proofs(self, regions: Sequence[RegionResult]) -> Agreement:
        results = {region.result for region in regions}
        verdicts = {"violated": "different", "undecided": "undecided", "proved": "proved"}
        verdict = next(verdict for result, verdict in verdicts.items() if result in results)
        return replace(self, verdict=verdict, regions=tuple(regions))

    def summary(self) -> str:
        """What decides the verdict comes first."""
        lines = []
        for result in ("violated", "undecided"):
            found = [region for region in self.regions if region.result == result]
            lines += [f"on {region.region}, {region.reason}" for region in found[:_MOST_LISTED]]
            if len(found) > _MOST_LISTED:
                lines.append(f"and {len(found) - _MOST_LISTED} more regions are {result}")
        if proved := [region.region for region in self.regions if region.result == "proved"]:
            place = proved[0] if len(proved) == 1 else f"{len(proved)} of {len(self.regions)} regions"
            lines.append(f"in exact arithmetic, {self.criterion} everywhere on {place}")
        return "\n".join(filter(None, [*lines, self.remark]))

    def to_json(self) -> dict[str, Any]:
        names = ("ok", "verdict", "error", "relative", "points", "where", "differing")
        regions = [region.to_json() for region in self.regions]
        return {name: getattr(self, name) for name in names} | asdict(self.criterion) | {"regions": regions}
