"""How many `unsat` verdicts get a certificate that `validate` accepts, and what writing and checking it costs."""

import argparse
import csv
import json
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

VNNKIT = str(Path(sys.executable).with_name("vnnkit"))
_MOST_MEGABYTES, _MOST_CHECK_SECONDS = 50, 60
_HEADER = "| Benchmark | unsat | Accepted | In limits | verify, s | --proof, s | validate, s | Slowest | Most MB |"


class Measurement(NamedTuple):
    """Seconds of `verify`, of `verify --proof` and of `validate`, each a whole process."""

    plain: float
    with_proof: float
    check: float
    megabytes: float
    outcome: str


def timed(words: list[str], cpu: bool) -> tuple[dict[str, Any], float]:
    def clock() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) if cpu else time.monotonic()

    started = clock()
    ended = subprocess.run([VNNKIT, *words, "--json"], capture_output=True, text=True, check=False)
    return json.loads(ended.stdout or "{}") or {"uncertified": ended.stderr[-2000:]}, clock() - started


def measure(network: Path, query: Path, timeout: float, cpu: bool) -> Measurement | None:
    """None unless the verdict is `unsat`. The run with a proof may take twice as long."""
    instance = [str(query), "--network", str(network)]
    verdict, plain = timed(["verify", *instance, "--timeout", str(timeout)], cpu)
    if verdict.get("verdict") != "unsat":
        return None
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "proof.vnncert")
        verdict, with_proof = timed(["verify", *instance, "--timeout", str(2 * timeout), "--proof", str(path)], cpu)
        if not path.exists():
            return Measurement(plain, with_proof, 0, 0, f"none: {verdict.get('uncertified') or verdict.get('verdict')}")
        validation, check = timed(["validate", str(path), *instance], cpu)
        faults = [finding["message"] for finding in validation["findings"] if finding["severity"] == "error"]
        outcome = " ".join([validation["verdict"], *faults])
        return Measurement(plain, with_proof, check, path.stat().st_size / 1e6, outcome)


def candidates(folder: Path) -> Iterator[tuple[str, str]]:
    """The instances that are not known to be `sat`."""
    with (folder / "expected.csv").open(newline="") as stream:
        yield from ((row[0], row[1]) for row in csv.reader(stream) if row[2] in ("unsat", "open"))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="+", type=Path, help="benchmarks, each with an expected.csv")
    parser.add_argument("--timeout", type=float, default=30)
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth instance")
    parser.add_argument("--cpu", action="store_true", help="measure processor time, for a busy machine")
    arguments = parser.parse_args()
    print(_HEADER, "|---" * 9 + "|", sep="\n")
    for folder in arguments.folders:
        rows = []
        for network, query in list(candidates(folder))[:: arguments.every]:
            if row := measure(folder / network, folder / query, arguments.timeout, arguments.cpu):
                rows.append(row)
                print(
                    network, query, *(f"{number:.2f}" for number in row[:4]), row.outcome, file=sys.stderr, flush=True
                )
        accepted = [row for row in rows if row.outcome == "valid"]
        within = [row for row in accepted if row.megabytes <= _MOST_MEGABYTES and row.check <= _MOST_CHECK_SECONDS]
        totals = [sum(row[column] for row in rows) for column in range(3)]
        peaks = [max((row[column] for row in rows), default=0) for column in (2, 3)]
        cells = [
            folder.name,
            *(str(len(each)) for each in (rows, accepted, within)),
            *(f"{x:.1f}" for x in totals + peaks),
        ]
        print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    main()
