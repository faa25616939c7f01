"""The operators of `com.microsoft` that ONNX Runtime's quantizer puts between QLinearConvs.

Each is a plain operator between DequantizeLinear and QuantizeLinear.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial
from typing import TypeAlias

from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Tensor

Operands: TypeAlias = Sequence[Tensor | None]


def _between(
    op: OnnxOperation, kind: str, inputs: Sequence[Operands], output: Operands, *plain: Tensor
) -> Tensor:
    """Each input is quantized values, a scale and a zero point. The output is the last two.

    `plain` inputs are not quantized, and come first.
    """
    is_last, opset = op.get("channels_last", 0), op.get("opset", 0)
    reals = [op.applied("DequantizeLinear", x) for x in inputs]
    reals = [op.moved(x, -1, 1) for x in reals] if is_last else reals
    real = op.applied(kind, [*plain, *reals], opset, **op.remaining())
    real = op.moved(real, 1, -1) if is_last else real
    dtype = op[len(plain)].info.dtype
    scale, zero, *_ = (*output, None)
    return op.applied("QuantizeLinear", [real, scale, zero or op.cast(Tensor.of(0), dtype)])


def _triples(operands: Operands) -> list[Operands]:
    return [operands[start : start + 3] for start in range(0, len(operands), 3)]


def ordinary(kind: str, count: int, op: OnnxOperation) -> Tensor:
    return _between(op, kind, _triples(op.operands[: 3 * count]), op.operands[3 * count :])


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
        f"com.microsoft.QLinear{kind}": partial(ordinary, kind, 1)
        for kind in ("AveragePool", "GlobalAveragePool", "LeakyRelu", "Sigmoid", "Softmax")
    },
    "com.microsoft.QGemm": gemm,
    "com.microsoft.QLinearAdd": partial(ordinary, "Add", 2),
    "com.microsoft.QLinearConcat": concat,
    "com.microsoft.QLinearMul": partial(ordinary, "Mul", 2),
    "com.microsoft.QLinearWhere": where,
}
