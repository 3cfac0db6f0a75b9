"""`certify`: certified accuracy on a data set, into a folder that an assessor can be handed."""

import hashlib
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

import vnnkit
from vnnkit.conformance.benchmarks.balls import Ball
from vnnkit.conformance.benchmarks.goals import NO_LIMITS, Limits
from vnnkit.conformance.benchmarks.question import Question, load_with_samples
from vnnkit.conformance.benchmarks.samples import Samples, SamplesLike, sample_files
from vnnkit.conformance.running.folder import locked
from vnnkit.converters.networks import NetworkLike
from vnnkit.diagnostics import Finding, error, tolerate
from vnnkit.files import PathLike, locate, write_text
from vnnkit.memory import USUAL_GIGABYTES
from vnnkit.model.load import model_files
from vnnkit.robustness.certification import Certification
from vnnkit.robustness.folder import PAGE, RADII, RESULTS, CertifyFolder, check_folder, file_hash
from vnnkit.robustness.page import HashedFile, PageContents, format_page
from vnnkit.robustness.results import SampleResult
from vnnkit.robustness.search import USUAL_SECONDS, check_limits, first_result
from vnnkit.robustness.spreading import finish_all
from vnnkit.robustness.work import Plan, SampleTask


def certify(
    network: NetworkLike,
    samples: SamplesLike,
    output: PathLike | None = None,
    *,
    labels: SamplesLike | None = None,
    label_column: str | int | None = None,
    epsilon: float | Sequence[float] = (),
    radius: bool = False,
    norm: float = math.inf,
    clip: Sequence[float] | None = None,
    mean: ArrayLike = 0.0,
    std: ArrayLike = 1.0,
    deviation: float | None = None,
    within: Limits = NO_LIMITS,
    timeout: float = USUAL_SECONDS,
    memory: float = USUAL_GIGABYTES,
    proofs: bool = False,
    jobs: int | None = None,
    scheduler: str | None = None,
    overwrite: bool = False,
    progress: Callable[[int, int], None] = lambda *_: None,
    notify: Callable[[str], None] = lambda _: None,
) -> Certification:
    """Decide each sample at each `epsilon` and, with `radius`, search for its largest safe one.

    A sample must keep its class or, with `deviation` or `within`, its outputs. `timeout`, and `memory` in GB, are for
    each radius of each sample. The folder `output` gets the tables, the evidence and the page, and is resumed if it
    has results. `progress` gets the samples done and their total.
    """
    ball = Ball(0.0, clip, mean, std, norm)
    check_limits(timeout, memory)
    plan = _plan(epsilon, radius, timeout, proofs)
    if (jobs is not None and jobs < 1) or (proofs and output is None):
        raise error("bad-argument", "`jobs` must be positive, and `proofs` needs a folder to write to")
    if output is not None:
        check_folder(Path(output), chain(model_files(network), sample_files(samples, labels)))
    model, data = load_with_samples(network, samples, labels, label_column)
    findings = tolerate(model.findings)
    question = Question(model, ball, within, deviation)
    results, margins = [], []
    for row, asked in enumerate(question.for_each(data)):
        results.append(first_result(asked, row))
        margins.append(asked.goal.margin(asked.outputs))
    with ExitStack() as stack:
        folder, known = None, {}
        if output is not None:
            inputs = list(_hashed_inputs(network, samples, labels))
            stack.enter_context(locked(Path(output)))
            serialised = model.proto.SerializeToString()
            folder = CertifyFolder(Path(output), _identity(serialised, data, question))
            known = folder.open(serialised, overwrite)
        results = [known.get(result.sample, result).with_memory(memory) for result in results]
        tasks = [_task(data, result) for result in results if not plan.is_done(result)]
        tasks.sort(key=lambda task: margins[task.result.sample])
        resumed = sum(plan.is_done(results[sample]) for sample in known)
        done = len(results) - len(tasks)
        progress(done, len(results))
        for finished in stack.enter_context(closing(finish_all(question, plan, tasks, jobs, scheduler, notify))):
            if folder is not None:
                folder.add(finished)
            results[finished.result.sample] = finished.result
            progress(done := done + 1, len(results))
        findings += tuple(_errors(results))
        page = None if folder is None else folder.path / PAGE
        certification = Certification(results, plan.epsilons, ball.norm, radius, resumed, page, findings)
        if folder is not None:
            _save(folder, certification, question, plan, data, inputs)
    return certification


def _plan(epsilon: float | Sequence[float], radius: bool, timeout: float, proofs: bool) -> Plan:
    epsilons = tuple(sorted({Ball(float(each)).epsilon for each in np.ravel(epsilon)}))
    if not epsilons and not radius:
        raise error("bad-argument", "say which radii to decide, with --epsilon, or search for them with --radius")
    return Plan(epsilons, radius, timeout, proofs)


def _task(data: Samples, result: SampleResult) -> SampleTask:
    expected = None if data.labels is None else data.labels[result.sample]
    return SampleTask(data.values[result.sample], expected, result, jobs=1)


def _hashed_inputs(network: NetworkLike, samples: SamplesLike, labels: SamplesLike | None) -> Iterator[HashedFile]:
    roles = {
        "Network": model_files(network),
        "Samples": sample_files(samples, None),
        "Labels": sample_files(None, labels),
    }
    for role, paths in roles.items():
        for path in map(locate, paths):
            if path.is_file():
                yield HashedFile(role, path.name, file_hash(path))


def _identity(network: bytes, data: Samples, question: Question) -> dict[str, Any]:
    """Of contents, not of files, so that a renamed or gzipped file still resumes."""
    ball = question.ball
    numbers = {"clip": ball.clip, "mean": ball.mean, "std": ball.std, "deviation": question.deviation}
    numbers |= {"output_lower": question.within[0], "output_upper": question.within[1]}
    return {
        "vnnkit": vnnkit.__version__,
        "network": hashlib.sha256(network).hexdigest(),
        "samples": _array_hash(data.values),
        "labels": None if data.labels is None else _array_hash(data.labels),
        "norm": f"{ball.norm:g}",
        **{name: None if value is None else _decimals(value) for name, value in numbers.items()},
    }


def _decimals(values: ArrayLike) -> str:
    """As text, since JSON has no infinity."""
    return " ".join(map(repr, np.ravel(np.asarray(values, np.float64)).tolist()))


def _array_hash(rows: Any) -> str:
    digest = hashlib.sha256(str(len(rows)).encode())
    for row in rows:
        digest.update(np.asarray(row, "<f8").tobytes())
    return digest.hexdigest()


def _errors(results: Sequence[SampleResult]) -> Iterator[Finding]:
    """One finding for each reason, which names its first sample."""
    samples: dict[str, list[int]] = {}
    for result in results:
        for reason in result.errors:
            samples.setdefault(reason, []).append(result.sample)
    for reason, [first, *others] in samples.items():
        which = f"sample {first} and {len(others)} more" if others else f"sample {first}"
        yield Finding("tool-failure", f"{which}: {reason}")


def _save(
    folder: CertifyFolder, done: Certification, question: Question, plan: Plan, data: Samples, inputs: list[HashedFile]
) -> None:
    folder.keep_only(done.samples)
    write_text(folder.path / RESULTS, done.results_table())
    write_text(folder.path / RADII, done.radii_table())
    written = folder.write_checksums(done.samples)
    write_text(folder.path / PAGE, format_page(PageContents(done, question, plan, data, inputs, written)))
