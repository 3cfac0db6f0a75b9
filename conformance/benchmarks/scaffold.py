"""`new benchmark`: a benchmark, ready to submit."""

import io
import re
import sys
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from vnnkit import spec
from vnnkit.conformance.benchmarks.benchmark import GENERATOR
from vnnkit.conformance.benchmarks.properties import Ball, shaped
from vnnkit.conformance.processes import ProcessGroup
from vnnkit.converters.networks import NetworkLike, load_network
from vnnkit.diagnostics import error
from vnnkit.files import PathLike, check_new_folder, new_folder, plain_name, write_bytes, write_text

_TEMPLATES = Path(__file__).parent.with_name("templates")
_USUAL_COUNT = 50


def new_benchmark(
    folder: PathLike,
    network: NetworkLike,
    samples: ArrayLike,
    ball: Ball,
    *,
    labels: ArrayLike | None = None,
    deviation: float | None = None,
    count: int | None = None,
    timeout: float = 60.0,
) -> int:
    """Robustness around `count` samples that the seed picks. Returns that count.

    Each keeps its class or, with `deviation`, its outputs. Samples whose class is not their label are left out.
    """
    check_new_folder(folder)
    rows = np.asarray(samples)
    model = load_network(network, shape_hint=rows.shape[1:] or None)
    shape = model.only_ports()[0].least_shape
    corners = np.array([ball.around(shaped(row, shape, "a sample")) for row in np.atleast_2d(rows)])
    outputs = np.array([model.predict(centre).ravel() for centre in corners[:, 1]], np.float64)
    if deviation is None and outputs.shape[1] < 2:
        raise error("bad-argument", "a network with one output has no classes: give a deviation")
    if labels is not None:
        if np.size(labels) != len(corners):
            raise error("bad-argument", f"there are {len(corners)} samples, but {np.size(labels)} labels")
        right = outputs.argmax(axis=1) == np.ravel(labels)
        corners, outputs = corners[right], outputs[right]
    count = min(_USUAL_COUNT, len(corners)) if count is None else count
    if len(corners) < 2 or not 0 < count <= len(corners):
        raise error(
            "bad-argument", f"the seed must pick {count} of at least two samples, and {len(corners)} can be used"
        )
    if not 0 < timeout * count <= (cap := spec.competition("total-timeout")):
        raise error("total-timeout", f"{count} timeouts of {timeout:g} s must add up to at most {cap:,.0f} s")
    path = f"onnx/{re.sub(r'[^A-Za-z0-9_.-]', '_', plain_name(model.name).stem).strip('_')}.onnx"
    lower, upper = (corners[:, side].reshape(len(corners), -1) for side in (0, 2))
    data = {"lower": lower, "upper": upper, "outputs": outputs, "count": count, "timeout": timeout, "network": path}
    np.savez_compressed(packed := io.BytesIO(), **data, **({} if deviation is None else {"deviation": deviation}))  # type: ignore[arg-type]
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
