"""Weights with a scale and a zero point for each block, as ONNX and TFLite files hold them."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array
from gpuacc.quant.formats.base import Unpacking, WeightFormat


@dataclass(frozen=True)
class Affine(WeightFormat):
    """A weight is (code - zero point) * scale. The zero point is by default 2^(bits - 1)."""

    tables = ("scales", "zero_points")
    optional_tables = 1

    @staticmethod
    def packing(
        values: Array, scales: Array, zeros: Array | None, size: int
    ) -> tuple[Affine, list[Array]]:
        """Returns the format, the codes and the tables of 8-bit `values` [rows, depth].

        `scales` and `zeros` have an entry for each `size` values in a row. Values that fit 4 bits
        are kept in 4.
        """
        (rows, depth), blocks = values.shape, scales.shape[1]
        is_signed = values.dtype.kind == "i"
        zeros = np.zeros(scales.shape, values.dtype) if zeros is None else zeros
        low, high = min(values.min(), zeros.min()), max(values.max(), zeros.max())
        bits = 4 if size % 2 == 0 and -8 * is_signed <= low and high < 16 - 8 * is_signed else 8
        codes, zeros = (x.view(np.uint8) + np.uint8(is_signed << bits - 1) for x in (values, zeros))
        padded = np.pad(codes, ((0, 0), (0, blocks * size - depth))).reshape(rows, blocks, size)
        packed = padded if bits == 8 else padded[..., ::2] | padded[..., 1::2] << 4
        is_usual = (zeros == 2 ** (bits - 1)).all()
        return Affine(bits), [packed, scales] if is_usual else [packed, scales, zeros]

    def weights(self, codes: Array, entries: Mapping[str, Array]) -> Array:
        zero = entries.get("zero_points", 2 ** (self.bits - 1))
        return np.asarray((codes - zero) * entries["scales"])

    def scale_source(self, at: Unpacking) -> str:
        return at.entries["scales"]

    def zero_source(self, at: Unpacking) -> str | int:
        return at.entries.get("zero_points") or 1 << self.bits - 1
