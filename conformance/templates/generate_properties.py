"""Write instances.csv, vnnlib/ and samples.csv for a seed: python generate_properties.py SEED"""

import csv
import sys
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).resolve().parent
Data = dict[str, np.ndarray]


def decimal(value: float) -> str:
    return np.format_float_positional(value, trim="0")


def ball(data: Data, sample: int) -> str:
    """The distance from the sample, in the L1 or the L2 norm, is at most the radius."""
    terms = []
    for i, (centre, scale) in enumerate(zip(data["centre"][sample], data["scale"], strict=True)):
        offset = f"(- X_{i} {decimal(centre)})"
        if scale != 1:
            offset = f"(* {offset} {decimal(scale)})"
        if data["norm"] == 1:
            terms.append(f"(ite (>= {offset} 0.0) {offset} (- {offset}))")
        else:
            terms.append(f"(* {offset} {offset})")
    return f"(assert (<= (+ 0.0 {' '.join(terms)}) {decimal(data['limit'].item())}))"


def failures(data: Data, sample: int) -> list[str]:
    """Another class reaches the label, or an output reaches the edge of its band."""
    if "label" in data:
        label = data["label"][sample]
        return [f"(>= Y_{i} Y_{label})" for i in range(data["output_count"]) if i != label]
    return [
        f"({relation} Y_{i} {decimal(limit)})"
        for side, relation in (("output_lower", "<="), ("output_upper", ">="))
        if side in data
        for i, limit in enumerate(data[side][sample])
    ]


def format_property(data: Data, sample: int) -> str:
    """The unsafe region."""
    lower, upper = data["lower"][sample], data["upper"][sample]
    lines = [f"; Around sample {data['row'][sample]} of the data set, counting from 0."]
    lines += [f"(declare-const X_{i} Real)" for i in range(len(lower))]
    lines += [f"(declare-const Y_{i} Real)" for i in range(data["output_count"])]
    for i, (low, high) in enumerate(zip(lower, upper, strict=True)):
        lines += [f"(assert (>= X_{i} {decimal(low)}))", f"(assert (<= X_{i} {decimal(high)}))"]
    if "norm" in data:
        lines.append(ball(data, sample))
    lines += ["(assert (or", *(f"    (and {each})" for each in failures(data, sample)), "))"]
    return "\n".join(lines) + "\n"


def write_rows(name: str, rows: list[list[object]]) -> None:
    with (FOLDER / name).open("w", newline="", encoding="utf-8") as stream:
        csv.writer(stream, lineterminator="\n").writerows(rows)


def main(seed: int) -> None:
    data = dict(np.load(FOLDER / "regions.npz"))
    chosen = np.random.default_rng(seed).permutation(len(data["lower"]))[: int(data["count"])]
    samples = {f"vnnlib/property_{number}.vnnlib": sample for number, sample in enumerate(chosen)}
    (FOLDER / "vnnlib").mkdir(exist_ok=True)
    for path, sample in samples.items():
        (FOLDER / path).write_text(format_property(data, sample), encoding="utf-8")
    write_rows("instances.csv", [[data["network"], path, f"{data['timeout']:g}"] for path in samples])
    write_rows("samples.csv", [["property", "sample"], *([path, data["row"][at]] for path, at in samples.items())])


if __name__ == "__main__":
    if len(sys.argv) != 2 or not sys.argv[1].isdigit():
        sys.exit(__doc__)
    main(int(sys.argv[1]))
