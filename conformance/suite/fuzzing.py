"""Random instances for a tool, and each failure saved, shrunk, as a benchmark."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import onnx.printer

from vnnkit.certificate.format import SUFFIX
from vnnkit.conformance.benchmarks.benchmark import WITNESS_SUFFIX, Row, format_index
from vnnkit.conformance.running.tools import Tool
from vnnkit.conformance.suite.cases import Case
from vnnkit.conformance.suite.designs import Abilities, InstanceDesign, draw_design
from vnnkit.conformance.suite.planting import Planted, plant_either
from vnnkit.conformance.suite.shrinking import FailedInstance, shrink
from vnnkit.conformance.suite.trials import Trial, try_case
from vnnkit.files import new_folder, write_bytes, write_text
from vnnkit.kinds import INDEX
from vnnkit.tables import format_rows

_ROW = Row((("", "onnx/network.onnx"),), "vnnlib/query.vnnlib")
_WHY = {"sat": "onnxruntime confirms a witness", "unsat": "the checker accepts a certificate"}


def random_trials(
    tool: Tool, abilities: Abilities, count: int, seed: int, timeout: float, output: Path | None
) -> Iterator[Trial]:
    """Failures are shrunk only if there is an `output` to save them in."""

    def attempt(planted: Planted) -> Trial:
        design = planted.design
        case = Case(name, design.version, planted.query, {"N": planted.model}, design.verdict, why=_WHY[design.verdict])
        return try_case(tool, case, timeout, lenient=True)

    shrunken: list[InstanceDesign] = []
    for number in range(count):
        name = f"random-{seed}-{number}"
        planted = plant_either(draw_design(seed, number, abilities))
        trial = attempt(planted)
        if trial.status == "failed" and output is not None:
            small = shrink(FailedInstance(planted, trial), attempt, shrunken)
            shrunken.append(small.planted.design)
            _save(small, output / name, timeout)
            trial = replace(small.trial, folder=str(output / name))
        yield trial


def _save(failure: FailedInstance, folder: Path, timeout: float) -> None:
    planted, trial = failure.planted, failure.trial
    model_path, query_path = _ROW.paths
    evidence = _ROW.label + (WITNESS_SUFFIX if trial.expected == "sat" else SUFFIX)
    detail = "." if trial.fault == "answer" else f": {trial.reason}"
    page = (
        f"The right answer is {trial.expected}, as {evidence} shows.\n"
        f"The tool answered {trial.answer}{detail}\n\n"
        f"{onnx.printer.to_text(planted.model.graph)}\n\n{planted.query}"
    )
    with new_folder(folder) as scratch:
        write_bytes(scratch / model_path, planted.model.SerializeToString())
        write_text(scratch / query_path, planted.query)
        write_text(scratch / INDEX, format_index([replace(_ROW, timeout=timeout)]))
        write_text(scratch / "expected.csv", format_rows([(model_path, query_path, trial.expected)]))
        write_bytes(scratch / evidence, planted.evidence)
        write_text(scratch / "failure.txt", page)
