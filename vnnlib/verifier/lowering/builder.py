"""Tensors as views of the engine's nodes, and the few operations that all operators are made of.

Rounding follows the standard model (Higham, 2002): a sum of products that the model computes with `n` roundings on the
way to each result is within `((1 + u)^n - 1) * (size of its terms) + n * eta` of the exact one, where `u` is the type's
unit roundoff and `eta` its least positive number. That holds only while the terms stay below the type's largest number.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from copy import copy as shallow_copy
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from vnnkit.memory import reserve
from vnnkit.model.nodes import UnsupportedError
from vnnkit.verifier.lowering.intervals import Intervals
from vnnkit.verifier.network.activations import RELU, SQUARE, Activation
from vnnkit.verifier.network.graph import SILENT, Affine, Node, Noise, Product, Unary
from vnnkit.verifier.network.operators import Gather, Operator, Watch
from vnnkit.verifier.network.rounding import EPSILON, Array, size_of, widened

_LARGEST_EXACT_INTEGER = 2.0**53
_NO_BOUND = Noise(absolute=math.inf)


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
        relative = math.expm1(min(steps * math.log1p(unit), 100))
        return Noise(relative, absolute * unit + underflow, float(limits.max))
    if dtype.kind != "i":
        raise UnsupportedError(f"arithmetic in {dtype}")
    return Noise(ceiling=min(float(np.iinfo(dtype).max), _LARGEST_EXACT_INTEGER))


def _covering(first: Noise, second: Noise) -> Noise:
    relative, absolute = max(first.relative, second.relative), max(first.absolute, second.absolute)
    return Noise(relative, absolute, min(first.ceiling, second.ceiling))


class Builder:
    """Operations are exact; `rounded` adds the model's rounding, which counts in proofs only if `typed`.

    The graph computes the model's function on the box from `lower` to `upper`, and need not outside it.
    `orders` has, for a node whose elements are ordered as those of a simpler one, that one and a group for each
    element: only elements of one group may be compared.
    """

    def __init__(self, lower: Array, upper: Array, typed: bool) -> None:
        self.typed = typed
        self.input = Node(len(lower))
        self.orders: dict[Node, tuple[View, Array]] = {}
        self._intervals = Intervals(self.input, lower, upper)
        self._steps: dict[Node, float] = {}
        # In exact arithmetic most networks cannot give NaN, and then no interval needs to be computed.
        self._can_fail = typed

    @property
    def depends_on_box(self) -> bool:
        """If not, the graph so far is the same for every box. The box is only known to the intervals."""
        return self._intervals.was_asked

    def on_box(self, lower: Array, upper: Array) -> Builder:
        """A builder that goes on from the same graph, for another box."""
        assert not self.depends_on_box
        other = shallow_copy(self)
        other.orders, other._steps = dict(self.orders), dict(self._steps)
        other._intervals = Intervals(self.input, lower, upper)
        return other

    def bounds(self, value: Value) -> tuple[Array, Array]:
        """By plain interval arithmetic, in the value's shape."""
        if not isinstance(value, View):
            return exactly(value), exactly(value)
        own = self._intervals.of(value.node)
        return own.lower[value.index, 0], own.upper[value.index, 0]

    def largest(self, value: Value) -> float:
        """A bound on the size of all its elements."""
        return float(np.nan_to_num(size_of(*self.bounds(value)), nan=np.inf, posinf=np.inf).max(initial=0))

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
                adds_exactly = not ((bias != 0) & (constant != 0)).any() and np.isin(factor, (-1, 0, 1)).all()
                if divisors is None and adds_exactly:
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
        if not isinstance(node, Affine) or node.bias.any() or node.enclosure is not None:
            return None
        is_sum = node in self._steps or node.jitter == node.noise == SILENT
        is_copied = gather.divisor is None and (gather.scale == 1).all() and View(node, gather.index).is_whole
        if not (is_sum and is_copied):
            return None
        joined = replace(node, bias=bias)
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

    def select(self, condition: Array, chosen: Value, other: Value) -> Value:
        """`np.where` for a constant condition."""
        shape = np.broadcast_shapes(condition.shape, chosen.shape, other.shape)
        if not isinstance(chosen, View) and not isinstance(other, View):
            return np.where(condition, chosen, other)
        if isinstance(chosen, View) and isinstance(other, View) and chosen.node is other.node:
            return View(chosen.node, np.where(condition, chosen.index, other.index))
        for is_only, only in ((condition.all(), chosen), (not condition.any(), other)):
            if is_only and only.shape == shape:
                return only
        first, second = (np.arange(math.prod(each.shape)).reshape(each.shape) for each in (chosen, other))
        return self.pick([chosen, other], np.where(condition, first, first.size + second))

    def activate(self, activation: Activation, value: Value) -> View:
        source = self.variable(value)
        self._can_fail |= activation.undefined is not None
        return whole(Unary(source.node.size, source.node, activation), source.shape)

    def enclosed(self, value: View, lower: Array, upper: Array) -> View:
        """An exact sum that was just made, with bounds that the intervals of its terms are too loose to show."""
        assert isinstance(value.node, Affine)
        assert value.node.noise == SILENT
        lower, upper = (np.broadcast_to(side, value.shape).reshape(-1, 1) for side in (lower, upper))
        return whole(replace(value.node, enclosure=widened(lower, upper, np.zeros(1))), value.shape)

    def absolute(self, value: Value) -> View:
        lower, upper = self.bounds(value)
        result = self.combine((2, self.activate(RELU, value)), (-1, value))
        return self.enclosed(result, np.maximum(np.maximum(lower, -upper), 0), size_of(lower, upper))

    def maximum(self, left: Value, right: Value) -> View:
        return self._extreme(1, left, right)

    def minimum(self, left: Value, right: Value) -> View:
        return self._extreme(-1, left, right)

    def _extreme(self, sign: int, left: Value, right: Value) -> View:
        """`max(a, b) = a + relu(b - a)`, or with `sign` -1 the minimum.

        That cancels if `a` loses by far, as a mask of -1e30 does. So each element takes for `a` the likelier winner.
        """
        if not isinstance(right, View):
            left, right = right, left
        (left_lower, left_upper), (right_lower, right_upper) = self.bounds(left), self.bounds(right)
        if sign > 0:
            left_leads, left_loses = left_lower >= right_lower, left_upper <= right_lower
        else:
            left_leads, left_loses = left_upper <= right_upper, left_lower >= right_upper
        if not isinstance(left, View):
            if left_loses.all():
                return self.variable(self.select(left_loses, right, left))
            # The intervals may be far too wide. But whatever beats a constant on this side of zero is larger in size.
            left_leads = (sign * left_lower >= 0) & ~left_loses
            left = self.select(left_loses, right, left) if left_loses.any() else left
        base, other = self.select(left_leads, left, right), self.select(left_leads, right, left)
        excess = self.activate(RELU, self.combine((sign, other), (-sign, base)))
        winner = np.maximum if sign > 0 else np.minimum
        result = self.combine((1, base), (sign, excess))
        return self.enclosed(result, winner(left_lower, right_lower), winner(left_upper, right_upper))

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

    def rounded(
        self, value: View, dtype: np.dtype[Any], steps: float, growth: float = 1.0, magnification: float = 1.0
    ) -> View:
        """A sum that was just made, as the model computes it, with that many roundings on the way to each element.

        A runtime may fuse it with the sums before it, so it also takes on their roundings. Values on the way may be
        `growth` times as large as its terms, and an underflow may be multiplied by `magnification`.
        """
        node = value.node
        assert isinstance(node, Affine)
        # Negating the least integer overflows.
        if dtype.kind == "f" and node.copies.all():
            return value
        steps += max((self._steps.get(each, 0) for each in (node, *node.sources)), default=0)
        for _, operator in node.terms:
            if isinstance(operator, Gather) and operator.divisor is not None and operator.fan_in > 1:
                # A mean adds up before it divides.
                growth *= max(float(np.abs(operator.divisor).max()), 1)
        relative, absolute, ceiling = rounding(dtype, steps)
        noise = Noise(relative, absolute * magnification, ceiling / growth) if growth < math.inf else _NO_BOUND
        node = self._noisy(node, noise, dtype)
        self._steps[node] = steps
        return View(node, value.index)

    def disturbed(
        self, value: View, dtype: np.dtype[Any], steps: float, absolute: float = 0.0, ceiling: float = math.inf
    ) -> View:
        """The value with an error relative to itself, as a kernel of several steps computes it up to the ceiling."""
        noise = _covering(rounding(dtype, steps, absolute), Noise(ceiling=ceiling))
        return whole(self._noisy(_copy_of(value), noise, dtype), value.shape)

    def _noisy(self, node: Affine, noise: Noise, dtype: np.dtype[Any]) -> Affine:
        """The node may hold an earlier sum, of another type, whose rounding must stay."""
        counts = self.typed or dtype.kind != "f"
        meaning = _covering(node.noise, noise) if counts else node.noise
        return replace(node, jitter=_covering(node.jitter, noise), noise=meaning, enclosure=None)

    def inexact(self, value: View) -> View:
        """A sum that was just made from factors which are themselves rounded to float64."""
        assert isinstance(value.node, Affine)
        noise = value.node.noise._replace(relative=value.node.noise.relative + 8 * EPSILON)
        return View(replace(value.node, noise=noise, enclosure=None), value.index)

    def unbounded(self, guess: Value) -> View:
        """A result for which no bound is known, and which may be NaN. The guess guides the search for a witness."""
        self._can_fail = True
        view = guess if isinstance(guess, View) else self.variable(guess)
        return whole(replace(_copy_of(view), noise=_NO_BOUND, jitter=_NO_BOUND), view.shape)

    def may_meet_pole(self, value: View) -> bool:
        return self._can_fail and self._intervals.may_meet_pole(value.node)

    def guarded(self, value: View) -> View:
        """The value, for an operator that may make a number of NaN: it has no bounds wherever it may be NaN.

        Without this, `tanh(sqrt(x)) < 2` would be true for all x, though it is false for a negative one.
        """
        suspects = self._intervals.suspects(value.node) if self._can_fail else ()
        if not suspects or suspects == (value.node,):
            return value
        copy = _copy_of(value)
        guard = replace(copy, terms=(*copy.terms, *((node, Watch(copy.size, node.size)) for node in suspects)))
        return whole(guard, value.shape)


def _copy_of(value: View) -> Affine:
    size = value.index.size
    copy = Gather(value.index.reshape(-1, 1), np.ones((size, 1)), value.node.size)
    return Affine(size, ((value.node, copy),), np.zeros((size, 1)))


def exactly(constant: Array) -> Array:
    """As float64. An integer that float64 may not hold becomes NaN, which leaves whatever uses it without bounds."""
    if constant.dtype.kind not in "fiub":
        raise UnsupportedError(f"values of the type {constant.dtype}")
    # The engine keeps its weights in float64, their sizes likewise, and a copy in float32.
    reserve(20 * constant.size)
    converted = np.asarray(constant, np.float64)
    if constant.dtype.kind in "iu":
        return np.where(np.abs(converted) < _LARGEST_EXACT_INTEGER, converted, np.nan)
    return converted
