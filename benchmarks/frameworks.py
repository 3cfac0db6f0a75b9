"""Converting and training, beside PyTorch's usual ways. The default exporter needs `pip install onnxscript`."""

import sys
import tempfile
from pathlib import Path

from timing import VNNKIT, heading, measure, row, timed_code

IMPORTS = "import torch\nfrom torch import nn"
MLP = "nn.Sequential(*[m for a, b in zip({0}, {0}[1:]) for m in (nn.Linear(a, b), nn.ReLU())][:-1]).eval()"
DATA = """
import numpy as np, vnnkit.training.acc as acc
x = np.random.default_rng(0).uniform(acc.LOWER, acc.UPPER, (100_000, 3)); y = acc.control_law(x, 1.5, 5)
"""
PLAIN_SETUP = f"""
module = {MLP.format((3, 20, 10, 1))}
data = torch.utils.data.TensorDataset(torch.tensor(x[:56_000]).float(), torch.tensor(y[:56_000, None]).float())
optimiser = torch.optim.Adam(module.parameters(), 0.01, weight_decay=1e-4)
"""
PLAIN_EPOCH = """
for inputs, targets in torch.utils.data.DataLoader(data, 32, shuffle=True):
    optimiser.zero_grad(); nn.functional.mse_loss(module(inputs), targets).backward(); optimiser.step()
"""
OUR_SETUP = """
from dataclasses import replace
def epochs(count): acc.train((x, y), (3, 20, 10, 1), None, replace(acc.RECIPES["paper"][0], epochs=count))
epochs(1)
"""


def main() -> None:
    heading("Job", "vnnkit", "PyTorch", "Ratio")
    with tempfile.TemporaryDirectory() as scratch:
        small, large = Path(scratch, "small.pt"), Path(scratch, "large.pt")
        for path, sizes in ((small, (784, 256, 256, 10)), (large, (3072, 3072, 3072, 2048, 10))):
            measure(sys.executable, "-c", f"{IMPORTS}\ntorch.save({MLP.format(sizes)}, {str(path)!r})", repeats=1)
        export = f"torch.onnx.export(torch.load({str(small)!r}, weights_only=False), (torch.zeros(1, 784),), 'm.onnx')"
        ours, theirs = (
            measure(*VNNKIT, "convert", small, "-o", "m.onnx"),
            measure(sys.executable, "-c", f"{IMPORTS}\n{export}"),
        )
        row("Convert an MLP, whole process, s", ours.seconds, theirs.seconds, theirs.seconds / ours.seconds)
        base, size = measure(sys.executable, "-c", IMPORTS).megabytes, large.stat().st_size / 2**20
        peak = measure(*VNNKIT, "convert", large, "-o", "m.onnx", repeats=1).megabytes
        row(f"Convert {size:.0f} MB: peak above `import torch`, in sizes of the file", (peak - base) / size, "", "")
    ours = timed_code(f"{IMPORTS}{DATA}{OUR_SETUP}", "epochs(5)").inner / 5
    theirs = timed_code(f"{IMPORTS}{DATA}{PLAIN_SETUP}", PLAIN_EPOCH).inner
    row("An epoch of the paper's recipe on 56,000 samples, s", ours, theirs, theirs / ours)


if __name__ == "__main__":
    main()
