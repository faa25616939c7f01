"""What weight-only quantizers write: weights of 2, 4 or 8 bits in blocks, which stay packed."""

from __future__ import annotations

import math

import numpy as np

from gpuacc.builder.blocks import packed_matrix, packed_product, packed_rows, real_matrix
from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation, from_front
from gpuacc.graph import Tensor
from gpuacc.graph.evaluate import static_value
from gpuacc.layers.blocks import BLOCK_UNIT
from gpuacc.quant.formats import Affine

_INT8_ACCURACY = 4


def matmul(op: OnnxOperation) -> Tensor:
    op.choice("weight_prepacked", 0)
    if op.optional(4):
        raise UnsupportedError("g_idx is unsupported")
    weights = _matrix(op, op[1], op.get("N"), op.get("K"))
    y = packed_product(op, op[0], weights, op.get("accuracy_level", 0) == _INT8_ACCURACY)
    y = y or op.matmul(op[0], op.moved(op.cast(weights, op[0].info.dtype), 0, 1))
    return op.math("add", y, op[5]) if op.optional(5) else y


def gather(op: OnnxOperation) -> Tensor:
    """Converts GatherBlockQuantized. An index that is out of range gives zeros."""
    data, size = op[0], op.get("block_size", 128)
    axes = [
        from_front(op.get(*axis), data.info.rank)
        for axis in (("gather_axis", 0), ("quantize_axis", 1))
    ]
    if (data.info.rank, axes) != (2, [0, 1]) or data.info.is_float:
        raise UnsupportedError(
            "only rows of a matrix of integers, in blocks along them, are supported"
        )
    if op.get("is_widened", False):
        op.ignore("bits")
        table = constant_matrix(op, data, op[2], op.optional(3), size)
    else:
        table = _matrix(op, data, data.shape[0], data.shape[1] * 8 // op.get("bits", 4))
    rows, length = table and packed_rows(op, table, op[1]), data.shape[0]
    if not rows:
        raise UnsupportedError("the table is not constant")
    is_inside = op.math(
        "and", op.math("less", op[1], length), op.math("greater_equal", op[1], -length)
    )
    return op.where(op.expanded(is_inside, -1), rows, 0)


def constant_matrix(
    op: OnnxOperation, values: Tensor, scales: Tensor, zeros: Tensor | None, size: int
) -> Tensor | None:
    """Returns constant 8-bit values as a block-quantized matrix, or `None` if they do not fit."""
    parts = (values, scales, zeros) if zeros else (values, scales)
    is_bytes = values.info.dtype.kind in "iu" and values.info.dtype.itemsize == 1
    if not (is_bytes and values.info.size and all(part.is_static for part in parts)):
        return None
    quants, factors, *given = map(static_value, parts)
    if size % BLOCK_UNIT or factors.shape != (len(quants), math.ceil(quants.shape[1] / size)):
        return None
    return real_matrix(op, quants, factors, given[0] if given else None, size)


def _matrix(op: OnnxOperation, packed: Tensor, rows: int, depth: int) -> Tensor:
    """Returns the matrix of these packed bytes. Input 2 has its scales, and 3 its zero points."""
    bits, size = op.choice("bits", 4, 2, 8), op.get("block_size", 128)
    if packed.info.dtype != np.uint8:
        raise ModelError(f"{packed.info} is not packed in bytes")
    blocks, flat = math.ceil(depth / size), op.reshaped(packed, (rows, -1))
    whole = op.padded(flat, [(0, 0), (0, blocks * size * bits // 8 - flat.shape[1])])
    parts = [op.reshaped(whole, (rows, blocks, -1)), op.reshaped(op[2], (rows, blocks))]
    if zeros := op.optional(3):
        if not zeros.info.is_float:
            shifts = np.arange(0, 8, bits)
            fields = op.math("shift_right", op.reshaped(zeros, (rows, -1, 1)), shifts)
            zeros = op.math("and", fields, 2**bits - 1)
        parts.append(op.sliced(op.reshaped(zeros, (rows, -1)), 1, slice(blocks)))
    return packed_matrix(op, Affine(bits), parts, depth)


CONVERTERS: dict[str, Converter] = {
    "com.microsoft.GatherBlockQuantized": gather,
    "com.microsoft.MatMulNBits": matmul,
}
