"""The table of the instructions with which processors multiply 8-bit values.

Each row names functions of `kernels_cl/cpu_dots.cl`, and is a fast path with a self-test. In a
row's C expressions, `{n}` is the count of 32-bit lanes, `{vector}` has other terms in each lane,
and `{word}` has the terms that all lanes share. Better rows come first.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from gpuacc.backends.opencl.compiler.target import Target

_SSSE3_AND_WIDER = {4: "SSSE3", 8: "AVX2", 16: "AVX512BW"}
_VNNI = dict.fromkeys((4, 8, 16), "AVX512VNNI")
_AVX_VNNI = dict.fromkeys((4, 8), "AVXVNNI")
_NEON, _DOT_PRODUCT, _I8MM = {4: "ASIMD"}, {4: "ASIMDDP"}, {4: "I8MM"}
_LARGEST_INPUT = 127
"""The largest size of a value that `QuantizeSlices` gives."""


@dataclass(frozen=True, eq=False)
class Instruction:
    features: Mapping[int, str]
    """For each count of lanes, the entry of `DeviceProfile.cpu_features` that it needs."""
    add: str
    """The `{sums}` plus the products of `{vector}` and `{word}`."""
    is_signed: bool = False
    """Whether both operands are signed. Otherwise one is unsigned."""
    together: int = 4
    """The terms that one column multiplies and adds at once."""
    rows: int = 1
    """The rows that it takes at once. Two rows' sums lie in one vector of twice the lanes."""
    widens: bool = False
    """Whether both operands are first widened to 16 bits."""

    def added(self, lanes: int, sums: str, vector: str, word: str) -> str:
        return self.add.format(n=lanes, sums=sums, vector=vector, word=word)


@dataclass(frozen=True, eq=False)
class ByteDot(Instruction):
    """For a GEMM of 8-bit tensors. The vector is signed weights, and the word is the input's."""

    total: str = "add_signed_bytes({sums}, {vector})"
    """The `{sums}` plus the input's values in each lane of `{vector}`."""
    spare_registers: int = 0
    """The registers that it needs beside the sums, a row of weights and one word."""

    @property
    def dtype(self) -> np.dtype[np.generic]:
        """The type of the input's values in a word."""
        return np.dtype(np.int16 if self.widens else np.int8 if self.is_signed else np.uint8)


@dataclass(frozen=True, eq=False)
class BlockDot(Instruction):
    """For packed weights. The vector is their levels as bytes, and the word is signed."""

    level_bits: range = range(1, 9)
    """The sizes of level that it serves."""
    widen: str = ""
    """If `add` keeps 16-bit sums, the 32-bit `{sums}` plus a `{vector}` of those."""
    short_sums: str = "int{n}"
    """The type that holds the 16-bit sums."""
    short_products: int = 2
    """The products that `add` adds to each of them."""
    tallest: int = 4
    """The rows of a tile whose integer sums fit the registers."""
    refines_gemv: bool = False
    """Whether a GEMV has time to add what the first rounding lost, while it waits for memory."""

    def short_run(self, level_bits: int) -> int:
        """Returns how often the instruction may add to 16-bit sums before they could overflow."""
        return 32767 // (self.short_products * ((1 << level_bits) - 1) * _LARGEST_INPUT)


# fmt: off
BYTE_DOTS = {
    "vnni": ByteDot(
        _VNNI, "add_quads{n}({sums}, {word}, {vector})",
        total="add_quads{n}({sums}, {vector}, 0x01010101)"),
    "avx_vnni": ByteDot(
        _AVX_VNNI, "add_vex_quads{n}({sums}, {word}, {vector})",
        total="add_vex_quads{n}({sums}, {vector}, 0x01010101)"),
    "pmaddwd": ByteDot(
        _SSSE3_AND_WIDER, "add_pairs{n}({sums}, {word}, {vector})", together=2,
        total="add_pairs{n}({sums}, {vector}, 0x00010001)", widens=True, spare_registers=1),
    "smmla": ByteDot(
        _I8MM, "add_squares({sums}, {vector}, {word})", is_signed=True, together=8, rows=2,
        spare_registers=3),
    "sdot": ByteDot(
        _DOT_PRODUCT, "add_signed_quads({sums}, {vector}, {word})", is_signed=True),
    "neon": ByteDot(
        _NEON, "add_signed_pairs({sums}, {vector}, {word})", is_signed=True, together=2,
        spare_registers=5),
}

BLOCK_DOTS = {
    "vnni": BlockDot(_VNNI, "add_quads{n}({sums}, {vector}, {word})", refines_gemv=True),
    "avx_vnni": BlockDot(_AVX_VNNI, "add_vex_quads{n}({sums}, {vector}, {word})"),
    "pmaddubsw": BlockDot(
        _SSSE3_AND_WIDER, "add_short_pairs{n}({sums}, {vector}, {word})", level_bits=range(1, 8),
        widen="add_pairs{n}({sums}, {vector}, 0x10001)"),
    "pmaddwd": BlockDot(
        _SSSE3_AND_WIDER, "in_order{n}(add_pairs{n}({sums}, {vector}, {word}))", is_signed=True,
        together=2, widens=True, level_bits=range(8, 9)),
    "smmla": BlockDot(
        _I8MM, "add_squares({sums}, {vector}, {word})", is_signed=True, together=8, rows=2),
    "sdot": BlockDot(_DOT_PRODUCT, "add_signed_quads({sums}, {vector}, {word})", is_signed=True),
    "smlal": BlockDot(
        _NEON, "add_short_products({sums}, {vector}, {word})", is_signed=True,
        level_bits=range(1, 6), widen="add_short_quads({sums}, {vector})",
        short_sums="short16", short_products=1, tallest=3),
    "neon": BlockDot(_NEON, "add_quads_in_pairs({sums}, {vector}, {word})", is_signed=True),
    "parts": BlockDot({}, "add_quads_by_parts{n}({sums}, {vector}, {word})"),
}
"""No processor offers "parts". It gives the same sums where the others have failed."""
# fmt: on


def offered(table: Mapping[str, Instruction], target: Target) -> list[str]:
    """Returns the names of the rows that the target's processor has for its vectors."""
    features, lanes = _features(target), target.vector_width
    return [name for name, row in table.items() if row.features.get(lanes) in features]


def vector_registers(target: Target) -> int:
    """x86 has 16 vector registers before AVX-512. Other processors have 32."""
    return 16 if "SSSE3" in _features(target) and target.vector_width < 16 else 32


def _features(target: Target) -> set[str]:
    listed, lanes = set(target.profile.cpu_features), target.vector_width
    # Profiles that earlier versions saved list only VNNI, and only x86 gave them wide vectors.
    if lanes > 4 and "SSSE3" not in listed:
        return listed | {feature for n, feature in _SSSE3_AND_WIDER.items() if n <= lanes}
    return listed
