"""What ONNX Runtime's dynamic and weight-only quantizers write from `com.microsoft`.

Most are a float operator with other operands, and are handed on to its converter.
"""

from __future__ import annotations

import math

import numpy as np

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.onnx import bert, matmul, quantization, recurrent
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


def attention(op: OnnxOperation) -> Tensor:
    mask, past = op.optional(5), op.optional(8)
    op.operands = [op[0], op[1], op[3], op[4], op.optional(6), op.optional(7), op[2]]
    projected = matmul_to_float(op)
    op.operands = [projected, None, None, mask, past]
    return bert.attend(op, projected)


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
    """The weights become floats. ONNX Runtime also rounds the inputs and states to 8 bits."""

    def weights(position: int, first: int) -> Tensor:
        scale, zero = (op.reshaped(op[at], (op[at].shape[0], 1, -1)) for at in (first, first + 1))
        return op.moved(_real(op, op[position], scale, zero), 1, 2)

    op.operands = [op[0], weights(1, 8), weights(2, 10), *op.operands[3:8]]
    return recurrent.lstm(op)


def matmul_of_blocks(op: OnnxOperation) -> Tensor:
    """Each block of a column's weights has a scale and a zero point. They become floats."""
    depth, columns, block = op.get("K"), op.get("N"), op.get("block_size")
    bits = op.choice("bits", 4, 2, 8)
    op.ignore("accuracy_level")  # The least precision that is allowed.
    op.choice("weight_prepacked", 0)
    if op.optional(4):
        raise UnsupportedError("g_idx is unsupported")
    blocks = math.ceil(depth / block)

    def unpacked(packed: Tensor, count: int) -> Tensor:
        if packed.info.dtype != np.uint8:
            raise ModelError(f"{packed.info} is not packed in bytes")
        shifts = Tensor.of(np.arange(0, 8, bits, dtype=np.uint8))
        fields = op.math("shift_right", op.reshaped(packed, (columns, -1, 1)), shifts)
        quants = op.reshaped(op.math("and", fields, 2**bits - 1), (columns, -1))
        return op.sliced(quants, 1, slice(count))

    zero = op.optional(3) or Tensor.of(np.full((columns, blocks), 2 ** (bits - 1), np.float32))
    zero = zero if zero.info.is_float else unpacked(zero, blocks)
    parts = (unpacked(op[1], blocks * block), op[2], zero)
    real = _real(op, *(op.reshaped(part, (columns, blocks, -1)) for part in parts))
    real = op.sliced(op.reshaped(real, (columns, -1)), 1, slice(depth))
    y = op.matmul(op[0], op.moved(op.cast(real, op[0].info.dtype), 0, 1))
    return op.math("add", y, op[5]) if op.optional(5) else y


def _real(op: OnnxOperation, *parts: Tensor) -> Tensor:
    quants, scale, zero = (op.cast(part, np.float32) for part in parts)
    return op.math("mul", op.math("sub", quants, zero), scale)


CONVERTERS: dict[str, Converter] = {
    "com.microsoft.DynamicQuantizeLSTM": lstm,
    "com.microsoft.DynamicQuantizeMatMul": dynamic_matmul,
    "com.microsoft.MatMulIntegerToFloat": matmul_to_float,
    "com.microsoft.MatMulNBits": matmul_of_blocks,
    "com.microsoft.QAttention": attention,
    "com.microsoft.QEmbedLayerNormalization": embedding,
}
