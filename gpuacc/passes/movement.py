"""Decomposes layers that only move elements into reshapes, transposes, broadcasts and slices."""

from __future__ import annotations

import math
from collections.abc import Sequence
from itertools import accumulate, pairwise

from gpuacc import layers
from gpuacc.graph import Shape, Tensor
from gpuacc.layers import Reshape, Transpose
from gpuacc.passes.decompose import parts
from gpuacc.passes.rewrite import Replacement, Rewriter


def dealt(
    graph: Rewriter, x: Tensor, split: Sequence[int], order: Sequence[int], shape: Shape
) -> Tensor:
    """Splits the axes of `x`, reorders the pieces, and joins them into `shape`."""
    pieces = graph.add(Transpose(tuple(order)), graph.add(Reshape(tuple(split)), x))
    return graph.add(Reshape(shape), pieces)


@parts.register
def _(layer: layers.Permute, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    return graph.add(layer.transpose, *inputs)


@parts.register
def _(layer: layers.Splitter, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    (x,), ends = inputs, pairwise(accumulate(layer.sizes, initial=0))
    return [
        graph.add(layers.StridedSlice.along(layer.axis, x.info.rank, *pair), x) for pair in ends
    ]


@parts.register
def _(layer: layers.Stack, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    raised = Reshape(layer.infer([inputs[0].info]).shape)
    return graph.add(layers.Concat(layer.axis), *(graph.add(raised, x) for x in inputs))


@parts.register
def _(layer: layers.Tile, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    (x,) = inputs
    spaced = graph.add(Reshape(tuple(n for size in x.shape for n in (1, size))), x)
    wide = tuple(n for pair in zip(layer.multiples, x.shape, strict=True) for n in pair)
    return graph.add(
        Reshape(layer.infer([x.info]).shape), graph.add(layers.BroadcastTo(wide), spaced)
    )


@parts.register
def _(layer: layers.ChannelShuffle, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    (x,), axis = inputs, layer.axis % inputs[0].info.rank
    split = (math.prod(x.shape[:axis]), layer.groups, -1, math.prod(x.shape[axis + 1 :]))
    return dealt(graph, x, split, (0, 2, 1, 3), x.shape)


@parts.register
def _(layer: layers.DepthToSpace, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    (x,), b, shape = inputs, layer.block, layer.infer([inputs[0].info]).shape
    if layer.interleaved:
        return dealt(graph, x, (*x.shape[:3], -1, b, b), (0, 1, 4, 2, 5, 3), shape)
    return dealt(graph, x, (*x.shape[:3], b, b, -1), (0, 1, 3, 2, 4, 5), shape)


@parts.register
def _(layer: layers.SpaceToDepth, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    (x,), b, shape = inputs, layer.block, layer.infer([inputs[0].info]).shape
    return dealt(graph, x, (*shape[:2], b, shape[2], b, -1), (0, 1, 3, 2, 4, 5), shape)


@parts.register
def _(layer: layers.SpaceToBatchNd, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    (x,), shape, count = inputs, layer.infer([inputs[0].info]).shape, len(layer.block)
    blocks = (n for pair in zip(shape[1:], layer.block, strict=False) for n in pair)
    order = (*range(2, 2 * count + 1, 2), 0, *range(1, 2 * count + 2, 2))
    padded = graph.add(layer.padding(x.info.rank), x)
    return dealt(graph, padded, (x.shape[0], *blocks, -1), order, shape)


@parts.register
def _(layer: layers.BatchToSpaceNd, graph: Rewriter, inputs: Sequence[Tensor]) -> Replacement:
    (x,), shape, count = inputs, layer.infer([inputs[0].info]).shape, len(layer.block)
    _, space, rest = layer.parts_of(x.info)
    order = (count, *(axis for i in range(count) for axis in (count + 1 + i, i)), 2 * count + 1)
    sizes = (n * b for n, b in zip(space, layer.block, strict=True))
    whole = dealt(graph, x, (*layer.block, shape[0], *space, -1), order, (shape[0], *sizes, *rest))
    begin = (0, *(before for before, _ in layer.margins), *(0,) * len(rest))
    return graph.add(layers.Slice(begin, shape), whole)
