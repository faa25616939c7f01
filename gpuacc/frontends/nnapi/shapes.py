"""Operations that move elements and compute nothing."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from gpuacc import layers
from gpuacc.errors import ModelError
from gpuacc.frontends.nnapi.operation import Converter, NnapiOperation, require
from gpuacc.graph import Tensor, rules
from gpuacc.layers.layout import PadMode
from gpuacc.layers.spatial import NO_PADDING
from gpuacc.quant.affine import dequantize, quantized_range

_MIRRORS: dict[int, PadMode] = {0: "reflect", 1: "symmetric"}


def concatenation(op: NnapiOperation) -> Tensor:
    *parts, _ = op.present()
    return op.add(layers.Concat(op.integer(len(parts)), output=op.output.quantization), *parts)


def pad(op: NnapiOperation, mode: PadMode = "constant", value: float = 0) -> Tensor:
    return op.add(layers.Pad(op.value(1).tolist(), mode=mode, value=value), op[0])


def pad_with_value(op: NnapiOperation) -> Tensor:
    x, value = op[0].info, op.value(2)
    if x.quantization:
        lowest, highest = quantized_range(x)
        if not lowest <= value <= highest:
            raise ModelError(f"the padding value {value} is no {x.type_name} code")
        value = dequantize(value, x)
    return pad(op, value=float(value))


def squeeze(op: NnapiOperation) -> Tensor:
    x, axes = op[0], op.integers(1) if op.optional(1) else ()
    ones = {axis for axis, size in enumerate(x.shape) if size == 1}
    dropped = {axis + x.info.rank if axis < 0 else axis for axis in axes} or ones
    if not dropped <= ones:
        raise ModelError(f"axes {list(axes)} of {x.info} are not all of size 1")
    return op.add(layers.Reshape(tuple(np.delete(x.shape, list(dropped)))), x)


def expand_dims(op: NnapiOperation) -> Tensor:
    return op.add(layers.Stack(op.integer(1)), op[0])


def transpose(op: NnapiOperation) -> Tensor:
    x, order = op[0], op.integers(1) if op.optional(1) else ()
    return op.add(layers.Transpose(order or tuple(range(x.info.rank))[::-1]), x)


def strided_slice(op: NnapiOperation) -> Tensor:
    starts, stops = (
        tuple(
            None if op.integer(3 + at) >> axis & 1 else n for axis, n in enumerate(op.integers(at))
        )
        for at in (1, 2)
    )
    x = op.add(layers.StridedSlice(starts, stops, op.integers(3)), op[0])
    shrunk = [axis for axis in range(x.info.rank) if op.integer(6) >> axis & 1]
    if any(x.shape[axis] != 1 or op.integers(3)[axis] < 0 for axis in shrunk):
        raise ModelError(f"axes {shrunk} of the slice, {x.info}, are not all one step forward")
    return op.add(layers.Reshape(tuple(np.delete(x.shape, shrunk))), x) if shrunk else x


def split(op: NnapiOperation) -> Sequence[Tensor]:
    x, axis, count = op[0], op.integer(1), op.integer(2)
    require(
        rules.axes_in_range(x.info.rank, [axis])
        + rules.holds(count == len(op.outputs), f"{count} parts need as many outputs")
    )
    return op.add_all(layers.Splitter(axis, (x.shape[axis] // count,) * count), x)


def space_to_batch(op: NnapiOperation) -> Tensor:
    layer = layers.SpaceToBatchNd(op.integers(1), op.value(2).tolist(), layout=op.layout(3))
    return op.add(layer, op[0])


def batch_to_space(op: NnapiOperation) -> Tensor:
    return op.add(layers.BatchToSpaceNd(op.integers(1), NO_PADDING, layout=op.layout(2)), op[0])


CONVERTERS: dict[str, Converter] = {
    "BATCH_TO_SPACE_ND": batch_to_space,
    "CHANNEL_SHUFFLE": lambda op: op.add(
        layers.ChannelShuffle(op.integer(1), op.integer(2)), op[0]
    ),
    "CONCATENATION": concatenation,
    "DEPTH_TO_SPACE": lambda op: op.add(
        layers.DepthToSpace(op.integer(1), layout=op.layout(2)), op[0]
    ),
    "EXPAND_DIMS": expand_dims,
    "FILL": lambda op: op.add(layers.BroadcastTo(op.integers(0)), op[1]),
    "MIRROR_PAD": lambda op: pad(op, op.choice(2, "mirror mode", _MIRRORS)),
    "PACK": lambda op: op.add(layers.Stack(op.integer(0)), *op.present(1)),
    "PAD": pad,
    "PAD_V2": pad_with_value,
    "RANK": lambda op: Tensor.of(np.int32(op[0].info.rank)),
    "RESHAPE": lambda op: op.add(layers.Reshape(op.integers(1)), op[0]),
    "REVERSE": lambda op: op.add(layers.Reverse(op.integers(1)), op[0]),
    "SLICE": lambda op: op.add(layers.Slice(op.integers(1), op.integers(2)), op[0]),
    "SPACE_TO_BATCH_ND": space_to_batch,
    "SPACE_TO_DEPTH": lambda op: op.add(
        layers.SpaceToDepth(op.integer(1), layout=op.layout(2)), op[0]
    ),
    "SPLIT": split,
    "SQUEEZE": squeeze,
    "STRIDED_SLICE": strided_slice,
    "TILE": lambda op: op.add(layers.Tile(op.integers(1)), op[0]),
    "TRANSPOSE": transpose,
}
