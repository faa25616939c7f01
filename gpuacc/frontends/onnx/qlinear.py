"""The operators of `com.microsoft` that ONNX Runtime's quantizer puts between QLinearConvs.

Most are a plain operator between DequantizeLinear and QuantizeLinear. Sums, products and means
often lie halfway between two quantized values, so those follow the arithmetic of ONNX Runtime's
kernels exactly.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import partial
from itertools import zip_longest
from typing import TypeAlias

import numpy as np

from gpuacc import layers
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Quantization, Tensor
from gpuacc.graph.sizes import same
from gpuacc.layers.arithmetic import MultiplyAdd

Operands: TypeAlias = Sequence[Tensor | None]


def _between(
    op: OnnxOperation, kind: str, inputs: Sequence[Operands], output: Operands, *plain: Tensor
) -> Tensor:
    """Applies operator `kind` between DequantizeLinear and QuantizeLinear.

    Each of `inputs` is (values, scale, zero point), and `output` is (scale, zero point). The
    `plain` inputs are not quantized, and come first.
    """
    opset = op.get("opset", 0)
    reals = [op.applied("DequantizeLinear", x) for x in inputs]
    real = op.applied(kind, [*plain, *reals], opset, **op.remaining())
    dtype = op[len(plain)].info.dtype
    scale, zero, *_ = (*output, None)
    return op.applied("QuantizeLinear", [real, scale, zero or op.cast(Tensor.of(0), dtype)])


def _triples(operands: Operands) -> list[Operands]:
    return [operands[start : start + 3] for start in range(0, len(operands), 3)]


def unary(kind: str, op: OnnxOperation) -> Tensor:
    return _between(op, kind, [op.operands[:3]], op.operands[3:])


def add(op: OnnxOperation) -> Tensor:
    """Converts QLinearAdd to two fused multiply-adds, in ONNX Runtime's order.

    An operand that is broadcast along the last axis goes into the first of them.
    """
    scale, zero = _parameters(op, 6)
    terms = []
    for at in (3, 0) if _repeats(op[0], op[3]) else (0, 3):
        own_scale, own_zero = _parameters(op, at + 1)
        terms.append((_steps(op, op[at]), op.math("div", own_scale, scale), own_zero))
    (a, a_ratio, a_zero), (b, b_ratio, b_zero) = terms
    offset = op.add(MultiplyAdd(), a_ratio, a_zero, op.math("mul", b_ratio, b_zero))
    partial_sum = op.add(MultiplyAdd(), b, b_ratio, op.math("sub", zero, offset))
    return _rounded(op, op.add(MultiplyAdd(), a, a_ratio, partial_sum))


def multiply(op: OnnxOperation) -> Tensor:
    (a_scale, a_zero), (b_scale, b_zero), (scale, zero) = (_parameters(op, n) for n in (1, 4, 6))
    a, b = op.math("sub", _steps(op, op[0]), a_zero), op.math("sub", _steps(op, op[3]), b_zero)
    ratio = op.math("div", op.math("mul", a_scale, b_scale), scale)
    return _rounded(op, op.math("add", op.math("mul", op.math("mul", a, b), ratio), zero))


def average(op: OnnxOperation) -> Tensor:
    is_last, (scale, zero) = op.get("channels_last", 0), _parameters(op, 3)
    image = op[0].shape[1:-1] if is_last else op[0].shape[2:]
    options = op.remaining()
    is_padded = any(options.get("pads", ())) or options.get("auto_pad", "").startswith("SAME")
    if not is_padded and tuple(op.get("kernel_shape")) == image:
        return _global_average(op, is_last)
    x = op.applied("DequantizeLinear", op.operands[:3])
    means = op.applied("AveragePool", [op.moved(x, -1, 1) if is_last else x], **options)
    means = op.moved(means, 1, -1) if is_last else means
    return _rounded(op, op.math("add", op.math("div", means, scale), zero))


def global_average(op: OnnxOperation) -> Tensor:
    return _global_average(op, op.get("channels_last", 0))


def _global_average(op: OnnxOperation, is_last: bool) -> Tensor:
    """Sums integers, and scales the sum once. The zero point is added after rounding."""
    x, (x_scale, x_zero), (scale, zero) = op[0], _parameters(op, 1), _parameters(op, 3)
    axes = range(1, x.info.rank - 1) if is_last else range(2, x.info.rank)
    centred = op.math("sub", op.cast(x, np.int32), op.cast(x_zero, np.int32))
    sums = op.cast(op.reduce("sum", centred, axes, keep=True), np.float32)
    count = op.cast(op.size(math.prod(x.shape[axis] for axis in axes), np.int32), np.float32)
    ratio = op.math("div", x_scale, op.math("mul", scale, count))
    return _rounded(op, op.math("add", op.math("round", op.math("mul", sums, ratio)), zero))


def _parameters(op: OnnxOperation, position: int) -> tuple[Tensor, Tensor]:
    """Returns the scale at this position and the zero point after it, as float32 scalars."""
    zero = op.optional(position + 1) or Tensor.of(np.float32(0))
    return op.reshaped(op[position], ()), op.reshaped(op.cast(zero, np.float32), ())


def _steps(op: OnnxOperation, x: Tensor) -> Tensor:
    """Returns the stored values as floats, by a `Dequantize` so that passes keep them in 8 bits."""
    return op.add(layers.Dequantize(), op.cast(x, x.info.dtype, Quantization(1, 0)))


def _rounded(op: OnnxOperation, steps: Tensor) -> Tensor:
    """Rounds ties to even, and saturates to the type of the first input."""
    dtype = op[0].info.dtype
    return op.cast(op.add(layers.Quantize(dtype, Quantization(1, 0), ties="even"), steps), dtype)


def _repeats(a: Tensor, b: Tensor) -> bool:
    """Whether `a` is broadcast along the last axis on which either tensor has several elements."""
    for own, other in zip_longest(reversed(a.shape), reversed(b.shape), fillvalue=1):
        if not (same(own, 1) and same(other, 1)):
            return same(own, 1)
    return False


def concat(op: OnnxOperation) -> Tensor:
    return _between(op, "Concat", _triples(op.operands[2:]), op.operands[:2])


def where(op: OnnxOperation) -> Tensor:
    return _between(op, "Where", _triples(op.operands[1:7]), op.operands[7:], op[0])


def gemm(op: OnnxOperation) -> Tensor:
    alpha, transpose_a, transpose_b = op.get("alpha", 1), op.get("transA", 0), op.get("transB", 0)
    a, b = (
        op.moved(x, 0, 1) if turns else x
        for x, turns in ((op[0], transpose_a), (op[3], transpose_b))
    )
    sums = op.applied("MatMulInteger", [a, b, op[2], op[5]])
    sums = op.math("add", sums, op[6]) if op.optional(6) else sums
    scale = op.math("mul", op.math("mul", op[1], alpha), op[4])
    real = op.applied("DequantizeLinear", [sums, scale])
    return op.applied("QuantizeLinear", [real, op[7], op[8]]) if op.optional(7) else real


CONVERTERS: dict[str, Converter] = {
    **{
        f"com.microsoft.QLinear{kind}": partial(unary, kind)
        for kind in ("LeakyRelu", "Sigmoid", "Softmax")
    },
    "com.microsoft.QGemm": gemm,
    "com.microsoft.QLinearAdd": add,
    "com.microsoft.QLinearAveragePool": average,
    "com.microsoft.QLinearConcat": concat,
    "com.microsoft.QLinearGlobalAveragePool": global_average,
    "com.microsoft.QLinearMul": multiply,
    "com.microsoft.QLinearWhere": where,
}
