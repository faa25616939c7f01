"""Layers over weights that are packed in blocks, in any `WeightFormat`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Layer, TensorInfo, rules
from gpuacc.quant.formats import Affine, WeightFormat
from gpuacc.quant.formats.base import CODE_BITS

BLOCK_UNIT = 16
"""The block size of a `BlockFullyConnected` must be a multiple of this."""
_TABLE_TYPES = ("uint8", "int8", "uint32", *rules.FLOATS)
_ROWS_AT_ONCE = 4096
"""The reference dequantizes so many rows at a time, since a vocabulary's would take gigabytes."""


@dataclass(frozen=True, kw_only=True)
class _OverBlocks(Layer):
    bits: int = 4
    """Stands for `format=Affine(bits)`, whose tables are scales and optionally zero points."""
    format: WeightFormat = None  # type: ignore[assignment]

    def __post_init__(self) -> None:
        object.__setattr__(self, "format", self.format or Affine(self.bits))
        object.__setattr__(self, "bits", self.format.bits)

    def block_size(self, codes: TensorInfo) -> int:
        return self.format.block_size(codes.shape[-1])

    def _weight_problems(self, codes: TensorInfo, *tables: TensorInfo) -> list[str]:
        names = self.format.tables
        if not len(names) - self.format.optional_tables <= len(tables) <= len(names):
            return [f"{len(tables)} tables were given, but the format has {', '.join(names)}"]
        first, *others = ({name: table} for name, table in zip(names, tables, strict=False))
        reasons = (
            rules.holds(self.bits in CODE_BITS, f"bits is {self.bits}, not 2, 4 or 8")
            + rules.type_is("uint8", weights=codes)
            + rules.type_any_of(rules.FLOATS, **first)
            + [r for t in others for r in rules.type_any_of(_TABLE_TYPES, **t)]
            + rules.rank_at_least(2, weights=codes)
        )
        return reasons or [
            f"{name}, {table}, cannot cover the rows of {codes} in equal shares"
            for name, table in zip(names, tables, strict=False)
            if not self._covers(table, codes)
        ]

    def _covers(self, table: TensorInfo, codes: TensorInfo) -> bool:
        """Whether each entry covers whole blocks, or an equal part of one."""
        if table.rank != codes.rank - 1 or table.shape[:-1] != codes.shape[:-2]:
            return False
        entries, blocks = table.shape[-1], codes.shape[-2]
        if entries == blocks or not (entries and blocks):
            return entries == blocks
        if entries < blocks:
            return blocks % entries == 0
        return entries % blocks == 0 and self.block_size(codes) % (entries // blocks) == 0


@dataclass(frozen=True, kw_only=True)
class DequantizeBlocks(_OverBlocks):
    """Gives the weights as [..., all the blocks' weights], in the type of the first table.

    Inputs: the codes as uint8 [..., blocks, bytes], and the format's tables as [..., entries].
    """

    arity = (2, None)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        return self._weight_problems(*inputs)

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        codes, first = inputs[:2]
        return first.with_shape((*codes.shape[:-2], codes.shape[-2] * self.block_size(codes)))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        return self.format.dequantized(arrays[0], arrays[1:])


@dataclass(frozen=True, kw_only=True)
class BlockFullyConnected(_OverBlocks):
    """Multiplies an input [..., depth] by block-quantized weights [units, depth].

    The inputs after the first are those of `DequantizeBlocks`. The last block may reach past the
    depth. The output is [..., units].
    """

    arity = (3, None)

    may_round_input: bool = False
    """Whether kernels may quantize the input to 8 bits, with a scale for every 32 values."""

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        x, codes, *_ = inputs
        reasons = rules.type_any_of(rules.FLOATS, input=x) + rules.rank_at_least(1, input=x)
        reasons += rules.rank_is(3, weights=codes) or self._weight_problems(*inputs[1:])
        if reasons:
            return reasons
        size, depth, blocks = self.block_size(codes), x.shape[-1], codes.shape[1]
        return rules.holds(
            size and not size % BLOCK_UNIT, f"a block of {size} is no multiple of {BLOCK_UNIT}"
        ) or rules.holds(
            depth and (depth + size - 1) // size == blocks,
            f"input has depth {depth}, but the weights have {blocks} blocks of {size}",
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        return inputs[0].with_shape((*inputs[0].shape[:-1], inputs[1].shape[0]))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        x, columns = arrays[0].astype(np.float64), []
        for first in range(0, len(arrays[1]), _ROWS_AT_ONCE):
            codes, *tables = (array[first : first + _ROWS_AT_ONCE] for array in arrays[1:])
            columns.append(x @ self.format.dequantized(codes, tables)[:, : x.shape[-1]].T)
        return np.concatenate(columns, -1)

    def multiply_adds(self, inputs: Sequence[TensorInfo]) -> int:
        return math.prod(inputs[0].shape) * inputs[1].shape[0]
