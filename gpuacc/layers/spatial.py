"""Image layouts and sliding windows, shared by convolution, pooling and resizing."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal, TypeAlias

import numpy as np

from gpuacc.graph import Array, Layer, Shape, rules
from gpuacc.graph.sizes import maximum
from gpuacc.graph.symbols import Size

Layout: TypeAlias = Literal["NHWC", "NCHW"]
Pair: TypeAlias = tuple[int, int]
Padding: TypeAlias = tuple[Pair, Pair]
"""((top, bottom), (left, right))."""

NO_PADDING: Padding = ((0, 0), (0, 0))
_MOST_UNTRIMMED_TAPS = 7
"""The longest window that is not trimmed. Trimming it gains little, and would add a guard."""
TO_NHWC, TO_NCHW = (0, 2, 3, 1), (0, 3, 1, 2)


@dataclass(frozen=True, kw_only=True)
class Spatial(Layer):
    """A layer over a batch of images."""

    layout: Layout = "NHWC"

    def nhwc_shape(self, shape: Shape) -> Shape:
        return shape if self.layout == "NHWC" else tuple(shape[axis] for axis in TO_NHWC)

    def own_shape(self, nhwc: Shape) -> Shape:
        return nhwc if self.layout == "NHWC" else tuple(nhwc[axis] for axis in TO_NCHW)

    def to_nhwc(self, images: Array) -> Array:
        return images if self.layout == "NHWC" else images.transpose(TO_NHWC)

    def from_nhwc(self, images: Array) -> Array:
        return images if self.layout == "NHWC" else images.transpose(TO_NCHW)


@dataclass(frozen=True)
class Window:
    """How a kernel slides over the height and width of NHWC images."""

    size: Shape
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = NO_PADDING

    def check(self, image: Shape) -> list[str]:
        pairs = {"window": self.size, "stride": self.stride, "dilation": self.dilation}
        reasons = [
            f"{name} {pair} is not two positive numbers"
            for name, pair in pairs.items()
            if not _integers(pair, (2,), lowest=1)
        ]
        if not _integers(self.padding, (2, 2), lowest=0):
            reasons.append(f"padding {self.padding} is not ((top, bottom), (left, right)), from 0")
        return reasons or rules.holds(
            all(size > 0 for size in self.output_size(image)),
            f"a window that spans {list(self.span)} does not fit an image of {list(image)} "
            f"with padding {self.padding}",
        )

    @property
    def span(self) -> Shape:
        return tuple((n - 1) * step + 1 for n, step in zip(self.size, self.dilation, strict=True))

    def output_size(self, image: Shape) -> Shape:
        axes = zip(image, self.padding, self.span, self.stride, strict=True)
        return tuple((n + sum(pad) - span) // stride + 1 for n, pad, span, stride in axes)

    def visible(self, image: Shape) -> Window:
        """Returns the window without the outer rows and columns that only ever see padding."""

        def along(axis: int) -> tuple[int, Pair]:
            size, step, (before, after) = self.size[axis], self.dilation[axis], self.padding[axis]
            last_start = (self.output_size(image)[axis] - 1) * self.stride[axis]
            first, stop = visible_taps(size, step, before, last_start, image[axis])
            return stop - first, (before - first * step, after - (size - stop) * step)

        (height, rows), (width, columns) = along(0), along(1)
        return Window((height, width), self.stride, self.dilation, (rows, columns))

    def taps(self, images: Array, fill: float = 0) -> Iterator[tuple[int, int, Array]]:
        """Yields each tap's row and column, and the pixels that it reads for all outputs."""
        padded = np.pad(images, ((0, 0), *self.padding, (0, 0)), constant_values=fill)
        height, width = self.output_size(images.shape[1:3])
        for row, column in np.ndindex(self.size):
            top, left = row * self.dilation[0], column * self.dilation[1]
            seen = padded[:, top :: self.stride[0], left :: self.stride[1]]
            yield row, column, seen[:, :height, :width]


def visible_taps(size: int, dilation: int, before: int, last_start: int, length: int) -> Pair:
    """Returns the start and the stop of a range of taps, outside which none reaches the image.

    Windows start from 0 to `last_start` along an axis of `length`, with padding `before` it.
    """
    if size <= _MOST_UNTRIMMED_TAPS:
        return 0, size
    stop = min(size, -(-(before + length - 1) // dilation) + 1)
    return min(max((before - last_start) // dilation, 0), stop - 1), stop


def same_padding(image: Shape, window: Window) -> Padding:
    """Returns the padding that gives ceil(image / stride) outputs. An odd cell goes at the end."""

    def along(axis: int) -> Pair:
        stride = max(window.stride[axis], 1)
        total = maximum(window.span[axis] - 1 - (image[axis] - 1) % stride, 0)
        return total // 2, total - total // 2

    return along(0), along(1)


def _integers(values: object, shape: Shape, lowest: int) -> bool:
    if not shape:
        return isinstance(values, int | Size) and values >= lowest
    if not isinstance(values, tuple) or len(values) != shape[0]:
        return False
    return all(_integers(value, shape[1:], lowest) for value in values)
