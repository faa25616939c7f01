"""NumPy's everyday operations as layers. Composite operators are functions of tensors."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TypeAlias

import numpy as np
from numpy.lib.array_utils import normalize_axis_tuple
from numpy.typing import ArrayLike, DTypeLike

from gpuacc import layers
from gpuacc.builder.shape_values import followed
from gpuacc.builder.values import size_layer
from gpuacc.errors import ModelError
from gpuacc.graph import Array, Layer, Network, Quantization, Shape, Tensor
from gpuacc.graph.evaluate import static_value
from gpuacc.graph.sizes import (
    broadcast_operand,
    current,
    map_sizes,
    may_be_nonzero,
    same_shape,
    varies,
)
from gpuacc.layers.activation import FUNCTIONS
from gpuacc.layers.logic import COMPARISONS
from gpuacc.layers.size_tensors import Iota
from gpuacc.layers.slicing import Span

Operand: TypeAlias = Tensor | ArrayLike
"""A tensor, or a number, size or array that takes the type of the other operand."""


class Builder:
    """Adds layers under one name. A method that would change nothing adds no layer."""

    def __init__(self, network: Network, name: str, origins: tuple[str, ...] = ()) -> None:
        self.network, self.name, self.origins = network, name, origins

    def add(self, layer: Layer, *inputs: Tensor) -> Tensor:
        (output,) = self.add_all(layer, *inputs)
        return output

    def add_all(self, layer: Layer, *inputs: Tensor) -> tuple[Tensor, ...]:
        """Applies a layer that has any number of outputs.

        Results that depend only on symbolic sizes and constants are folded to tensors of sizes.
        """
        node = self.network.add_node(layer, inputs, self.name, self.origins)
        if (results := followed(node)) is None:
            return node.outputs
        pairs = zip(results, node.outputs, strict=True)
        return tuple(self.sizes(values.flat, y.info.dtype, y.shape) for values, y in pairs)

    def sizes(
        self, sizes: Iterable[int], dtype: DTypeLike = np.int64, shape: Shape | None = None
    ) -> Tensor:
        """Returns a tensor that holds these sizes, by default as a vector."""
        values = tuple(sizes)
        layer = size_layer(values, (len(values),) if shape is None else shape, dtype)
        return layer if isinstance(layer, Tensor) else self.add(layer)

    def size(self, size: int, dtype: DTypeLike = np.int64) -> Tensor:
        return self.sizes([size], dtype, ())

    def arange(self, count: int, dtype: DTypeLike = np.int64) -> Tensor:
        if varies(count):
            return self.add(Iota(np.dtype(dtype), count))
        return Tensor.of(np.arange(count, dtype=dtype))

    def like(self, x: Tensor, values: Operand) -> Tensor:
        """Returns `values` as a tensor with the type and quantization of `x`, unless it is one."""
        if isinstance(values, Tensor):
            return values
        if varies(values):
            return self.size(values, x.info.dtype)  # type: ignore[arg-type]
        return Tensor.of(np.array(values).astype(x.info.dtype), x.info.quantization)

    def full(self, shape: Sequence[int], value: float, dtype: DTypeLike) -> Tensor:
        return self.broadcast(Tensor.of(np.array(value, dtype)), shape)

    def math(self, name: str, *operands: Operand) -> Tensor:
        """Applies the elementwise function, operation or comparison called `name`."""
        tensors = self._tensors(operands)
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
        return self.add(layers.Select(), condition, *self._tensors((then, otherwise)))

    def clamped(self, x: Tensor, low: float, high: float) -> Tensor:
        if varies(low, high):
            return self.math("min", self.math("max", x, low), high)
        return self.add(layers.Activation("clamp", low, high), x)

    def cast(self, x: Tensor, dtype: DTypeLike, quantization: Quantization | None = None) -> Tensor:
        """Casts the stored values to `dtype`, and labels them with `quantization`."""
        if x.info.dtype == dtype:
            return self.relabelled(x, quantization)
        return self.add(layers.Cast(dtype, quantization), x)

    def relabelled(self, x: Tensor, quantization: Quantization | None) -> Tensor:
        """Returns the same stored values with another quantization."""
        if x.info.quantization == quantization:
            return x
        if x.is_constant:
            return Tensor.of(static_value(x), quantization)
        return self.add(layers.Cast(x.info.dtype, quantization), x)

    def reduce(self, name: str, x: Tensor, axes: Iterable[int], keep: bool = False) -> Tensor:
        return self.add(layers.Reduce(name, tuple(axes), keep_dims=keep), x)  # type: ignore[arg-type]

    def matmul(self, a: Tensor, b: Tensor) -> Tensor:
        """Multiplies matrices as `numpy.matmul` does."""
        if b.info.rank == 1:
            return self.reshaped(self.matmul(a, self.expanded(b, 1)), a.shape[:-1])
        if b.info.rank == 2 and a.info.is_float:
            return self.add(layers.FullyConnected(), a, self.transposed(b, (1, 0)))
        if a.info.rank == 1:
            return self.taken(self.matmul(self.expanded(a, 0), b), -2, 0)
        return self.add(layers.BatchMatMul(), a, b)

    def reshaped(self, x: Tensor, shape: Iterable[int]) -> Tensor:
        shape = tuple(shape)
        return x if same_shape(x.shape, shape) else self.add(layers.Reshape(shape), x)

    def expanded(self, x: Tensor, *axes: int) -> Tensor:
        """Inserts axes of length 1 at these places of the result."""
        rank, sizes = x.info.rank + len(axes), iter(x.shape)
        new = normalize_axis_tuple(axes, rank)
        return self.reshaped(x, [1 if axis in new else next(sizes) for axis in range(rank)])

    def squeezed(self, x: Tensor, axes: Sequence[int] | None) -> Tensor:
        """Removes these axes of length 1, or by default all such axes."""
        gone = normalize_axis_tuple(
            axes or [a for a, n in enumerate(x.shape) if n == 1], x.info.rank
        )
        if any(x.shape[axis] != 1 for axis in gone):
            raise ModelError(f"cannot squeeze axes {list(gone)} out of {x.info}")
        return self.reshaped(x, [size for axis, size in enumerate(x.shape) if axis not in gone])

    def along(self, vector: Tensor, axis: int, x: Tensor) -> Tensor:
        """Reshapes `vector` so that it broadcasts along an axis of `x`."""
        return self.reshaped(vector, (vector.info.size,) + (1,) * (x.info.rank - 1 - axis))

    def aligned(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        """Reshapes `x` to the rank of `shape`, with a constant 1 on each broadcast axis."""
        return self.reshaped(x, broadcast_operand(x.shape, shape))

    def broadcast(self, x: Tensor, shape: Sequence[int]) -> Tensor:
        return x if same_shape(x.shape, shape) else self.add(layers.BroadcastTo(tuple(shape)), x)

    def transposed(self, x: Tensor, order: Sequence[int]) -> Tensor:
        if tuple(order) == tuple(range(x.info.rank)):
            return x
        result = self.add(layers.Transpose(tuple(order)), x)
        if x.packed:
            result.packed = replace(x.packed, is_transposed=not x.packed.is_transposed)
        return result

    def moved(self, x: Tensor, axis: int, destination: int) -> Tensor:
        order = list(range(x.info.rank))
        position = order[destination]
        order.insert(position, order.pop(axis))
        return self.transposed(x, order)

    def sliced(self, x: Tensor, axis: int, part: slice) -> Tensor:
        if Span.of(part, x.shape[axis]).is_whole(x.shape[axis]):
            return x
        layer = layers.StridedSlice.along(axis, x.info.rank, part.start, part.stop, part.step or 1)
        return self.add(layer, x)

    def taken(self, x: Tensor, axis: int, index: int) -> Tensor:
        """Takes one index along an axis, and removes the axis."""
        shape = list(x.shape)
        length = shape.pop(axis)
        if not -length <= index < length:
            raise IndexError(f"index {index} is outside an axis of {length}")
        index = index + length if index < 0 else index
        return self.reshaped(self.sliced(x, axis, slice(index, index + 1)), shape)

    def gather(self, x: Tensor, indices: Tensor | Array, axis: int) -> Tensor:
        indices = indices if isinstance(indices, Tensor) else Tensor.of(indices.astype(np.int32))
        return self.add(layers.Gather(axis), x, indices)

    def stacked(self, tensors: Sequence[Tensor], axis: int = 0) -> Tensor:
        return self.add(layers.Stack(axis), *tensors)

    def joined(self, tensors: Sequence[Tensor], axis: int) -> Tensor:
        """Concatenates. Exporters start a cache or a list with an empty tensor of any shape."""
        layer, infos = layers.Concat(axis), [map_sizes(x.info, current) for x in tensors]
        if layer.problems(infos):
            filled = [x for x in tensors if x.info.size]
        else:
            filled = [x for x in tensors if not x.info.is_empty]
        return filled[0] if len(filled) == 1 < len(tensors) else self.add(layer, *filled or tensors)

    def padded(self, x: Tensor, widths: Sequence[tuple[int, int]]) -> Tensor:
        is_wider = any(may_be_nonzero(width) for pair in widths for width in pair)
        return self.add(layers.Pad(tuple(widths)), x) if is_wider else x

    def gather_or_zero(self, x: Tensor, cells: Tensor | Array) -> Tensor:
        """Gathers from the flattened axes after the first two. The cell past the last holds 0."""
        flat = self.reshaped(x, (*x.shape[:2], math.prod(x.shape[2:])))
        return self.gather(self.padded(flat, [(0, 0), (0, 0), (0, 1)]), cells, 2)

    def _tensors(self, operands: Sequence[Operand]) -> list[Tensor]:
        first = next(x for x in operands if isinstance(x, Tensor))
        return [self.like(first, x) for x in operands]
