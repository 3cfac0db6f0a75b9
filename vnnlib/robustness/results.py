"""What is known of one sample.

Balls around a sample are nested. So a proof at one radius holds for all smaller ones, a counterexample holds for all
larger ones, and two radii say all that has been decided.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, NamedTuple

from vnnkit.markup import Displayed
from vnnkit.memory import USUAL_GIGABYTES
from vnnkit.query.tree import Array

Result = Literal["proved", "violated", "misclassified", "undecided"]
RESULTS: tuple[Result, ...] = ("proved", "violated", "misclassified", "undecided")
EVIDENCE = "evidence"


class Evidence(NamedTuple):
    """The paths, in `certify`'s folder, of a query and of its witness or certificate."""

    query: str
    answer: str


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
class SampleResult(Displayed):
    """Nothing within the radius `proved` breaks the goal, and `counterexample`, within `violated`, does.

    Either is None if no such radius is known. `label` is the class that must stay on top, and `predicted` the
    network's at the sample. A sample is `misclassified` if it breaks the goal itself.

    `searched` is the time that was allowed for bringing the two radii together. `certified` is the radius that has a
    certificate, and `uncertified` says why that is not `proved`. `failure` says why the work on the sample broke off.
    `memory` is the verifier's limit for this sample, in GB.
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
    failure: Doubt | None = field(default=None, repr=False)
    seconds: float = field(default=0.0, repr=False)
    memory: float = field(default=USUAL_GIGABYTES, repr=False)

    def with_memory(self, memory: float) -> "SampleResult":
        """With more than before, whatever is still in doubt deserves another try."""
        if memory <= self.memory:
            return replace(self, memory=memory)
        searched = 0.0 if self.open_doubts else self.searched
        return replace(self, memory=memory, doubts={}, uncertified=None, searched=searched)

    def at(self, epsilon: float) -> Result:
        if self.misclassified:
            return "misclassified"
        if self.violated is not None and epsilon >= self.violated:
            return "violated"
        if self.proved is not None and epsilon <= self.proved:
            return "proved"
        return "undecided"

    @property
    def bracket(self) -> list[float]:
        """Those of the proved and the violated radius that are known."""
        return [radius for radius in (self.proved, self.violated) if radius is not None]

    @property
    def open_doubts(self) -> dict[float, Doubt]:
        """Those that no later result has settled."""
        return {epsilon: doubt for epsilon, doubt in self.doubts.items() if self.at(epsilon) == "undecided"}

    @property
    def errors(self) -> set[str]:
        doubts = (*self.open_doubts.values(), self.uncertified, self.failure)
        return {doubt.reason for doubt in doubts if doubt is not None and doubt.is_error}

    @property
    def violation_files(self) -> Evidence | None:
        stem = f"{EVIDENCE}/sample-{self.sample}-violated-{self.violated!r}"
        return None if self.violated is None else Evidence(f"{stem}.vnnlib.gz", f"{stem}.counterexample.gz")

    @property
    def proof_files(self) -> Evidence | None:
        stem = f"{EVIDENCE}/sample-{self.sample}-proved-{self.certified!r}"
        return None if self.certified is None else Evidence(f"{stem}.vnnlib.gz", f"{stem}.vnncert")

    @property
    def files(self) -> list[str]:
        return [*(self.violation_files or ()), *(self.proof_files or ())]

    def evidence_at(self, epsilon: float) -> Evidence | None:
        if self.at(epsilon) == "violated":
            return self.violation_files
        return self.proof_files if self.certified is not None and epsilon <= self.certified else None

    def to_json(self) -> dict[str, Any]:
        names = ("sample", "label", "predicted", "misclassified", "proved", "violated", "certified")
        return {name: getattr(self, name) for name in names} | {"seconds": round(self.seconds, 3)}
