"""Normalizations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from gpuacc.graph import Array, Layer, Quantization, Shape, TensorInfo, rules
from gpuacc.layers.slicing import BroadcastTo
from gpuacc.layers.spatial import Layout, Pair, Spatial
from gpuacc.quant.affine import centred, to_quantized
from gpuacc.quant.newton import unit_steps


@dataclass(frozen=True, kw_only=True)
class BatchNormalization(Layer):
    """(x - mean) / sqrt(variance + epsilon) * scale + offset.

    Inputs: x, then mean, variance, scale and offset, with one value for each index along `axis`.
    """

    arity = (5, 5)

    epsilon: float = 1e-5
    axis: int = -1
    """The channel axis: -1 for NHWC, 1 for NCHW."""

    def channel_shape(self, x: TensorInfo) -> Shape:
        """Returns the shape in which the statistics broadcast against `x`."""
        return (x.shape[self.axis],) + (1,) * (x.rank - 1 - self.axis % x.rank)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        x, *rest = inputs
        statistics = dict(zip(("mean", "variance", "scale", "offset"), rest, strict=True))
        return rules.type_any_of(rules.FLOATS, input=x, **statistics) + (
            rules.axes_in_range(x.rank, [self.axis])
            or rules.shape_is((x.shape[self.axis],), **statistics)
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0]

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        shape = self.channel_shape(inputs[0])
        mean, variance, scale, offset = (a.astype(np.float64).reshape(shape) for a in arrays[1:])
        return np.asarray((arrays[0] - mean) / np.sqrt(variance + self.epsilon) * scale + offset)


def _standardized(
    x: Array, axes: Shape, epsilon: float, affine: Sequence[Array], centres: bool = True
) -> Array:
    x = x.astype(np.float64)
    x = x - x.mean(axes, keepdims=True) if centres else x
    result = x / np.sqrt(np.square(x).mean(axes, keepdims=True) + epsilon)
    for operation, operand in zip((np.multiply, np.add), affine, strict=False):
        result = operation(result, operand.astype(np.float64))
    return np.asarray(result)


def _check_affine(inputs: Sequence[TensorInfo], shape: Shape) -> list[str]:
    named = dict(zip(("input", "scale", "offset"), inputs, strict=False))
    fits = [reason for info in inputs[1:] for reason in BroadcastTo(shape).check([info])]
    return rules.type_any_of(rules.FLOATS, **named) + fits


@dataclass(frozen=True, kw_only=True)
class LayerNormalization(Layer):
    """Normalizes to mean 0 and variance 1 over the axes from `axis` on.

    Inputs: x, optionally a scale, and then optionally an offset. Both broadcast to x.
    """

    arity = (1, 3)
    centres: ClassVar[bool] = True

    axis: int = -1
    epsilon: float = 1e-5

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return _check_affine(inputs, inputs[0].shape) + rules.axes_in_range(
            inputs[0].rank, [self.axis]
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0]

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        rank = inputs[0].rank
        axes = tuple(range(self.axis % rank, rank))
        return _standardized(arrays[0], axes, self.epsilon, arrays[1:], self.centres)


@dataclass(frozen=True, kw_only=True)
class RmsNormalization(LayerNormalization):
    """Divides by the root mean square over the axes from `axis` on, without centring."""

    centres = False


@dataclass(frozen=True, kw_only=True)
class InstanceNormalization(Spatial):
    """Gives each channel of each image mean 0 and variance 1.

    Inputs: images, optionally a scale, and then optionally an offset: scalars, or [channels].
    """

    arity = (1, 3)

    epsilon: float = 1e-5

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        x = inputs[0]
        shape = rules.rank_is(4, input=x) + rules.option_in(Layout, layout=self.layout)
        return shape or _check_affine(inputs, self.nhwc_shape(x.shape)[3:])

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0]

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return self.from_nhwc(
            _standardized(self.to_nhwc(arrays[0]), (1, 2), self.epsilon, arrays[1:])
        )


@dataclass(frozen=True, kw_only=True)
class L2Normalization(Layer):
    """Computes x / sqrt(max(the sum of squares along `axis`, epsilon)).

    For an 8-bit input, the output has scale 1/128 and its zero point in the middle of the range.
    """

    axis: int = -1
    epsilon: float = 1e-12

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        return (
            rules.type_any_of((*rules.FLOATS, *rules.QUANTIZED_8), input=x)
            + rules.not_per_axis(input=x)
            + rules.axes_in_range(x.rank, [self.axis])
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        (x,) = inputs
        qparams = x.quantization and Quantization(1 / 128, np.iinfo(x.dtype).min + 128)
        return TensorInfo(x.shape, x.dtype, qparams)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        if inputs[0].quantization:
            steps = unit_steps(
                centred(arrays[0], inputs[0]), self.axis, inputs[0].dtype.kind == "i"
            )
            return to_quantized(steps, self.infer(inputs))
        x = arrays[0].astype(np.float64)
        return np.asarray(
            x / np.sqrt(np.maximum((x * x).sum(self.axis, keepdims=True), self.epsilon))
        )

    def transposed(self, order: Shape) -> Layer | None:
        return replace(self, axis=order.index(self.axis % len(order)))


@dataclass(frozen=True, kw_only=True)
class Normalization(Layer):
    """Local response normalization: x / (bias + alpha * the sum of squares nearby) ^ beta.

    Nearby is `size` cells along each of `axes`: the channel axis for normalization across
    channels, or height and width for normalization within each.
    """

    size: int
    axes: Shape = (-1,)
    alpha: float = 1.0
    beta: float = 0.5
    bias: float = 1.0

    @property
    def reach(self) -> Pair:
        return (self.size - 1) // 2, self.size // 2

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        return (
            rules.type_any_of(rules.FLOATS, input=x)
            + rules.axes_in_range(x.rank, self.axes)
            + rules.holds(self.size > 0, f"size is {self.size}, not positive")
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0]

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        total = arrays[0].astype(np.float64) ** 2
        for axis in self.axes:
            widths = [self.reach if a == axis % total.ndim else (0, 0) for a in range(total.ndim)]
            nearby = np.lib.stride_tricks.sliding_window_view(
                np.pad(total, widths), self.size, axis
            )
            total = nearby.sum(-1)
        return np.asarray(arrays[0] / (self.bias + self.alpha * total) ** self.beta)

    def transposed(self, order: Shape) -> Layer | None:
        return replace(self, axes=tuple(order.index(axis % len(order)) for axis in self.axes))
