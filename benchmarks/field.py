"""Decide a sample of a competition's instances, one process each, beside its published verdicts and other verifiers.

A peer is NAME=COMMAND, as in verifiers.py. It runs only on the instances that `--guide` says some peer has decided.
"""

import argparse
import csv
import random
import resource
import shlex
import subprocess
import sys
from functools import cache
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from timing import VNNKIT, heading, row
from verifiers import DECIDED, VERIFY, Timing, timed

from vnnkit.conformance.benchmarks.benchmark import open_benchmark
from vnnkit.conformance.running.task import Task

_PER_BENCHMARK = 8
_opened = cache(open_benchmark)


class Outcome(NamedTuple):
    published: str
    ours: Timing
    best_peer: Timing | None


def rows_of(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(path.read_text().splitlines()))


def sample(table: list[dict[str, str]], seed: int | None) -> dict[str, list[dict[str, str]]]:
    """The table's own sample or, with a seed, as many other instances of each benchmark."""
    chosen, draw = {}, random.Random(seed)
    for name, group in groupby(table, itemgetter("benchmark")):
        pool = [each for each in group if (each["in_sample"] == "1") == (seed is None)]
        chosen[name] = pool if seed is None else draw.sample(pool, min(_PER_BENCHMARK, len(pool)))
    return chosen


def decide(instance: dict[str, str], arguments: argparse.Namespace, guided: set[tuple[str, str]]) -> Outcome:
    benchmark = _opened(arguments.benchmarks / instance["benchmark"])
    paths = instance["network"], instance["property"]
    task = Task(benchmark, next(each for each in benchmark.rows if each.paths == paths), arguments.timeout)
    peers = [text.partition("=")[2] for text in arguments.peer] if paths in guided else []
    with task.unpacked(task.files()) as local:
        ours = timed([*VERIFY, *(["--no-attack"] if arguments.no_attack else [])], local)
        theirs = [timed(shlex.split(command), local) for command in peers]
    is_against = {ours[0], instance["verdict"]} == set(DECIDED)
    timings = (f"{answer} {seconds:.2f}" for answer, seconds in (ours, *theirs))
    print(*paths, instance["verdict"], *timings, "AGAINST THE TABLE" if is_against else "", file=sys.stderr, flush=True)
    best = min((each for each in theirs if each[0] in DECIDED), key=itemgetter(1), default=None)
    return Outcome(instance["verdict"], ours, best)


def summarise(name: str, outcomes: list[Outcome]) -> None:
    decided = [each for each in outcomes if each.ours[0] in DECIDED]
    shared = [(each.ours[1], each.best_peer[1]) for each in outcomes if each.best_peer]
    published, refused = (
        sum(each.published in DECIDED for each in outcomes),
        sum(each.ours[0] == "error" for each in outcomes),
    )
    seconds = [sum(each.ours[1] for each in decided), *(sum(pair[side] for pair in shared) for side in (0, 1))]
    row(
        name,
        published,
        len(decided),
        refused,
        f"{seconds[0]:.1f}",
        len(shared),
        *(f"{each:.1f}" for each in seconds[1:]),
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("table", type=Path, help="with the columns benchmark, network, property, verdict and in_sample")
    parser.add_argument("benchmarks", type=Path, help="the folder of benchmarks")
    parser.add_argument("--seed", type=int, help="draw another sample")
    parser.add_argument("--only", nargs="+", metavar="BENCHMARK")
    parser.add_argument("--timeout", type=float, default=30)
    parser.add_argument("--no-attack", action="store_true")
    parser.add_argument("--peer", action="append", default=[], metavar="NAME=COMMAND")
    parser.add_argument("--guide", type=Path, help="peers' earlier results, with the columns network, property, result")
    arguments = parser.parse_args()
    earlier = rows_of(arguments.guide) if arguments.guide else []
    guided = {(each["network"], each["property"]) for each in earlier if each["result"] in DECIDED}
    subprocess.run([*VNNKIT, "compile"], check=True)
    heading("Benchmark", "Published", "We decide", "Refused", "Our s", "A peer decides", "Our s on those", "Their s")
    every: list[Outcome] = []
    for name, instances in sample(rows_of(arguments.table), arguments.seed).items():
        if not arguments.only or name in arguments.only:
            summarise(name, outcomes := [decide(instance, arguments, guided) for instance in instances])
            every += outcomes
    summarise("All", every)
    print(f"The largest process took {resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss / 1e6:.1f} GB.")


if __name__ == "__main__":
    main()
