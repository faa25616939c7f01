"""Attention and rotary embeddings: ONNX's own operators, and those of `com.microsoft`."""

from __future__ import annotations

import math
from collections.abc import Sequence

import numpy as np

from gpuacc import layers
from gpuacc.errors import UnsupportedError
from gpuacc.frontends.onnx.heads import after_past, by_head, joined, rotated
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.frontends.validation import derive, require_indices
from gpuacc.graph import Tensor


def standard_attention(op: OnnxOperation) -> list[Tensor | None] | None:
    """Converts Attention. With rare options, it returns `None` to use ONNX's function body."""
    is_causal, mask = op.get("is_causal", 0), op.optional(3)
    left, right = (op.get(f"{side}_window_size", -1) for side in ("left", "right"))
    is_rare = op.optional(6) or op.wants(3) or op.get("softmax_precision", 1) != 1
    if is_rare or (not is_causal and max(left, right) >= 0) or op[0].info.dtype != op[2].info.dtype:
        return None
    op.ignore("qk_matmul_output_mode")
    counts = [op.get(f"{name}_num_heads", 0) for name in ("q", "kv", "kv")]
    q, k, v = (by_head(op, op[n], count) for n, count in enumerate(counts))
    past = op[4].shape[2] if op.optional(4) else 0
    if mask and (mask.shape[-1:] != (past + k.shape[2],) or mask.info.dtype.kind in "iu"):
        return None
    k, v = after_past(op, k, op.optional(4)), after_past(op, v, op.optional(5))
    if mask and not mask.info.is_float:
        mask = op.where(mask, op.like(q, 0), -math.inf)
    layer = layers.Attention(
        scale=op.get("scale", 1 / math.sqrt(q.shape[3])),
        first_position=past if is_causal else None,
        window=left + 1,
        softcap=op.get("softcap", 0.0),
        zeroes="blind",
    )
    y = op.add(layer, q, k, v, *[op.cast(mask, q.info.dtype)] if mask else [])
    return [op.moved(y, 1, 2) if op[0].info.rank == 4 else joined(op, y), k, v, None]


def packed_attention(op: OnnxOperation) -> list[Tensor]:
    projected = op.matmul(op[0], op[1])
    return attend(op, op.math("add", projected, op[2]) if op.optional(2) else projected)


def attend(op: OnnxOperation, projected: Tensor) -> list[Tensor]:
    """Attends over queries, keys and values that lie side by side in `projected`.

    The operator's past and present are one tensor each, with the keys and the values stacked.
    """
    for name in ("do_rotary", "past_present_share_buffer"):
        op.choice(name, 0)
    widths = op.get("qkv_hidden_sizes", ()) or (projected.shape[2] // 3,) * 3
    parts = op.add_all(layers.Splitter(2, widths), projected)
    q, k, v = (by_head(op, x, op.get("num_heads")) for x in parts)
    if past := op.optional(4):
        k, v = (after_past(op, x, op.taken(past, 0, n)) for n, x in enumerate((k, v)))
    y = _masked_attention(op, (q, k, v), op.optional(3), op.optional(5))
    return [y, op.stacked([k, v])] if op.wants(1) else [y]


def multi_head_attention(op: OnnxOperation) -> list[Tensor]:
    if op.present(8) or not op.optional(2):
        raise UnsupportedError("packed inputs, and a past that shares its buffer, are unsupported")
    parts, start = [], 0
    for x in (op[0], op[1], op[2]):
        if x.info.rank == 3 and op.optional(3):  # An input of rank 4 already has its bias.
            x = op.math("add", x, op.sliced(op[3], 0, slice(start, start + x.shape[2])))
            start += x.shape[2]
        parts.append(by_head(op, x, op.get("num_heads")))
    k, v = after_past(op, parts[1], op.optional(6)), after_past(op, parts[2], op.optional(7))
    return [_masked_attention(op, (parts[0], k, v), op.optional(4), op.optional(5)), k, v]


def _masked_attention(
    op: OnnxOperation, parts: Sequence[Tensor], mask: Tensor | None, bias: Tensor | None
) -> Tensor:
    (batch, _, length, depth), count = parts[0].shape, parts[1].shape[2]
    # Half of float16's range, so that a row which is wholly masked stays finite.
    lowest = -3e4 if parts[0].info.dtype == np.float16 else -math.inf
    penalty = op.like(parts[0], max(op.get("mask_filter_value", -10000.0), lowest))
    if mask:
        term = op.where(_seen(op, mask, batch, length, count), 0, penalty)
        bias = op.math("add", term, bias) if bias else term
    layer = layers.Attention(
        scale=op.get("scale", 0) or 1 / math.sqrt(depth),
        first_position=max(count - length, 0) if op.get("unidirectional", 0) else None,
    )
    return joined(op, op.add(layer, *parts, *[bias] if bias else []))


def _seen(op: OnnxOperation, mask: Tensor, batch: int, length: int, count: int) -> Tensor:
    """Returns which of `count` keys each query sees. The mask holds lengths, or zeros and ones."""
    if mask.shape == (batch,):
        is_seen = op.math("less", op.arange(count, mask.info.dtype), op.expanded(mask, 1))
    elif mask.shape in ((batch, count), (batch, length, count)):
        is_seen = op.math("greater", mask, 0)
    else:
        raise UnsupportedError(f"a mask of shape {list(mask.shape)} is unsupported")
    return op.reshaped(is_seen, (batch, 1, length if mask.info.rank == 3 else 1, count))


def standard_rotary(op: OnnxOperation) -> Tensor:
    tables = [op.gather(op[n], op[3], 0) if op.optional(3) else op[n] for n in (1, 2)]
    return _rotary(op, tables, op.get("num_heads", 0))


def contrib_rotary(op: OnnxOperation) -> Tensor:
    op.choice("is_packed_batching", 0)
    op.choice("scale", 1.0)
    if op[1].info.size == 1:  # A single value is the first position.
        steps = op.expanded(op.arange(op[0].shape[-2], op[1].info.dtype), 0)
        op.operands[1] = derive(op, layers.ElementwiseBinary("add"), steps, op[1])
    require_indices(op, 1, op[2].shape[0])
    heads = op.get("num_heads", 0) or op[0].shape[-1] // (2 * op[2].shape[1])
    return _rotary(op, [op.gather(op[n], op[1], 0) for n in (2, 3)], heads)


def _rotary(op: OnnxOperation, tables: Sequence[Tensor], heads: int) -> Tensor:
    x, is_flat = op[0], op[0].info.rank == 3
    if is_flat:
        x = op.reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads))
    turning = op.get("rotary_embedding_dim", 0) or x.shape[3]
    tables = [op.sliced(table, -1, slice(turning // 2)) for table in tables]
    y = rotated(op, x, tables, 2 if is_flat else 1, bool(op.get("interleaved", 0)))
    return op.reshaped(y, op[0].shape)


CONVERTERS: dict[str, Converter] = {
    "Attention": standard_attention,
    "RotaryEmbedding": standard_rotary,
    "com.microsoft.Attention": packed_attention,
    "com.microsoft.MultiHeadAttention": multi_head_attention,
    "com.microsoft.RotaryEmbedding": contrib_rotary,
}
