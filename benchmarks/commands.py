"""Every command and its Python function, on generated inputs of three sizes, each ten times the last."""

import shlex
import tempfile
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
from timing import VNNKIT, heading, measure, row, timed_code

import vnnkit

SIZES = (100, 1000, 10_000)
# For each job: the command, and the same in Python. Inputs, rows and samples grow with the size.
JOBS = {
    "check query": ("check q.vnnlib", "check('q.vnnlib')"),
    "check model": ("check m.onnx", "check('m.onnx')"),
    "check benchmark": ("check .", "check('.')"),
    "verify": ("verify q.vnnlib --network m.onnx", "verify('q.vnnlib', 'm.onnx')"),
    "validate": ("validate w.txt sat.vnnlib --network m.onnx", "validate('w.txt', 'sat.vnnlib', 'm.onnx')"),
    "convert query": ("convert q.vnnlib --to 2.0", "convert_query('q.vnnlib', to='2.0')"),
    "convert ONNX": ("convert m.onnx -o {scratch}/m.onnx", "convert_model('m.onnx', '{scratch}/m.onnx')"),
    "convert .nnet": ("convert m.nnet -o {scratch}/m.onnx", "convert_model('m.nnet', '{scratch}/m.onnx')"),
    "convert benchmark": ("convert . -o {scratch}/b", "convert_benchmark('.', '{scratch}/b')"),
    "compare": ("compare m.onnx m.onnx", "compare_models('m.onnx', 'm.onnx')"),
    "property": (
        "property --lower 0 --upper 1 --label 0 --network m.onnx",
        "make_property((0, 1), network='m.onnx', label=0)",
    ),
    "run": ("run . -o {scratch}/out", "run('.', '{scratch}/out')"),
    "audit": ("audit results . -o {scratch}/out", "audit('results', '.')"),
    "reach": (
        "reach q.vnnlib --network m.onnx --method over-approx",
        "reach('q.vnnlib', 'm.onnx', method='over-approx').ranges",
    ),
    "train": (
        "train d.csv --layers 10,32,1 --epochs 2 -o {scratch}/m.onnx",
        "train('d.csv', (10, 32, 1), None, vnnkit.Recipe(epochs=2))",
    ),
}


def network(inputs: int, random: np.random.Generator) -> onnx.ModelProto:
    body = "{ H = MatMul(X, A) R = Relu(H) Y = MatMul(R, B) }"
    proto = onnx.parser.parse_model(
        f'<ir_version: 8, opset_import: ["": 13]> n (float[1,{inputs}] X) => (float[1,10] Y) {body}'
    )
    for name, shape in (("A", (inputs, 64)), ("B", (64, 10))):
        weights = random.normal(size=shape) / shape[0] ** 0.5
        proto.graph.initializer.append(onnx.numpy_helper.from_array(weights.astype(np.float32), name))
    return proto


def prepare(folder: Path, size: int) -> None:
    random = np.random.default_rng(size)
    onnx.save(proto := network(size, random), folder / "m.onnx")
    onnx.save(small := network(4, random), folder / "small.onnx")
    vnnkit.convert(proto, folder / "m.nnet")
    for name, radius in (("q", 0.01 / size**0.5), ("sat", 1.0)):
        vnnkit.convert(
            vnnkit.make_property(vnnkit.Ball(radius), random.normal(size=size), network=proto),
            folder / f"{name}.vnnlib",
            to="1.0",
        )
    (folder / "w.txt").write_text(str(vnnkit.verify(folder / "sat.vnnlib", proto).witness))
    for number in range(size // 10):
        query = vnnkit.make_property(vnnkit.Ball(0.05), random.normal(size=4), network=small)
        (folder / f"p{number}.vnnlib").write_text(vnnkit.convert(query, to="2.0").text)
    (folder / "instances.csv").write_text("".join(f"small.onnx,p{number}.vnnlib,20\n" for number in range(size // 10)))
    np.savetxt(folder / "d.csv", random.normal(size=(20 * size, 11)), "%.6f", ",")
    vnnkit.run(folder, folder / "results")


def main() -> None:
    heading("Job", *(f"Size {size:,}: command, function (s)" for size in SIZES))
    with tempfile.TemporaryDirectory() as scratch:
        folders = [Path(scratch, str(size)) for size in SIZES]
        for folder, size in zip(folders, SIZES, strict=True):
            folder.mkdir()
            prepare(folder, size)
        for name, (command, call) in JOBS.items():
            cells = []
            for folder in folders:
                setup = f"import os, vnnkit; os.chdir({str(folder)!r}); vnnkit.{call.partition('(')[0]}"
                whole = measure(*VNNKIT, *shlex.split(command), repeats=1, folder=folder)
                cells.append(f"{whole.seconds:.2f}, {timed_code(setup, f'vnnkit.{call}', repeats=1).inner:.2f}")
            row(name, *cells)


if __name__ == "__main__":
    main()
