"""The attributes by which ONNX slides a window over any number of spatial axes.

Where ONNX Runtime and the specification place windows differently, these are ONNX Runtime's.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from gpuacc.errors import ModelError, UnsupportedError
from gpuacc.frontends.onnx.operation import OnnxOperation
from gpuacc.graph import Shape, Tensor
from gpuacc.layers.spatial import visible_taps


@dataclass(frozen=True)
class Windows:
    image: Shape
    size: Shape
    strides: Shape
    dilations: Shape
    pads: tuple[tuple[int, int], ...]
    auto_pad: str
    ceil_mode: bool

    @staticmethod
    def of(op: OnnxOperation, shape: Shape, size: Shape, pools: bool = False) -> Windows:
        """Reads a node's window attributes, for an input of `shape` [batch, channels, ...]."""
        image, ones = shape[2:], (1,) * (len(shape) - 2)
        strides, dilations = op.get("strides", ()) or ones, op.get("dilations", ()) or ones
        flat = op.get("pads", ()) or (0, 0) * len(ones)
        if not image or {len(size), len(strides), len(dilations), len(flat) / 2} != {len(image)}:
            raise ModelError(f"the window's attributes do not fit {len(image)} spatial axes")
        if min(*size, *strides, *dilations) < 1:
            raise ModelError("the window's size, strides and dilations must be positive")
        mode = op.choice("auto_pad", "NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER", "") or "NOTSET"
        pads = tuple(zip(flat[: len(image)], flat[len(image) :], strict=True))
        if mode == "VALID":
            pads = ((0, 0),) * len(image)
        elif mode != "NOTSET":
            # ONNX Runtime pads for a pooling as if its window were not dilated. For an
            # average, ONNX's own node tests demand the specification's padding.
            steps = ones if op.node.kind in ("LpPool", "MaxPool") else dilations
            axes = zip(image, size, strides, steps, strict=True)
            pads = tuple(_same_padding(n, (k - 1) * d + 1, s, mode, pools) for n, k, s, d in axes)
        ceil_mode = pools and bool(op.get("ceil_mode", 0))
        return Windows(image, size, strides, dilations, pads, mode, ceil_mode)

    @property
    def spans(self) -> Shape:
        return tuple((n - 1) * step + 1 for n, step in zip(self.size, self.dilations, strict=True))

    @property
    def travels(self) -> Shape:
        """How far a window can move along each axis. It is negative if the window does not fit."""
        axes = zip(self.image, self.pads, self.spans, strict=True)
        return tuple(length + sum(pad) - span for length, pad, span in axes)

    @property
    def output(self) -> Shape:
        """The output's spatial shape. A window that overhangs by less than a stride counts."""

        def along(length: int, travel: int, stride: int, pad: tuple[int, int]) -> int:
            if travel >= 0 and not self.ceil_mode:
                return travel // stride + 1
            if travel <= -2 * stride:
                raise ModelError(f"a window of {list(self.spans)} does not fit {list(self.image)}")
            last = -(-travel // stride)
            return last + 1 if last * stride < length + pad[0] else last

        return tuple(map(along, self.image, self.travels, self.strides, self.pads))

    def trimmed(self, op: OnnxOperation, x: Tensor) -> tuple[Tensor, Windows]:
        """Slices `x` in place of the negative padding that SAME can give, which layers refuse."""
        if self.auto_pad == "NOTSET":
            return x, self
        for axis, (before, _) in enumerate(self.pads, 2):
            if before < 0:
                x = op.sliced(x, axis, slice(-before, None))
        pads = tuple((max(before, 0), max(after, 0)) for before, after in self.pads)
        return x, replace(self, image=x.shape[2:], pads=pads)

    def visible_cells(self, op: OnnxOperation) -> Tensor:
        """Returns `cells` without the outer taps, which only ever read padding."""
        sizes, pads = [], []
        axes = zip(self.size, self.dilations, self.pads, self.image, strict=True)
        for axis, (size, step, (before, after), length) in enumerate(axes):
            last_start = (self.output[axis] - 1) * self.strides[axis]
            first, stop = visible_taps(size, step, before, last_start, length)
            sizes.append(stop - first)
            pads.append((before - first * step, after - (size - stop) * step))
        return replace(self, size=tuple(sizes), pads=tuple(pads)).cells(op)

    def places(self, op: OnnxOperation, axis: int) -> Tensor:
        """Returns where each tap lies along one axis. It broadcasts to [*output, *size]."""
        rank = len(self.image)

        def spread(count: int, step: int, position: int) -> Tensor:
            steps = op.math("mul", op.arange(count, np.int32), step)
            return op.reshaped(steps, [count if at == position else 1 for at in range(2 * rank)])

        starts = spread(self.output[axis], self.strides[axis], axis)
        taps = spread(self.size[axis], self.dilations[axis], rank + axis)
        return op.math("add", op.math("sub", starts, self.pads[axis][0]), taps)

    def cells(self, op: OnnxOperation) -> Tensor:
        """Returns flat indices as [window, tap]. Padding gets the index past the image."""
        flat, is_inside = Tensor.of(np.int32(0)), Tensor.of(True)
        for axis, length in enumerate(self.image):
            place = self.places(op, axis)
            flat = op.math("add", op.math("mul", flat, length), place)
            is_inside = op.math("and", is_inside, op.math("greater_equal", place, 0))
            is_inside = op.math("and", is_inside, op.math("less", place, length))
        cells = op.where(is_inside, flat, math.prod(self.image))
        return op.reshaped(cells, (math.prod(self.output), math.prod(self.size)))

    def options(self, **others: Any) -> dict[str, Any]:
        """Returns the window's options for a layer. A 1-D signal runs as an image of height 1."""
        return {
            "stride": raised(self.strides, 1),
            "dilation": raised(self.dilations, 1),
            "padding": raised(self.pads, (0, 0)),
            **others,
        }


def _same_padding(
    length: int, span: int, stride: int, auto_pad: str, pools: bool
) -> tuple[int, int]:
    """Returns the (before, after) padding of SAME on one axis.

    A stride longer than the window can make it negative, which is split as in ONNX Runtime.
    """
    total = span - 1 - (length - 1) % stride
    twice = total + (auto_pad == "SAME_LOWER") + (total < 0 and not pools)
    before = twice // 2 if twice >= 0 else -(-twice // 2)
    return before, total - before


def halves(total: int, auto_pad: str) -> tuple[int, int]:
    less, more = total // 2, total - total // 2
    return (less, more) if auto_pad == "SAME_UPPER" else (more, less)


def raised(values: tuple[Any, ...], fill: Any) -> Any:
    """Extends a 1-D signal's per-axis values to 2-D, by putting `fill` first."""
    return (fill,) * (2 - len(values)) + tuple(values)


def as_image(op: OnnxOperation, x: Tensor) -> Tensor:
    if x.info.rank not in (3, 4, 5):
        raise UnsupportedError(f"{x.info.rank - 2} spatial dimensions are unsupported")
    return op.reshaped(x, (*x.shape[:2], *raised(x.shape[2:], 1)))


def like(op: OnnxOperation, image: Tensor, x: Tensor) -> Tensor:
    """Undoes `as_image`, for a result computed from `x`."""
    return op.reshaped(image, (*image.shape[:2], *image.shape[2 - x.info.rank :]))
