"""The answers to the standard's `supports` command, from the verifier's own tables."""

from vnnkit import spec
from vnnkit.query.analysis.theories import THEORIES

# Types whose arithmetic the verifier bounds. Any other type may still pass through a model unchanged.
ELEMENT_TYPES = ("real", "float16", "float32", "float64", "int32", "int64")
CAPABILITIES = (
    "onnx-opset-versions",
    "onnx-element-types",
    "onnx-operators",
    "vnnlib-versions",
    *(f"{name}-theories" for name in THEORIES),
    "optimised-disjunctive-reasoning",
    "serialise-assignments",
)


def supports() -> dict[str, list[str]]:
    """The lines that answer each option."""
    from vnnkit.verifier.lowering.network import CONSTANT_OPERATORS, OPERATORS, OPSETS

    answers = (
        map(str, OPSETS),
        ELEMENT_TYPES,
        sorted([*OPERATORS, *CONSTANT_OPERATORS]),
        (spec.versions()[0], spec.versions()[-1]),
        *THEORIES.values(),
        ["true"],
        ["true"],
    )
    return dict(zip(CAPABILITIES, map(list, answers), strict=True))
