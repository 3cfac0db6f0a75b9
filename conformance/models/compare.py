"""`compare`: whether a copy of a network behaves like the original, on points and, by proof, on whole regions."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from vnnkit.conformance.benchmarks.balls import NORM_NAMES, Ball
from vnnkit.conformance.benchmarks.goals import shaped
from vnnkit.conformance.benchmarks.properties import corners
from vnnkit.conformance.benchmarks.samples import Samples, SamplesLike, SampleSource
from vnnkit.conformance.models.agreement import Agreement, Criterion
from vnnkit.conformance.models.closeness import Region, property_region, prove
from vnnkit.converters.convert import flat_runner, read_source, regions_of
from vnnkit.converters.equivalence import Reference, generated_points, outputs_at
from vnnkit.converters.networks import NetworkLike, load_network
from vnnkit.converters.source import Source, reading_of
from vnnkit.diagnostics import VnnkitError, error
from vnnkit.files import PathLike
from vnnkit.kinds import is_path
from vnnkit.model.model import Array
from vnnkit.query.query import Query
from vnnkit.query.reading.read import as_query

_USUAL_SECONDS = 60.0


def compare_models(
    first: NetworkLike,
    second: NetworkLike,
    *,
    samples: SamplesLike | None = None,
    label_column: str | int | None = None,
    row: int | None = None,
    tolerance: float | None = None,
    classes: bool = False,
    region: Ball | tuple[ArrayLike, ArrayLike] | None = None,
    properties: Sequence[PathLike | Query] = (),
    timeout: float = _USUAL_SECONDS,
    jobs: int | None = None,
    progress: Callable[[int, int], None] = lambda done, total: None,
    **reading: Any,
) -> Agreement:
    """Whether the outputs differ by at most `tolerance`, or give the same `classes`, or else are equal up to rounding.

    The points are the `samples`, or their one `row`, or else generated ones. With a tolerance or classes, the same is
    then proved on each region, in at most `timeout` seconds each: a box, a ball around each sample, or the inputs that
    each of the `properties` allows. A ball of radius 0 only normalises the samples.
    Inputs and outputs are matched in row-major order. `reading` has the options of `load_network`.
    """
    criterion, queries = Criterion(tolerance, classes), [as_query(each) for each in properties]
    ball, box = (region, None) if isinstance(region, Ball) else (Ball(0.0), region)
    if samples is None and (isinstance(region, Ball) or row is not None or label_column is not None):
        raise error("bad-argument", "a ball, a row and a column of labels go with samples")
    if not criterion.is_stated and (ball.epsilon or box is not None or (queries and samples is not None)):
        raise error("bad-argument", "say what to prove on the region: a tolerance, or the same classes")
    table = None if samples is None else SampleSource(samples, None, label_column)
    ours, theirs = (_read(each, table, reading) for each in (first, second))
    sizes = [[math.prod(shape) for shape in each.shapes] for each in (ours, theirs)]
    if sizes[0] != sizes[1]:
        return Agreement.of_other_sizes(f"inputs of the sizes {sizes[0]} against {sizes[1]}", criterion)

    shape = ours.shapes[0] if len(ours.shapes) == 1 else (sum(sizes[0]),)
    chosen = {} if table is None else _chosen(table.samples(shape), row, shape, ball)
    boxes = regions_of(ours, queries) | regions_of(theirs)
    regions = list(_regions(ball, chosen, box and corners(box, shape), queries)) if criterion.is_stated else []
    if chosen:
        groups = {"the samples": np.array([ball.around(sample)[1].ravel() for sample in chosen.values()])}
    elif regions:
        groups = {}  # Points elsewhere say nothing about a region, and the verifier tries points within it.
    else:
        groups = generated_points(math.prod(shape), boxes)
    agreement = _on_points(ours, theirs, groups, criterion, list(chosen), str(first) if is_path(first) else "<model>")
    if not agreement.ok or not regions:
        return agreement

    original = load_network(first, shape_hint=ours.shapes[0], **reading)
    copy = load_network(second, shape_hint=theirs.shapes[0], **reading)
    proofs = []
    for each in regions:
        proofs.append(prove(original, copy, each, criterion, timeout, jobs))
        progress(len(proofs), len(regions))
    return agreement.with_proofs(proofs)


def _read(network: NetworkLike, samples: SampleSource | None, options: dict[str, Any]) -> Source:
    shape_hint = None if samples is None else samples.shape_hint
    return read_source(network, replace(reading_of(network, **options), shape_hint=shape_hint))


def _chosen(samples: Samples, row: int | None, shape: tuple[int, ...], ball: Ball) -> dict[int, Array]:
    """By their rows, in the network's shape."""
    if row is not None and not 0 <= row < len(samples):
        raise error("bad-argument", f"the rows run from 0 to {len(samples) - 1}", samples.name)
    if not len(samples):
        raise error("bad-argument", "there are no samples", samples.name)
    chosen = {}
    for number in range(len(samples)) if row is None else [row]:
        try:
            chosen[number] = shaped(samples.values[number], shape, "the sample")
            ball.around(chosen[number])
        except VnnkitError as fault:
            raise samples.blame(number, fault) from None
    return chosen


def _on_points(
    ours: Source, theirs: Source, groups: dict[str, Array], criterion: Criterion, rows: list[int], name: str
) -> Agreement:
    if not criterion.is_stated:
        comparison = Reference(ours, groups, name, theirs.dtypes).compare(flat_runner(theirs))
        return Agreement.up_to_rounding(comparison)
    outputs = {
        label: (outputs_at(ours, ours.run, points), outputs_at(ours, flat_runner(theirs), points))
        for label, points in groups.items()
    }
    return Agreement.on_points(groups, outputs, criterion, rows)


def _regions(
    ball: Ball, samples: dict[int, Array], box: tuple[Array, Array] | None, queries: Sequence[Query]
) -> Iterator[Region]:
    if box is not None:
        yield Region("the box", lambda inputs: inputs.between(*(side.reshape(inputs.shape) for side in box)))
    yield from map(property_region, queries)
    for row, sample in samples.items() if ball.epsilon else ():
        name = f"the {NORM_NAMES[ball.norm]} ball of radius {ball.epsilon:g} around sample {row}"
        yield Region(name, partial(ball.holding, sample=sample))
