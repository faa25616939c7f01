"""Matrix multiplication, and the determinant."""

from __future__ import annotations

from functools import partial

import numpy as np

from gpuacc import layers
from gpuacc.builder.blocks import packed_product
from gpuacc.errors import ModelError
from gpuacc.frontends.onnx import quantization
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation, in_float32
from gpuacc.graph import Tensor


def matmul(op: OnnxOperation) -> Tensor:
    last = op[1].info.rank - 1
    if last and (y := quantization.fused_matmul(op, partial(_sums, op), last, -1)):
        return y
    return _product(op, op[0], op[1])


def _product(op: OnnxOperation, a: Tensor, b: Tensor) -> Tensor:
    return packed_product(op, a, b, is_transposed=True) or op.matmul(a, b)


def gemm(op: OnnxOperation) -> Tensor:
    alpha, beta = op.get("alpha", 1), op.get("beta", 1)
    transpose_a, transpose_b = op.get("transA", 0), op.get("transB", 0)
    if op[1].info.rank != 2:
        raise ModelError(f"the second operand, {op[1].info}, is not a matrix")

    def turned(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
        return op.moved(a, -2, -1) if transpose_a else a, op.moved(b, 0, 1) if transpose_b else b

    def scaled(x: Tensor, factor: float) -> Tensor:
        if factor == 1:
            return x
        if x.info.is_float or factor == int(factor):
            return op.math("mul", x, factor)
        return op.math("mul", op.cast(x, np.float64), factor)

    bias = op.optional(2)
    if alpha == beta == 1 and (bias is None or bias.info.rank == 1):
        filters = 0 if transpose_b else 1
        if y := quantization.fused_matmul(op, lambda a, b: _sums(op, *turned(a, b)), filters, -1):
            return y
    y = scaled(_product(op, *turned(op[0], op[1])), alpha)
    if bias and beta:
        terms = y, scaled(bias, beta)
        common = np.promote_types(*(term.info.dtype for term in terms))
        y = op.math("add", *(op.cast(term, common) for term in terms))
    return op.cast(y, op[0].info.dtype)


def integer_matmul(op: OnnxOperation) -> Tensor:
    return centred_sums(op, op[0], op.optional(2), op[1], op.optional(3))


def quantized_matmul(op: OnnxOperation) -> Tensor:
    sums = centred_sums(op, op[0], op[2], op[3], op[5])
    scales = _per_row(op, op[1]), op[4], _per_row(op, op[6])
    return quantization.requantized(op, sums, scales, _per_row(op, op[7]))


def _per_row(op: OnnxOperation, parameter: Tensor) -> Tensor:
    if parameter.info.size == 1:
        return op.reshaped(parameter, ())
    return op.expanded(parameter, 1) if parameter.info.rank == 1 else parameter


def centred_sums(
    op: OnnxOperation, a: Tensor, a_zero: Tensor | None, b: Tensor, b_zero: Tensor | None
) -> Tensor:
    a_zero = a_zero and _per_row(op, a_zero)
    weights = quantization.in_bytes(op, b, b_zero)
    if a_zero is None or a_zero.is_static or not b.is_static or b.info.rank != 2:
        return _sums(op, quantization.in_bytes(op, a, a_zero), weights)
    # A zero point that varies by run is subtracted from the sums, so the input stays in 8 bits.
    totals = op.reduce("sum", op.cast(quantization.centred(op, b, b_zero), np.int32), [0])
    sums = _sums(op, quantization.in_bytes(op, a, None), weights)
    return quantization.less_zero_point(op, sums, a_zero, totals)


def _sums(op: OnnxOperation, a: Tensor, b: Tensor) -> Tensor:
    if b.info.rank == 2:
        return op.add(layers.FullyConnected(integer_sums=True), a, op.moved(b, 0, 1))
    if all(x.info.quantization and x.info.rank > 1 for x in (a, b)):
        return op.add(layers.BatchMatMul(integer_sums=True), a, b)

    def centred(x: Tensor) -> Tensor:
        wide = op.cast(x, np.int32)
        return op.math("sub", wide, x.info.qparams.zero_point) if x.info.quantization else wide

    return op.matmul(centred(a), centred(b))


def determinant(op: OnnxOperation) -> Tensor:
    """Converts Det by Gaussian elimination. Each pass removes a column and its pivot's row."""
    x, result = op[0], op.full(op[0].shape[:-2], 1, op[0].info.dtype)
    if x.shape[-1] != x.shape[-2]:
        raise ModelError(f"{x.info} is not square")
    rows = layers.Gather(-2, batch_dims=x.info.rank - 2)
    for left in reversed(range(x.shape[-1])):
        sizes = op.math("abs", op.taken(x, -1, 0))
        best = op.add(layers.ArgMinMax("max", keep_dims=True), sizes)
        others = op.arange(left, np.int32)
        others = op.where(op.math("less", others, best), others, op.math("add", others, 1))
        row, x = op.add(rows, x, best), op.add(rows, x, others)
        pivot = op.sliced(row, -1, slice(1))
        sign = op.cast(op.math("sub", 1, op.math("mul", op.math("and", best, 1), 2)), x.info.dtype)
        factor = op.math("mul", op.reshaped(pivot, best.shape), sign)
        result = op.math("mul", result, op.reshaped(factor, result.shape))
        divisor = op.where(op.math("equal", pivot, 0), 1, pivot)
        ratios = op.math("div", op.sliced(x, -1, slice(1)), divisor)
        x = op.sliced(op.math("sub", x, op.math("mul", ratios, row)), -1, slice(1, None))
    return result


CONVERTERS: dict[str, Converter] = {
    "Det": in_float32(determinant),
    "Gemm": gemm,
    "MatMul": matmul,
    "MatMulInteger": integer_matmul,
    "QLinearMatMul": quantized_matmul,
}
