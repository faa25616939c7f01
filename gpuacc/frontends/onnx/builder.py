"""NumPy's everyday operations as layers, for the operators that are composed of several."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from typing import TypeAlias

import numpy as np
from numpy.typing import DTypeLike

from gpuacc import layers
from gpuacc.frontends.source import Operation
from gpuacc.graph import Array, Layer, Tensor
from gpuacc.layers.activation import FUNCTIONS
from gpuacc.layers.logic import COMPARISONS

Operand: TypeAlias = Tensor | float
"""A number takes the type of the tensor that it meets."""


class Builder(Operation):
    """A method that would change nothing adds no layer."""

    def math(self, name: str, *operands: Operand) -> Tensor:
        """The elementwise function, operation or comparison that the layers call `name`."""
        tensors = _tensors(operands)
        layer: Layer
        if len(tensors) == 1:
            is_activation = name in FUNCTIONS and tensors[0].info.is_float
            layer = layers.Activation(name) if is_activation else layers.ElementwiseUnary(name)
        elif name in COMPARISONS:
            layer = layers.Comparison(name)
        elif tensors[0].info.dtype == bool:
            layer = layers.LogicalBinary(name)
        else:
            layer = layers.ElementwiseBinary(name)
        return self.add(layer, *tensors)

    def where(self, condition: Tensor, then: Operand, otherwise: Operand) -> Tensor:
        return self.add(layers.Select(), condition, *_tensors((then, otherwise)))

    def clamped(self, x: Tensor, low: float, high: float) -> Tensor:
        return self.add(layers.Activation("clamp", low, high), x)

    def cast(self, x: Tensor, dtype: DTypeLike) -> Tensor:
        """The stored values, as plain numbers."""
        is_same = x.info.dtype == dtype and not x.info.quantization
        return x if is_same else self.add(layers.Cast(dtype), x)

    def reduce(self, name: str, x: Tensor, axes: Iterable[int], keep: bool = False) -> Tensor:
        return self.add(layers.Reduce(name, tuple(axes), keep_dims=keep), x)  # type: ignore[arg-type]

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """As `numpy.matmul`."""
        if b.info.rank == 1:
            return self.reshaped(self.matmul(a, self.expanded(b, 1)), a.shape[:-1])
        if b.info.rank == 2 and a.info.is_float:
            return self.add(layers.FullyConnected(), a, self.transposed(b, (1, 0)))
        if a.info.rank == 1:
            return self.taken(self.matmul(self.expanded(a, 0), b), -2, 0)
        return self.add(layers.BatchMatMul(), a, b)

    def reshaped(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if x.shape == tuple(shape) else self.add(layers.Reshape(tuple(shape)), x)

    def expanded(self, x: Tensor, axis: int) -> Tensor:
        """With a new axis of length 1."""
        axis %= x.info.rank + 1
        return self.reshaped(x, (*x.shape[:axis], 1, *x.shape[axis:]))

    def along(self, vector: Tensor, axis: int, x: Tensor) -> Tensor:
        """`vector` in the shape that broadcasts it along an axis of `x`."""
        return self.reshaped(vector, (vector.info.size,) + (1,) * (x.info.rank - 1 - axis))

    def broadcast(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if x.shape == tuple(shape) else self.add(layers.BroadcastTo(tuple(shape)), x)

    def transposed(self, x: Tensor, order: Sequence[int]) -> Tensor:
        is_same = tuple(order) == tuple(range(x.info.rank))
        return x if is_same else self.add(layers.Transpose(tuple(order)), x)

    def moved(self, x: Tensor, axis: int, destination: int) -> Tensor:
        order = list(range(x.info.rank))
        position = order[destination]
        order.insert(position, order.pop(axis))
        return self.transposed(x, order)

    def sliced(self, x: Tensor, axis: int, part: slice) -> Tensor:
        if (whole := range(x.shape[axis]))[part] == whole:
            return x
        layer = layers.StridedSlice.along(axis, x.info.rank, part.start, part.stop, part.step or 1)
        return self.add(layer, x)

    def taken(self, x: Tensor, axis: int, index: int) -> Tensor:
        """One index along an axis, which goes away."""
        shape, index = list(x.shape), range(x.shape[axis])[index]
        del shape[axis]
        return self.reshaped(self.sliced(x, axis, slice(index, index + 1)), shape)

    def gather(self, x: Tensor, indices: Tensor | Array, axis: int) -> Tensor:
        indices = indices if isinstance(indices, Tensor) else Tensor.of(indices.astype(np.int32))
        return self.add(layers.Gather(axis), x, indices)

    def stacked(self, tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
        return self.add(layers.Stack(axis), *tensors)

    def padded(self, x: Tensor, widths: Sequence[tuple[int, int]]) -> Tensor:
        return self.add(layers.Pad(tuple(widths)), x) if np.any(widths) else x

    def gather_or_zero(self, x: Tensor, cells: Array) -> Tensor:
        """From the flattened axes after the first two. The cell past the last holds 0."""
        flat = self.reshaped(x, (*x.shape[:2], math.prod(x.shape[2:])))
        return self.gather(self.padded(flat, [(0, 0), (0, 0), (0, 1)]), cells, 2)


def arange(count: int, dtype: DTypeLike = np.int64) -> Tensor:
    return Tensor.of(np.arange(count, dtype=dtype))


def _tensors(operands: Sequence[Operand]) -> list[Tensor]:
    dtype = next(x.info.dtype for x in operands if isinstance(x, Tensor))
    return [x if isinstance(x, Tensor) else Tensor.of(np.array(x).astype(dtype)) for x in operands]
