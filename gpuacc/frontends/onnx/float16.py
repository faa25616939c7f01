"""Keeps the values between a file's float16 operators in float32, as ONNX Runtime's CPU does.

Converters still see float16. A layer on such tensors is added in float32, with a cast after it. The
next layer reads what that cast reads, so the cast runs only where float16 must be stored.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuacc import layers
from gpuacc.builder import Builder
from gpuacc.graph import Layer, Network, Tensor
from gpuacc.layers.indexing import Gathering
from gpuacc.layers.slicing import Slicing
from gpuacc.layers.weighted import Weighted

_Movement = (
    Gathering
    | Slicing
    | layers.BroadcastTo
    | layers.Concat
    | layers.Pad
    | layers.Reshape
    | layers.Reverse
    | layers.ScatterNd
    | layers.Splitter
    | layers.Stack
    | layers.Tile
    | layers.Transpose
)


def add_unrounded(
    network: Network, name: str, layer: Layer, inputs: Sequence[Tensor]
) -> tuple[Tensor, ...]:
    """Adds a layer, in float32 if it computes on float16 tensors. The results keep their types."""
    own, infos = Builder(network, name), [x.info for x in inputs]
    if not any(map(_is_float16, inputs)) or layer.problems(infos) or _stays(layer, inputs):
        return own.add_all(layer, *inputs)
    if isinstance(layer, layers.Cast):
        source = unrounded(inputs[0]) or inputs[0]
        return (source if source.info == layer.infer(infos) else own.add(layer, source),)

    before, after = Builder(network, f"{name}/float32"), Builder(network, f"{name}/float16")
    operands = [
        (unrounded(x) or before.cast(x, np.float32))
        if _is_float16(x) and not _is_stored_weight(layer, position, x)
        else x
        for position, x in enumerate(inputs)
    ]
    return tuple(
        after.cast(y, np.float16) if declared.dtype == np.float16 else y
        for y, declared in zip(own.add_all(layer, *operands), layer.outputs(infos), strict=True)
    )


def unrounded(x: Tensor) -> Tensor | None:
    """Returns the float32 tensor of which `x` is the float16 cast, if there is one."""
    if not (_is_float16(x) and x.producer and isinstance(x.producer.layer, layers.Cast)):
        return None
    (source,) = x.producer.inputs
    return source if source.info.dtype == np.float32 else None


def _is_float16(x: Tensor) -> bool:
    return x.info.dtype == np.float16


def _is_computed(x: Tensor) -> bool:
    """Whether `x` is a result of float32 arithmetic, and not of a Cast in the file."""
    layer = x.producer and x.producer.layer
    return isinstance(layer, layers.Cast) and not layer.is_explicit and unrounded(x) is not None


def _stays(layer: Layer, inputs: Sequence[Tensor]) -> bool:
    """Whether the layer should run in float16, without being widened to float32.

    Moving stored values loses nothing, and a key-value cache must stay float16 to grow in place.
    """
    if isinstance(layer, layers.Attention):
        return not any(map(unrounded, inputs[1:3]))
    if isinstance(layer, layers.Concat | layers.ScatterNd) and _updates_cache(layer, inputs[0]):
        return True
    if isinstance(layer, _Movement | layers.Cast):
        return not any(map(_is_computed, inputs))
    return isinstance(layer, layers.DequantizeBlocks)


def _updates_cache(layer: Layer, first: Tensor) -> bool:
    """Whether the layer writes rows into a stored tensor of [batch, group, time, channel]."""
    is_stored = first.info.rank == 4 and first.data is None and not unrounded(first)
    if isinstance(layer, layers.Concat):
        return is_stored and layer.axis in (2, -2)
    return is_stored and layer == layers.ScatterNd()


def _is_stored_weight(layer: Layer, position: int, x: Tensor) -> bool:
    """Whether the layer's kernels read this constant as float16, which takes half the memory."""
    if isinstance(layer, layers.BlockFullyConnected):
        return position > 0
    return isinstance(layer, Weighted) and position == 1 and x.is_static and not unrounded(x)
