"""What changes when onnxruntime folds the constants around a product into one.

It turns `(x * w) * s` into `x * (w * s)`, a normalisation after a convolution into other weights, and the scalars on
both sides of a MatMul into one factor. That is exact over the reals. In floats the folded constant is rounded, and may
underflow or overflow where no value of the graph does. A chain is a run of linear nodes that may be folded so, and each
of its nodes allows for any order of the chain's multiplications.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import onnx

from vnnkit.model.attributes import attributes_with_defaults
from vnnkit.model.model import Model
from vnnkit.model.nodes import RESHAPES, NodeCall
from vnnkit.model.walk import varying
from vnnkit.verifier.lowering.builder import Builder, View
from vnnkit.verifier.network.rounding import Array

_PRODUCTS = ("Conv", "ConvTranspose", "Gemm", "MatMul")
_SCALINGS = ("Mul", "Div", "BatchNormalization")
_NEUTRAL = ("Add", "Sub", "Cast", "Dropout", "Transpose", *RESHAPES)
_STEPS_FOR_A_FACTOR = 3


class Folding(NamedTuple):
    """What a node adds to its own rounding: further steps, and the last two arguments of `Builder.rounded`."""

    steps: float
    growth: float
    magnification: float


NO_FOLDING = Folding(0.0, 1.0, 1.0)


@dataclass(eq=False)
class _Chain:
    """If `underflows`, a folded constant may, and then the chain's `inputs` multiply that error."""

    nodes: list[onnx.NodeProto] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    folding: Folding = NO_FOLDING
    underflows: bool = False


class Foldings:
    """The chains of one model. Ask about its nodes in the order of a walk."""

    def __init__(self, model: Model, examples: Mapping[str, Array], build: Builder) -> None:
        self._build = build
        self._chain_of: dict[str, _Chain] = {}
        self._input_sizes: dict[str, float] = {}
        if not any(map(_scales, model.proto.graph.node)):
            return
        moving = varying(model)
        for chain in _chains(model, moving):
            has_product = any(node.op_type in (*_PRODUCTS, "BatchNormalization") for node in chain.nodes)
            floats = [dtype for node in chain.nodes if (dtype := examples[node.output[0]].dtype).kind == "f"]
            if floats and has_product and any(map(_scales, chain.nodes)):
                narrowest = np.finfo(min(floats, key=lambda dtype: dtype.itemsize))
                chain.folding, chain.underflows = _folding(chain, model, examples, moving, narrowest)
                self._chain_of |= {node.output[0]: chain for node in chain.nodes}

    def of(self, call: NodeCall[View]) -> Folding:
        chain = self._chain_of.get(call.node.output[0])
        if chain is None or not chain.underflows:
            return chain.folding if chain else NO_FOLDING
        for name, operand in zip(call.node.input, call.operands, strict=True):
            if name in chain.inputs and operand is not None:
                self._input_sizes[name] = max(self._build.largest(operand), 1)
        inputs = math.prod(self._input_sizes.get(name, 1) for name in chain.inputs)
        return chain.folding._replace(magnification=chain.folding.magnification * inputs)


def _scales(node: onnx.NodeProto) -> bool:
    if node.op_type == "Gemm":
        return any(each.name in ("alpha", "beta") and each.f != 1 for each in node.attribute)
    return node.op_type in _SCALINGS


def _chains(model: Model, moving: set[str]) -> list[_Chain]:
    chain_of: dict[str, _Chain] = {}
    for node in model.proto.graph.node:
        operands = [name for name in node.input if name in moving]
        is_linear = len(operands) == 1 and node.op_type in (*_SCALINGS, *_NEUTRAL)
        if not operands or not (is_linear or node.op_type in _PRODUCTS):
            continue
        chain = next((chain_of[name] for name in operands if name in chain_of), _Chain())
        for name in operands:
            if name not in chain_of:
                chain.inputs.append(name)
            elif (other := chain_of[name]) is not chain:
                chain.nodes += other.nodes
                chain.inputs += other.inputs
                chain_of |= {each.output[0]: chain for each in other.nodes}
        chain.nodes.append(node)
        chain_of[node.output[0]] = chain
    return list(dict.fromkeys(chain_of.values()))


def _folding(
    chain: _Chain, model: Model, examples: Mapping[str, Array], moving: set[str], limits: np.finfo
) -> tuple[Folding, bool]:
    """`growth` and `shrinkage` bound every product of some of the chain's factors, from above and from below.

    Also says whether a folded constant may underflow. If one may overflow, the growth is infinite.
    """
    last_folded = max(at for at, node in enumerate(chain.nodes) if node.op_type in (*_PRODUCTS, *_SCALINGS))
    last_product = max((at for at, node in enumerate(chain.nodes) if node.op_type in _PRODUCTS), default=-1)
    steps, growth, shrinkage = 0.0, 1.0, 1.0
    least_weight, largest_constant = 1.0, 1.0
    for at, node in enumerate(chain.nodes[: last_folded + 1]):
        constants = [examples[name] for name in node.input if name and name not in moving]
        for factor in _factors(node, model, constants):
            least, most = _sizes(factor)
            steps, growth, shrinkage = steps + _STEPS_FOR_A_FACTOR, growth * most, shrinkage * least
            if at < last_product:
                # Without a small factor before it, the product is larger.
                growth /= least
        if node.op_type == "BatchNormalization":
            steps += _variance_steps(node, model, constants[-1], limits)
        for constant in constants if node.op_type not in ("Mul", "Div") else ():
            least, most = _sizes(constant)
            largest_constant = max(largest_constant, most)
            least_weight = min(least_weight, least) if node.op_type in _PRODUCTS else least_weight
    magnification = growth * largest_constant
    if not (magnification <= float(limits.max) and math.isfinite(steps)):
        return Folding(0.0, math.inf, 1.0), False
    return Folding(steps, growth, magnification), least_weight * shrinkage < float(limits.smallest_normal)


def _factors(node: onnx.NodeProto, model: Model, constants: list[Array]) -> Iterator[Array]:
    if node.op_type == "Mul":
        yield constants[0]
    elif node.op_type == "Div":
        yield 1 / constants[0].astype(np.float64)
    elif node.op_type == "Gemm":
        attributes = attributes_with_defaults(node, model.opset)
        yield from (np.array(attributes[name]) for name in ("alpha", "beta"))
    elif node.op_type == "BatchNormalization":
        yield constants[0]
        yield (constants[-1].astype(np.float64) + attributes_with_defaults(node, model.opset)["epsilon"]) ** -0.5


def _variance_steps(node: onnx.NodeProto, model: Model, variance: Array, limits: np.finfo) -> float:
    """Epsilon is rounded to the type, which matters where the variance is no larger."""
    epsilon = attributes_with_defaults(node, model.opset)["epsilon"]
    total = variance.astype(np.float64) + epsilon
    if not (total.min() > 2 * float(limits.smallest_subnormal) and total.max() < float(limits.max)):
        return math.inf
    return float((abs(epsilon) + 2 * float(limits.smallest_normal)) / total.min())


def _sizes(constant: Array) -> tuple[float, float]:
    """The least size of a nonzero entry and the largest, both taken together with 1."""
    sizes = np.abs(constant)
    return float(sizes.min(initial=1, where=sizes > 0)), float(sizes.max(initial=1))
