"""Tensors that follow from symbolic sizes alone. Only tracing makes these layers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from gpuacc.graph import Array, Layer, Shape, TensorInfo


@dataclass(frozen=True)
class FromSizes(Layer):
    """A layer with no input. Each partition that needs its result computes its own."""

    arity = (0, 0)
    folds = False

    dtype: np.dtype[Any]

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return []


@dataclass(frozen=True)
class Sizes(FromSizes):
    """A small tensor whose elements are sizes, such as another tensor's shape."""

    values: Shape
    shape: Shape

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo(self.shape, self.dtype)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return np.array(self.values, np.int64).reshape(self.shape)


@dataclass(frozen=True)
class Iota(FromSizes):
    """Gives the vector 0, 1, ..., count - 1."""

    count: int

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return TensorInfo((self.count,), self.dtype)

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return np.arange(self.count)


@dataclass(frozen=True)
class Empty(FromSizes):
    """A tensor with no elements, whose other sizes are symbolic. It needs no kernel."""

    info: TensorInfo

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return self.info

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return np.empty(self.info.shape, self.dtype)
