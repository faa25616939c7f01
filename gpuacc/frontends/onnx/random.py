"""Random numbers, which speech synthesis, autoencoders and samplers draw at inference.

Each number is a hash of its index, its node and the count of runs, so kernels need no generator.
"""

from __future__ import annotations

import math
import zlib
from typing import Any

import numpy as np

from gpuacc import layers
from gpuacc.frontends.onnx.file import dtype_of
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Shape, Tensor


def _hashed(op: OnnxOperation, x: Tensor) -> Tensor:
    """Applies the 32-bit finalizer of MurmurHash3."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        mixed = op.math("xor", x, op.math("shift_right", x, shift))
        x = op.math("mul", mixed, factor)
    return x


def _uniform(op: OnnxOperation, shape: Shape, draw: int) -> Tensor:
    """Returns uniform floats in (0, 1). Each value of `draw` gives other numbers."""
    assert op.scope.run_count is not None
    seed = zlib.crc32(repr((op.name, op.get("seed", None), draw)).encode())
    key = _hashed(op, op.math("add", op.scope.run_count, seed))
    places = op.reshaped(op.arange(math.prod(shape), np.uint32), shape)
    bits = op.math("shift_right", _hashed(op, op.math("xor", _hashed(op, places), key)), 9)
    return op.math("mul", op.math("add", op.cast(bits, np.float32), 0.5), 2.0**-23)


def _normal(op: OnnxOperation, shape: Shape, dtype: np.typing.DTypeLike) -> Tensor:
    """Returns normally distributed numbers, by the Box-Muller transform."""
    radius = op.math("sqrt", op.math("mul", op.math("log", _uniform(op, shape, 0)), -2))
    cosine = op.math("cos", op.math("mul", _uniform(op, shape, 1), 2 * math.pi))
    spread = op.math("mul", op.math("mul", radius, cosine), op.get("scale", 1.0))
    return op.cast(op.math("add", spread, op.get("mean", 0.0)), _dtype(op, dtype))


def _between(op: OnnxOperation, shape: Shape, dtype: np.typing.DTypeLike) -> Tensor:
    """Returns uniform numbers in [low, high), which exclude `high` even after rounding."""
    low, high, wanted = op.get("low", 0.0), op.get("high", 1.0), _dtype(op, dtype)
    y = op.math("add", op.math("mul", _uniform(op, shape, 0), high - low), low)
    narrow = (wanted if wanted.itemsize == 2 else np.dtype(np.float32)).type
    last = float(np.nextafter(narrow(high), narrow(low)))
    return op.cast(op.clamped(y, min(low, last), max(low, last)), wanted)


def bernoulli(op: OnnxOperation) -> Tensor:
    hits = op.math("less", _uniform(op, op[0].shape, 0), op.cast(op[0], np.float32))
    return op.cast(hits, _dtype(op, op[0].info.dtype))


def multinomial(op: OnnxOperation) -> Tensor:
    """Converts Multinomial by the Gumbel-max trick: the largest logit after noise is added."""
    (rows, classes), logits = op[0].shape, op.expanded(op.cast(op[0], np.float32), 1)
    logits = op.where(op.math("less", logits, math.inf), logits, -math.inf)
    logits = op.math("sub", logits, op.reduce("max", logits, [2], keep=True))
    draws = _uniform(op, (rows, op.get("sample_size", 1), classes), 0)
    scores = op.math("sub", logits, op.math("log", op.math("neg", op.math("log", draws))))
    return op.cast(op.add(layers.ArgMinMax("max", 2), scores), _dtype(op, np.int32))


def _dtype(op: OnnxOperation, default: np.typing.DTypeLike) -> np.dtype[Any]:
    return dtype_of(named) if (named := op.get("dtype", 0)) else np.dtype(default)


CONVERTERS: dict[str, Converter] = {
    "Bernoulli": bernoulli,
    "Multinomial": multinomial,
    "RandomNormal": lambda op: _normal(op, op.get("shape"), np.float32),
    "RandomNormalLike": lambda op: _normal(op, op[0].shape, op[0].info.dtype),
    "RandomUniform": lambda op: _between(op, op.get("shape"), np.float32),
    "RandomUniformLike": lambda op: _between(op, op[0].shape, op[0].info.dtype),
}
