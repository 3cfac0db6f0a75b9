"""Certified accuracy as a function of the radius, and its drawing."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from vnnkit.markup import Html
from vnnkit.query.tree import Array
from vnnkit.robustness.results import SampleResult

PROVED_COLOUR, VIOLATED_COLOUR, UNDECIDED_COLOUR = "#1a7f5a", "#c2402f", "#e3a92b"

_WIDTH, _HEIGHT = 860, 360
_LEFT, _RIGHT, _TOP, _BOTTOM = 66, 838, 44, 310
_STEPS = 400
_TICKS = 6
# The axis leaves out the few samples that are safe on far larger balls than the others.
_SHOWN_QUANTILE = 0.95


class Shares(NamedTuple):
    """At each radius, the true share of safe samples is at least `proved` and at most `unrefuted`."""

    proved: Array
    unrefuted: Array


def shares(results: Sequence[SampleResult], radii: Array) -> Shares:
    right = [result for result in results if not result.misclassified]
    proved = np.sort([result.proved for result in right if result.proved is not None])
    violated = np.sort([result.violated for result in right if result.violated is not None])
    proved_counts = len(proved) - np.searchsorted(proved, radii, side="left")
    unrefuted_counts = len(right) - np.searchsorted(violated, radii, side="right")
    return Shares(proved_counts / len(results), unrefuted_counts / len(results))


def round_radii(results: Sequence[SampleResult], epsilons: Sequence[float], searched: bool) -> list[float]:
    """Evenly spaced from 0, and far enough for the asked radii and for nearly all that were `searched` for."""
    found = [radius for result in results if searched and (radius := result.violated or result.proved)]
    largest = max([*epsilons, float(np.quantile(found, _SHOWN_QUANTILE)) if found else 0.0]) or 1.0
    power = 10.0 ** math.floor(math.log10(largest / _TICKS))
    step = next(factor * power for factor in (1, 2, 5, 10) if _TICKS * factor * power >= 0.999 * largest)
    return [float(f"{count * step:.3g}") for count in range(math.ceil(0.999 * largest / step) + 1)]


def draw_curve(results: Sequence[SampleResult], epsilons: Sequence[float], searched: bool, norm: str) -> Html:
    """With radii that were `searched` for, the curve is known everywhere. Otherwise lines join the asked radii."""
    ticks = round_radii(results, epsilons, searched)
    radii = np.linspace(0, ticks[-1], _STEPS) if searched else np.unique([0.0, *epsilons])
    lower, upper = shares(results, radii)
    lower[0] = upper[0]  # At the radius 0, this is the plain accuracy.
    frame = _Frame(ticks[-1])
    between = f"{frame.points(radii, upper)} {frame.points(radii[::-1], lower[::-1])}"
    marked = zip(epsilons, shares(results, np.array(epsilons)).proved, strict=True)
    parts = [
        *frame.axes(ticks, f"radius in the {norm} norm"),
        f'<polygon points="{between}" fill="{UNDECIDED_COLOUR}" fill-opacity="0.35"/>',
        f'<polyline points="{frame.points(radii, upper)}" {_pen(VIOLATED_COLOUR, 1.6)} stroke-dasharray="5 4"/>',
        f'<polyline points="{frame.points(radii, lower)}" {_pen(PROVED_COLOUR, 2.6)}/>',
        *(f'<circle cx="{frame.x(at)}" cy="{frame.y(share)}" r="4.5" fill="{PROVED_COLOUR}"/>' for at, share in marked),
        *_legend(),
    ]
    opening = f'<svg viewBox="0 0 {_WIDTH} {_HEIGHT}" style="max-width:{_WIDTH}px" font-size="13" fill="currentColor"'
    return Html(f'{opening} role="img" aria-label="The share of samples proved, by radius">{"".join(parts)}</svg>')


class _Frame:
    def __init__(self, largest_radius: float) -> None:
        self._largest = largest_radius

    def x(self, radius: float) -> float:
        return round(float(_LEFT + (_RIGHT - _LEFT) * radius / self._largest), 1)

    def y(self, share: float) -> float:
        return round(float(_BOTTOM - (_BOTTOM - _TOP) * share), 1)

    def points(self, radii: Array, heights: Array) -> str:
        return " ".join(f"{self.x(radius)},{self.y(share)}" for radius, share in zip(radii, heights, strict=True))

    def axes(self, ticks: Sequence[float], title: str) -> Iterator[str]:
        for share in np.linspace(0, 1, 5):
            yield f'<path d="M{_LEFT} {self.y(share)}H{_RIGHT}" stroke="#888" stroke-opacity="0.3"/>'
            yield f'<text x="{_LEFT - 8}" y="{self.y(share) + 4}" text-anchor="end">{share:.0%}</text>'
        for radius in ticks:
            yield f'<path d="M{self.x(radius)} {_BOTTOM}v5" stroke="#888"/>'
            yield f'<text x="{self.x(radius)}" y="{_BOTTOM + 20}" text-anchor="middle">{radius:g}</text>'
        yield f'<text x="{(_LEFT + _RIGHT) / 2}" y="{_HEIGHT - 6}" text-anchor="middle">{title}</text>'
        turned = f"translate(13 {(_TOP + _BOTTOM) / 2}) rotate(-90)"
        yield f'<text transform="{turned}" text-anchor="middle">share of all samples</text>'


def _pen(colour: str, width: float) -> str:
    return f'fill="none" stroke="{colour}" stroke-width="{width}" stroke-linejoin="round"'


def _legend() -> Iterator[str]:
    entries = (
        (0, _pen(PROVED_COLOUR, 2.6), "proved"),
        (120, f'{_pen(UNDECIDED_COLOUR, 12)} stroke-opacity="0.35"', "undecided"),
        (262, f'{_pen(VIOLATED_COLOUR, 1.6)} stroke-dasharray="5 4"', "at most: all the others are known to fail"),
    )
    for offset, pen, name in entries:
        yield f'<path d="M{_LEFT + offset} 16h26" {pen}/><text x="{_LEFT + offset + 34}" y="20">{name}</text>'
