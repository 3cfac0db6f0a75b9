"""The design of a random instance: a few sizes and choices, from which its network and query follow.

Every field's default is its simplest value, and shrinking moves towards it.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from vnnkit import spec
from vnnkit.diagnostics import error
from vnnkit.query.analysis.theories import THEORIES

T = TypeVar("T")

# The operators that each kind of layer needs, besides those of a dense layer.
FLAT_LAYERS = {
    "dense": (),
    "Gemm": ("Gemm",),
    "MatMul": ("MatMul", "Add"),
    "Sub": ("Sub",),
    "Mul": ("Mul",),
    "Div": ("Div",),
    "residual": ("Add",),
    "Concat": ("Concat",),
    "BatchNormalization": ("BatchNormalization",),
    "Max": ("Max",),
}
IMAGE_LAYERS = ("Conv", "MaxPool", "AveragePool", "BatchNormalization")
PIECEWISE_LINEAR = ("Relu", "LeakyRelu", "Abs", "Clip")
CURVED = ("Sigmoid", "Tanh", "Elu", "Softplus", "HardSigmoid", "Softmax")
VARIANTS = 8
# Sizes just past the powers of two are where blocks, vectors and fast paths end.
_WIDTHS = (2, 3, 5, 8, 12, 17, 24, 33, 50, 65, 100, 129, 260)
_INPUTS = (1, 2, 2, 3, 3, 5, 5, 9, 17, 40, 130)
_RADII = (1.0, 0.5, 0.1, 0.03, 0.01, 0.003)
# Neurons x radius x sqrt(inputs), which roughly counts the unstable neurons. It keeps an instance to seconds.
_MOST_DIFFICULTY = 25
_PARTNERS = {"MENET": "equal", "MINET": "isomorphic", "MNET": "unrelated"}


@dataclass(frozen=True)
class LayerDesign:
    """`variant` picks the operator's attributes. The layer's values are about 10 ** `scale`."""

    kind: str = "dense"
    width: int = 1
    activation: str | None = None
    variant: int = 0
    scale: int = 0


@dataclass(frozen=True)
class InstanceDesign:
    """The network is its `layers` and then a dense one. With a `side`, each input is a square image channel.

    The query has `clauses` assertions on outputs, each an `or` of `alternatives`, each an `and` of `comparisons`.
    `terms` is `bound` (an output against a number), `classes` (against another), `linear` (a sum over one tensor of
    each network), `mixed` (a sum over several), or `tie` (an alternative fails only by a strict bound).
    If `pinned`, outputs are bounded on both sides.

    A `partner` is a second network, which is `equal`, `isomorphic` or `unrelated`. It has a box of its own, or else it
    `shares_inputs`. The last layer's input may be `exposed`, as a `hidden` node or as an `output`.
    """

    seed: int = 0
    verdict: str = "sat"
    dense: str = "Gemm"
    opset: int = 13
    version: str = "1.0"
    element_type: str = "real"
    layers: tuple[LayerDesign, ...] = ()
    inputs: int = 1
    side: int = 0
    outputs: int = 1
    input_scale: int = 0
    output_scale: int = 0
    digits: int = 1
    radius: float = 0.5
    fixes_inputs: bool = False
    boxes: int = 1
    clauses: int = 1
    alternatives: int = 1
    comparisons: int = 1
    terms: str = "bound"
    pinned: bool = False
    strict: bool = False
    number_first: bool = False
    partner: str | None = None
    shares_inputs: bool = False
    exposed: str | None = None
    splits_input: bool = False

    @property
    def input_shape(self) -> tuple[int, ...]:
        """Without the batch."""
        return (self.inputs, self.side, self.side) if self.side else (self.inputs,)

    @property
    def has_equal_inputs(self) -> bool:
        return self.partner is not None and self.shares_inputs


@dataclass(frozen=True)
class Abilities:
    """What a tool says it supports. The defaults are the standard's table, in 1.0."""

    operators: Collection[str] = tuple(spec.table_operators())
    versions: Sequence[str] = ("1.0",)
    element_type: str = "real"
    opset: int = 13
    theories: Collection[str] = ("BND", "OUTC", "LIN")

    @staticmethod
    def asked(supports: Callable[[str], list[str]]) -> "Abilities":
        """From the lines of the standard's `supports`. Where it says nothing that we know, the default holds."""
        usual = Abilities()
        # An operator may be followed by the element types that it is limited to. Some tools add `* a remark`.
        lines = [words for line in supports("onnx-operators") if (words := line.partition("*")[0].split())]
        if not lines:
            return usual

        def names(capability: str) -> list[str]:
            return [line.split()[0].strip("<>") for line in supports(capability)]

        operators = [name for name, *types in lines if not types or {"real", "float32"} & set(types)]
        versions = names("vnnlib-versions") or ["1.0", "2.0"]
        types = names("onnx-element-types")
        opsets = [int(word) for word in names("onnx-opset-versions") if word.isdecimal()]
        theories: list[str] = []
        for family, ladder in THEORIES.items():
            # A theory includes those before it.
            claimed = [ladder.index(name) for name in names(f"{family}-theories") if name in ladder]
            theories += ladder[: max(claimed) + 1] if claimed else [name for name in ladder if name in usual.theories]
        return Abilities(
            operators or usual.operators,
            [version for version in ("1.0", "2.0") if min(versions) <= version <= max(versions)] or ["2.0"],
            "float32" if "float32" in types and "real" not in types else "real",
            min(max(usual.opset, min(opsets)), max(opsets)) if opsets else usual.opset,
            theories,
        )


def draw_design(seed: int, number: int, abilities: Abilities) -> InstanceDesign:
    """Instance `number` of the series that `seed` names."""
    drawer = _Drawer(np.random.default_rng([seed, number]), abilities)
    design = drawer.with_query(drawer.with_declarations(drawer.network()))
    # A tie decides only an `unsat`, and its bounds lie on a fixed grid.
    return replace(design, verdict="unsat", input_scale=0) if design.terms == "tie" else design


class _Drawer:
    def __init__(self, random: np.random.Generator, abilities: Abilities) -> None:
        self._random, self._abilities = random, abilities
        # Before opset 11, Clip has attributes where we give it inputs.
        self._operators = set(abilities.operators) - ({"Clip"} if abilities.opset < 11 else set())
        self._dense = [name for name in ("Gemm", "MatMul") if self._operators.issuperset(FLAT_LAYERS[name])]
        if not self._dense:
            raise error("bad-argument", "random instances need Gemm, or MatMul and Add, among the operators")

    def _one_of(self, options: Sequence[T]) -> T:
        return options[int(self._random.integers(len(options)))]

    def _chance(self, probability: float) -> bool:
        return bool(self._random.random() < probability)

    def _scale(self) -> int:
        return self._one_of((-3, -2, -1, 1, 2, 3, 4)) if self._chance(0.15) else 0

    def _activation(self) -> str | None:
        """Mostly ReLU, so that a tool which refuses the others is still tried."""
        if "Relu" in self._operators and self._chance(0.65):
            return "Relu"
        favoured = ("LeakyRelu", "Sigmoid", "Tanh")
        return self._one_of([None, *(n for n in (*PIECEWISE_LINEAR, *CURVED, *favoured) if n in self._operators)])

    def _layer(self, kind: str, width: int) -> LayerDesign:
        activation = self._activation()
        scale = 0 if activation in CURVED else self._scale()
        return LayerDesign(kind, width, activation, int(self._random.integers(VARIANTS)), scale)

    def network(self) -> InstanceDesign:
        design = InstanceDesign(
            seed=int(self._random.integers(1 << 31)),
            dense=self._one_of(self._dense),
            opset=self._abilities.opset,
            inputs=self._one_of(_INPUTS),
            outputs=self._one_of((1, 1, 2, 3, 5, 10, 20)),
            input_scale=self._scale(),
            output_scale=self._scale(),
            digits=self._one_of((2, 7, 7)),
        )
        depth = self._one_of((1, 1, 1, 2, 2, 2, 3, 4, 6, 9))
        widths = _WIDTHS if depth < 4 else _WIDTHS[1:8]
        kinds = [kind for kind, needed in FLAT_LAYERS.items() if self._operators.issuperset(needed)]
        layers = [self._layer(self._one_of([*self._dense * 4, *kinds]), self._one_of(widths)) for _ in range(depth)]
        image_kinds = [kind for kind in IMAGE_LAYERS if kind in self._operators]
        if {"Conv", "Flatten"} <= self._operators and self._chance(0.2):
            kinds = ["Conv", *(self._one_of(image_kinds) for _ in range(self._one_of((0, 1, 1, 2))))]
            layers = [*(self._layer(kind, self._one_of((1, 2, 4, 6))) for kind in kinds), *layers[: depth // 2][:1]]
            design = replace(design, inputs=self._one_of((1, 2, 3)), side=self._one_of((3, 4, 5, 7)))
        elif "Relu" in self._operators and self._chance(0.12):
            layers = [LayerDesign("needle", self._one_of(_WIDTHS[:6]))]
            design = replace(design, inputs=self._one_of((2, 3, 5)))
        return replace(design, layers=tuple(layers))

    def with_declarations(self, design: InstanceDesign) -> InstanceDesign:
        abilities, theories = self._abilities, self._abilities.theories
        design = replace(design, version=self._one_of(abilities.versions), element_type=abilities.element_type)
        if design.version == "1.0":
            return design
        partners = [partner for theory, partner in _PARTNERS.items() if theory in theories]
        exposures = [name for theory, name in (("H", "hidden"), ("MIO", "output")) if theory in theories]
        return replace(
            design,
            partner=self._one_of(partners) if partners and self._chance(0.25) else None,
            shares_inputs="LIN" in theories and self._chance(0.6),
            exposed=self._one_of(exposures) if exposures and self._chance(0.2) else None,
            splits_input="MIO" in theories and "Concat" in self._operators and self._chance(0.15),
        )

    def _terms(self, design: InstanceDesign) -> str:
        theories, terms = self._abilities.theories, ["bound"] * 3
        if "OUTC" in theories and design.outputs > 1 and not (design.partner or design.exposed):
            terms += ["classes"] * 2
        if design.version != "1.0":
            terms += ["tie"]
            if "LIN" in theories:
                terms += ["linear"] * (5 if design.partner else 2)
                terms += ["mixed"] if "MNC" in theories else []
        return self._one_of(terms)

    def with_query(self, design: InstanceDesign) -> InstanceDesign:
        area = max(design.side, 1) ** 2
        neurons = sum(layer.width * (area if layer.kind in IMAGE_LAYERS else 1) for layer in design.layers)
        neurons *= 2 if design.partner else 1
        widest = _MOST_DIFFICULTY / (neurons * (design.inputs * area) ** 0.5)
        return replace(
            design,
            verdict=self._one_of(("sat", "unsat")),
            radius=self._one_of([radius for radius in _RADII if radius <= widest][:3] or _RADII[-1:]),
            fixes_inputs=self._chance(0.15),
            boxes=self._one_of((2, 3, 5)) if self._chance(0.15) else 1,
            clauses=self._one_of((1, 1, 1, 2, 3)),
            alternatives=self._one_of((1, 1, 1, 2, 2, 3, 5, 12)),
            comparisons=self._one_of((1, 1, 2, 3)),
            terms=self._terms(design),
            pinned=self._chance(0.15),
            strict=design.version != "1.0" and self._chance(0.3),
            number_first=self._chance(0.2),
        )
