"""Training on, against counterexamples, until the verifier proves the properties."""

import itertools
import time
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from vnnkit.diagnostics import error
from vnnkit.query.forms.linear import Alternative
from vnnkit.query.query import Query
from vnnkit.query.tree import Role
from vnnkit.training.fit import Progress
from vnnkit.training.learner import Learner
from vnnkit.verifier.verdict import Sat
from vnnkit.verifier.verify import verify

_STEPS, _BATCH, _KEPT = 150, 256, 256
_SAMPLED_CELLS, _CLIMBS = 12_000, 8
_FIRST_RATE, _LAST_RATE, _SLOWING = 2e-3, 1e-4, 0.75
# In units of each condition's spread over the data. It grows while the verifier cannot decide.
_MARGIN = 0.004
_MOST_ALTERNATIVES = 1000


class _Threat:
    """One way to violate a property, with the inputs that have come closest to it."""

    def __init__(self, alternative: Alternative, learner: Learner, spread: Any) -> None:
        on_outputs = alternative.output_matrix.any(axis=1)
        self._learner, tensor = learner, learner.tensor
        self._lower, self._upper = tensor(alternative.lower), tensor(alternative.upper)
        self._fences = tensor(alternative.input_matrix[~on_outputs]), tensor(alternative.rhs[~on_outputs])
        rows = [
            tensor(each[on_outputs]) for each in (alternative.input_matrix, alternative.output_matrix, alternative.rhs)
        ]
        self._rows = [(each.T / (rows[1].abs() @ spread)) for each in (rows[0], rows[1], rows[2][:, None])]
        self.points = self._lower[None][:0]

    def depth(self, points: Any, outputs: Any) -> Any:
        """How far inside the unsafe region the outputs are."""
        on_inputs, on_outputs, limits = self._rows
        return (limits - points @ on_inputs - outputs @ on_outputs).amin(dim=1)

    def _inside(self, points: Any) -> Any:
        """Moved towards the region, by projecting on each fence in turn."""
        for normal, limit in zip(*self._fences, strict=True):
            for _ in range(3):
                excess = (points @ normal - limit).clamp_min(0)[:, None]
                points = torch.clamp(points - excess * normal / (normal @ normal + 1e-30), self._lower, self._upper)
        return torch.clamp(points, self._lower, self._upper)

    def _worst(self, points: Any, count: int) -> Any:
        normals, limits = self._fences
        points = points[
            (points @ normals.T - limits <= 1e-3 * (normals.abs() @ (self._upper - self._lower))).all(dim=1)
        ]
        with torch.no_grad():
            return (
                points[self.depth(points, self._learner.predict(points)).topk(min(count, len(points))).indices]
                if len(points)
                else points
            )

    def search(self, witnesses: Any) -> None:
        """Sample, keep the worst, and climb from there. Earlier points stay in the running."""
        width, count = self._upper - self._lower, max(_SAMPLED_CELLS // len(self._lower), 64)
        shares = (1.3 * torch.rand(count, len(width), device=width.device) - 0.15).clamp(0, 1)
        points = self._worst(self._inside(torch.cat([self._lower + shares * width, self.points, witnesses])), _KEPT)
        climbers = points[::2]
        for climb in range(_CLIMBS if len(points) else 0):
            climbers = climbers.detach().requires_grad_()
            [slope] = torch.autograd.grad(self.depth(climbers, self._learner.predict(climbers)).sum(), climbers)
            climbers = self._inside(
                climbers.detach() + slope.sign() * width * (0.25 if len(width) > 16 else 0.03) * 0.7**climb
            )
        self.points = self._worst(torch.cat([points, climbers.detach(), self._inside(witnesses)]), 2 * _KEPT)


def violations(query: Query) -> list[Alternative]:
    """The ways to violate the property. Raises unless training can push the network away from each."""
    form = query.linear_form()
    alternatives = [form[index] for index in np.flatnonzero(~form.boxes.empty()[form.box_of]).tolist()]
    plain = len(query.tensors) == 2 and query.tensors[1].role is Role.OUTPUT and len(alternatives) <= _MOST_ALTERNATIVES
    if not plain or not all(
        np.isfinite(each.upper - each.lower).all() and each.output_matrix.any() for each in alternatives
    ):
        message = f"training needs one network, bounded inputs, and at most {_MOST_ALTERNATIVES} conditions on outputs"
        raise error("unsupported", message, query.source.name)
    return alternatives


def prove(learner: Learner, queries: Mapping[str, Query], seconds: float, progress: Progress) -> dict[str, str]:
    """The verdicts on the network as it is left: all `unsat`, unless time ran out."""
    with torch.no_grad():
        spread = learner.spread()
    threats = {name: [_Threat(each, learner, spread) for each in violations(query)] for name, query in queries.items()}
    deadline, margin = time.monotonic() + seconds, _MARGIN
    optimiser = torch.optim.Adam([learner.weights], fused=True)
    for turn in itertools.count():
        model, patience = learner.export().proto, max(min(seconds / 4 / len(queries), deadline - time.monotonic()), 2.0)
        verdicts = {name: verify(query, model, timeout=patience) for name, query in queries.items()}
        proved = sum(verdict.answer == "unsat" for verdict in verdicts.values())
        progress(proved, len(queries), f"proving: round {turn + 1}")
        if proved == len(queries) or time.monotonic() > deadline:
            break
        for name, verdict in verdicts.items():
            found = [verdict.witness.values[queries[name].tensors[0].name].ravel()] if isinstance(verdict, Sat) else []
            if verdict.answer in ("unknown", "timed-out"):
                margin *= 2
            for threat in threats[name]:
                threat.search(learner.tensor(np.reshape(found, (-1, queries[name].input_count))))
        optimiser.param_groups[0]["lr"] = max(_FIRST_RATE * _SLOWING**turn, _LAST_RATE)
        _descend(learner, optimiser, [each for own in threats.values() for each in own], margin, min(1.3**turn, 100))
    return {name: verdict.answer for name, verdict in verdicts.items()}


def _descend(learner: Learner, optimiser: Any, threats: list[_Threat], margin: float, weight: float) -> None:
    inputs, targets = learner.training
    for step in range(_STEPS):
        if step and not step % (_STEPS // 3):
            for threat in threats:
                threat.search(threat.points[:0])
        rows = torch.randint(len(inputs), (_BATCH,), device=learner.device)
        loss = learner.loss(inputs[rows], targets[rows])
        chosen = [
            threat.points[torch.randperm(len(threat.points))[: max(_BATCH // len(threats), 8)]] for threat in threats
        ]
        if sum(map(len, chosen)):
            outputs = learner.predict(torch.cat(chosen)).split(list(map(len, chosen)))
            depths = torch.cat([threat.depth(x, y) for threat, x, y in zip(threats, chosen, outputs, strict=True)])
            loss = loss + 0.1 * weight * (depths + margin).clamp_min(0).mean()
        learner.weights.grad.zero_()
        loss.backward()
        optimiser.step()
