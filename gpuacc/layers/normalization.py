"""Normalizations."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Layer, Shape, TensorInfo, rules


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
        """The shape in which the statistics broadcast against `x`."""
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
