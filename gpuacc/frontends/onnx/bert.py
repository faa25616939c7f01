"""The fused operators of `com.microsoft` that ONNX Runtime's optimizer leaves in BERT models."""

from __future__ import annotations

from functools import partial, reduce

import numpy as np

from gpuacc import layers
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.frontends.validation import require_indices
from gpuacc.graph import Tensor


def gelu(function: str, op: OnnxOperation) -> Tensor:
    return op.math(function, _total(op, *op.present()))


def quick_gelu(op: OnnxOperation) -> Tensor:
    return op.math("mul", op[0], op.math("sigmoid", op.math("mul", op[0], op.get("alpha", 1.702))))


def fused_matmul(op: OnnxOperation) -> Tensor:
    def operand(x: Tensor, name: str) -> Tensor:
        x = op.moved(x, 0, -2) if op.get(f"transBatch{name}", 0) else x
        return op.moved(x, -2, -1) if op.get(f"trans{name}", 0) and x.info.rank > 1 else x

    a, b = operand(op[0], "A"), operand(op[1], "B")
    y, alpha = op.matmul(a, b), op.get("alpha", 1)
    return y if alpha == 1 else op.math("mul", y, alpha)


def skip_layer_normalization(op: OnnxOperation) -> list[Tensor | None]:
    total = _total(op, op[0], op.optional(4), op[1])
    return [_normalized(op, total, op[2], op.optional(3)), None, None, total]


def skip_rms_normalization(op: OnnxOperation) -> list[Tensor | None]:
    total = _total(op, op[0], op.optional(3), op[1])
    y = op.add(layers.RmsNormalization(epsilon=op.get("epsilon", 1e-12)), total, op[2])
    return [y, None, None, total]


def embedding(op: OnnxOperation) -> list[Tensor]:
    batch, length = op[0].shape
    op.operands = [*map(op.optional, range(8)), op.optional(8) or op.arange(length)]
    for ids, table in ((0, 2), (1, 4), (8, 3)):
        if op.optional(ids):
            require_indices(op, ids, op[table].shape[0])
    positions = op.gather(op[3], op[8], 0)
    segments = op.gather(op[4], op[1], 0) if op.optional(1) else None
    total = _total(op, op.gather(op[2], op[0], 0), positions, segments)
    op.ignore("mask_index_type")  # It only says whether the second output is used.
    counts = op.full((batch,), 0, np.int32)
    if mask := op.optional(7):
        counts = op.reduce("sum", op.cast(op.math("equal", mask, 1), np.int32), [1])
    return [_normalized(op, total, op[5], op[6]), counts, total]


def _total(op: OnnxOperation, *terms: Tensor | None) -> Tensor:
    return reduce(partial(op.math, "add"), [term for term in terms if term])


def _normalized(op: OnnxOperation, x: Tensor, scale: Tensor, offset: Tensor | None) -> Tensor:
    layer = layers.LayerNormalization(epsilon=op.get("epsilon", 1e-12))
    return op.add(layer, x, scale, offset) if offset else op.add(layer, x, scale)


CONVERTERS: dict[str, Converter] = {
    "com.microsoft.BiasGelu": partial(gelu, "gelu"),
    "com.microsoft.EmbedLayerNormalization": embedding,
    "com.microsoft.FastGelu": partial(gelu, "gelu_tanh"),
    "com.microsoft.FusedMatMul": fused_matmul,
    "com.microsoft.Gelu": partial(gelu, "gelu"),
    "com.microsoft.QuickGelu": quick_gelu,
    "com.microsoft.SkipLayerNormalization": skip_layer_normalization,
    "com.microsoft.SkipSimplifiedLayerNormalization": skip_rms_normalization,
    "com.microsoft.TransposeMatMul": fused_matmul,
}
