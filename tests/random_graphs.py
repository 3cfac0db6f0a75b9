"""Short random graphs over all operators and types, with extreme constants and inputs.

To add an operator, add a line to `STEPS`: a function of the `Graph` so far and its last tensor, which adds nodes and
returns the new last tensor. It may ignore types: a graph that ONNX or onnxruntime refuses is drawn again.
"""

import math
from typing import NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

FLOATS = [np.dtype(name) for name in ("float16", "float32", "float64")]
TYPES = [*FLOATS, np.dtype("int32"), np.dtype("int64")]
BOOL = np.dtype(bool)
# The long row reaches the vector loops of kernels, but takes longer.
SHAPES = [(1,), (2,), (3,), (1, 4), (2, 2), (2, 1, 3), (1, 1, 1, 1), (1, 2, 1, 2)] * 3 + [(1, 1, 3, 3), (1, 17)]
_MOST_ELEMENTS = 100


class InvalidGraphError(Exception):
    pass


class Tensor(NamedTuple):
    name: str
    shape: tuple
    dtype: np.dtype

    @property
    def size(self):
        return math.prod(self.shape)


def _onnx_type(dtype):
    return helper.np_dtype_to_tensor_dtype(np.dtype(dtype))


class Graph:
    """`wildness` is the share of numbers that are extreme."""

    def __init__(self, random):
        self.random, self.nodes, self.weights = random, [], {}
        self.opset, self.wildness = self.choose([9, 11, 13, 13, 17, 17, 18, 20, 20, 21]), self.choose([0, 0.1, 0.4, 1])
        self.input = Tensor("X", self.choose(SHAPES), self.choose([*TYPES, *FLOATS, FLOATS[1]]))
        self.tensors = [self.input]

    def choose(self, options):
        return options[self.random.integers(len(options))]

    def chance(self, share=0.5):
        return self.random.random() < share

    def numbers(self, shape, dtype):
        """Finite ones. They often share one scale, so that they cancel."""
        random, dtype = self.random, np.dtype(dtype)
        if dtype == BOOL:
            return np.asarray(random.random(shape) < 0.5)
        if dtype.kind != "f":
            ends = np.iinfo(dtype)
            edges = [ends.min, ends.min + 1, ends.max, ends.max // 2, math.isqrt(ends.max) + 1, 2**24 + 1, -49, 49, 0]
            is_wild = random.random(shape) < self.wildness / 2
            return np.where(is_wild, random.choice(edges, shape), random.integers(-9, 10, shape)).astype(dtype)
        ends = np.finfo(dtype)
        largest, normal, least = float(ends.max), float(ends.smallest_normal), float(ends.smallest_subnormal)
        edges = [0, 0, 1, 2, 0.5, 0.1, largest, largest / 1.9, largest**0.5, normal, normal**0.5, least, 3 * least]
        edges += [1 + float(ends.eps), 1 / float(ends.eps), math.log(largest), 20]
        exponents = random.uniform(math.log2(least), math.log2(largest) - 1, () if self.chance() else shape)
        scattered = 2.0**exponents * random.uniform(1, 1.9, shape)
        wild = np.where(random.random(shape) < self.choose([0, 0.5, 1]), random.choice(edges, shape), scattered)
        is_wild = random.random(() if self.chance() else shape) < self.wildness
        return np.where(is_wild, wild * random.choice([-1, 1], shape), random.normal(size=shape)).astype(dtype)

    def number(self):
        """For a float attribute."""
        return float(self.numbers((), np.float32))

    def store(self, value, dtype=np.int64):
        name, array = f"W{len(self.weights)}", np.asarray(value, dtype)
        self.weights[name] = numpy_helper.from_array(array, name)
        return Tensor(name, array.shape, array.dtype)

    def constant(self, shape, dtype, infinite=0.0):
        """`infinite` is the chance that some entries are."""
        values = self.numbers(shape, dtype)
        if dtype.kind == "f" and self.chance(infinite):
            values = np.where(self.random.random(shape) < 0.4, self.choose([-np.inf, -np.inf, np.inf]), values)
        return self.store(values, dtype)

    def operand(self, like):
        """A second operand: a constant that broadcasts to `like`, or an earlier tensor."""
        if self.chance(0.4):
            return self.choose([each for each in self.tensors if each[1:] == like[1:]] or [like])
        shape = self.choose([(), like.shape, tuple(size if axis == 1 else 1 for axis, size in enumerate(like.shape))])
        return self.constant(shape, like.dtype, infinite=self.wildness / 10)

    def node(self, kind, *operands, results=1, **attributes):
        """One of its results. An operand or attribute that is None is left out."""
        names = [f"T{len(self.nodes)}_{at}" for at in range(results)]
        inputs = [each.name if each else "" for each in operands]
        while inputs and not inputs[-1]:
            inputs.pop()
        node = helper.make_node(kind, inputs, names, **attributes)
        types = {t.name: helper.make_tensor_type_proto(_onnx_type(t.dtype), t.shape) for t in operands if t}
        try:
            schema = onnx.defs.get_schema(kind, self.opset)
            inferred = onnx.shape_inference.infer_node_outputs(schema, node, types, self.weights, None, self._opsets())
            found = inferred[name := self.choose(names)].tensor_type
        except (onnx.defs.SchemaError, onnx.checker.ValidationError, onnx.shape_inference.InferenceError, KeyError):
            raise InvalidGraphError from None
        shape = tuple(axis.dim_value for axis in found.shape.dim)
        if not found.HasField("shape") or min(shape, default=1) < 1 or math.prod(shape) > _MOST_ELEMENTS:
            raise InvalidGraphError
        self.nodes.append(node)
        self.tensors.append(Tensor(name, shape, helper.tensor_dtype_to_np_dtype(found.elem_type)))
        return self.tensors[-1]

    def reshaped(self, x, shape):
        return x if x.shape == tuple(shape) else self.node("Reshape", x, self.store(shape))

    def of_rank(self, x, rank):
        """With axes of size 1 put in front, or the first axes joined."""
        padded = (1,) * rank + x.shape
        return self.reshaped(x, (math.prod(padded[: len(padded) - rank + 1]), *padded[len(padded) - rank + 1 :]))

    def axis(self, x):
        return int(self.random.integers(-len(x.shape), max(len(x.shape), 1)))

    def cast(self, x, dtype):
        return x if x.dtype == dtype else self.node("Cast", x, to=_onnx_type(dtype))

    def _opsets(self):
        others = {node.domain for node in self.nodes} - {""}
        return [helper.make_opsetid("", self.opset), *(helper.make_opsetid(domain, 1) for domain in others)]

    def model(self, output):
        ports = ([helper.make_tensor_value_info(t.name, _onnx_type(t.dtype), t.shape)] for t in (self.input, output))
        graph = helper.make_graph(self.nodes, "random", *ports, list(self.weights.values()))
        return helper.make_model(graph, ir_version=9, opset_imports=self._opsets())


def plain(kind, *floats):
    """An operator of one operand, with some of these float attributes."""
    return lambda g, x: g.node(kind, x, **{name: g.number() for name in floats if g.chance(0.7)})


def binary(kind, most=2):
    def step(g, x):
        operands = [x, *(g.operand(x) for _ in range(g.random.integers(1, most)))]
        return g.node(kind, *(operands if g.chance(0.7) else operands[::-1]))

    return step


def _parametric_relu(g, x):
    """ONNX forbids a slope that is wider than the data, but its shape inference lets one pass."""
    result = binary("PRelu")(g, x)
    if np.broadcast_shapes(x.shape, result.shape) != result.shape:
        raise InvalidGraphError
    return result


def _condition(g, x):
    return x if x.dtype == BOOL else binary(g.choose(["Greater", "Less", "Equal"]))(g, x)


def _where(g, x):
    condition = _condition(g, x) if g.chance(0.8) else g.constant(x.shape, BOOL)
    return g.node("Where", condition, *[x, g.operand(x)][:: g.choose([1, -1])])


def _power(g, x):
    if g.chance(0.3):
        return binary("Pow")(g, x)
    return g.node("Pow", x, g.store(g.random.choice([0, 1, 2, 2, 3, -1, 0.5, -2], g.choose([(), x.shape])), x.dtype))


def _clip(g, x):
    if g.opset < 11:
        return plain("Clip", "min", "max")(g, x)
    varying = [each for each in g.tensors if each[1:] == ((), x.dtype)]
    return g.node("Clip", x, *(g.choose([None, *[g.constant((), x.dtype, 0.1)] * 3, *varying]) for _ in range(2)))


def _matmul(g, x):
    x = x if x.shape else g.of_rank(x, 1)
    if g.chance(0.2):
        x = g.of_rank(x, 2)
        return g.node("MatMul", x, g.node("Transpose", g.operand(x) if g.chance() else x))
    if g.chance(0.3):
        return g.node("MatMul", g.constant((g.choose([1, 2]), x.shape[-2:][0]), x.dtype), x)
    return g.node("MatMul", x, g.constant((x.shape[-1], g.choose([1, 2, 3])), x.dtype))


def _gemm(g, x):
    x, width, turned = g.of_rank(x, 2), g.choose([1, 2, 3]), {name: g.choose([0, 1]) for name in ("transA", "transB")}
    weights = g.constant((x.shape[1 - turned["transA"]], width)[:: -1 if turned["transB"] else 1], x.dtype)
    factors = {name: g.number() for name in ("alpha", "beta") if g.chance()}
    return g.node("Gemm", x, weights, g.constant((width,), x.dtype) if g.chance(0.7) else None, **turned, **factors)


def _window(g, dilates=True):
    def pair(*options):
        return [g.choose(options), g.choose(options)]

    window = {"kernel_shape": pair(1, 1, 2, 3), "strides": pair(1, 1, 2, 3)}
    if g.chance(0.3):
        return window | {"auto_pad": g.choose(["SAME_UPPER", "SAME_LOWER", "VALID"])}
    pads = [int(g.random.integers(size)) for size in window["kernel_shape"] * 2]
    return window | {"pads": pads, "dilations": pair(1, 2) if dilates and g.chance(0.3) else None}


def _convolution(kind):
    def step(g, x):
        x, window, filters = g.of_rank(x, 4), _window(g), g.choose([1, 2])
        groups = g.choose([1, x.shape[1]])
        sizes = (groups * filters, x.shape[1] // groups) if kind == "Conv" else (x.shape[1], filters)
        bias = g.constant((groups * filters,), x.dtype) if g.chance() else None
        return g.node(kind, x, g.constant((*sizes, *window["kernel_shape"]), x.dtype), bias, group=groups, **window)

    return step


def _pool(kind, *flags):
    def step(g, x):
        settings = {flag: 1 for flag in flags if g.chance(0.3)}
        return g.node(kind, g.of_rank(x, 4), **_window(g, dilates=g.opset >= 19), **settings)

    return step


def reduction(kind):
    def step(g, x):
        axes, keep = [g.axis(x)] if g.chance(0.7) else None, g.choose([0, 1])
        if axes and g.opset >= (13 if kind == "ReduceSum" else 18):
            return g.node(kind, x, g.store(axes), keepdims=keep)
        return g.node(kind, x, axes=axes, keepdims=keep)

    return step


def _batch_normalisation(g, x):
    x = x if len(x.shape) > 1 else g.of_rank(x, 2)
    scale, shift, mean = (g.constant(x.shape[1:2], x.dtype) for _ in range(3))
    variance = g.store(np.abs(g.numbers(x.shape[1:2], x.dtype)), x.dtype)
    epsilon = abs(g.number()) if g.chance(0.3) else None
    return g.node("BatchNormalization", x, scale, shift, mean, variance, epsilon=epsilon)


def _layer_normalisation(g, x):
    shape = x.shape[(axis := g.axis(x)) :]
    shift, epsilon = g.constant(shape, x.dtype) if g.chance() else None, abs(g.number()) if g.chance(0.3) else None
    return g.node("LayerNormalization", x, g.constant(shape, x.dtype), shift, axis=axis, epsilon=epsilon)


def _lrn(g, x):
    factors = {name: abs(g.number()) for name in ("alpha", "beta", "bias") if g.chance()}
    return g.node("LRN", g.of_rank(x, 4), size=g.choose([1, 3]), **factors)


def _pad(g, x):
    pads, mode = g.random.integers(0, 2, 2 * len(x.shape)), g.choose(["constant", "edge", "reflect"])
    if g.opset < 11:
        return g.node("Pad", x, pads=pads.tolist() or None, mode=mode, value=g.number())
    return g.node("Pad", x, g.store(pads), g.constant((), x.dtype, 0.1) if g.chance() else None, mode=mode)


def _with_axes(kind):
    return lambda g, x: g.node(kind, x, g.store([0])) if g.opset >= 13 else g.node(kind, x, axes=[0])


def _recurrent(kind, gates):
    def step(g, x):
        x, hidden, direction = g.of_rank(x, 3), g.choose([1, 2]), g.choose(["forward", "reverse", "bidirectional"])
        ways = 2 if direction == "bidirectional" else 1
        weights = [g.constant((ways, gates * hidden, size), x.dtype) for size in (x.shape[-1], hidden)]
        bias = g.constant((ways, 2 * gates * hidden), x.dtype) if g.chance() else None
        settings = {"clip": abs(g.number()) or None} if g.chance(0.2) else {}
        settings |= {"linear_before_reset": g.choose([0, 1])} if kind == "GRU" else {}
        return g.node(kind, x, *weights, bias, results=2, hidden_size=hidden, direction=direction, **settings)

    return step


def _normalisation(kind):
    def step(g, x):
        x = x if len(x.shape) > 2 else g.of_rank(x, 3)
        settings = {"num_groups": g.choose([1, x.shape[1]])} if kind == "GroupNormalization" else {}
        settings |= {"epsilon": abs(g.number())} if g.chance(0.3) else {}
        return g.node(kind, x, *(g.constant(x.shape[1:2], x.dtype) for _ in range(2)), **settings)

    return step


def _position(kind):
    def step(g, x):
        last = g.choose([0, 1]) if g.opset >= 12 else None
        return g.node(kind, x, axis=g.axis(x), keepdims=g.choose([0, 1]), select_last_index=last)

    return step


def _einsum(g, x):
    x = g.of_rank(x, 2)
    equation, *others = g.choose([("ij->j",), ("ij,ij->i", x), ("ij,kj->ik", g.constant((2, x.shape[1]), x.dtype))])
    return g.node("Einsum", x, *others, equation=equation)


def _resize(g, x):
    scales, mode = g.store([1, 1, g.choose([1, 2, 1.5]), g.choose([2, 3])], np.float32), g.choose(["nearest", "linear"])
    coordinates = g.choose(["half_pixel", "asymmetric", "align_corners"])
    return g.node("Resize", g.of_rank(x, 4), None, scales, mode=mode, coordinate_transformation_mode=coordinates)


def _scatter(kind):
    return lambda g, x: g.node(kind, x := g.reshaped(x, (x.size,)), g.store([-1]), g.constant((1,), x.dtype, 0.1))


def _classical(kind, *lists):
    """Shapes are not inferred in this domain."""

    def step(g, x):
        x = g.of_rank(x, 2)
        settings = {name: g.numbers(x.shape[1:], np.float32).tolist() for name in lists}
        name, shape = f"T{len(g.nodes)}_0", x.shape if kind == "Scaler" else (x.shape[0], 1)
        g.nodes.append(helper.make_node(kind, [x.name], [name], domain="ai.onnx.ml", **settings))
        g.tensors.append(Tensor(name, shape, FLOATS[1]))
        return g.tensors[-1]

    return step


def _masked_softmax(g, x):
    lowest = g.choose([-np.inf, np.finfo(x.dtype).min, -1e4]) if x.dtype.kind == "f" else -9
    is_masked = g.random.random(x.shape) < 0.4
    if g.chance():
        return g.node("Softmax", g.node("Add", x, g.store(np.where(is_masked, lowest, 0), x.dtype)))
    return g.node("Softmax", g.node("Where", g.store(is_masked, bool), g.store(lowest, x.dtype), x))


def _scaled_product(g, x):
    """onnxruntime folds the constants around a product into one."""
    for _ in range(g.choose([0, 0, 1])):
        x = g.node(g.choose(["Mul", "Div"]), x, g.constant((), x.dtype))
    x = STEPS[g.choose(["Conv", "MatMul", "Gemm"])](g, x)
    for kind in g.random.choice(["Mul", "Mul", "Div", "Add", "BatchNormalization"], g.choose([1, 2, 3])):
        x = STEPS[kind](g, x) if kind == "BatchNormalization" else g.node(kind, x, g.constant((), x.dtype))
    return x


def _spelled_layer_normalisation(g, x):
    """onnxruntime replaces these nodes by one kernel. On a scalar, which has no last axis, that kills the process."""
    if not x.shape:
        raise InvalidGraphError

    def mean(value):
        return g.node("ReduceMean", value, g.store([-1])) if g.opset >= 18 else g.node("ReduceMean", value, axes=[-1])

    centred = g.node("Sub", x, mean(x)) if g.chance(0.8) else x
    variance = g.node("Add", mean(g.node("Pow", centred, g.store(2, x.dtype))), g.store(1e-5, x.dtype))
    scaled = g.node("Mul", g.node("Div", centred, g.node("Sqrt", variance)), g.constant(x.shape[-1:], x.dtype))
    return g.node("Add", scaled, g.constant(x.shape[-1:], x.dtype))


def _spelled_gelu(g, x):
    """onnxruntime replaces these nodes by one kernel, even if their constants are only near its own."""
    root, one, half = (g.store(value * (1 + g.choose([0, 0, 6e-6])), x.dtype) for value in (2**0.5, 1, 0.5))
    gate = g.node("Add", g.node("Erf", g.node("Div", x, root)), one)
    return g.node("Mul", g.node("Mul", x, gate), half)


def _computed_constant(g, x):
    first, second = g.constant(x.shape, x.dtype), g.constant((), x.dtype)
    return g.node(g.choose(["Add", "Mul", "Sub"]), x, g.node(g.choose(["Add", "Mul"]), first, second))


def _varying_gather(g, x):
    """At the position of an extreme, so that every input gives a valid one."""
    x = x if x.shape else g.of_rank(x, 1)
    axis = g.axis(x)
    data = g.choose([x, g.constant(x.shape, g.choose(TYPES), 0.1)])
    return g.node("Gather", data, g.node("ArgMax", x, axis=axis), axis=axis)


STEPS = {
    **{kind: plain(kind) for kind in ("Abs", "Neg", "Relu", "Sigmoid", "Tanh", "Softplus", "Exp", "Log", "Sqrt")},
    **{kind: plain(kind) for kind in ("Reciprocal", "Identity", "Dropout", "Transpose", "Flatten")},
    **{kind: plain(kind) for kind in ("Sin", "Cos", "Erf", "Floor", "Ceil", "Round", "Sign", "HardSwish")},
    **{kind: plain(kind, "alpha") for kind in ("Elu", "Celu", "LeakyRelu")},
    **{kind: binary(kind) for kind in ("Add", "Sub", "Mul", "Div")},
    "PRelu": _parametric_relu,
    **{kind: binary(kind) for kind in ("Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual")},
    **{kind: binary(kind, most=3) for kind in ("Max", "Min", "Sum")},
    **{kind: reduction(kind) for kind in ("ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum")},
    **{kind: reduction(kind) for kind in ("ReduceL1", "ReduceL2", "ReduceLogSum", "ReduceSumSquare")},
    **{kind: plain(kind) for kind in ("Asinh", "Atan", "Cosh", "Sinh", "Tan", "Mish", "Softsign")},
    **{kind: _position(kind) for kind in ("ArgMax", "ArgMin")},
    **{kind: _recurrent(kind, gates) for kind, gates in (("RNN", 1), ("GRU", 3), ("LSTM", 4))},
    **{kind: _normalisation(kind) for kind in ("GroupNormalization", "InstanceNormalization")},
    **{kind: _scatter(kind) for kind in ("Scatter", "ScatterElements")},
    "CumSum": lambda g, x: g.node(
        "CumSum", x, g.store(g.axis(x)), exclusive=g.choose([0, 1]), reverse=g.choose([0, 1])
    ),
    "Einsum": _einsum,
    "Hardmax": lambda g, x: g.node("Hardmax", x, axis=g.axis(x)),
    "LinearRegressor": _classical("LinearRegressor", "coefficients"),
    "Mean": binary("Mean", most=3),
    "OneHot": lambda g, x: g.node("OneHot", x, g.store(3), g.constant((2,), g.choose(TYPES))),
    "Scaler": _classical("Scaler", "offset", "scale"),
    "ScatterND": lambda g, x: g.node("ScatterND", x, g.store([[0]]), g.constant((1, *x.shape[1:]), x.dtype, 0.1)),
    "ThresholdedRelu": plain("ThresholdedRelu", "alpha"),
    "Trilu": lambda g, x: g.node("Trilu", g.of_rank(x, 2), upper=g.choose([0, 1])),
    "Xor": lambda g, x: g.node("Xor", _condition(g, x), _condition(g, x)),
    "And": lambda g, x: g.node("And", _condition(g, x), _condition(g, x)),
    "AveragePool": _pool("AveragePool", "ceil_mode", "count_include_pad"),
    "BatchNormalization": _batch_normalisation,
    "Cast": lambda g, x: g.cast(x, g.choose([*TYPES, BOOL])),
    "CastLike": lambda g, x: g.node("CastLike", x, g.constant((), g.choose(TYPES))),
    "Clip": _clip,
    "Concat": lambda g, x: g.node("Concat", x, g.choose([x, g.constant(x.shape, x.dtype, 0.1)]), axis=g.axis(x)),
    "Conv": _convolution("Conv"),
    "ConvTranspose": _convolution("ConvTranspose"),
    "DepthToSpace": lambda g, x: g.node("DepthToSpace", g.reshaped(x, (1, 4, 1, x.size // 4)), blocksize=2),
    "Expand": lambda g, x: g.node("Expand", x, g.store([2, *x.shape])),
    "Gather": lambda g, x: g.node("Gather", x, g.store(g.choose([0, [-1, 0]])), axis=g.axis(x)),
    "GatherElements": lambda g, x: g.node("GatherElements", x, g.store(np.full(x.shape, -1)), axis=g.axis(x)),
    "GatherND": lambda g, x: g.node("GatherND", x, g.store([[0], [-1]])),
    "Gelu": lambda g, x: g.node("Gelu", x, approximate=g.choose(["none", "tanh"])),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda g, x: g.node("GlobalAveragePool", g.of_rank(x, 4)),
    "GlobalMaxPool": lambda g, x: g.node("GlobalMaxPool", g.of_rank(x, 4)),
    "HardSigmoid": plain("HardSigmoid", "alpha", "beta"),
    "LRN": _lrn,
    "LayerNormalization": _layer_normalisation,
    "LogSoftmax": lambda g, x: g.node("LogSoftmax", x, axis=g.axis(x)),
    "MatMul": _matmul,
    "MaxPool": _pool("MaxPool", "ceil_mode"),
    "Not": lambda g, x: g.node("Not", _condition(g, x)),
    "Or": lambda g, x: g.node("Or", _condition(g, x), _condition(g, x)),
    "Pad": _pad,
    "Pow": _power,
    "Reshape": lambda g, x: g.node("Reshape", x, g.store([-1])),
    "Resize": _resize,
    "Selu": plain("Selu", "alpha", "gamma"),
    "Shape": lambda g, x: g.node("Mul", x, g.cast(g.node("Shape", g.of_rank(x, 1)), x.dtype)),
    "Size": lambda g, x: g.node("Add", x, g.cast(g.node("Size", x), x.dtype)),
    "Slice": lambda g, x: g.node("Slice", x, *map(g.store, ([-1], [-9], [g.axis(x)], [g.choose([-1, -2])]))),
    "Softmax": lambda g, x: g.node("Softmax", x, axis=g.axis(x)),
    "SpaceToDepth": lambda g, x: g.node("SpaceToDepth", g.reshaped(x, (1, x.size // 4, 2, 2)), blocksize=2),
    "Split": lambda g, x: g.node("Split", x, results=2, axis=g.axis(x), num_outputs=2 if g.opset >= 18 else None),
    "Squeeze": _with_axes("Squeeze"),
    "Tile": lambda g, x: g.node("Tile", x, g.store(g.random.integers(1, 3, len(x.shape)))),
    "Unsqueeze": _with_axes("Unsqueeze"),
    "Upsample": lambda g, x: g.node("Upsample", g.of_rank(x, 4), g.store([1, 1, 1, 2], np.float32)),
    "Where": _where,
    "varying Gather": _varying_gather,
    "computed constant": _computed_constant,
    "masked softmax": _masked_softmax,
    "scaled product": _scaled_product,
    "spelled Gelu": _spelled_gelu,
    "spelled LayerNormalization": _spelled_layer_normalisation,
}
# Most faults lie where operators meet, and most of all around these.
_FREQUENT = ["Add", "Mul", "Div", "Cast", "Max", "Where", "Less", "scaled product"]
_KINDS = [*STEPS, *_FREQUENT * 3]


def draw(random, first=None):
    """A graph and its output. `first` names a step that it must begin with. Raises `InvalidGraphError`."""
    graph = Graph(random)
    last = graph.input
    for place in range(random.integers(1, 5)):
        last = STEPS[first if first and not place else graph.choose(_KINDS)](graph, last)
    last = graph.cast(last, graph.choose(TYPES)) if last.dtype not in TYPES else last
    return graph, graph.node("Identity", last) if last is graph.input else last
