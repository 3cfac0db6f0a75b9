"""Convolutions as linear maps, which are never written out as matrices."""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from vnnkit.verifier.network.operators import Convert, Crop, Operator
from vnnkit.verifier.network.rounding import Array

_STRIP_CELLS = 300_000


@dataclass(frozen=True)
class Window:
    """A kernel sliding over the spatial axes of a padded image."""

    image: tuple[int, ...]
    kernel: tuple[int, ...]
    strides: tuple[int, ...]
    dilations: tuple[int, ...]
    before: tuple[int, ...]
    output: tuple[int, ...]

    @cached_property
    def padded(self) -> tuple[int, ...]:
        axes = zip(self.image, self.kernel, self.strides, self.dilations, self.before, self.output, strict=True)
        return tuple(max(size + pad, (out - 1) * s + (k - 1) * d + 1) for size, k, s, d, pad, out in axes)

    @cached_property
    def inner(self) -> tuple[slice, ...]:
        """Where the image lies in the padded one."""
        return tuple(slice(pad, pad + size) for pad, size in zip(self.before, self.image, strict=True))

    @cached_property
    def taps(self) -> list[tuple[slice, ...]]:
        """For each cell of the kernel, the cells of the padded image that it meets."""
        axes = zip(self.kernel, self.strides, self.dilations, self.output, strict=True)
        spans = ([slice(at * d, at * d + (out - 1) * s + 1, s) for at in range(size)] for size, s, d, out in axes)
        return list(itertools.product(*spans))

    def cropped(self, outputs: tuple[slice, ...]) -> tuple[Window, tuple[slice, ...]]:
        """The window that gives only this block of outputs, and the block of the image that it reads."""
        read, before = [], []
        for axis, span in enumerate(outputs):
            first = span.start * self.strides[axis] - self.before[axis]
            last = first + (span.stop - span.start - 1) * self.strides[axis]
            last += (self.kernel[axis] - 1) * self.dilations[axis]
            if last < 0 or first >= self.image[axis]:
                # The block lies wholly in the padding.
                first, last = -self.padded[axis], -1
            read.append(slice(max(first, 0), min(last + 1, self.image[axis])))
            before.append(max(-first, 0))
        return replace(self, image=_shape(read), before=tuple(before), output=_shape(outputs)), tuple(read)


@dataclass(frozen=True, eq=False)
class Convolution(Operator):
    """`kernels` has the shape (groups, filters in a group, channels in a group * cells of the kernel)."""

    kernels: Array
    window: Window
    images: int

    @property
    def fan_in(self) -> int:
        return int(self.kernels.shape[-1])

    def forward(self, values: Array) -> Array:
        window, batch = self.window, values.shape[1]
        planes = values.reshape(-1, *window.image, batch)
        padded = np.zeros((len(planes), *window.padded, batch), values.dtype)
        padded[:, *window.inner] = planes
        result = np.empty((self.images, *self.kernels.shape[:2], *window.output, batch), values.dtype)
        for outputs, taps in self._strips(batch):
            patches = np.stack([padded[:, *tap] for tap in taps], axis=1)
            strip = result[:, :, :, outputs]
            products = self.kernels @ patches.reshape(self.images, len(self.kernels), self.fan_in, -1)
            strip[...] = products.reshape(strip.shape)
        return result.reshape(-1, batch)

    def backward(self, weights: Array) -> Array:
        window, batch = self.window, weights.shape[1]
        planes = weights.reshape(self.images, *self.kernels.shape[:2], window.output[0], -1)
        padded = np.zeros((self.input_planes, *window.padded, batch), weights.dtype)
        for outputs, taps in self._strips(batch):
            patches = self.kernels.swapaxes(1, 2) @ planes[:, :, :, outputs].reshape(*planes.shape[:3], -1)
            patches = patches.reshape(len(padded), len(taps), -1, *window.output[1:], batch)
            for cell, tap in enumerate(taps):
                padded[:, *tap] += patches[:, cell]
        return padded[:, *window.inner].reshape(-1, batch)

    def _strips(self, batch: int) -> Iterator[tuple[slice, list[tuple[slice, ...]]]]:
        """A few lines of the output at a time, with their taps, so that the patches stay in the processor's cache."""
        window, stride = self.window, self.window.strides[0]
        line = self.input_planes * len(window.taps) * math.prod(window.output[1:]) * batch
        height = max(_STRIP_CELLS // max(line, 1), 1)
        for start in range(0, window.output[0], height):
            stop = min(start + height, window.output[0])
            first, end = start * stride, (stop - 1) * stride + 1
            taps = [(slice(tap[0].start + first, tap[0].start + end, stride), *tap[1:]) for tap in window.taps]
            yield slice(start, stop), taps

    def converted(self, convert: Convert) -> Convolution:
        return replace(self, kernels=convert(self.kernels))

    def cropped(self, rows: Array) -> Crop:
        """All channels, on the smallest block of positions that holds the rows."""
        window = self.window
        outputs = _enclosing_block(rows, window.output)
        smaller, read = window.cropped(outputs)
        produced = _block(self.output_planes, window.output, outputs)
        return Crop(replace(self, window=smaller), produced, _block(self.input_planes, window.image, read))

    @property
    def input_planes(self) -> int:
        return self.images * len(self.kernels) * self.fan_in // math.prod(self.window.kernel)

    @property
    def output_planes(self) -> int:
        return self.images * math.prod(self.kernels.shape[:2])


@dataclass(frozen=True, eq=False)
class TransposedConvolution(Operator):
    convolution: Convolution

    @property
    def fan_in(self) -> int:
        window = self.convolution.window
        # Along an axis, the cells of the kernel that meet one position are this far apart.
        gaps = (
            stride // math.gcd(stride, dilation)
            for stride, dilation in zip(window.strides, window.dilations, strict=True)
        )
        cells = math.prod(math.ceil(size / gap) for size, gap in zip(window.kernel, gaps, strict=True))
        return int(self.convolution.kernels.shape[1]) * cells

    def forward(self, values: Array) -> Array:
        return self.convolution.backward(values)

    def backward(self, weights: Array) -> Array:
        return self.convolution.forward(weights)

    def converted(self, convert: Convert) -> TransposedConvolution:
        return TransposedConvolution(self.convolution.converted(convert))

    def cropped(self, rows: Array) -> Crop:
        """All channels, on the smallest block of positions that holds the rows."""
        inner, window = self.convolution, self.convolution.window
        outputs, read, before = _enclosing_block(rows, window.image), [], []
        for axis, span in enumerate(outputs):
            start, stride = span.start + window.before[axis], window.strides[axis]
            extent, final = (window.kernel[axis] - 1) * window.dilations[axis], window.output[axis] - 1
            first = max(0, min(math.ceil((start - extent) / stride), start // stride, final))
            last = max(first, min((span.stop - 1 + window.before[axis]) // stride, final))
            read.append(slice(first, last + 1))
            before.append(start - first * stride)
        smaller = replace(window, image=_shape(outputs), before=tuple(before), output=_shape(read))
        produced = _block(inner.input_planes, window.image, outputs)
        columns = _block(inner.output_planes, window.output, tuple(read))
        return Crop(TransposedConvolution(replace(inner, window=smaller)), produced, columns)


def _enclosing_block(elements: Array, shape: tuple[int, ...]) -> tuple[slice, ...]:
    positions = np.unravel_index(elements % math.prod(shape), shape)
    return tuple(slice(int(axis.min()), int(axis.max()) + 1) for axis in positions)


def _shape(block: Sequence[slice]) -> tuple[int, ...]:
    return tuple(span.stop - span.start for span in block)


def _block(planes: int, shape: tuple[int, ...], block: tuple[slice, ...]) -> Array:
    """The flat positions of a block in each of these planes."""
    within = np.arange(math.prod(shape)).reshape(shape)[block].ravel()
    return np.asarray(np.arange(planes)[:, None] * math.prod(shape) + within).ravel()
