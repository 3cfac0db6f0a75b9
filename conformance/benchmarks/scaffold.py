"""`new benchmark`: a benchmark, ready to submit."""

import io
import math
import re
import sys
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from vnnkit import spec
from vnnkit.conformance.benchmarks.balls import Ball
from vnnkit.conformance.benchmarks.goals import NO_LIMITS, Goal, Limits
from vnnkit.conformance.benchmarks.question import Question, SampleQuestion, load_with_samples
from vnnkit.conformance.benchmarks.samples import SamplesLike
from vnnkit.conformance.processes import ProcessGroup
from vnnkit.converters.networks import NetworkLike
from vnnkit.diagnostics import error
from vnnkit.files import PathLike, check_new_folder, new_folder, plain_name, write_bytes, write_text
from vnnkit.kinds import GENERATOR

_TEMPLATES = Path(__file__).parent.with_name("templates")
_USUAL_COUNT = 50


class _Usable(NamedTuple):
    """A sample that the network gets right, and its row in the data set."""

    row: int
    asked: SampleQuestion


def new_benchmark(
    folder: PathLike,
    network: NetworkLike,
    samples: SamplesLike,
    ball: Ball,
    *,
    labels: SamplesLike | None = None,
    label_column: str | int | None = None,
    deviation: float | None = None,
    within: Limits = NO_LIMITS,
    count: int | None = None,
    timeout: float = 60.0,
) -> int:
    """Robustness around `count` samples that the seed picks. Returns that count.

    Each keeps its class or, with `deviation` or `within`, its outputs. Samples that the network gets wrong are left
    out. `samples.csv` has the row of the sample behind each property.
    """
    check_new_folder(folder)
    model, data = load_with_samples(network, samples, labels, label_column)
    asked = Question(model, ball, within, deviation).for_each(data)
    usable = [_Usable(row, each) for row, each in enumerate(asked) if each.goal.is_met(each.outputs)]
    count = min(_USUAL_COUNT, len(usable)) if count is None else count
    if len(usable) < 2 or not 0 < count <= len(usable):
        message = f"the seed must pick {count} of at least two samples, and {len(usable)} can be used"
        raise error("bad-argument", message)
    if not 0 < timeout * count <= (cap := spec.competition("total-timeout")):
        raise error("total-timeout", f"{count} timeouts of {timeout:g} s must add up to at most {cap:,.0f} s")
    path = f"onnx/{re.sub(r'[^A-Za-z0-9_.-]', '_', plain_name(model.name).stem).strip('_')}.onnx"
    arrays = _regions(usable, ball) | _goals([each.asked.goal for each in usable])
    arrays |= {"output_count": usable[0].asked.outputs.size, "count": count, "timeout": timeout, "network": path}
    np.savez_compressed(packed := io.BytesIO(), **arrays)
    with new_folder(folder) as scratch:
        write_bytes(scratch / path, model.proto.SerializeToString())
        write_bytes(scratch / "regions.npz", packed.getvalue())
        write_bytes(scratch / GENERATOR, (_TEMPLATES / GENERATOR).read_bytes())
        write_text(scratch / "requirements.txt", f"numpy=={np.__version__}\n")
        with ProcessGroup(scratch) as group:
            ended = group.run([sys.executable, GENERATOR, "0"], spec.competition("prepare-timeout"))
        if ended.code != 0:
            raise error("generator", f"{GENERATOR} {ended.complaint()}", folder)
    return count


def _regions(usable: list[_Usable], ball: Ball) -> dict[str, Any]:
    """The arrays that the generator makes each sample's inputs from."""
    corners = np.array([ball.around(each.asked.values) for each in usable]).reshape(len(usable), 3, -1)
    arrays = {"row": [each.row for each in usable], "lower": corners[:, 0], "upper": corners[:, 2]}
    if ball.norm == math.inf:
        return arrays
    shape = usable[0].asked.values.shape
    scales = np.broadcast_to(ball.scales(shape), shape).ravel()
    return arrays | {"norm": ball.norm, "centre": corners[:, 1], "scale": scales, "limit": ball.powered_radius}


def _goals(goals: list[Goal]) -> dict[str, Any]:
    """Limits on the outputs, if there are any, and otherwise classes."""
    lower = [goal.lower.ravel() for goal in goals if goal.lower is not None]
    upper = [goal.upper.ravel() for goal in goals if goal.upper is not None]
    limits = {name: rows for name, rows in (("output_lower", lower), ("output_upper", upper)) if rows}
    return limits or {"label": [goal.label for goal in goals]}
