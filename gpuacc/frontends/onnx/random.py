"""Normal noise, which speech synthesis and autoencoders draw at inference.

Each number is a hash of its place, its node and the count of runs, so kernels need no generator.
"""

from __future__ import annotations

import math
import zlib

import numpy as np

from gpuacc.frontends.onnx.file import dtype_of
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Shape, Tensor


def _hashed(op: OnnxOperation, x: Tensor) -> Tensor:
    """The finalizer of MurmurHash3."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        mixed = op.math("xor", x, op.math("shift_right", x, shift))
        x = op.math("mul", mixed, factor)
    return x


def _uniform(op: OnnxOperation, shape: Shape, draw: int) -> Tensor:
    """In (0, 1)."""
    assert op.scope.run_count is not None
    seed = zlib.crc32(repr((op.name, op.get("seed", None), draw)).encode())
    key = _hashed(op, op.math("add", op.scope.run_count, seed))
    places = Tensor.of(np.arange(math.prod(shape), dtype=np.uint32).reshape(shape))
    bits = op.math("shift_right", _hashed(op, op.math("xor", _hashed(op, places), key)), 9)
    return op.math("mul", op.math("add", op.cast(bits, np.float32), 0.5), 2.0**-23)


def _normal(op: OnnxOperation, shape: Shape, dtype: np.typing.DTypeLike) -> Tensor:
    """By the Box-Muller transform."""
    radius = op.math("sqrt", op.math("mul", op.math("log", _uniform(op, shape, 0)), -2))
    cosine = op.math("cos", op.math("mul", _uniform(op, shape, 1), 2 * math.pi))
    spread = op.math("mul", op.math("mul", radius, cosine), op.get("scale", 1.0))
    named = op.get("dtype", 0)
    return op.cast(op.math("add", spread, op.get("mean", 0.0)), dtype_of(named) if named else dtype)


CONVERTERS: dict[str, Converter] = {
    "RandomNormal": lambda op: _normal(op, op.get("shape"), np.float32),
    "RandomNormalLike": lambda op: _normal(op, op[0].shape, op[0].info.dtype),
}
