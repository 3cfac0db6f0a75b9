"""`new`: a benchmark or a tool, ready to submit."""

import io
import re
import shlex
import sys
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from vnnkit import spec
from vnnkit.conformance.benchmarks.benchmark import GENERATOR
from vnnkit.conformance.benchmarks.properties import Ball, shaped
from vnnkit.conformance.running.processes import Family
from vnnkit.diagnostics import error
from vnnkit.files import PathLike, check_new_folder, new_folder, plain_name, write_bytes, write_text
from vnnkit.model.model import ModelLike, load_model

_TEMPLATES = Path(__file__).parent.with_name("templates")
_USUAL_COUNT = 50
_INSTALL_OURSELVES = """\
# Inside vnnkit's own repository, install that. Elsewhere, vnnkit must be on the PATH already.
if grep -qs '^name = "vnnkit"' ../pyproject.toml; then
    python3 -m venv .venv
    .venv/bin/pip install --quiet ..
fi
PATH="$PWD/.venv/bin:$PATH" vnnkit compile"""


def new_benchmark(
    folder: PathLike,
    network: ModelLike,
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
    model, rows = load_model(network), np.asarray(samples)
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
        with Family(scratch) as family:
            ended = family.run([sys.executable, GENERATOR, "0"], spec.competition("prepare-timeout"))
        if ended.code != 0:
            raise error("generator", f"{GENERATOR} {ended.complaint()}", folder)
    return count


def new_tool(folder: PathLike, solver: Sequence[str] = ("vnnkit",), install: str | None = None) -> None:
    """The competition's three scripts around a program with the standard's `verify`. `install` is a command."""
    if not solver:
        raise error("bad-argument", "the solver's command is empty")
    program = str(Path(solver[0]).absolute()) if "/" in solver[0] else solver[0]
    command = shlex.join([program, *solver[1:]])
    usual = _INSTALL_OURSELVES if command == "vnnkit" else f"{command} --name"
    blanks = {"@SOLVER@": command, "@INSTALL@": install or usual}
    with new_folder(folder) as scratch:
        write_bytes(scratch / "adapter.py", (_TEMPLATES / "adapter.py").read_bytes())
        for template in _TEMPLATES.glob("*.sh"):
            text = re.sub("@[A-Z]+@", lambda blank: blanks[blank[0]], template.read_text(encoding="utf-8"))
            write_text(scratch / template.name, text)
            (scratch / template.name).chmod(0o755)
