"""The fused operators of `com.microsoft` that ONNX Runtime's optimizer leaves in BERT models."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from gpuacc import layers
from gpuacc.errors import UnsupportedError
from gpuacc.frontends.onnx.builder import arange
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.frontends.validation import require_indices
from gpuacc.graph import Tensor


def gelu(function: str, op: OnnxOperation) -> Tensor:
    return op.math(function, _total(op, *op.present()))


def quick_gelu(op: OnnxOperation) -> Tensor:
    return op.math("mul", op[0], op.math("sigmoid", op.math("mul", op[0], op.get("alpha", 1.702))))


def fused_matmul(op: OnnxOperation) -> Tensor:
    op.choice("transBatchA", 0)
    op.choice("transBatchB", 0)
    a, b = (
        op.moved(x, -2, -1) if op.get(name, 0) and x.info.rank > 1 else x
        for x, name in ((op[0], "transA"), (op[1], "transB"))
    )
    y, alpha = op.matmul(a, b), op.get("alpha", 1)
    return y if alpha == 1 else op.math("mul", y, alpha)


def skip_layer_normalization(op: OnnxOperation) -> list[Tensor | None]:
    total = _total(op, op[0], op.optional(4), op[1])
    return [_normalized(op, total, op[2], op.optional(3)), None, None, total]


def embedding(op: OnnxOperation) -> list[Tensor]:
    batch, length = op[0].shape
    op.operands = [*map(op.optional, range(8)), op.optional(8) or arange(length)]
    for ids, table in ((0, 2), (1, 4), (8, 3)):
        if op.optional(ids):
            require_indices(op, ids, op[table].shape[0])
    positions = op.gather(op[3], op[8], 0)
    segments = op.gather(op[4], op[1], 0) if op.optional(1) else None
    total = _total(op, op.gather(op[2], op[0], 0), positions, segments)
    op.ignore("mask_index_type")  # It only says whether the second output is used.
    counts = Tensor.of(np.zeros(batch, np.int32))
    if mask := op.optional(7):
        counts = op.reduce("sum", op.cast(op.math("equal", mask, 1), np.int32), [1])
    return [_normalized(op, total, op[5], op[6]), counts, total]


def attention(op: OnnxOperation) -> Tensor:
    return attend(op, _total(op, op.matmul(op[0], op[1]), op.optional(2)))


def attend(op: OnnxOperation, projected: Tensor) -> Tensor:
    """From the queries, keys and values side by side."""
    if op.optional(4) or op.optional(6):
        raise UnsupportedError("a past state is unsupported")
    for name in ("do_rotary", "past_present_share_buffer", "unidirectional"):
        op.choice(name, 0)
    (batch, length, _), heads = op[0].shape, op.get("num_heads")
    widths = op.get("qkv_hidden_sizes", ()) or (projected.shape[2] // 3,) * 3
    queries, keys, values = (
        op.moved(op.reshaped(part, (batch, length, heads, width // heads)), 2, 1)
        for part, width in zip(
            op.add_all(layers.Splitter(2, widths), projected), widths, strict=True
        )
    )
    scale = op.get("scale", 0) or 1 / math.sqrt(queries.shape[3])
    scores = op.math("mul", op.matmul(queries, op.moved(keys, 2, 3)), scale)
    shares = op.add(layers.Softmax(), _total(op, scores, _mask(op), op.optional(5)))
    return op.reshaped(op.moved(op.matmul(shares, values), 1, 2), (batch, length, widths[2]))


def _mask(op: OnnxOperation) -> Tensor | None:
    """What is added to the scores, from the count of each text's tokens or from zeros and ones."""
    (batch, length, _), mask = op[0].shape, op.optional(3)
    penalty = Tensor.of(np.array(op.get("mask_filter_value", -10000.0), op[0].info.dtype))
    if mask is None:
        return None
    if mask.shape == (batch,):
        is_seen = op.math("less", arange(length, mask.info.dtype), op.expanded(mask, 1))
    elif mask.shape in ((batch, length), (batch, length, length)):
        is_seen = op.math("greater", mask, 0)
    else:
        raise UnsupportedError(f"a mask of shape {list(mask.shape)} is unsupported")
    return op.where(op.reshaped(is_seen, (batch, 1, -1, length)), 0, penalty)


def _total(op: OnnxOperation, *terms: Tensor | None) -> Tensor:
    return reduce(partial(op.math, "add"), [term for term in terms if term])


def _normalized(op: OnnxOperation, x: Tensor, scale: Tensor, offset: Tensor | None) -> Tensor:
    layer = layers.LayerNormalization(epsilon=op.get("epsilon", 1e-12))
    return op.add(layer, x, scale, offset) if offset else op.add(layer, x, scale)


CONVERTERS: dict[str, Converter] = {
    "com.microsoft.Attention": attention,
    "com.microsoft.BiasGelu": partial(gelu, "gelu"),
    "com.microsoft.EmbedLayerNormalization": embedding,
    "com.microsoft.FastGelu": partial(gelu, "gelu_tanh"),
    "com.microsoft.FusedMatMul": fused_matmul,
    "com.microsoft.Gelu": partial(gelu, "gelu"),
    "com.microsoft.QuickGelu": quick_gelu,
    "com.microsoft.SkipLayerNormalization": skip_layer_normalization,
}
