"""Operators whose output's size depends on the data. Only that size decides the graph."""

from __future__ import annotations

import math

import numpy as np

from gpuacc import layers
from gpuacc.builder.values import sizes_of, value_of
from gpuacc.errors import UnsupportedError
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Tensor

MOST_UNIQUE_COMPARISONS = 2**28
"""Unique compares every item with every other."""


def non_zero(op: OnnxOperation) -> Tensor:
    shape, column = op[0].shape, (op[0].info.rank, 1)
    strides = op.sizes((math.prod(shape[axis + 1 :]) for axis in range(len(shape))), shape=column)
    places = op.cast(_places(op, op.cast(op[0], bool)), np.int64)
    return op.math("fmod", op.math("div", places, strides), op.sizes(shape, shape=column))


def compress(op: OnnxOperation) -> Tensor:
    x, axis = _with_axis(op)
    return op.gather(x, _places(op, op.sliced(op[1], 0, slice(x.shape[axis]))), axis)


def unique(op: OnnxOperation) -> list[Tensor]:
    x, axis = _with_axis(op)
    count, size = x.shape[axis], math.prod(x.shape[:axis] + x.shape[axis + 1 :])
    if count * count * size > MOST_UNIQUE_COMPARISONS:
        raise UnsupportedError(f"{count} items are too many to compare in pairs")
    if not count:
        return [x, *[op.arange(0)] * 3]
    items = op.reshaped(op.moved(x, axis, 0), (count, size))
    below = _is_below(op, op.expanded(items, 0), op.expanded(items, 1))
    differs = op.math("or", below, op.moved(below, 0, 1))
    same = op.reduce("all", op.math("not", differs), [2])
    first = op.add(layers.ArgMinMax("max"), same)
    kept = _places(op, op.math("equal", first, op.arange(count, np.int32)))
    if op.get("sorted", 1) and size:
        deciding = op.add(layers.ArgMinMax("max", keep_dims=True), differs)
        smaller = op.cast(op.add(layers.GatherElements(2), below, deciding), np.int32)
        ranks = op.gather(op.reduce("sum", smaller, [1, 2]), kept, 0)
        kept = op.gather(kept, op.add_all(layers.TopK(kept.info.size, largest=False), ranks)[1], 0)
    members = op.gather(same, kept, 0)
    inverse = op.add(layers.ArgMinMax("max", 0, index_type="int64"), members)
    counts = op.reduce("sum", op.cast(members, np.int64), [1])
    return [op.gather(x, kept, axis), op.cast(kept, np.int64), inverse, counts]


def _is_below(op: OnnxOperation, a: Tensor, b: Tensor) -> Tensor:
    """a < b, where NaN lies above every number."""
    only_b_is_nan = op.math("and", op.math("equal", a, a), op.math("not_equal", b, b))
    return op.math("or", op.math("less", a, b), only_b_is_nan)


def _with_axis(op: OnnxOperation) -> tuple[Tensor, int]:
    """With no `axis`, the input is flattened."""
    if op.get("axis", None) is None:
        return op.reshaped(op[0], (op[0].info.size,)), 0
    return op[0], op.axis()


def _places(op: OnnxOperation, mask: Tensor) -> Tensor:
    """The flat indices at which `mask` holds, as int32."""
    if mask.is_static:
        return Tensor.of(np.flatnonzero(value_of(op.network, mask)).astype(np.int32))
    size = mask.info.size
    mask = op.reshaped(mask, (size,))
    seen = op.add(layers.CumSum(), op.cast(mask, np.int32))
    # The others are sent past the end, where a scatter writes nothing.
    slots = op.expanded(op.where(mask, op.math("sub", seen, 1), size), 1)
    places = op.add(layers.ScatterNd(), op.arange(size, np.int32), slots, op.arange(size, np.int32))
    (count,) = sizes_of(op.network, op.taken(seen, 0, -1))
    return op.sliced(places, 0, slice(count))


CONVERTERS: dict[str, Converter] = {"Compress": compress, "NonZero": non_zero, "Unique": unique}
