"""The fused operators of `com.microsoft` that ONNX Runtime's optimizer leaves in BERT models."""

from __future__ import annotations

import math
from functools import partial, reduce

import numpy as np

from gpuacc import layers
from gpuacc.errors import UnsupportedError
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
    y = op.applied("SimplifiedLayerNormalization", [total, op[2]], epsilon=op.get("epsilon", 1e-12))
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


def attention(op: OnnxOperation) -> Tensor:
    return attend(op, _total(op, op.matmul(op[0], op[1]), op.optional(2)))


def attend(op: OnnxOperation, projected: Tensor) -> Tensor:
    """From the queries, keys and values side by side."""
    if op.optional(4) or op.optional(6):
        raise UnsupportedError("a past state is unsupported")
    for name in ("do_rotary", "past_present_share_buffer"):
        op.choice(name, 0)
    widths = op.get("qkv_hidden_sizes", ()) or (projected.shape[2] // 3,) * 3
    parts = [_by_head(op, x) for x in op.add_all(layers.Splitter(2, widths), projected)]
    return _attended(op, parts, op.optional(3), op.optional(5))


def multi_head_attention(op: OnnxOperation) -> Tensor:
    if op.present(6) or not op.optional(2):
        raise UnsupportedError("a past state and packed inputs are unsupported")
    parts, start = [], 0
    for x in (op[0], op[1], op[2]):
        if x.info.rank == 4:  # Keys and values that are already by head have their bias.
            parts.append(x)
            continue
        bias = op.sliced(op[3], 0, slice(start, start + x.shape[2])) if op.optional(3) else None
        parts.append(_by_head(op, _total(op, x, bias)))
        start += x.shape[2]
    return _attended(op, parts, op.optional(4), op.optional(5))


def _by_head(op: OnnxOperation, x: Tensor) -> Tensor:
    (batch, length, width), heads = x.shape, op.get("num_heads")
    return op.moved(op.reshaped(x, (batch, length, heads, width // heads)), 2, 1)


def _attended(
    op: OnnxOperation, parts: list[Tensor], mask: Tensor | None, bias: Tensor | None
) -> Tensor:
    queries, keys, values = parts
    (batch, heads, length, depth), count = queries.shape, keys.shape[2]
    scale = op.get("scale", 0) or 1 / math.sqrt(depth)
    scores = op.math("mul", op.matmul(queries, op.moved(keys, 2, 3)), scale)
    # Half of float16's range, so that a row which is wholly masked stays finite.
    lowest = -3e4 if scores.info.dtype == np.float16 else -math.inf
    penalty = max(op.get("mask_filter_value", -10000.0), lowest)
    if mask:
        filler = Tensor.of(np.array(penalty, scores.info.dtype))
        scores = op.math("add", scores, op.where(_seen(op, mask, batch, length, count), 0, filler))
    scores = _total(op, scores, bias)
    if op.get("unidirectional", 0):
        is_past = op.math("less_equal", op.arange(count), op.expanded(op.arange(length), 1))
        scores = op.where(is_past, scores, -math.inf)
    attended = op.moved(op.matmul(op.add(layers.Softmax(), scores), values), 1, 2)
    return op.reshaped(attended, (batch, length, heads * values.shape[3]))


def _seen(op: OnnxOperation, mask: Tensor, batch: int, length: int, count: int) -> Tensor:
    """Which of `count` keys a query sees, from each text's length or from zeros and ones."""
    if mask.shape == (batch,):
        is_seen = op.math("less", op.arange(count, mask.info.dtype), op.expanded(mask, 1))
    elif mask.shape in ((batch, count), (batch, length, count)):
        is_seen = op.math("greater", mask, 0)
    else:
        raise UnsupportedError(f"a mask of shape {list(mask.shape)} is unsupported")
    return op.reshaped(is_seen, (batch, 1, length if mask.info.rank == 3 else 1, count))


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
    "com.microsoft.MultiHeadAttention": multi_head_attention,
    "com.microsoft.QuickGelu": quick_gelu,
    "com.microsoft.SkipLayerNormalization": skip_layer_normalization,
    "com.microsoft.SkipSimplifiedLayerNormalization": skip_rms_normalization,
    "com.microsoft.TransposeMatMul": fused_matmul,
}
