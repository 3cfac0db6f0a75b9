"""`train`: from data to a compliant ONNX file."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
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
from vnnkit.training.data import Data, DataLike, load_data
from vnnkit.training.recipe import Recipe, Training

# Below this many multiplications a step, threads gain little, and on a busy machine they wait for one another.
_SMALL_STEP = 50_000_000


def train(
    data: DataLike,
    start: Sequence[int] | NetworkLike,
    target: PathLike | None = None,
    recipe: Recipe | None = None,
    *,
    labels: PathLike | None = None,
    targets: Sequence[str] = (),
    checkpoint: PathLike | None = None,
    properties: Sequence[PathLike | Query] = (),
    safe_region: bool = False,
    budget: float = 120.0,
    progress: Any = lambda *_: None,
) -> Training:
    """`start` is a model, or the sizes of dense ReLU layers from the inputs to the outputs.

    A model keeps its nodes, names and shapes if it is inside the VNN-LIB table, and its weights if no epoch beats them.
    `labels` is a file of the targets, where `data` has only the inputs.
    A `checkpoint` is written after each epoch, and resumed if it exists. With `properties`, training goes on until all
    are proved or `budget` seconds have passed. `progress` gets the steps done, their total and a remark; it may raise.
    """
    check_targets(target, checkpoint, inputs=training_inputs(data, start, properties, labels))
    target_format(target)
    if not budget >= 0:
        raise error("bad-argument", f"`budget` cannot be {budget}")
    torch = need("torch", "torch")
    from vnnkit.training.fit import Fit
    from vnnkit.training.proving import prove

    recipe = recipe or Recipe()
    with torch.random.fork_rng(range(torch.cuda.device_count())), _threads(torch, 1) as all_threads:
        torch.manual_seed(recipe.seed)
        learner, loaded = _learner(start, partial(load_data, data, targets, labels=labels), recipe, checkpoint)
        queries = _bound(properties, learner, safe_region)
        if learner.multiplications * recipe.batch > _SMALL_STEP:
            torch.set_num_threads(all_threads)
        (fit := Fit(learner, recipe)).run(checkpoint, progress)

        def result(path: PathLike | None, **more: Any) -> Training:
            exported = learner.export(path)
            return Training(
                exported.proto,
                learner.score(learner.test),
                fit.losses,
                exported.error,
                classes=loaded.classes,
                target_columns=loaded.target_columns,
                before=learner.given and learner.given.test,
                is_unchanged=learner.is_unchanged,
                **more,
            )

        if not queries:
            return result(target)
        plain = result(None)
        return result(target, verdicts=prove(learner, queries, budget, progress), plain=plain)


def training_inputs(
    data: DataLike, start: object, properties: Sequence[PathLike | Query], labels: PathLike | None = None
) -> Iterable[object]:
    """What `train` reads, for `check_targets`."""
    files = [data, labels] if isinstance(data, tuple) or labels is not None else data_files(data, "train")
    return chain(files, model_files(start), properties)


def _learner(
    start: Sequence[int] | NetworkLike, load: Callable[[int], Data], recipe: Recipe, checkpoint: PathLike | None
) -> tuple[Any, Data]:
    """`load` reads the data for a network with so many inputs."""
    from vnnkit.training.fit import read_checkpoint
    from vnnkit.training.learner import DenseLearner, GraphLearner, LayersLearner
    from vnnkit.training.starts import graph_of

    if isinstance(start, list | tuple):
        if not start:
            raise error("bad-argument", "give the sizes of the layers")
        loaded = load(start[0])
        return DenseLearner(start, loaded, recipe), loaded
    if (state := read_checkpoint(checkpoint)) is not None and state["format"] == 1:
        model = convert_model(start).model
        loaded = load(math.prod(model.only_ports()[0].least_shape))
        return LayersLearner(model, loaded, recipe), loaded
    graph = graph_of(start)  # type: ignore[arg-type]
    loaded = load(math.prod(graph.input.least_shape))
    return GraphLearner(graph, loaded, recipe), loaded


def _bound(properties: Sequence[PathLike | Query], learner: Any, safe_region: bool) -> dict[str, Query]:
    """By name. A property that does not fit, or that training cannot aim at, is refused before any epoch."""
    from vnnkit.training.proving import violations

    model, queries = learner.export().proto if properties else None, {}
    for number, each in enumerate(properties):
        query = open_instance(each, model, safe_region).query  # type: ignore[arg-type]
        violations(query)
        name = query.source.name
        queries[f"{name} {number}" if name in queries else name] = query
    return queries


@contextmanager
def _threads(torch: Any, count: int) -> Iterator[int]:
    """Gives the number that there was before."""
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield before
    finally:
        torch.set_num_threads(before)
