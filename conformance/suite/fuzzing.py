"""Random instances for a tool, and each failure saved, shrunk, as a benchmark."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import onnx.printer

from vnnkit.certificate.format import SUFFIX
from vnnkit.conformance.benchmarks.benchmark import WITNESS_SUFFIX, Named, Row, format_index
from vnnkit.conformance.running.dispatch import Notify
from vnnkit.conformance.running.tools import Tool
from vnnkit.conformance.suite.cases import Case
from vnnkit.conformance.suite.designs import Abilities, InstanceDesign, draw_design
from vnnkit.conformance.suite.planting import Planted, plant_either
from vnnkit.conformance.suite.shrinking import FailedInstance, shrink
from vnnkit.conformance.suite.systems import FIRST, SECOND
from vnnkit.conformance.suite.trials import Trial, try_case
from vnnkit.files import new_folder, write_bytes, write_text
from vnnkit.kinds import INDEX
from vnnkit.tables import format_rows

_MODELS = {FIRST: "onnx/network.onnx", SECOND: "onnx/partner.onnx"}
_QUERY = "vnnlib/query.vnnlib"
_WHY = {"sat": "onnxruntime confirms a witness", "unsat": "the checker accepts a certificate"}


def random_trials(
    tool: Tool,
    abilities: Abilities,
    count: int,
    seed: int,
    timeout: float,
    output: Path | None,
    notify: Notify = lambda _: None,
    strict: bool = False,
) -> Iterator[Trial]:
    """Failures are shrunk only if there is an `output` to save them in. That can take minutes, so `notify` is told."""

    def attempt(planted: Planted) -> Trial:
        design = planted.design
        case = Case(name, design.version, planted.query, planted.models, design.verdict, why=_WHY[design.verdict])
        # A tie is there to test strictness, which the tolerance would forgive.
        trial = try_case(tool, case, timeout, lenient=design.terms != "tie")
        return replace(trial, status="failed", fault="refusal") if strict and trial.status == "refused" else trial

    shrunken: list[InstanceDesign] = []
    for number in range(count):
        name = f"random-{seed}-{number}"
        planted = plant_either(draw_design(seed, number, abilities))
        trial = attempt(planted)
        if trial.status == "failed" and output is not None:
            notify(f"shrinking {name}")
            small = shrink(FailedInstance(planted, trial), attempt, shrunken)
            shrunken.append(small.planted.design)
            _save(small, output / name, timeout)
            trial = replace(small.trial, folder=str(output / name))
        yield trial


def _save(failure: FailedInstance, folder: Path, timeout: float) -> None:
    planted, trial = failure.planted, failure.trial
    row = Row(_listed_models(planted), _QUERY, timeout)
    evidence = row.label + (WITNESS_SUFFIX if trial.expected == "sat" else SUFFIX)
    detail = "." if trial.fault == "answer" else f": {trial.reason}"
    paragraphs = [
        f"The right answer is {trial.expected}, as {evidence} shows.\nThe tool answered {trial.answer}{detail}",
        *(onnx.printer.to_text(model.graph) for model in planted.models.values()),
        planted.query,
    ]
    with new_folder(folder) as scratch:
        for network, model in planted.models.items():
            write_bytes(scratch / _MODELS[network], model.SerializeToString())
        write_text(scratch / _QUERY, planted.query)
        write_text(scratch / INDEX, format_index([row]))
        write_text(scratch / "expected.csv", format_rows([(row.network, _QUERY, trial.expected)]))
        write_bytes(scratch / evidence, planted.evidence)
        write_text(scratch / "failure.txt", "\n\n".join(paragraphs))


def _listed_models(planted: Planted) -> Named:
    """The competition lists a model for each network, even for one that is `equal-to` another."""
    if not planted.design.partner:
        return (("", _MODELS[FIRST]),)
    return (FIRST, _MODELS[FIRST]), (SECOND, _MODELS[SECOND if SECOND in planted.models else FIRST])
