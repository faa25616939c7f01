"""Operators that read images at positions that are data: GridSample and DeformConv."""

from __future__ import annotations

import itertools
import math
from collections.abc import Sequence
from functools import partial, reduce
from typing import TypeAlias

import numpy as np

from gpuacc.frontends.onnx.operation import Converter, OnnxOperation, in_float32
from gpuacc.frontends.onnx.resize import cubic_polynomials, polynomial
from gpuacc.frontends.onnx.windows import Windows
from gpuacc.graph import Tensor

Tap: TypeAlias = tuple[Tensor, Tensor]
"""A cell along one axis, as a float, and its weight. Both are [images, points]."""

_MODES = {"bilinear": "linear", "bicubic": "cubic"}


def grid_sample(op: OnnxOperation) -> Tensor:
    mode = op.choice("mode", "linear", "nearest", "cubic", *_MODES)
    mode, padding = (
        _MODES.get(mode, mode),
        op.choice("padding_mode", "zeros", "border", "reflection"),
    )
    aligned = op.get("align_corners", 0)
    (images, channels, *lengths), points = op[0].shape, op[1].shape[1:-1]
    grid = op.reshaped(op[1], (images, math.prod(points), len(lengths)))

    def padded(position: Tensor, length: int) -> Tensor:
        if padding == "reflection" and (span := length - aligned):
            edge = 0 if aligned else 0.5
            phase = op.math("floor_mod", op.math("add", position, edge), 2 * span)
            far_edge = op.math("sub", op.like(position, span), edge)
            position = op.math("sub", far_edge, op.math("abs", op.math("sub", phase, span)))
        return position if padding == "zeros" else op.clamped(position, 0, length - 1)

    def taps(axis: int, length: int) -> list[Tap]:
        shifted = op.math("add", op.taken(grid, 2, len(lengths) - 1 - axis), 1)
        position = op.math("mul", shifted, op.math("mul", op.like(shifted, length - aligned), 0.5))
        position = position if aligned else op.math("sub", position, 0.5)
        if mode == "cubic":
            return [(padded(cell, length), weight) for cell, weight in _taps(op, position, mode)]
        return _taps(op, padded(position, length), mode)

    x = op.cast(op[0], grid.info.dtype)
    y = _sampled(op, x, list(itertools.starmap(taps, enumerate(lengths))))
    return op.reshaped(op.moved(y, 2, 1), (images, channels, *points))


def deformable_convolution(op: OnnxOperation) -> Tensor:
    x, weights, offsets = op[0], op[1], op[2]
    (batch, channels, *lengths), (filters, depth, *size) = x.shape, weights.shape
    groups, sets = op.get("group", 1), op.get("offset_group", 1)
    windows = Windows.of(op, x.shape, op.get("kernel_shape", tuple(size)))
    taps, pixels = math.prod(size), math.prod(windows.output)
    offsets = op.reshaped(offsets, (batch * sets, taps, len(lengths), pixels))

    def along(axis: int) -> list[Tap]:
        places = op.broadcast(windows.places(op, axis), (*windows.output, *windows.size))
        regular = op.cast(op.moved(op.reshaped(places, (pixels, taps)), 1, 0), x.info.dtype)
        position = op.math("add", op.taken(offsets, 2, axis), regular)
        return _taps(op, op.reshaped(position, (batch * sets, taps * pixels)), "linear")

    images = op.reshaped(x, (batch * sets, channels // sets, *lengths))
    seen = _sampled(op, images, [along(axis) for axis in range(len(lengths))])
    if mask := op.optional(4):
        seen = op.math("mul", seen, op.reshaped(mask, (*seen.shape[:2], 1)))
    columns = op.reshaped(op.moved(seen, 2, 1), (batch, groups, depth * taps, pixels))
    y = op.matmul(op.reshaped(weights, (groups, filters // groups, depth * taps)), columns)
    y = op.reshaped(y, (batch, filters, *windows.output))
    return op.math("add", y, op.along(op[3], 1, y)) if op.optional(3) else y


def _taps(op: OnnxOperation, position: Tensor, mode: str) -> list[Tap]:
    if mode == "nearest":
        return [(op.math("round", position), Tensor.of(np.ones((), position.info.dtype)))]
    below = op.math("floor", position)
    fraction = op.math("sub", position, below)
    if mode == "linear":
        return [(below, op.math("sub", 1, fraction)), (op.math("add", below, 1), fraction)]
    near, far = cubic_polynomials(-0.75)
    taps = []
    for step, coefficients in zip((-1, 0, 1, 2), (far, near, near, far), strict=True):
        distance = op.math("abs", op.math("sub", fraction, step))
        taps.append((op.math("add", below, step), polynomial(op, coefficients, distance)))
    return taps


def _sampled(op: OnnxOperation, x: Tensor, taps: Sequence[Sequence[Tap]]) -> Tensor:
    """Samples `x` at taps along each axis, as [images, points, channels]. Outside cells are 0."""
    images, channels, *lengths = x.shape
    # A frame of zeros, into which the cells outside are clamped.
    framed = op.padded(op.moved(x, 1, -1), [(0, 0), *[(1, 1)] * len(lengths), (0, 0)])
    pixels = op.reshaped(framed, (math.prod(framed.shape[:-1]), channels))
    terms = []
    for corner in itertools.product(*taps):
        index = op.expanded(op.arange(images, np.int32), 1)
        for (cell, _), length in zip(corner, lengths, strict=True):
            inside = op.cast(op.math("add", op.clamped(cell, -1, length), 1), np.int32)
            index = op.math("add", op.math("mul", index, length + 2), inside)
        weight = reduce(partial(op.math, "mul"), (weight for _, weight in corner))
        weight = op.reshaped(weight, (*weight.shape, 1))
        terms.append(op.math("mul", op.gather(pixels, index, 0), weight))
    return reduce(partial(op.math, "add"), terms)


CONVERTERS: dict[str, Converter] = {
    "DeformConv": in_float32(deformable_convolution),
    "GridSample": in_float32(grid_sample),
}
