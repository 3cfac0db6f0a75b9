"""What a design's networks can reach on its input boxes, as sampling and hill climbing find it."""

import numpy as np

from vnnkit.conformance.suite.designs import InstanceDesign
from vnnkit.conformance.suite.systems import build_system, point_size
from vnnkit.model.model import Model
from vnnkit.query.tree import Array

_SAMPLES, _ROUNDS = 256, 6
_TIE_GRID = 1024


class Landscape:
    """The design's input boxes, as (boxes, 2, inputs), and the system's rows on them.

    `units` has the rough size of each entry of a row.
    """

    def __init__(self, design: InstanceDesign) -> None:
        self._random = random = np.random.default_rng([design.seed, 2])
        size, unit = point_size(design), 10.0**design.input_scale
        centres = np.round(random.uniform(-1, 1, (design.boxes, size)), design.digits)
        radii = np.full(size, design.radius)
        if design.fixes_inputs:
            radii[1::2] = 0
        self.boxes = unit * np.stack([centres - radii, centres + radii], axis=1)
        home = random.integers(design.boxes)
        inside = centres[home] + radii * np.round(random.uniform(-0.9, 0.9, size), 2)
        self.needle = unit * inside
        if design.terms == "tie":
            # With bounds that float32 holds, a tool that reads `>` as `>=` finds a witness.
            self.boxes = np.round(self.boxes * _TIE_GRID) / _TIE_GRID
            self.needle = self.needle.clip(*self.boxes[home])
        self.system = system = build_system(design, self.needle, batch="N")
        self.units = np.concatenate([np.full(each.size, each.unit) for each in (*system.free, *system.observed)])
        self._models = {network: Model(model, "<random>") for network, model in system.models.items()}
        self._box_of = np.arange(_SAMPLES) % design.boxes
        shares = random.uniform(-0.5, 1.5, (_SAMPLES, size)).clip(0, 1)
        lower, upper = self.boxes[self._box_of].transpose(1, 0, 2)
        self.samples = self.at(lower + shares * (upper - lower))

    def at(self, points: Array) -> Array:
        """The row of each point."""
        system, columns = self.system, self.system.columns
        points = np.atleast_2d(points).astype(np.float32)
        parts = [points]
        for network, model in self._models.items():
            feeds = {
                each.name: points[:, columns[each.variable]].reshape(-1, *each.shape) for each in system.inputs(network)
            }
            parts += model.run(feeds, [each.name for each in system.computed(network)])
        return np.hstack(parts).astype(np.float64)

    def highest(self, direction: Array) -> Array:
        """A row on which `direction @ row` is about greatest."""
        rows = [self.at(self.needle)[0]]
        for number, (lower, upper) in enumerate(self.boxes):
            samples = self.samples[self._box_of == number]
            rows.append(self._climb(samples[(samples @ direction).argmax()], direction, lower, upper))
        return max(rows, key=lambda row: row @ direction)

    def _climb(self, row: Array, direction: Array, lower: Array, upper: Array) -> Array:
        """Steps along the signs of finite differences, and random ones, which get shorter."""
        size, widths = len(lower), upper - lower
        for round_number in range(_ROUNDS):
            point, steps = row[:size], np.diag(widths / 100)
            slopes = (self.at(point + steps) - self.at(point - steps)) @ direction
            moves = np.outer(0.5 ** np.arange(10), np.sign(slopes))
            moves = np.vstack([moves, self._random.normal(0, 0.4**round_number / 3, (64, size))])
            rows = np.vstack([row, self.at((point + moves * widths).clip(lower, upper))])
            row = rows[(rows @ direction).argmax()]
        return row
