"""A decoder's weights as they lie in mapped files, and their quantization as they are loaded."""

from __future__ import annotations

import os
import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from io import FileIO
from pathlib import Path

import numpy as np

from gpuacc.dtypes import dtype_named
from gpuacc.errors import ModelError
from gpuacc.graph import Array, Shape
from gpuacc.quant.formats import Affine, WeightFormat

BLOCK = 32
_WEIGHTS_AT_ONCE = 2**15
"""The trial roundings of this many weights stay in the processor's cache."""
_PEAK_LEVELS = {4: np.array([8, 7, 7.5, 8.5], np.float32), 8: np.array([128], np.float32)}
"""How far below zero each trial puts a block's largest weight. Q4_0 always takes the first."""
_NEGLIGIBLE = 1e-12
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
    read_first_row: Callable[[], Array | PackedWeights] | None = None
    """Shows what `read` will give, for a matrix that takes work to read."""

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


def as_floats(bits: Array, name: str) -> Array:
    """Returns a file's integers as the floats of this type that have the same bits."""
    return np.require(bits, requirements="A").view(dtype_named(name))


def can_quantize(matrix: Array) -> bool:
    """Whether a matrix has whole blocks, and no weight that a float16 scale could not reach."""
    # Floats of one sign are ordered as their bits are, and integers compare far faster.
    bits, step = matrix.view(f"u{matrix.itemsize}"), max(_WEIGHTS_AT_ONCE // matrix.shape[1], 1)
    magnitude = np.iinfo(bits.dtype).max >> 1
    peak = max((bits[at : at + step] & magnitude).max() for at in range(0, len(bits), step))
    return matrix.shape[1] % BLOCK == 0 and float(peak.view(matrix.dtype)) <= _FLOAT16_MAX


def quantized(matrix: Array, bits: int) -> PackedWeights:
    """Quantizes a matrix in blocks of 32, if `can_quantize` allows it."""
    rows, depth = matrix.shape
    codes = np.empty((rows, depth // BLOCK, BLOCK * bits // 8), np.uint8)
    scales = np.empty(codes.shape[:2], np.float16)
    step = max(_WEIGHTS_AT_ONCE // depth, 1)
    for first in range(0, rows, step):
        part = slice(first, first + step)
        blocks = matrix[part].astype(np.float32).reshape(-1, depth // BLOCK, BLOCK)
        levels, scales[part] = _levels_and_scales(blocks, bits)
        own = (levels + 2 ** (bits - 1)).astype(np.uint8)
        codes[part] = own if bits == 8 else own[..., ::2] | own[..., 1::2] << 4
    return PackedWeights(Affine(bits), [codes, scales])


def _levels_and_scales(blocks: Array, bits: int) -> tuple[Array, Array]:
    """Returns the rounding of each block that is nearest to it in direction, and its scale."""
    reach, sizes = 2 ** (bits - 1), np.abs(blocks)
    peaks = np.take_along_axis(blocks, sizes.argmax(-1, keepdims=True), -1)
    # Below this size a block's scale would be 0 in float16.
    units = blocks / np.where(np.abs(peaks) > _NEGLIGIBLE, -peaks, np.inf)
    trials = np.rint(units * _PEAK_LEVELS[bits][:, None, None, None]).clip(-reach, reach - 1)
    overlaps = np.vecdot(trials, blocks)
    best = (overlaps**2 / np.maximum(np.vecdot(trials, trials), 1)).argmax(0, keepdims=True)
    overlap = np.take_along_axis(overlaps, best, 0)[0]
    # A least-squares scale would shrink every block a little, and such errors add up over layers.
    scales = np.vecdot(blocks, blocks) / np.where(overlap == 0, np.inf, overlap)
    return trials[(best[0], *np.indices(overlap.shape, sparse=True))], scales
