"""`acc`: the adaptive cruise control study, from data to its table of verdicts."""

import json
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import onnx

from vnnkit.conformance.benchmarks.benchmark import INDEX, Row, format_index
from vnnkit.conformance.models.convert import convert_model
from vnnkit.conformance.translate import convert_query
from vnnkit.diagnostics import error
from vnnkit.files import PathLike, new_folder, plain_name, write_bytes, write_text
from vnnkit.markup import Displayed
from vnnkit.query.builder import Property
from vnnkit.query.query import Query
from vnnkit.query.tree import Array
from vnnkit.training.recipe import Recipe, Training
from vnnkit.training.train import train
from vnnkit.verifier.verify import verify

HEADWAYS, MARGINS = (1.0, 1.5, 2.0, 2.5), (2.5, 5.0, 7.5, 10.0)
LAYERS = {"Net0": (3, 20, 10, 1), "Net1": (3, 50, 40, 1), "Net2": (3, 20, 20, 20, 10, 1)}
SETTINGS = {
    "over-approx": ("over-approx", 0),
    "mixed": ("mixed", 1),
    "mixed2": ("mixed", 2),
    "complete": ("complete", 0),
}
# Each with its number of samples.
RECIPES = {
    "quick": (
        Recipe(epochs=12, batch=256, rate=0.01, weight_decay=1e-4, schedule="step", patience=4, validation=0.3),
        100_000,
    ),
    "paper": (
        Recipe(
            epochs=100,
            batch=32,
            rate=0.01,
            weight_decay=1e-4,
            decay=0.1,
            early_stop=0,
            validation=0.3,
            standardise=False,
        ),
        1_000_000,
    ),
}
LOWER, UPPER = (0.0, -50.0, 0.0), (50.0, 50.0, 150.0)
_BRAKING, _ACCELERATION = -3.0, 1.0
_GAP_GAIN, _SPEED_GAIN, _SET_SPEED = 0.1, 0.2, 50.0
_WORDS = {"unsat": "holds", "sat": "violated", "unknown": "not proved", "timed-out": "timed out"}
_INSTANCE_SECONDS = 60.0


def control_law(inputs: Array, headway: float, margin: float) -> Array:
    """A stand-in for the paper's controller, which is not public: the lower of two proportional laws, saturated.

    One keeps the distance D at `margin + headway * v_r`, with v_r the closing speed. The other keeps the set speed.
    """
    speed, closing, distance = inputs.T
    keep_gap, keep_speed = _GAP_GAIN * (distance - margin - headway * closing), _SPEED_GAIN * (_SET_SPEED - speed)
    return np.asarray(np.clip(np.minimum(keep_gap, keep_speed), _BRAKING, _ACCELERATION))


def properties(headway: float, margin: float) -> dict[str, Query]:
    """OutBounds, and Near0 and Far0 at the tolerances 0 and 20. Each states the unsafe region."""
    space = Property((1, 3), (1, 1))
    box, slack = space.x.between(LOWER, UPPER), space.x[0, 2] - headway * space.x[0, 1]
    found = {"OutBounds": space.query(assume=box, ensure=space.y.between(_BRAKING, _ACCELERATION))}
    for epsilon in (0, 20):
        found[f"Near0_eps{epsilon}"] = space.query(
            assume=box & (slack <= margin - epsilon), ensure=space.y.between(_BRAKING, 0)
        )
        found[f"Far0_eps{epsilon}"] = space.query(
            assume=box & (slack >= margin + epsilon), ensure=space.y.between(0, _ACCELERATION)
        )
    return found


@dataclass(frozen=True)
class Cell:
    """`result` is `holds`, `violated` (with a witness), `not proved` or `timed out`."""

    network: str
    property: str
    setting: str
    result: str
    seconds: float


@dataclass(frozen=True)
class Study(Displayed):
    """`errors` has each trained network's mean squared error on the test split."""

    headway: float
    margin: float
    recipe: dict[str, Any] | None
    errors: dict[str, float]
    table: list[Cell]

    def to_json(self) -> dict[str, Any]:
        return asdict(self)


def acc(
    output: PathLike,
    *,
    headway: float = 1.5,
    margin: float = 5.0,
    recipe: str = "quick",
    networks: Sequence[PathLike] = (),
    prove: bool = False,
    seed: int = 0,
    timeout: float = 20.0,
    progress: Callable[[int, int, str], None] = lambda *_: None,
) -> Study:
    """Train the three networks, or take the given ones, and write a 2.0 benchmark with `study.json`.

    With `prove`, each is also trained on until OutBounds holds, and Near0 and Far0 at the tolerance 20.
    """
    if headway not in HEADWAYS or margin not in MARGINS or recipe not in RECIPES or (prove and networks):
        raise error(
            "bad-argument",
            f"TH is one of {HEADWAYS}, D0 one of {MARGINS}, and only networks trained here can be proved",
        )
    queries, (plan, samples) = properties(headway, margin), RECIPES[recipe]
    plan = replace(plan, seed=seed)
    with new_folder(output) as folder:
        if networks:
            models, errors = dict(_given(networks)), dict[str, float]()
        else:
            inputs = np.random.default_rng(seed).uniform(LOWER, UPPER, (samples, 3))
            goals = [query for name, query in queries.items() if prove and not name.endswith("eps0")]
            models, errors = _trained((inputs, control_law(inputs, headway, margin)), plan, goals, progress)
        for name, proto in models.items():
            write_bytes(folder / "onnx" / f"{name}.onnx", proto.SerializeToString())
        for name, query in queries.items():
            convert_query(query, folder / "vnnlib" / f"{name}.vnnlib", networks=next(iter(models.values())))
        rows = [
            Row((("", f"onnx/{model}.onnx"),), f"vnnlib/{query}.vnnlib", _INSTANCE_SECONDS)
            for model in models
            for query in queries
        ]
        write_text(folder / INDEX, format_index(rows))
        used = None if networks else asdict(plan) | {"samples": samples}
        study = Study(headway, margin, used, errors, list(_table(models, queries, timeout, progress)))
        write_text(folder / "study.json", json.dumps(study.to_json(), indent=1) + "\n")
    return study


def _given(paths: Sequence[PathLike]) -> Iterator[tuple[str, onnx.ModelProto]]:
    files = [file for path in map(Path, paths) for file in (sorted(path.rglob("*.onnx*")) if path.is_dir() else [path])]
    if not files or len({plain_name(file).stem for file in files}) < len(files):
        raise error("bad-argument", "give at least one network, each with a name of its own")
    return ((plain_name(file).stem, convert_model(file).proto) for file in files)


def _trained(
    data: Any, plan: Recipe, goals: list[Query], progress: Any
) -> tuple[dict[str, onnx.ModelProto], dict[str, float]]:
    results: dict[str, Training] = {}
    for name, sizes in LAYERS.items():
        done = train(
            data,
            sizes,
            None,
            plan,
            properties=goals,
            progress=lambda a, b, text, name=name: progress(a, b, f"{name}, {text}"),
        )
        results |= (
            {name: done.plain, f"{name}_proved" if done.ok else f"{name}_unproved": done}
            if done.plain
            else {name: done}
        )
    return {name: each.proto for name, each in results.items()}, {
        name: each.score.loss for name, each in results.items()
    }


def _table(
    models: dict[str, onnx.ModelProto], queries: dict[str, Query], timeout: float, progress: Any
) -> Iterator[Cell]:
    """Without the attack, so that each setting shows what its stars alone can tell."""
    cells = [(model, query, setting) for model in models for query in queries for setting in SETTINGS]
    for done, (model, query, setting) in enumerate(cells):
        progress(done, len(cells), f"{model}, {query}, {setting}")
        (method, refine), started = SETTINGS[setting], time.monotonic()
        verdict = verify(queries[query], models[model], method=method, refine=refine, attack=False, timeout=timeout)
        yield Cell(model, query, setting, _WORDS[verdict.answer], round(time.monotonic() - started, 3))
