"""The answers to the standard's `supports` command, from the verifier's tables and the installed onnxruntime."""

from vnnkit import spec
from vnnkit.query.analysis.theories import THEORIES

# A bare operator name claims every type listed here. Queries in float64, int32 and int64 are verified as soundly, but
# onnxruntime lacks many operators in those types, so they are not claimed.
ELEMENT_TYPES = ("real", "float16", "float32")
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
    from vnnkit.model.runtime import newest_opset, runnable
    from vnnkit.verifier.lowering.network import CONSTANT_OPERATORS, OPERATORS, OPSETS

    answers = (
        map(str, (OPSETS[0], newest_opset(OPSETS[1]))),
        ELEMENT_TYPES,
        sorted(runnable([*OPERATORS, *CONSTANT_OPERATORS])),
        (spec.versions()[0], spec.versions()[-1]),
        *THEORIES.values(),
        ["true"],
        ["true"],
    )
    return dict(zip(CAPABILITIES, map(list, answers), strict=True))
