"""Operators that take or produce tensors of indices."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np
import tflite

from gpuacc import layers
from gpuacc.builder import selection
from gpuacc.builder.blocks import packed_rows
from gpuacc.builder.values import sizes_of
from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.tflite.operation import Converter, TfliteOperation, counting
from gpuacc.graph import Shape, Tensor
from gpuacc.graph.sizes import varies
from gpuacc.layers.hashing import Projection

_PROJECTIONS: dict[int, Projection] = {1: "sparse", 2: "dense"}


def _indices(op: TfliteOperation, tensor: Tensor) -> Tensor:
    return op.cast(tensor, np.promote_types(tensor.info.dtype, np.int32))


def _positions(op: TfliteOperation, indices: Tensor, count: int, axes_after: int = 0) -> Tensor:
    places = (
        op.arange(count, indices.info.dtype) if varies(count) else op.like(indices, counting(count))
    )
    return op.reshaped(places, (count,) + (1,) * axes_after)


def _filled(op: TfliteOperation, shape: Shape, value: Tensor) -> Tensor:
    return op.add(layers.BroadcastTo(shape), value)


def _rows(op: TfliteOperation, table: Tensor, rows: Tensor) -> Tensor:
    return op.add(layers.Gather(), table, rows)


def _scattered(
    op: TfliteOperation, operation: str, into: Tensor, places: Tensor, updates: Tensor
) -> Tensor:
    return op.add(layers.ScatterNd(operation), into, places, updates) if into.info.size else into


def gather(op: TfliteOperation) -> Tensor:
    shared = op.options.get("BatchDims")
    layer = layers.Gather(op.options.get("Axis"), shared + op[1].info.rank * (shared < 0))
    return op.add(layer, op.copied(0), _indices(op, op[1]))


def embedding_lookup(op: TfliteOperation) -> Tensor:
    """Converts EMBEDDING_LOOKUP. Only the selected rows of a quantized table are dequantized."""
    rows, table = op[0], op[1]
    if real := packed_rows(op, table, rows):
        return op.cast(real, op.output.dtype)
    if not (table.info.quantization and op.output.dtype.kind == "f"):
        return _rows(op, op.copied(1), rows)
    scales = Tensor.of(table.info.qparams.arrays(table.info.rank)[0])
    if table.info.qparams.axis == 0:
        scales = _rows(op, scales, rows)
    picked = op.cast(_rows(op, op.cast(table, np.int8), rows), np.float32)
    return op.cast(op.math("mul", picked, scales), op.output.dtype)


def sparse_embedding_lookup(op: TfliteOperation) -> Tensor:
    """Converts EMBEDDING_LOOKUP_SPARSE (row ids, their bags, the bags' shape, weights, table)."""
    bags, table = op.integers(2)[:-1], op[4]
    places = op.add(layers.Slice((0, 0), (-1, len(bags))), op[1])
    weights = op.reshaped(op[3], (-1,) + (1,) * (table.info.rank - 1))

    def by_bag(values: Tensor) -> Tensor:
        zeros = _filled(op, bags + values.shape[1:], op.like(values, 0))
        return _scattered(op, "add", zeros, places, values)

    sums = by_bag(op.math("mul", _rows(op, table, op[0]), weights))
    combiner = op.options.get("Combiner")
    if combiner == tflite.CombinerType.SUM:
        return sums
    if combiner == tflite.CombinerType.MEAN:
        divisors = by_bag(weights)
    elif combiner == tflite.CombinerType.SQRTN:
        divisors = op.add(layers.Activation("sqrt"), by_bag(op.math("mul", weights, weights)))
    else:
        raise UnsupportedError(f"unsupported option Combiner = {combiner}")
    is_empty = op.math("equal", by_bag(_filled(op, weights.shape, op.like(weights, 1))), 0)
    return op.add(layers.Select(), is_empty, sums, op.math("div", sums, divisors))


def hashtable_lookup(op: TfliteOperation) -> Sequence[Tensor]:
    """Converts HASHTABLE_LOOKUP (queries, keys, a row for each key). A miss gives zeros."""
    matches = op.math("equal", op.reshaped(op[0], (-1, 1)), op[1])
    table = op.relabelled(op[2], None)
    hits = op.add(layers.Reduce("any", (1,)), matches)
    rows = _rows(op, table, op.add(layers.ArgMinMax("max"), matches))
    is_hit = op.reshaped(hits, (-1,) + (1,) * (table.info.rank - 1))
    return op.add(layers.Select(), is_hit, rows, op.like(rows, 0)), op.cast(hits, np.uint8)


def lsh_projection(op: TfliteOperation) -> Tensor:
    projection = _PROJECTIONS[op.options.get("Type")]
    return op.add(layers.LshProjection(projection), *op.present())


def scatter(op: TfliteOperation) -> Tensor:
    """Converts SCATTER_ND. Updates of the same element are added, or for bool joined by "or"."""
    dtype, zero = op.output.dtype, op.output.qparams.zero_point if op.output.quantization else 0
    updates = op.cast(op[1], np.int32 if dtype == np.bool_ or zero else dtype)
    if zero:
        updates = op.math("sub", updates, zero)
    zeros = _filled(op, op.integers(2), op.like(updates, zero))
    return op.cast(_scattered(op, "add", zeros, _indices(op, op[0]), updates), dtype)


def sparse_to_dense(op: TfliteOperation) -> Tensor:
    op.options.ignore("ValidateIndices")
    shape = op.integers(1)
    places = op.reshaped(op[0], (op[0].info.size // len(shape), len(shape)))
    dense = _filled(op, shape, op.reshaped(op.copied(3), ()))
    return _scattered(op, "replace", dense, places, _filled(op, places.shape[:1], op.copied(2)))


def segments(operation: str, op: TfliteOperation) -> Tensor:
    """Converts a segment reduction. An element with a negative segment id is dropped.

    Without a count input, the highest id gives the number of segments.
    """
    x, ids = op[0], op[1]
    if op.optional(2):
        count = op.integer(2)
    else:
        (highest,) = sizes_of(op.network, op.add(layers.Reduce("max", (0,)), ids))
        count = max(highest + 1, 0)
    limits = np.finfo(x.info.dtype) if x.info.dtype.kind == "f" else np.iinfo(x.info.dtype)
    empty = {"add": 0, "mul": 1, "max": limits.min, "min": limits.max}[operation]
    places = op.add(layers.Select(), op.math("less", ids, 0), op.like(ids, count), ids)
    start = _filled(op, (count, *x.shape[ids.info.rank :]), op.like(x, empty))
    return _scattered(op, operation, start, op.reshaped(places, (*ids.shape, 1)), x)


def one_hot(op: TfliteOperation) -> Tensor:
    shape = op[0].shape
    axis = range(len(shape) + 1)[op.options.get("Axis")]
    indices = op.reshaped(op[0], (*shape[:axis], 1, *shape[axis:]))
    is_on = op.math("equal", indices, _positions(op, indices, op.integer(1), len(shape) - axis))
    return op.add(layers.Select(), is_on, *(op.reshaped(op.copied(i), ()) for i in (2, 3)))


def bucketize(op: TfliteOperation) -> Tensor:
    """Converts BUCKETIZE. A value's bucket is the number of boundaries that are not above it."""
    x, boundaries = op[0], op.options.get("Boundaries", ())
    dtype = np.float64 if x.info.dtype == np.float64 else np.float32
    x = op.cast(op.reshaped(x, (*x.shape, 1)), dtype)
    passed = op.add(layers.ElementwiseUnary("not"), op.math("less", x, boundaries))
    return op.add(layers.Reduce("sum", (-1,)), op.cast(passed, np.int32))


def set_diagonal(op: TfliteOperation, matrices: Tensor, diagonals: Tensor) -> Tensor:
    *_, rows, columns = matrices.shape
    if diagonals.shape[-1] != min(rows, columns):
        raise ModelError(f"{diagonals.info} is not the diagonal of {matrices.info}")
    row = Tensor.of(counting(rows)[:, None])
    is_diagonal = op.math("equal", row, counting(columns))
    return op.add(layers.Select(), is_diagonal, op.add(layers.Gather(-1), diagonals, row), matrices)


def diagonal(op: TfliteOperation) -> Tensor:
    x = op[0]
    return set_diagonal(op, _filled(op, (*x.shape, x.shape[-1]), op.like(x, 0)), x)


def reverse_sequence(op: TfliteOperation) -> Tensor:
    x, along, batch = op[0], op.options.get("SeqDim"), op.options.get("BatchDim")
    lengths = op.reshaped(op[1], (-1,) + (1,) * (x.info.rank - 1 - batch))
    steps = _positions(op, lengths, x.shape[along], x.info.rank - 1 - along)
    mirrored = op.math("sub", op.math("sub", lengths, steps), 1)
    sources = op.add(layers.Select(), op.math("less", steps, lengths), mirrored, steps)
    return op.add(layers.GatherElements(along), x, _filled(op, x.shape, sources))


def _within(op: TfliteOperation, x: Tensor, highest: int) -> Tensor:
    return op.math("min", op.math("max", x, 0), highest)


def update_slice(op: TfliteOperation) -> Tensor:
    """Converts DYNAMIC_UPDATE_SLICE. The start stays data, so a new start compiles nothing."""
    x, update = op.copied(0), op.copied(1)
    if not update.info.size:
        return x
    is_inside = Tensor.of(True)
    for axis, (whole, part) in enumerate(zip(x.shape, update.shape, strict=True)):
        if part > whole:
            raise ModelError(f"{update.info} does not fit into {x.info}")
        if part < whole:
            start = _within(op, op.add(layers.Slice((axis,), (1,)), op[2]), whole - part)
            places = op.math("sub", _positions(op, start, whole), start)
            update = op.add(layers.Gather(axis), update, places)
            within = op.math("equal", places, _within(op, places, part - 1))
            within = op.reshaped(within, (whole,) + (1,) * (x.info.rank - 1 - axis))
            is_inside = op.add(layers.LogicalBinary("and"), is_inside, within)
    return op.add(layers.Select(), is_inside, update, x)


def where(op: TfliteOperation) -> Tensor:
    return op.moved(selection.coordinates(op, op[0], op.output.dtype), 0, 1)


def unique(op: TfliteOperation) -> Sequence[Tensor]:
    """Converts UNIQUE. Values keep the order in which they first appear."""
    op.options.ignore("IdxOutType")
    x = op[0]
    if not x.info.size:
        return x, op.cast(x, op.outputs[1].dtype)
    first, kinds, _ = selection.distinct(op, op.expanded(op.relabelled(x, None), 1), False)
    return _rows(op, x, first), op.cast(kinds, op.outputs[1].dtype)


CONVERTERS: dict[str, Converter] = {
    "BUCKETIZE": bucketize,
    "DYNAMIC_UPDATE_SLICE": update_slice,
    "EMBEDDING_LOOKUP": embedding_lookup,
    "EMBEDDING_LOOKUP_SPARSE": sparse_embedding_lookup,
    "GATHER": gather,
    "GATHER_ND": lambda op: op.add(layers.GatherNd(), op[0], _indices(op, op[1])),
    "HASHTABLE_LOOKUP": hashtable_lookup,
    "LSH_PROJECTION": lsh_projection,
    "MATRIX_DIAG": diagonal,
    "MATRIX_SET_DIAG": lambda op: set_diagonal(op, op.copied(0), op.copied(1)),
    "ONE_HOT": one_hot,
    "REVERSE_SEQUENCE": reverse_sequence,
    "SCATTER_ND": scatter,
    "SEGMENT_SUM": partial(segments, "add"),
    "SPARSE_TO_DENSE": sparse_to_dense,
    "UNIQUE": unique,
    "UNSORTED_SEGMENT_MAX": partial(segments, "max"),
    "UNSORTED_SEGMENT_MIN": partial(segments, "min"),
    "UNSORTED_SEGMENT_PROD": partial(segments, "mul"),
    "UNSORTED_SEGMENT_SUM": partial(segments, "add"),
    "WHERE": where,
}
