"""What the attention operators share: splitting into heads, rotating them, and caching them."""

from __future__ import annotations

from collections.abc import Sequence

from gpuacc import layers
from gpuacc.frontends.onnx.operation import OnnxOperation
from gpuacc.graph import Tensor


def rotated(
    op: OnnxOperation, x: Tensor, tables: Sequence[Tensor], heads_axis: int, is_interleaved: bool
) -> Tensor:
    """Applies a rotary embedding. `tables` are its cosines and sines: [batch, position, pair]."""

    def for_each_channel(table: Tensor) -> Tensor:
        *rows, pairs = table.shape
        shape = (*rows, pairs, 2) if is_interleaved else (*rows, 2, pairs)
        doubled = op.broadcast(op.expanded(table, -1 if is_interleaved else -2), shape)
        return op.expanded(op.reshaped(doubled, (*rows, 2 * pairs)), heads_axis)

    layer = layers.RotaryEmbedding(interleaved=is_interleaved)
    return op.add(layer, x, *map(for_each_channel, tables))


def by_head(op: OnnxOperation, x: Tensor, heads: int) -> Tensor:
    """Reshapes [batch, time, width] to [batch, head, time, channel]."""
    if x.info.rank == 4:
        return x
    batch, length, width = x.shape
    return op.moved(op.reshaped(x, (batch, length, heads, width // heads)), 2, 1)


def joined(op: OnnxOperation, y: Tensor) -> Tensor:
    """Reshapes [batch, time, head, channel] to [batch, time, width]."""
    return op.reshaped(y, (*y.shape[:2], y.shape[2] * y.shape[3]))


def after_past(op: OnnxOperation, new: Tensor, past: Tensor | None) -> Tensor:
    """Appends new keys or values to their cache."""
    return op.joined([past, new], 2) if past else new
