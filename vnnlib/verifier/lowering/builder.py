"""Tensors as views of the engine's nodes, and the few operations that all operators are made of."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vnnkit.model.nodes import UnsupportedError
from vnnkit.verifier.network.activations import RELU, SQUARE, Activation
from vnnkit.verifier.network.graph import SILENT, Affine, Node, Noise, Product, Range, Unary, ancestors, input_range
from vnnkit.verifier.network.operators import Gather, Operator
from vnnkit.verifier.network.rounding import EPSILON, Array

_LARGEST_EXACT_INTEGER = 2.0**53


@dataclass(frozen=True, eq=False)
class View:
    """A tensor whose elements are those of a node, at `index`."""

    node: Node
    index: Array

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self.index.shape)

    @property
    def is_whole(self) -> bool:
        return self.index.size == self.node.size and bool((self.index.ravel() == np.arange(self.node.size)).all())

    def __getitem__(self, key: Any) -> View:
        return View(self.node, np.asarray(self.index[key]))

    def reshape(self, shape: Sequence[int]) -> View:
        return View(self.node, self.index.reshape(shape))

    def transpose(self, axes: Sequence[int]) -> View:
        return View(self.node, self.index.transpose(axes))


Value = View | Array


def whole(node: Node, shape: Sequence[int]) -> View:
    return View(node, np.arange(node.size).reshape(shape))


def rounding(dtype: np.dtype[Any], steps: float, absolute: float = 0.0) -> Noise:
    """The error of that many roundings in a row, plus `absolute` times the error of one rounding of 1."""
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        unit, underflow = float(limits.eps) / 2, steps * float(limits.smallest_subnormal)
        return Noise(math.expm1(min(steps * math.log1p(unit), 100)), absolute * unit + underflow, float(limits.max))
    if dtype.kind != "i":
        raise UnsupportedError(f"arithmetic in {dtype}")
    return Noise(ceiling=min(float(np.iinfo(dtype).max), _LARGEST_EXACT_INTEGER))


class Builder:
    """Operations are exact; `rounded` adds the model's rounding, which counts in proofs only if `typed`.

    The graph computes the same function everywhere, but is easiest to bound within `lower` and `upper`.
    `orders` has, for a node whose elements are ordered as those of a simpler one, that one and a group for each
    element: only elements of one group may be compared.
    """

    def __init__(self, lower: Array, upper: Array, typed: bool) -> None:
        self.typed = typed
        self.input = Node(len(lower))
        self.orders: dict[Node, tuple[View, Array]] = {}
        self._ranges: dict[Node, Range] = {self.input: input_range(lower, upper)}
        self._steps: dict[Node, float] = {}

    def bounds(self, value: View) -> tuple[Array, Array]:
        for node in ancestors([value.node]):
            if node not in self._ranges:
                self._ranges[node] = node.range(self._ranges)
        own = self._ranges[value.node]
        return own.lower[value.index, 0], own.upper[value.index, 0]

    def variable(self, value: Value) -> View:
        """The value as the whole of a node."""
        return value if isinstance(value, View) and value.is_whole else self.combine((1, value))

    def combine(self, *terms: tuple[Array | float, Value], divisor: Array | float | None = None) -> View:
        """The sum of `factor * value`, with broadcasting. The factor of a constant must multiply it exactly."""
        shape = np.broadcast_shapes(
            () if divisor is None else np.shape(divisor), *(s for f, v in terms for s in (np.shape(f), v.shape))
        )

        def column(array: Array | float) -> Array:
            return np.broadcast_to(np.asarray(array, np.float64), shape).reshape(-1, 1)

        size, divisors = math.prod(shape), None if divisor is None else column(divisor)
        bias, parts = np.zeros((size, 1)), []
        for factor, value in terms:
            if not isinstance(value, View):
                constant = column(factor) * column(exactly(value))
                if divisors is None and not (bias * constant != 0).any() and np.isin(factor, (-1, 0, 1)).all():
                    bias = bias + constant
                    continue
                value = whole(Affine(value.size, (), exactly(value).reshape(-1, 1)), value.shape)
            index = np.broadcast_to(value.index, shape).reshape(-1, 1)
            parts.append((value.node, Gather(index, column(factor), value.node.size, divisors)))
        if len(parts) == 1 and (joined := self._with_bias(*parts[0], bias)):
            return whole(joined, shape)
        return whole(Affine(size, tuple(parts), bias), shape)

    def _with_bias(self, node: Node, gather: Gather, bias: Array) -> Node | None:
        """A product and the bias after it, as one node."""
        plain = (
            isinstance(node, Affine)
            and not node.bias.any()
            and (node in self._steps or node.jitter == node.noise == SILENT)
        )
        if (
            not plain
            or gather.divisor is not None
            or (gather.scale != 1).any()
            or not View(node, gather.index).is_whole
        ):
            return None
        joined = replace(node, bias=bias)  # type: ignore[call-arg]
        if node in self._steps:
            self._steps[joined] = self._steps[node]
        return joined

    def apply(self, operator: Operator, value: Value, shape: Sequence[int]) -> View:
        size = math.prod(shape)
        return whole(Affine(size, ((self.variable(value).node, operator),), np.zeros((size, 1))), shape)

    def total(self, value: View, factors: Array | float = 1.0, divisor: Array | float | None = None) -> View:
        """The sum of `factors * value` along the last axis."""
        shape, size = value.shape[:-1], math.prod(value.shape[:-1])
        scale = np.broadcast_to(np.asarray(factors, np.float64), value.shape).reshape(size, value.shape[-1])
        divisors = None if divisor is None else np.broadcast_to(np.asarray(divisor, np.float64), shape).reshape(-1, 1)
        gather = Gather(value.index.reshape(scale.shape), scale, value.node.size, divisors)
        return whole(Affine(size, ((value.node, gather),), np.zeros((size, 1))), shape)

    def pick(self, pool: Sequence[Value], positions: Array) -> View:
        """Elements by their position in the pool, flattened and joined."""
        terms, start = [], 0
        for value in pool:
            flat = value.reshape([-1])
            inside = (positions >= start) & (positions < start + flat.shape[0])
            if inside.any() and isinstance(flat, View) and inside.all():
                return flat[positions - start]
            if inside.any():
                chosen = flat[np.where(inside, positions - start, 0)]
                terms.append((inside, chosen if isinstance(chosen, View) else np.where(inside, chosen, 0)))
            start += flat.shape[0]
        return self.combine(*terms, (1, np.zeros(positions.shape)))

    def join(self, values: Sequence[Value]) -> View:
        return self.pick(values, np.arange(sum(math.prod(value.shape) for value in values)))

    def activate(self, activation: Activation, value: Value) -> View:
        source = self.variable(value)
        return whole(Unary(source.node.size, source.node, activation), source.shape)

    def absolute(self, value: Value) -> View:
        return self.combine((2, self.activate(RELU, value)), (-1, value))

    def maximum(self, left: Value, right: Value) -> View:
        if not isinstance(right, View):
            left, right = right, left
        return self.combine((1, left), (1, self.activate(RELU, self.combine((1, right), (-1, left)))))

    def minimum(self, left: Value, right: Value) -> View:
        if not isinstance(right, View):
            left, right = right, left
        return self.combine((1, left), (-1, self.activate(RELU, self.combine((1, left), (-1, right)))))

    def product(self, left: Value, right: Value) -> View:
        """Element by element, with broadcasting."""
        if not isinstance(left, View):
            return self.combine((exactly(left), right))
        if not isinstance(right, View):
            return self.combine((exactly(right), left))
        if left.node is right.node and left.shape == right.shape and (left.index == right.index).all():
            return self.activate(SQUARE, left)
        shape = np.broadcast_shapes(left.shape, right.shape)
        factors = (self.variable(View(each.node, np.broadcast_to(each.index, shape))).node for each in (left, right))
        return whole(Product(math.prod(shape), *factors), shape)

    def rounded(self, value: View, dtype: np.dtype[Any], steps: float) -> View:
        """A sum that was just made, as the model computes it, with that many roundings on the way to each element.

        A runtime may fuse it with the sums before it, so it also takes on their roundings.
        """
        node = value.node
        assert isinstance(node, Affine)
        if node.copies.all() and dtype.kind != "u":
            return value
        steps += max((self._steps.get(each, 0) for each in (node, *node.sources)), default=0)
        node = self._noisy(node, rounding(dtype, steps), dtype)
        self._steps[node] = steps
        return View(node, value.index)

    def disturbed(self, value: View, dtype: np.dtype[Any], steps: float, absolute: float = 0.0) -> View:
        """The value with an error relative to itself, as a kernel of several steps computes it."""
        ones = np.ones((value.index.size, 1))
        copy = Gather(value.index.reshape(-1, 1), ones, value.node.size)
        node = self._noisy(Affine(len(ones), ((value.node, copy),), 0 * ones), rounding(dtype, steps, absolute), dtype)
        return whole(node, value.shape)

    def _noisy(self, node: Affine, noise: Noise, dtype: np.dtype[Any]) -> Affine:
        return replace(node, jitter=noise, noise=noise if self.typed or dtype.kind != "f" else node.noise)

    def inexact(self, value: View) -> View:
        """A sum that was just made from factors which are themselves rounded to float64."""
        noise = value.node.noise._replace(relative=value.node.noise.relative + 8 * EPSILON)
        node = replace(value.node, noise=noise)
        return View(node, value.index)


def exactly(constant: Array) -> Array:
    """As float64."""
    if constant.dtype.kind not in "fiub":
        raise UnsupportedError(f"values of the type {constant.dtype}")
    converted = np.asarray(constant, np.float64)
    if constant.dtype.kind in "iu" and (np.abs(converted) >= _LARGEST_EXACT_INTEGER).any():
        raise UnsupportedError("an integer past 2^53")
    return converted
