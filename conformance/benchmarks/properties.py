"""The usual properties: outputs that stay right on a box, or on a ball around a sample."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from vnnkit import spec
from vnnkit.diagnostics import error, past_limit
from vnnkit.query.builder import Condition, Property, all_of
from vnnkit.query.query import Query
from vnnkit.query.tree import Array

if TYPE_CHECKING:
    from vnnkit.converters.networks import NetworkLike
    from vnnkit.model.model import Model


@dataclass(frozen=True)
class Ball:
    """All within `epsilon` of a sample and within `clip`, in the sample's units, and then `(x - mean) / std`.

    `mean` and `std` have one number, one for each channel, or one for each element.
    """

    epsilon: float
    clip: Sequence[float] | None = None
    mean: ArrayLike = 0.0
    std: ArrayLike = 1.0

    def around(self, sample: Array) -> tuple[Array, Array, Array]:
        """The lower corner, the sample and the upper corner, as the network takes them."""
        sample = np.asarray(sample, np.float64)
        least, most = (-math.inf, math.inf) if self.clip is None else self.clip
        mean, std = (_by_channel(name, getattr(self, name), sample.shape) for name in ("mean", "std"))
        if not 0 <= self.epsilon < math.inf or not (std > 0).all():
            raise error("bad-argument", "`epsilon` must not be negative, and `std` must be positive")
        if not least <= sample.min() <= sample.max() <= most:
            spread = f"the sample runs from {sample.min():g} to {sample.max():g}"
            raise error("bad-argument", f"{spread}, outside the clipping range {least:g} to {most:g}")
        lower, centre, upper = (np.clip(sample + side * self.epsilon, least, most) for side in (-1, 0, 1))
        return (lower - mean) / std, (centre - mean) / std, (upper - mean) / std


def _by_channel(name: str, values: ArrayLike, shape: tuple[int, ...]) -> Array:
    array = np.asarray(values, np.float64)
    if array.size in (1, math.prod(shape)):
        return array.reshape(shape if array.size > 1 else ())
    axes = [axis for axis, size in enumerate(shape) if size == array.size]
    if len(axes) != 1:
        raise error(
            "bad-argument",
            f"`{name}` has {array.size} numbers, and the shape {list(shape)} has no one axis of that size",
        )
    return array.reshape([-1 if axis == axes[0] else 1 for axis in range(len(shape))])


def shaped(values: ArrayLike, shape: tuple[int, ...], what: str) -> Array:
    """A flat list takes any shape. Other axes are never moved."""
    array = np.asarray(values, np.float64)
    if array.size != math.prod(shape) or (
        array.squeeze().ndim > 1
        and array.squeeze().shape != tuple(s for s in shape if s != 1)
        and sum(s != 1 for s in shape) > 1
    ):
        raise error("bad-argument", f"{what} has the shape {list(array.shape)}, but the network's is {list(shape)}")
    return array.reshape(shape)


def make_property(
    region: tuple[ArrayLike, ArrayLike] | Ball,
    sample: ArrayLike | None = None,
    *,
    network: "NetworkLike | None" = None,
    outputs: int | None = None,
    label: int | None = None,
    within: tuple[ArrayLike | None, ArrayLike | None] = (None, None),
    deviation: float | None = None,
) -> Query:
    """A query that is `sat` where the outputs go wrong on the region: a lower and an upper corner, or a ball.

    Class `label` must stay on top, or the outputs `within` their limits, or within `deviation` of those at the sample.
    By default, the class that the network gives the sample must stay on top.
    """
    model = None
    if network is not None:
        from vnnkit.converters.networks import load_network

        model = load_network(network, shape_hint=np.shape(sample) if sample is not None else None)
    lower, centre, upper = _corners(region, sample, model)
    at_centre = None if model is None else model.predict(centre)
    sizes = [outputs or 0, *(np.size(side) for side in within if side is not None)]
    if at_centre is None and max(sizes) < 1:
        raise error("bad-argument", "give the network, or its number of outputs")
    if max(sizes) > spec.limit("elements"):
        raise past_limit("elements")
    space = Property(centre.shape, max(sizes) if at_centre is None else at_centre.shape or 1)
    if label is None and deviation is None and within[0] is within[1] is None:
        if at_centre is None or sample is None or at_centre.size < 2:
            raise error("bad-argument", "say what must hold: a label, limits on the outputs, or a deviation")
        label = int(at_centre.argmax())
    wanted: list[Condition] = [] if label is None else [space.y.on_top(label)]
    wanted += [space.y >= _each(within[0], space.y.shape, "the outputs' lower limit")] if within[0] is not None else []
    wanted += [space.y <= _each(within[1], space.y.shape, "the outputs' upper limit")] if within[1] is not None else []
    if deviation is not None:
        if at_centre is None or not deviation >= 0:
            raise error("bad-argument", "a deviation needs the network, and must not be negative")
        wanted.append(space.y.between(at_centre.astype(float) - deviation, at_centre.astype(float) + deviation))
    return space.query(assume=space.x.between(lower, upper), ensure=all_of(*wanted))


def _each(values: ArrayLike, shape: tuple[int, ...], what: str) -> Array:
    return np.full(shape, np.ravel(values)[0], np.float64) if np.size(values) == 1 else shaped(values, shape, what)


def _corners(
    region: tuple[ArrayLike, ArrayLike] | Ball, sample: ArrayLike | None, model: "Model | None"
) -> tuple[Array, Array, Array]:
    shape = None if model is None else model.only_ports()[0].least_shape
    if isinstance(region, Ball):
        if sample is None:
            raise error("bad-argument", "a ball needs a sample")
        return region.around(np.atleast_1d(sample) if shape is None else shaped(sample, shape, "the sample"))
    shape = shape or np.atleast_1d(max(region, key=np.size)).shape
    lower, upper = (_each(side, shape, "a corner of the box") for side in region)
    if (lower > upper).any():
        raise error("bad-argument", f"the lower bound of input {(lower > upper).argmax()} is above its upper bound")
    return lower, (lower + upper) / 2, upper
