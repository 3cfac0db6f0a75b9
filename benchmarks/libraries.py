"""Reachable sets beside nnenum's exact enumeration, and witness replay beside the 2026 scorer, without start-up.

Each peer runs in a Python of its own, which can import it. Both sides compute a reachable set once before the timing.
"""

import argparse
import csv
import gzip
import tempfile
from pathlib import Path

import onnx
from timing import heading, row, timed_code

import vnnkit
from vnnkit.model.load import load_proto
from vnnkit.training.acc import LOWER, UPPER

NNENUM = """
import os
os.environ.update(OPENBLAS_NUM_THREADS="1", OMP_NUM_THREADS="1")
import numpy as np
from nnenum import nnenum as peer
peer.set_exact_settings()
peer.Settings.PRINT_OUTPUT = peer.Settings.TIMING_STATS = False
"""


def reachable_sets(data: Path, python: str, scratch: Path) -> None:
    query, box = str(data / "benchmarks/acc/vnnlib/prop_outbounds.vnnlib"), list(zip(LOWER, UPPER, strict=True))
    for number in range(3):
        model = str(scratch / "repaired.onnx")
        # nnenum reads only float32, which is the type of the weights.
        proto = load_proto(data / f"benchmarks/acc/onnx/NET_{number}_1.5_5.onnx")
        for value in (*proto.graph.input, *proto.graph.value_info, *proto.graph.output):
            value.type.tensor_type.elem_type = onnx.TensorProto.FLOAT
        vnnkit.convert_model(proto, model)
        work = f"reach({query!r}, {model!r}).ranges"
        ours = timed_code(f"from vnnkit import reach\n{work}", work).inner
        work = f"peer.enumerate_network(np.array({box}), peer.load_onnx_network_optimized({model!r}))"
        theirs = timed_code(NNENUM + work, work, python=python).inner
        row(f"Exact reachable set of Net{number}", ours, theirs, theirs / ours)


def replay(data: Path, python: str, scratch: Path) -> None:
    results, benchmark, calls = data / "results", data / "benchmarks/acasxu", []
    for packed in benchmark.glob("*/*.gz"):
        (scratch / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    for witness, *paths, _ in csv.reader((results / "witnesses.csv").read_text().splitlines()):
        calls.append((*(str(scratch / Path(path).name) for path in paths), str(results / witness), 1e-4, 0.0))
    (listed := scratch / "calls.txt").write_text(repr(calls))
    setup = f"import ast, counterexamples\ncalls = ast.literal_eval(open({str(listed)!r}).read())"
    theirs = timed_code(setup, "for call in calls: counterexamples.get_ce_diff(*call)", python=python).inner
    work = f"audit({str(results)!r}, {str(benchmark)!r}, reference=False)"
    ours = timed_code("from vnnkit import audit", work).inner
    row(f"Replay of {len(calls)} witnesses", ours, theirs, theirs / ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with benchmarks/ and results/")
    parser.add_argument("--nnenum", metavar="PYTHON")
    parser.add_argument("--scorer", metavar="PYTHON")
    arguments = parser.parse_args()
    heading("Job", "vnnkit, s", "Peer, s", "Ratio")
    for job, python in ((reachable_sets, arguments.nnenum), (replay, arguments.scorer)):
        if python:
            with tempfile.TemporaryDirectory() as scratch:
                job(arguments.data.resolve(), python, Path(scratch))


if __name__ == "__main__":
    main()
