"""Operators that move elements by their position, and compute nothing."""

from __future__ import annotations

import math
from itertools import pairwise

import numpy as np

from gpuacc import layers
from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.onnx.operation import Converter, OnnxOperation, from_front
from gpuacc.graph import Tensor
from gpuacc.graph.sizes import may_be_nonzero, same
from gpuacc.layers.elementwise import broadcast_shape


def dropout(op: OnnxOperation) -> list[Tensor]:
    op.ignore("ratio", "seed")
    if op.scalar(2, False) and op.scalar(1, 0.5):
        raise UnsupportedError("training mode is unsupported")
    mask = np.ones((), bool if op.opset >= 10 else op[0].info.dtype)
    return [op[0], op.broadcast(Tensor.of(mask), op[0].shape)]


def reshape(op: OnnxOperation) -> Tensor:
    x, copies_zeros = op[0], not op.get("allowzero", 0)

    def wanted(axis: int, size: int) -> int:
        is_own = axis < x.info.rank and same(size, x.shape[axis])
        return x.shape[axis] if copies_zeros and not is_own and size == 0 else size

    return op.reshaped(x, [wanted(*pair) for pair in enumerate(op.extents(1))])


def flatten(op: OnnxOperation) -> Tensor:
    x, axis = op[0], op.get("axis", 1)
    return op.reshaped(x, (math.prod(x.shape[:axis]), math.prod(x.shape[axis:])))


def squeeze(op: OnnxOperation) -> Tensor:
    return op.squeezed(op[0], op.axes())


def unsqueeze(op: OnnxOperation) -> Tensor:
    return op.expanded(op[0], *op.axes() or ())


def transpose(op: OnnxOperation) -> Tensor:
    return op.transposed(op[0], op.get("perm", range(op[0].info.rank)[::-1]))


def expand(op: OnnxOperation) -> Tensor:
    return op.broadcast(op[0], broadcast_shape([op[0].shape, op.extents(1)]))


def concat(op: OnnxOperation) -> Tensor:
    return op.joined(op.present(), op.get("axis"))


def split(op: OnnxOperation) -> tuple[Tensor, ...]:
    axis, count = op.axis(0), op.get("num_outputs", len(op.node.outputs))
    sizes = op.extents(1) if op.filled(1) else op.get("split", ())
    if not sizes:
        length = op[0].shape[axis]
        ends = [min(part * -(-length // count), length) for part in range(count)]
        sizes = [end - start for start, end in pairwise([*ends, length])]
    return op.add_all(layers.Splitter(axis, tuple(sizes)), op[0])


def slice_(op: OnnxOperation) -> Tensor:
    x = op[0]
    starts = op.extents(1) if op.opset >= 10 else op.get("starts")
    ends = op.extents(2) if op.opset >= 10 else op.get("ends")
    steps = op.integers(4) if op.filled(4) else (1,) * len(starts)
    if 0 in steps:
        raise UnsupportedError("a step of 0 is unsupported")
    axes = op.axes(3) or range(len(starts))
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Going backward from before the front, ONNX still takes the first element.
        part = slice(max(start, -x.shape[axis]), end, step)
        x = op.sliced(x, from_front(axis, x.info.rank), part)
    return x


def pad(op: OnnxOperation) -> Tensor:
    x, mode = op[0], op.choice("mode", "constant", "edge", "reflect", "wrap")
    pads = op.extents(1) if op.opset >= 11 else op.get("pads")
    axes, added = op.axes(3) or range(x.info.rank), [(0, 0)] * x.info.rank
    for axis, before, after in zip(axes, pads[: len(axes)], pads[len(axes) :], strict=True):
        if (length := x.shape[axis] + before + after) < 0:
            raise ModelError(f"pads {list(pads)} remove more than {list(op[0].shape)}")
        x = op.sliced(x, axis, slice(-before if before < 0 else None, after if after < 0 else None))
        # A cut that is longer than the input goes on into the padding at the other end.
        growth = length - x.shape[axis]
        added[axis] = (0, growth) if before < 0 else (growth, 0) if after < 0 else (before, after)
    if mode == "constant" and (fill := op.filled(2)) and not fill.is_static:
        inside = op.padded(op.broadcast(Tensor.of(True), x.shape), added)
        return op.where(inside, op.padded(x, added), op.reshaped(fill, ()))
    value = op.get("value", 0)
    layer = layers.Pad(
        tuple(added), mode=mode, value=op.scalar(2, value) if mode == "constant" else 0
    )
    return op.add(layer, x) if any(may_be_nonzero(n) for pair in added for n in pair) else x


def depth_to_space(op: OnnxOperation) -> Tensor:
    interleaved = op.choice("mode", "DCR", "CRD") == "CRD"
    layer = layers.DepthToSpace(op.get("blocksize"), interleaved=interleaved, layout="NCHW")
    return op.add(layer, op[0])


def space_to_depth(op: OnnxOperation) -> Tensor | None:
    if op.choice("mode", "DCR", "CRD") == "CRD":
        return None
    return op.add(layers.SpaceToDepth(op.get("blocksize"), layout="NCHW"), op[0])


def triangle(op: OnnxOperation) -> Tensor:
    x, k = op[0], op.reshaped(op[1], ()) if op.optional(1) else 0
    diagonals = op.math("sub", op.arange(x.shape[-1]), op.expanded(op.arange(x.shape[-2]), 1))
    kept = op.math("greater_equal" if op.get("upper", 1) else "less_equal", diagonals, k)
    return op.where(kept, x, 0)


CONVERTERS: dict[str, Converter] = {
    "Concat": concat,
    "DepthToSpace": depth_to_space,
    "Dropout": dropout,
    "Expand": expand,
    "Flatten": flatten,
    "Identity": lambda op: op[0],
    "Pad": pad,
    "Reshape": reshape,
    "Slice": slice_,
    "SpaceToDepth": space_to_depth,
    "Split": split,
    "Squeeze": squeeze,
    "Tile": lambda op: op.add(layers.Tile(op.extents(1)), op[0]),
    "Transpose": transpose,
    "Trilu": triangle,
    "Unsqueeze": unsqueeze,
}
