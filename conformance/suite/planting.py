"""From a design to an instance whose answer is known without trusting any verifier.

Each limit in the query lies a small margin from what the network can reach. For `sat`, a point meets them, and
onnxruntime confirms it. For `unsat`, our verifier writes a certificate, and the independent checker accepts it.
The margin is far above float32's rounding, so the answer is the same over the reals and in floats.
"""

import math
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import onnx

from vnnkit.conformance.suite.designs import InstanceDesign
from vnnkit.conformance.suite.landscape import Landscape
from vnnkit.conformance.suite.networks import DeclaredTensor
from vnnkit.conformance.suite.systems import FIRST, System, build_system
from vnnkit.conformance.suite.wording import Clause, LowerLimit, format_random_query
from vnnkit.instance import open_instance
from vnnkit.query.reading.read import parse_query
from vnnkit.query.tree import Array
from vnnkit.witness.judge import accept, judge_certificate

# Margins, as shares of a quantity's range over the box. A wider one is tried if `unsat` cannot be certified.
_MARGINS = (0.004, 0.1, 2.0)
_NEEDLE_MARGIN = 0.2
# No margin is below this share of the quantity's size.
_ROUNDING = 1e-4
_PROOF_SECONDS = 5.0


@dataclass(frozen=True)
class Planted:
    """`evidence` is the text of a witness for `sat`, and a certificate for `unsat`."""

    design: InstanceDesign
    models: dict[str, onnx.ModelProto]
    query: str
    evidence: bytes


def plant(design: InstanceDesign) -> Planted | None:
    """None if the design's verdict cannot be established."""
    landscape = Landscape(design)
    for margin in _MARGINS if design.verdict == "unsat" else _MARGINS[:1]:
        planner = _Planner(design, landscape, margin)
        clauses = planner.clauses()
        system = build_system(design, landscape.needle, planner.shift)
        query = format_random_query(system, landscape.boxes, clauses, design.element_type)
        if design.verdict == "sat":
            evidence = _witness(query, system, planner.point)
        else:
            evidence = _certificate(format_random_query(system, landscape.boxes, clauses, "real"), system)
        if evidence:
            return Planted(design, system.given_models, query, evidence)
    return None


def plant_either(design: InstanceDesign) -> Planted:
    """Where `unsat` has no certificate, as on operators that the checker does not cover, a `sat` takes its place."""
    others = (replace(design, verdict="sat", seed=design.seed + step) for step in range(100))
    return plant(design) or next(filter(None, map(plant, others)))


def _witness(text: str, system: System, point: Array) -> bytes | None:
    columns = system.columns
    values = {
        tensor.variable: point[columns[tensor.variable]] for name in system.models for tensor in system.inputs(name)
    }
    witness = accept(open_instance(parse_query(text), system.given_models), values)
    return None if witness is None else str(witness).encode()


def _certificate(text: str, system: System) -> bytes | None:
    from vnnkit.verifier.verify import compile_search, verify

    compile_search()  # Or else the time limit would depend on the cache.
    query, models = parse_query(text), system.given_models
    with tempfile.TemporaryDirectory() as scratch:
        path = Path(scratch, "proof")
        verify(query, models, timeout=_PROOF_SECONDS, proof=path)
        is_valid = path.exists() and judge_certificate(open_instance(query, models), path).ok
        return path.read_bytes() if is_valid else None


class _Planner:
    """Chooses the comparisons. All hold at `point`, but for one in each alternative that is meant to be impossible."""

    def __init__(self, design: InstanceDesign, landscape: Landscape, margin: float) -> None:
        self._design, self._landscape, self._random = design, landscape, np.random.default_rng([design.seed, 3])
        self._has_needle = any(layer.kind == "needle" for layer in design.layers)
        self._share = max(margin, _NEEDLE_MARGIN) if self._has_needle else margin
        self._system, self._columns = landscape.system, landscape.system.columns
        self._label = int(self._random.integers(design.outputs))
        self._key = self._direction()
        [tip] = landscape.at(landscape.needle)
        if self._has_needle and not self._is_classes and self._key @ (tip - landscape.samples[0]) < 0:
            self._key = -self._key  # So that the needle points upward.
        # The witness hides at the top of a slope, or else in a small window on every quantity.
        self._row = tip if design.pinned else landscape.highest(self._key)
        self.point = self._row[: len(landscape.needle)]
        self.shift = np.zeros(design.outputs)

    @property
    def _is_classes(self) -> bool:
        return self._design.terms == "classes" and self._design.outputs > 1

    def _direction(self, rival: int | None = None) -> Array:
        random, system, terms = self._random, self._system, self._design.terms
        direction = np.zeros(len(self._landscape.units))
        if self._is_classes:
            classes = self._columns["Y"]
            if rival is None:
                rival = (self._label + int(random.integers(1, len(classes)))) % len(classes)
            direction[classes[[rival, self._label]]] = 1, -1
        elif terms in ("linear", "mixed"):
            tensors = [self._one_of(system.computed(network)) for network in system.models]
            tensors += [self._one_of(system.tensors[FIRST])] if terms == "mixed" else []
            for tensor in tensors:
                # Scaled, so that no tensor is too small to matter.
                factors = random.choice([-3, -0.5, 0.001, 0.25, 2], 3) * tensors[0].unit / tensor.unit
                direction[random.choice(self._columns[tensor.variable], 3)] = factors
        else:
            direction[random.choice(self._columns[self._one_of(system.observed).variable])] = random.choice([-1, 1])
        return direction

    def _one_of(self, tensors: list[DeclaredTensor]) -> DeclaredTensor:
        return tensors[self._random.integers(len(tensors))]

    def _margin(self, direction: Array, top: float) -> float:
        samples = self._landscape.samples
        sizes = np.abs(samples).max(axis=0) + self._landscape.units
        spread = max(top, (samples @ direction).max()) - (samples @ direction).min()
        return float(max(self._share * spread, _ROUNDING * sizes @ np.abs(direction)))

    def _holding(self, direction: Array) -> LowerLimit:
        value = float(self._row @ direction)
        margin = self._margin(direction, value)
        return LowerLimit(direction, _rounded(value - margin, margin), self._design.strict)

    def _impossible(self, direction: Array) -> LowerLimit:
        top = float(self._landscape.highest(direction) @ direction)
        margin = self._margin(direction, top)
        return LowerLimit(direction, _rounded(top + margin, margin), self._design.strict)

    def _tie(self) -> LowerLimit:
        """An input strictly beyond one of its bounds. It is one that `point` is nearest to, and mostly on."""
        boxes = self._landscape.boxes
        limits = np.concatenate([boxes[:, 1].max(axis=0), -boxes[:, 0].min(axis=0)])
        nearest = int((limits - np.concatenate([self.point, -self.point])).argmin())
        is_lower, element = divmod(nearest, len(self.point))
        direction = np.zeros(len(self._key))
        direction[element] = -1 if is_lower else 1
        return LowerLimit(direction, limits[nearest], strict=True)

    def _alternative(self, first: LowerLimit) -> list[LowerLimit]:
        others = [self._holding(self._direction()) for _ in range(self._design.comparisons - 1)]
        if self._design.pinned:
            others += [self._holding(-each.direction) for each in (first, *others)]
        others.insert(self._random.integers(len(others) + 1), first)
        return others

    def _clause(self, is_possible: bool) -> Iterator[list[LowerLimit]]:
        chosen = self._random.integers(self._design.alternatives)
        for number in range(self._design.alternatives):
            if number == chosen and is_possible:
                yield self._alternative(self._holding(self._key))
            elif self._design.terms == "tie" and number == chosen:
                yield [self._tie(), *self._alternative(self._holding(self._key))]
            else:
                yield self._alternative(self._impossible(self._key if number == chosen else self._direction()))

    def clauses(self) -> list[Clause]:
        if self._is_classes:
            return [list(self._rivals())]
        blocked = self._random.integers(self._design.clauses) if self._design.verdict == "unsat" else None
        return [list(self._clause(number != blocked)) for number in range(self._design.clauses)]

    def _rivals(self) -> Iterator[list[LowerLimit]]:
        """Some class reaches the label's. Such a comparison has no number, so its limit goes into a bias."""
        for rival in range(self._design.outputs):
            if rival != self._label:
                direction = self._direction(rival)
                wins = self._design.verdict == "sat" and np.array_equal(direction, self._key)
                comparison = self._holding(direction) if wins else self._impossible(direction)
                self.shift[rival] = -comparison.limit
                yield [replace(comparison, limit=0.0)]


def _rounded(value: float, margin: float) -> float:
    """With few digits, and within a quarter of the margin."""
    return round(float(value), -math.floor(math.log10(margin / 2)))
