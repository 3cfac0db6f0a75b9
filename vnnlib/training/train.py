"""`train`: from data to a compliant ONNX file."""

import math
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

from vnnkit.conformance.models.convert import convert_model
from vnnkit.converters.convert import target_format
from vnnkit.converters.networks import NetworkLike
from vnnkit.datasets import data_files
from vnnkit.diagnostics import error, need
from vnnkit.files import PathLike, check_targets
from vnnkit.instance import open_instance
from vnnkit.model.load import model_files
from vnnkit.query.query import Query
from vnnkit.training.data import DataLike, load_data
from vnnkit.training.recipe import Recipe, Training

# Below this many multiplications a step, threads cost more than they gain.
_SMALL_STEP = 2_000_000


def train(
    data: DataLike,
    start: Sequence[int] | NetworkLike,
    target: PathLike | None = None,
    recipe: Recipe | None = None,
    *,
    targets: Sequence[str] = (),
    checkpoint: PathLike | None = None,
    properties: Sequence[PathLike | Query] = (),
    safe_region: bool = False,
    budget: float = 120.0,
    progress: Any = lambda *_: None,
) -> Training:
    """`start` is a model, or the sizes of dense ReLU layers from the inputs to the outputs.

    A `checkpoint` is written after each epoch, and resumed if it exists. With `properties`, training goes on until all
    are proved or `budget` seconds have passed. `progress` gets the steps done, their total and a remark; it may raise.
    """
    check_targets(target, checkpoint, inputs=training_inputs(data, start, properties))
    target_format(target)
    torch = need("torch", "torch")
    from vnnkit.training.fit import Fit
    from vnnkit.training.learner import Learner
    from vnnkit.training.proving import prove

    recipe = recipe or Recipe()
    first = list(start) if isinstance(start, list | tuple) else convert_model(start).model
    if isinstance(first, list) and not first:
        raise error("bad-argument", "give the sizes of the layers")
    loaded = load_data(
        data, targets, first[0] if isinstance(first, list) else math.prod(first.only_ports()[0].least_shape)
    )
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(recipe.seed)
        learner = Learner(first, loaded, recipe)
        queries = _bound(properties, learner, safe_region)
        with _threads(
            torch, 1 if isinstance(first, list) and learner.weights.numel() * recipe.batch < _SMALL_STEP else None
        ):
            (fit := Fit(learner, recipe)).run(checkpoint, progress)

            def result(path: PathLike | None, **more: Any) -> Training:
                exported = learner.export(path)
                return Training(
                    exported.proto,
                    learner.score(learner.test),
                    fit.losses,
                    exported.comparison.error,
                    classes=loaded.classes,
                    target_columns=loaded.target_columns,
                    **more,
                )

            if not queries:
                return result(target)
            plain = result(None)
            return result(target, verdicts=prove(learner, queries, budget, progress), plain=plain)


def training_inputs(data: DataLike, start: object, properties: Sequence[PathLike | Query]) -> Iterable[object]:
    """What `train` reads, for `check_targets`."""
    files = () if isinstance(data, tuple) else data_files(data, "train")
    return chain(files, model_files(start), properties)


def _bound(properties: Sequence[PathLike | Query], learner: Any, safe_region: bool) -> dict[str, Query]:
    """By name. A property that does not fit is refused before any training."""
    model, queries = learner.export().proto if properties else None, {}
    for number, each in enumerate(properties):
        query = open_instance(each, model, safe_region).query  # type: ignore[arg-type]
        queries[query.source.name + f" {number}" * (query.source.name in queries)] = query
    return queries


@contextmanager
def _threads(torch: Any, count: int | None) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count or before)
    try:
        yield
    finally:
        torch.set_num_threads(before)
