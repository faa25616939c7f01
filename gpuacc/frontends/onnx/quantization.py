"""Quantized operators. To ONNX, an integer tensor has no scale until an operator gives it one.

GEMMs and convolutions run on integers and give int32 sums. These are rescaled in float32 with ties
to even, as in ONNX Runtime. Constant scales become a `Quantization`; others are operands.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from gpuacc import layers
from gpuacc.builder.values import value_of
from gpuacc.frontends.onnx import narrow_types
from gpuacc.frontends.onnx.blocks import constant_matrix
from gpuacc.frontends.onnx.file import dtype_of
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Quantization, Tensor, rules

Sums: TypeAlias = Callable[[Tensor, Tensor], Tensor]
"""A function that multiplies an input by weights, and returns the int32 sums."""


def quantize(op: OnnxOperation) -> Tensor:
    x, named, precision = op[0], op.get("output_dtype", 0), op.get("precision", 0)
    if named in narrow_types.WIDER:
        op.choice("saturate", 1)
        op.ignore("axis", "block_size")
        scale, zero = _spread_parameters(op)
        ratio = op.math("div", op.cast(x, np.float32), op.cast(scale, np.float32))
        return narrow_types.rounded(op, ratio, zero, named)
    op.ignore("saturate")  # It is for 8-bit floats only.
    dtype = op[2].info.dtype if op.optional(2) else dtype_of(named) if named else np.dtype(np.uint8)
    division = dtype_of(precision) if precision else op[1].info.dtype
    qparams = _constant_quantization(op)
    if qparams and division == x.info.dtype == np.float32:
        if qparams.axis is None and (steps := _steps_of_sums(op, x, qparams.scale)):
            x, qparams = steps, Quantization(1, qparams.zero_point)
        return op.cast(op.add(layers.Quantize(dtype, qparams, ties="even"), x), dtype)
    scale, zero = _spread_parameters(op)
    if division.kind in "iu":
        division = np.dtype(np.float64)
    wide = np.promote_types(division, np.float32)
    steps = op.math("div", *(op.cast(op.rounded(t, division), wide) for t in (x, scale)))
    return to_quantized(op, op.cast(op.rounded(steps, division), wide), zero, dtype)


def dequantize(op: OnnxOperation) -> Tensor:
    x, named = op[0], op.get("output_dtype", 0)
    dtype = dtype_of(named) if named else op[1].info.dtype
    op.ignore("axis", "block_size")  # A single scale needs neither attribute.
    if not x.info.is_float and (qparams := _constant_quantization(op)):
        real = op.add(layers.Dequantize(), op.add(layers.Cast(x.info.dtype, qparams), x))
        return op.cast(real, dtype)
    if x.info.rank == 2 and (size := op.get("block_size", 0)) and dtype == op[1].info.dtype:
        axis = op.axis(1)
        turned = [op.moved(part, axis, 1) for part in op.present()]
        if matrix := constant_matrix(
            op, turned[0], turned[1], turned[2] if turned[2:] else None, size
        ):
            return op.moved(matrix, 1, axis)
    scale, zero = _spread_parameters(op)
    steps = op.cast(x, np.float32 if x.info.is_float else np.int32)
    steps = op.math("sub", steps, op.cast(zero, steps.info.dtype)) if zero else steps
    return op.cast(op.math("mul", op.cast(steps, np.float32), op.cast(scale, np.float32)), dtype)


def quantize_dynamically(op: OnnxOperation) -> list[Tensor]:
    x = op[0]
    low, high = (op.math(end, op.reduce(end, x, range(x.info.rank)), 0) for end in ("min", "max"))
    spread = op.math("sub", high, low)
    scale = op.where(op.math("equal", spread, 0), 1, op.math("div", spread, 255))
    zero = to_quantized(op, op.math("div", op.math("neg", low), scale), None, np.dtype(np.uint8))
    return [to_quantized(op, op.math("div", x, scale), zero, np.dtype(np.uint8)), scale, zero]


def to_quantized(
    op: OnnxOperation, steps: Tensor, zero: Tensor | None, dtype: np.dtype[Any]
) -> Tensor:
    """Rounds `steps`, adds the zero point, and casts to `dtype` with saturation."""
    whole = op.math("round", steps)
    return op.cast(op.math("add", whole, op.cast(zero, whole.info.dtype)) if zero else whole, dtype)


def in_bytes(op: OnnxOperation, x: Tensor, zero: Tensor | None) -> Tensor:
    """Prepares an operand of an integer GEMM, taking account of its zero point.

    With a single constant zero point, an 8-bit operand stays in 8 bits, for the dot product
    instructions. Otherwise the zero point is subtracted.
    """
    if x.info.dtype.itemsize == 1 and (zero is None or zero.is_static):
        zeros = np.unique(value_of(op.network, zero) if zero else 0)
        if zeros.size == 1:
            return op.add(layers.Cast(x.info.dtype, Quantization(1, zeros)), x)
    return centred(op, x, zero)


def centred(op: OnnxOperation, x: Tensor, zero: Tensor | None) -> Tensor:
    """Returns `x` minus its zero point, as plain integers."""
    if zero is None or (zero.is_static and not value_of(op.network, zero).any()):
        return op.cast(x, x.info.dtype)
    return op.math("sub", op.cast(x, np.int16), op.cast(zero, np.int16))


def less_zero_point(op: OnnxOperation, sums: Tensor, zero: Tensor, totals: Tensor) -> Tensor:
    """Corrects sums that ignored the input's zero point. `totals` are the sums of each filter."""
    zeros = op.cast(op.broadcast(zero, sums.shape), np.int32)  # At full size, it fuses.
    return op.math("sub", sums, op.math("mul", zeros, totals))


def requantized(
    op: OnnxOperation, sums: Tensor, scales: tuple[Tensor, Tensor, Tensor], zero: Tensor
) -> Tensor:
    """Rescales a QLinear operator's sums. `scales` are the input's, weights' and output's."""
    first, second, output = (op.cast(scale, np.float32) for scale in scales)
    ratio = op.math("div", op.math("mul", first, second), output)
    steps, dtype = op.math("mul", op.cast(sums, np.float32), ratio), zero.info.dtype
    if not (zero.is_static and zero.info.size == 1 and dtype in (np.int8, np.uint8)):
        return to_quantized(op, steps, zero, dtype)
    qparams = Quantization(1, value_of(op.network, zero).item())
    return op.cast(op.add(layers.Quantize(dtype, qparams, ties="even"), steps), dtype)


def quantized_behind(x: Tensor) -> Tensor | None:
    """Returns the quantized tensor that `x` was dequantized from, if any."""
    node = x.producer
    return node.inputs[0] if node and isinstance(node.layer, layers.Dequantize) else None


def fused_matmul(
    op: OnnxOperation, sums_of: Sums, filter_axis: int, channel_axis: int
) -> Tensor | None:
    """Runs a GEMM or convolution of two dequantized operands in integers, and adds any bias.

    Returns `None` if the operands are not suitable 8-bit tensors.
    """
    x, weights = quantized_behind(op[0]), quantized_behind(op[1])
    if not (x and weights) or rules.type_any_of(rules.QUANTIZED_8, x=x.info, w=weights.info):
        return None
    if x.info.is_per_axis or weights.info.qparams.axis not in (None, filter_axis):
        return None
    scales = np.float32(x.info.qparams.scale) * np.array(weights.info.qparams.scales, np.float32)
    if not np.all(np.isfinite(scales) & (scales > 0)):
        return None
    zeros = Tensor.of(weights.info.qparams.arrays(weights.info.rank)[1])
    sums, bias = sums_of(x, in_bytes(op, weights, zeros)), op.optional(2)
    axis = channel_axis % sums.info.rank
    if bias and (whole := quantized_behind(bias)) and _has_scales(whole, scales):
        sums, bias = op.math("add", sums, op.along(op.cast(whole, np.int32), axis, sums)), None
    qparams = op.add(layers.Cast(np.int32, Quantization(scales, 0, axis)), sums)
    real = op.add(layers.Dequantize(), qparams)
    return op.math("add", real, op.along(bias, axis, real)) if bias else real


def _has_scales(bias: Tensor, scales: np.typing.ArrayLike) -> bool:
    """Whether a bias has no zero point and has these scales, up to the last bits.

    Quantizers multiply the input's and the weights' scales in either float32 or float64.
    """
    qparams = bias.info.qparams
    return not any(qparams.zero_points) and np.allclose(qparams.scales, scales, rtol=1e-6, atol=0)


def _steps_of_sums(op: OnnxOperation, x: Tensor, scale: float) -> Tensor | None:
    """Returns x / scale with one multiplication, if `x` is dequantized int32 sums.

    The sums may be clamped. For any other `x`, the result is `None`.
    """
    node = x.producer
    if node and isinstance(node.layer, layers.Activation) and node.layer.bounds:
        steps = _steps_of_sums(op, node.inputs[0], scale)
        low, high = (np.array(node.layer.bounds, np.float32) / np.float32(scale)).tolist()
        return steps and op.add(layers.Activation("clamp", low, high), steps)
    sums = quantized_behind(x)
    if not sums or sums.info.dtype != np.int32 or any(sums.info.qparams.zero_points):
        return None
    ratio = sums.info.qparams.arrays(sums.info.rank)[0] / np.float32(scale)
    return op.math("mul", op.cast(sums, np.float32), Tensor.of(ratio))


def _constant_quantization(op: OnnxOperation) -> Quantization | None:
    """Returns a QuantizeLinear's or DequantizeLinear's `Quantization`, if it has a constant one."""
    op.ignore("axis")  # One scale needs no axis, and exporters leave it out of range.
    if op.get("block_size", 0) or not all(tensor.is_static for tensor in op.present(1)):
        return None
    scales, zeros = op.value(1), op.value(2) if op.optional(2) else 0
    if scales.dtype != np.float32 or not np.all(np.isfinite(scales) & (scales > 0)):
        return None
    return Quantization(scales, zeros, op.axis(1) if scales.size > 1 else None)


def _spread_parameters(op: OnnxOperation) -> tuple[Tensor, Tensor | None]:
    """Returns the scale and the zero point, in shapes that broadcast against the input."""

    def spread(parameter: Tensor) -> Tensor:
        if parameter.info.size == 1:
            return op.reshaped(parameter, ())
        axis = op.axis(1)
        if block := op.get("block_size", 0):
            return op.gather(parameter, np.arange(op[0].shape[axis]) // block, axis)
        return op.along(parameter, axis, op[0])

    return spread(op[1]), spread(op[2]) if op.optional(2) else None


CONVERTERS: dict[str, Converter] = {
    "DequantizeLinear": dequantize,
    "DynamicQuantizeLinear": quantize_dynamically,
    "QuantizeLinear": quantize,
    "com.microsoft.DequantizeLinear": dequantize,
    "com.microsoft.QuantizeLinear": quantize,
}
