"""Functions of 16-bit values, which LiteRT interpolates in short tables."""

from __future__ import annotations

import math
from collections.abc import Callable

import numpy as np

from gpuacc.graph import Array, TensorInfo
from gpuacc.quant.fixed_point import INT16_RANGE, round_away

_SEGMENTS = 512
SEGMENT_BITS = 7
"""The low bits of a quantized value, which say how far along its segment it lies."""


def knots(
    function: Callable[[Array], Array], scale: np.floating, zero: int, output_scale: np.floating
) -> Array:
    """Returns the 513 samples of `function` that LiteRT interpolates for int16 inputs.

    Each sample is corrected by half of the interpolation error in the middle of the next segment.
    The arithmetic is in the type of the scales.
    """
    ends = np.array(INT16_RANGE, scale.dtype)
    (low, high), (bottom, top) = scale * (ends - zero), output_scale * ends
    step, factor = (high - low) / _SEGMENTS, 2**16 / (top - bottom)
    places = low + np.arange(_SEGMENTS + 1, dtype=scale.dtype) * step
    samples, middles, last = (
        function(at).astype(scale.dtype) * factor
        for at in (places, places[:-1] + step / 2, np.asarray(high))
    )
    starts = round_away(samples[:-1])
    errors = round_away((samples[1:] + starts) / 2) - round_away(middles)
    # An infinite sample is not corrected.
    moved = np.where(np.isfinite(starts), starts - round_away(errors / 2), starts)
    return np.asarray(np.clip(np.append(moved, round_away(last)), *INT16_RANGE), np.int64)


def between(table: Array, quants: Array) -> Array:
    segment, offset = np.divmod(quants.astype(np.int64) + 2**15, 1 << SEGMENT_BITS)
    slope = _wrapped(table[segment + 1] - table[segment])
    return _wrapped(table[segment] + ((slope * offset + (1 << SEGMENT_BITS - 1)) >> SEGMENT_BITS))


def interpolated(
    function: Callable[[Array], Array], quants: Array, x: TensorInfo, y: TensorInfo
) -> Array:
    return between(
        knots(function, np.float32(x.qparams.scale), 0, np.float32(y.qparams.scale)), quants
    )


def sigmoid(quants: Array, scale: float) -> Array:
    """Returns the sigmoid of int16 values, in units of 2^-15."""
    argument = _argument(quants, scale, exact_shifts=(0,))
    upper = _sigmoid_of_size(np.abs(argument), 9, limit=0x7FFF << 10)
    return np.asarray(np.where(argument >= 0, upper + 512, 2**25 - upper + 511) >> 10)


def tanh(quants: Array, scale: float) -> Array:
    """Returns the tanh of int16 values, in units of 2^-15, computed as 2 sigmoid(2x) - 1."""
    argument = _argument(quants, scale, exact_shifts=(0, 1))
    upper = _sigmoid_of_size(np.abs(argument), 8, limit=0xFFFF << 8) - 2**23
    return np.asarray(np.where(argument >= 0, upper + 128, 127 - upper) >> 8)


def power_of_two(scale: float) -> int | None:
    """Returns log2(scale) if LiteRT treats the scale as a power of two, and otherwise `None`."""
    exponent = round(math.log2(scale))
    return exponent if abs(math.log2(scale) - exponent) < 1e-3 else None


def _argument(quants: Array, scale: float, exact_shifts: tuple[int, ...]) -> Array:
    """Rescales the input to units of 1 / (3 * 4096)."""
    wide, exponent = quants.astype(np.int64), power_of_two(scale)
    if exponent is not None and exponent + 12 in exact_shifts:
        return wide * (3 << exponent + 12)
    ratio = scale * 3 * 4096
    shift = next((n for n in range(31) if ratio * 2**n > 32767 / 2), 31)
    return np.asarray((wide * int(ratio * 2**shift) + (1 << shift >> 1)) >> shift)


def _sigmoid_of_size(size: Array, fraction_bits: int, limit: int) -> Array:
    """Returns the sigmoid of non-negative values, interpolated in 256 samples 1/24 apart.

    The samples are corrected as those of `knots` are.
    """
    fine = 2**16 / (1 + np.exp(-np.arange(511) / 48))
    samples, middles = fine[::2], fine[1::2]
    moved = samples[:-1] + (middles - (samples[:-1] + samples[1:]) / 2) / 2
    table = np.append(np.rint(moved), 2**16 - 1).astype(np.int64)
    segment, offset = np.divmod(size, 1 << fraction_bits)
    inside = np.minimum(segment, 254)
    value = (table[inside] << fraction_bits) + offset * np.diff(table)[inside]
    return np.where(segment < 255, value, limit)


def _wrapped(values: Array) -> Array:
    return values.astype(np.int16).astype(np.int64)
