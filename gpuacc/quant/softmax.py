"""Softmax of 8-bit codes in fixed point."""

from __future__ import annotations

import math

import numpy as np

from gpuacc.graph import Array
from gpuacc.quant.fixed_point import (
    INT32_MAX,
    INT32_MIN,
    Multiplier,
    high_multiply,
    rounding_shift,
)

_FRACTION_BITS = 26
SUM_HEADROOM = 12
"""Each exponential loses this many bits before the row is summed."""


def exponentials(scale: float) -> Array:
    """exp(-distance * scale) with 31 fraction bits, for each distance below a row's maximum."""
    multiplier = Multiplier.of(min(scale * 2**_FRACTION_BITS, INT32_MAX))
    distances = np.arange(256)
    within = distances <= (31 << _FRACTION_BITS) >> multiplier.left_shift
    return np.where(within, _exp_of_negative(multiplier.apply(-distances * within)), 0)


def softmax_steps(codes: Array, scale: float, axis: int, output_bits: int) -> Array:
    """Probabilities in steps of 2^-output_bits."""
    terms = exponentials(scale)[codes.max(axis, keepdims=True).astype(np.int64) - codes]
    total = rounding_shift(terms, SUM_HEADROOM).sum(axis, keepdims=True)
    length = np.frexp(total)[1].astype(np.int64)
    normalized = np.where(length > 31, total >> (length - 31), total << (31 - length))
    scaled = high_multiply(_reciprocal(normalized), terms)
    return rounding_shift(scaled, SUM_HEADROOM - 1 + length - output_bits)


def _fixed(value: float, fraction_bits: int = 31) -> int:
    return round(math.ldexp(value, fraction_bits))


def _exp_of_negative(a: Array) -> Array:
    """A Taylor series covers the last quarter; each higher bit multiplies in its own factor."""
    quarter = 1 << (_FRACTION_BITS - 2)
    remainder = a % quarter - quarter
    v = 32 * remainder + 2**28
    v2 = high_multiply(v, v)
    cubic = rounding_shift(high_multiply(v2, v2), 2) + high_multiply(v2, v)
    series = v + rounding_shift(high_multiply(cubic, _fixed(1 / 3)) + v2, 1)
    centre = _fixed(math.exp(-1 / 8))
    y = centre + high_multiply(centre, series)
    for bit in range(7):
        factor = _fixed(math.exp(-(2.0 ** (bit - 2))))
        y = np.where((remainder - a) & (quarter << bit), high_multiply(y, factor), y)
    return np.where(a == 0, INT32_MAX, y)


def _reciprocal(half: Array) -> Array:
    """1 / (2 * half) by three Newton steps, for half in [1/2, 1)."""
    q = _fixed(48 / 17, 29) + high_multiply(half, _fixed(-32 / 17, 29))
    for _ in range(3):
        correction = 4 * high_multiply(q, 2**29 - high_multiply(half, q))
        q = q + np.clip(correction, INT32_MIN, INT32_MAX)
    return np.asarray(np.minimum(2 * q, INT32_MAX))
