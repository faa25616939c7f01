"""FarmHash's Fingerprint64, by which TFLite and NNAPI define their hashed projections."""

from __future__ import annotations

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from gpuacc.graph import Array

_K0, _K1, _K2 = 0xC3A5C85C97CB3127, 0xB492B66FBE98F273, 0x9AE16A3B2F90404F
_SEED = 81

Words: TypeAlias = Callable[[int], Array]
"""A function that reads a 64-bit word from each key. A negative offset counts from the end."""


def fingerprints(keys: Array) -> Array:
    """Returns a uint64 hash of each row of bytes. A row must have at least 4 bytes."""
    length = keys.shape[1]
    factor = np.array([_K2 + 2 * length], np.uint64)

    def word(offset: int, size: int = 8) -> Array:
        return keys[:, offset % length :][:, :size].copy().view(f"<u{size}")[:, 0].astype(np.uint64)

    if length < 8:
        return _merged(length + (word(0, 4) << 3), word(-4, 4), factor)
    if length <= 16:
        a, b = word(0) + _K2, word(-8)
        return _merged(_turned(b, 37) * factor + a, (_turned(a, 25) + b) * factor, factor)
    if length > 64:
        return _of_blocks(word, length)
    a, b, c = word(0) * (_K1 if length <= 32 else _K2), word(8), word(-8) * factor
    y = _turned(a + b, 43) + _turned(c, 30) + word(-16) * _K2
    z = _merged(y, a + _turned(b + _K2, 18) + c, factor)
    if length <= 32:
        return z
    e, f = word(16) * factor, word(24)
    g, h = (y + word(-32)) * factor, (z + word(-24)) * factor
    return _merged(_turned(e + f, 43) + _turned(g, 30) + h, e + _turned(f + a, 18) + g, factor)


def _of_blocks(word: Words, length: int) -> Array:
    """Hashes keys of over 64 bytes, in 64-byte blocks. The last block ends where the key does."""
    x, zero = np.array([_SEED], np.uint64), np.zeros(1, np.uint64)
    y = x * _K1 + 113
    z = _folded(y * _K2 + 113) * _K2
    x, v, w = x * _K2 + word(0), (zero, zero), (zero, zero)
    factor, weight = zero + _K1, 1
    for at in (*range(0, length - 64, 64), -64):
        if at < 0:
            factor, weight = _K1 + ((z & 0xFF) << 1), 9
            first = v[0] + w[0] + (length - 1) % 64
            v, w = (first, v[1]), (w[0] + (length - 1) % 64 + first, w[1])
        x = (_turned(x + y + v[0] + word(at + 8), 37) * factor) ^ (w[1] * weight)
        y = _turned(y + v[1] + word(at + 48), 42) * factor + v[0] * weight + word(at + 40)
        z = _turned(z + w[0], 33) * factor
        v = _half_block(word, at, v[1] * factor, x + w[0])
        w = _half_block(word, at + 32, z + w[1], y + word(at + 16))
        x, z = z, x
    first = _merged(v[0], w[0], factor) + _folded(y) * _K0 + z
    return _merged(first, _merged(v[1], w[1], factor) + x, factor)


def _half_block(word: Words, at: int, a: Array, b: Array) -> tuple[Array, Array]:
    a, last = a + word(at), word(at + 24)
    total = a + word(at + 8) + word(at + 16)
    return total + last, _turned(b + a + last, 21) + _turned(total, 44) + a


def _merged(u: Array, v: Array, factor: Array) -> Array:
    return np.asarray(_folded((v ^ _folded((u ^ v) * factor)) * factor) * factor)


def _folded(x: Array) -> Array:
    return np.asarray(x ^ (x >> 47))


def _turned(x: Array, bits: int) -> Array:
    return np.asarray((x >> bits) | (x << (64 - bits)))
