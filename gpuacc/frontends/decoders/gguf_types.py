"""The tensor types of GGUF: the fields of each one's blocks, and how those become codes and tables.

A file interleaves a block's weights to suit a processor's vectors. Codes and tables have them in
order, and otherwise keep their bits.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from gpuacc.errors import UnsupportedError
from gpuacc.frontends.decoders.weights import PackedWeights, as_floats
from gpuacc.graph import Array, Shape
from gpuacc.quant.formats.ggml import Ggml

_BLOCKS_AT_ONCE = 2**15
_IQ4_LEVELS = (-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113)
_OTHER_NAMES = {
    9: "Q8_1",
    15: "Q8_K",
    16: "IQ2_XXS",
    17: "IQ2_XS",
    18: "IQ3_XXS",
    19: "IQ1_S",
    21: "IQ3_S",
    22: "IQ2_S",
    24: "I8",
    25: "I16",
    26: "I32",
    27: "I64",
    28: "F64",
    29: "IQ1_M",
    34: "TQ1_0",
    35: "TQ2_0",
    39: "MXFP4",
    40: "NVFP4",
}


@dataclass(frozen=True)
class TensorType:
    name: str
    layout: np.dtype[np.generic]
    """The struct of one block in the file, or the bits of one float."""
    block: int = 1
    format: Ggml | None = None
    parts: Callable[[Array], Sequence[Array]] = list
    """Returns some blocks' codes and tables, with a row for each block, and high bits unpacked."""
    sharing: int = 32
    """The number of weights that share a scale."""
    floats: str = "float32"
    """The name of the floats' type, if there is no format."""

    def read(self, data: Array, shape: Shape) -> Array | PackedWeights:
        blocks = data.view(self.layout)
        if not self.format:
            return as_floats(blocks, self.floats).reshape(shape)
        starts = range(0, len(blocks), _BLOCKS_AT_ONCE)
        pieces = (self._parts_of(blocks[start : start + _BLOCKS_AT_ONCE]) for start in starts)
        whole = (np.concatenate(part) for part in zip(*pieces, strict=True))
        codes, *tables = (part.reshape(*shape[:-1], -1) for part in whole)
        codes = codes.reshape(*shape[:-1], -1, self.sharing * self.format.bits // 8)
        return PackedWeights(self.format, [codes, *tables])

    def _parts_of(self, blocks: Array) -> Sequence[Array]:
        if not (self.format and self.format.high_bits):
            return self.parts(blocks)
        *parts, high = self.parts(blocks)
        places = self.format.high_places(np.arange(32 // self.format.high_bits, dtype=np.uint32))
        shifted = high.reshape(len(blocks), -1, len(places)) << places
        return [*parts, shifted.sum(-1, np.uint32)]


def tensor_type(code: int, tensor: str) -> TensorType:
    if code not in TYPES:
        name = _OTHER_NAMES.get(code, f"number {code}")
        known = ", ".join(kind.name for kind in TYPES.values())
        raise UnsupportedError(f"{tensor} has the type {name}; gpuacc reads {known}")
    return TYPES[code]


def _fields(packed: Array, bits: int, run: int) -> Array:
    """Unpacks fields of `bits` bits: for each `run` bytes, their lowest fields, then the next."""
    shifts = np.arange(0, 8, bits, dtype=np.uint8)[:, None]
    fields = packed.reshape(len(packed), -1, 1, run) >> shifts & np.uint8(2**bits - 1)
    return np.asarray(fields.reshape(len(packed), -1))


def _in_order(packed: Array, bits: int, run: int) -> Array:
    """Repacks `_fields` so that neighbouring weights share a byte, from its low bits on."""
    fields, count = _fields(packed, bits, run), 8 // bits
    result = fields[:, ::count].copy()
    for n in range(1, count):
        result |= fields[:, n::count] << np.uint8(n * bits)
    return result


def _six_bit_pairs(packed: Array) -> tuple[Array, Array]:
    """Unpacks the eight scales and the eight minimums of Q4_K and Q5_K from their 12 bytes."""
    scales, minimums, lows = packed[:, :4], packed[:, 4:8], packed[:, 8:]
    return (
        np.hstack([scales & 63, lows & 15 | scales >> 6 << 4]),
        np.hstack([minimums & 63, lows >> 4 | minimums >> 6 << 4]),
    )


def _signed_six_bits(low: Array, high: Array) -> Array:
    return np.asarray((low | high << 4).view(np.int8) - np.int8(32))


def _q3_k(b: Array) -> list[Array]:
    scales = _signed_six_bits(_fields(b["scales"][:, :8], 4, 8), _fields(b["scales"][:, 8:], 2, 4))
    return [_in_order(b["codes"], 2, 32), b["d"], scales, _fields(b["high"], 1, 32)]


def _q4_k(b: Array) -> list[Array]:
    scales, minimums = _six_bit_pairs(b["scales"])
    return [_in_order(b["codes"], 4, 32), b["d"], scales, b["m"], minimums]


def _iq4_xs(b: Array) -> list[Array]:
    scales = _signed_six_bits(_fields(b["scales"], 4, 1), _fields(b["high"], 2, 1))
    return [_nibbles(b), b["d"], scales]


def _nibbles(b: Array) -> Array:
    return _in_order(b["codes"], 4, 16)


def _layout(fields: str) -> np.dtype[np.generic]:
    """Makes a block's struct from "name:bytes" fields. A field with no size is a float16."""
    parts = (field.partition(":") for field in fields.split())
    return np.dtype([(name, "u1", int(size)) if size else (name, "<f2") for name, _, size in parts])


# fmt: off
TYPES = {
    0: TensorType("F32", np.dtype("<u4")),
    1: TensorType("F16", np.dtype("<u2"), floats="float16"),
    30: TensorType("BF16", np.dtype("<u2"), floats="bfloat16"),
    2: TensorType(
        "Q4_0", _layout("d codes:16"), 32, Ggml(4, zero=8),
        lambda b: [_nibbles(b), b["d"]]),
    3: TensorType(
        "Q4_1", _layout("d m codes:16"), 32, Ggml(4, has_minimum=True),
        lambda b: [_nibbles(b), b["d"], -b["m"]]),
    6: TensorType(
        "Q5_0", _layout("d high:4 codes:16"), 32, Ggml(4, zero=16, high_bits=1),
        lambda b: [_nibbles(b), b["d"], _fields(b["high"], 1, 1)]),
    7: TensorType(
        "Q5_1", _layout("d m high:4 codes:16"), 32, Ggml(4, high_bits=1, has_minimum=True),
        lambda b: [_nibbles(b), b["d"], -b["m"], _fields(b["high"], 1, 1)]),
    8: TensorType(
        "Q8_0", _layout("d codes:32"), 32, Ggml(8, zero=128),
        lambda b: [b["codes"] ^ 128, b["d"]]),
    10: TensorType(
        "Q2_K", _layout("scales:16 codes:64 d m"), 256,
        Ggml(2, has_minimum=True, is_nested=True, shares_nibbles=True),
        lambda b: [_in_order(b["codes"], 2, 32), b["d"], b["scales"], b["m"]], 16),
    11: TensorType(
        "Q3_K", _layout("high:32 codes:64 scales:12 d"), 256,
        Ggml(2, zero=4, high_bits=1, is_nested=True), _q3_k, 16),
    12: TensorType(
        "Q4_K", _layout("d m scales:12 codes:128"), 256,
        Ggml(4, has_minimum=True, is_nested=True), _q4_k),
    13: TensorType(
        "Q5_K", _layout("d m scales:12 high:32 codes:128"), 256,
        Ggml(4, high_bits=1, has_minimum=True, is_nested=True),
        lambda b: [*_q4_k(b), _fields(b["high"], 1, 32)]),
    14: TensorType(
        "Q6_K", _layout("codes:128 high:64 scales:16 d"), 256,
        Ggml(4, zero=32, high_bits=2, is_nested=True),
        lambda b: [_in_order(b["codes"], 4, 64), b["d"], b["scales"].view(np.int8),
                   _fields(b["high"], 2, 32)], 16),
    20: TensorType(
        "IQ4_NL", _layout("d codes:16"), 32, Ggml(4, levels=_IQ4_LEVELS),
        lambda b: [_nibbles(b), b["d"]]),
    23: TensorType(
        "IQ4_XS", _layout("d high:2 scales:4 codes:128"), 256,
        Ggml(4, is_nested=True, levels=_IQ4_LEVELS), _iq4_xs),
}
# fmt: on
"""The supported tensor types, by their codes in a file."""
