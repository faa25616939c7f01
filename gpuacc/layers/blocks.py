"""Weights of 2, 4 or 8 bits, in blocks that each have a scale and a zero point."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array, Layer, TensorInfo, rules

BLOCK_UNIT = 16
"""The weights in a block of a `BlockFullyConnected` are a multiple of this."""
_ROWS_AT_ONCE = 4096
"""The reference makes floats of so many, since a vocabulary's would take gigabytes."""


@dataclass(frozen=True, kw_only=True)
class DequantizeBlocks(Layer):
    """(value - zero point) * scale, as [..., all the blocks' weights] in the scales' type.

    Inputs: uint8 [..., blocks, bytes], with unsigned values from each byte's low bits on; scales
    [..., blocks]; and optionally zero points like them, which by default are 2^(bits - 1).
    """

    arity = (2, 3)

    bits: int = 4

    def block_size(self, packed: TensorInfo) -> int:
        return packed.shape[-1] * 8 // self.bits

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        packed, scales, *zeros = inputs
        named = dict(zip(("scales", "zero_points"), inputs[1:], strict=False))
        return (
            rules.holds(self.bits in (2, 4, 8), f"bits is {self.bits}, not 2, 4 or 8")
            + rules.type_is("uint8", weights=packed)
            + rules.type_any_of(rules.FLOATS, scales=scales)
            + [r for z in zeros for r in rules.type_any_of(("uint8", *rules.FLOATS), zero_points=z)]
            + (rules.rank_at_least(2, weights=packed) or rules.shape_is(packed.shape[:-1], **named))
        )

    def infer(self, inputs: Sequence[TensorInfo]) -> TensorInfo:
        packed, scales = inputs[:2]
        return scales.with_shape((*scales.shape[:-1], scales.shape[-1] * self.block_size(packed)))

    def compute(self, arrays: Sequence[Array], inputs: Sequence[TensorInfo]) -> Array:
        packed, scales, *zeros = arrays
        values = unpacked(packed, self.bits).astype(np.promote_types(scales.dtype, np.float32))
        values -= zeros[0][..., None] if zeros else 2 ** (self.bits - 1)
        return np.asarray(values * scales[..., None]).reshape(*scales.shape[:-1], -1)


@dataclass(frozen=True, kw_only=True)
class BlockFullyConnected(Layer):
    """Inputs: [..., depth], and the `DequantizeBlocks` inputs of weights [units, depth].

    The last block may reach past the depth. Gives [..., units].
    """

    arity = (3, 4)

    bits: int = 4
    may_round_input: bool = False
    """Whether kernels may round the input to 8 bits, with a scale for every 32 values."""

    @property
    def blocks(self) -> DequantizeBlocks:
        return DequantizeBlocks(bits=self.bits)

    def check(self, inputs: Sequence[TensorInfo]) -> list[str]:
        x, packed, *_ = inputs
        reasons = rules.type_any_of(rules.FLOATS, input=x) + rules.rank_at_least(1, input=x)
        if reasons := reasons + (rules.rank_is(3, weights=packed) or self.blocks.check(inputs[1:])):
            return reasons
        size, depth, blocks = self.blocks.block_size(packed), x.shape[-1], packed.shape[1]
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
            rows = [array[first : first + _ROWS_AT_ONCE] for array in arrays[1:]]
            columns.append(x @ self.blocks.compute(rows, inputs[1:])[:, : x.shape[-1]].T)
        return np.concatenate(columns, -1)

    def multiply_adds(self, inputs: Sequence[TensorInfo]) -> int:
        return math.prod(inputs[0].shape) * inputs[1].shape[0]


def unpacked(packed: Array, bits: int) -> Array:
    """The unsigned values in the bytes of the last axis."""
    fields = [packed >> shift & 2**bits - 1 for shift in range(0, 8, bits)]
    return np.stack(fields, -1).reshape(*packed.shape[:-1], -1)
