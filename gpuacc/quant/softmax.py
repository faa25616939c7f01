"""Softmax and its logarithm in fixed point."""

from __future__ import annotations

import math

import numpy as np

from gpuacc.graph import Array
from gpuacc.quant.fixed_point import (
    INT16_RANGE,
    INT32_MAX,
    Multiplier,
    bit_length,
    fixed,
    high_multiply,
    rounding_shift,
)
from gpuacc.quant.interpolated import between, knots
from gpuacc.quant.newton import half_reciprocal, logarithm

_FRACTION_BITS = 26
SUM_HEADROOM = 12
"""Each exponential is shifted right by this many bits before the row is summed."""
LOG_STEP_BITS = _FRACTION_BITS - 4
"""The right shift that turns a fixed-point logarithm into units of 1/16."""


def exponents(scale: float) -> Array:
    """Returns -distance * scale with 26 fraction bits, for each distance from 0 to 255.

    A distance is how far a value lies below its row's maximum. If the product might overflow, the
    result is -INT32_MAX.
    """
    multiplier = Multiplier.of(min(scale * 2**_FRACTION_BITS, INT32_MAX))
    distances = np.arange(256)
    within = distances <= (31 << _FRACTION_BITS) >> multiplier.left_shift
    return np.where(within, multiplier.apply(-distances), -INT32_MAX)


def exponentials(scale: float) -> Array:
    """The exponential of each of `exponents`, with 31 fraction bits."""
    arguments = exponents(scale)
    return np.where(arguments > -INT32_MAX, _exp_of_negative(arguments), 0)


def softmax_steps(quants: Array, scale: float, axis: int, output_bits: int) -> Array:
    """Returns the softmax of 8-bit values, in units of 2^-output_bits."""
    terms = exponentials(scale)[_distances(quants, axis)]
    total = rounding_shift(terms, SUM_HEADROOM).sum(axis, keepdims=True)
    length = bit_length(total)
    normalized = np.where(length > 31, total >> (length - 31), total << (31 - length))
    scaled = high_multiply(half_reciprocal(normalized), terms)
    return rounding_shift(scaled, SUM_HEADROOM - 1 + length - output_bits)


def log_softmax_steps(quants: Array, scale: float, axis: int) -> Array:
    """Returns the log-softmax of 8-bit values, in units of 1/16."""
    distances = _distances(quants, axis)
    total = rounding_shift(exponentials(scale)[distances], SUM_HEADROOM).sum(axis, keepdims=True)
    logarithms = exponents(scale)[distances] - logarithm(np.minimum(total, INT32_MAX))
    return rounding_shift(logarithms, LOG_STEP_BITS)


def exponentials_16(scale: float) -> Array:
    """Tabulates exp(-distance * scale) with 15 fraction bits, for distances from 0 to 65535."""
    step = np.float64(10 / 65535)
    arguments = Multiplier.of(scale / step).apply(-np.arange(2**16)) + INT16_RANGE[1]
    table = knots(np.exp, step, INT16_RANGE[1], np.float64(2 / 65535))
    return between(table, np.clip(arguments, *INT16_RANGE))


def reciprocals_16() -> Array:
    """Tabulates 1 / (1 + x) with 15 fraction bits, for 65536 values of x from 0 to 1."""
    step = np.float64(1 / 65535)
    table = knots(lambda x: 1 / (1 + x), step, INT16_RANGE[0], 2 * step)
    return between(table, np.arange(2**16) + INT16_RANGE[0])


def softmax_steps_16(quants: Array, scale: float, axis: int) -> Array:
    """Returns the softmax of 16-bit values, in units of 2^-15."""
    terms = exponentials_16(scale)[_distances(quants, axis)]
    total = terms.sum(axis, keepdims=True)
    length = bit_length(total)
    fraction = (((total << 18) >> length) + 1 >> 1) - 2**16
    share = reciprocals_16()[np.minimum(fraction, 2**16 - 1)]
    return rounding_shift(terms * share, length - 1)


def _distances(quants: Array, axis: int) -> Array:
    return np.asarray(quants.max(axis, keepdims=True).astype(np.int64) - quants)


def _exp_of_negative(a: Array) -> Array:
    """Returns exp(a) with 31 fraction bits, for a <= 0 with 26 fraction bits.

    A Taylor series handles `a` modulo 1/4, and each higher bit multiplies in a constant factor.
    """
    quarter = 1 << (_FRACTION_BITS - 2)
    remainder = a % quarter - quarter
    v = 32 * remainder + 2**28
    v2 = high_multiply(v, v)
    cubic = rounding_shift(high_multiply(v2, v2), 2) + high_multiply(v2, v)
    series = v + rounding_shift(high_multiply(cubic, fixed(1 / 3)) + v2, 1)
    centre = fixed(math.exp(-1 / 8))
    y = centre + high_multiply(centre, series)
    for bit in range(7):
        factor = fixed(math.exp(-(2.0 ** (bit - 2))))
        y = np.where((remainder - a) & (quarter << bit), high_multiply(y, factor), y)
    return np.where(a == 0, INT32_MAX, y)
