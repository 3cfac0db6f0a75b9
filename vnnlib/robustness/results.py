"""What is known of one sample.

Balls around a sample are nested. So a proof at one radius holds for all smaller ones, a counterexample holds for all
larger ones, and two radii say all that has been decided.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from vnnkit.query.tree import Array

Result = Literal["proved", "violated", "misclassified", "undecided"]
RESULTS: tuple[Result, ...] = ("proved", "violated", "misclassified", "undecided")


class Counterexample(NamedTuple):
    """An input in the sample's own units, its distance from the sample, and the network's outputs at each."""

    inputs: Array
    distance: float
    outputs: Array
    sample_outputs: Array


class Doubt(NamedTuple):
    """Why a radius was left undecided, with the seconds that were allowed. `is_error` if the verifier failed."""

    reason: str
    seconds: float
    is_error: bool = False


@dataclass(frozen=True)
class SampleResult:
    """Nothing within the radius `proved` breaks the goal, and `counterexample`, within `violated`, does.

    Either is None if no such radius is known. `label` is the class that must stay on top, and `predicted` the
    network's at the sample. A sample is `misclassified` if it breaks the goal itself.

    `searched` is the time that was allowed for bringing the two radii together. `certified` is the radius that has a
    certificate, and `uncertified` says why that is not `proved`.
    """

    sample: int
    label: int | None = None
    predicted: int | None = None
    misclassified: bool = False
    proved: float | None = None
    violated: float | None = None
    counterexample: Counterexample | None = field(default=None, repr=False)
    doubts: Mapping[float, Doubt] = field(default_factory=dict, repr=False)
    searched: float = field(default=0.0, repr=False)
    certified: float | None = field(default=None, repr=False)
    uncertified: Doubt | None = field(default=None, repr=False)
    seconds: float = field(default=0.0, repr=False)

    def at(self, epsilon: float) -> Result:
        if self.misclassified:
            return "misclassified"
        if self.violated is not None and epsilon >= self.violated:
            return "violated"
        if self.proved is not None and epsilon <= self.proved:
            return "proved"
        return "undecided"

    @property
    def open_doubts(self) -> dict[float, Doubt]:
        """Those that no later result has settled."""
        return {epsilon: doubt for epsilon, doubt in self.doubts.items() if self.at(epsilon) == "undecided"}

    def to_json(self) -> dict[str, Any]:
        names = ("sample", "label", "predicted", "misclassified", "proved", "violated", "certified", "seconds")
        return {name: getattr(self, name) for name in names}
