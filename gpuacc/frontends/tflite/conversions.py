"""Operators that change a tensor's type."""

from __future__ import annotations

from typing import Any

import numpy as np

from gpuacc import layers
from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.tflite.operation import Converter, TfliteOperation
from gpuacc.graph import Quantization, Tensor
from gpuacc.quant.fixed_point import round_away


def real_weights(op: TfliteOperation, weights: Tensor) -> Tensor:
    """Dequantizes weights as LiteRT does for float inputs: no zero point, and uint8 as int8."""
    qparams = weights.info.quantization
    if qparams is None:
        return weights
    dtype = np.int8 if weights.info.dtype == np.uint8 else weights.info.dtype
    symmetric = op.cast(weights, dtype, Quantization(qparams.scales, 0, qparams.axis))
    return op.add(layers.Dequantize(), symmetric)


def centred(op: TfliteOperation, x: Tensor) -> Tensor:
    """Returns x - zero point, as plain int32. A scale for each channel comes with no zero point."""
    wide = op.cast(x, np.int32)
    zero = x.info.qparams.zero_point if x.info.quantization and not x.info.is_per_axis else 0
    return op.math("sub", wide, zero) if zero else wide


def rescaled(op: TfliteOperation, x: Tensor, headroom: int, scale: float, to: float) -> Tensor:
    """Returns ((x - zero point) << headroom) * scale / to, as plain int32."""
    raised = op.relabelled(op.math("mul", centred(op, x), 1 << headroom), Quantization(scale))
    return op.relabelled(op.add(layers.Quantize(np.int32, Quantization(to)), raised), None)


def dequantize(op: TfliteOperation) -> Tensor:
    """Converts DEQUANTIZE, which also widens float16 weights."""
    if op[0].info.dtype.kind in "iu":
        return op.add(layers.Dequantize(op.output.dtype), op[0])
    return op.cast(op[0], op.output.dtype)


def cast(op: TfliteOperation) -> Tensor:
    op.options.ignore("InDataType", "OutDataType")
    return op.cast(op[0], op.output.dtype)


def _same_bits(op: TfliteOperation, x: Tensor, dtype: np.dtype[Any]) -> Tensor:
    are_integers = x.info.dtype.kind in "iu" and dtype.kind in "iu"
    return op.cast(x, dtype) if are_integers else op.add(layers.Bitcast(dtype), x)


def bitcast(op: TfliteOperation) -> Tensor:
    return reinterpreted(op, op[0], op.output.dtype)


def reinterpreted(op: TfliteOperation, x: Tensor, wanted: np.dtype[Any]) -> Tensor:
    """Reinterprets the bits of `x`. A wider type's parts lie along a last axis, lowest first."""
    have, want = (np.dtype(f"u{dtype.itemsize}") for dtype in (x.info.dtype, wanted))
    x = _same_bits(op, x, have)
    narrow, wide = sorted((have.itemsize, want.itemsize))
    shifts = 8 * np.arange(0, wide, narrow)
    if have.itemsize > want.itemsize:
        x = op.cast(op.math("shift_right", op.reshaped(x, (*x.shape, 1)), shifts), want)
    elif have.itemsize < want.itemsize:
        if x.shape[-1] != len(shifts):
            raise ModelError(f"the last axis of {x.info} is not one {wanted}")
        x = op.add(layers.Reduce("sum", (-1,)), op.math("shift_left", op.cast(x, want), shifts))
    return _same_bits(op, x, wanted)


def fake_quantize(op: TfliteOperation) -> Tensor:
    """Converts FAKE_QUANT. The range is first nudged so that 0 is exactly representable."""
    low, high = (np.float32(op.options.get(end)) for end in ("Min", "Max"))
    if not 2 <= (bits := op.options.get("NumBits")) <= 16:
        raise UnsupportedError(f"unsupported option NumBits = {bits}")
    top = np.float32(2**bits - 1)
    scale = (high - low) / top
    zero = np.float32(round_away(np.clip(-low / scale, 0, top)))
    low, high = -zero * scale, (top - zero) * scale
    x = op.math("sub", op.add(layers.Activation("clamp", float(low), float(high)), op[0]), low)
    whole = layers.Quantize(np.uint16, Quantization(1))
    steps = op.cast(op.add(whole, op.math("mul", x, 1 / scale)), x.info.dtype)
    return op.math("add", op.math("mul", steps, scale), low)


CONVERTERS: dict[str, Converter] = {
    "BITCAST": bitcast,
    "CAST": cast,
    "DENSIFY": lambda op: op[0],  # Sparse tensors are made dense as they are read.
    "DEQUANTIZE": dequantize,
    "FAKE_QUANT": fake_quantize,
    "QUANTIZE": lambda op: op.add(layers.Quantize(op.output.dtype, op.output.quantization), op[0]),
}
