"""Builds data-dependent selections: elements under a mask, and unique rows."""

from __future__ import annotations

import math

import numpy as np
from numpy.typing import DTypeLike

from gpuacc import layers
from gpuacc.builder import Builder
from gpuacc.builder.values import sizes_of, value_of
from gpuacc.graph import Tensor


def compacted(op: Builder, mask: Tensor, *tables: Tensor) -> list[Tensor]:
    """Moves each table's rows at which `mask` is true to the front, and fills the rest with zeros.

    Returns the tables, followed by the number of selected rows.
    """
    seen = op.add(layers.CumSum(), op.cast(mask, np.int32))
    # Unselected rows are sent past the end, where a scatter writes nothing.
    slots = op.expanded(op.where(mask, op.math("sub", seen, 1), mask.info.size), 1)
    moved = (
        op.add(layers.ScatterNd(), op.full(rows.shape, 0, rows.info.dtype), slots, rows)
        for rows in tables
    )
    return [*moved, op.taken(seen, 0, -1)]


def places(op: Builder, mask: Tensor) -> Tensor:
    """Returns the flat indices at which `mask` is true, as int32."""
    if mask.is_static:
        return Tensor.of(np.flatnonzero(value_of(op.network, mask)).astype(np.int32))
    if not (size := mask.info.size):
        return op.arange(0, np.int32)
    found, count = compacted(op, op.reshaped(mask, (size,)), op.arange(size, np.int32))
    return op.sliced(found, 0, slice(*sizes_of(op.network, count)))


def coordinates(op: Builder, x: Tensor, dtype: DTypeLike) -> Tensor:
    """Returns the coordinates of the elements that are not zero, as [axis, element]."""
    shape, column = x.shape, (x.info.rank, 1)
    strides = (math.prod(shape[axis + 1 :]) for axis in range(len(shape)))
    steps = op.math("div", places(op, op.cast(x, bool)), op.sizes(strides, np.int32, column))
    return op.cast(op.math("fmod", steps, op.sizes(shape, np.int32, column)), dtype)


def distinct(op: Builder, items: Tensor, is_sorted: bool) -> tuple[Tensor, Tensor, Tensor]:
    """Finds the unique rows of `items` [count, size].

    Returns each unique row's first index, each row's index among the unique rows, and each unique
    row's count. With `is_sorted` the unique rows ascend, with NaN last; otherwise they are in order
    of appearance.
    """
    count, size = items.shape
    keys = op.moved(items, 1, 0) if size else op.full((1, count), 0, np.int32)
    order, starts, kinds = _ranked(op, op.cast(keys, np.uint8) if keys.info.dtype == bool else keys)
    while (columns := kinds.shape[0]) > 1:  # Merge the ranks of each two columns into one key.
        pairs = op.padded(op.cast(kinds, np.int64), [(0, columns % 2), (0, 0)])
        high, low = (op.sliced(pairs, 0, slice(n, None, 2)) for n in (0, 1))
        order, starts, kinds = _ranked(op, op.math("add", op.math("mul", high, count), low))
    begins, kinds = places(op, starts), op.squeezed(kinds, [0])
    first = op.gather(op.squeezed(order, [0]), begins, 0)
    end = op.sizes((count,), np.int32)
    counts = op.math(
        "sub", op.sliced(op.add(layers.Concat(0), begins, end), 0, slice(1, None)), begins
    )
    if is_sorted:
        return first, kinds, counts
    first, order = _sorted(op, first)
    return first, op.gather(_sorted(op, order)[1], kinds, 0), op.gather(counts, order, 0)


def _sorted(op: Builder, x: Tensor) -> tuple[Tensor, ...]:
    return op.add_all(layers.TopK(x.shape[-1], largest=False), x)


def _ranked(op: Builder, keys: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Returns each row's sorting order, a mask of where new values start, and the keys' ranks."""
    values, order = _sorted(op, keys)
    positions = op.arange(keys.shape[1], np.int32)
    before = op.gather(values, op.math("max", op.math("sub", positions, 1), 0), 1)
    differs = op.math("and", op.math("not_equal", before, values), op.math("equal", before, before))
    ranks = op.add(layers.CumSum(1), op.cast(differs, np.int32))
    starts = op.math("or", differs, op.math("equal", positions, 0))
    return order, starts, op.add(layers.GatherElements(1), ranks, _sorted(op, order)[1])
