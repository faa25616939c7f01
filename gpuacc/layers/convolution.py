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
    """Inputs: images, weights, and optionally a bias.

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
    """Inputs: images, weights, and optionally a bias.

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
