"""Fourier transforms, as products with a matrix. The last axis holds real and imaginary parts."""

from __future__ import annotations

import numpy as np

from gpuacc import layers
from gpuacc.errors import UnsupportedError
from gpuacc.frontends.source import Operation
from gpuacc.graph import Tensor

LONGEST_TRANSFORM = 8192
"""The matrix grows with the square of the length."""


def transformed(
    op: Operation, x: Tensor, length: int, inverse: bool = False, onesided: bool = False
) -> Tensor:
    """Along the last axis but one, which is cut or filled with zeros. It is not normalized."""
    if not 0 < length <= LONGEST_TRANSFORM:
        raise UnsupportedError(f"length {length} is not within 1 to {LONGEST_TRANSFORM}")
    half = length // 2 + 1
    reads, writes = (
        ((half, length) if inverse else (length, half)) if onesided else (length, length)
    )
    if x.shape[-2] > reads:
        x = op.add(layers.StridedSlice.along(x.info.rank - 2, x.info.rank, None, reads, 1), x)
    *batch, count, parts = x.shape
    turns = np.outer(np.arange(writes), np.arange(count)) % length
    angles = (2 if inverse else -2) * np.pi * np.arange(length) / length
    waves = np.stack([np.cos(angles), np.sin(angles)])
    waves[np.abs(waves) < 1e-15] = 0  # As they would be, but for the rounding of pi.
    cos, sin = waves.astype(x.info.dtype)[:, turns]
    # [output, its part, input, its part]
    matrix = np.stack([np.stack([cos, -sin], -1), np.stack([sin, cos], -1)], 1)[..., :parts]
    if inverse and onesided:  # Every bin that has a mirror image stands for that one too.
        matrix = matrix[:, :1]
        matrix[:, :, 1 : (length + 1) // 2] *= 2
    weights = Tensor.of(matrix.reshape(-1, count * parts))
    y = op.add(layers.FullyConnected(), op.add(layers.Reshape((*batch, count * parts)), x), weights)
    return op.add(layers.Reshape((*batch, *matrix.shape[:2])), y)
