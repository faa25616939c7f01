"""The block formats of GGUF files, once their fields are laid out as codes and tables."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gpuacc.graph import Array
from gpuacc.quant.formats.base import Unpacking, WeightFormat


@dataclass(frozen=True)
class Ggml(WeightFormat):
    """A weight is (level - `zero`) * scale - minimum, where a level may have more bits than a code.

    In a nested format, a float of the whole super-block times a small integer of the block gives
    the scale, and likewise the minimum.
    """

    zero: int = 0
    high_bits: int = 0
    """The bits of a level above its code. A table of uint32 holds them, at `high_places`."""
    has_minimum: bool = False
    is_nested: bool = False
    shares_nibbles: bool = False
    """Whether the block's integer for the minimum is the upper half of that for the scale."""
    levels: tuple[int, ...] = ()
    """The signed byte that each of 16 codes stands for, if codes are looked up."""

    @property
    def tables(self) -> tuple[str, ...]:  # type: ignore[override]
        present = {
            "scales": True,
            "block_scales": self.is_nested,
            "minimums": self.has_minimum,
            "block_minimums": self.has_minimum and self.is_nested and not self.shares_nibbles,
            "high_bits": self.high_bits,
        }
        return tuple(name for name, is_present in present.items() if is_present)

    @property
    def has_quads(self) -> bool:
        return not self.levels

    @property
    def lookup(self) -> tuple[int, ...]:
        return self.levels

    @property
    def level_bits(self) -> int:
        return 8 if self.levels else self.bits + self.high_bits

    def high_places(self, positions: Array) -> Array:
        """Returns where in its word each weight has its high bits.

        Each lies in the byte that its code has, so one shift and one mask serve four weights.
        """
        fields, place = 8 // self.bits, positions % (32 // self.high_bits)
        quad = place // (4 * fields) * fields + place % fields
        return np.asarray(8 * (place // fields % 4) + quad * self.high_bits)

    def weights(self, codes: Array, entries: Mapping[str, Array]) -> Array:
        levels = np.array(self.levels, codes.dtype)[codes.astype(int)] if self.levels else codes
        if self.high_bits:
            blocks, size = codes.shape[-2:]
            shifts = self.high_places(np.arange(blocks * size, dtype=np.uint32))
            high = entries["high_bits"] >> shifts.reshape(blocks, size) & 2**self.high_bits - 1
            levels = levels + (high << self.bits).astype(codes.dtype)
        of_scale, of_minimum = entries.get("block_scales", 1), entries.get("block_minimums", 1)
        if self.shares_nibbles:
            of_minimum, of_scale = np.divmod(of_scale, 16)
        scaled = (levels - self.zero) * (entries["scales"] * of_scale)
        return np.asarray(scaled - entries.get("minimums", 0) * of_minimum)

    def scale_source(self, at: Unpacking) -> str:
        return self._nested(at, "scales", "& 15")

    def zero_source(self, at: Unpacking) -> int:
        return self.zero

    def minimum_source(self, at: Unpacking) -> str | None:
        return self._nested(at, "minimums", ">> 4") if self.has_minimum else None

    def level_source(self, codes: str, at: Unpacking) -> str:
        if self.levels:
            return self._looked_up(codes, f"int{at.lanes}")
        if not self.high_bits:
            return codes
        return f"({codes} | as_int{at.lanes}({self._raised(at, 1)}))"

    def quad_source(self, codes: str, at: Unpacking) -> str:
        return f"({codes}) | {self._raised(at, 0x01010101)}" if self.high_bits else codes

    def _raised(self, at: Unpacking, ones: int) -> str:
        """Returns C for the high bits, moved above the code in each byte that `ones` marks."""
        fields, place = 8 // self.bits, at.place_in(32 // self.high_bits)
        quad = f"{place} / {4 * fields} * {fields} + {place} % {fields}"
        shift = f"8 * ({place} / {fields} % 4) + ({quad}) * {self.high_bits}"
        mask = (2**self.high_bits - 1) * ones
        return f"({at.entries['high_bits']} >> ({shift}) & {mask:#x}U) << {self.bits}"

    def _nested(self, at: Unpacking, table: str, nibble: str) -> str:
        if not self.is_nested:
            return at.entries[table]
        if not self.shares_nibbles:
            return f"{at.entries[table]} * {at.entries['block_' + table]}"
        byte = f"convert_int{at.lanes}({at.entries['block_scales']})"
        return f"{at.entries[table]} * convert_float{at.lanes}({byte} {nibble})"

    def _looked_up(self, codes: str, vector: str) -> str:
        """Picks a level from four constant words, which is faster than a load for each lane."""
        a, b, c, d = (f"({vector})({word})" for word in np.array(self.levels, "i1").view("<i4"))
        word = f"({codes} < 8 ? ({codes} < 4 ? {a} : {b}) : ({codes} < 12 ? {c} : {d}))"
        return f"({word} << (24 - 8 * ({codes} & 3)) >> 24)"
