"""Whether two models compute the same function, as far as points can show."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from vnnkit.converters.source import Box, Runner, Source
from vnnkit.diagnostics import error
from vnnkit.markup import Displayed
from vnnkit.model.model import Array

_POINTS = 12
_SCALES = (1, 0.01, 10, 1000)
_SHARE_OF_VARIATION = 1e-4
_ROUNDINGS = 32
_USUAL = "normal inputs of size 1"


@dataclass(frozen=True)
class Comparison(Displayed):
    """`error` is the largest difference, and `relative` the largest as a share of the outputs' variation.

    `where` names the kind of point that comes closest to the tolerance, or goes furthest past it, and `input_size`
    is the largest input there. If it is past the tolerance, `error` and `relative` are of those points alone.
    """

    ok: bool
    error: float
    relative: float
    points: int
    where: str
    input_size: float | None = None

    def summary(self) -> str:
        share = f"{self.relative:.1e} of the outputs' variation"
        if self.ok:
            return f"the largest error on {self.points} points is {self.error:.3g}, and at most {share}"
        if self.input_size is None:
            return self.where
        return f"on {self.where}, whose inputs reach {self.input_size:.3g}, the error is {self.error:.3g}, or {share}"

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


@dataclass(frozen=True)
class _Group:
    """Points of one kind, a row each, with the source's outputs there. `noise` is each output's own rounding."""

    name: str
    points: Array
    outputs: Array
    noise: Array

    @property
    def variation(self) -> Array:
        return np.ptp(self.outputs, axis=0)


@dataclass(frozen=True)
class _Inputs:
    shapes: Sequence[tuple[int, ...]]
    dtypes: Sequence[np.dtype]


class Reference:
    """A source's outputs at many points. It keeps nothing of the source itself, which may be large.

    An output agrees if `|error| <= 1e-4 * its variation + 32 * its rounding`, on each group of points. Rounding is
    that of the coarsest of float32, the source's types and `other_types`.
    """

    def __init__(
        self, source: Source, groups: Mapping[str, Array], name: str, other_types: Sequence[np.dtype] = ()
    ) -> None:
        self._inputs = _Inputs(source.shapes, source.dtypes)
        floats = [dtype for dtype in (np.dtype(np.float32), *source.dtypes, *other_types) if dtype.kind == "f"]
        self._unit = max(float(np.finfo(dtype).eps) for dtype in floats)
        random, self._groups = np.random.default_rng(0), []
        for label, points in groups.items():
            held = points.astype(np.float32)
            outputs = outputs_at(source, source.run, held)
            # A nudge to the last bits changes every rounding on the way, which shows how much those matter.
            nudged = outputs_at(source, source.run, held * (1 + 2 * self._unit * random.choice([-1, 1], held.shape)))
            if (finite := np.isfinite(outputs + nudged).all(axis=1)).any():
                noise = np.abs(outputs - nudged)[finite].max(axis=0)
                self._groups.append(_Group(label, held[finite], outputs[finite], noise))
        if not self._groups:
            raise error("bad-model", "this model's outputs are not finite on any input that was tried", name)
        first = self._groups[0]
        if not np.array_equal(outputs_at(source, source.run, first.points[:1]), first.outputs[:1]):
            message = "this model gives different outputs on the same input, as in training mode"
            raise error("unconvertible", message, name)

    def compare(self, run: Runner) -> Comparison:
        # On tiny inputs the outputs hardly move, so what usual inputs show is the least that is assumed.
        usual = next((group for group in self._groups if group.name == _USUAL), None)
        least_noise, least_variation = (0, 0) if usual is None else (usual.noise, usual.variation.max())
        total, by_excess = sum(len(group.points) for group in self._groups), []
        for group in self._groups:
            found = outputs_at(self._inputs, run, group.points)
            if found.shape != group.outputs.shape:
                sizes = f"{group.outputs.shape[1]} outputs against {found.shape[1]}"
                return Comparison(False, math.inf, math.inf, 1, sizes)
            errors = np.nan_to_num(np.abs(found - group.outputs), nan=np.inf, posinf=np.inf).max(axis=0)
            rounding = np.maximum(group.noise, least_noise) + self._unit * np.abs(group.outputs).max() / 4
            allowed = _SHARE_OF_VARIATION * group.variation + _ROUNDINGS * rounding
            excess = float((errors / (allowed + 1e-300)).max())
            relative = float(errors.max() / (max(group.variation.max(), least_variation) or 1))
            size = float(np.abs(group.points).max())
            by_excess.append((excess, Comparison(excess <= 1, float(errors.max()), relative, total, group.name, size)))
        _, worst = max(by_excess, key=lambda pair: pair[0])
        if not worst.ok:
            return worst
        error_everywhere = max(each.error for _, each in by_excess)
        return replace(worst, error=error_everywhere, relative=max(each.relative for _, each in by_excess))


def outputs_at(inputs: Source | _Inputs, run: Runner, points: Array) -> Array:
    """A point is a row that holds all inputs, flattened and joined. Its outputs become such a row too."""
    ends, rows = np.cumsum([math.prod(shape) for shape in inputs.shapes]), []
    for point in points:
        parts = zip(np.split(point, ends[:-1]), inputs.shapes, inputs.dtypes, strict=True)
        with np.errstate(all="ignore"):
            results = run([part.reshape(shape).astype(dtype) for part, shape, dtype in parts])
        rows.append(np.concatenate([np.ravel(result) for result in results], dtype=np.float64))
    return np.array(rows)


def generated_points(size: int, regions: Mapping[str, Box]) -> dict[str, Array]:
    """Groups of seeded points, by name. Small networks get more points, since those cost nothing."""
    random, shape = np.random.default_rng(0), (4 * _POINTS if size <= 64 else _POINTS, size)
    groups = {f"normal inputs of size {scale:g}": scale * random.standard_normal(shape) for scale in _SCALES}
    zeros, ones = np.zeros(size), np.ones(size)
    usual_boxes = {"the unit box": (zeros, ones), "pixels from 0 to 255": (zeros, 255 * ones)}
    for name, (lower, upper) in {**usual_boxes, **regions}.items():
        share = random.random(shape)
        # Every other point is a corner, and two of those are the lowest and the highest.
        share[::2] = share[::2].round()
        share[0], share[2] = 0, 1
        groups[f"points and corners of {name}"] = lower + share * (upper - lower)
    return groups
