"""Operators that combine many elements: products of matrices, windows, reductions and normalisations.

A sum of `n` products takes at most `n` roundings on the way to its result, in whatever order it is added up. A maximum
of many elements is a tournament of maxima of two.
"""

import math
from collections.abc import Callable

import numpy as np

from vnnkit.model.nodes import UnsupportedError
from vnnkit.verifier.lowering.builder import Value, View, exactly
from vnnkit.verifier.lowering.call import Call, Lower
from vnnkit.verifier.lowering.elementwise import ALLOWANCE, whole_quotient
from vnnkit.verifier.network import activations
from vnnkit.verifier.network.activations import SQUARE
from vnnkit.verifier.network.convolution import Convolution, Window
from vnnkit.verifier.network.operators import Dense, Operator, sparse_form
from vnnkit.verifier.network.rounding import Array

# A runtime may fold a normalisation into the weights before it, which takes a few more roundings.
_FUSION_STEPS = 8


def _swapped(value: Value) -> Value:
    axes = list(range(len(value.shape)))
    return value.transpose([*axes[:-2], axes[-1], axes[-2]])


def _matrix_product(call: Call, left: Value, right: Value) -> View:
    """Both have at least two axes."""
    build, inner = call.build, left.shape[-1]
    if isinstance(left, View) and isinstance(right, View):
        products = call.disturbed(build.product(left[..., None, :], _swapped(right)[..., None, :, :]), 1)
        return call.rounded(build.total(products), inner)
    if isinstance(right, View):
        result = _swapped(_matrix_product(call, _swapped(right), _swapped(left)))
        assert isinstance(result, View)
        return result
    rows = left if isinstance(left, View) else build.variable(left)
    stack = np.broadcast_shapes(left.shape[:-2], right.shape[:-2])
    rows = View(rows.node, np.broadcast_to(rows.index, (*stack, *left.shape[-2:])))
    operator = _by_matrix(right.swapaxes(-1, -2), rows.shape[:-1], not build.typed)
    result = build.apply(operator, rows, (*rows.shape[:-1], right.shape[-1]))
    return call.rounded(result, inner)


def _by_matrix(matrix: Array, stack: tuple[int, ...], is_real: bool) -> Operator:
    """A matrix, or a stack of them, applied to each of a stack of vectors.

    Zeros are dropped only over the reals: in floats, zero times infinity is NaN.
    """
    shape, blocks = matrix.shape[-2:], math.prod(stack)
    if matrix.size > math.prod(shape):
        matrices = np.broadcast_to(exactly(matrix)[..., None, :, :], (*stack, *shape))
        return Dense(np.ascontiguousarray(matrices.reshape(-1, *shape)), blocks)
    matrix = matrix.reshape(shape)
    sparse = sparse_form(matrix, blocks) if is_real and matrix.dtype.kind == "f" else None
    return sparse or Dense(np.ascontiguousarray(exactly(matrix)), blocks)


def _matmul(call: Call) -> View:
    left = call[0].reshape([1, -1]) if len(call[0].shape) == 1 else call[0]
    right = call[1].reshape([-1, 1]) if len(call[1].shape) == 1 else call[1]
    return _matrix_product(call, left, right).reshape(call.shape)


def _gemm(call: Call) -> View:
    left = _swapped(call[0]) if call.attribute("transA") else call[0]
    right = _swapped(call[1]) if call.attribute("transB") else call[1]
    terms: list[tuple[float, Value]] = [(call.attribute("alpha"), _matrix_product(call, left, right))]
    if call.given(2):
        terms.append((call.attribute("beta"), call[2]))
    return call.rounded(call.build.combine(*terms), 3)


def _window(call: Call, kernel: tuple[int, ...]) -> tuple[Window, tuple[int, ...]]:
    """The window, and the padding after each axis."""
    image, output, rank = call[0].shape[2:], call.shape[2:], len(kernel)
    strides, dilations, pads = call.sliding(kernel)
    if min(pads) < 0:
        raise UnsupportedError("negative padding")
    return Window(image, kernel, strides, dilations, tuple(pads[:rank]), output), tuple(pads[rank:])


def _conv(call: Call) -> View:
    weights, groups = exactly(call.constant(1)), call.attribute("group")
    window, _ = _window(call, weights.shape[2:])
    return convolved(call, Convolution(weights.reshape(groups, len(weights) // groups, -1), window, call.shape[0]))


def convolved(call: Call, operator: Operator) -> View:
    """The operator on the first operand, plus the third operand, if there is one, as a bias for each channel."""
    result = call.rounded(call.build.apply(operator, call[0], call.shape), operator.fan_in + _FUSION_STEPS)
    if not call.given(2):
        return result
    return call.rounded(call.build.combine((1, result), (1, call[2].reshape([-1] + [1] * (len(call.shape) - 2)))))


def _cells(call: Call) -> tuple[View, Array, Array]:
    """Along a last axis, the cells of each window; which lie in the image; and which in the image or its padding.

    A cell outside the image repeats one inside.
    """
    kernel = call[0].shape[2:] if call.node.op_type.startswith("Global") else tuple(call.attribute("kernel_shape"))
    window, after = _window(call, kernel)
    positions, padding = np.full(window.padded, -1), np.zeros(window.padded, bool)
    positions[window.inner] = np.arange(math.prod(window.image)).reshape(window.image)
    padding[tuple(slice(span.stop + pad) for span, pad in zip(window.inner, after, strict=True))] = True
    cells, padded = (np.stack([grid[tap] for tap in window.taps], axis=-1) for grid in (positions, padding))
    if (cells.max(axis=-1) < 0).any():
        raise UnsupportedError("a window that lies wholly in the padding")
    planes = call.view().reshape([*call.shape[:2], -1])
    return planes[:, :, np.where(cells < 0, cells.max(axis=-1, keepdims=True), cells)], cells >= 0, padded


def _average_pool(call: Call) -> View:
    cells, inside, padded = _cells(call)
    if call.attribute("count_include_pad") and not call.attribute("ceil_mode") and not padded.all():
        raise UnsupportedError("a kernel larger than the padded image, which only onnxruntime accepts")
    counts = (padded if call.attribute("count_include_pad") else inside).sum(axis=-1)
    return call.rounded(call.build.total(cells, inside, counts), cells.shape[-1] + 2)


def tournament(call: Call, value: View, winner: Callable[[View, View], View]) -> View:
    """Reduce the last axis in pairs."""
    while (count := value.shape[-1]) > 1:
        won, bye = winner(value[..., : count - 1 : 2], value[..., 1::2]), value[..., count - count % 2 :]
        positions = [
            np.arange(won.index.size).reshape(won.shape),
            won.index.size + np.arange(bye.index.size).reshape(bye.shape),
        ]
        value = call.build.pick([won, bye], np.concatenate(positions, axis=-1))
    return value[..., 0]


def _max_pool(call: Call) -> list[Value]:
    return [tournament(call, _cells(call)[0], call.build.maximum)]


def joined_last(value: View, axes: list[int]) -> View:
    """With those axes joined into the last."""
    others = [axis for axis in range(len(value.shape)) if axis not in axes]
    moved = value.transpose([*others, *axes])
    return moved.reshape([*moved.shape[: len(others)], -1])


def _reduce(call: Call) -> Value:
    kind = call.node.op_type
    if not (axes := call.reduced_axes()):
        return call[0]
    value = joined_last(call.view(), axes)
    if kind in ("ReduceMax", "ReduceMin"):
        winner = call.build.maximum if kind == "ReduceMax" else call.build.minimum
        return tournament(call, value, winner).reshape(call.shape)
    if kind == "ReduceMean" and call.dtype.kind != "f":
        total = call.rounded(call.build.total(value))
        return whole_quotient(call, total, np.array(value.shape[-1])).reshape(call.shape)
    total = call.build.total(value, divisor=value.shape[-1] if kind == "ReduceMean" else None)
    return call.rounded(total, value.shape[-1] + 1).reshape(call.shape)


def _batch_normalisation(call: Call) -> list[Value]:
    call.refuse_training()
    build, rank = call.build, len(call.shape)
    stored = (exactly(call.constant(place)) for place in range(1, 5))
    scale, shift, mean, variance = (each.reshape(*each.shape, *[1] * (rank - 1 - each.ndim)) for each in stored)
    factor = scale / np.sqrt(variance + call.attribute("epsilon"))
    scaled = build.combine((factor, call[0]), (-factor, mean), (1, shift))
    return [build.inexact(call.rounded(scaled, _FUSION_STEPS))]


def _local_response_normalisation(call: Call) -> View:
    build, size, channels = call.build, call.attribute("size"), call.shape[1]
    alpha, beta, bias = call.attribute("alpha"), call.attribute("beta"), call.attribute("bias")
    neighbours = np.arange(channels)[:, None] + np.arange(size) - (size - 1) // 2
    inside = ((neighbours >= 0) & (neighbours < channels))[:, None]
    squares = call.disturbed(build.activate(SQUARE, call[0]), 1).reshape([call.shape[0], channels, -1])
    windows = squares[:, np.clip(neighbours, 0, channels - 1)].transpose([0, 1, 3, 2])
    base = build.combine((1, build.total(windows, alpha * inside, size)), (1, np.array(bias)))
    # onnxruntime keeps a running sum along the channels, so the error of any of them may remain.
    # It also divides alpha by the size first, and that may underflow.
    largest = abs(bias) + (abs(alpha) + float(np.finfo(np.float32).smallest_normal)) * build.largest(squares)
    base = call.disturbed(base, size + 4, (2 * channels + size + 4) * largest)
    if beta == 0:
        return call.disturbed(call.view(), ALLOWANCE)
    factor = call.disturbed(base if beta == -1 else build.activate(activations.power(-beta), base), ALLOWANCE)
    return call.disturbed(build.product(call[0], factor.reshape(call.shape)), ALLOWANCE)


OPERATORS: dict[str, Lower] = {
    "AveragePool": _average_pool,
    "BatchNormalization": _batch_normalisation,
    "Conv": _conv,
    "Gemm": _gemm,
    "GlobalAveragePool": _average_pool,
    "GlobalMaxPool": _max_pool,
    "LRN": _local_response_normalisation,
    "MatMul": _matmul,
    "MaxPool": _max_pool,
    **dict.fromkeys(["ReduceMax", "ReduceMean", "ReduceMin", "ReduceSum"], _reduce),
}
