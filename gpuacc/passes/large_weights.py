"""Splits constant weights that are over a device's largest allocation, by their rows."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

import numpy as np

from gpuacc.graph import Layer, Node, Tensor, TensorInfo
from gpuacc.graph.sizes import varies
from gpuacc.layers import BlockFullyConnected, Concat, FullyConnected, Gather
from gpuacc.passes.folding import fold_constants
from gpuacc.passes.provenance import Rewritten
from gpuacc.passes.rewrite import Replacement, Rewriter, rewrite

_ROW_UNIT = 192
"""Pieces are whole panels for every GEMM, so that packing pads only the last."""


def weight_positions(layer: Layer, count: int) -> range:
    """Returns the inputs of a layer that can be split by their first axis, if it has any."""
    if isinstance(layer, FullyConnected | BlockFullyConnected):
        return range(1, count)
    return range(isinstance(layer, Gather) and layer == Gather(0))


def has_constant_weights(node: Node) -> bool:
    return all(node.inputs[at].is_static for at in weight_positions(node.layer, len(node.inputs)))


def first_piece(layer: Layer, inputs: Sequence[TensorInfo], most_bytes: int) -> list[TensorInfo]:
    """Returns a layer's inputs as they are for the first piece of its weights."""
    rows, split = _rows_in_piece(layer, inputs, most_bytes), weight_positions(layer, len(inputs))
    return [
        info.with_shape((rows, *info.shape[1:])) if rows and at in split else info
        for at, info in enumerate(inputs)
    ]


def split_large_weights(network: Rewritten, most_bytes: int) -> Rewritten:
    if not any(_rows_in_piece(n.layer, n.infos, most_bytes) for n in network.live_nodes()):
        return network
    return rewrite(network, fold_constants, partial(_split, most_bytes))


def _rows_in_piece(layer: Layer, inputs: Sequence[TensorInfo], most_bytes: int) -> int:
    """Returns 0 for weights that stay whole. A piece has room to be widened as it is packed."""
    weights = [inputs[at] for at in weight_positions(layer, len(inputs))]
    if not weights or any(x.is_per_axis or not x.rank or varies(*x.shape) for x in weights):
        return 0
    largest = max(weights, key=lambda info: info.nbytes)
    if largest.nbytes <= most_bytes - most_bytes // 64:
        return 0
    rows = most_bytes // 2 // (largest.nbytes // largest.shape[0])
    return rows // _ROW_UNIT * _ROW_UNIT or rows


def _split(most_bytes: int, graph: Rewriter, layer: Layer, inputs: Sequence[Tensor]) -> Replacement:
    rows = _rows_in_piece(layer, [tensor.info for tensor in inputs], most_bytes)
    weights = [inputs[at] for at in weight_positions(layer, len(inputs))]
    if not (rows and all(tensor.is_constant for tensor in weights)):
        return None
    length = weights[0].shape[0]
    pieces = {
        start: [graph.sliced(tensor, 0, slice(start, start + rows)) for tensor in weights]
        for start in range(0, length, rows)
    }
    if not isinstance(layer, Gather):
        results = (graph.add(layer, inputs[0], *piece) for piece in pieces.values())
        return graph.add(Concat(-1), *results)
    given = graph.cast(inputs[1], np.int32)
    indices = graph.where(graph.math("less", given, 0), graph.math("add", given, length), given)
    result = None
    for start, (table,) in pieces.items():
        own = graph.math("sub", indices, start)
        inside = graph.math("min", graph.math("max", own, 0), table.shape[0] - 1)
        found = graph.add(layer, table, inside)
        is_here = graph.math("greater_equal", own, 0)
        is_here = graph.reshaped(is_here, own.shape + (1,) * (table.info.rank - 1))
        result = found if result is None else graph.where(is_here, found, result)
    return result
