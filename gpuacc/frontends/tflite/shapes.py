"""Operators that read shapes, make tensors of them, or move elements by position."""

from __future__ import annotations

import math
from collections.abc import Sequence
from types import EllipsisType
from typing import Any

import numpy as np

from gpuacc import layers
from gpuacc.errors import ModelError
from gpuacc.frontends.tflite.operation import Converter, TfliteOperation, counting
from gpuacc.graph import Shape, Tensor, TensorInfo, rules
from gpuacc.graph.sizes import varies
from gpuacc.layers.elementwise import broadcast_shape
from gpuacc.layers.layout import PadMode
from gpuacc.quant.affine import dequantize


def _known(op: TfliteOperation, values: int | Shape) -> Tensor:
    op.options.ignore("OutType")
    return (
        op.sizes(values, op.output.dtype)
        if isinstance(values, tuple)
        else op.size(values, op.output.dtype)
    )


def _broadcast(first: Shape, second: Shape) -> Shape:
    if reasons := rules.broadcast_compatible(first=TensorInfo(first), second=TensorInfo(second)):
        raise ModelError(reasons[0])
    return broadcast_shape([first, second])


def zeros_like(op: TfliteOperation) -> Tensor:
    return op.add(layers.BroadcastTo(op[0].shape), op.like(op[0], 0))


def _require_way(start: Any, limit: Any, step: Any) -> None:
    if not step or (start > limit if step > 0 else start < limit):
        raise ModelError(f"steps of {step} do not lead from {start} to {limit}")


def count_from(op: TfliteOperation) -> Tensor:
    """Converts RANGE. As in LiteRT, a float step is added repeatedly, so its errors add up."""
    if not op[0].info.is_float:
        first, stride = op.reshaped(op[0], ()), op.reshaped(op[2], ())
        begin, stop, by = (op.extents(position)[0] for position in range(3))
        _require_way(begin, stop, by)
        count = -((begin - stop) // by)
        places = op.arange(count, first.info.dtype) if varies(count) else counting(count)
        return op.math("add", first, op.math("mul", places, stride))
    start, limit, step = (op.value(position).reshape(()) for position in range(3))
    _require_way(start, limit, step)
    count = math.ceil((limit - start) / step)
    return Tensor.of(np.where(counting(count), step, start).cumsum(dtype=start.dtype))


def reshape(op: TfliteOperation) -> Tensor:
    shape, given = op.options.get("NewShape", ()), op.optional(1)
    if given and given.info.rank == 1:
        shape = op.extents(1)
    elif shape == (0,):  # How old converters spelled a scalar.
        shape = ()
    return op.add(layers.Reshape(shape), op[0])


def squeeze(op: TfliteOperation) -> Tensor:
    axes = tuple({range(op[0].info.rank)[axis] for axis in op.options.get("SqueezeDims", ())})
    return op.squeezed(op[0], axes)


def expand_dims(op: TfliteOperation) -> Tensor:
    return op.expanded(op[0], op.integer(1))


def transpose(op: TfliteOperation) -> Tensor:
    order = tuple(axis + op[0].info.rank if axis < 0 else axis for axis in op.integers(1))
    return op.add(layers.Transpose(order), op[0])


def padded(
    op: TfliteOperation, x: Tensor, widths: Sequence[tuple[int, int]], fill: Tensor
) -> Tensor:
    """Pads `x` with the stored value `fill`, which may be known only at run time."""
    if fill.data is not None and fill.info.dtype.itemsize < 8:
        value = dequantize(fill.data, x.info) if x.info.quantization else fill.data
        return op.add(layers.Pad(tuple(widths), value=value.item()), x)
    pad = layers.Pad(tuple(widths))
    is_inside = op.add(pad, op.add(layers.BroadcastTo(x.shape), Tensor.of(True)))
    fill = op.relabelled(op.reshaped(fill, ()), x.info.quantization)
    return op.add(layers.Select(), is_inside, op.add(pad, x), fill)


def pad(op: TfliteOperation, mode: PadMode = "constant") -> Tensor:
    flat = op.extents(1)
    widths = tuple(zip(flat[::2], flat[1::2], strict=True))
    if fill := op.optional(2):
        return padded(op, op.copied(0), widths, fill)
    return op.add(layers.Pad(widths, mode=mode), op.copied(0))


def dilated(op: TfliteOperation, x: Tensor, steps: Shape, fill: Tensor) -> Tensor:
    """Puts `step - 1` cells of `fill` between neighbours, along each axis."""
    sizes = list(zip(x.shape, steps, strict=True))
    x = op.reshaped(x, (n for size in x.shape for n in (size, 1)))
    x = padded(op, x, [gap for step in steps for gap in ((0, 0), (0, step - 1))], fill)
    x = op.reshaped(x, (size * step for size, step in sizes))
    kept = tuple(max((size - 1) * step + 1, 0) for size, step in sizes)
    return op.add(layers.Slice((0,) * len(kept), kept), x)


def concatenation(op: TfliteOperation) -> Tensor:
    """Converts CONCATENATION. As in LiteRT, only uint8 inputs are rescaled."""
    rescales = op.output.type_name == "QAsymmU8"
    parts = op.present() if rescales else map(op.copied, range(len(op.operands)))
    parts = [op.reshaped(part, part.shape or (1,)) for part in parts]
    return op.add(layers.Concat(op.options.get("Axis"), output=op.output.quantization), *parts)


def pack(op: TfliteOperation) -> Tensor:
    op.options.ignore("ValuesCount")
    return op.add(layers.Stack(op.options.get("Axis")), *map(op.copied, range(len(op.operands))))


def unpack(op: TfliteOperation) -> list[Tensor]:
    op.options.ignore("Num")
    axis, shape = op.options.get("Axis"), list(op[0].shape)
    pieces = op.add_all(layers.Splitter(axis, (1,) * len(op.outputs)), op[0])
    del shape[axis]
    return [op.reshaped(piece, shape) for piece in pieces]


def split(op: TfliteOperation) -> Sequence[Tensor]:
    op.options.ignore("NumSplits")
    axis, count = op.integer(0), len(op.outputs)
    return op.add_all(layers.Splitter(axis, (op[1].shape[axis] // count,) * count), op[1])


def split_by_sizes(op: TfliteOperation) -> Sequence[Tensor]:
    op.options.ignore("NumSplits")
    sizes, axis = op.extents(1), op.integer(2)
    rest = op[0].shape[axis] - sum(sizes) - 1
    return op.add_all(layers.Splitter(axis, tuple(rest if n == -1 else n for n in sizes)), op[0])


def strided_slice(op: TfliteOperation) -> Tensor:
    """Converts STRIDED_SLICE. Bit i of each mask applies to entry i of the begins and ends."""
    names = ("Begin", "End", "Ellipsis", "NewAxis", "ShrinkAxis")
    masks, is_offset = [op.options.get(f"{name}Mask") for name in names], op.options.get("Offset")
    if 0 in op.integers(3):
        raise ModelError("a stride is 0")
    index: list[slice | int | EllipsisType | None] = []
    for i, (begin, end, stride) in enumerate(
        zip(op.extents(1), op.extents(2), op.integers(3), strict=True)
    ):
        from_first, to_last, is_ellipsis, is_new, shrinks = (mask >> i & 1 for mask in masks)
        if is_ellipsis or is_new:
            index.append(... if is_ellipsis else None)
        elif shrinks:
            index.append(0 if from_first else begin)
        else:
            stop = begin + end if is_offset else end
            index.append(slice(None if from_first else begin, None if to_last else stop, stride))
    cuts = sum(part is not None and part is not ... for part in index)
    at = next((at for at, part in enumerate(index) if part is ...), len(index))
    index[at : at + 1] = [slice(None)] * (op[0].info.rank - cuts)
    x, axis = op[0], 0
    for part in index:
        if part is None:
            x, axis = op.expanded(x, axis), axis + 1
        elif isinstance(part, slice):
            x, axis = op.sliced(x, axis, part), axis + 1
        elif part is ...:
            raise ModelError("there are two ellipses")
        else:
            x = op.taken(x, axis, part)
    return x


CONVERTERS: dict[str, Converter] = {
    "BROADCAST_ARGS": lambda op: _known(op, _broadcast(op.extents(0), op.extents(1))),
    "BROADCAST_TO": lambda op: op.add(layers.BroadcastTo(op.extents(1)), op[0]),
    "CONCATENATION": concatenation,
    "DILATE": lambda op: dilated(op, op[0], op.integers(1), op[2]),
    "EXPAND_DIMS": expand_dims,
    "FILL": lambda op: op.add(layers.BroadcastTo(op.extents(0)), op.reshaped(op[1], ())),
    "MIRROR_PAD": lambda op: pad(op, "symmetric" if op.options.get("Mode") else "reflect"),
    "PACK": pack,
    "PAD": pad,
    "PADV2": pad,
    "RANGE": count_from,
    "RANK": lambda op: _known(op, op[0].info.rank),
    "RESHAPE": reshape,
    "REVERSE_V2": lambda op: op.add(layers.Reverse(op.integers(1)), op[0]),
    "SHAPE": lambda op: _known(op, op[0].shape),
    "SLICE": lambda op: op.add(layers.Slice(op.extents(1), op.extents(2)), op[0]),
    "SPLIT": split,
    "SPLIT_V": split_by_sizes,
    "SQUEEZE": squeeze,
    "STRIDED_SLICE": strided_slice,
    "TILE": lambda op: op.add(layers.Tile(op.extents(1)), op[0]),
    "TRANSPOSE": transpose,
    "UNPACK": unpack,
    "ZEROS_LIKE": zeros_like,
}
