"""Layers that read a shape, or fill one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Layer, Shape, TensorInfo, rules


@dataclass(frozen=True)
class Fill(Layer):
    """A tensor of `shape`, full of the one value of its input."""

    shape: Shape

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return rules.holds(inputs[0].size == 1, f"input has {inputs[0].size} elements, not 1")

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0].with_shape(self.shape)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return np.broadcast_to(arrays[0].reshape(()), self.shape)


@dataclass(frozen=True)
class ShapeOf(Layer):
    """The input's shape, as int32. It is known when the model is compiled."""

    def value(self, x: TensorInfo) -> Array:
        return np.array(x.shape, np.int32)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        (x,) = inputs
        return rules.holds(max(x.shape, default=0) < 2**31, f"the shape of {x} does not fit int32")

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo(self.value(inputs[0]).shape, np.int32)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return self.value(inputs[0])


class RankOf(ShapeOf):
    """The input's rank, as an int32 scalar."""

    def value(self, x: TensorInfo) -> Array:
        return np.array(x.rank, np.int32)
