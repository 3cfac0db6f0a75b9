"""The question that is asked of each sample: does the network keep to its goal on the ball around it?"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from vnnkit.conformance.benchmarks.balls import Ball
from vnnkit.conformance.benchmarks.goals import Goal, Limits, goal_at, shaped
from vnnkit.conformance.benchmarks.samples import Samples, SamplesLike, SampleSource
from vnnkit.converters.networks import NetworkLike, load_network
from vnnkit.diagnostics import VnnkitError, error, plural
from vnnkit.model.model import Model
from vnnkit.query.builder import Property
from vnnkit.query.query import Query
from vnnkit.query.tree import Array


@dataclass(frozen=True)
class Question:
    """What all samples share. The `epsilon` of `ball` is not used."""

    model: Model
    ball: Ball
    within: Limits
    deviation: float | None

    @cached_property
    def input_shape(self) -> tuple[int, ...]:
        return self.model.only_ports()[0].least_shape

    def at(self, sample: ArrayLike, expected: ArrayLike | None) -> "SampleQuestion":
        """`expected` is the sample's row of labels."""
        values = shaped(sample, self.input_shape, "the sample")
        _, centre, _ = self.ball.around(values)
        outputs = np.atleast_1d(self.model.predict(centre))
        goal = goal_at(outputs, outputs.shape, expected=expected, within=self.within, deviation=self.deviation)
        return SampleQuestion(self, values, outputs, goal)

    def for_each(self, samples: Samples) -> Iterator["SampleQuestion"]:
        """A sample that does not fit is refused by its row."""
        for row, values in enumerate(samples.values):
            try:
                asked = self.at(values, None if samples.labels is None else samples.labels[row])
            except VnnkitError as fault:
                raise samples.blame(row, fault) from None
            if samples.classes and len(samples.classes) != asked.outputs.size:
                message = (
                    f"the labels are {plural(len(samples.classes), 'word')}, for {plural(asked.outputs.size, 'output')}"
                )
                raise error("bad-argument", message, samples.name, hint="write each class as its output's number")
            yield asked


@dataclass(frozen=True)
class SampleQuestion:
    """`values` is the sample in its own units and the network's shape, and `outputs` are the network's there."""

    shared: Question
    values: Array = field(repr=False)
    outputs: Array
    goal: Goal

    def ball(self, epsilon: float) -> Ball:
        return replace(self.shared.ball, epsilon=epsilon)

    def query(self, epsilon: float) -> Query:
        """It is `sat` where an input within this radius breaks the goal."""
        space = Property(self.values.shape, self.outputs.shape)
        return space.query(assume=self.ball(epsilon).holding(space.x, self.values), ensure=self.goal.condition(space.y))


def load_with_samples(
    network: NetworkLike, samples: SamplesLike, labels: SamplesLike | None, label_column: str | int | None
) -> tuple[Model, Samples]:
    """Each may need the other's shape."""
    source = SampleSource(samples, labels, label_column)
    model = load_network(network, shape_hint=source.shape_hint)
    return model, source.samples(model.only_ports()[0].least_shape)
