"""Weights in blocks, from any format, and the products and lookups that keep them packed."""

from __future__ import annotations

import numpy as np

from gpuacc import layers
from gpuacc.builder.builder import Builder
from gpuacc.graph import Array, Node, Tensor
from gpuacc.layers.blocks import BLOCK_UNIT


def real_matrix(
    op: Builder, values: Array, scales: Array, zeros: Array | None, size: int
) -> Tensor:
    """Of 8-bit `values` [rows, depth], with `scales` and `zeros` for each block of `size` in a row.

    Values that fit 4 bits are kept in 4.
    """
    (rows, depth), blocks = values.shape, scales.shape[1]
    is_signed = values.dtype.kind == "i"
    zeros = np.zeros(scales.shape, values.dtype) if zeros is None else zeros
    low, high = min(values.min(), zeros.min()), max(values.max(), zeros.max())
    bits = 4 if size % 2 == 0 and -8 * is_signed <= low and high < 16 - 8 * is_signed else 8
    unsigned, zeros = (x.view(np.uint8) + np.uint8(is_signed << bits - 1) for x in (values, zeros))
    padded = np.pad(unsigned, ((0, 0), (0, blocks * size - depth))).reshape(rows, blocks, size)
    packed = padded if bits == 8 else padded[..., ::2] | padded[..., 1::2] << 4
    parts = [packed, scales] if (zeros == 2 ** (bits - 1)).all() else [packed, scales, zeros]
    real = op.add(layers.DequantizeBlocks(bits=bits), *map(Tensor.of, parts))
    return op.sliced(real, 1, slice(depth))


def packed_product(
    op: Builder, x: Tensor, weights: Tensor, may_round_input: bool = False, is_turned: bool = False
) -> Tensor | None:
    """With weights [units, depth], or `is_turned` the other way, if they are in fit blocks."""
    if not (node := _dequantized(weights, is_turned)) or not x.info.is_float:
        return None
    blocks = node.layer
    assert isinstance(blocks, layers.DequantizeBlocks)
    size, depth = blocks.block_size(node.infos[0]), weights.shape[not is_turned]
    if size % BLOCK_UNIT or x.shape[-1:] != (depth,) or depth <= node.output.shape[1] - size:
        return None
    layer = layers.BlockFullyConnected(bits=blocks.bits, may_round_input=may_round_input)
    return op.add(layer, x, *node.inputs)


def packed_rows(op: Builder, table: Tensor, indices: Tensor) -> Tensor | None:
    """Those rows of a matrix, if it comes from blocks. Only they become floats."""
    if not (node := _dequantized(table)):
        return None
    rows = op.add(node.layer, *(op.gather(part, indices, 0) for part in node.inputs))
    return op.sliced(rows, -1, slice(table.shape[1]))


def _dequantized(matrix: Tensor, is_turned: bool = False) -> Node | None:
    """The `DequantizeBlocks` of whose result `matrix` is the first columns."""
    if matrix.info.rank != 2:
        return None
    node, depth = matrix.producer, matrix.shape[not is_turned]
    while node and node.layer == layers.Transpose((1, 0)):
        node, is_turned = node.inputs[0].producer, not is_turned
    if node and node.layer == layers.StridedSlice.along(1, 2, None, depth, 1):
        node = node.inputs[0].producer
    return (
        node if node and isinstance(node.layer, layers.DequantizeBlocks) and not is_turned else None
    )
