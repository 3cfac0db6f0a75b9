"""What a network's outputs must keep to."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from vnnkit.diagnostics import error, plural
from vnnkit.query.builder import Condition, Elements, all_of
from vnnkit.query.tree import Array

Limits = tuple[ArrayLike | None, ArrayLike | None]
NO_LIMITS: Limits = (None, None)


@dataclass(frozen=True)
class Goal:
    """The class `label` is on top, and the outputs are between `lower` and `upper`. None asks nothing."""

    label: int | None
    lower: Array | None
    upper: Array | None

    def condition(self, outputs: Elements) -> Condition:
        wanted = [] if self.label is None else [outputs.on_top(self.label)]
        if self.lower is not None:
            wanted.append(outputs >= self.lower)
        if self.upper is not None:
            wanted.append(outputs <= self.upper)
        return all_of(*wanted)

    def is_met(self, outputs: Array) -> bool:
        """As a user of the network would judge: of equal outputs, the first is the class."""
        if np.isnan(outputs).any() or self.label not in (None, outputs.argmax()):
            return False
        is_above = self.lower is None or (outputs >= self.lower).all()
        is_below = self.upper is None or (outputs <= self.upper).all()
        return bool(is_above and is_below)

    def margin(self, outputs: Array) -> float:
        """How far the outputs are from breaking the goal."""
        rooms = []
        if self.label is not None:
            rooms.append(outputs.flat[self.label] - np.delete(outputs, self.label))
        if self.lower is not None:
            rooms.append(outputs - self.lower)
        if self.upper is not None:
            rooms.append(self.upper - outputs)
        return min(float(room.min(initial=math.inf)) for room in rooms)


def goal_at(
    outputs: Array | None,
    shape: tuple[int, ...],
    *,
    label: int | None = None,
    expected: ArrayLike | None = None,
    within: Limits = NO_LIMITS,
    deviation: float | None = None,
) -> Goal:
    """The goal at one sample. `outputs` are the network's there, if it is known, and `shape` is theirs.

    `expected` is the sample's row of labels: a class, one-hot or not, or with a `deviation` the true outputs. With
    no label, limits or deviation, the network's own class must stay on top.
    """
    count, centre = math.prod(shape), outputs
    lower, upper = (None if side is None else each_element(side, shape, "a limit on the outputs") for side in within)
    has_band = deviation is not None or lower is not None or upper is not None
    if expected is not None and has_band and np.size(expected) == count:
        centre = np.reshape(expected, shape)
    elif label is None and not has_band and count < 2:
        raise error("bad-argument", "a network with one output has no classes: give a deviation or limits")
    elif label is None and expected is not None:
        label = _class_of(np.ravel(expected), count)
    elif label is None and not has_band:
        if outputs is None:
            raise error("bad-argument", "say what must hold: a label, limits on the outputs, or a deviation")
        label = int(outputs.argmax())
    if deviation is not None:
        if centre is None or not 0 <= deviation < math.inf:
            raise error("bad-argument", "a deviation needs the network, and must not be negative")
        least, most = centre.astype(float) - deviation, centre.astype(float) + deviation
        lower = least if lower is None else np.maximum(lower, least)
        upper = most if upper is None else np.minimum(upper, most)
    return Goal(label, lower, upper)


def _class_of(row: Array, count: int) -> int:
    if row.size == count > 1:
        if not np.array_equal(row, np.arange(count) == row.argmax()):
            raise error("bad-argument", "these labels are not a one-hot row", hint="for regression, give a deviation")
        return int(row.argmax())
    if row.size != 1:
        raise error("bad-argument", f"there are {row.size} labels for this sample, and {plural(count, 'output')}")
    if row[0] not in np.arange(count):
        raise error("bad-argument", f"the classes are 0 to {count - 1}, and the label {row[0]:g} is not one")
    return int(row[0])


def each_element(values: ArrayLike, shape: tuple[int, ...], what: str) -> Array:
    """One number stands for all."""
    return np.full(shape, np.ravel(values)[0], np.float64) if np.size(values) == 1 else shaped(values, shape, what)


def shaped(values: ArrayLike, shape: tuple[int, ...], what: str) -> Array:
    """A flat list takes any shape, and a flat input any array. Other axes are never moved."""
    array = np.asarray(values, np.float64)
    given, wanted = array.squeeze().shape, tuple(size for size in shape if size != 1)
    if array.size != math.prod(shape) or (len(given) > 1 and len(wanted) > 1 and given != wanted):
        raise error("bad-argument", f"{what} has the shape {list(array.shape)}, but the network's is {list(shape)}")
    return array.reshape(shape)
