"""Two-dimensional convolutions."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Shape, TensorInfo, rules
from gpuacc.layers.spatial import NO_PADDING, Padding, Pair, Spatial, Window
from gpuacc.layers.weighted import Weighted


@dataclass(frozen=True, kw_only=True)
class Convolution(Spatial, Weighted):
    """The options of every convolution. Pairs are (height, width)."""

    stride: Pair = (1, 1)
    dilation: Pair = (1, 1)
    padding: Padding = NO_PADDING

    @abstractmethod
    def window(self, weights: Shape) -> Window: ...

    @abstractmethod
    def check_channels(self, channels: int, weights: Shape) -> list[str]: ...

    def check_shapes(self, x: TensorInfo, weights: TensorInfo) -> list[str]:
        reasons = rules.rank_is(4, input=x, weights=weights)
        if reasons := reasons + rules.option_in(("NHWC", "NCHW"), layout=self.layout):
            return reasons
        _, height, width, channels = self.nhwc_shape(x.shape)
        window = self.window(weights.shape)
        return window.check((height, width)) + self.check_channels(channels, weights.shape)

    def output_shape(self, x: Shape, weights: Shape) -> Shape:
        batch, height, width, _ = self.nhwc_shape(x)
        size = self.window(weights).output_size((height, width))
        return self.own_shape((batch, *size, weights[self.filter_axis]))

    def arranged(self, channels_last: Array) -> Array:
        return self.from_nhwc(channels_last)


@dataclass(frozen=True, kw_only=True)
class Convolution2d(Convolution):
    """Convolves images with filters. Inputs: images, weights, and optionally a bias.

    Weights are [filters, height, width, channels / groups] for NHWC,
    and [filters, channels / groups, height, width] for NCHW.
    """

    groups: int = 1

    def window(self, weights: Shape) -> Window:
        return Window(self.nhwc_shape(weights)[1:3], self.stride, self.dilation, self.padding)

    def check_channels(self, channels: int, weights: Shape) -> list[str]:
        filters, _, _, depth = self.nhwc_shape(weights)
        return rules.holds(
            self.groups > 0 and filters % self.groups == 0,
            f"{filters} filters do not divide into {self.groups} groups",
        ) + rules.holds(
            channels == depth * self.groups,
            f"input has {channels} channels, but the weights take {depth * self.groups}",
        )

    def sums(self, x: Array, weights: Array) -> Array:
        filters = self.to_nhwc(weights)
        count, height, width, depth = filters.shape
        grouped = filters.reshape(self.groups, count // self.groups, height, width, depth)
        matrices = np.ascontiguousarray(grouped.transpose(2, 3, 0, 4, 1))

        def contribution(row: int, column: int, seen: Array) -> Array:
            pixels = seen.reshape(np.prod(seen.shape[:3]), self.groups, depth).swapaxes(0, 1)
            products: Array = pixels @ matrices[row, column]
            return products.swapaxes(0, 1).reshape(*seen.shape[:3], count)

        taps = self.window(weights.shape).taps(self.to_nhwc(x))
        return np.asarray(sum(contribution(*tap) for tap in taps))


@dataclass(frozen=True, kw_only=True)
class DepthwiseConvolution2d(Convolution):
    """Convolves each channel separately. Inputs: images, weights, and optionally a bias.

    Weights are [1, height, width, channels * multiplier] in both layouts.
    Output channel `c` reads input channel `c // multiplier`.
    """

    filter_axis = 3

    def window(self, weights: Shape) -> Window:
        return Window(weights[1:3], self.stride, self.dilation, self.padding)

    def check_channels(self, channels: int, weights: Shape) -> list[str]:
        return rules.holds(
            weights[0] == 1 and channels and weights[3] % channels == 0,
            f"weights have shape {list(weights)}, not [1, height, width, {channels} * multiplier]",
        )

    def sums(self, x: Array, weights: Array) -> Array:
        images = self.to_nhwc(x)
        images = images.repeat(weights.shape[3] // images.shape[3], axis=3)
        taps = self.window(weights.shape).taps(images)
        return np.asarray(sum(seen * weights[0, row, column] for row, column, seen in taps))


@dataclass(frozen=True, kw_only=True)
class TransposeConvolution2d(Convolution2d):
    """Each input pixel adds a copy of the filters to the output, `stride` apart.

    The inputs are laid out as for `Convolution2d`. `padding` is cropped from the result, and where
    it is negative the result is extended.
    """

    def check_shapes(self, x: TensorInfo, weights: TensorInfo) -> list[str]:
        plain = Convolution2d(
            stride=self.stride, dilation=self.dilation, groups=self.groups, layout=self.layout
        )
        if reasons := rules.rank_is(4, input=x):
            return reasons
        # Check against a huge image, which any window fits, so that only the other rules apply.
        batch, _, _, channels = self.nhwc_shape(x.shape)
        vast = TensorInfo(self.own_shape((batch, 2**62, 2**62, channels)))
        return plain.check_shapes(vast, weights) or rules.holds(
            np.shape(self.padding) == (2, 2)
            and all(n > 0 for n in self.nhwc_shape(self.output_shape(x.shape, weights.shape))[1:3]),
            f"padding {self.padding} leaves no output",
        )

    def output_shape(self, x: Shape, weights: Shape) -> Shape:
        batch, *image, _ = self.nhwc_shape(x)
        axes = zip(image, self.stride, self.window(weights).span, self.padding, strict=True)
        size = [(n - 1) * stride + span - sum(crop) for n, stride, span, crop in axes]
        return self.own_shape((batch, *size, weights[0]))

    def sums(self, x: Array, weights: Array) -> Array:
        images, filters = self.to_nhwc(x), self.to_nhwc(weights)
        batch, height, width, count = self.nhwc_shape(self.output_shape(x.shape, weights.shape))
        result, pointwise = (
            np.zeros((batch, height, width, count)),
            Convolution2d(groups=self.groups),
        )
        for cell in np.ndindex(filters.shape[1:3]):
            rows, columns = (
                np.arange(images.shape[1 + a]) * self.stride[a]
                + cell[a] * self.dilation[a]
                - self.padding[a][0]
                for a in (0, 1)
            )
            down, across = (rows >= 0) & (rows < height), (columns >= 0) & (columns < width)
            products = pointwise.sums(images, filters[:, cell[0], cell[1], None, None])
            result[:, rows[down][:, None], columns[across]] += products[:, down][:, :, across]
        return result
