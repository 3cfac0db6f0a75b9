"""Making a failure small: simplify its design one step at a time, and keep each step on which the tool still fails.

Each step plants a new answer, so the shrunken instance's is as certain as the first.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from typing import Any

from vnnkit.conformance.suite.designs import InstanceDesign, LayerDesign
from vnnkit.conformance.suite.planting import Planted, plant
from vnnkit.conformance.suite.trials import Trial

_MOST_RUNS = 150
_QUERY = (
    "boxes",
    "clauses",
    "alternatives",
    "comparisons",
    "terms",
    "pinned",
    "strict",
    "number_first",
    "fixes_inputs",
)
_DECLARATIONS = ("partner", "shares_inputs", "exposed", "splits_input")
_NUMBERS = ("input_scale", "output_scale", "digits")
_SIZES = ("inputs", "outputs", "side", "boxes", "clauses", "alternatives", "comparisons")
_PLAIN = InstanceDesign()


@dataclass(frozen=True)
class FailedInstance:
    """An instance, and how the tool failed on it."""

    planted: Planted
    trial: Trial


def shrink(
    failure: FailedInstance, attempt: Callable[[Planted], Trial], earlier: Sequence[InstanceDesign]
) -> FailedInstance:
    """`earlier` has the shrunken designs of other failures. One that this design contains is a short cut."""
    shrinker = _Shrinker(failure, attempt)
    for known in earlier:
        if (
            _is_telling(known)
            and _contains(shrinker.design, known)
            and shrinker.keeps(replace(known, seed=shrinker.design.seed))
        ):
            return shrinker.best
    before = None
    while before != shrinker.design:
        before = shrinker.design
        shrinker.simplify()
    return shrinker.best


def _is_telling(design: InstanceDesign) -> bool:
    """Every design contains the plainest one, which therefore says nothing of the cause of another failure."""
    features = ("layers", *_QUERY, *_DECLARATIONS, *_SIZES)
    return any(getattr(design, name) != getattr(_PLAIN, name) for name in features)


def _fails_alike(trial: Trial, first: Trial) -> bool:
    """A wrong answer is the gravest fault, so it may take the place of any other, and no other may take its place."""
    if trial.fault == first.fault == "refusal":
        return trial.cause == first.cause
    return trial.fault in (first.fault, "answer")


class _Shrinker:
    def __init__(self, failure: FailedInstance, attempt: Callable[[Planted], Trial]) -> None:
        self.best, self._attempt = failure, attempt
        self._tried: set[InstanceDesign] = set()

    @property
    def design(self) -> InstanceDesign:
        return self.best.planted.design

    def keeps(self, design: InstanceDesign) -> bool:
        """Whether the tool fails on this too. A misread network errs on one side only, so both verdicts are tried."""
        if design == self.design:
            return True
        for verdict in (design.verdict, "sat" if design.verdict == "unsat" else "unsat"):
            twin = replace(design, verdict=verdict)
            if twin in self._tried or len(self._tried) >= _MOST_RUNS:
                continue
            self._tried.add(twin)
            if (planted := plant(twin)) and _fails_alike(trial := self._attempt(planted), self.best.trial):
                self.best = FailedInstance(planted, trial)
                return True
        return False

    def _reset(self, *names: str) -> bool:
        return self.keeps(replace(self.design, **{name: getattr(_PLAIN, name) for name in names}))

    def simplify(self) -> None:
        """Large steps come first."""
        self._reset(*_QUERY)
        self._reset(*_DECLARATIONS)
        if not self._reset("layers", "side"):
            self._drop_layers()
        self._reset("inputs", "outputs")
        self._reset(*_NUMBERS)
        for name in (*_QUERY, *_DECLARATIONS, *_NUMBERS, "side", "radius"):
            self._reset(name)
        for place in range(len(self.design.layers)):
            for name in ("activation", "scale", "kind", "variant"):
                self.keeps(self._with_layer(place, name, getattr(LayerDesign(), name)))
            self._lower(self.design.layers[place].width, partial(self._with_layer, place, "width"))
        for name in _SIZES:
            self._lower(getattr(self.design, name), partial(self._with_field, name))

    def _drop_layers(self) -> None:
        layers = self.design.layers
        if len(layers) > 2 and any(self.keeps(replace(self.design, layers=(layer,))) for layer in layers):
            return
        for place in reversed(range(len(layers))):
            layers = self.design.layers
            self.keeps(replace(self.design, layers=layers[:place] + layers[place + 1 :]))

    def _with_field(self, name: str, value: Any) -> InstanceDesign:
        return replace(self.design, **{name: value})

    def _with_layer(self, place: int, name: str, value: Any) -> InstanceDesign:
        layers = list(self.design.layers)
        layers[place] = replace(layers[place], **{name: value})
        return replace(self.design, layers=tuple(layers))

    def _lower(self, size: int, sized: Callable[[int], InstanceDesign]) -> None:
        """Try the smallest sizes, and then bisect."""
        passing = 0
        while passing + 1 < size:
            middle = passing + 1 if passing < 2 else (passing + size) // 2
            if any(map(self.keeps, self._reseeded(sized(middle), 2 if middle <= 2 else 1))):
                size = middle
            else:
                passing = middle

    def _reseeded(self, design: InstanceDesign, count: int) -> Iterator[InstanceDesign]:
        """A small network may miss the fault by chance, as when its few neurons are all inactive."""
        return (replace(design, seed=design.seed + step) for step in range(count))


def _contains(whole: InstanceDesign, part: InstanceDesign) -> bool:
    """Whether shrinking could lead from one to the other."""
    remaining = iter(whole.layers)
    has_layers = all(any(_covers(layer, wanted, LayerDesign()) for layer in remaining) for wanted in part.layers)
    same = {name: getattr(whole, name) for name in ("seed", "verdict", "layers", "radius", "dense")}
    return has_layers and _covers(whole, replace(part, **same), _PLAIN)


def _covers(whole: Any, part: Any, plain: Any) -> bool:
    def covers(name: str) -> bool:
        if name in (*_SIZES, "width"):
            return bool(getattr(part, name) <= getattr(whole, name))
        return getattr(part, name) in (getattr(whole, name), getattr(plain, name))

    return all(covers(each.name) for each in fields(whole))
