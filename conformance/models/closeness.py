"""Proving that two networks agree on a region: a query on both, with equal inputs, whose solutions are differences."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from vnnkit.conformance.models.agreement import Criterion, RegionResult
from vnnkit.diagnostics import error
from vnnkit.model.model import Model
from vnnkit.query.builder import Condition, Elements, PairProperty, all_of, any_of
from vnnkit.query.query import Query
from vnnkit.query.transform import on_inputs_alone
from vnnkit.verifier.verdict import Sat, Unsat
from vnnkit.verifier.verify import verify


@dataclass(frozen=True)
class Region:
    """`holding` says that the first network's inputs lie in it."""

    name: str
    holding: Callable[[Elements], Condition]


def property_region(query: Query) -> Region:
    """A query's inputs are its first variables, as the first network's are in a pair, so its conditions carry over."""
    return Region(f"the inputs of {query.source.name}", lambda _: Condition(on_inputs_alone(query)))


def prove(
    first: Model, second: Model, region: Region, criterion: Criterion, timeout: float, jobs: int | None
) -> RegionResult:
    shapes = [model.only_ports()[0].least_shape for model in (first, second)]
    outputs = [model.predict(np.zeros(shape)) for model, shape in zip((first, second), shapes, strict=True)]
    if outputs[0].size != outputs[1].size:
        raise error("count-mismatch", f"there are {outputs[0].size} outputs against {outputs[1].size}", second.name)
    criterion.check_outputs(outputs[0].size)
    pair = PairProperty(shapes[0], outputs[0].shape, second=(shapes[1], outputs[1].shape))
    f, g = pair.f, pair.g
    query = pair.find(region.holding(f.x), f.x.ravel() == g.x.ravel(), _differing(f.y.ravel(), g.y.ravel(), criterion))
    verdict = verify(query, {"f": first, "g": second}, timeout=timeout, jobs=jobs)
    if isinstance(verdict, Unsat):
        if any(warning.code == "empty-region" for warning in verdict.warnings):
            raise error("bad-argument", f"no input lies in the region: {region.name}")
        return RegionResult(region.name, "proved", verdict.meaning)
    if not isinstance(verdict, Sat):
        return RegionResult(region.name, "undecided", verdict.meaning)
    inputs, ours, theirs = (np.asarray(verdict.witness.values[name], float) for name in ("Xf", "Yf", "Yg"))
    breach = criterion.breach(ours.ravel(), theirs.ravel()) or "the outputs differ by just over the tolerance"
    return RegionResult(region.name, "violated", f"{breach}, at inputs that reach {np.abs(inputs).max():.3g}", inputs)


def _differing(ours: Elements, theirs: Elements, criterion: Criterion) -> Condition:
    """The negation of the criterion, as alternatives. Of equal outputs the first is the class, as with `argmax`."""
    [count], alternatives = ours.shape, []
    if criterion.tolerance is not None:
        alternatives.append(~(ours - theirs).between(-criterion.tolerance, criterion.tolerance))
    for label in range(count) if criterion.classes else ():
        alternatives.append(_wins(ours, label) & ~_wins(theirs, label))
    return any_of(*alternatives)


def _wins(outputs: Elements, label: int) -> Condition:
    others = (other for other in range(outputs.shape[0]) if other != label)
    top = outputs[label]
    return all_of(*(outputs[other] < top if other < label else outputs[other] <= top for other in others))
