"""A network with its data: losses, scores, and the way back to ONNX."""

import copy
import math
from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np
import onnx
import torch
from torch import nn

from vnnkit.conformance.models.convert import convert_model
from vnnkit.converters.convert import target_format
from vnnkit.converters.formats.to_torch import to_module
from vnnkit.diagnostics import error
from vnnkit.files import PathLike, write_bytes
from vnnkit.model.model import Model
from vnnkit.training.data import Data
from vnnkit.training.recipe import Recipe, Score
from vnnkit.training.scaling import ScaledGraph
from vnnkit.training.starts import batched, dense_layers, sample_shape
from vnnkit.training.units import AS_GIVEN, Units

_EVALUATED_CELLS = 2_000_000
_COMPARED_SAMPLES, _MEASURED_CELLS = 64, 2_000_000
# A network knows something of the data if its loss is below this share of the best constant's.
_KNOWING = 0.8

# Inputs, and their targets or classes.
Split = tuple[Any, Any]


class Export(NamedTuple):
    """`error` is the largest difference between the model under onnxruntime and the trained module."""

    proto: onnx.ModelProto
    error: float


class Given(NamedTuple):
    """The weights of the model that training started from, and what they score."""

    weights: Any
    validation: Score
    test: Score


class Learner(ABC):
    """The parameters of `module` are views of `weights`, so that a step is one operation.

    The splits and the loss are in standardised units, where the recipe asks for that.
    """

    given: Given | None = None

    def __init__(self, module: Any, shape: tuple[int, ...], outputs: int, data: Data, recipe: Recipe) -> None:
        self.device = torch.device("cuda" if torch.cuda.is_available() else "cpu")
        self.module, self.shape = module.to(self.device), shape
        self.dtype = next(module.parameters()).dtype
        self.is_classifier = _is_classification(data, outputs, recipe.task)
        _check_samples(data, shape)
        self._split(data, recipe)
        self.weights = nn.Parameter(nn.utils.parameters_to_vector(module.parameters()).detach())
        self.weights.grad, start = torch.zeros_like(self.weights), 0
        for parameter in module.parameters():
            span = slice(start, start + parameter.numel())
            parameter.data = self.weights.data[span].view_as(parameter)
            parameter.grad = self.weights.grad[span].view_as(parameter)
            start = span.stop

    @abstractmethod
    def _standardises(self, recipe: Recipe) -> tuple[bool, bool]:
        """Whether the splits have standardised inputs, and targets."""

    @abstractmethod
    def export(self, target: PathLike | None = None) -> Export:
        """The network in the data's own units, checked against the module under onnxruntime."""

    @property
    def multiplications(self) -> int:
        """For one sample, roughly."""
        return int(self.weights.numel())

    @contextmanager
    def dropping(self, seed: int) -> Iterator[None]:
        """Within this, Dropout acts."""
        yield

    def outputs(self, inputs: Any) -> Any:
        """For inputs as in a split: a row for each, in the units of its targets."""
        return self.module(inputs).reshape(len(inputs), -1)

    def _logits(self, outputs: Any) -> Any:
        return outputs

    def tensor(self, values: Any) -> Any:
        return torch.tensor(np.asarray(values), dtype=self.dtype, device=self.device)

    def _split(self, data: Data, recipe: Recipe) -> None:
        order = np.random.default_rng(recipe.seed).permutation(len(data.inputs))
        tested = math.ceil(recipe.test * len(order))
        test, validation, training = np.split(
            order, [tested, tested + math.ceil(recipe.validation * (len(order) - tested))]
        )
        if not len(training):
            raise error("bad-argument", f"{len(order)} samples leave none to train on")
        inputs, (scales_inputs, scales_targets) = data.inputs.reshape(len(order), -1), self._standardises(recipe)
        input_units = Units.of(inputs[training]) if scales_inputs else AS_GIVEN
        self.target_units = Units.of(data.targets[training]) if scales_targets and not self.is_classifier else AS_GIVEN
        self._mean, self._scale, self._shift, self._stretch = map(self.tensor, (*input_units, *self.target_units))

        def split(rows: Any) -> Split:
            x = ((self.tensor(inputs[rows]) - self._mean) / self._scale).reshape(-1, *self.shape)
            y = (self.tensor(data.targets[rows]) - self._shift) / self._stretch
            if not self.is_classifier:
                return x, y
            return x, y.argmax(dim=1) if y.shape[1] > 1 else y[:, 0].long()

        self.training = split(training)
        self.validation = split(validation) if len(validation) else self.training
        self.test = split(test) if len(test) else self.validation

    def predict(self, inputs: Any) -> Any:
        """From flat inputs to flat outputs, both in the data's own units."""
        standardised = ((inputs - self._mean) / self._scale).reshape(-1, *self.shape)
        return self.outputs(standardised) * self._stretch + self._shift

    def spread(self) -> Any:
        """Of each output, over some of the data."""
        outputs = self.outputs(self.training[0][:4096]) * self._stretch
        return outputs.std(dim=0, correction=0).clamp_min(1e-6)

    def loss(self, inputs: Any, targets: Any) -> Any:
        if self.is_classifier:
            return nn.functional.cross_entropy(self._logits(self.outputs(inputs)), targets)
        return nn.functional.mse_loss(self.outputs(inputs), targets)

    def score(self, split: Split) -> Score:
        size, total, right = max(_EVALUATED_CELLS // max(math.prod(self.shape), 64), 1), 0.0, 0
        with torch.no_grad():
            for inputs, targets in zip(*(each.split(size) for each in split), strict=True):
                outputs = self.outputs(inputs)
                if self.is_classifier:
                    total += float(nn.functional.cross_entropy(self._logits(outputs), targets)) * len(inputs)
                    right += int((outputs.argmax(dim=1) == targets).sum())
                else:
                    total += float(((outputs - targets) * self._stretch).square().mean(dim=1).sum())
        return Score(total / len(split[0]), right / len(split[0]) if self.is_classifier else None)

    @property
    def loss_unit(self) -> float:
        """Of `loss`, in the data's own units; on average, if outputs differ in scale."""
        return float(self._stretch.square().mean())

    @property
    def is_unchanged(self) -> bool:
        return self.given is not None and torch.equal(self.weights.data, self.given.weights)

    def _note_given(self) -> Given:
        return Given(self.weights.detach().clone(), self.score(self.validation), self.score(self.test))


class DenseLearner(Learner):
    """New ReLU layers. They learn on standardised data, and the units are folded into the first and last afterwards."""

    def __init__(self, sizes: Sequence[int], data: Data, recipe: Recipe) -> None:
        super().__init__(dense_layers(sizes), (sizes[0],), sizes[-1], data, recipe)

    def _standardises(self, recipe: Recipe) -> tuple[bool, bool]:
        return recipe.standardise, recipe.standardise

    def export(self, target: PathLike | None = None) -> Export:
        module = copy.deepcopy(self.module).cpu()
        mean, scale, shift, stretch = (e.cpu().double() for e in (self._mean, self._scale, self._shift, self._stretch))
        with torch.no_grad():
            module[0].bias -= (module[0].weight.double() * (mean / scale)).sum(dim=1)
            module[0].weight /= scale
            module[-1].bias.copy_(module[-1].bias * stretch + shift)
            module[-1].weight *= stretch[:, None]
            samples = self.test[0][:_COMPARED_SAMPLES] * self._scale + self._mean
            _compare(self.predict(samples).cpu().numpy(), module(samples.cpu()).numpy())
        converted = convert_model(module, target, input_shape=(1, *self.shape))
        return Export(converted.proto, converted.comparison.error)


class _ModelLearner(Learner):
    """A given model, which takes the data's own units."""

    def __init__(self, model: Model, module: Any, data: Data, recipe: Recipe) -> None:
        first, last = model.only_ports()
        if not list(module.parameters()):
            raise error("bad-argument", "this network has no weights to train")
        [writer] = [node for node in model.proto.graph.node if last.name in node.output]
        self._gives_probabilities = writer.op_type == "Softmax"
        outputs = model.predict(np.zeros(first.least_shape)).size
        super().__init__(batched(module, first), sample_shape(first), outputs, data, recipe)

    def _logits(self, outputs: Any) -> Any:
        return outputs.clamp_min(1e-30).log() if self._gives_probabilities else outputs


class GraphLearner(_ModelLearner):
    """Only the numbers in the model's weights change."""

    def __init__(self, graph: ScaledGraph, data: Data, recipe: Recipe) -> None:
        self._graph = graph
        super().__init__(graph.model, graph, data, recipe)
        with torch.no_grad():
            if recipe.standardise:
                graph.standardise(self._sampled, self.target_units)
            self.given = self._note_given()
            if not self.given.validation.loss < _KNOWING * self._constant_loss():
                graph.start_afresh()

    def _standardises(self, recipe: Recipe) -> tuple[bool, bool]:
        return False, recipe.standardise

    def initial_weights(self) -> list[Any]:
        return [torch.tensor(self._graph.examples[name]) for name in self._graph.names]

    def _sampled(self, name: str) -> Any:
        """A tensor's values on some of the data, a sample a row."""
        graph = self._graph
        count = max(_MEASURED_CELLS // sum(graph.examples[step.call.node.output[0]].size for step in graph.steps), 64)
        one = torch.vmap(lambda sample: graph.tensors(sample.reshape(graph.input.least_shape))[name].ravel())
        return one(self.training[0][:count])

    def _constant_loss(self) -> float:
        """Of the best guess that does not look at the inputs."""
        targets = self.validation[1]
        if not self.is_classifier:
            return float((targets * self._stretch).var(dim=0, correction=0).mean())
        shares = torch.bincount(targets) / len(targets)
        return float(-torch.xlogy(shares, shares).sum())

    @property
    def multiplications(self) -> int:
        return self._graph.multiplications

    @contextmanager
    def dropping(self, seed: int) -> Iterator[None]:
        torch.manual_seed(seed)
        self._graph.train()
        try:
            yield
        finally:
            self._graph.eval()

    def outputs(self, inputs: Any) -> Any:
        return (super().outputs(inputs) - self._shift) / self._stretch

    def export(self, target: PathLike | None = None) -> Export:
        graph = self._graph
        model = Model(graph.model.proto if self.is_unchanged else graph.proto(), graph.model.name)
        samples = self.test[0][:_COMPARED_SAMPLES]
        # On a GPU, convolutions otherwise round to TF32.
        with torch.no_grad(), torch.backends.cudnn.flags(enabled=False):
            trained = self.module(samples).reshape(len(samples), -1).cpu().numpy()
        difference = _compare(trained, np.stack([model.predict(each).ravel() for each in samples.cpu().numpy()]))
        if target is not None and target_format(target).name == "onnx":
            write_bytes(target, model.proto.SerializeToString())
        elif target is not None:
            convert_model(model, target)
        return Export(model.proto, difference)


class LayersLearner(_ModelLearner):
    """A model rewritten into layers of `torch.nn`, as a checkpoint of format 1 holds its weights."""

    def __init__(self, model: Model, data: Data, recipe: Recipe) -> None:
        super().__init__(model, to_module(model), data, recipe)
        self.given = self._note_given()

    def _standardises(self, recipe: Recipe) -> tuple[bool, bool]:
        return False, False

    def export(self, target: PathLike | None = None) -> Export:
        converted = convert_model(copy.deepcopy(self.module).cpu(), target, input_shape=(1, *self.shape))
        return Export(converted.proto, converted.comparison.error)


def _compare(trained: Any, written: Any) -> float:
    """The largest difference. Raises if that is more than rounding explains."""
    difference = float(np.abs(trained - written).max())
    rounding = max(1e-5, 8 * float(np.finfo(written.dtype).eps)) * np.abs(trained).max()
    if not difference <= 1e-3 * trained.std(axis=0).max() + rounding:
        message = f"in the data's own units, {written.dtype} cannot hold this network"
        raise error("not-equivalent", f"{message}; centre the columns that are far from zero")
    return difference


def _check_samples(data: Data, shape: tuple[int, ...]) -> None:
    """Flat samples fit any shape, and a flat input any sample. Other axes are never moved."""
    given = data.inputs[0].squeeze().shape
    are_moved = len(given) > 1 and len(shape) > 1 and given != tuple(size for size in shape if size > 1)
    if math.prod(given) != math.prod(shape) or are_moved:
        message = f"a sample has the shape {list(data.inputs.shape[1:])}, but the network takes {list(shape)}"
        raise error("bad-argument", message)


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
