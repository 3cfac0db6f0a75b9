"""The usual properties: outputs that stay right on a box, or on a ball around a sample."""

from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike

from vnnkit import spec
from vnnkit.conformance.benchmarks.balls import Ball
from vnnkit.conformance.benchmarks.goals import NO_LIMITS, Limits, each_element, goal_at, shaped
from vnnkit.diagnostics import error, past_limit
from vnnkit.query.builder import Property
from vnnkit.query.query import Query
from vnnkit.query.tree import Array

if TYPE_CHECKING:
    from vnnkit.converters.networks import NetworkLike


def make_property(
    region: tuple[ArrayLike, ArrayLike] | Ball,
    sample: ArrayLike | None = None,
    *,
    network: "NetworkLike | None" = None,
    outputs: int | None = None,
    label: int | None = None,
    within: Limits = NO_LIMITS,
    deviation: float | None = None,
    expected: ArrayLike | None = None,
) -> Query:
    """A query that is `sat` where the outputs go wrong on the region: a lower and an upper corner, or a ball.

    Class `label` must stay on top, or the outputs `within` their limits, or within `deviation` of those at the sample.
    By default, the class that the network gives the sample must stay on top. `expected` is the sample's row in a data
    set's labels: its class, or with `deviation` the true outputs.
    """
    model, shape = None, None
    if network is not None:
        from vnnkit.converters.networks import load_network

        model = load_network(network, shape_hint=np.shape(sample) if sample is not None else None)
        shape = model.only_ports()[0].least_shape
    if isinstance(region, Ball):
        if sample is None:
            raise error("bad-argument", "a ball needs a sample")
        values = np.atleast_1d(sample) if shape is None else shaped(sample, shape, "the sample")
        _, centre, _ = region.around(values)
    else:
        lower, upper = corners(region, shape)
        centre = (lower + upper) / 2
    at_centre = None if model is None else np.atleast_1d(model.predict(centre))
    output_shape = (_output_count(outputs, within),) if at_centre is None else at_centre.shape
    # The centre of a box is no sample, so its class is not the one to keep.
    reference = None if sample is None and deviation is None else at_centre
    goal = goal_at(reference, output_shape, label=label, expected=expected, within=within, deviation=deviation)
    space = Property(centre.shape, output_shape)
    assumed = region.holding(space.x, values) if isinstance(region, Ball) else space.x.between(lower, upper)
    return space.query(assume=assumed, ensure=goal.condition(space.y))


def _output_count(outputs: int | None, within: Limits) -> int:
    count = max([outputs or 0, *(np.size(side) for side in within if side is not None)])
    if count < 1:
        raise error("bad-argument", "give the network, or its number of outputs")
    if count > spec.limit("elements"):
        raise past_limit("elements")
    return count


def corners(box: tuple[ArrayLike, ArrayLike], shape: tuple[int, ...] | None) -> tuple[Array, Array]:
    shape = shape or np.atleast_1d(max(box, key=np.size)).shape
    lower, upper = (each_element(side, shape, "a corner of the box") for side in box)
    if (lower > upper).any():
        raise error("bad-argument", f"the lower bound of input {(lower > upper).argmax()} is above its upper bound")
    return lower, upper
