"""`certify` against a Python loop over `verify`, and its growth with the number of samples. Inputs lie in [0, 1]."""

import argparse
import json
import resource
import sys
import tempfile
from pathlib import Path

import numpy as np
from timing import VNNKIT, Measure, heading, measure, row

# The loop loads its network once, and skips the samples that it gets wrong.
LOOP = """
import sys, numpy as np, vnnkit
network, samples, labels, timeout, *radii = sys.argv[1:]
model, decided = vnnkit.load_network(network), 0
for sample, label in zip(np.load(samples), np.load(labels)):
    for radius in map(float, radii) if model.predict(sample).argmax() == label else ():
        query = vnnkit.make_property(vnnkit.Ball(radius, (0, 1)), sample, network=model, label=int(label))
        decided += vnnkit.verify(query, model, timeout=float(timeout)).answer in ("sat", "unsat")
print(decided)
"""


def with_processor_time(*command: object) -> tuple[Measure, float]:
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    run = measure(*command, repeats=1)
    return run, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before


def save(folder: Path, arguments: argparse.Namespace, count: int) -> tuple[Path, Path]:
    """The first samples and their labels, repeated if there are too few."""
    for name, path in (("x", arguments.samples), ("y", arguments.labels)):
        np.save(folder / name, np.load(path).take(range(count), axis=0, mode="wrap"))
    return folder / "x.npy", folder / "y.npy"


def certify(arguments: argparse.Namespace, files: tuple[Path, Path], radii: list[float]) -> list[object]:
    words = ["--network", arguments.network, "--samples", files[0], "--labels", files[1], "--epsilon", *radii]
    words += ["--clip", 0, 1, "--timeout", arguments.timeout, "-o", "{scratch}/out", "--json"]
    run, processor = with_processor_time(*VNNKIT, "certify", *words)
    summary = json.loads(run.output)["summary"]
    decided = sum(each["proved"] + each["violated"] for each in summary)
    return [run.seconds, processor, run.megabytes, decided, ", ".join(str(each["proved"]) for each in summary)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name in ("network", "samples", "labels"):
        parser.add_argument(name, type=lambda text: Path(text).absolute())
    parser.add_argument("--epsilon", type=float, nargs="+", default=[0.01, 0.02, 0.03])
    parser.add_argument("--timeout", type=float, default=10)
    parser.add_argument("--growth", type=int, nargs="+", metavar="COUNT", help="time only certify, on that many")
    arguments = parser.parse_args()
    heading("Job", "Seconds", "Processor seconds", "MB", "Decided", "Proved at each radius")
    with tempfile.TemporaryDirectory() as scratch:
        for count in arguments.growth or [100]:
            files = save(Path(scratch), arguments, count)
            row(f"certify, {count:,} samples", *certify(arguments, files, arguments.epsilon))
        if not arguments.growth:
            words = [arguments.network, *files, arguments.timeout, *arguments.epsilon]
            run, processor = with_processor_time(sys.executable, "-c", LOOP, *words)
            row("a loop over verify", run.seconds, processor, run.megabytes, int(run.output), "")


if __name__ == "__main__":
    main()
