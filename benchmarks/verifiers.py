"""Time vnnkit beside other verifiers, one process an instance, and as one `vnnkit run`.

A peer is NAME=COMMAND, where the command has {onnx}, {vnnlib}, {timeout} and {result}, the file that it writes.
"""

import argparse
import csv
import shlex
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from timing import VNNKIT, heading, row

from vnnkit.conformance.benchmarks.benchmark import open_benchmark
from vnnkit.conformance.processes import ProcessGroup
from vnnkit.conformance.running.task import Task
from vnnkit.witness.answers import answer_of, split_answer

VERIFY = [*VNNKIT, "verify", "{vnnlib}", "--network", "{onnx}", "--timeout", "{timeout}"]
DECIDED = ("sat", "unsat")
Timing = tuple[str, float]


def timed(command: list[str], task: Task) -> Timing:
    folder, (onnx, vnnlib) = task.benchmark.folder, task.row.paths
    result = folder / "result.txt"
    result.unlink(missing_ok=True)
    words = [word.format(onnx=onnx, vnnlib=vnnlib, timeout=f"{task.seconds:g}", result=result) for word in command]
    with ProcessGroup(folder) as group:
        ended = group.run(words, task.seconds + 5)
    answer = answer_of(split_answer(result.read_bytes() if result.exists() else ended.output)[0] or "") or "error"
    return ("timeout" if ended.seconds > task.seconds + 1 else answer), ended.seconds


def fastest_before(guide: Path) -> dict[tuple[str, ...], str]:
    """For each instance that a peer decided in an earlier run, the fastest one."""
    rows = [row for row in csv.reader(guide.read_text().splitlines()) if row[4] in DECIDED]
    return {tuple(row[1:4]): row[0] for row in sorted(rows, key=lambda row: -float(row[5]))}


def measure(
    folder: Path, peers: dict[str, list[str]], arguments: argparse.Namespace
) -> Iterator[tuple[Timing, Timing | None]]:
    """Ours, and the best peer's."""
    benchmark, guide = open_benchmark(folder), arguments.guide and fastest_before(arguments.guide)
    listed = (
        csv.reader((folder / "expected.csv").read_text().splitlines()) if (folder / "expected.csv").exists() else []
    )
    expected = {(onnx, vnnlib): verdict for onnx, vnnlib, verdict in listed}
    for instance in benchmark.rows:
        task = Task(benchmark, instance, arguments.timeout or instance.limit())
        names = [name for name in peers if not guide or guide.get((benchmark.name, *instance.paths)) == name]
        with task.unpacked(task.files()) as local:
            ours, theirs = timed(VERIFY, local), {name: timed(peers[name], local) for name in names}
        wrong = ours[0] in DECIDED and expected.get(instance.paths) in DECIDED and expected[instance.paths] != ours[0]
        timings = (f"{name} {answer} {seconds:.2f}" for name, (answer, seconds) in {"vnnkit": ours, **theirs}.items())
        print(instance.label, *timings, *["AGAINST expected.csv"] * wrong, sep=", ", file=sys.stderr, flush=True)
        yield ours, min(theirs.values(), key=lambda timing: (timing[0] not in DECIDED, timing[1]), default=None)


def whole_run(folder: Path) -> float:
    with tempfile.TemporaryDirectory() as output:
        started = time.monotonic()
        subprocess.run([*VNNKIT, "run", folder, "-o", output], check=True, stdout=sys.stderr)
        return time.monotonic() - started


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("benchmarks", nargs="+", type=Path)
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND")
    parser.add_argument("--timeout", type=float, help="for every instance, instead of its own")
    parser.add_argument("--guide", type=Path, help="a peers.csv: run only the peer that was fastest there, if any")
    parser.add_argument("--run", action="store_true", help="also time `vnnkit run`")
    arguments = parser.parse_args()
    peers = {name: shlex.split(command) for name, _, command in (text.partition("=") for text in arguments.peer)}
    subprocess.run([*VNNKIT, "compile"], check=True)
    heading("Benchmark", "Instances", "We decide", "A peer decides", "Our s on those", "Their s", "Ratio")
    for folder in arguments.benchmarks:
        pairs = list(measure(folder, peers, arguments))
        shared = [(ours[1], theirs[1]) for ours, theirs in pairs if theirs and theirs[0] in DECIDED]
        our_seconds, their_seconds = (sum(pair[side] for pair in shared) for side in (0, 1))
        decided, ratio = sum(ours[0] in DECIDED for ours, _ in pairs), their_seconds / (our_seconds or 1)
        row(folder.name, len(pairs), decided, len(shared), f"{our_seconds:.1f}", f"{their_seconds:.1f}", ratio)
        if arguments.run:
            ours, theirs = sum(ours[1] for ours, _ in pairs), sum(theirs[1] for _, theirs in pairs if theirs)
            print(
                f"In all: peers {theirs:.1f} s, vnnkit verify {ours:.1f} s, vnnkit run {whole_run(folder):.1f} s",
                flush=True,
            )


if __name__ == "__main__":
    main()
