"""`com.microsoft.GroupQueryAttention`, with its three ways to keep a key-value cache.

A cache grows by each run's rows, or has room to spare, or holds only a sliding window.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from gpuacc import layers
from gpuacc.builder.values import value_of
from gpuacc.errors import InputError, ModelError, UnsupportedError
from gpuacc.frontends.onnx.heads import after_past, by_head, joined, rotated
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation
from gpuacc.frontends.source import caches_are_whole
from gpuacc.frontends.validation import require_indices, require_range
from gpuacc.graph import Tensor
from gpuacc.graph.sizes import maximum

_PAST_KEY, _PAST_VALUE, _LASTS, _TOTAL, _COSINES, _SINES, _POSITIONS, _BIAS = range(3, 11)
_QUERY_NORM, _KEY_NORM = 14, 15
_REFUSED_INPUTS = {11: "head_sink", 12: "k_scale", 13: "v_scale", 16: "query_seqlens"}


def group_query_attention(op: OnnxOperation) -> list[Tensor]:
    _refuse_rare_options(op)
    q, k, v = _heads(op)
    (batch, _, length, depth), (total,) = q.shape, op.extents(_TOTAL)
    past = op[_PAST_KEY].shape[2] if op.optional(_PAST_KEY) else 0
    layer = layers.Attention(
        scale=op.get("scale", 0) or 1 / math.sqrt(depth),
        first_position=past,
        window=max(op.get("local_window_size", -1), 0),
        softcap=op.get("softcap", 0.0),
    )
    slides = op.choice("sliding_window_cache", 0, 1) and not caches_are_whole.get()
    bias = op.optional(_BIAS)
    if not slides and total == past + length and _all_end_at(op, total - 1):
        positions = op.expanded(op.math("add", op.arange(length, np.int32), past), 0)
        q, k = _with_rotary(op, q, k, positions, total)
        k, v = (
            after_past(op, k, op.optional(_PAST_KEY)),
            after_past(op, v, op.optional(_PAST_VALUE)),
        )
        return [joined(op, op.add(layer, q, k, v, *[bias] if bias else [])), k, v]

    # Each text of the batch has a length of its own, so a bias says what a query sees.
    if total < length:
        raise ModelError(f"a total length of {total} is less than that of the queries")
    is_prompt = total == length
    stop = total if is_prompt or slides else min(total, past + length)
    require_range(op, _LASTS, "a text's last position", 0 if is_prompt else length - 1, stop)
    lasts = op.reshaped(op[_LASTS], (batch, 1))
    starts = op.math("mul", op.math("sub", lasts, length - 1), int(not is_prompt))
    positions = op.math("add", starts, op.arange(length, np.int32))
    q, k = _with_rotary(op, q, k, positions, total)
    if slides:
        if bias:
            raise UnsupportedError("attention_bias is unsupported with sliding_window_cache")
        window = _Window(op, layer.window, starts, lasts)
        k, v = window.extended(op[_PAST_KEY], k), window.extended(op[_PAST_VALUE], v)
        key_positions, presents = window.positions(k), [window.kept(k), window.kept(v)]
    else:
        k = _written(op, k, op.optional(_PAST_KEY), starts, total)
        v = _written(op, v, op.optional(_PAST_VALUE), starts, total)
        key_positions, presents = op.expanded(op.arange(k.shape[2], np.int32), 0), [k, v]
    is_seen = _is_seen(op, positions, key_positions, lasts, layer.window)
    mask = op.where(is_seen, op.like(k, 0), -math.inf)
    if bias:
        widths = [(0, 0)] * 3 + [(0, k.shape[2] - bias.shape[3])]
        mask = op.math("add", mask, op.padded(bias, widths))
    layer = replace(layer, first_position=None, window=0, zeroes="blind")
    return [joined(op, op.add(layer, q, k, v, mask)), *presents]


def _all_end_at(op: OnnxOperation, last: int) -> bool:
    """Whether every text ends at this position. One number is read, so any batch may follow."""
    lasts = op[_LASTS]
    matches = op.cast(op.math("equal", lasts, last), np.int32)
    least = op.reduce("min", matches, range(lasts.info.rank))
    return bool(value_of(op.network, op.cast(least, bool)))


def _refuse_rare_options(op: OnnxOperation) -> None:
    op.choice("qk_output", 0)
    op.choice("smooth_softmax", 0, -1)
    op.choice("causal", 1)
    for name in ("k_quant_type", "v_quant_type"):
        op.choice(name, "NONE")
    for position in range(_BIAS + 1, len(op.operands)):
        if op.optional(position) and position not in (_QUERY_NORM, _KEY_NORM):
            raise UnsupportedError(f"unsupported input {_REFUSED_INPUTS.get(position, position)}")


def _heads(op: OnnxOperation) -> tuple[Tensor, Tensor, Tensor]:
    """Returns the queries, keys and values by head, normalized if the operator has weights."""
    counts = op.get("num_heads"), *[op.get("kv_num_heads")] * 2
    if op.filled(1):
        parts: Sequence[Tensor] = op[0], op[1], op[2]
    else:
        depth = op[0].shape[2] // sum(counts)
        parts = op.add_all(layers.Splitter(2, tuple(count * depth for count in counts)), op[0])
    shared = op.get("qk_norm_epsilon", 1e-6)
    epsilons = [op.get(f"{name}_norm_epsilon", shared) for name in "qk"]
    if op.optional(_QUERY_NORM) or op.optional(_KEY_NORM):
        norms = zip(parts, counts, (op[_QUERY_NORM], op[_KEY_NORM]), epsilons, strict=False)
        parts = [*(_normalized(op, *norm) for norm in norms), parts[2]]
    q, k, v = (by_head(op, x, count) for x, count in zip(parts, counts, strict=True))
    return q, k, v


def _normalized(op: OnnxOperation, x: Tensor, heads: int, gain: Tensor, epsilon: float) -> Tensor:
    rows = op.reshaped(x, (*x.shape[:2], heads, x.shape[2] // heads))
    return op.reshaped(op.add(layers.RmsNormalization(epsilon=epsilon), rows, gain), x.shape)


def _with_rotary(
    op: OnnxOperation, q: Tensor, k: Tensor, positions: Tensor, total: int
) -> tuple[Tensor, Tensor]:
    is_interleaved = bool(op.get("rotary_interleaved", 0))
    if not op.get("do_rotary", 0):
        return q, k
    limit = op[_COSINES].shape[0]
    if op.optional(_POSITIONS):
        require_indices(op, _POSITIONS, limit)
        positions = op[_POSITIONS]
    elif total > limit:
        raise InputError(f"layer {op.name!r} takes at most {limit} positions")
    tables = [op.gather(op[n], positions, 0) for n in (_COSINES, _SINES)]
    return rotated(op, q, tables, 1, is_interleaved), rotated(op, k, tables, 1, is_interleaved)


def _written(
    op: OnnxOperation, new: Tensor, past: Tensor | None, starts: Tensor, total: int
) -> Tensor:
    """Returns a cache that has each text's past up to its start, then its new rows, then zeros."""
    count = maximum(total, past.shape[2] if past else 0)
    places = op.math("sub", op.arange(count, np.int32), starts)
    gathered = op.add(layers.Gather(2, batch_dims=1), new, _within(op, places, new))
    rows = _rows_where(op, op.math("less", places, new.shape[2]), gathered, 0)
    if not past or past.info.is_empty:
        return rows
    longer = op.padded(past, [(0, 0), (0, 0), (0, count - past.shape[2]), (0, 0)])
    return _rows_where(op, op.math("less", places, 0), longer, rows)


class _Window:
    """A cache of fixed capacity, whose first rows hold the latest positions in order.

    `starts` and `lasts` are each text's first new position and its last, as [batch, 1].
    """

    def __init__(self, op: OnnxOperation, size: int, starts: Tensor, lasts: Tensor) -> None:
        self._op, self._capacity = op, op[_PAST_KEY].shape[2]
        if not 0 < size <= self._capacity:
            raise InputError(
                f"layer {op.name!r} needs a local_window_size above 0, and a cache with at least "
                f"that many rows; they are {size} and {self._capacity}"
            )
        self._eviction = self._capacity - size + 1
        """A full cache drops this many positions at once."""
        self._starts, self._ends = starts, op.math("add", lasts, 1)
        self._first = self._oldest(starts)

    def extended(self, past: Tensor, new: Tensor) -> Tensor:
        """Returns the rows that the cache holds, and directly after them the new rows."""
        held = self._op.math("sub", self._starts, self._first)
        return _written(self._op, new, past, held, self._capacity + new.shape[2])

    def positions(self, extended: Tensor) -> Tensor:
        return self._op.math("add", self._first, self._op.arange(extended.shape[2], np.int32))

    def kept(self, extended: Tensor) -> Tensor:
        """Returns the cache after this run. Its unused rows are zeros."""
        op = self._op
        positions = op.math("add", self._oldest(self._ends), op.arange(self._capacity, np.int32))
        places = _within(op, op.math("sub", positions, self._first), extended)
        rows = op.add(layers.Gather(2, batch_dims=1), extended, places)
        return _rows_where(op, op.math("less", positions, self._ends), rows, 0)

    def _oldest(self, counts: Tensor) -> Tensor:
        """Returns the position in the first row, after `counts` tokens."""
        op = self._op
        excess = op.math("max", op.math("sub", counts, self._capacity), 0)
        evictions = op.math("div", op.math("add", excess, self._eviction - 1), self._eviction)
        return op.math("mul", evictions, self._eviction)


def _within(op: OnnxOperation, places: Tensor, cache: Tensor) -> Tensor:
    return op.math("min", op.math("max", places, 0), cache.shape[2] - 1)


def _rows_where(
    op: OnnxOperation, condition: Tensor, then: Tensor, otherwise: Tensor | int
) -> Tensor:
    """Chooses among the rows of two caches, by a condition of shape [batch, time]."""
    return op.where(op.expanded(condition, 1, 3), then, otherwise)


def _is_seen(
    op: OnnxOperation, positions: Tensor, key_positions: Tensor, lasts: Tensor, window: int
) -> Tensor:
    """Returns whether each query sees each key, as [batch, 1, query, key]."""
    keys = op.expanded(key_positions, 1, 2)
    ages = op.math("sub", op.expanded(positions, 1, 3), keys)
    is_seen = op.math("greater_equal", ages, 0)
    is_seen = op.math("and", is_seen, op.math("less_equal", keys, op.expanded(lasts, 1, 2)))
    return op.math("and", is_seen, op.math("less", ages, window)) if window else is_seen


CONVERTERS: dict[str, Converter] = {"com.microsoft.GroupQueryAttention": group_query_attention}
