"""What ONNX Runtime's dynamic quantizer writes from `com.microsoft`.

Most are a float operator with other operands, and are handed on to its converter.
"""

from __future__ import annotations

import numpy as np

from gpuacc.frontends.onnx import attention, bert, matmul, quantization, recurrent
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.graph import Tensor


def dynamic_matmul(op: OnnxOperation) -> Tensor:
    quants, scale, zero = quantization.quantize_dynamically(op)
    op.operands = [quants, op[1], scale, op[2], zero, op.optional(3), op.optional(4)]
    return matmul_to_float(op)


def matmul_to_float(op: OnnxOperation) -> Tensor:
    sums = matmul.centred_sums(op, op[0], op.optional(4), op[1], op.optional(5))
    scales = op.math("mul", *(op.cast(op[position], np.float32) for position in (2, 3)))
    y = op.cast(op.math("mul", op.cast(sums, np.float32), scales), op[2].info.dtype)
    return op.math("add", y, op[6]) if op.optional(6) else y


def packed_attention(op: OnnxOperation) -> list[Tensor]:
    mask, past = op.optional(5), op.optional(8)
    op.operands = [op[0], op[1], op[3], op[4], op.optional(6), op.optional(7), op[2]]
    projected = matmul_to_float(op)
    op.operands = [projected, None, None, mask, past]
    return attention.attend(op, projected)


def embedding(op: OnnxOperation) -> list[Tensor]:
    reals = [
        _real(op, op[position], op[position + 6], op[position + 11])
        if op.optional(position)
        else None
        for position in range(2, 7)
    ]
    op.operands = [op[0], op.optional(1), *reals, op.optional(7)]
    return bert.embedding(op)[:2]


def lstm(op: OnnxOperation) -> list[Tensor]:
    """Converts DynamicQuantizeLSTM to a float LSTM. ONNX Runtime also quantizes its inputs."""

    def weights(position: int, first: int) -> Tensor:
        scale, zero = (op.reshaped(op[at], (op[at].shape[0], 1, -1)) for at in (first, first + 1))
        return op.moved(_real(op, op[position], scale, zero), 1, 2)

    op.operands = [op[0], weights(1, 8), weights(2, 10), *op.operands[3:8]]
    return recurrent.lstm(op)


def _real(op: OnnxOperation, *parts: Tensor) -> Tensor:
    quants, scale, zero = (op.cast(part, np.float32) for part in parts)
    return op.math("mul", op.math("sub", quants, zero), scale)


CONVERTERS: dict[str, Converter] = {
    "com.microsoft.DynamicQuantizeLSTM": lstm,
    "com.microsoft.DynamicQuantizeMatMul": dynamic_matmul,
    "com.microsoft.MatMulIntegerToFloat": matmul_to_float,
    "com.microsoft.QAttention": packed_attention,
    "com.microsoft.QEmbedLayerNormalization": embedding,
}
