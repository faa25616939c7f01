"""Three-dimensional convolution and pooling. Volumes are NDHWC, and triples are (D, H, W)."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass

import numpy as np

from gpuacc.graph import Array, Layer, Shape, TensorInfo, rules
from gpuacc.layers.convolution import Convolution2d
from gpuacc.layers.pooling import Pooling2d, PoolingMethod
from gpuacc.layers.spatial import Pair, Window
from gpuacc.layers.weighted import Weighted

_NO_PADDING = ((0, 0), (0, 0), (0, 0))


def _check_triples(**options: tuple[object, ...]) -> list[str]:
    return [f"{name} {value} is not a triple" for name, value in options.items() if len(value) != 3]


@dataclass(frozen=True, kw_only=True)
class Convolution3d(Weighted):
    """Convolves volumes with weights [filters, D, H, W, channels / groups] and an optional bias."""

    stride: Shape = (1, 1, 1)
    dilation: Shape = (1, 1, 1)
    padding: tuple[Pair, ...] = _NO_PADDING
    groups: int = 1

    @property
    def planar(self) -> Convolution2d:
        """The convolution of one plane."""
        return Convolution2d(
            stride=(self.stride[1], self.stride[2]),
            dilation=(self.dilation[1], self.dilation[2]),
            padding=(self.padding[1], self.padding[2]),
            groups=self.groups,
            clamp=self.clamp,
            output=self.output,
            integer_sums=self.integer_sums,
        )

    def depth_window(self, weights: Shape) -> Window:
        return Window(
            (weights[1], 1), (self.stride[0], 1), (self.dilation[0], 1), (self.padding[0], (0, 0))
        )

    def planes(self, x: Shape, weights: Shape) -> Array:
        """Returns, for each output plane, the planes of the padded input that it reads."""
        count, _ = self.depth_window(weights).output_size((x[1], 1))
        return np.add.outer(
            np.arange(count) * self.stride[0], np.arange(weights[1]) * self.dilation[0]
        )

    def check_shapes(self, x: TensorInfo, weights: TensorInfo) -> list[str]:
        triples = _check_triples(stride=self.stride, dilation=self.dilation, padding=self.padding)
        return rules.rank_is(5, input=x, weights=weights) + triples or (
            self.depth_window(weights.shape).check((x.shape[1], 1))
            + self.planar.check_shapes(TensorInfo(x.shape[1:]), TensorInfo(_plane(weights.shape)))
        )

    def output_shape(self, x: Shape, weights: Shape) -> Shape:
        _, *plane = self.planar.output_shape(x[1:], _plane(weights))
        return (x[0], self.depth_window(weights).output_size((x[1], 1))[0], *plane)

    def sums(self, x: Array, weights: Array) -> Array:
        padded = np.pad(x, ((0, 0), self.padding[0], *_NO_PADDING))
        total = sum(
            self.planar.sums(
                padded[:, read].reshape(len(x) * len(read), *x.shape[2:]), weights[:, tap]
            )
            for tap, read in enumerate(self.planes(x.shape, weights.shape).T)
        )
        return np.reshape(total, self.output_shape(x.shape, weights.shape))


def _plane(weights: Shape) -> Shape:
    return weights[:1] + weights[2:]


@dataclass(frozen=True)
class Pooling3d(Layer):
    """Pools windows of a volume. The options are those of `Pooling2d`."""

    method: PoolingMethod
    size: Shape
    _: KW_ONLY
    stride: Shape = (1, 1, 1)
    dilation: Shape = (1, 1, 1)
    padding: tuple[Pair, ...] = _NO_PADDING
    count_padding: bool = False
    ceil_mode: bool = False

    def steps(self, x: Shape) -> tuple[tuple[Pooling2d, Shape], tuple[Pooling2d, Shape]]:
        """Returns two 2-D poolings with their input shapes: over planes, then along depth."""

        def pooling(
            size: Shape, stride: Shape, dilation: Shape, padding: tuple[Pair, ...]
        ) -> Pooling2d:
            return Pooling2d(
                self.method,
                (size[0], size[1]),
                stride=(stride[0], stride[1]),
                dilation=(dilation[0], dilation[1]),
                padding=(padding[0], padding[1]),
                count_padding=self.count_padding,
                ceil_mode=self.ceil_mode,
            )

        planar = pooling(self.size[1:], self.stride[1:], self.dilation[1:], self.padding[1:])
        deep = pooling(
            (self.size[0], 1), (self.stride[0], 1), (self.dilation[0], 1), (self.padding[0], (0, 0))
        )
        return (planar, (x[0] * x[1], *x[2:])), (deep, (x[0], x[1], 1, -1))

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        options = {"size": self.size, "stride": self.stride, "dilation": self.dilation}
        if reasons := rules.rank_is(5, input=x) + _check_triples(**options, padding=self.padding):
            return reasons
        (planar, planes), (deep, _) = self.steps(x.shape)
        types = [] if self.method == "max" else rules.type_any_of(rules.FLOATS, input=x)
        return rules.not_per_axis(input=x) + types or (
            planar.check([x.with_shape(planes)])
            or deep.check([x.with_shape((1, x.shape[1], 1, 1))])
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (x,) = inputs
        (planar, planes), (deep, _) = self.steps(x.shape)
        depth = deep.infer([x.with_shape((1, x.shape[1], 1, 1))]).shape[1]
        return x.with_shape((x.shape[0], depth, *planar.infer([x.with_shape(planes)]).shape[1:]))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        (values,), (x,) = arrays, inputs
        for pooling, shape in self.steps(x.shape):
            images = values.reshape(shape)
            values = pooling.compute([images], [x.with_shape(images.shape)])
        return values.reshape(self.infer(inputs).shape)
