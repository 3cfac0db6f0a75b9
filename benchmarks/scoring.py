"""`audit` and `check` on VNN-COMP 2024: scores against the published ones, and time against that year's scorer.

python benchmarks/scoring.py vnncomp2024_results vnncomp2024_benchmarks [--scorer PYTHON] [--every N] [--check]
"""

import argparse
import csv
import gzip
import json
import re
import resource
import shutil
import tempfile
from pathlib import Path

from timing import VNNKIT, heading, measure, row

YEAR = "2024"
Scores = dict[tuple[str, str], int]


def published_scores(scoring: Path) -> Scores:
    """The points of each benchmark and tool, from the scorer's LaTeX tables."""
    scores, benchmark = {}, ""
    for name in ("scored.tex", "unscored.tex"):
        for line in (scoring / "latex" / name).read_text().splitlines():
            if found := re.match(rf"% Category {YEAR}_(\S+)", line):
                benchmark = found[1]
            elif re.match(r"\d+ & ", line):
                cells = line.split(" & ")
                scores[benchmark, "_".join(re.findall(r"\w+", cells[1])).lower()] = int(cells[6])
    return scores


def timed(name: str, *command: object, folder: Path | None = None) -> str:
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    run = measure(*command, repeats=1, folder=folder)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    row(name, run.seconds, after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime, round(run.megabytes))
    return run.output


def audited(name: str, results: Path, benchmarks: Path) -> list[dict]:
    options = ["--rules", YEAR, "--no-reference", "--json"]
    return json.loads(timed(name, *VNNKIT, "audit", results, benchmarks, *options))["scores"]


def compare(ours: list[dict], theirs: Scores) -> None:
    found = {(score["benchmark"], score["tool"]): score for score in ours}
    different = [key for key, points in theirs.items() if found[key]["points"] != points]
    print(f"\n{len(theirs) - len(different)} of {len(theirs)} scores are the scorer's")
    for key in different:
        print(*key, f"{found[key]['points']} instead of {theirs[key]}; {found[key]['unjudged']} answers unjudged")


def copy_what_is_present(results: Path, benchmarks: Path, scratch: Path, every: int) -> None:
    """The scorer stops at a missing file, so both programs get only the instances that have theirs, unpacked."""
    shutil.copytree(results / "SCORING", scratch / "results" / "SCORING")
    for listing in results.glob("*/results.csv"):
        tool, kept = scratch / "results" / listing.parent.name, []
        for cells in csv.reader(listing.read_text().splitlines()):
            sources = [benchmarks / f"{cell.partition('/')[2]}.gz" for cell in cells[1:3]]
            if "test_nano" in cells[1] or sum(cells[2].encode()) % every or not all(map(Path.exists, sources)):
                continue
            kept.append(cells)
            for source, cell in zip(sources, cells[1:3], strict=True):
                if not (scratch / cell).exists():
                    (scratch / cell).parent.mkdir(parents=True, exist_ok=True)
                    (scratch / cell).write_bytes(gzip.decompress(source.read_bytes()))
        for name in {cells[0] for cells in kept}:
            witnesses = listing.parent / f"{YEAR}_{name}"
            shutil.copytree(witnesses, tool / witnesses.name, ignore=shutil.ignore_patterns("*.csv"))
            index = Path("benchmarks", name, "instances.csv")
            shutil.copy(benchmarks / index, scratch / f"vnncomp{YEAR}_benchmarks" / index)
        with (tool / "results.csv").open("w") as stream:
            csv.writer(stream).writerows(kept)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=lambda text: Path(text).resolve())
    parser.add_argument("benchmarks", type=lambda text: Path(text).resolve())
    parser.add_argument("--scorer", help="a Python that has the scorer's requirements: time the two side by side")
    parser.add_argument("--every", type=int, default=1, help="with --scorer, keep about one instance in this many")
    parser.add_argument("--check", action="store_true", help="time `check` instead")
    arguments = parser.parse_args()
    heading("Program", "Seconds", "CPU seconds", "MB")
    if arguments.check:
        timed("vnnkit check", *VNNKIT, "check", arguments.benchmarks)
    elif not arguments.scorer:
        ours = audited("vnnkit audit", arguments.results, arguments.benchmarks)
        compare(ours, published_scores(arguments.results / "SCORING"))
    else:
        with tempfile.TemporaryDirectory() as scratch:
            copy_what_is_present(arguments.results, arguments.benchmarks, Path(scratch), arguments.every)
            results = Path(scratch, "results")
            timed("The scorer", arguments.scorer, "process_results.py", folder=results / "SCORING")
            ours = audited("vnnkit audit", results, Path(scratch, f"vnncomp{YEAR}_benchmarks"))
            compare(ours, published_scores(results / "SCORING"))


if __name__ == "__main__":
    main()
