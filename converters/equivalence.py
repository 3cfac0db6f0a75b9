"""Whether two models compute the same function, as far as points can show."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from vnnkit.converters.source import Box, Runner, Source
from vnnkit.diagnostics import error
from vnnkit.markup import Displayed
from vnnkit.model.model import Array

_POINTS = 12
_SHARE_OF_VARIATION = 1e-4
_ROUNDINGS = 32
_USUAL = "normal inputs of size 1"


@dataclass(frozen=True)
class Comparison(Displayed):
    """`error` is the largest difference, and `relative` the largest as a share of the outputs' variation.

    `where` names the kind of point that comes closest to the tolerance, or goes furthest past it.
    """

    ok: bool
    error: float
    relative: float
    points: int
    where: str

    def summary(self) -> str:
        share = f"{self.relative:.1e} of the outputs' variation"
        return (
            f"the largest error on {self.points} points is {self.error:.3g}, and at most {share}"
            + f" ({self.where})" * (not self.ok)
        )

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class _Group:
    name: str
    points: Array
    outputs: Array
    noise: Array


class Reference:
    """A source's outputs at many points. It keeps nothing of the source itself, which may be large."""

    def __init__(self, source: Source, regions: Mapping[str, Box], name: str) -> None:
        self._shapes, self._dtypes = source.shapes, source.dtypes
        self._ends = np.cumsum([math.prod(shape) for shape in source.shapes])
        self._unit = max(float(np.finfo(dtype if dtype.kind == "f" else np.float32).eps) for dtype in source.dtypes)
        self._unit = max(self._unit, float(np.finfo(np.float32).eps))
        random, self._groups = np.random.default_rng(0), []
        for label, points in _points(int(self._ends[-1]), regions, random):
            held = points.astype(np.float32)
            outputs = self._outputs(source.run, held)
            # A nudge to the last bits changes every rounding on the way, which shows how much those matter.
            nudged = self._outputs(source.run, held * (1 + 2 * self._unit * random.choice([-1, 1], held.shape)))
            if (finite := np.isfinite(outputs + nudged).all(axis=1)).any():
                self._groups.append(
                    _Group(label, held[finite], outputs[finite], np.abs(outputs - nudged)[finite].max(axis=0))
                )
        if not self._groups:
            raise error("bad-model", "this model's outputs are not finite on any input that was tried", name)
        if not np.array_equal(self._outputs(source.run, self._groups[0].points[:1]), self._groups[0].outputs[:1]):
            raise error(
                "unconvertible", "this model gives different outputs on the same input, as in training mode", name
            )

    def _outputs(self, run: Runner, points: Array) -> Array:
        rows = []
        for point in points:
            parts = zip(np.split(point, self._ends[:-1]), self._shapes, self._dtypes, strict=True)
            with np.errstate(all="ignore"):
                results = run([part.reshape(shape).astype(dtype) for part, shape, dtype in parts])
            rows.append(np.concatenate([np.ravel(result) for result in results], dtype=np.float64))
        return np.array(rows)

    def compare(self, run: Runner) -> Comparison:
        usual = next((group.noise for group in self._groups if group.name == _USUAL), 0)
        worst: list[tuple[float, float, float, str]] = []
        for group in self._groups:
            found = self._outputs(run, group.points)
            if found.shape != group.outputs.shape:
                return Comparison(
                    False, math.inf, math.inf, 1, f"{group.outputs.shape[1]} outputs against {found.shape[1]}"
                )
            errors = np.nan_to_num(np.abs(found - group.outputs), nan=np.inf, posinf=np.inf).max(axis=0)
            variation = np.ptp(group.outputs, axis=0)
            rounding = _ROUNDINGS * (np.maximum(group.noise, usual) + self._unit * np.abs(group.outputs).max() / 4)
            excess = (errors / (_SHARE_OF_VARIATION * variation + rounding + 1e-300)).max()
            worst.append((float(excess), float(errors.max()), float(variation.max()), group.name))
        excess, _, _, where = max(worst)
        usual_variation = next((variation for *_, variation, name in worst if name == _USUAL), 0)
        relative = max(largest / (max(variation, usual_variation) or 1) for _, largest, variation, _ in worst)
        return Comparison(
            excess <= 1, max(each[1] for each in worst), relative, sum(len(g.points) for g in self._groups), where
        )


def _points(size: int, regions: Mapping[str, Box], random: np.random.Generator) -> Iterator[tuple[str, Array]]:
    """Small networks get more points, since those cost nothing."""
    shape = (_POINTS * (4 if size <= 64 else 1), size)
    for scale in (1, 0.01, 10, 1000):
        yield f"normal inputs of size {scale:g}", scale * random.standard_normal(shape)
    boxes = {
        "the unit box": (np.zeros(size), np.ones(size)),
        "pixels from 0 to 255": (np.zeros(size), np.full(size, 255)),
    }
    for name, (lower, upper) in (boxes | dict(regions)).items():
        share = random.random(shape)
        share[::2] = share[::2].round()
        share[0], share[2] = 0, 1
        yield f"points and corners of {name}", lower + share * (upper - lower)
