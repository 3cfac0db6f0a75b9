"""The epochs of training, with their schedule and checkpoints."""

import hashlib
import io
import math
from collections.abc import Callable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import torch

from vnnkit.converters.source import blaming
from vnnkit.diagnostics import error
from vnnkit.files import PathLike, new_file, read_bytes
from vnnkit.training.learner import Learner
from vnnkit.training.recipe import Recipe

Progress = Callable[[int, int, str], None]

_CHECKPOINT_FORMAT = 1
_STEPS_A_REPORT = 200


class Fit:
    """Ends on the weights of the epoch with the lowest validation loss."""

    def __init__(self, learner: Learner, recipe: Recipe) -> None:
        self._learner, self._recipe = learner, recipe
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
        if checkpoint is not None and Path(checkpoint).exists():
            self._resume(checkpoint, identity)
        while (epoch := len(seen := self.losses["validation"])) < recipe.epochs:
            if seen and 0 < recipe.early_stop <= epoch - 1 - seen.index(min(seen)):
                break
            remark = f"validation loss {seen[-1]:.4g}" if seen else ""
            self.losses["training"].append(self.epoch(epoch, lambda: progress(epoch, recipe.epochs, remark)))  # noqa: B023
            if not math.isfinite(loss := learner.score(learner.validation).loss):
                raise error("bad-argument", "training has diverged", hint="lower the rate")
            if loss < min(seen, default=math.inf):
                self._best = learner.weights.detach().clone()
            seen.append(loss)
            self._schedule.step(*[loss] * (recipe.schedule == "plateau"))
            if checkpoint is not None:
                self._save(checkpoint, identity)
        learner.weights.data.copy_(self._best)

    def epoch(self, number: int, report: Callable[[], None]) -> float:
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
        for tensor in (*self._learner.training, self._best):
            digest.update(tensor.cpu().contiguous().numpy().data)
        return digest.hexdigest()

    def _save(self, path: PathLike, identity: str) -> None:
        state = {"format": _CHECKPOINT_FORMAT, "identity": identity, "losses": self.losses, "best": self._best}
        state |= {
            "weights": self._learner.weights.data,
            "optimiser": self._optimiser.state_dict(),
            "schedule": self._schedule.state_dict(),
        }
        with new_file(path) as partial, partial.open("wb") as stream:
            torch.save(state, stream)

    def _resume(self, path: PathLike, identity: str) -> None:
        with blaming("this is not a checkpoint of `vnnkit train`", str(path)):
            state: dict[str, Any] = torch.load(io.BytesIO(read_bytes(path)), self._learner.device, weights_only=True)
            if (state["format"], state["identity"]) != (_CHECKPOINT_FORMAT, identity):
                raise error(
                    "earlier-results",
                    "this checkpoint is of other data, layers or options",
                    path,
                    hint="name another file",
                )
        self.losses, self._best = state["losses"], state["best"]
        self._learner.weights.data.copy_(state["weights"])
        self._optimiser.load_state_dict(state["optimiser"])
        self._schedule.load_state_dict(state["schedule"])
