"""Fourier transforms, built from GEMMs with small matrices.

A long transform is split into shorter ones (Cooley-Tukey). One whose length has a large prime
factor becomes a convolution (Bluestein). Internally, signals are [batch, part, time], where the
parts are the real and, optionally, the imaginary one.
"""

from __future__ import annotations

import math

import numpy as np

from gpuacc import layers
from gpuacc.builder import Builder
from gpuacc.errors import UnsupportedError
from gpuacc.graph import Array, Tensor

LONGEST_TRANSFORM = 2**24
"""The longest transform. Its tables are built at load, and are a few times this long."""
_LONGEST_DIRECT = 512
"""Up to this length, one GEMM is as fast as the several kernels of an FFT."""
_LARGEST_RADIX = 64


def transformed(
    op: Builder, x: Tensor, length: int, inverse: bool = False, onesided: bool = False
) -> Tensor:
    """Returns the unnormalized Fourier transform of `x` along its second-to-last axis.

    That axis is cut or padded with zeros to fit `length`. The last axis holds the real and,
    optionally, the imaginary part.
    """
    if not 0 < length <= LONGEST_TRANSFORM:
        raise UnsupportedError(f"length {length} is not within 1 to {LONGEST_TRANSFORM:,}")
    length, sign, half = int(length), 1 if inverse else -1, int(length) // 2 + 1
    reads, writes = (half, length) if inverse else (length, half)
    x = op.sliced(x, -2, slice(reads if onesided else length))
    *batch, count, parts = x.shape
    # In a one-sided inverse, a bin that has a mirror image counts twice.
    mirrored = np.arange(int(count))[:, None]
    shares = 1 + (inverse and onesided) * ((mirrored > 0) & (2 * mirrored < length))
    shape = (*batch, writes if onesided else length, 1 if inverse and onesided else 2)
    if length <= _LONGEST_DIRECT:
        matrix = _matrix(length, sign, x)[: shape[-1], : shape[-2], :parts, :count]
        weights = (matrix.transpose(1, 0, 3, 2) * shares).astype(x.info.dtype)
        rows = op.reshaped(x, (*batch, count * parts))
        y = op.add(layers.FullyConnected(), rows, Tensor.of(weights.reshape(-1, count * parts)))
        return op.reshaped(y, shape)
    x = op.math("mul", x, shares) if inverse and onesided else x
    signals = op.moved(op.reshaped(x, (math.prod(batch), count, parts)), 2, 1)
    y = _fast(op, _filled(op, signals, length), sign)
    y = op.sliced(op.sliced(y, 2, slice(shape[-2])), 1, slice(shape[-1]))
    return op.reshaped(op.moved(y, 1, 2), shape)


def _fast(op: Builder, x: Tensor, sign: int) -> Tensor:
    batch, parts, length = x.shape[0], int(x.shape[1]), int(x.shape[2])
    radices = (n for n in range(2, min(math.isqrt(length), _LONGEST_DIRECT) + 1) if length % n == 0)
    radix = min(radices, key=lambda n: (n > _LARGEST_RADIX, abs(n - _LARGEST_RADIX)), default=0)
    if length <= _LARGEST_RADIX or (length <= _LONGEST_DIRECT and not radix):
        weights = _matrix(length, sign, x)[:, :, :parts].reshape(2 * length, -1)
        rows = op.reshaped(x, (batch, parts * length))
        y = op.add(layers.FullyConnected(), rows, Tensor.of(weights))
        return op.reshaped(y, (batch, 2, length))
    if not radix:
        return _convolved(op, x, sign)
    rest = length // radix
    weights = _matrix(radix, sign, x)[:, :, :parts].reshape(2 * radix, -1)
    columns = op.reshaped(x, (batch, parts * radix, rest))
    y = op.reshaped(op.add(layers.BatchMatMul(), Tensor.of(weights), columns), (batch, 2, length))
    y = _times(op, y, _roots(np.outer(np.arange(radix), np.arange(rest)).ravel(), length, sign))
    rows = op.moved(op.reshaped(y, (batch, 2, radix, rest)), 2, 1)
    y = _fast(op, op.reshaped(rows, (batch * radix, 2, rest)), sign)
    return op.reshaped(op.moved(op.reshaped(y, (batch, radix, 2 * rest)), 1, 2), (batch, 2, length))


def _convolved(op: Builder, x: Tensor, sign: int) -> Tensor:
    """Computes a transform as a convolution with a chirp, using 2nk = n^2 + k^2 - (k - n)^2."""
    length = int(x.shape[2])
    size, chirp = (
        1 << (2 * length - 2).bit_length(),
        _roots(np.arange(length) ** 2, 2 * length, sign),
    )
    around = np.concatenate([chirp, np.zeros(size - 2 * length + 1), chirp[:0:-1]]).conj()
    x = op.padded(x, [(0, 0), (0, 2 - x.shape[1]), (0, 0)])
    spectrum = _fast(op, _filled(op, _times(op, x, chirp), size), -1)
    y = _fast(op, _times(op, spectrum, np.fft.fft(around) / size), 1)
    return _times(op, op.sliced(y, 2, slice(length)), chirp)


def _filled(op: Builder, x: Tensor, length: int) -> Tensor:
    return op.padded(x, [(0, 0), (0, 0), (0, length - x.shape[2])])


def _times(op: Builder, x: Tensor, factors: Array) -> Tensor:
    """Multiplies each complex signal by a complex vector, element by element."""
    crossed = op.math("mul", op.add(layers.Reverse((1,)), x), [-factors.imag, factors.imag])
    return op.math("add", op.math("mul", x, factors.real), crossed)


def _roots(turns: Array, length: int, sign: int) -> Array:
    """Returns exp(sign * 2 pi i * turns / length)."""
    roots = np.exp(sign * 2j * np.pi * (turns % length) / length)
    for part in (roots.real, roots.imag):
        part[np.abs(part) < 1e-15] = 0  # These are exactly 0, but for the rounding of pi.
    return np.asarray(roots)


def _matrix(length: int, sign: int, like: Tensor) -> Array:
    """Returns the DFT matrix, as [output's part, output, input's part, input]."""
    places = np.arange(length)
    roots = _roots(places, length, sign)[np.outer(places, places) % length]
    cos, sin = roots.real.astype(like.info.dtype), roots.imag.astype(like.info.dtype)
    return np.stack([np.stack([cos, -sin], 1), np.stack([sin, cos], 1)])
