"""Time `--method complete --no-attack` beside nnenum's exact enumeration, without start-up on either side.

The instances are those of examples/acc, and properties 3 and 4 of ACAS Xu. nnenum needs many minutes for the latter,
so it gets a limit on each instance. A run that it does not finish counts as that limit, which can only favour nnenum.
"""

import argparse
import gzip
import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any

import numpy as np
from timing import heading, row

import vnnkit
from vnnkit.cores import usable_cores
from vnnkit.verifier.verify import compile_search

EXAMPLE = Path(__file__).parent.parent / "examples" / "acc"
NNENUM = """
import json, pathlib, sys, time
import numpy as np
from nnenum import nnenum
from nnenum.lp_star import LpStar

instances, nnenum.Settings.TIMEOUT, nnenum.Settings.NUM_PROCESSES = json.load(sys.stdin)
nnenum.set_exact_settings()
nnenum.Settings.TIMING_STATS = nnenum.Settings.PRINT_OUTPUT = False
timings = []
for path, (box, faces, unsafe) in instances:
    started = time.perf_counter()
    network, region = nnenum.load_onnx_network_optimized(path), np.array(box, np.float32)
    if faces:
        # In float32 these networks underflow, which nnenum takes for an error.
        region = LpStar(np.eye(len(box)), np.zeros(len(box)), np.array(box))
        for normal, limit in faces:
            region.lpi.add_dense_row(np.array(normal), limit)
    cases = [nnenum.Specification(np.array(matrix), np.array(limits)) for matrix, limits in unsafe]
    result = nnenum.enumerate_network(region, network, nnenum.DisjunctiveSpec(cases) if cases[1:] else cases[0])
    timings.append([result.result_str, min(time.perf_counter() - started, nnenum.Settings.TIMEOUT)])
pathlib.Path("timings.json").write_text(json.dumps(timings))
"""
ANSWERS = {"safe": "unsat", "unsafe": "sat", "unsafe (unconfirmed)": "sat"}


def as_arrays(query: str) -> tuple[list[Any], list[Any], list[Any]]:
    """The box, the other conditions on inputs, and each unsafe set of outputs. nnenum's reader takes boxes only."""
    regions, unsafe = [], []
    for each in vnnkit.read_query(query).linear_form():
        on_outputs = each.output_matrix.any(axis=1)
        assert not each.input_matrix[on_outputs].any()
        faces = zip(each.input_matrix[~on_outputs].tolist(), each.rhs[~on_outputs].tolist(), strict=True)
        regions.append((np.column_stack([each.lower, each.upper]).tolist(), list(faces)))
        unsafe.append((each.output_matrix[on_outputs].tolist(), each.rhs[on_outputs].tolist()))
    assert all(region == regions[0] for region in regions)
    return *regions[0], unsafe


def unpacked(benchmark: Path, listed: str, scratch: Path) -> str:
    if (benchmark / listed).exists():
        return str((benchmark / listed).resolve())
    plain = scratch / Path(listed).name
    plain.write_bytes(gzip.decompress((benchmark / f"{listed}.gz").read_bytes()))
    return str(plain)


def compare(name: str, benchmark: Path, properties: tuple[str, ...], arguments: argparse.Namespace) -> None:
    rows = [line.split(",") for line in (benchmark / "instances.csv").read_text().split()]
    rows = [each for each in rows if Path(each[1]).stem.endswith(properties)][:: arguments.every]
    with tempfile.TemporaryDirectory() as folder:
        instances = [[unpacked(benchmark, listed, Path(folder)) for listed in each[:2]] for each in rows]
        # The first instance runs twice on both sides, and its first run takes the imports.
        runs = [instances[0], *instances]
        ours = [vnnkit.verify(query, net, method="complete", attack=False, timeout=60) for net, query in runs][1:]
        subprocess.run(
            [arguments.nnenum, "-c", NNENUM],
            input=json.dumps(
                [[(net, as_arrays(query)) for net, query in runs], arguments.limit, usable_cores()]
            ).encode(),
            stdout=subprocess.DEVNULL,
            cwd=folder,
            env=os.environ | {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1"},
            check=True,
        )
        theirs = json.loads(Path(folder, "timings.json").read_text())[1:]
    decided = sum(verdict.answer in ANSWERS.values() for verdict in ours)
    answers = [
        (verdict.answer, ANSWERS[word]) for verdict, (word, _) in zip(ours, theirs, strict=True) if word in ANSWERS
    ]
    our_seconds, their_seconds = [verdict.seconds for verdict in ours], sum(seconds for _, seconds in theirs)
    differ = sum(our != their for our, their in answers)
    times = max(our_seconds), sum(our_seconds), float(their_seconds), their_seconds / sum(our_seconds)
    row(name, len(rows), decided, len(answers), differ, *times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("acasxu", type=Path, help="the benchmark's folder")
    parser.add_argument("--nnenum", required=True, metavar="PYTHON", help="a Python that can import nnenum")
    parser.add_argument("--limit", type=float, default=0.7, help="nnenum's seconds for each instance")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take only every Nth instance")
    arguments = parser.parse_args()
    compile_search()
    counts = "Instances", "We decide", "nnenum decides", "Verdicts that differ"
    heading("Benchmark", *counts, "Our slowest, s", "Our s", "nnenum's s, at least", "Ratio, at least")
    compare("examples/acc", EXAMPLE, ("",), arguments)
    compare("ACAS Xu 3 and 4", arguments.acasxu, ("prop_3", "prop_4"), arguments)


if __name__ == "__main__":
    main()
