"""Packed weights from any file format, and the GEMMs and lookups that keep them packed."""

from __future__ import annotations

from collections.abc import Sequence

from gpuacc import layers
from gpuacc.builder.builder import Builder
from gpuacc.graph import Array, Tensor
from gpuacc.graph.nodes import Packed
from gpuacc.layers.blocks import BLOCK_UNIT
from gpuacc.quant.formats import Affine, WeightFormat


def packed_matrix(op: Builder, form: WeightFormat, parts: Sequence[Tensor], depth: int) -> Tensor:
    """Returns the real matrix [rows, depth] of these codes and tables, which knows its packing.

    Any layer can read it. `packed_product` and `packed_rows` use the parts instead.
    """
    layer = layers.DequantizeBlocks(format=form)
    matrix = op.sliced(op.add(layer, *parts), 1, slice(depth))
    matrix.packed = Packed(layer, tuple(parts))
    return matrix


def real_matrix(
    op: Builder, values: Array, scales: Array, zeros: Array | None, size: int
) -> Tensor:
    """Returns the `packed_matrix` of 8-bit values, with a scale for each `size` in a row."""
    form, parts = Affine.packing(values, scales, zeros, size)
    return packed_matrix(op, form, [*map(Tensor.of, parts)], values.shape[1])


def packed_product(
    op: Builder,
    x: Tensor,
    weights: Tensor,
    may_round_input: bool = False,
    is_transposed: bool = False,
) -> Tensor | None:
    """Multiplies by weights [units, depth], or by their transpose, if they can stay packed."""
    packed = weights.packed
    if not (packed and packed.is_transposed == is_transposed and x.info.is_float):
        return None
    assert isinstance(packed.layer, layers.DequantizeBlocks)
    size, depth = packed.layer.block_size(packed.parts[0].info), weights.shape[not is_transposed]
    if size % BLOCK_UNIT or x.shape[-1:] != (depth,):
        return None
    layer = layers.BlockFullyConnected(format=packed.layer.format, may_round_input=may_round_input)
    return op.add(layer, x, *packed.parts)


def packed_rows(op: Builder, table: Tensor, indices: Tensor) -> Tensor | None:
    """Returns those rows of a matrix, if it is packed. Only they become floats."""
    if not (packed := table.packed) or packed.is_transposed:
        return None
    rows = op.add(packed.layer, *(op.gather(part, indices, 0) for part in packed.parts))
    return op.sliced(rows, -1, slice(table.shape[1]))
