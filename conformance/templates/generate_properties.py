"""Write instances.csv and vnnlib/ for a seed: python generate_properties.py SEED"""

import csv
import sys
from pathlib import Path

import numpy as np

FOLDER = Path(__file__).resolve().parent


def decimal(value: float) -> str:
    return np.format_float_positional(value, trim="0")


def format_property(data: dict[str, np.ndarray], sample: int) -> str:
    """The unsafe region: in the box, another class reaches the label, or an output leaves its band."""
    lower, upper, outputs = data["lower"][sample], data["upper"][sample], data["outputs"][sample]
    lines = [f"(declare-const X_{i} Real)" for i in range(len(lower))]
    lines += [f"(declare-const Y_{i} Real)" for i in range(len(outputs))]
    for i, (low, high) in enumerate(zip(lower, upper, strict=True)):
        lines += [f"(assert (>= X_{i} {decimal(low)}))", f"(assert (<= X_{i} {decimal(high)}))"]
    if "deviation" in data:
        unsafe = [f"(<= Y_{i} {decimal(value - data['deviation'])})" for i, value in enumerate(outputs)]
        unsafe += [f"(>= Y_{i} {decimal(value + data['deviation'])})" for i, value in enumerate(outputs)]
    else:
        unsafe = [f"(>= Y_{i} Y_{outputs.argmax()})" for i in range(len(outputs)) if i != outputs.argmax()]
    return "\n".join([*lines, "(assert (or", *(f"    (and {each})" for each in unsafe), "))", ""])


def main(seed: int) -> None:
    data = dict(np.load(FOLDER / "regions.npz"))
    chosen = np.random.default_rng(seed).permutation(len(data["lower"]))[: int(data["count"])]
    (FOLDER / "vnnlib").mkdir(exist_ok=True)
    with (FOLDER / "instances.csv").open("w", newline="", encoding="utf-8") as stream:
        for number, sample in enumerate(chosen):
            path = f"vnnlib/property_{number}.vnnlib"
            (FOLDER / path).write_text(format_property(data, sample), encoding="utf-8")
            csv.writer(stream, lineterminator="\n").writerow([data["network"], path, f"{data['timeout']:g}"])


if __name__ == "__main__":
    if len(sys.argv) != 2 or not sys.argv[1].isdigit():
        sys.exit(__doc__)
    main(int(sys.argv[1]))
