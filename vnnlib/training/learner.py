"""A network with its data: losses, scores, and the way back to ONNX."""

import copy
import math
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import nn

from vnnkit import spec
from vnnkit.conformance.models.convert import Conversion, convert_model
from vnnkit.converters.formats.to_torch import to_module
from vnnkit.diagnostics import error, past_limit
from vnnkit.files import PathLike
from vnnkit.model.model import Model
from vnnkit.training.data import Data
from vnnkit.training.recipe import Recipe, Score

_EVALUATED_CELLS = 2_000_000
# With more features than this, such as pixels, one scale serves all: a rarely lit pixel must not be blown up.
_FEW_FEATURES = 100

Split = tuple[Any, Any]


class Learner:
    """`module` works on standardised data. Its parameters are views of `weights`, so that a step is one operation."""

    def __init__(self, start: Sequence[int] | Model, data: Data, recipe: Recipe) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.module, self.shape, outputs = _start(start)
        self.module.to(self.device)
        self.dtype = next((each.dtype for each in self.module.parameters()), None)
        if self.dtype is None:
            raise error("bad-argument", "this network has no weights to train")
        self.is_classifier = _is_classification(data, outputs, recipe.task)
        self._gives_probabilities = isinstance(start, Model) and start.proto.graph.node[-1].op_type == "Softmax"
        if data.inputs[0].size != math.prod(self.shape) or (
            data.inputs[0].squeeze().ndim > 1
            and len(self.shape) > 1
            and data.inputs[0].squeeze().shape != tuple(s for s in self.shape if s > 1)
        ):
            raise error(
                "bad-argument",
                f"a sample has the shape {list(data.inputs.shape[1:])}, but the network takes {list(self.shape)}",
            )
        self._split(data, recipe, recipe.standardise and not isinstance(start, Model))
        self.weights = nn.Parameter(nn.utils.parameters_to_vector(self.module.parameters()).detach())
        self.weights.grad, at = torch.zeros_like(self.weights), 0
        for parameter in self.module.parameters():
            span, at = slice(at, at + parameter.numel()), at + parameter.numel()
            parameter.data, parameter.grad = (
                each[span].view_as(parameter) for each in (self.weights.data, self.weights.grad)
            )

    def tensor(self, values: Any) -> Any:
        return torch.tensor(np.asarray(values), dtype=self.dtype, device=self.device)

    def _split(self, data: Data, recipe: Recipe, standardise: bool) -> None:
        order = np.random.default_rng(recipe.seed).permutation(len(data.inputs))
        tested = math.ceil(recipe.test * len(order))
        parts = np.split(order, [tested, tested + math.ceil(recipe.validation * (len(order) - tested))])
        if not len(parts[2]):
            raise error("bad-argument", f"{len(order)} samples leave none to train on")
        inputs, targets = data.inputs.reshape(len(order), -1), data.targets
        self._input_units = self._units(inputs[parts[2]], standardise)
        self._output_units = self._units(np.zeros((1, 1)) if self.is_classifier else targets[parts[2]], standardise)

        def split(rows: Any) -> Split:
            x, y = (
                (self.tensor(a[rows]) - mean) / scale
                for a, (mean, scale) in ((inputs, self._input_units), (targets, self._output_units))
            )
            labels = y.argmax(dim=1) if y.shape[1] > 1 else y[:, 0].long()
            return x.reshape(-1, *self.shape), labels if self.is_classifier else y

        self.training = split(parts[2])
        self.validation = split(parts[1]) if len(parts[1]) else self.training
        self.test = split(parts[0]) if len(parts[0]) else self.validation

    def _units(self, values: Any, standardise: bool) -> tuple[Any, Any]:
        if not standardise:
            return self.tensor([0.0]), self.tensor([1.0])
        scale = values.std(axis=0 if values.shape[1] <= _FEW_FEATURES else None, dtype=np.float64)
        return self.tensor(values.mean(axis=0, dtype=np.float64)), self.tensor(
            np.atleast_1d(np.where(scale > 0, scale, 1))
        )

    def predict(self, inputs: Any) -> Any:
        """From flat inputs to flat outputs, both in the data's own units."""
        (mean, scale), (shift, stretch) = self._input_units, self._output_units
        return (
            self.module(((inputs - mean) / scale).reshape(-1, *self.shape)).reshape(len(inputs), -1) * stretch + shift
        )

    def spread(self) -> Any:
        """Of each output, over some of the data."""
        outputs = self.module(self.training[0][:4096]).reshape(len(self.training[0][:4096]), -1) * self._output_units[1]
        return outputs.std(dim=0, correction=0).clamp_min(1e-6)

    def loss(self, inputs: Any, targets: Any) -> Any:
        outputs = self.module(inputs)
        outputs = outputs if outputs.ndim == 2 else outputs.reshape(len(inputs), -1)
        if not self.is_classifier:
            return nn.functional.mse_loss(outputs, targets)
        return nn.functional.cross_entropy(
            outputs.clamp_min(1e-30).log() if self._gives_probabilities else outputs, targets
        )

    def score(self, split: Split) -> Score:
        size, total, right = max(_EVALUATED_CELLS // max(math.prod(self.shape), 64), 1), 0.0, 0
        with torch.no_grad():
            for inputs, targets in zip(*(each.split(size) for each in split), strict=True):
                outputs = self.module(inputs).reshape(len(inputs), -1)
                if self.is_classifier:
                    total += float(self.loss(inputs, targets)) * len(inputs)
                    right += int((outputs.argmax(dim=1) == targets).sum())
                else:
                    total += float(((outputs - targets) * self._output_units[1]).square().mean(dim=1).sum())
        return Score(total / len(split[0]), right / len(split[0]) if self.is_classifier else None)

    @property
    def loss_unit(self) -> float:
        """Of `loss`, in the data's own units; on average, if outputs differ in scale."""
        return float(self._output_units[1].square().mean())

    def export(self, target: PathLike | None = None) -> Conversion:
        """The module in the data's own units, checked against itself under onnxruntime."""
        module = copy.deepcopy(self.module).cpu()
        (mean, scale), (shift, stretch) = (
            [each.cpu().double() for each in units] for units in (self._input_units, self._output_units)
        )
        with torch.no_grad():
            if (mean != 0).any() or (scale != 1).any():
                module[0].bias -= module[0].weight.double() @ (mean / scale)
                module[0].weight /= scale
            if (shift != 0).any() or (stretch != 1).any():
                module[-1].bias.copy_(module[-1].bias * stretch + shift)
                module[-1].weight *= stretch[:, None]
            samples = self.test[0][:64].flatten(1) * self._input_units[1] + self._input_units[0]
            trained, folded = (
                self.predict(samples).cpu(),
                module(samples.cpu().reshape(-1, *self.shape)).reshape(len(samples), -1),
            )
        if (
            not (trained - folded).abs().max()
            <= 1e-3 * trained.std(dim=0, correction=0).max() + 1e-5 * trained.abs().max()
        ):
            message = (
                "in the data's own units, float32 cannot hold this network; centre the columns that are far from zero"
            )
            raise error("not-equivalent", message)
        return convert_model(module, target, input_shape=(1, *self.shape))


def _start(start: Sequence[int] | Model) -> tuple[Any, tuple[int, ...], int]:
    """The module, the shape of a sample, and the number of outputs."""
    if isinstance(start, Model):
        first, last = start.only_ports()
        module, shape = to_module(start), first.least_shape[1:] or first.least_shape
        try:
            with torch.no_grad():
                pair = torch.from_numpy(np.random.default_rng(0).standard_normal((2, *shape)).astype(first.dtype))
                together, alone = (
                    module.forward(pair).reshape(2, -1),
                    torch.stack([module.forward(each[None]).ravel() for each in pair]),
                )
            batches = torch.allclose(together, alone, 1e-3, 1e-4)
        except RuntimeError:
            batches = False
        return module if batches else _OneByOne(module, first.least_shape), shape, math.prod(last.least_shape)
    if len(start) < 2 or min(start) < 1:
        raise error("bad-argument", "layer sizes are two or more positive numbers, from the inputs to the outputs")
    if sum(before * after for before, after in pairwise(start)) > spec.limit("weights"):
        raise past_limit("weights")
    layers = [layer for sizes in pairwise(start) for layer in (nn.Linear(*sizes), nn.ReLU())]
    return nn.Sequential(*layers[:-1]).eval(), (start[0],), start[-1]


class _OneByOne(nn.Module):
    """For a model whose first axis is not a batch."""

    def __init__(self, inner: Any, shape: tuple[int, ...]) -> None:
        super().__init__()
        self.inner, self._shape = inner, shape

    def forward(self, inputs: Any) -> Any:
        def one(sample: Any) -> Any:
            return self.inner(sample.reshape(self._shape))

        return one(inputs) if torch.jit.is_tracing() or len(inputs) == 1 else torch.vmap(one)(inputs)


def _is_classification(data: Data, outputs: int, task: str) -> bool:
    """Unless the recipe says, one column of targets for several outputs holds classes."""
    columns = data.targets.shape[1]
    if data.classes and (task == "regression" or outputs != len(data.classes)):
        count = len(data.classes)
        raise error("bad-argument", f"the targets are {count} words, so a classifier needs an output for each class")
    if task == "regression" or (task == "auto" and not columns == 1 < outputs):
        if columns != outputs:
            raise error("bad-argument", f"the network has {outputs} outputs, but the data has {columns} targets")
        return False
    if outputs < 2 or columns not in (1, outputs):
        raise error("bad-argument", "a classifier has an output for each class, and a column of labels or one-hot rows")
    if columns == 1 and len(bad := np.flatnonzero(~np.isin(data.targets, np.arange(outputs)))):
        label = data.targets[bad[0], 0]
        raise data.error(bad[0], f"with {outputs} outputs the classes are 0 to {outputs - 1}, and {label:g} is not one")
    return True
