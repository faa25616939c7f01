"""A decoder's weights as they lie in mapped files, and their quantization as they are loaded."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

import numpy as np

from gpuacc.errors import ModelError
from gpuacc.graph import Array, Shape
from gpuacc.quant.formats import Affine, WeightFormat

BLOCK = 32
_ROWS_AT_ONCE = 1024
_FLOAT16_MAX = 65504


@dataclass(frozen=True)
class PackedWeights:
    format: WeightFormat
    parts: Sequence[Array]
    """The codes, and then the format's tables."""


@dataclass(frozen=True)
class Stored:
    """A tensor of a file. Nothing is read until it is asked for."""

    shape: Shape
    read: Callable[[], Array | PackedWeights]

    def floats(self) -> Array:
        values = self.read()
        if isinstance(values, PackedWeights):
            values = values.format.dequantized(values.parts[0], values.parts[1:])
        return values.astype(np.float32).reshape(self.shape)


class MappedFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self.opened = FileIO(path)
            weakref.finalize(self, self.opened.close)
            self._state = self._current_state()
            if not self._state[0]:
                raise ModelError(f"{path} is empty")
            self.bytes: Array = np.frombuffer(np.memmap(self.opened, np.uint8, "r").data, np.uint8)
        except OSError as error:
            raise ModelError(f"cannot read {path}: {error.strerror}") from None

    def span(self, start: int, size: int, what: str) -> Array:
        if not 0 <= start <= start + size <= len(self.bytes):
            raise ModelError(f"{self.path} is cut short or damaged: {what} lies past its end")
        return self.bytes[start : start + size]

    def require_unchanged(self) -> None:
        """Raises if the mapped file was written to. Replacing or deleting it does no harm."""
        if self._current_state() != self._state:
            raise ModelError(f"{self.path} has changed since it was loaded; load it again")

    def _current_state(self) -> tuple[int, int]:
        status = os.fstat(self.opened.fileno())
        return status.st_size, status.st_mtime_ns


def quantized(matrix: Array, bits: int) -> Array | PackedWeights:
    """Quantizes a matrix in blocks of 32, or returns it unchanged if it does not fit them."""
    rows, depth = matrix.shape
    if depth % BLOCK:
        return matrix
    codes = np.empty((rows, depth // BLOCK, BLOCK * bits // 8), np.uint8)
    scales = np.empty(codes.shape[:2], np.float16)
    for first in range(0, rows, _ROWS_AT_ONCE):
        part = slice(first, first + _ROWS_AT_ONCE)
        blocks = matrix[part].astype(np.float32).reshape(-1, depth // BLOCK, BLOCK)
        if not np.abs(blocks).max() <= _FLOAT16_MAX:
            return matrix
        levels, scales[part] = _levels_and_scales(blocks, 2 ** (bits - 1))
        own = (levels + 2 ** (bits - 1)).astype(np.uint8)
        codes[part] = own if bits == 8 else own[..., ::2] | own[..., 1::2] << 4
    return PackedWeights(Affine(bits), [codes, scales])


def _levels_and_scales(blocks: Array, reach: int) -> tuple[Array, Array]:
    """Gives each block's largest weight the lowest level, and then fits the scale to the levels."""

    def levels_for(scales: Array) -> Array:
        inverse = np.divide(1, scales, where=scales != 0, out=np.zeros_like(scales))
        return np.asarray(np.rint(blocks * inverse[..., None]).clip(-reach, reach - 1))

    highest, lowest = blocks.max(-1), blocks.min(-1)
    levels = levels_for(np.where(highest > -lowest, highest, lowest) / -reach)
    fitted = np.vecdot(blocks, levels) / np.maximum(np.vecdot(levels, levels), 1)
    scales = fitted.astype(np.float16)
    return levels_for(scales.astype(np.float32)), scales
