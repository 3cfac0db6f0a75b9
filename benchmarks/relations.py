"""Times queries on two networks, one process each: `python benchmarks/relations.py FAULTS`."""

import sys
from pathlib import Path

from timing import VNNKIT, heading, measure, row

if __name__ == "__main__":
    faults = Path(sys.argv[1]).resolve()
    relations, digits = faults / "relations", faults / "digits"
    chained = {"f": relations / "first.onnx", "g": relations / "second.onnx"}
    heading("Query", "Verdict", "Seconds")
    for query, networks in [
        (relations / "composed-sat.vnnlib", chained),
        (relations / "composed-unsat.vnnlib", chained),
        (relations / "monotone.vnnlib", {"f": relations / "monotone.onnx"}),
        (digits / "cnn-against-itself.vnnlib", dict.fromkeys("fg", digits / "cnn.onnx")),
    ]:
        options = [f"--network={name}={path}" for name, path in networks.items()]
        run = measure(*VNNKIT, "verify", query, *options, "--timeout", 30)
        row(query.stem, run.output.split()[0], run.seconds)
