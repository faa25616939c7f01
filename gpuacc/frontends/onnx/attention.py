"""Attention and rotary embeddings: ONNX's own operators, and those of `com.microsoft`."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuacc import layers
from gpuacc.errors import InputError, ModelError, UnsupportedError
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.frontends.validation import derive, require_indices, require_range
from gpuacc.graph import Tensor

_TIME = layers.Concat(2)


def standard_attention(op: OnnxOperation) -> list[Tensor | None] | None:
    """ONNX's body for it serves the rare options."""
    is_causal, mask = op.get("is_causal", 0), op.optional(3)
    left, right = (op.get(f"{side}_window_size", -1) for side in ("left", "right"))
    is_rare = op.optional(6) or op.wants(3) or op.get("softmax_precision", 1) != 1
    if is_rare or (not is_causal and max(left, right) >= 0) or op[0].info.dtype != op[2].info.dtype:
        return None
    op.ignore("qk_matmul_output_mode")
    counts = [op.get(f"{name}_num_heads", 0) for name in ("q", "kv", "kv")]
    q, k, v = (_by_head(op, op[n], count) for n, count in enumerate(counts))
    past = op[4].shape[2] if op.optional(4) else 0
    if mask and (mask.shape[-1:] != (past + k.shape[2],) or mask.info.dtype.kind in "iu"):
        return None
    k, v = _after_past(op, k, op.optional(4)), _after_past(op, v, op.optional(5))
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
    return [op.moved(y, 1, 2) if op[0].info.rank == 4 else _joined(op, y), k, v, None]


def packed_attention(op: OnnxOperation) -> list[Tensor]:
    projected = op.matmul(op[0], op[1])
    return attend(op, op.math("add", projected, op[2]) if op.optional(2) else projected)


def attend(op: OnnxOperation, projected: Tensor) -> list[Tensor]:
    """From the queries, keys and values side by side. The past is keys and values stacked."""
    for name in ("do_rotary", "past_present_share_buffer"):
        op.choice(name, 0)
    widths = op.get("qkv_hidden_sizes", ()) or (projected.shape[2] // 3,) * 3
    parts = op.add_all(layers.Splitter(2, widths), projected)
    q, k, v = (_by_head(op, x, op.get("num_heads")) for x in parts)
    if past := op.optional(4):
        k, v = (_after_past(op, x, op.taken(past, 0, n)) for n, x in enumerate((k, v)))
    y = _masked_attention(op, (q, k, v), op.optional(3), op.optional(5))
    return [y, op.stacked([k, v])] if op.wants(1) else [y]


def multi_head_attention(op: OnnxOperation) -> list[Tensor]:
    if op.present(8) or not op.optional(2):
        raise UnsupportedError("packed inputs, and a past that shares its buffer, are unsupported")
    parts, start = [], 0
    for x in (op[0], op[1], op[2]):
        if x.info.rank == 3 and op.optional(3):  # Those that are by head already have their bias.
            x = op.math("add", x, op.sliced(op[3], 0, slice(start, start + x.shape[2])))
            start += x.shape[2]
        parts.append(_by_head(op, x, op.get("num_heads")))
    k, v = _after_past(op, parts[1], op.optional(6)), _after_past(op, parts[2], op.optional(7))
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
    return _joined(op, op.add(layer, *parts, *[bias] if bias else []))


def _seen(op: OnnxOperation, mask: Tensor, batch: int, length: int, count: int) -> Tensor:
    """Which of `count` keys a query sees, from each text's length or from zeros and ones."""
    if mask.shape == (batch,):
        is_seen = op.math("less", op.arange(count, mask.info.dtype), op.expanded(mask, 1))
    elif mask.shape in ((batch, count), (batch, length, count)):
        is_seen = op.math("greater", mask, 0)
    else:
        raise UnsupportedError(f"a mask of shape {list(mask.shape)} is unsupported")
    return op.reshaped(is_seen, (batch, 1, length if mask.info.rank == 3 else 1, count))


def group_query_attention(op: OnnxOperation) -> list[Tensor]:
    for name in ("qk_output", "sliding_window_cache"):
        op.choice(name, 0)
    op.choice("smooth_softmax", 0, -1)
    op.choice("causal", 1)
    if op.present(11):
        raise UnsupportedError("sinks, quantized caches and normalized heads are unsupported")
    heads = op.get("num_heads"), *[op.get("kv_num_heads")] * 2
    if op.filled(1):
        parts: Sequence[Tensor] = op[0], op[1], op[2]
    else:
        depth = op[0].shape[2] // sum(heads)
        parts = op.add_all(layers.Splitter(2, tuple(count * depth for count in heads)), op[0])
    q, k, v = (_by_head(op, x, count) for x, count in zip(parts, heads, strict=True))
    (batch, _, length, depth), (total,) = q.shape, op.extents(6)
    past = op[3].shape[2] if op.optional(3) else 0
    # Each text of a batch may have a length of its own, and the past may have room to spare.
    is_plain = total == past + length and all(last == total - 1 for last in op.extents(5))
    positions = op.expanded(op.math("add", op.arange(length, np.int32), past), 0)
    if not is_plain:
        if total < length:
            raise ModelError(f"a total length of {total} is less than that of the queries")
        is_prompt = total == length
        require_range(
            op,
            5,
            "a text's last position",
            0 if is_prompt else length - 1,
            total if is_prompt else min(total, past + length),
        )
        lasts = op.reshaped(op[5], (batch, 1))
        starts = op.math("mul", op.math("sub", lasts, length - 1), int(not is_prompt))
        positions = op.math("add", starts, op.arange(length, np.int32))
    is_interleaved = bool(op.get("rotary_interleaved", 0))
    if op.get("do_rotary", 0):
        places = positions
        if op.optional(9):
            require_indices(op, 9, op[7].shape[0])
            places = op[9]
        elif total > op[7].shape[0]:
            raise InputError(f"layer {op.name!r} takes at most {op[7].shape[0]} positions")
        tables = [op.gather(op[n], places, 0) for n in (7, 8)]
        q, k = (_rotated(op, x, tables, 1, is_interleaved) for x in (q, k))
    layer = layers.Attention(
        scale=op.get("scale", 0) or 1 / math.sqrt(depth),
        first_position=past,
        window=max(op.get("local_window_size", -1), 0),
        softcap=op.get("softcap", 0.0),
    )
    bias = op.optional(10)
    if is_plain:
        k, v = _after_past(op, k, op.optional(3)), _after_past(op, v, op.optional(4))
    else:
        k, v = (_written(op, x, op.optional(n), starts, total) for n, x in ((3, k), (4, v)))
        term = _visible(op, positions, lasts, k, layer.window)
        widths = [(0, 0)] * 3 + [(0, k.shape[2] - bias.shape[3])] if bias else []
        bias = op.math("add", term, op.padded(bias, widths)) if bias else term
        layer = replace(layer, first_position=None, window=0, zeroes="blind")
    return [_joined(op, op.add(layer, q, k, v, *[bias] if bias else [])), k, v]


def _written(
    op: OnnxOperation, new: Tensor, past: Tensor | None, starts: Tensor, total: int
) -> Tensor:
    """For each text its past up to its start, then its new rows, and then zeros."""
    count = max(total, past.shape[2] if past else 0)
    places = op.math("sub", op.arange(count, np.int32), starts)

    def where(comparison: str, limit: int, then: Tensor, otherwise: Tensor | int) -> Tensor:
        return op.where(op.expanded(op.math(comparison, places, limit), 1, 3), then, otherwise)

    rows = where("less", new.shape[2], op.add(layers.Gather(2, batch_dims=1), new, places), 0)
    if not (past and past.info.size):
        return rows
    longer = op.padded(past, [(0, 0), (0, 0), (0, count - past.shape[2]), (0, 0)])
    return where("less", 0, longer, rows)


def _visible(op: OnnxOperation, positions: Tensor, lasts: Tensor, k: Tensor, window: int) -> Tensor:
    """The bias by which each query sees the keys of its text up to its own."""
    keys = op.arange(k.shape[2], np.int32)
    ages = op.math("sub", op.expanded(positions, 1, 3), keys)
    is_seen = op.math("greater_equal", ages, 0)
    is_seen = op.math("and", is_seen, op.math("less_equal", keys, op.expanded(lasts, 1, 2)))
    if window:
        is_seen = op.math("and", is_seen, op.math("less", ages, window))
    return op.where(is_seen, op.like(k, 0), -math.inf)


def standard_rotary(op: OnnxOperation) -> Tensor:
    tables = [op.gather(op[n], op[3], 0) if op.optional(3) else op[n] for n in (1, 2)]
    return _rotary(op, tables, op.get("num_heads", 0))


def contrib_rotary(op: OnnxOperation) -> Tensor:
    op.choice("is_packed_batching", 0)
    op.choice("scale", 1.0)
    if op[1].info.size == 1:  # The first position.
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
    y = _rotated(op, x, tables, 2 if is_flat else 1, bool(op.get("interleaved", 0)))
    return op.reshaped(y, op[0].shape)


def _rotated(
    op: OnnxOperation, x: Tensor, tables: Sequence[Tensor], heads_axis: int, is_interleaved: bool
) -> Tensor:
    """`tables` are the cosines and the sines, as [batch, position, pair]."""

    def for_each_channel(table: Tensor) -> Tensor:
        *rows, pairs = table.shape
        shape = (*rows, pairs, 2) if is_interleaved else (*rows, 2, pairs)
        doubled = op.broadcast(op.expanded(table, -1 if is_interleaved else -2), shape)
        return op.expanded(op.reshaped(doubled, (*rows, 2 * pairs)), heads_axis)

    layer = layers.RotaryEmbedding(interleaved=is_interleaved)
    return op.add(layer, x, *map(for_each_channel, tables))


def _by_head(op: OnnxOperation, x: Tensor, heads: int) -> Tensor:
    if x.info.rank == 4:
        return x
    batch, length, width = x.shape
    return op.moved(op.reshaped(x, (batch, length, heads, width // heads)), 2, 1)


def _joined(op: OnnxOperation, y: Tensor) -> Tensor:
    return op.reshaped(y, (*y.shape[:2], y.shape[2] * y.shape[3]))


def _after_past(op: OnnxOperation, new: Tensor, past: Tensor | None) -> Tensor:
    return op.add(_TIME, past, new) if past and past.shape[2] else new


CONVERTERS: dict[str, Converter] = {
    "Attention": standard_attention,
    "RotaryEmbedding": standard_rotary,
    "com.microsoft.Attention": packed_attention,
    "com.microsoft.GroupQueryAttention": group_query_attention,
    "com.microsoft.MultiHeadAttention": multi_head_attention,
    "com.microsoft.RotaryEmbedding": contrib_rotary,
}
