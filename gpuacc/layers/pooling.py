"""Pooling over windows of an image."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from functools import reduce
from typing import Literal, TypeAlias

import numpy as np

from gpuacc.graph import Array, Shape, TensorInfo, rules
from gpuacc.layers.spatial import NO_PADDING, Layout, Padding, Pair, Spatial, Window
from gpuacc.quant.affine import UNBOUNDED, Clamp, quantized_range
from gpuacc.quant.fixed_point import rounding_divide

PoolingMethod: TypeAlias = Literal["max", "average", "l2"]


@dataclass(frozen=True)
class Pooling2d(Spatial):
    """The largest value, the mean or the root mean square of each window."""

    method: PoolingMethod
    size: Pair
    _: KW_ONLY
    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = NO_PADDING
    count_padding: bool = False
    """Whether padding counts, as zeros, in a mean."""
    ceil_mode: bool = False
    """Whether a last, partial window gives an output, provided that it starts in the image."""
    clamp: Clamp = UNBOUNDED

    def window(self, image: Shape) -> Window:
        """Returns the window, with `ceil_mode` turned into padding."""
        plain = Window(self.size, self.stride, self.dilation, self.padding)

        def padding(axis: int) -> Pair:
            (before, after), stride = self.padding[axis], self.stride[axis]
            travel = before + image[axis] + after - plain.span[axis]
            extra = -travel % stride
            if travel + extra >= before + image[axis]:
                extra -= stride
            return before, max(after + extra, 0)

        return replace(plain, padding=(padding(0), padding(1))) if self.ceil_mode else plain

    def counts(self, image: Shape) -> Array:
        """Returns the divisor of each window's mean, as [height, width, 1]."""
        window = self.window(image)

        def along(axis: int) -> Array:
            before, after = self.padding[axis]
            starts = np.arange(window.output_size(image)[axis]) * self.stride[axis] - before
            cells = starts[:, None] + np.arange(self.size[axis]) * self.dilation[axis]
            low, high = (-before, image[axis] + after) if self.count_padding else (0, image[axis])
            return np.asarray(((cells >= low) & (cells < high)).sum(1))

        return np.atleast_3d(np.outer(along(0), along(1)).clip(min=1))

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        types = {"l2": (), "average": rules.QUANTIZED, "max": (*rules.QUANTIZED, "int8", "uint8")}
        reasons = (
            rules.option_in(PoolingMethod, method=self.method)
            + rules.type_any_of((*rules.FLOATS, *types.get(self.method, ())), input=x)
            + rules.not_per_axis(input=x)
        )
        if shape := rules.rank_is(4, input=x) + rules.option_in(Layout, layout=self.layout):
            return reasons + shape
        image = self.nhwc_shape(x.shape)[1:3]
        options = Window(self.size, self.stride, self.dilation, self.padding).check((2**62,) * 2)
        return reasons + (options or self.window(image).check(image))

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        batch, height, width, channels = self.nhwc_shape(inputs[0].shape)
        size = self.window((height, width)).output_size((height, width))
        return inputs[0].with_shape(self.own_shape((batch, *size, channels)))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        (x,), images = inputs, self.to_nhwc(arrays[0])
        is_float = x.dtype.kind == "f"
        images = images.astype(np.float64 if is_float else np.int64)
        image = images.shape[1:3]
        window, counts = self.window(image).visible(image), self.counts(image)

        def total(values: Array) -> Array:
            return reduce(np.add, (seen for *_, seen in window.taps(values)))

        if self.method == "max":
            lowest = -np.inf if is_float else np.iinfo(x.dtype).min
            pooled = reduce(np.maximum, (seen for *_, seen in window.taps(images, lowest)))
        elif self.method == "l2":
            pooled = np.sqrt(total(images**2) / counts)
        elif is_float:
            pooled = total(images) / counts
        else:
            zero = x.qparams.zero_point
            pooled = rounding_divide(total(images - zero) + zero * counts, counts)
        bounds = quantized_range(x, self.clamp) if x.quantization else self.clamp
        return self.from_nhwc(np.clip(pooled, *bounds))
