"""Cuts long loops into pieces, so that they fill a device and none trips a display's watchdog.

What no rule here shortens is refused by `Target.require_steps`, and goes to the next backend.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

from gpuacc.backends.opencl.compiler.codegen import c
from gpuacc.backends.opencl.compiler.families.reduction import (
    ReduceAxes,
    RowSoftmax,
    RowStandardization,
    softmax_in_parts,
)
from gpuacc.backends.opencl.compiler.families.weighted import finish
from gpuacc.backends.opencl.compiler.lowering import lower, split
from gpuacc.backends.opencl.compiler.target import Target, ceil_div
from gpuacc.graph import Tensor
from gpuacc.graph.sizes import divides, varies
from gpuacc.layers import BatchMatMul, CumSum, FullyConnected, Pad, Reshape, Slice, Transpose
from gpuacc.layers.reduction import identity
from gpuacc.passes.decompose import widened
from gpuacc.passes.rewrite import Replacement, Rewriter

_PIECE = 1024
_FEWEST_SPREAD = 2**16
"""From this many terms on, a second launch costs less than one work-group's walk over them."""
_CACHED_ELEMENTS = 2**15
_LONGEST_SCAN = 8 * _PIECE


def _is_long_row(length: int, target: Target) -> bool:
    """Whether 16 work-items that share the row cannot safely go over it three times."""
    return length > 4 * target.most_steps


def _in_pieces(graph: Rewriter, x: Tensor, axis: int, fill: float, piece: int = _PIECE) -> Tensor:
    """Splits an axis into the pieces and the place in each. `fill` pads the last piece."""
    axis, length = axis % x.info.rank, x.shape[axis]
    count = ceil_div(length, piece)
    if not divides(piece, length):
        widths = tuple((0, (count * piece - length) * (a == axis)) for a in range(x.info.rank))
        x = graph.add(Pad(widths, value=fill), x)
    return graph.add(Reshape((*x.shape[:axis], count, piece, *x.shape[axis + 1 :])), x)


def _in_registers(graph: Rewriter, x: Tensor) -> Tensor:
    return graph.cast(x, c.register_dtype(x.info.dtype))


def _in_two_rounds(graph: Rewriter, layer: ReduceAxes, x: Tensor, piece: int) -> Tensor:
    operation, length = layer.operation, math.prod(x.shape[axis] for axis in layer.axes)
    shape, first = layer.infer([x.info]).shape, layer.axes[0]
    after = [axis for axis in range(first, x.info.rank) if axis not in layer.axes]
    x = graph.add(Transpose((*range(first), *layer.axes, *after)), x)
    x = graph.add(Reshape((math.prod(shape[:first]), length, math.prod(shape[first:]))), x)
    if operation != "add":  # Only sums take a zero point into account.
        x = graph.cast(x, x.info.dtype)
    pieces = _in_pieces(graph, x, 1, identity(operation, x.info.dtype), piece)
    partial = graph.add(ReduceAxes(operation, (2,)), pieces)
    return graph.add(Reshape(shape), graph.add(ReduceAxes(operation, (1,)), partial))


@split.register
def _(layer: ReduceAxes, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    (x,) = inputs
    length = math.prod(x.shape[axis] for axis in layer.axes)
    # One work-group takes a row, so a few long rows would leave most of a GPU idle.
    is_idle = not varies(*x.shape) and length >= _FEWEST_SPREAD and x.info.size // length <= 64
    if not (is_idle or _is_long_row(length, target)):
        return None
    return _in_two_rounds(graph, layer, x, _PIECE)


@lower.register
def _(layer: ReduceAxes, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    """A CPU's work-items walk down columns, so together they should stay in its cache."""
    (x,), axes = inputs, layer.axes
    if not (target.for_cpu and axes) or varies(*x.shape) or axes[-1] - axes[0] >= len(axes):
        return None
    length, columns = math.prod(x.shape[a] for a in axes), math.prod(x.shape[axes[-1] + 1 :])
    rows, usual = x.info.size // (length * columns), max(_CACHED_ELEMENTS // columns, 16)
    if length <= 4 * usual or (columns == 1 and rows >= target.busy_items):
        return None
    # A padded piece of one column would be read lane by lane.
    unit = target.vector_width if columns == 1 else 1
    fitting = (n for n in range(usual, usual // 8, -1) if length % n == n % unit == 0)
    piece = next(fitting, usual * (columns > 1))
    return _in_two_rounds(graph, layer, x, piece) if piece else None


@split.register
def _(layer: RowSoftmax, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    (x,) = inputs
    if x.info.quantization or not _is_long_row(x.shape[-1], target):
        return None
    return softmax_in_parts(graph, layer.softmax, x)


@split.register
def _(
    layer: RowStandardization, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    (x,) = inputs
    if not _is_long_row(x.shape[-1], target):
        return None
    x = widened(graph, x)
    centred = graph.math("sub", x, graph.reduce("mean", x, [1], keep=True)) if layer.centres else x
    variance = graph.reduce("mean", graph.math("square", centred), [1], keep=True)
    factor = graph.math("rsqrt", graph.math("add", variance, layer.epsilon))
    return graph.math("mul", centred, factor)


@split.register
def _(layer: CumSum, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    """Scans each piece, and adds a scan of the pieces' totals."""
    (source,), axis = inputs, layer.axis % inputs[0].info.rank
    # A piece's product of floats may overflow where the running product does not.
    is_float_product = layer.operation == "mul" and source.info.is_float
    if source.shape[axis] <= _LONGEST_SCAN or is_float_product:
        return None
    start = identity(layer.operation, source.info.dtype)
    pieces = _in_pieces(graph, _in_registers(graph, source), axis, start)
    within = graph.add(replace(layer, axis=axis + 1), pieces)
    totals = graph.reduce("sum" if layer.operation == "add" else "prod", pieces, [axis + 1], True)
    before = graph.add(replace(layer, axis=axis, exclusive=True), totals)
    joined = graph.math(layer.operation, before, within)
    padded = (*source.shape[:axis], pieces.shape[axis] * _PIECE, *source.shape[axis + 1 :])
    result = graph.add(Slice((0,) * len(padded), source.shape), graph.add(Reshape(padded), joined))
    return graph.cast(result, source.info.dtype)


@split.register
def _(layer: BatchMatMul, graph: Rewriter, inputs: Sequence[Tensor], target: Target) -> Replacement:
    """Pieces of K become one more batch axis, which is then summed."""
    infos = [tensor.info for tensor in inputs]
    (_, depth), _ = layer.matrices(infos)
    if infos[0].quantization or depth <= target.most_steps // 8:
        return None

    def batched(x: Tensor, is_depth_last: bool) -> Tensor:
        x = _in_pieces(graph, _in_registers(graph, x), -1 if is_depth_last else -2, 0)
        return graph.add(Transpose.swapping(-3, -2, x.info.rank), x) if is_depth_last else x

    a, b = batched(inputs[0], not layer.transpose_a), batched(inputs[1], layer.transpose_b)
    sums = graph.reduce("sum", graph.add(layer, a, b), [-3])
    return graph.cast(sums, infos[0].dtype)


@split.register
def _(
    layer: FullyConnected, graph: Rewriter, inputs: Sequence[Tensor], target: Target
) -> Replacement:
    x, weights = inputs[:2]
    if x.info.quantization or weights.info.quantization or x.shape[-1] <= target.most_steps:
        return None
    rows = graph.add(Reshape((math.prod(x.shape[:-1]), x.shape[-1])), _in_registers(graph, x))
    sums = graph.add(BatchMatMul(transpose_b=True), rows, graph.cast(weights, rows.info.dtype))
    return finish(layer, graph, inputs, sums)
