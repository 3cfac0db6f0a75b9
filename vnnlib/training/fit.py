"""The epochs of training, with their schedule and checkpoints."""

import hashlib
import io
import math
from collections.abc import Callable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from vnnkit.converters.source import blaming
from vnnkit.diagnostics import error
from vnnkit.files import PathLike, new_file, read_bytes
from vnnkit.training.learner import GraphLearner, Learner
from vnnkit.training.recipe import Recipe

Progress = Callable[[int, int, str], None]

_STEPS_A_REPORT = 200


def read_checkpoint(path: PathLike | None) -> dict[str, Any] | None:
    """None if there is none yet. Format 1 holds the weights of `torch.nn` layers, and format 2 those of a graph."""
    if path is None or not Path(path).exists():
        return None
    with blaming("this is not a checkpoint of `vnnkit train`", str(path)):
        state: dict[str, Any] = torch.load(io.BytesIO(read_bytes(path)), "cpu", weights_only=True)
        _ = state["format"], state["identity"]
    return state


class Fit:
    """Ends on the weights with the lowest validation loss: those of an epoch, or those of the given model."""

    def __init__(self, learner: Learner, recipe: Recipe) -> None:
        self._learner, self._recipe = learner, recipe
        self._format = 2 if isinstance(learner, GraphLearner) else 1
        settings = {"lr": recipe.rate, "weight_decay": recipe.weight_decay, "fused": True}
        if recipe.optimiser == "adam":
            self._optimiser = torch.optim.Adam([learner.weights], **settings)
        else:
            self._optimiser = torch.optim.SGD([learner.weights], momentum=recipe.momentum, **settings)
        schedules = torch.optim.lr_scheduler
        if recipe.schedule == "plateau":
            self._schedule = schedules.ReduceLROnPlateau(self._optimiser, factor=recipe.decay, patience=recipe.patience)
        else:
            self._schedule = schedules.StepLR(
                self._optimiser, recipe.patience, recipe.decay if recipe.schedule == "step" else 1.0
            )
        self.losses: dict[str, list[float]] = {"training": [], "validation": []}
        self._best = learner.weights.detach().clone()

    def run(self, checkpoint: PathLike | None, progress: Progress) -> None:
        learner, recipe = self._learner, self._recipe
        identity = self._identity() if checkpoint else ""
        if (state := read_checkpoint(checkpoint)) is not None:
            self._resume(state, checkpoint, identity)
        seen = self.losses["validation"]
        while (epoch := len(seen)) < recipe.epochs and not self._has_stalled():
            remark = f"validation loss {seen[-1]:.4g}" if seen else ""
            with learner.dropping(hash((recipe.seed, epoch, 1))):
                self.losses["training"].append(self._epoch(epoch, partial(progress, epoch, recipe.epochs, remark)))
            if not math.isfinite(loss := learner.score(learner.validation).loss):
                raise error("bad-argument", "training has diverged", hint="lower the rate")
            if loss < min(seen, default=math.inf):
                self._best = learner.weights.detach().clone()
            seen.append(loss)
            if recipe.schedule == "plateau":
                self._schedule.step(loss)
            else:
                self._schedule.step()
            if checkpoint is not None:
                self._save(checkpoint, identity)
        is_given_best = learner.given is not None and learner.given.validation.loss <= min(seen)
        learner.weights.data.copy_(learner.given.weights if learner.given and is_given_best else self._best)

    def _has_stalled(self) -> bool:
        seen = self.losses["validation"]
        return bool(seen) and 0 < self._recipe.early_stop <= len(seen) - 1 - seen.index(min(seen))

    def _epoch(self, number: int, report: Callable[[], None]) -> float:
        """Its order depends only on the seed and its number, so a resumed run repeats an unbroken one."""
        learner, recipe = self._learner, self._recipe
        order = torch.randperm(
            len(learner.training[0]), generator=torch.Generator().manual_seed(hash((recipe.seed, number)))
        )
        batches = zip(*(each[order.to(learner.device)].split(recipe.batch) for each in learner.training), strict=True)
        losses = []
        for step, (inputs, targets) in enumerate(batches):
            if not step % _STEPS_A_REPORT:
                report()
            learner.weights.grad.zero_()
            loss = learner.loss(inputs, targets)
            loss.backward()
            self._optimiser.step()
            losses.append(loss.detach())
        return float(torch.stack(losses).mean()) * learner.loss_unit

    def _identity(self) -> str:
        """Of the data, the network's start and the recipe. Only the number of epochs may change on resuming."""
        digest = hashlib.sha256(repr(asdict(replace(self._recipe, epochs=1, early_stop=0))).encode())
        learner = self._learner
        # A graph's parameters are rescaled on the device, whose rounding may differ from run to run.
        start = learner.initial_weights() if isinstance(learner, GraphLearner) else [self._best]
        for tensor in (*learner.training, *start):
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def _save(self, path: PathLike, identity: str) -> None:
        state = {"format": self._format, "identity": identity, "losses": self.losses, "best": self._best}
        state |= {
            "weights": self._learner.weights.data,
            "optimiser": self._optimiser.state_dict(),
            "schedule": self._schedule.state_dict(),
        }
        with new_file(path) as scratch, scratch.open("wb") as stream:
            torch.save(state, stream)

    def _resume(self, state: dict[str, Any], path: PathLike | None, identity: str) -> None:
        if (state["format"], state["identity"]) != (self._format, identity):
            message = "this checkpoint is of other data, layers or options"
            raise error("earlier-results", message, path, hint="name another file")
        self.losses, self._best = state["losses"], state["best"].to(self._learner.device)
        self._learner.weights.data.copy_(state["weights"])
        self._optimiser.load_state_dict(state["optimiser"])
        self._schedule.load_state_dict(state["schedule"])
