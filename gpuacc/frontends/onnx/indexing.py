"""Operators that take tensors of indices."""

from __future__ import annotations

import numpy as np

from gpuacc import layers
from gpuacc.builder.blocks import packed_rows
from gpuacc.errors import ModelError
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Tensor
from gpuacc.graph.sizes import same_shape


def gather(op: OnnxOperation) -> Tensor:
    rows = None if op.axis(0) else packed_rows(op, op[0], op[1])
    return rows or op.gather(op[0], op[1], op.axis(0))


def scatter(op: OnnxOperation, indices: Tensor, batch_dims: int = 0) -> Tensor:
    data, updates = op[0], op[2]
    reduction = op.choice("reduction", "none", "add", "mul", "max", "min", "mean")
    operation = {"none": "replace", "mean": "add"}.get(reduction, reduction)
    layer = layers.ScatterNd(operation, batch_dims)
    if reduction != "mean":
        return op.add(layer, data, indices, updates)
    wide = np.promote_types(data.info.dtype, np.float32) if data.info.is_float else np.int64
    one = Tensor.of(np.ones((), wide))
    total, count = (
        op.add(layer, op.cast(old, wide), indices, op.cast(new, wide))
        for old, new in [(data, updates), [op.broadcast(one, x.shape) for x in (data, updates)]]
    )
    return op.cast(
        op.math("div" if data.info.is_float else "floor_div", total, count), data.info.dtype
    )


def scatter_elements(op: OnnxOperation) -> Tensor:
    """Leading axes that the indices cover whole become a batch, whose parts run side by side."""
    indices, along = op[1], op.axis(0)
    shared = along if same_shape(indices.shape[:along], op[0].shape[:along]) else 0
    coordinates = [
        op.broadcast(op.along(op.arange(size, indices.info.dtype), axis, indices), indices.shape)
        for axis, size in enumerate(indices.shape)
    ]
    coordinates[along] = indices
    return scatter(op, op.stacked(coordinates[shared:], -1), shared)


def scatter_into_cache(op: OnnxOperation) -> Tensor:
    cache, update, axis = op[0], op[1], op.axis(-2)
    batch, length = cache.shape[0], cache.shape[axis]
    starts = op.expanded(op.optional(2) or op.full((batch,), 0, np.int64), 1)
    sources = op.math("sub", op.arange(length), starts)
    if op.choice("mode", "linear", "circular") == "circular":
        sources = op.math("floor_mod", sources, length)
    if not update.shape[axis]:
        return cache
    bounds = op.math("greater_equal", sources, 0), op.math("less", sources, update.shape[axis])
    shape = [n if at in (0, axis) else 1 for at, n in enumerate(cache.shape)]
    written = op.reshaped(op.math("and", *bounds), shape)
    return op.where(written, op.add(layers.Gather(axis, batch_dims=1), update, sources), cache)


def one_hot(op: OnnxOperation) -> Tensor:
    depth, axis = int(op.scalar(1)), op.axis(-1, op[0].info.rank + 1)
    if depth < 1:
        raise ModelError(f"depth {depth} is not positive")
    indices = op.expanded(op.cast(op[0], np.int64), axis)
    indices = op.where(op.math("less", indices, 0), op.math("add", indices, depth), indices)
    is_hot = op.math("equal", indices, op.along(op.arange(depth), axis, indices))
    return op.where(is_hot, op.taken(op[2], 0, 1), op.taken(op[2], 0, 0))


def reverse_sequence(op: OnnxOperation) -> Tensor:
    batch_axis = op.choice("batch_axis", 1, 0)
    op.choice("time_axis", 1 - batch_axis)
    x, lengths = op.moved(op[0], batch_axis, 0), op.expanded(op.cast(op[1], np.int64), 1)
    steps = op.arange(x.shape[1])
    mirrored = op.math("sub", op.math("sub", lengths, 1), steps)
    sources = op.where(op.math("less", steps, lengths), mirrored, steps)
    return op.moved(op.add(layers.Gather(1, batch_dims=1), x, sources), 0, batch_axis)


CONVERTERS: dict[str, Converter] = {
    "Gather": gather,
    "GatherElements": lambda op: op.add(layers.GatherElements(op.axis(0)), op[0], op[1]),
    "GatherND": lambda op: op.add(layers.GatherNd(op.get("batch_dims", 0)), op[0], op[1]),
    "OneHot": one_hot,
    "ReverseSequence": reverse_sequence,
    "Scatter": scatter_elements,
    "ScatterElements": scatter_elements,
    "ScatterND": lambda op: scatter(op, op[1]),
    "TensorScatter": scatter_into_cache,
}
